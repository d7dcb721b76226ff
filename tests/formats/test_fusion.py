"""A spelled-out activation or norm becomes one operation, and a near miss stays as it is."""

import math

import numpy as np
import pytest
from onnx_models import run
from traced_onnx import SHAPE, traced

import unrectify as ur
from unrectify.graph import ops

ROOT_2, ROOT_2_BY_PI = math.sqrt(2), math.sqrt(2 / math.pi)


def is_fused(net):
    return not any(isinstance(node.op, ops.Product) for node in net.nodes)


def assert_computes(net, model, scales=(1e-3, 1, 10)):
    for scale in scales:
        x = np.float32(scale * np.random.default_rng(0).standard_normal(SHAPE))
        np.testing.assert_allclose(net(x)[0], run(model, {"x": x})[0].ravel(), 1e-4, 1e-5 * scale)


def cubic(x, factor=0.044715):
    return x + factor * x.Pow(3)


# Each activation is x times any of its gates.
GATES = {
    "silu": [
        lambda x: x.Sigmoid(),
        lambda x: 1 - (-x).Sigmoid(),
        lambda x: (1 + (-x).Exp()).Reciprocal(),
        lambda x: 0.5 + 0.5 * (x / 2).Tanh(),
        lambda x: x.Sigmoid().Log().Exp(),
        lambda x: (1.702 * x).Sigmoid(),
    ],
    "gelu": [
        lambda x: 0.5 * (1 + (x / ROOT_2).Erf()),
        lambda x: (1 - (x * -0.70710678).Erf()) / 2,
    ],
    "gelu_tanh": [
        lambda x: 0.5 * (1 + (ROOT_2_BY_PI * cubic(x)).Tanh()),
        lambda x: 0.5 * (1 + (0.797885 * x * (1 + 0.044715 * x * x)).Tanh()),
        lambda x: (x * (1.5957691216 + 0.0713548163 * (x * x))).Sigmoid(),
    ],
    "hardswish": [
        lambda x: (x + 3).Clip(0, 6) / 6,
        lambda x: x.Clip(-3, 3) / 6 + 0.5,
        lambda x: x.HardSigmoid(alpha=1 / 6),
        lambda x: (x * (1 / 6) + 0.5).Max(0).Min(1),
        lambda x: ((x + 3).Relu() - (x - 3).Relu()) * (1 / 6),
    ],
    "mish": [
        lambda x: x.Softplus().Tanh(),
        lambda x: (1 + x.Exp()).Log().Tanh(),
        lambda x: (x.Relu() + (1 + (-x.Abs()).Exp()).Log()).Tanh(),
        lambda x: 1 - 2 / (1 + (1 + x.Exp()).Pow(2)),
    ],
    "softsign": [lambda x: 1 / (1 + x.Abs()), lambda x: (1 + (x * x).Sqrt()).Pow(-1)],
}
EVERY_GATE = [(name, gate) for name, gates in GATES.items() for gate in gates]


@pytest.mark.parametrize(("name", "gate"), EVERY_GATE)
def test_every_spelling_is_recognised(name, gate):
    for spelling in (lambda x: x * gate(x), lambda x: gate(x) * (3 * x) * (1 / 3)):
        model = traced(spelling)
        net = ur.load(model)
        assert is_fused(net) and name in {node.op.label for node in net.nodes}
        assert_computes(net, model)
        assert is_fused(ur.load(traced(spelling, np.float64)))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("name", "gate"), EVERY_GATE)
def test_a_spike_of_any_size_survives(name, gate, seed):
    random = np.random.default_rng([seed, EVERY_GATE.index((name, gate))])
    at = (-1) ** int(random.integers(2)) * 10 ** random.uniform(-4, 2)
    width, height = abs(at) * 10 ** random.uniform(-9, -1), 10 ** random.uniform(-8, 1)
    spike = [
        lambda x: (width - (x - at).Abs()).Relu() / width,
        lambda x: (-((x - at) / width).Pow(2)).Exp(),
        lambda x: 4 * ((x - at) / width).Sigmoid() * ((at - x) / width).Sigmoid(),
    ][seed]
    plain, spiky = (
        ur.load(traced(function, np.float64, (1, 1)))
        for function in (lambda x: x * gate(x), lambda x: x * (gate(x) + height * spike(x)))
    )
    assert not is_fused(spiky)
    np.testing.assert_allclose(spiky([[at]]) - plain([[at]]), at * height, 1e-5, 3e-7 * abs(at))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * (x.Sigmoid() + 1e-30),
        lambda x: x * (x + 1e-9).Sigmoid(),
        lambda x: x * (x + 1e-20 * x.Pow(3)).Sigmoid(),
        lambda x: x * x.Min(1e32).Sigmoid(),
        lambda x: x * (x.Sigmoid() + (x - 1e35).Relu()),
        lambda x: x * (x.Sigmoid() + 1e-9 * (1e9 * x).Sin()),
        lambda x: x * (x.Sigmoid() + 0 * (x * x - 1e-12).Log()),
        lambda x: x * x.Sigmoid().Max(1e-35),
        lambda x: x * x * x.Sigmoid().Pow(1.00001) / x,
        lambda x: x * (1 + (x / 1.4142).Erf()) / 2,
        lambda x: x * (1.0000001 + (x / ROOT_2).Erf()) / 2,
        lambda x: x * (1 + (ROOT_2_BY_PI * cubic(x, 0.0447151)).Tanh()) / 2,
        lambda x: x * (x + 3).Clip(1e-30, 6) / 6,
        lambda x: x * (x + 3).Clip(0, 6.0001) / 6,
        lambda x: x * ((x + 3).Clip(0, 6) / 6 + 1e3 * (1e-7 - (x - 3).Abs()).Relu()),
        lambda x: x * (x.Softplus() + 1e-12).Tanh(),
        lambda x: x / (1 + x.Abs().Max(1e-3)),
    ],
)
def test_near_misses_stay_products(function):
    assert not is_fused(ur.load(traced(function)))


