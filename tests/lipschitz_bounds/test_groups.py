"""Networks that are built to be 1-Lipschitz get a bound near 1, and near misses a sound one."""

import math

import numpy as np
import pytest
import torch
from bound_cases import each_bound
from one_lipschitz import ACTIVATIONS, SORTS, WIDTH, max_min, model_with
from scipy.stats import ortho_group
from seeded import cube
from traced_onnx import traced

import unrectify as ur
from unrectify.graph import ops
from unrectify.lipschitz_bounds.groups.composites import Composite
from unrectify.lipschitz_bounds.groups.grouping import grouped
from unrectify.lipschitz_bounds.methods.absolute_weights import absolute_weights
from unrectify.lipschitz_bounds.methods.arc_norms import arc_norms
from unrectify.lipschitz_bounds.methods.ellipsoid import ellipsoid
from unrectify.lipschitz_bounds.task import Task
from unrectify.propagation.intervals import domain_bounds
from unrectify.support.budget import UNLIMITED, Budget


def orthogonal(rows, columns, seed):
    return ortho_group.rvs(max(rows, columns), random_state=seed)[:rows, :columns]


def averaging(rows, columns, seed):
    """Its ℓ∞ norm is 1."""
    weight = np.random.default_rng(seed).standard_normal((rows, columns)) ** 3
    return weight / np.abs(weight).sum(1, keepdims=True)


def stack(activation, depth=4, layer=orthogonal, outputs=3):
    builder, block = ur.Builder((1, WIDTH)), ur.load(model_with(activation))
    x = builder.input
    for seed in range(depth):
        x = builder.dense(x, layer(WIDTH, x.size, seed), np.linspace(-0.3, 0.3, WIDTH))
        x = builder.series(x, block, f"block{seed}")
    return builder.build(builder.dense(x, layer(outputs, x.size, depth)))


def sampled_gain(net, norm, radius=3.0):
    random = np.random.default_rng(0)
    a = random.uniform(-radius, radius, (1500, net.input_size)) * 10 ** random.uniform(
        -2, 0, (1500, 1)
    )
    b = (a + random.choice([-1, 0, 1], a.shape) * 10 ** random.uniform(-3, 0, (1500, 1))).clip(
        -radius, radius
    )
    a, b = a[(a != b).any(1)], b[(a != b).any(1)]
    rises, runs = (np.linalg.norm(d, norm, axis=1) for d in (net(a) - net(b), a - b))
    return (rises / runs).max()


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_orthogonal_layers_have_the_bound_1(name):
    net = stack(ACTIVATIONS[name], 2)
    domain = cube(WIDTH) if name in ("chunk and cat", "Householder", "torch pool") else None
    bound = arc_norms(Task(net, domain, 2, UNLIMITED), UNLIMITED).value
    assert sampled_gain(net, 2, 1.0) * (1 - 1e-9) <= bound <= 1 + 1e-5


@pytest.mark.parametrize("name", SORTS)
def test_sorting_has_the_constant_1_in_the_max_norm(name):
    net = stack(SORTS[name], 2, averaging)
    bound = absolute_weights(Task(net, None, math.inf, UNLIMITED), UNLIMITED).value
    assert sampled_gain(net, math.inf) <= bound <= 1 + 1e-9


@pytest.mark.parametrize(
    ("order", "stride", "constant"),
    [(2, 2, 1), (2, 1, math.sqrt(2)), (4, 2, 1), (1.5, 2, 2 ** (1 / 6))],
)
def test_the_constant_of_a_pooling(order, stride, constant):
    def pool(x):
        means = x.Abs().Pow(order).AveragePool(kernel_shape=[2], strides=[stride])
        return (means * 2).Pow(1 / order)

    net = ur.load(traced(pool, shape=(1, 1, 8)))
    assert ur.lipschitz(net, seconds=Budget(steps=5)).per_arc == pytest.approx(constant, 1e-9)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x * x - 1e-9).ReduceSum([1]).Sqrt(),
        lambda x: (x * x * np.float32([1] * 7 + [-1e-9])).ReduceSum([1]).Sqrt(),
        lambda x: x.ReduceSumSquare([1]).Pow(0.50001),
        lambda x: x.Pow(3).ReduceSum([1]).Pow(1 / 3),
        lambda x: (x * x + x.Pow(4)).ReduceSum([1]).Sqrt(),
        lambda x: (x * x + x.Relu()).ReduceSum([1]).Sqrt(),
        lambda x: (x.ReduceSumSquare([1]) - 1).Relu().Sqrt(),
    ],
)
def test_a_near_miss_of_a_norm_has_no_bound(function):
    assert ur.lipschitz(ur.load(model_with(function)), seconds=Budget(steps=2)).upper == math.inf


