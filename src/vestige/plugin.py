"""All that a plug-in may import from vestige. docs/plugins.md is the guide."""

from vestige.attacks.base import Adversary
from vestige.attacks.budget import Budget
from vestige.attacks.gmi import Gmi
from vestige.attacks.ifgmi import IfGmi
from vestige.attacks.kedmi import Kedmi
from vestige.attacks.ppa import Ppa
from vestige.attacks.public_priors import OnAnyPrior
from vestige.attacks.searching import Prepared, SearchAttack
from vestige.attacks.yang import Yang
from vestige.attacks.zhou import Zhou
from vestige.contract.checking import check
from vestige.defences.base import Defence, Job
from vestige.membership.catalogue import MembershipAttack
from vestige.membership.signals import Signals
from vestige.metrics.catalogue import Sample
from vestige.ops.search import Search, adam
from vestige.ops.views import random_views
from vestige.priors.pca import pca_prior
from vestige.settings import settings

__all__ = [
    "Adversary",
    "Budget",
    "Defence",
    "Gmi",
    "IfGmi",
    "Job",
    "Kedmi",
    "MembershipAttack",
    "OnAnyPrior",
    "Ppa",
    "Prepared",
    "Sample",
    "Search",
    "SearchAttack",
    "Signals",
    "Yang",
    "Zhou",
    "adam",
    "check",
    "pca_prior",
    "random_views",
    "settings",
]