def mean(x, axes=(-1,)):
    return x.ReduceMean(list(axes))


def rms(x, numerator=None, epsilon=1e-5, average=mean):
    return (numerator or x) / (average(x * x) + epsilon).Sqrt()


def weights(row, column, change, base):
    matrix = np.array(base, np.float32)
    matrix[row, column] += change
    return matrix


@pytest.mark.parametrize(
    "function",
    [
        rms,
        lambda x: (mean(x.Pow(2)) + 1e-5).Pow(-0.5) * x,
        lambda x: x * (1 / (1e-5 + (x * x).ReduceSum([2]) * 0.25).Sqrt()),
        lambda x: x / ((x.ReduceSumSquare([1, 2]) + 1e-4).Sqrt() / math.sqrt(12)),
        lambda x: rms(x, average=lambda y: mean(mean(y), [1])),
        lambda x: rms(x, average=lambda y: y.MatMul(np.full((4, 1), 0.25))),
        lambda x: rms(x, average=lambda y: y.AveragePool(kernel_shape=[4])),
        lambda x: rms(x, average=lambda y: y.Conv(np.full((3, 1, 4), 0.25), group=3)),
        lambda x: rms(x - mean(x), x - mean(x)),
        lambda x: rms(x - mean(x), x + (x.ReduceSum([2], keepdims=0) / -4).Unsqueeze([2])),
        lambda x: rms(
            x - mean(x, [1, 2]), x - mean(mean(x, [1])), average=lambda y: mean(y, [1, 2])
        ),
        lambda x: rms(x.MatMul(np.tri(4)), x.MatMul(np.tri(4))),
        lambda x: rms(x.Transpose(perm=[0, 2, 1]), x.Transpose(perm=[0, 2, 1])),
    ],
)
def test_norms_are_recognised(function):
    model = traced(function)
    net = ur.load(model)
    assert is_fused(net)
    assert_computes(net, model, (1e-2, 1, 10))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: rms(x, average=lambda y: mean(y, [1])),
        lambda x: rms(x, average=lambda y: y.ReduceSum([2]) / 3),
        lambda x: rms(x, average=lambda y: mean(y).Gather([1, 0, 2], axis=1)),
        lambda x: rms(x, average=lambda y: mean(y) + 1e-20 * mean(y, [1, 2])),
        lambda x: rms(x, average=lambda y: y.MatMul(weights(1, 0, 3e-8, np.full((4, 1), 0.25)))),
        lambda x: rms(x, epsilon=np.float32([[1e-5], [1e-5], [1.000001e-5]])),
        lambda x: rms(x, epsilon=0),
        lambda x: rms(x, x + 1e-15),
        lambda x: rms(x, x.MatMul(weights(0, 3, 1e-20, np.eye(4)))),
        lambda x: rms(x - mean(x), x - mean(x, [1])),
        lambda x: rms(x - mean(x), x),
        lambda x: x / (mean(x * x) + 1e-5).Pow(0.5000001),
        lambda x: x / ((mean(x * x) + 1e-5).Sqrt() + 1e-12),
    ],
)
def test_near_misses_of_a_norm_stay_quotients(function):
    model = traced(function)
    net = ur.load(model)
    assert not is_fused(net)
    assert_computes(net, model, (1e-2, 1, 10))


def test_a_wide_layer_norm_is_recognised():
    assert is_fused(ur.load(traced(lambda x: rms(x - mean(x), x - mean(x)), shape=(1, 2, 10**5))))


def test_a_choice_keeps_both_of_its_lines():
    net = ur.load(traced(lambda x: x.Greater(-1e6).Where(x, -1e6 + 0.125), shape=(1, 2)))
    assert net([1e-9, -2e6]).tolist() == [1e-9, -1e6 + 0.125]


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (lambda x: x.Greater(0).Where(x, 1e-30), np.float64),
        (lambda x: x.Greater(-1e6).Where(x, x + 0.125), np.float32),
        (lambda x: x.Greater(-1e6).Where(x, x * 0.9999999 + 0.05), np.float32),
        (lambda x: x.Sqrt().IsNaN().Where(0, x), np.float32),
    ],
)
def test_a_small_jump_is_refused(function, dtype):
    with pytest.raises(ur.ModelError, match=r"continuous|IsNaN"):
        ur.load(traced(function, dtype))


def test_only_the_largest_float_means_no_bound():
    def clipped(bound):
        return ur.load(traced(lambda x: x.Clip(0, bound), np.float64, (1, 1)))([[1e200]]).item()

    assert clipped(1e100) == 1e100
    assert clipped(np.finfo(np.float32).max) == clipped(np.finfo(np.float64).max) == 1e200
