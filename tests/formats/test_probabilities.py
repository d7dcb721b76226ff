"""A second normalisation is left out only where it changes nothing."""

import numpy as np
import onnx.parser
import onnxruntime
import pytest

import unrectify as ur

MODEL = """
<ir_version: 8, opset_import: ["" : 17]>
g (float[1, 2, 2] x) => (float[1, 2, 2] y) <
    int64[1] last = {{-1}}, int64[1] middle = {{1}},
    float[2, 2] opposite = {{1, -1, -2, 2}}, float[2, 2] other = {{1, -1, -2, 3}},
    float[2] even = {{0.5, -0.5}}, float[2] odd = {{0.5, 0.5}}
> {{ {} }}
"""
CENTRED = "l = ReduceLogSumExp <axes = [{}]> ({})  c = Sub(x, l)  y = Softmax <axis = {}> (c)"
DIVIDED = "s = ReduceSum(p, {})  y = Div(p, s)"
SIGMOIDS = "m = MatMul(x, {})  z = Add(m, {})  p = Sigmoid(z)  " + DIVIDED.format("last")


@pytest.mark.parametrize(
    ("nodes", "curves"),
    [
        (CENTRED.format(2, "x", 2), ["softmax"]),
        (CENTRED.format(1, "x", 2), ["log softmax", "softmax"]),
        (CENTRED.format(2, "x", 1), ["log softmax", "softmax"]),
        ("t = Transpose <perm = [0, 2, 1]> (x) " + CENTRED.format(2, "t", 2), None),
        ("l = ReduceLogSumExp <axes = [1]> (x)  y = Sub(x, l)", ["log softmax"]),
        ("p = Softmax(x)  " + DIVIDED.format("last"), ["softmax"]),
        ("p = Softmax(x)  " + DIVIDED.format("middle"), ["softmax", "divide"]),
        ("p = Softmax <axis = 1> (x)  " + DIVIDED.format("last"), ["softmax", "divide"]),
        (SIGMOIDS.format("opposite", "even"), ["sigmoid"]),
        (SIGMOIDS.format("opposite", "odd"), ["sigmoid", "divide"]),
        (SIGMOIDS.format("other", "even"), ["sigmoid", "divide"]),
    ],
)
def test_the_function_stays(nodes, curves):
    model = onnx.parser.parse_model(MODEL.format(nodes))
    net, x = ur.load(model), np.random.default_rng(0).normal(size=(1, 2, 2)).astype(np.float32)
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    np.testing.assert_allclose(net(x)[0], expected.ravel(), 1e-5)
    left = [node.op.label for node in net.nodes if node.op.kind in ("smooth", "product", "join")]
    assert left == (curves or ["log softmax", "add", "add", "softmax"])
