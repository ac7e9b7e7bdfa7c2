"""The attacks by name, and which of them run by default."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

from vestige.attacks import gmi, ppa
from vestige.attacks.base import Attack, ClassAttack
from vestige.attacks.brep import Brep
from vestige.attacks.climb import Climb
from vestige.attacks.composite import Composite
from vestige.attacks.gmi import GanAttack, Gmi
from vestige.attacks.ifgmi import PAPER_STAGES, IfGmi
from vestige.attacks.kedmi import Kedmi
from vestige.attacks.linear import Linear
from vestige.attacks.lomma import Lomma
from vestige.attacks.mirror import Mirror
from vestige.attacks.plgmi import Plgmi
from vestige.attacks.ppa import Ppa
from vestige.attacks.ppdg import Ppdg
from vestige.attacks.public_priors import OnAnyPrior
from vestige.attacks.regression import Regression
from vestige.attacks.template import Template
from vestige.attacks.transfer import OnShadows, TransferSettings
from vestige.attacks.yang import Yang
from vestige.attacks.zhou import Zhou
from vestige.core.registry import Registry
from vestige.errors import InputError, Problems
from vestige.priors.files import arch_of
from vestige.settings import Access, Changes, Effort, HashedFile, changes_for, configure_owner
from vestige.targets.target import allows

ATTACKS: Registry[type[Attack]] = Registry(
    "attack",
    {
        "linear": Linear,
        "template": Template,
        "climb": Climb,
        "composite": Composite,
        "gmi": Gmi,
        "kedmi": Kedmi,
        "ppa": Ppa,
        "ppdg": Ppdg,
        "ifgmi": IfGmi,
        "lomma": Lomma,
        "plgmi": Plgmi,
        "mirror": Mirror,
        "brep": Brep,
        "yang": Yang,
        "zhou": Zhou,
    },
)

Suite = dict[str, Changes]


def _by_effort(lead: Suite, others: Suite) -> dict[Effort, Suite]:
    return {"quick": lead, "standard": lead | others, "paper": lead | others}


def _defaults(kind: type, keys: Sequence[str]) -> Changes:
    usual = kind()
    return {key: getattr(usual, key) for key in keys}


STUDENTS: Changes = {"students.share": 0.7}
STEADY_LINEAR: Changes = {**STUDENTS, "penalty": 0.012}
STEADY_IFGMI: Changes = {**STUDENTS, **_defaults(IfGmi, [*ppa.PAPER_SEARCH, *PAPER_STAGES])}
STEADY_KEDMI: Changes = _defaults(Kedmi, [*gmi.PAPER_SEARCH, "memory"])
STEADY_MIRROR: Changes = {"fitness": "soft_margin", "stop_at": None}

# The papers' losses stop pulling once the model is sure, or depend on its logits' scale. An audit wants neither, so
# its suite keeps the usual search even at the papers' effort.
SUITES: dict[Access, dict[Effort, Suite]] = {
    "white-box": {
        "quick": {"linear": {}, "template": {}},
        "standard": {"linear": {**STEADY_LINEAR, "steps": 100}, "template": {}, "ifgmi": {**STUDENTS, "steps": 50}},
        "paper": {"linear": STEADY_LINEAR, "template": {}, "ifgmi": STEADY_IFGMI, "kedmi": STEADY_KEDMI},
    },
    "scores": _by_effort({"linear": {}, "template": {}}, {"mirror": STEADY_MIRROR, "zhou": {"standardise": True}}),
    "labels": _by_effort({"linear": {}, "template": {}}, {"brep": {}}),
}
"""The first attack of each is its lead."""
LARGEST_UNGUIDED = 64
"""In pixels. Above it, `composite` leads, and searches of the model itself are dear and find less."""
BESIDE_COMPOSITE: dict[tuple[Access, Effort], Suite] = {
    ("white-box", "quick"): {"linear": {"images": 1, "steps": 50}, "template": {}},
    ("white-box", "standard"): {"linear": {"images": 2, "steps": 80}, "template": {}},
}
GIVEN_A_PRIOR: dict[Access, Suite] = {
    "white-box": {"ifgmi": STEADY_IFGMI},
    "scores": {"mirror": STEADY_MIRROR},
    "labels": {"brep": {}},
}
"""What `--prior` adds to a suite."""


def wants_composite(size: tuple[int, int], changes: Changes) -> bool:
    return max(size) > LARGEST_UNGUIDED or bool(changes_for("composite", changes))


def default_suite(access: Access, effort: Effort, changes: Changes, has_composite: bool) -> Suite:
    """An attack that `composite` would displace stays if it has a `--set`."""
    usual = SUITES[access][effort]
    if not has_composite:
        return dict(usual)
    kept = {name: variant for name, variant in usual.items() if changes_for(name, changes)}
    beside = BESIDE_COMPOSITE.get((access, effort), usual)
    return {"composite": {}} | beside | {name: kept[name] for name in kept if name not in beside}


def choose_attacks(
    names: Sequence[str],
    access: Access,
    effort: Effort,
    changes: Changes,
    plain: bool,
    models: int,
    prior: HashedFile | None = None,
    has_composite: bool = False,
) -> dict[str, Attack]:
    attacks, problems, has_searched_prior = {}, Problems(), False
    usual = SUITES[access][effort]
    # An attack that is named runs with its own defaults. `linear` has no paper, and always runs as in the suite.
    suite: Suite = {name: usual[name] if name == "linear" else {} for name in names}
    suite = suite or default_suite(access, effort, changes, has_composite)
    if prior is not None and not names:
        suite |= {name: variant for name, variant in GIVEN_A_PRIOR[access].items() if name not in suite}
    for name, variant in suite.items():
        with problems.gather():
            kind = ATTACKS[name]
            attack = configure_owner(kind, name, effort, changes, variant)
            attack = attack.given(access) if isinstance(attack, Regression) else attack
            if plain and attack.access == "white-box":
                textbook = {key: value for key, value in kind.presets["paper"].items() if "." not in key}
                attack = configure_owner(kind, name, effort, changes, {**textbook, **variant})
            if (weights := getattr(attack, "weights", None)) and len(weights) != models:
                raise InputError(f"{name}.weights has {len(weights)} values for {models} models. Give one each.")
            if prior is not None and _can_search(attack, prior):
                attack, has_searched_prior = replace(attack, prior_file=prior), True  # type: ignore[type-var]
            attacks[name] = (
                attack if allows(access, attack.access) else _on_shadows(name, attack, access, effort, changes)
            )
    problems.raise_if_any()
    if prior is not None and not has_searched_prior:
        raise InputError(
            f"--prior: {', '.join(attacks)} cannot search {prior.path}. ifgmi, ppa, mirror and brep take any prior, "
            "and gmi takes a DCGAN."
        )
    return attacks


def fallback_attack(effort: Effort, changes: Changes) -> Attack:
    """For a model whose own gradients cannot be trusted."""
    return _on_shadows("linear", configure_owner(Linear, "linear", effort, changes), "scores", effort, changes)


def climbing_attack(access: Access, effort: Effort, changes: Changes) -> Attack:
    """Returns the attack that joins every suite against a model behind a verifier."""
    return configure_owner(Climb, "climb", effort, changes).given(access)


def _can_search(attack: Attack, prior: HashedFile) -> bool:
    if isinstance(attack, GanAttack):
        return attack.takes_any_dcgan and arch_of(Path(prior.path)) == "dcgan"
    return isinstance(attack, OnAnyPrior)


def _on_shadows(name: str, attack: Attack, access: Access, effort: Effort, changes: Changes) -> Attack:
    if attack.access != "white-box":
        raise InputError(f"{name} needs {attack.access}, and this audit has only {access}. Choose another --attack.")
    if getattr(attack, "weights", None):
        raise InputError(f"{name}.weights needs white-box access. Leave it out, and the models count equally.")
    return OnShadows(cast(ClassAttack, attack), configure_owner(TransferSettings, "shadow", effort, changes), access)
