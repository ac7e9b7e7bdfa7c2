"""Which recogniser an audit has, if any, which one guides its composites, and whether the first may judge pictures."""

from dataclasses import dataclass, replace
from functools import cache

from vestige.attacks.suites import wants_composite
from vestige.core.compute import Compute
from vestige.core.store import Store
from vestige.errors import InputError
from vestige.extractors.base import Extractor
from vestige.extractors.joined import Joined
from vestige.inputs.loading import Inputs
from vestige.inversion.verdict import TEMPLATE_RATE
from vestige.judging.recogniser import Recogniser, RecogniserSettings, find_recogniser
from vestige.judging.relatedness import kinship
from vestige.judging.splits import Splits
from vestige.options import AuditArguments
from vestige.settings import changes_for, configure_owner

USUAL, NONE = "dinov2", "none"
LEAST_SMOOTH_ACCURACY = 0.7


@dataclass(frozen=True)
class Recognising:
    recogniser: Recogniser | None = None
    lack: str | None = None
    """Why there is none, where templates were wanted."""
    guide: Extractor | None = None
    """What draws the composites."""
    lack_of_guide: str | None = None
    judges: bool = False

    @property
    def is_related_to_guide(self) -> bool:
        return bool(self.recogniser and self.guide and kinship(self.recogniser.extractor.network, self.guide.network))

    @property
    def for_templates(self) -> Extractor | None:
        """The guide's features are at hand anyway, and see what a recogniser of one kind of thing ignores."""
        if self.recogniser and self.guide and not self.is_related_to_guide:
            return Joined.of(self.recogniser.extractor, self.guide)
        return self.recogniser.extractor if self.recogniser else None


def recognising(given: AuditArguments, inputs: Inputs, splits: Splits, store: Store, compute: Compute) -> Recognising:
    """Without the default one an audit goes on. One that the user asked for, or for whose attack, must work."""
    is_named, found = given.recogniser not in (None, NONE), Recognising()
    chosen = configure_owner(RecogniserSettings, "recogniser", given.effort, given.settings)

    @cache
    def find(is_usual: bool) -> Recogniser | InputError:
        if given.recogniser == NONE:
            return InputError("--recogniser is none.")
        if is_usual and len(splits.crowd) < 1 / TEMPLATE_RATE:
            return InputError(f"It takes {round(5 / TEMPLATE_RATE):,} public images, or more.")
        model, own = USUAL if is_usual else given.recogniser, RecogniserSettings() if is_usual and is_named else chosen
        try:
            return find_recogniser(model, own, inputs.private, inputs.probe, given.trust, store, compute)
        except InputError as error:
            return error

    if is_named or "template" in (given.attack or ["template"]):
        if isinstance(recogniser := find(not is_named), Recogniser):
            found = Recognising(recogniser)
        elif is_named or given.attack:
            raise recogniser
        else:
            found = Recognising(lack=str(recogniser))
    if "composite" in given.attack if given.attack else wants_composite(inputs.public.size, given.settings):
        guide = find(True)
        if isinstance(guide, Recogniser) and inputs.judge:
            is_related = kinship(guide.extractor.network, inputs.judge.classifier.network)
            guide = InputError("--judge is related to the network that draws composites.") if is_related else guide
        if isinstance(guide, Recogniser):
            found = replace(found, guide=guide.extractor)
        elif given.attack:
            raise InputError(f"composite cannot run. {guide}")
        else:
            found = replace(found, lack_of_guide=str(guide))
    return replace(found, judges=_may_judge(found, given, inputs))


def _may_judge(found: Recognising, given: AuditArguments, inputs: Inputs) -> bool:
    if found.recogniser is None or given.judge is not None or changes_for("judge", given.settings):
        return False
    network = found.recogniser.extractor.network
    is_related = found.is_related_to_guide or any(kinship(network, x.classifier.network) for x in inputs.targets)
    # An ONNX file hides its weights, and may be the very model whose gallery is audited.
    is_related |= any(model is given.recogniser or str(model) == str(given.recogniser) for model in given.model)
    is_fit = given.recogniser is not None and found.recogniser.facts.smooth_accuracy >= LEAST_SMOOTH_ACCURACY
    return given.attack == ("template",) or (is_fit and not is_related)
