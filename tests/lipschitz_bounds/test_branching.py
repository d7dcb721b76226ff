"""Branching finds the true constant, globally and on domains, and drops no cell that counts."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
import torch
from bound_cases import (
    DOMAINS,
    NORMS,
    ample,
    chain,
    check_witness,
    mixed_dag,
    random_domain,
)
from exact_oracle import build, exact_regions, nudged, random_dag
from seeded import cube, mlp, mlp_layers

import unrectify as ur
from unrectify.lipschitz_bounds.branching import exact_cells
from unrectify.lipschitz_bounds.branching.relu_form import relu_form
from unrectify.lipschitz_bounds.methods.branching import beam_search, branching
from unrectify.lipschitz_bounds.methods.ellipsoid import ellipsoid
from unrectify.lipschitz_bounds.methods.ellipsoid_branching import ellipsoid_branching
from unrectify.lipschitz_bounds.methods.free_layer import free_layer
from unrectify.lipschitz_bounds.task import Task
from unrectify.search.driver import Resources
from unrectify.support.budget import UNLIMITED, Budget

FAR = 2.0**400  # No vertex of these networks lies beyond it.


def true_constant(steps, dimension, radius, norm):
    """The oracle's, on the cube of this radius."""
    stretch = "dense", [0], (radius * np.eye(dimension), np.zeros(dimension))
    later = [(kind, [source + 1 for source in sources], own) for kind, sources, own in steps]
    maps = (forms[:, :-1] for _, forms in exact_regions([stretch, *later], dimension))
    return max(np.linalg.norm(matrix.astype(float) / radius, norm) for matrix in maps)


def branched(net, domain=None, norm=2, steps=100_000, **resources):
    """The two ends that branching alone finds."""
    task = Task(net, domain, norm, UNLIMITED, Resources(**{"workers": 1} | resources))
    upper = branching(task, Budget(steps=steps)).value
    return task.witnesses.best.gain, upper


def check_tight(upper, truth):
    assert truth * (1 - 1e-15) <= upper <= truth * (1 + 1e-6) + 1e-100


