from fractions import Fraction

import exact_oracle
import numpy as np
import pytest
import torch
from bound_cases import CURVES, DOMAINS, LAYERS, PRODUCTS, mixed_dag, random_domain
from seeded import chain, cube, mlp

import unrectify as ur
from unrectify.graph import ops
from unrectify.search.folding import adjoints, fold, folder
from unrectify.search.folding.fold import fold_system
from unrectify.search.folding.outlines import outlines
from unrectify.support.budget import Budget, BudgetSpentError
from unrectify.support.errors import LimitError


def row_values(rows, variables):
    return variables[:, rows.first : rows.first + rows.weight.shape[1]] @ rows.weight.T + rows.bias


def check_by_sampling(net, domain, count=300, tolerance=1e-9):
    system = fold_system(net, domain)
    unit = np.random.default_rng(0).uniform(-1.5, 1.5, (count, domain.dimension)).clip(-1, 1)
    variables = torch.from_numpy(unit)
    for layer in (*system.layers, None):
        rows = layer.rows if layer else system.outputs
        z = row_values(rows, variables)
        assert (z >= rows.lower - tolerance).all()
        assert (z <= rows.upper + tolerance).all()
        if layer:
            variables = torch.cat([variables, (layer.curve or torch.relu)(z)], 1)
    assert np.abs(z.numpy() - net(domain.inputs_at(unit))).max() < tolerance
    return system


@pytest.mark.parametrize("seed", range(44))
def test_the_system_is_the_network(seed):
    domain = random_domain(DOMAINS[1 + seed % 4], seed).scaled(0.5)
    system = check_by_sampling(mixed_dag(seed, LAYERS + PRODUCTS), domain)
    assert system.outputs.error.max() < 1e-8


@pytest.mark.parametrize("seed", range(11))
def test_bounds_from_zonotopes_keep_the_system_true(monkeypatch, seed):
    monkeypatch.setattr(fold, "_COSTLY", 0)
    check_by_sampling(mixed_dag(seed, LAYERS + PRODUCTS), random_domain("box", seed).scaled(0.5))


def exact_outputs(steps, point):
    tensors = [np.array([*map(Fraction, point)])]
    for kind, sources, settings in steps:
        x = tensors[sources[0]]
        if kind == "dense":
            tensors.append(rational(settings[0]) @ x + rational(settings[1]))
        else:
            tensors.append(np.maximum(x, 0))
    return tensors[-1]


def rational(values):
    return np.vectorize(Fraction, [object])(np.asarray(values, dtype=np.float64))


@pytest.mark.parametrize("seed", range(8))
def test_errors_cover_cancellation_in_stable_units(seed):
    random = np.random.default_rng(seed)
    shift, mix = 10.0 ** random.integers(3, 10), random.normal(size=(2, 5))
    layers = [(random.normal(size=(5, 2)), np.full(5, shift)), (mix, -shift * mix.sum(1))]
    steps = [("dense", [0], layers[0]), ("relu", [1], None), ("dense", [2], layers[1])]
    system = fold_system(chain(layers), cube(2))
    rows, point = system.outputs, random.uniform(-1, 1, 2)
    folded = rational(rows.weight) @ rational(point) + rational(rows.bias)
    misses = abs(folded - exact_outputs(steps, point))
    assert not system.layers
    assert (misses > 0).all()
    assert (misses <= rational(rows.error)).all()


@pytest.mark.parametrize("seed", range(30))
def test_bounds_hold_the_exact_range(seed):
    steps = exact_oracle.random_dag(seed, 2)
    system = check_by_sampling(exact_oracle.build(steps, 2), cube(2))
    for vertices, forms in exact_oracle.exact_regions(steps, 2):
        values = vertices @ forms[:, :-1].T + forms[:, -1]
        assert (values >= rational(system.outputs.lower)).all()
        assert (values <= rational(system.outputs.upper)).all()


def test_sources_name_each_breakpoint_that_is_reached():
    builder = ur.Builder(3)
    y = builder.piecewise(builder.input, [(-1, -1), (1, 1)], 0, 0)
    (layer,) = fold_system(builder.build(y), ur.Box([-2, -0.5, 0], [2, 0.5, 3])).layers
    assert sorted(layer.sources.tolist()) == [[1, 0, 0], [1, 0, 1], [1, 2, 1]]


