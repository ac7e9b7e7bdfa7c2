"""The contract that every registered attack keeps, and KEDMI's switches."""

import copy
import dataclasses

import pytest
import torch

from vestige import InputError
from vestige.attacks.budget import TooFewQueries
from vestige.attacks.ppdg import Ppdg
from vestige.attacks.suites import ATTACKS, STEADY_IFGMI, SUITES, choose_attacks
from vestige.attacks.transfer import OnShadows, TransferSettings
from vestige.attacks.yang import turn_of
from vestige.contract import attacks as contract
from vestige.contract.attacks import Rehearsal, linear_model
from vestige.core.compute import Compute
from vestige.core.ledger import Ledger
from vestige.core.rng import Seed
from vestige.priors.adapters import Framed
from vestige.priors.dcgan.network import Dcgan, DcganShape
from vestige.priors.stylegan2.frozen import StyleGanPrior
from vestige.priors.stylegan2.network import Shape, StyleGan2
from vestige.settings import configure
from vestige.targets.target import Target

TINY = {"steps": 3, "gan.steps": 3, "gan.width": 4, "gan.batch": 8, "gan.largest_side": 16, "pool": 200, "width": 4}
TINY |= {"shadow.steps": 2, "simba.images": 30, "simba.rounds": 3}
TINY |= {f"stylegan2.{key}": value for key, value in {"steps": 2, "width": 4, "latent": 16, "largest_side": 16}.items()}
TINY |= {"students.steps": 2, "students.arch": "cnn", "students.largest_side": 8, "selection_views": 2}
TINY |= {"tuning_steps": 2}
PICTURING = [name for name in ATTACKS if name not in ("template", "climb", "composite")]
ON_SHADOWS = [f"{name} on {access}" for name in ("linear", "kedmi") for access in ("scores", "labels")]


def tiny(name):
    fields = {field.name for field in dataclasses.fields(ATTACKS[name])}
    return {key: value for key, value in TINY.items() if key.split(".")[0] in fields}


def configured(name, changes=None):
    name, _, less = name.partition(" on ")
    chosen = configure(ATTACKS[name], tiny(name) | (changes or {}), "")
    return OnShadows(chosen, TransferSettings(steps=max(3, chosen.steps), queries=300), less) if less else chosen


@pytest.fixture
def attack(tmp_path):
    """Runs one attack in a store of its own, and gives its pixels and outcome."""

    def run(name, changes=None, models=None, **conditions):
        outcome = Rehearsal(configured(name, changes), tmp_path).run(models, **conditions)
        return contract.pixels_of(outcome.reconstructions), outcome

    return run


@pytest.mark.slow
@pytest.mark.parametrize("name", [*PICTURING, *ON_SHADOWS])
class TestContract:
    @pytest.mark.parametrize("clause", [contract.takes_images_of_any_shape, contract.reports_every_query])
    def test_clause(self, tmp_path, name, clause):
        clause(Rehearsal(configured(name), tmp_path))

    @pytest.mark.parametrize("device", ["cuda"])
    def test_depends_on_its_seed_alone(self, tmp_path, name, device):
        contract.depends_on_its_seed_alone(Rehearsal(configured(name), tmp_path, device))

    def test_does_better_than_its_control(self, tmp_path, name):
        changes = {"steps": 40} | ({"gan.steps": 30, "gan.rate": 0.003} if "gan.steps" in tiny(name.split()[0]) else {})
        changes |= {"floor": 5, "rate": 0.05} if name in ("yang", "zhou") else {}
        contract.does_better_than_its_control(Rehearsal(configured(name, changes), tmp_path))

    def test_plans_within_a_budget(self, attack, name):
        wasteful = {"simba.rounds": 500} if name == "zhou" else {} if name == "yang" or " " in name else {"steps": 9999}
        _, outcome = attack(name, wasteful, budget=1777)
        assert 100 <= outcome.preparing.queries + outcome.inverting.queries <= 1777
        with pytest.raises(TooFewQueries):
            attack(name, budget=20)


@pytest.mark.parametrize("name", PICTURING)
class TestRegisteredAttacks:
    def test_needs_the_access_that_it_declares(self, tmp_path, name):
        contract.needs_the_access_that_it_declares(Rehearsal(configured(name), tmp_path))

    @pytest.mark.parametrize("device", ["cuda" if torch.cuda.is_available() else "cpu"])
    def test_leaves_the_users_model_as_it_came(self, tiny_audit, network, name, device):
        network.train()
        before, random_state = copy.deepcopy(network.state_dict()), torch.get_rng_state()
        settings = {f"{name}.{key}": value for key, value in tiny(name).items()}
        tiny_audit(network, mean=0.5, std=0.5, attack=name, settings=settings, device=device)
        assert all(part.training for part in network.modules())
        assert all(p.requires_grad and p.grad is None and p.is_contiguous() for p in network.parameters())
        torch.testing.assert_close(network.state_dict(), before, rtol=0, atol=0)
        assert torch.equal(torch.get_rng_state(), random_state)

    @pytest.mark.parametrize("effort", SUITES["white-box"])
    def test_has_valid_presets(self, name, effort):
        assert choose_attacks([name], "white-box", effort, {}, False, 1)[name].images >= 5


