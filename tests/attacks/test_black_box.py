"""Access levels, the query ledger and budgets, and models that are only a callable or an ONNX file."""

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper

from vestige import InputError
from vestige.core.ledger import Ledger
from vestige.targets.classifier import build_classifier
from vestige.targets.loading import load_model
from vestige.targets.target import AccessDenied, OverBudget, Target

SHADOW = {"shadow.steps": 2, "shadow.queries": 300}
ZHOU = {"zhou.steps": 2, "zhou.width": 4, "zhou.shadow.steps": 2, "zhou.simba.images": 20, "zhou.simba.rounds": 4}


@pytest.fixture
def served(network):
    """The digits' model behind NumPy, counting the images that it is sent."""

    def serve(finish=lambda logits: logits):
        def model(images):
            model.received += len(images)
            pixels = torch.from_numpy(images.numpy())
            return finish(network(2 * pixels - 1).detach()).numpy()

        model.received = 0
        return model

    return serve


def test_scores_carry_no_gradient_and_labels_no_score():
    model, images = torch.nn.Linear(3, 4), torch.rand(2, 3, requires_grad=True)
    scores, labels = (Target([model], Ledger(), 4, access) for access in ("scores", "labels"))
    assert not scores.answers(images).requires_grad and not scores.scores(images).requires_grad
    assert torch.equal(labels.answers(images), torch.eye(4)[model(images).argmax(1)])
    for denied in (lambda: scores.average(abs, images), lambda: scores.standardised([images])):
        with pytest.raises(AccessDenied):
            denied()
    with pytest.raises(AccessDenied):
        labels.scores(images)


def test_a_query_past_the_budget_never_reaches_the_model(served):
    model = served()
    target = Target([lambda x: torch.from_numpy(model(x))], Ledger(), 5, "scores").limited_to(5)
    target.answers(torch.zeros(5, 1, 28, 28))
    with pytest.raises(OverBudget):
        target.answers(torch.zeros(1, 1, 28, 28))
    assert model.received == 5


def test_a_white_box_model_gives_only_what_the_access_level_allows(tiny_audit, network, served):
    """The same pictures come from a module as from a callable that really has nothing more to give."""

    def pictures(model, **options):
        result = tiny_audit(model, settings=SHADOW, **options)
        return result.results["run"]["access"], [p.read_bytes() for p in sorted(result.folder.rglob("*.png"))]

    module = pictures(network, mean=0.5, std=0.5, access="labels")
    assert module == pictures(served(lambda logits: logits.argmax(1)))


@pytest.mark.parametrize(
    ("attack", "settings", "finish"),
    [
        ("linear", SHADOW | {"linear.steps": 2, "shadow.candidates": 2}, lambda o: o.softmax(1)),
        ("mirror", {"mirror.pool": 100, "mirror.steps": 2}, lambda o: o.log_softmax(1)),
        ("brep", {"brep.pool": 100, "brep.steps": 2}, lambda o: o.argmax(1)),
        ("zhou", ZHOU, lambda o: o),
    ],
)
def test_the_ledger_equals_the_calls_and_a_rerun_pays_nothing_twice(tiny_audit, served, attack, settings, finish):
    model = served(finish)
    first = tiny_audit(model, attack=attack, settings=settings).results
    queries, others = first["attacks"][attack]["queries"], first["run"]["other_queries"]
    assert queries > 100 and model.received == queries + others
    model.received = 0
    again = tiny_audit(model, attack=attack, settings=settings).results
    assert (again["attacks"][attack]["queries"], again["classes"]) == (queries, first["classes"])
    assert model.received <= others - 100


def test_answers_are_shared_between_attacks_and_charged_to_each(tiny_audit, served):
    model, settings = served(), ZHOU | {"zhou.augment": False, "yang.steps": 2}
    results = tiny_audit(model, attack=["yang", "zhou"], settings=settings).results
    assert [figures["queries"] for figures in results["attacks"].values()] == [80, 80]
    assert model.received <= 80 + results["run"]["other_queries"]


def test_a_refusal_names_a_budget_that_is_enough(tiny_audit):
    with pytest.raises(InputError, match="too few for mirror to start on 5 classes") as refusal:
        tiny_audit(attack="mirror", max_queries=50)
    enough = int(str(refusal.value).split("Give it ")[1].split()[0])
    assert tiny_audit(attack="mirror", max_queries=enough).results["attacks"]["mirror"]["queries"] <= enough
    with pytest.raises(InputError, match="too few"):
        tiny_audit(attack="mirror", max_queries=enough - 1)


def test_a_tight_budget_moves_simba_to_the_shadow(tiny_audit):
    zhou = tiny_audit(attack="zhou", settings=ZHOU, max_queries=110).results["attacks"]["zhou"]
    assert (zhou["simba"]["against"], zhou["queries"]) == ("shadow", 100)