def test_errors_do_not_grow_with_depth():
    system = check_by_sampling(mlp("mlp-4-20x60-1"), cube(4, 1e-6))
    assert system.outputs.error.max() < 1e-10


@pytest.mark.parametrize(("stride", "padding"), [(1, 0), (2, 1), (3, 2)])
def test_convolutions_and_pooling_fold_in_chunks(monkeypatch, stride, padding):
    monkeypatch.setattr(folder, "BATCH_VALUES", 1 << 14)
    random, builder = np.random.default_rng(stride), ur.Builder((2, 12, 11))
    x = builder.relu(builder.conv(builder.input, random.normal(size=(3, 2, 3, 2)), None, 1, 1))
    x = builder.conv(x, random.normal(size=(2, 3, 3, 3)), None, stride, padding)
    net = builder.build(builder.max_pool(builder.relu(x), 2))
    centre = random.normal(size=(2, 12, 11))
    check_by_sampling(net, ur.Box(centre - 0.05, centre + 0.05), 20)


@pytest.mark.parametrize("name", [*CURVES, "exp", "log", "power"])
def test_outlines_enclose_the_graph_closely(name):
    random, curve = np.random.default_rng(0), ops.Pointwise(name, 0.5)
    lower = torch.from_numpy(random.normal(size=200) * 10 ** random.uniform(-2, 1.5, 200))
    lower = lower.abs() if name in ("log", "power") else lower
    upper = lower + torch.from_numpy(10 ** random.uniform(-12, 1.5, 200))
    z = lower.lerp(upper, torch.linspace(0, 1, 501).double()[:, None]).clamp(lower, upper)
    for sign, outline in zip((1, -1), outlines(curve, lower, upper)):
        for slope in (outline.slope(), torch.from_numpy(random.normal(size=200))):
            gap = outline.support(1, slope) - (sign * curve(z) - slope * z).amax(0)
            assert (gap >= 0).all()
            assert (gap / (upper - lower)).median() < 0.01


def test_unbounded_values_and_large_systems_are_refused(monkeypatch):
    builder = ur.Builder(1)
    with pytest.raises(LimitError, match="no finite bound"):
        fold_system(builder.build(builder.node(ops.Pointwise("log"), builder.input)), cube(1))
    with pytest.raises(LimitError, match="no finite bound"):
        fold_system(chain([(np.full((1, 1), 1e200), np.zeros(1))] * 3), cube(1))
    with pytest.raises(BudgetSpentError):
        fold_system(mlp("mlp-4-20x3-1"), cube(4), Budget(steps=2))
    monkeypatch.setattr(folder, "MAX_WEIGHTS", 100)
    with pytest.raises(LimitError, match="smaller domain"):
        fold_system(mlp("mlp-4-20x3-1"), cube(4))


@pytest.mark.parametrize("seed", range(6))
def test_rows_kept_on_windows_are_those_kept_whole(monkeypatch, seed):
    random, builder = np.random.default_rng(seed), ur.Builder((2, 13, 12))
    weight = torch.from_numpy(random.normal(size=(4, 1, 2, 3)))
    pads = [tuple(random.integers(4, size=2).tolist()) for _ in range(2)]
    x = builder.relu(builder.node(ops.Conv(weight, (1, 2), (2, 1), *pads, 2), builder.input))
    x = builder.add(x, builder.relu(builder.conv(x, random.normal(size=(4, 4, 3, 3)), None, 1, 1)))
    axis = -1 - seed % 3
    taps = torch.from_numpy(random.integers(x.shape[axis], size=(4, 2)))
    x = builder.node(ops.Resample(torch.from_numpy(random.normal(size=(4, 2))), taps, axis), x)
    net, centre = builder.build(builder.max_pool(x, 2)), random.normal(size=(2, 13, 12))
    domain = ur.Box(centre - 0.02, centre + 0.02)
    whole = fold_system(net, domain)
    monkeypatch.setattr(adjoints, "_SMALL", 0)
    monkeypatch.setattr(folder, "BATCH_VALUES", 1 << 14)
    windowed = check_by_sampling(net, domain, 20)
    assert torch.allclose(windowed.outputs.upper, whole.outputs.upper, 0, 1e-9)