@pytest.mark.parametrize("radius", [FAR, 1.0])
@pytest.mark.parametrize("seed", range(18))
def test_the_constant_of_a_degenerate_dag(seed, radius):
    dimension, norm = [1, 2, 2, 1, 2, 3][seed % 6], NORMS[seed // 6 % 2]
    steps = random_dag(100 + seed, dimension, activations=2 if dimension == 3 else 3)
    net, domain = build(steps, dimension), None if radius == FAR else cube(dimension)
    truth = true_constant(steps, dimension, radius, norm)
    lower, upper = branched(net, domain, norm)
    check_tight(upper, truth)
    assert lower == pytest.approx(truth, rel=1e-6, abs=1e-9)
    for few in (1, 4):
        assert branched(net, domain, norm, few)[1] >= truth * (1 - 1e-15)


@pytest.mark.parametrize("radius", [FAR, 1.0])
@pytest.mark.parametrize("seed", range(10))
def test_slivers_and_far_regions_count(seed, radius):
    """Broken ties make thin regions, and nearly parallel planes make distant ones."""
    dimension, gap = 1 + seed % 2, [3e-16, 1e-13, 1e-9][seed % 3]
    steps = nudged(random_dag(seed, dimension, activations=4 - dimension), seed, gap)
    net, domain = build(steps, dimension), None if radius == FAR else cube(dimension)
    check_tight(branched(net, domain)[1], true_constant(steps, dimension, radius, 2))


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("kind", DOMAINS[1:])
def test_every_kind_of_domain_agrees_with_its_partition(kind, norm):
    seed = DOMAINS.index(kind)
    net, domain = mixed_dag(seed, ["relu", "piecewise", "max", "conv"]), random_domain(kind, seed)
    truth = ur.region_constants(ur.partition(net, domain), norm=norm).max()
    assert branched(net, domain, norm) == pytest.approx((truth, truth), rel=1e-6)


@pytest.mark.parametrize("seed", range(8))
def test_only_the_inside_of_a_polytope_counts(seed):
    steps, cuts = random_dag(seed, 2), np.array([[-1.0, -2.0, -1.0], [2.0, -1.0, 1.0]])
    truth = max(
        np.linalg.norm(f[:, :-1].astype(float), 2) for _, f in exact_regions(steps, 2, cuts)
    )
    rows = np.vstack([-cuts[:, :2], np.eye(2), -np.eye(2), [0, 0]])
    polytope = ur.Polytope(rows, [*cuts[:, 2], 1, 1, 1, 1, 0])
    lower, upper = branched(build(steps, 2), polytope)
    check_tight(upper, truth)
    assert lower == pytest.approx(truth, rel=1e-6, abs=1e-9)


@pytest.mark.parametrize("norm", NORMS)
def test_halved_boxes_drop_most_regions(norm):
    net, box, counts = mlp("mlp-3-24x3-2"), cube(3), []
    regions = ur.partition(net, box)
    truth = ur.region_constants(regions, norm=norm).max()
    ends = branched(net, box, norm, progress=lambda state: counts.append(state.cells_bounded))
    assert ends == pytest.approx((truth, truth), rel=1e-6)
    assert counts[-1] < len(regions)


@pytest.mark.parametrize("domain", [None, cube(12)])
def test_a_pattern_without_interior_does_not_count(domain):
    """relu(z) - relu(-z) is z. Both units are on only where z is 0, and that slope would be 2."""
    row = np.random.default_rng(0).normal(size=12)
    bracket = ur.lipschitz(chain([row, -row], [[1, -1]]), domain, seconds=ample())
    assert (bracket.lower, bracket.upper) == pytest.approx([np.linalg.norm(row)] * 2, rel=1e-6)


def test_a_region_far_beyond_every_witness_counts():
    """Both units are on only where x > 2^59, and there the slope is 2."""
    builder, tilt = ur.Builder(2), 2.0**-59
    ramps = builder.relu(builder.dense(builder.input, [[0, 1], [tilt, -1]], [-1, 0]))
    check_tight(branched(builder.build(builder.dense(ramps, [[1, -1]])))[1], 2)


@pytest.mark.parametrize("name", ["mlp-2-8x3-2", "mlp-12-5x4-1"])
def test_ordinary_networks_need_no_exact_arithmetic(name, monkeypatch):
    """The second has fewer units in a layer than inputs, so no certificate has full rank."""
    ends = branched(mlp(name))
    monkeypatch.setattr(exact_cells, "_MAX_WORK", 0)
    assert branched(mlp(name)) == pytest.approx(ends, rel=1e-6)
    assert ends[0] == pytest.approx(ends[1], rel=1e-6)


def test_the_ramps_of_a_clip_need_no_exact_arithmetic(monkeypatch):
    """With only its upper ramp on, z - clip(z) would have twice its true slope."""
    monkeypatch.setattr(exact_cells, "_MAX_WORK", 0)
    builder = ur.Builder(2)
    z = builder.dense(builder.input, [[3.0, 4.0]])
    clipped = builder.piecewise(z, [(0, 0), (6, 6)])
    net = builder.build(builder.add(z, builder.scale(clipped, -1.0)))
    assert branched(net) == pytest.approx((5, 5))


@pytest.mark.parametrize("seed", range(8))
def test_the_relu_form_is_the_same_function(seed):
    net, points = (
        mixed_dag(seed, ["piecewise", "max"]),
        np.random.default_rng(0).normal(size=(99, 3)),
    )
    np.testing.assert_allclose(relu_form(net)(points), net(points), atol=1e-12)


@pytest.mark.slow
def test_little_memory_and_many_workers_give_the_same_constant():
    net, roomy, tight = mlp("mlp-8-12x2-2"), [], []
    truth = branched(net, progress=lambda state: roomy.append(state.cells_open))
    assert truth[0] == pytest.approx(truth[1], rel=1e-6)
    ends = branched(net, max_memory=2e5, progress=lambda state: tight.append(state.cells_open))
    assert ends == pytest.approx(truth, rel=1e-6)
    assert 200 * max(tight) < 2e5 < 200 * max(roomy)  # A cell takes at least 200 bytes.
    assert branched(net, workers=3) == pytest.approx(truth, rel=1e-6)
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        bracket = ur.lipschitz(net, seconds=ample(), executor=executor)
        task = Task(net, None, 2, UNLIMITED, Resources(executor=executor))
        tuned = ellipsoid(task, Budget(steps=30)).value
        assert truth[0] < ellipsoid_branching(task, Budget(steps=24)).value < tuned
    assert (bracket.lower, bracket.upper) == pytest.approx(truth, rel=1e-6)


def test_an_interruption_ends_the_search():
    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ur.lipschitz(mlp("mlp-8-12x2-2"), seconds=ample(), progress=interrupt)


def test_a_beam_finds_the_constant_of_a_small_network():
    task = Task(mlp("mlp-8-12x2-2"), None, 2, UNLIMITED)
    beam_search(task, ample())
    assert task.witnesses.best.gain == pytest.approx(branched(task.net)[1], rel=1e-6)


@pytest.mark.parametrize("norm", NORMS)
def test_a_free_first_layer_beats_random_points(norm):
    """A leaky unit makes the second layer read the input too."""
    (first, second, last), builder = mlp_layers("mlp-40-24x2-2"), ur.Builder(40)
    x = builder.piecewise(builder.dense(builder.input, *first), [(0, 0)], 0.2, 1)
    net = builder.build(builder.dense(builder.relu(builder.dense(x, *second)), *last))
    task = Task(net, None, norm, UNLIMITED)
    free_layer(task, Budget(steps=50))
    points = torch.from_numpy(np.random.default_rng(0).normal(size=(300, 40)))
    jacobians = torch.func.vmap(torch.func.jacrev(lambda x: net.forward(x[None])[0]))(points)
    assert task.witnesses.best.gain > torch.linalg.matrix_norm(jacobians, norm).max()


def test_a_free_first_layer_finds_a_steep_pair_of_images(real):
    """The search among inputs stops at 68."""
    task = Task(ur.load(real / "mnist_fc_256x2.onnx"), None, 2, UNLIMITED)
    free_layer(task, Budget(steps=150))
    assert task.witnesses.best.gain > 170


@pytest.mark.parametrize(
    ("name", "truth"), [("iris_4x6x6x3", 11.634355), ("wine_11x12x12x1", 1.743370)]
)
def test_published_global_constants(name, truth, shared):
    """These are the results of ExLipBaB."""
    net = ur.load(shared / "networks" / "tabular" / f"{name}.onnx")
    bracket = ur.lipschitz(net, seconds=Budget(steps=500))
    assert bracket.exact
    assert bracket.upper == pytest.approx(truth, rel=1e-6)
    check_witness(net, None, bracket)
