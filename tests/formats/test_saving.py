"""Saved files compute the same function, in onnxruntime and when loaded again."""

import dataclasses

import numpy as np
import onnx
import pytest
from onnx_models import DISPUTED, KINDS, Dice, joined, model_of, random_feed, run, single, slicing

import unrectify as ur
from unrectify.graph import ops
from unrectify.graph.draft import Draft
from unrectify.graph.network import Port
from unrectify.graph.ops.smooth import CURVES

TOLERANCES = {"float16": 2e-2, "float32": 1e-4, "float64": 1e-11}
# Among the first eight seeds, these slices are empty, so there is no network to save.
EMPTY = {slicing: {0, 4, 6, 7}}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.onnx"


def assert_round_trip(net, path, centre=0.0, reloaded=1e-11):
    ur.save(net, path)
    model, again = onnx.load(path), ur.load(path)
    onnx.checker.check_model(model, full_check=True)
    assert again.precision == net.precision
    assert (again.input_ports, again.output_ports) == (net.input_ports, net.output_ports)
    feed = {name: np.asarray(x - centre, x.dtype) for name, x in random_feed(net, model).items()}
    x = joined(feed.values())[None]
    expected = net(x)[0]
    scale = np.abs(expected).max()
    assert np.abs(joined(run(model, feed)) - expected).max() <= TOLERANCES[net.precision] * scale
    assert np.abs(again(x)[0] - expected).max() <= reloaded * scale
    return again


@pytest.mark.slow
def test_real_networks(real, path, subtests):
    for source in sorted(real.rglob("*.onnx")):
        with subtests.test(source.name):
            assert_round_trip(ur.load(source), path)


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_node(kind, precision, path):
    for seed in range(8):
        model = kind(Dice(seed))
        if seed in (DISPUTED | EMPTY).get(kind, ()):
            with pytest.raises(ur.ModelError):
                ur.load(model)
            continue
        net = ur.load(model)
        assert_round_trip(dataclasses.replace(net, precision=precision), path, 0.5)


def of_one(op, precision):
    draft = Draft((1, 3, 8))
    result = draft.node(op, draft.scale(draft.input, 8.0))
    return draft.finish([result], [Port("input", (1, 3, 8))], precision=precision)


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("name", CURVES)
def test_every_curve(name, precision, path):
    net = of_one(ops.Pointwise(name, {"power": 1.3, "elu": 0.7}.get(name, 0.0)), precision)
    if precision == "float64" and name in ("erf", "atan", "gelu"):
        with pytest.raises(ur.UnrectifyError, match="precision='float32'"):
            ur.save(net, path)
        return
    again = assert_round_trip(net, path, 0.0 if name in ("log", "power") else 0.5)
    assert not any(isinstance(node.op, ops.Product) for node in again.nodes)


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize(
    "op",
    [
        ops.Piecewise.through([-1, 0.1, 2], [1, -0.3, 0.7], 0.2, -1),
        ops.Piecewise.through([-2.5, 2.5], [0, 1]),
        ops.Piecewise.through([0], [0], 0.1, 1),
        ops.Piecewise.through([0], [0], [[[0.25], [0.5], [2]]], 1),
        ops.Normalize(1e-12),
        ops.Normalize(0.1, centred=False),
    ],
)
def test_piecewise_functions_and_norms(op, precision, path):
    again = assert_round_trip(of_one(op, precision), path, 0.5)
    assert not any(isinstance(node.op, ops.Product) for node in again.nodes)


def test_an_operation_without_an_emitter_is_refused(path):
    class Doubling(ops.Linear):
        def linear(self, x):
            return 2 * x

    with pytest.raises(ur.ModelError, match="no form in ONNX"):
        ur.save(of_one(Doubling(), "float32"), path)


def test_zoo(path, subtests):
    zoo, weights = ur.zoo, np.random.default_rng(0).standard_normal((3, 4, 4))
    nets = [zoo.maxlu(3), zoo.example1(), zoo.example2(), zoo.lenet5(), zoo.hat(0.5, 2)]
    nets += [zoo.resnet_block(*weights[:2]), zoo.self_attention(*weights, tokens=3)]
    nets += [zoo.spiky(weights[0], 1.5), zoo.finite_element(weights[0])]
    nets += [zoo.densenet_block(weights[0], weights[1])]
    for number, net in enumerate(nets):
        with subtests.test(number=number):
            assert net.precision == "float64"
            assert_round_trip(net, path)


def test_a_batch_runs(path):
    net, x = ur.zoo.lenet5(), np.random.default_rng(0).random((3, *ur.zoo.lenet5().input_shape))
    ur.save(net, path)
    (y,) = run(onnx.load(path), {net.input_ports[0].name: x})
    np.testing.assert_allclose(y, net(x), 1e-10)


def test_only_an_explicit_precision_rounds(path):
    net = ur.load(single("Div", [1, 2], 18, np.float32([3, 7])))
    x = np.ones((1, 2))
    assert (assert_round_trip(net, path)(x) == net(x)).all()
    ur.save(net, path, precision="float32")
    assert (ur.load(path)(x) == net(x).astype(np.float32)).all()


def test_an_input_that_is_also_an_output(path):
    net = ur.load(model_of([onnx.helper.make_node("Neg", ["x"], ["y"])], [1, 2], 18, "xyy"))
    ur.save(net, path)
    assert (
        joined(run(onnx.load(path), {"x": np.float32([[1, 2]])})).tolist() == [1, 2] + [-1, -2] * 2
    )


def test_rounding_to_infinity_is_refused(path):
    net = ur.load(single("Mul", [1, 2], 18, np.float32([3, 1e6])))
    with pytest.raises(ur.UnrectifyError, match="float16"):
        ur.save(net, path, precision="float16")
    assert not path.exists()
