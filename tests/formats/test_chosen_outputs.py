"""What chosen outputs do not depend on is no obstacle, even if it cannot be loaded."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import unrectify as ur

SQUARE = ur.Box([-1, -1], [1, 1])
X = np.random.default_rng(0).uniform(-1, 1, (5, 2)).astype("f")


def two_heads(other, ends=("both",), domain=""):
    """A head ``other`` of two outputs, and then a piecewise-linear one of two."""
    nodes = [
        helper.make_node("Relu", ["x"], ["hidden"]),
        helper.make_node(other, ["hidden"], ["odd"], domain=domain),
        helper.make_node("Neg", ["odd"], ["first"]),
        helper.make_node("MatMul", ["hidden", "w"], ["second"], name="head"),
        helper.make_node("Concat", ["first", "second"], ["both"], axis=1),
        helper.make_node("Gather", ["both", "last"], ["picked"], axis=1),
    ]
    weights = {"w": np.array([[3, 0], [4, 1]], "f"), "last": np.array([2, 3])}
    graph = helper.make_graph(
        nodes,
        "heads",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", 2])],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in ends],
        [numpy_helper.from_array(value, name) for name, value in weights.items()],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("custom", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8)


@pytest.mark.parametrize("other", ["Sin", "Round", "Hardmax"])
@pytest.mark.parametrize("ends", [["both"], ["first", "second"]])
@pytest.mark.parametrize("outputs", [[2, 3], [-2, -1], "second", ["head"]])
def test_the_other_head_is_left_out(other, ends, outputs):
    model = two_heads(other, ends)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    net = ur.load(model, outputs=outputs)
    np.testing.assert_allclose(net(X), np.hstack(session.run(None, {"x": X}))[:, 2:], 1e-6)
    assert {node.op.kind for node in net.nodes} == {"input", "piecewise", "affine"}


@pytest.mark.parametrize("other", ["Sin", "Round"])
def test_a_node_may_pick_from_a_concatenation(other):
    net = ur.load(two_heads(other, ["picked"]), outputs="picked")
    assert len(ur.partition(net, SQUARE)) == 4


def test_subgraph_takes_outputs():
    net = ur.subgraph(ur.load(two_heads("Sin")), outputs=3)
    assert len(ur.partition(net, SQUARE)) == 2


@pytest.mark.parametrize("outputs", [None, 0, [1, 2], "first", "both"])
def test_outputs_that_need_the_unsupported_node_are_refused(outputs):
    with pytest.raises(ur.ModelError, match="Round, at 'odd'"):
        ur.load(two_heads("Round"), outputs=outputs)


def test_outputs_behind_one_of_unknown_size_have_only_names():
    model = two_heads("Mystery", ["first", "second"], "custom")
    assert ur.load(model, outputs="second").output_size == 2
    assert ur.load(two_heads("Mystery", ["second", "first"], "custom"), outputs=1).output_size == 1
    for outputs in 2, -1, "first":
        with pytest.raises(ur.ModelError, match="Mystery"):
            ur.load(model, outputs=outputs)


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        ([], "outputs is"),
        (["head", 0], "outputs is"),
        (4, "0 to 3"),
        (0.5, "0 to 3"),
        ("hed", "head"),
    ],
)
def test_a_wrong_choice_is_refused(outputs, message):
    for other in "Sin", "Round":
        with pytest.raises(ur.UnrectifyError, match=message):
            ur.load(two_heads(other), outputs=outputs)
