"""What decides a verdict, each against an answer worked out by hand."""

from types import SimpleNamespace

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
from vestige.judging.scoring import Scorer, benign_views
from vestige.priors.pca import pca_prior
from vestige.targets.classifier import build_classifier
from vestige.targets.model import Model
from vestige.targets.tuning import tune

CPU = torch.device("cpu")


def test_outranked_counts_the_other_classes_that_lie_nearer():
    """Class 0's images lie nearest its centre; class 2's lie nearer centre 1 than class 1's; both beat class 2's."""
    features = torch.tensor([[1.0, 0, 0.2], [0, 0.5, 1], [0, 1, 0]]).repeat_interleave(2, 0)
    scores = SimpleNamespace(labels=torch.tensor([0, 0, 1, 1, 2, 2]), features=features)
    scorer = SimpleNamespace(verifier=SimpleNamespace(centres=torch.eye(3)))
    assert Scorer.outranked(scorer, scores) == {0: 0, 1: 0.5, 2: 1}


def test_benign_views_keep_a_likeness_and_wipe_out_a_fine_pattern():
    ramp = ((torch.arange(50.0) + 0.5) / 50).expand(1, 1, 50, 50)
    closer, further, blurred = (view[0, 0, 25, 5:-5] for view in benign_views(ramp))
    inner = ramp[0, 0, 25, 5:-5]
    torch.testing.assert_close(closer, 0.52 + 0.94 * (inner - 0.5))
    torch.testing.assert_close(further, 0.48 + 1.06 * (inner - 0.5))
    torch.testing.assert_close(blurred, inner, atol=0.003, rtol=0)
    checkers = ((torch.arange(50)[:, None] + torch.arange(50)) % 2).float()[None, None]
    assert list(benign_views(checkers))[2].std() < 0.1 * checkers.std()


def test_decoys_are_optimised_images_that_owe_nothing_to_the_target(tmp_path):
    def adversary(folder, seed):
        (tmp_path / folder).mkdir()
        public = digits(tmp_path / folder, range(5, 10))
        return Adversary(None, public, Compute(CPU), Store(tmp_path / folder, Ledger()), Seed(seed))

    first, again, other = (
        make_decoys(adversary(folder, seed), 12).read(np.arange(12)) for folder, seed in (("a", 0), ("b", 0), ("c", 1))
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