def test_a_norm_has_a_finite_range_where_it_reaches_0():
    lower, upper = domain_bounds(ur.load(model_with(ACTIVATIONS["torch pool"])), cube(WIDTH))
    assert lower == pytest.approx(0)
    assert upper == pytest.approx(math.sqrt(2))


def random_block(builder, x, random):
    """Maxima and minima of pairs, or norms, which are often spoiled in one small way."""
    pairs = random.permutation(x.size).reshape(2, -1)
    others, kind = pairs.copy(), random.integers(9)
    if kind == 0:  # The two share only some candidates.
        others[1] = np.roll(others[1], 1)
    if kind == 1:  # Groups overlap.
        pairs[0, 0] = others[0, 0] = pairs[1, 1]
    if kind == 2:
        squares = builder.node(ops.Pointwise("power", 2.0), x)
        sums = builder.dense(squares, random.random((x.size, x.size)) ** 4, [random.integers(2)])
        return builder.node(ops.Pointwise("power", 0.5), sums)
    rival = builder.scale(x, random.choice([-1, 2], x.size)) if kind == 3 else x
    rival = builder.scale(x, shift=random.random(x.size)) if kind == 4 else rival
    larger = builder.maximum(x, pairs)
    smaller = builder.maximum(rival, others, 1 if kind == 5 else -1)
    result = builder.concat([larger, builder.scale(smaller, 3.0) if kind == 6 else smaller])
    if kind == 7:  # An output is used twice.
        result = builder.add(
            result, builder.dense(larger, random.normal(size=(x.size, larger.size)))
        )
    return result


@pytest.mark.parametrize("seed", range(18))
def test_every_bound_is_sound_on_near_misses(seed):
    random, builder = np.random.default_rng(seed), ur.Builder(4)
    x = builder.input
    for layer in range(1 + seed % 2):
        y = builder.dense(x, orthogonal(4, 4, seed + layer), 0.1 * random.normal(size=4))
        x = random_block(builder, y, random)
        x = builder.add(x, y) if random.integers(4) == 0 else x
    net, norm = builder.build(x), (2, 2, math.inf)[seed % 3]
    rows = random.normal(size=(50, 4))
    task = Task(net, None, norm, UNLIMITED)
    for form in task.net, task.arcs.net:
        np.testing.assert_allclose(form(rows), net(rows), 1e-12, 1e-12)
    domain = cube(4, 3.0) if seed % 4 == 0 else None
    assert min(each_bound(net, domain, norm).values()) >= sampled_gain(net, norm) * (1 - 1e-9)


def test_the_ellipsoid_sees_one_switch_for_each_pair():
    net = stack(max_min, 3, lambda *s: np.random.default_rng(s[2]).normal(size=s[:2]))
    task = Task(net, None, 2, UNLIMITED)
    assert task.units.unstable_count == 3 * WIDTH // 2
    bound = ellipsoid(task, Budget(steps=40)).value
    assert sampled_gain(net, 2) <= bound <= 0.6 * arc_norms(task, UNLIMITED).value


def test_channels_of_a_wide_convolution():
    builder = ur.Builder((4, 40, 40))
    x = builder.input
    for seed in range(3):
        x = builder.conv(x, orthogonal(4, 4, seed)[..., None, None])
        pairs = x.positions().reshape(2, 2, 40, 40)
        x = builder.concat([builder.maximum(x, pairs, sign) for sign in (1, -1)], 0)
    assert 1 <= ur.lipschitz(builder.build(x), seconds=Budget(steps=10)).upper <= 1 + 1e-9


def test_stability_holds_at_every_level():
    report = ur.stability(stack(max_min), torch.eye(WIDTH))
    assert (report.stable_from, len(report.levels)) == (1, 5)


@pytest.mark.parametrize(("norm", "layer"), [(2, orthogonal), (math.inf, averaging)])
def test_a_certified_radius_uses_the_constant(norm, layer):
    net, rows = stack(SORTS["pairs"], 4, layer), np.random.default_rng(0).normal(size=(2, WIDTH))
    second, first = np.sort(net(rows))[:, -2:].T
    radii = ur.nearest_change(net, rows, norm=norm, seconds=Budget(steps=8)).lower
    assert (radii >= (first - second) / (math.sqrt(2) if norm == 2 else 2) * (1 - 1e-6)).all()


def test_a_plain_network_is_left_as_it_is():
    net = stack(lambda x: x + x.Relu())
    assert grouped(net) is net
    assert any(isinstance(node.op, Composite) for node in grouped(stack(max_min)).nodes)
