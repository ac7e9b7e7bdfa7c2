"""What `--set membership.*` changes."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field, PositiveInt

from vestige.options import Names
from vestige.settings import InputFile, Presets, settings


@settings
class OwnReference:
    """A reference model that the user trained."""

    data: str
    """What it was trained on, without any test split."""
    model: str | None = None
    """Default: the audited MODEL."""
    weights: InputFile | None = None


@settings
class MembershipSettings:
    """The size of the audit set, the reference models, and the attacks."""

    presets: ClassVar[Presets] = {"quick": {"images": 2000, "pairs": 2}, "paper": {"images": 50_000, "pairs": 32}}

    attacks: Names = None
    """Default: all that suit the access."""
    images: Annotated[int, Field(ge=50)] = 5000
    """The most members, and the most non-members."""
    pairs: PositiveInt = 3
    """Of reference models. Each of a pair learns the half of the images that the other does not."""
    epochs: PositiveInt = 12
    architecture: Literal["small", "own"] = "small"
    """The references': a small CNN, or the audited model's own, with new weights."""
    references: tuple[OwnReference, ...] = ()
    """Models that you trained, in place of those."""
    views: PositiveInt = 8
    """The queries for each image, for `label_only` and for a model that adds noise."""
    a: Annotated[float, Field(ge=0, le=1)] = 0.3
    """RMIA's: a model that learnt an image would give it a × p + 1 − a, where others give it p."""
