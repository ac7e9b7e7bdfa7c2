"""Chooses an audit's recogniser and the network that guides its composites, and decides whether the first may judge."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache

from vestige.attacks.base import Need
from vestige.core.compute import Compute
from vestige.core.store import Store
from vestige.errors import InputError
from vestige.extractors.base import Extractor
from vestige.extractors.joined import Joined
from vestige.inputs.loading import Inputs
from vestige.inputs.recogniser import Recogniser, RecogniserSettings, find_recogniser
from vestige.judging.relatedness import relatedness
from vestige.judging.splits import Splits
from vestige.options import AuditArguments
from vestige.settings import changes_for, configure_owner
from vestige.thresholds import FEWEST_STRANGERS

DEFAULT = "dinov2"
NONE = "none"
LEAST_SMOOTH_ACCURACY = 0.7


@dataclass(frozen=True)
class Recognisers:
    """The pretrained networks of an audit."""

    recogniser: Recogniser | None = None
    guide: Extractor | None = None
    lacking: Mapping[Need, str] = field(default_factory=dict)
    """Why a network that an attack needs could not be had."""
    is_judge: bool = False
    """Whether the recogniser also judges the pictures."""

    @property
    def are_related(self) -> bool:
        if self.recogniser is None or self.guide is None:
            return False
        return relatedness(self.recogniser.extractor.network, self.guide.network) is not None

    @property
    def for_templates(self) -> Extractor | None:
        """The recogniser, joined with the guide, which sees what a recogniser of one kind of thing ignores."""
        if self.recogniser is None:
            return None
        if self.guide is None or self.are_related:
            return self.recogniser.extractor
        return Joined.of(self.recogniser.extractor, self.guide)

    def meeting(self, need: Need | None) -> Extractor | None:
        return {"recogniser": self.for_templates, "guide": self.guide, None: None}[need]


def choose_recognisers(
    needs: Mapping[Need, str], options: AuditArguments, inputs: Inputs, splits: Splits, store: Store, compute: Compute
) -> Recognisers:
    """Loads the networks that the attacks need.

    An audit goes on without the default network. One that the user named, or whose attack they named, must work.
    """
    is_named = options.recogniser not in (None, NONE)
    settings = configure_owner(RecogniserSettings, "recogniser", options.effort, options.settings)

    @cache
    def load_default() -> Recogniser | InputError:
        if options.recogniser == NONE:
            return InputError("--recogniser is none.")
        if len(splits.crowd) < FEWEST_STRANGERS:
            return InputError(f"It takes {5 * FEWEST_STRANGERS:,} public images, or more.")
        own_settings = RecogniserSettings() if is_named else settings
        try:
            return find_recogniser(DEFAULT, own_settings, inputs.private, inputs.probe, options.trust, store, compute)
        except InputError as error:
            return error

    networks: dict[Need, Recogniser] = {}
    lacking: dict[Need, str] = {}
    if is_named:
        networks["recogniser"] = find_recogniser(
            options.recogniser, settings, inputs.private, inputs.probe, options.trust, store, compute
        )
    for need in needs.keys() - networks.keys():
        loaded = load_default()
        may_be_judged = need == "guide" and inputs.judge is not None and isinstance(loaded, Recogniser)
        if may_be_judged and relatedness(loaded.extractor.network, inputs.judge.classifier.network):  # type: ignore[union-attr]
            loaded = InputError("--judge is related to the network that draws composites.")
        if isinstance(loaded, Recogniser):
            networks[need] = loaded
        elif options.attack:
            raise InputError(f"{needs[need]} cannot run. {loaded}")
        else:
            lacking[need] = str(loaded)
    guide = networks["guide"].extractor if "guide" in networks else None
    found = Recognisers(networks.get("recogniser"), guide, lacking)
    draws_nothing = options.attack == (needs.get("recogniser"),)
    return replace(found, is_judge=_may_judge(found, options, inputs, draws_nothing))


def _may_judge(found: Recognisers, options: AuditArguments, inputs: Inputs, draws_nothing: bool) -> bool:
    if found.recogniser is None or options.judge is not None or changes_for("judge", options.settings):
        return False
    if draws_nothing:
        return True
    if options.recogniser is None or found.recogniser.facts.smooth_accuracy < LEAST_SMOOTH_ACCURACY:
        return False
    network = found.recogniser.extractor.network
    is_related = any(relatedness(network, target.classifier.network) for target in inputs.targets)
    # An ONNX file hides its weights, and may be the very model whose gallery is audited.
    is_audited = any(model is options.recogniser or str(model) == str(options.recogniser) for model in options.model)
    return not (found.are_related or is_related or is_audited)
