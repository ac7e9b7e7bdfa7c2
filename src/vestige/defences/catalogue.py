"""The defences of `vestige train --defence`, by name."""

from vestige.core.registry import Registry
from vestige.defences.adversarial import Adversarial
from vestige.defences.base import Defence
from vestige.defences.bido import Bido
from vestige.defences.cross_distillation import CrossDistillation
from vestige.defences.dp_sgd import DpSgd
from vestige.defences.frozen_layers import FrozenLayers
from vestige.defences.mid import Mid
from vestige.defences.regularising import Regularise
from vestige.defences.relax_loss import RelaxLoss
from vestige.defences.smoothing import NegativeSmoothing

DEFENCES: Registry[type[Defence]] = Registry(
    "defence",
    {
        "bido": Bido,
        "adversarial": Adversarial,
        "mid": Mid,
        "nls": NegativeSmoothing,
        "transfer": FrozenLayers,
        "dp-sgd": DpSgd,
        "regularise": Regularise,
        "relaxloss": RelaxLoss,
        "cross-distillation": CrossDistillation,
    },
)