@pytest.mark.parametrize(("name", "steps"), [("gmi", 2400), ("kedmi", 1500)])
def test_plain_takes_the_papers_step_count(name, steps):
    assert choose_attacks([name], "white-box", "quick", {}, True, 1)[name].steps == steps


@pytest.mark.parametrize(
    "change",
    [
        {"sd": False},
        {"em": False},
        {"dr": False},
        {"clip": True},
        {"squared_matching": True},
        {"samples_per_step": 3},
        {"initial_sigma": 1.65},
        {"gan.critic_steps": 3},
        *({"loss": loss} for loss in ("logit", "max_margin", "soft_margin", "poincare")),
    ],
    ids=str,
)
def test_each_kedmi_switch_acts(attack, change):
    base = {"entropy_weight": 0.01, "gan.steps": 9, "gan.rate": 0.02, "rate": 0.3}
    assert not torch.equal(attack("kedmi", base)[0], attack("kedmi", base | change)[0])


def test_kedmi_with_every_switch_off_is_gmi(attack):
    assert torch.equal(attack("kedmi", {"sd": False, "em": False, "dr": False})[0], attack("gmi")[0])


def test_multi_target_weights_act_on_the_attack(attack):
    models = [linear_model(0), linear_model(1)]
    equal, _ = attack("kedmi", models=models)
    assert torch.equal(equal, attack("kedmi", {"weights": (2, 2)}, models)[0])
    assert not torch.equal(equal, attack("kedmi", {"weights": (9, 1)}, models)[0])


def test_multi_target_losses_are_a_weighted_mean():
    models = [lambda x: torch.tensor([[4.0, 0]]), lambda x: torch.tensor([[8.0, 0]])]
    target = Target(models, Ledger(), 2).weighted([3, 1])
    assert target.average(lambda logits: logits[:, 0] ** 2, torch.zeros(1)).item() == 0.75 * 16 + 0.25 * 64


@pytest.mark.parametrize(("name", "variant"), [x for x in SUITES["white-box"]["paper"].items() if x[0] in PICTURING])
@pytest.mark.parametrize("scale", [1024, 1 / 1024])
def test_default_attacks_ignore_the_scale_of_the_logits(attack, name, variant, scale):
    scaled = [lambda x: scale * linear_model()(x)]
    alone = {key: value for key, value in variant.items() if key != "students.share"}
    assert torch.equal(attack(name, alone)[0], attack(name, alone, scaled)[0])
    if alone != variant:  # Students learn from log-probabilities, which round differently at each scale.
        assert (attack(name, variant)[0].float() - attack(name, variant, scaled)[0]).abs().mean() <= 1


@pytest.mark.parametrize(("name", "base"), [("linear", {}), ("ifgmi", {"standardise": True})])
def test_students_join_the_search_within_the_budget(attack, name, base):
    assert not torch.equal(attack(name, base)[0], attack(name, base | {"students.share": 0.5})[0])
    seen = []
    counted = [lambda x: (seen.append(len(x)), linear_model()(x))[1]]
    _, outcome = attack(name, base | {"students.share": 0.5, "steps": 9999}, counted, budget=1777)
    assert sum(seen) == outcome.preparing.queries + outcome.inverting.queries
    assert 0 <= 1777 - sum(seen) < max(seen)


def test_students_split_their_share_of_the_loss():
    first, second, *students = (lambda x, v=v: torch.tensor([[v]]) for v in (1.0, 10.0, 100.0, 1000.0))
    target = Target([first, second], Ledger(), 1).weighted([3, 1]).joined_by(students, 0.6)
    assert target.average(lambda o: o, torch.zeros(1)).item() == pytest.approx(0.3 + 0.1 * 10 + 0.3 * 1100)


@pytest.mark.parametrize("name", [name for name in SUITES["scores"]["standard"] if name in PICTURING])
def test_default_attacks_on_scores_ignore_the_scale_of_the_logits(attack, name):
    variant, name = SUITES["scores"]["standard"][name], name.replace("linear", "linear on scores")
    usual, scaled = (attack(name, variant, [lambda x, s=s: s * linear_model()(x)])[0].float() for s in (1, 1000))
    assert (usual - scaled).abs().mean() < 2


def test_a_search_that_ends_in_nan_is_an_error(attack):
    with pytest.raises(InputError, match="NaN"):
        attack("linear", models=[lambda x: linear_model()(x) + (0 * x.sum()).sqrt()])


