"""The priors that need only the public images. Those that take training are kept for later runs."""

from pathlib import Path
from typing import Annotated, Literal

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from vestige.attacks.base import Adversary
from vestige.data.images import ImageSet, to_pixels
from vestige.ops.views import covering_side, shrunk
from vestige.priors.adapters import Framed, Standardised
from vestige.priors.base import Prior, StagedPrior
from vestige.priors.dcgan import DcganPrior
from vestige.priors.files import load_prior, read_generator
from vestige.priors.pca import PcaPrior, fit_pca
from vestige.priors.stylegan2 import StyleGanPrior
from vestige.settings import InputFile, settings
from vestige.store import shared_folder
from vestige.training.gan import GanSettings, train_gan
from vestige.training.stylegan2 import StyleGanSettings, train_stylegan2

PriorKind = Literal["pca", "dcgan", "stylegan2"]

PAPER_GAN = {
    "gan.steps": 56_250,  # 120 epochs of 30,000 images
    "gan.critic_steps": 5,
    "gan.rate": 2e-4,
    "gan.width": 64,
    "gan.kernel": 5,
    "gan.largest_side": 256,
}
QUICK_GAN = {"gan.steps": 600, "gan.largest_side": 32}
PAPER_STYLEGAN = {
    "stylegan2.steps": 160_000,  # 5 million images
    "stylegan2.batch": 32,
    "stylegan2.width": 64,
    "stylegan2.most_width": 512,
    "stylegan2.latent": 512,
    "stylegan2.largest_side": 256,
}
QUICK_STYLEGAN = {"stylegan2.steps": 300, "stylegan2.largest_side": 32}


def pca_prior(adversary: Adversary, components: int, largest_side: int = 64) -> PcaPrior:
    public, device = adversary.public, adversary.compute.device
    artefact = adversary.of_public("pca", shrunk(public.size, largest_side), components)
    fields = artefact.get(lambda: fit_pca(public, components, largest_side, adversary.seed.child("pca"), device))
    return PcaPrior(fields["mean"].to(device), fields["basis"].to(device))


def wgan_prior(adversary: Adversary, gan: GanSettings) -> DcganPrior:
    public, seed, compute = adversary.public, adversary.seed.child("gan"), adversary.compute
    artefact = adversary.shared("wgan", gan)
    return DcganPrior(train_gan("Training GMI's GAN", gan, public, None, artefact, seed, compute), compute)


def stylegan2_prior(adversary: Adversary, gan: StyleGanSettings) -> StyleGanPrior:
    public, seed, compute = adversary.public, adversary.seed.child("stylegan2"), adversary.compute
    return StyleGanPrior(train_stylegan2(gan, public, adversary.shared("stylegan2", gan), seed, compute), compute)


@settings
class OnAnyPrior:
    """The settings of an attack that can search any prior."""

    prior: PriorKind = "pca"
    prior_file: InputFile | None = None
    """What `--prior` names. It takes the place of `prior`."""
    crop: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The share of each side of the prior's images that the model sees."""
    components: PositiveInt = 200
    gan: GanSettings = Field(default_factory=GanSettings)
    stylegan2: StyleGanSettings = Field(default_factory=StyleGanSettings)

    def check(self, public: ImageSet, outputs: int) -> None:
        if self.prior_file is not None:
            read_generator(Path(self.prior_file.path))
        elif self.prior != "pca":
            shared_folder()

    def stages_of_prior(self, public: ImageSet) -> int:
        """Known before any training."""
        if self.prior_file is not None:
            side = read_generator(Path(self.prior_file.path)).shape.side
        elif self.prior == "pca":
            return PcaPrior.stages
        else:
            side = covering_side(public.size, (self.gan if self.prior == "dcgan" else self.stylegan2).largest_side)
        return side.bit_length() - 3

    def prior_of(self, adversary: Adversary) -> StagedPrior:
        prior: StagedPrior
        if self.prior_file is not None:
            prior = load_prior(Path(self.prior_file.path), adversary.compute)
        elif self.prior == "stylegan2":
            prior = stylegan2_prior(adversary, self.stylegan2)
        elif self.prior == "dcgan":
            prior = wgan_prior(adversary, self.gan)
        else:
            prior = pca_prior(adversary, self.components)
        return Framed(prior, self.crop, adversary.public.size, adversary.public.channels)


@settings
class LatentSearch(OnAnyPrior):
    """The settings that the searches without gradients share."""

    images: PositiveInt = 5
    pool: PositiveInt = 4000
    """Random samples of the prior, shown to the model once, from which every class starts."""

    def unit_prior_of(self, adversary: Adversary) -> Prior:
        prior = self.prior_of(adversary)
        if self.prior_file is None and self.prior != "stylegan2":
            return prior
        return Standardised.of(prior, adversary.seed.child("moments").generator(adversary.compute.device))

    @torch.no_grad()
    def answered_pool(self, prior: Prior, adversary: Adversary) -> tuple[Tensor, Tensor]:
        """The pool's latent vectors, and the target's answers to them."""
        compute = adversary.compute
        z = prior.sample(self.pool, adversary.seed.child("pool").generator(compute.device))
        parts = z.split(adversary.rows_per_batch(prior))
        batches = ((to_pixels(prior.render(part)), torch.zeros(len(part), dtype=torch.long)) for part in parts)
        return z, adversary.ask(ImageSet.write(adversary.store.folder / "pool.pixels", batches)).to(compute.device)
