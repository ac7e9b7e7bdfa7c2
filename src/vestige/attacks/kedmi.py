"""KEDMI: Chen et al., "Knowledge-Enriched Distributional Model Inversion Attacks", ICCV 2021."""

import math
from dataclasses import replace
from typing import Annotated, ClassVar, Self

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from vestige.attacks.base import Adversary
from vestige.attacks.budget import FEWEST_STEPS, Budget
from vestige.attacks.gmi import PAPER_SEARCH, GanAttack, GanObjective
from vestige.attacks.public_priors import PAPER_GAN, QUICK_GAN
from vestige.core.rng import normal
from vestige.ops.search import Search, adam
from vestige.priors.dcgan.frozen import DcganPrior
from vestige.priors.dcgan.training import SoftLabels, train_gan
from vestige.priors.fitting import FITTED
from vestige.priors.pca import VARIED_COMPONENTS
from vestige.settings import Presets, settings
from vestige.targets.target import Target
from vestige.training.classifier import may_mirror


def reparameterise(mu: Tensor, log_variance: Tensor, epsilon: Tensor) -> Tensor:
    """Eq. 9, for (classes, samples, latent) noise; a row per sample."""
    return (mu[:, None] + (log_variance[:, None] / 2).exp() * epsilon).flatten(0, 1)


@settings
class Kedmi(GanAttack):
    """An inversion-specific GAN, and a latent distribution recovered per class (Chen et al., 2021)."""

    presets: ClassVar[Presets] = {
        "quick": {**QUICK_GAN, "steps": 80},
        "paper": {
            **PAPER_GAN,
            **PAPER_SEARCH,
            "steps": 1500,
            "rate": 0.02,
            "memory": 0.999,
            "initial_sigma": 1.0,
            "variety": 0.0,
        },
    }

    sd: bool = True
    """Soft-label discrimination."""
    em: bool = True
    """Entropy minimisation. It acts on the soft-label discriminator, so it needs `sd`."""
    dr: bool = True
    """Distributional recovery."""
    public_images: PositiveInt | None = None
    """The most that are labelled, to train the GAN on."""
    entropy_weight: NonNegativeFloat = 1e-4
    squared_matching: bool = False
    rate: PositiveFloat = 0.15
    memory: Annotated[float, Field(ge=0, lt=1)] = 0.9
    """Adam's β₂. At the authors' 0.999, it remembers the first, large gradients, and stalls as the model grows sure."""
    samples_per_step: PositiveInt = 1
    initial_sigma: PositiveFloat = 0.35
    variety: NonNegativeFloat = 0.5
    """The least σ along a fitted generator's first components. The loss alone would shrink every σ to nothing."""
    clip: bool = False

    @property
    def rows_per_class(self) -> int:
        return self.samples_per_step if self.dr else self.images

    @property
    def takes_any_dcgan(self) -> bool:
        return self.generator is None and not self.sd

    def within(self, budget: Budget) -> Self:
        planned, spent = self, self.standardising_cost(budget)
        if self.sd and self.generator is None:
            labelled = budget.labelled(self.public_images, spent=spent, share=0.5)
            planned, spent = replace(self, public_images=labelled), spent + labelled
        each = budget.classes * self.rows_per_class
        return replace(planned, steps=budget.affordable(self.steps, FEWEST_STEPS, each=each, spent=spent))

    def prepare(self, adversary: Adversary) -> GanObjective:
        target = self.target_of(adversary)
        prior = self.published_gan(adversary.compute)
        if prior is None:
            prior = self._inversion_specific_gan(adversary, target) if self.sd else self.public_gan(adversary)
        return GanObjective(prior, target, self, may_mirror(adversary.public))

    def invert(self, prepared: GanObjective, search: Search) -> Tensor:
        return self._recover_distribution(prepared, search) if self.dr else self.recover_points(prepared, search)

    def _inversion_specific_gan(self, adversary: Adversary, target: Target) -> DcganPrior:
        public, compute = adversary.public_sample(self.public_images), adversary.compute
        store = adversary.store.within(self.standardise, self.weights, len(public))
        labels = store.artefact("soft-labels")

        def label_public_images() -> Tensor:
            batches = compute.batches(public)
            return torch.cat([target.scores(batch).to("cpu", torch.float16) for batch in batches])

        entropy_weight = self.entropy_weight if self.em else 0.0
        soft = SoftLabels(public, labels.get(label_public_images), entropy_weight, self.squared_matching)
        artefact = store.artefact("kedmi-gan", self.gan, entropy_weight, self.squared_matching)
        seed = adversary.seed.child("gan")
        # The fitting needs no model, so GMI and the audits of other models share it.
        fitted = adversary.shared(self.gan.key, self.gan).beside(FITTED)
        return DcganPrior(train_gan(self.gan, adversary.public, soft, artefact, fitted, seed, compute), compute)

    def _recover_distribution(self, objective: GanObjective, search: Search) -> Tensor:
        def draw(mu: Tensor, log_variance: Tensor, count: int) -> Tensor:
            z = reparameterise(mu, log_variance, normal(search.rng, len(mu), count, objective.prior.latent))
            return z.clamp(-1, 1) if self.clip else z

        def loss(c: Tensor, mu: Tensor, log_variance: Tensor) -> Tensor:  # Eq. 10 and 11
            count = self.samples_per_step
            losses = objective(c.repeat_interleave(count), draw(mu, log_variance, count), search.rng)
            # A penalty on the samples would also shrink σ, and make them all the same picture.
            return losses.view(-1, count).mean(1) + objective.penalty(mu)

        def keep_varied(mu: Tensor, log_variance: Tensor) -> None:
            if self.variety:
                log_variance[:, :VARIED_COMPONENTS].clamp_(min=2 * math.log(self.variety))

        mu = torch.zeros(len(search.classes), objective.prior.latent, device=search.classes.device)
        start = mu, torch.full_like(mu, 2 * math.log(self.initial_sigma))
        optimiser = adam(self.rate, (0.9, self.memory))
        mu, log_variance = search.descend(
            start,
            search.classes,
            loss,
            self.steps,
            optimiser,
            anneal=self.anneal,
            project=keep_varied,
            images_per_row=self.samples_per_step,
        )
        return search.evaluate(objective.prior.render, draw(mu, log_variance, self.images))
