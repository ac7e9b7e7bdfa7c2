"""ONNX inputs and outputs of other ranks and types."""

import pickle

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper

from vestige import InputError
from vestige.targets.classifier import build_classifier
from vestige.targets.loading import load_model

WEIGHTS = np.random.default_rng(0).normal(size=(72, 4)).astype(np.float32) / 72
IMAGES = torch.randint(256, (7, 3, 4, 6), generator=torch.Generator().manual_seed(0)) / 255
FLOAT = TensorProto.FLOAT


@pytest.fixture
def export(tmp_path):
    """A linear model that reshapes its input to `rows`. `finish` are its nodes from `logits` to `y`."""

    def run(shape=("n", 3, 4, 6), rows=(-1, 72), kind=FLOAT, finish=(), weights=WEIGHTS, **options):
        nodes = [
            helper.make_node("Cast", ["x"], ["float"], to=FLOAT),
            helper.make_node("Constant", [], ["rows"], value_ints=rows),
            helper.make_node("Reshape", ["float", "rows"], ["flat"]),
            helper.make_node("MatMul", ["flat", "w"], ["logits"]),
            *(finish or [helper.make_node("Identity", ["logits"], ["y"])]),
        ]
        ports = [helper.make_tensor_value_info("x", kind, shape)], [onnx.ValueInfoProto(name="y")]
        graph = helper.make_graph(nodes, "linear", *ports, [numpy_helper.from_array(weights, "w")])
        versions = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 1)]
        onnx.save(helper.make_model(graph, ir_version=9, opset_imports=versions), tmp_path / "m.onnx", **options)
        return load_model(tmp_path / "m.onnx")

    return run


def answers(model):
    return build_classifier(model, model.metadata.geometry(None), IMAGES, 4)(IMAGES)


def logits(inputs=IMAGES):
    return inputs.flatten(1) @ torch.from_numpy(WEIGHTS)


@pytest.mark.parametrize(
    ("options", "inputs"),
    [
        ({"rows": (1, 72)}, IMAGES),
        ({"rows": (1, -1)}, IMAGES),
        ({"shape": (1, 3, 4, 6), "rows": (72,)}, IMAGES),
        ({"shape": (3, 4, 6), "rows": (72,)}, IMAGES),
        ({"shape": (4, 6, 3)}, IMAGES.permute(0, 2, 3, 1)),
        ({"kind": TensorProto.INT32}, 255 * IMAGES),
        ({"finish": [helper.make_node("SequenceConstruct", ["logits"], ["y"])]}, IMAGES),
        (
            {
                "finish": [
                    helper.make_node("ZipMap", ["logits"], ["y"], domain="ai.onnx.ml", classlabels_int64s=range(4))
                ]
            },
            IMAGES,
        ),
    ],
    ids=["traced", "traced flat", "bare scores", "CHW", "HWC", "int32", "sequence", "maps"],
)
def test_layouts_give_the_same_scores(export, options, inputs):
    model = pickle.loads(pickle.dumps(export(**options)))
    torch.testing.assert_close(answers(model), logits(inputs), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "shape", [(1, 72, 1), ("n", 72, 1), (7, 72, 1), (1, 1, 72), ("n", 72, 1, 1), (1, 1, 1, 72), (72,), (72, 1)]
)
def test_a_flat_input_may_have_axes_of_length_one(export, shape):
    model = export(shape)
    assert model.metadata.size is None
    torch.testing.assert_close(model.network(IMAGES)[0], logits())


@pytest.mark.parametrize(
    ("shape", "size", "channels"),
    [(("n", 1, 8, 9, 1), (8, 9), 1), ((8, 9, 1), (8, 9), 1), (("n", 3, 1, 4, 6), (4, 6), 3)],
)
def test_an_image_may_have_axes_of_length_one(export, shape, size, channels):
    model = export(shape)
    assert (model.metadata.size, model.metadata.channels) == (size, channels)
    torch.testing.assert_close(model.network(IMAGES.view(-1, channels, *size))[0], logits())


def test_three_grey_images_are_not_one_in_colour(export):
    assert export((3, 8, 9), (3, 72)).metadata.geometry(None).channels == 1


def test_a_label_that_is_one_byte(export):
    finish = [
        helper.make_node("ArgMax", ["logits"], ["label"], keepdims=0),
        helper.make_node("Cast", ["label"], ["y"], to=TensorProto.UINT8),
    ]
    assert torch.equal(answers(export((1, 3, 4, 6), (72,), finish=finish)).argmax(1), logits().argmax(1))


def test_quantised_scores_must_be_floats(export):
    with pytest.raises(InputError, match="Export it to give floats"):
        answers(export(finish=[helper.make_node("Cast", ["logits"], ["y"], to=TensorProto.UINT8)]))


@pytest.mark.parametrize("name", ["m.onnx.data", "long" * 40])
def test_external_weights_are_hashed(export, tmp_path, name):
    found = []
    for weights in (WEIGHTS, WEIGHTS, -WEIGHTS):
        (tmp_path / name).unlink(missing_ok=True)
        model = export(weights=weights, save_as_external_data=True, location=name)
        found.append(((tmp_path / "m.onnx").read_bytes(), model.metadata.file_hash))
    assert found[0] == found[1] and found[0][0] == found[2][0] and found[0][1] != found[2][1]


def test_a_note_about_a_location_names_no_weights(export, tmp_path):
    export()
    helper.set_model_props(model := onnx.load(tmp_path / "m.onnx"), {"location": "Ward 3"})
    onnx.save(model, tmp_path / "m.onnx")
    torch.testing.assert_close(answers(load_model(tmp_path / "m.onnx")), logits())