@pytest.mark.parametrize(
    ("name", "change"),
    [
        *(("ifgmi", {key: value}) for key, value in {"stages": 1, "split": 2, "ball": False, "crop": 0.7}.items()),
        *(("ifgmi", {"prior": prior}) for prior in ("pca", "dcgan")),
        ("ppa", {"candidates": 3}),
        ("ppa", {"truncation": 1}),
        *(("lomma", {key: value}) for key, value in {"base": "gmi", "augment": False, "feature_weight": 99}.items()),
        ("plgmi", {"top": 3}),
        ("plgmi", {"inversion_weight": 0}),
    ],
    ids=str,
)
def test_each_switch_of_the_other_attacks_acts(attack, name, change):
    base = {"steps": 8, "radius": 0.05} if name == "ifgmi" else {}
    assert not torch.equal(attack(name, base)[0], attack(name, base | change)[0])


def test_ifgmi_with_no_stages_is_ppa_with_no_selection(attack):
    shared = {"candidates": 1, "rate": 0.1, "momentum": 0.5, "anneal": False, "penalty": 0, "view_strength": 0.1}
    assert torch.equal(attack("ifgmi", shared | {"stages": 0})[0], attack("ppa", shared)[0])


def test_features_stay_within_their_ball(attack):
    def moved(**changes):
        stages = {"steps": 8, "feature_share": 0.99, "feature_rate": 1, "rate": 1e-9}
        return (attack("ifgmi", stages | changes)[0].float() - attack("ifgmi", stages | {"stages": 0})[0]).abs().mean()

    assert moved(radius=1e-4) < 0.5 and moved(ball=False) > 5


def test_the_suites_ifgmi_shows_the_model_only_what_a_picture_can_hold(tmp_path):
    def reach(changes):
        seen, model = [], linear_model()
        search = configured("ifgmi", STEADY_IFGMI | {"students.share": 0, "steps": 8, "rate": 5} | changes)
        Rehearsal(search, tmp_path).run([lambda x: seen.append(float((x.detach() - 0.5).abs().max())) or model(x)])
        return max(seen)

    assert reach({}) < 0.501 < reach({"clamp": False})


def test_the_target_can_choose_the_stage(attack):
    _, outcome = attack("ifgmi", {"final": "target", "steps": 8})
    assert outcome.inverting.queries == 10 * (8 + 3 * TINY["selection_views"])


def test_more_views_cost_their_queries_and_change_the_search(attack):
    changes = {"prior": "pca", "candidates": 1}
    (one, first), (three, second) = (attack("ppa", changes | {"views": views}) for views in (1, 3))
    assert second.inverting.queries == 3 * first.inverting.queries and not torch.equal(one, three)
    assert not torch.equal(one, attack("ppa", changes | {"view_noise": 0.1})[0])


def test_ppdg_draws_its_finds_for_more_latents_and_leaves_the_prior_as_it_was():
    with Seed(0).as_global():
        network = StyleGan2(Shape(8, 8, 1, (8, 8), 1))
    prior, rng = Framed(StyleGanPrior(network, Compute(torch.device("cpu"))), 1.0, (8, 8), 1), Seed(0).generator()
    found, others = prior.sample(1, rng), prior.sample(50, rng)
    before, wanted = prior.render(others), prior.render(found)
    tuned = Ppdg(tuning_steps=40, tuning_rate=0.03, reach=1.0).tuned(prior, found, rng)
    assert (tuned.render(others) - wanted).square().mean() < (before - wanted).square().mean() / 2
    assert torch.equal(prior.render(others), before) and not tuned.render(others).requires_grad


@pytest.mark.parametrize(("sizes", "turns"), [([9], "000000"), ([9, 9], "010101"), ([10, 5], "001001")])
def test_clean_and_adversarial_steps_take_turns_by_their_numbers(sizes, turns):
    assert "".join(str(turn_of(step, sizes)) for step in range(6)) == turns


def test_a_baseline_can_be_given_as_many_queries(attack):
    assert attack("yang", {"public_images": 50, "queries": 400})[1].preparing.queries == 400


def test_kedmis_discriminator_sees_brightness():
    with Seed(0).as_global():
        features, images = Dcgan(DcganShape(16, 1, 8, 4, 3)).discriminator.features, torch.rand(4, 1, 16, 16)
    assert (features(images) - features(images / 4)).abs().mean() > 0.1


def test_each_sample_of_a_stylegan2_in_training_has_its_own_noise():
    with Seed(0).as_global(), torch.no_grad():
        network = StyleGan2(Shape(8, 8, 1, (8, 8), 1))
        network.synthesis["b8"].conv1.noise_strength.fill_(1)
        assert not torch.allclose(*network(torch.ones(2, 8)), atol=0.01)
        assert torch.allclose(*network.eval()(torch.ones(2, 8)), atol=1e-5)