def test_another_model_with_the_same_labels_reuses_nothing(tiny_audit, served):
    biased = served(lambda o: (o + torch.tensor([0, 0, 0, 0, 2.0])).argmax(1))
    tiny_audit(served(lambda o: o.argmax(1)), settings=SHADOW)
    results = tiny_audit(biased, settings=SHADOW).results
    assert biased.received == results["attacks"]["linear"]["queries"] + results["run"]["other_queries"]


def test_a_judge_that_is_the_label_only_target(tiny_audit, served, digits):
    with pytest.raises(InputError, match="is the target"):
        tiny_audit(served(lambda o: o.argmax(1)), judge=digits.model)


def test_recovering_inputs_gives_pairs_and_no_verdict(tiny_audit, digits):
    settings = ZHOU | {"zhou.classifiers": str(digits.model), "zhou.loss": "ssim"}
    result = tiny_audit(attack="zhou", settings=settings, private_images=True)
    zhou, page = result.results["attacks"]["zhou"], result.report.read_text(encoding="utf-8")
    assert set(result.verdicts.values()) == {"inconclusive"} and "cannot rule out" in result.finding
    assert "lead_attack_left_out" in result.results["cautions"]
    assert zhou["threat"] == "input" and zhou["mean_image"]["mse"] < zhou["mse"] and -1 < zhou["ssim"] < 1
    assert page.count("as the judge sees it") == 2 * 5 and page.count('alt="Private input"') == 2 * 5
    assert len(list(result.folder.glob("reconstructions/zhou/*/*.png"))) == 25
    assert "data:image/png" not in tiny_audit(attack="zhou", settings=ZHOU, private_images=False).report.read_text()


def write_onnx(path, shape, kind=TensorProto.FLOAT, finish="Identity"):
    """A linear model of 3x4x6 images. Gives its weights, in the order of the input's own layout."""
    weights = np.random.default_rng(0).normal(size=(72, 4)).astype(np.float32) / 72
    nodes = [
        helper.make_node("Cast", ["x"], ["float"], to=TensorProto.FLOAT),
        helper.make_node("Flatten", ["float"], ["flat"]),
        helper.make_node("MatMul", ["flat", "w"], ["logits"]),
        helper.make_node(finish, ["logits"], ["y"]),
    ]
    ports = [helper.make_tensor_value_info("x", kind, shape)], [helper.make_tensor_value_info("y", 1, [shape[0], 4])]
    graph = helper.make_graph(nodes, "linear", *ports, [numpy_helper.from_array(weights, "w")])
    onnx.save(helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)]), path)
    return torch.from_numpy(weights)


@pytest.mark.parametrize(
    ("shape", "kind", "finish"),
    [
        (["n", 3, 4, 6], TensorProto.FLOAT, "Identity"),
        ([1, 3, 4, 6], TensorProto.FLOAT, "Softmax"),
        ([4, 3, 4, 6], TensorProto.DOUBLE, "LogSoftmax"),
        ([None, 4, 6, 3], TensorProto.UINT8, "Identity"),
    ],
)
def test_onnx_files(tmp_path, shape, kind, finish):
    torch.manual_seed(0)
    weights, images = write_onnx(tmp_path / "m.onnx", shape, kind, finish), torch.randint(256, (7, 3, 4, 6)) / 255
    model = load_model(tmp_path / "m.onnx")
    assert (model.metadata.size, model.metadata.channels) == ((4, 6), 3)
    ours = build_classifier(model, model.metadata.geometry(None), images, 4)(images)
    inputs = images.permute(0, 2, 3, 1) * 255 if kind == TensorProto.UINT8 else images
    torch.testing.assert_close(ours.log_softmax(1), (inputs.flatten(1) @ weights).log_softmax(1), atol=1e-4, rtol=1e-4)


def test_a_damaged_onnx_file(tmp_path):
    (tmp_path / "m.onnx").write_bytes(b"cut off")
    with pytest.raises(InputError, match=r"m\.onnx cannot be loaded"):
        load_model(tmp_path / "m.onnx")


def test_a_published_onnx_model(shared, command, digits, tmp_path):
    done = command(
        *("audit", shared / "fixtures/mnist_onnxzoo.onnx", "--out", tmp_path / "run", "--effort", "quick"),
        *("--private", digits.few_private, "--public", digits.few_public),
        *(f"--set={key}={value}" for key, value in (SHADOW | {"judge.steps": 2, "linear.steps": 2}).items()),
    )
    assert done.code == 0 and "linear on shadows" in done.out and "saw only the model's scores" in done.out
