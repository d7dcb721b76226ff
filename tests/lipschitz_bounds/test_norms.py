"""Proven norms, and the ellipsoid by frequency, against dense matrices."""

import math

import numpy as np
import pytest
import torch
from bound_cases import jacobian_norms

import unrectify as ur
from unrectify.graph import ops
from unrectify.lipschitz_bounds import operator_norms as norms
from unrectify.lipschitz_bounds.ellipsoid.plans import spectral_plan
from unrectify.lipschitz_bounds.ellipsoid.solver import Ellipsoid, Ends, Problem
from unrectify.numerics.spectra import spectral_norm
from unrectify.propagation.intervals import input_ranges
from unrectify.support.budget import UNLIMITED, Budget


def convolve(builder, random, x, outputs, kernel, stride=1, dilation=1, pads=(1, 1), **options):
    rank, groups = x.ndim - 1, options.get("groups", 1)
    channels = (x.shape[0], outputs) if options.get("transposed") else (outputs, x.shape[0])
    weight = random.normal(0, 0.3, (channels[0], channels[1] // groups, *[kernel] * rank))
    settings = ((value,) * rank for value in (stride, dilation, *pads))
    return builder.node(ops.Conv(torch.from_numpy(weight), *settings, **options), x)


def batch_norm(builder, random, x):
    return builder.scale(x, *random.normal(size=(2, x.shape[0], *[1] * (x.ndim - 1))))


def dense_matrix(net):
    return net(np.eye(net.input_size)) - net(np.zeros((1, net.input_size)))


def check_every_path(net, monkeypatch):
    """Returns the spectral bound by frequency, relative to the truth."""
    matrix, arguments = dense_matrix(net), (net.nodes[1:], net.nodes[0].shape)
    truth = np.linalg.norm(matrix, 2), np.linalg.norm(matrix)
    whole = norms.chain_norms(*arguments)
    assert (whole.spectral, whole.frobenius) == pytest.approx(truth, rel=1e-9)
    monkeypatch.setattr(norms, "_DENSE_VALUES", 0)
    apart, hurried = (
        norms.chain_norms(*arguments, limit) for limit in (UNLIMITED, Budget(steps=0))
    )
    for bound in (whole, apart, hurried):
        assert bound.spectral >= truth[0] * (1 - 1e-14)
        assert bound.frobenius >= truth[1] * (1 - 1e-14)
    return apart.spectral / truth[0]


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("seed", range(36))
def test_convolution_norms(seed, transposed, monkeypatch):
    random, rank = np.random.default_rng(seed), [1, 2, 2, 1, 2, 3][seed % 6]
    kernel, stride, dilation = random.integers(1, [4, 4, 3] if rank < 3 else [3, 3, 2]).tolist()
    builder = ur.Builder((4, *(random.integers(5, 8, rank) if rank < 3 else (3, 4, 3))))
    pads, groups = (
        random.integers(0, 3 if rank < 3 else 2, 2).tolist(),
        int(random.choice([1, 2, 4])),
    )
    if transposed:  # A negative crop is ONNX's output padding.
        pads[1] -= 1
    x = convolve(
        builder,
        random,
        builder.input,
        4,
        kernel,
        stride,
        dilation,
        pads,
        groups=groups,
        transposed=transposed,
    )
    check_every_path(builder.build(batch_norm(builder, random, x) if seed % 4 else x), monkeypatch)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_every_padding_mode(mode, stride, monkeypatch):
    builder, options = ur.Builder((2, 6, 5)), {"constant_values": -1} if mode == "constant" else {}
    positions = np.pad(builder.input.positions(), [(0, 0), (2, 1), (1, 2)], mode, **options)
    padded = builder.gather(builder.input, positions, 0.5)
    x = convolve(builder, np.random.default_rng(0), padded, 3, 3, stride, pads=(0, 0))
    check_every_path(builder.build(x), monkeypatch)


def test_the_frequency_bound_is_nearly_tight_on_a_larger_image(monkeypatch):
    builder = ur.Builder((2, 16, 16))
    x = convolve(builder, np.random.default_rng(0), builder.input, 2, 3)
    assert check_every_path(builder.build(x), monkeypatch) < 1.05


@pytest.mark.parametrize("scale", [0, 1e-200, 1e-12, 1, 1e12, 1e200])
@pytest.mark.parametrize("shape", [(1, 1), (3, 7), (120, 100)])
def test_spectral_norm_at_any_scale(shape, scale):
    matrix = np.random.default_rng(0).normal(size=shape)
    truth = scale * np.linalg.norm(matrix, 2)
    assert truth <= spectral_norm(torch.from_numpy(scale * matrix)) <= truth * (1 + 1e-9)


def briefly_tuned(plan, steps):
    return Ellipsoid(Problem(plan, Ends()), math.inf).solve(Budget(steps=steps)).bound


def residual_cnn(seed, activation):
    random, builder = np.random.default_rng(seed), ur.Builder((2, 5 + seed % 2, 6))
    x, stride = builder.input, 1 + seed // 2 % 2
    for _ in range(2):
        y = batch_norm(builder, random, convolve(builder, random, x, 2, 3, stride))
        y = convolve(
            builder, random, activation(builder, y), 2, 3, 1, 2, (2, 2), groups=1 + seed % 2
        )
        skip = convolve(builder, random, x, 2, 1, stride, pads=(0, 0)) if stride > 1 else x
        x, stride = activation(builder, builder.add(batch_norm(builder, random, y), skip)), 1
    return builder.build(x)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "activation",
    [
        ur.Builder.relu,
        lambda builder, x: builder.transform(x, "gelu"),
        lambda builder, x: builder.piecewise(x, [(0, 0)], 0.5, 1),
        lambda builder, x: builder.piecewise(x, [(0, 0)], 1, 1),
    ],
    ids=["relu", "gelu", "leaky", "linear"],
)
def test_the_ellipsoid_by_frequency_bounds_dense_jacobians(seed, activation):
    net = residual_cnn(seed, activation)
    plan = spectral_plan(net, 0, len(net.nodes) - 1, input_ranges(net, None))
    bound = briefly_tuned(plan, 12)
    points = np.random.default_rng(0).normal(size=(8, net.input_size))
    assert max(jacobian_norms(net, points)) <= bound < math.inf


@pytest.mark.parametrize("stride", [1, 2, 3])
def test_the_ellipsoid_by_frequency_is_tight_where_every_unit_can_be_on(stride):
    random, builder = np.random.default_rng(0), ur.Builder((1, 90))
    x = builder.relu(builder.conv(builder.input, random.random((2, 1, 3)), None, stride, 1))
    net = builder.build(builder.add(x, builder.conv(x, random.random((2, 2, 3)), None, 1, 1)))
    plan = spectral_plan(net, 0, len(net.nodes) - 1, input_ranges(net, None))
    (truth,) = jacobian_norms(net, np.ones((1, 90)))
    assert truth <= briefly_tuned(plan, 40) <= 1.05 * truth


def test_a_convolution_of_an_unmasked_tensor_is_not_split_by_frequency():
    """Zero padding between two convolutions removes a cancellation that the torus would keep."""
    random, builder = np.random.default_rng(0), ur.Builder((1, 6))
    x = convolve(builder, random, convolve(builder, random, builder.input, 1, 3), 1, 3)
    net = builder.build(builder.relu(x))
    assert spectral_plan(net, 0, len(net.nodes) - 1, input_ranges(net, None)) is None
