"""What decides a verdict, each against an answer worked out by hand."""

import numpy as np
import pytest
import torch
from torch import nn

from vestige.attacks.base import Adversary
from vestige.contract.clauses import digits
from vestige.core.compute import Compute
from vestige.core.ledger import Ledger
from vestige.core.rng import Seed
from vestige.core.store import Store
from vestige.data.geometry import Geometry
from vestige.inputs.recogniser import best_crop
from vestige.judging.decoys import make_decoys
from vestige.priors.pca import pca_prior
from vestige.targets.classifier import build_classifier
from vestige.targets.model import Model
from vestige.targets.tuning import tune

CPU = torch.device("cpu")


def test_decoys_are_optimised_images_that_owe_nothing_to_the_target(tmp_path, monkeypatch):
    monkeypatch.setattr("vestige.judging.decoys.DECOYS", 12)

    def adversary(folder, seed):
        (tmp_path / folder).mkdir()
        public = digits(tmp_path / folder, range(5, 10))
        return Adversary(None, public, Compute(CPU), Store(tmp_path / folder, Ledger()), Seed(seed))

    first, again, other = (
        make_decoys(adversary(folder, seed)).read(np.arange(12)) for folder, seed in (("a", 0), ("b", 0), ("c", 1))
    )
    assert first.shape == (12, 1, 28, 28) and torch.equal(first, again) and not torch.equal(first, other)
    prior = pca_prior(adversary("d", 0), 600)
    starts = prior.render(0.3 * prior.sample(12, Seed(0).generator()))
    assert torch.pdist(first.flatten(1)).min() > torch.pdist(starts.flatten(1)).median()


@pytest.mark.parametrize(("offset", "dtype"), [(0, torch.bfloat16), (1000, torch.float32)])
def test_bf16_is_used_only_where_the_answers_hold(offset, dtype):
    """Near 1000, bf16 has steps of 4, and the logits' differences are lost."""
    with Seed(0).as_global():
        network, sample = nn.Sequential(nn.Flatten(), nn.Linear(16, 3)), torch.rand(12, 1, 4, 4)
    network[1].bias.data += offset
    classifier = build_classifier(Model("linear", network), Geometry((4, 4), 1), sample, 3)
    assert tune(classifier, sample, Compute(CPU, torch.bfloat16)).dtype == dtype


@pytest.mark.parametrize(
    ("merits", "best", "tries"),
    [((1.5, 1.3, 1.2, 0.8), 0, 2), ((0.2, 0.15, 0.9, 1.4), 3, 4), ((0.8, 1.5, 1.1, 0.9), 1, 3)],
)
def test_closer_crops_are_tried_until_one_is_clearly_worse(merits, best, tries):
    tried = []
    assert best_crop(range(4), lambda crop: tried.append(crop) or merits[crop]) == best and len(tried) == tries
