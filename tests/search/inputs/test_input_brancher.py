"""The search for few inputs, against rational arithmetic, a mixed-integer program and samples."""

import itertools
import math
import pickle
from fractions import Fraction

import exact_oracle
import numpy as np
import pytest
from search_cases import CutCube, Highest, highest_by_milp, margins_at
from seeded import chain, cube, grid, mlp, mlp_layers

import unrectify as ur
from unrectify.search.driver import ONE_THREAD, Resources, branch_and_bound
from unrectify.search.folding.fold import fold_system
from unrectify.search.inputs import turns
from unrectify.search.inputs.brancher import InputBrancher, suits
from unrectify.search.problem import Problem
from unrectify.support.budget import UNLIMITED, Budget

JUST_BELOW_ZERO = math.nextafter(0, -1)


def prepared(net, domain, groups=((0,),)):
    problem = Problem(net, domain, groups)
    return problem, InputBrancher(problem, fold_system(net, domain))


def searched(problem, brancher, floor=None, resources=ONE_THREAD):
    """The bound and the goal of a search, which must come to an end."""
    goal, budget = Highest(problem, floor), Budget(steps=400)
    roots = brancher.roots(range(len(problem.groups)))
    bound = branch_and_bound(brancher, goal, roots, budget, resources)
    assert not budget.is_spent
    return bound, goal


def exact_peak(steps, dimension, groups, cuts=()):
    """The margin peaks at a vertex of a region, once each group's least output is a unit too."""
    peaks = []
    for group in groups:
        least = ("max", [len(steps)], (np.array([[group[0]], [group[-1]]]), -1))
        for vertices, forms in exact_oracle.exact_regions([*steps, least], dimension, cuts):
            peaks += [(forms[0] @ [*vertex, 1], tuple(vertex)) for vertex in vertices]
    return max(peaks)


@pytest.mark.parametrize(("seed", "dimension"), list(itertools.product(range(12), (1, 2, 3))))
def test_maxima_of_degenerate_networks(seed, dimension):
    steps = exact_oracle.random_dag(seed, dimension, activations=2 if dimension == 3 else 3)
    steps = exact_oracle.nudged(steps, seed, 1e-13) if seed % 4 == 1 and dimension < 3 else steps
    cuts = [[*range(1, dimension + 1), 0.5], [*[-1] * dimension, 0.75]] if seed % 4 == 2 else []
    groups = [((0,),), ((0, 1),), ((0,), (1,))][seed % 3]
    exact, peak = exact_peak(steps, dimension, groups, cuts)
    domain = CutCube(cuts) if cuts else cube(dimension)
    problem, brancher = prepared(exact_oracle.build(steps, dimension), domain, groups)

    bound, goal = searched(problem, brancher)
    assert exact <= Fraction(bound) <= exact + 1e-8
    assert goal.best == pytest.approx(float(exact), abs=1e-8)

    # A floor that the margin only touches leaves a few cells stuck, and one of them has the peak.
    bound, goal = searched(problem, brancher, math.nextafter(float(exact), -math.inf))
    assert exact <= Fraction(bound) <= exact + 1e-9
    parts = [brancher.locate(cell) for cell in goal.stuck]
    assert len(parts) <= 40
    assert any(all(a <= x <= b for a, x, b in zip(p.low, peak, p.high)) for p in parts)


@pytest.mark.parametrize("seed", range(12))
def test_nearly_equal_boundaries_leave_no_loose_bound(seed):
    """Their weights of about 1e-13 must not become pivots."""
    steps = exact_oracle.nudged(exact_oracle.random_dag(seed, 4, width=6), seed, 1e-13)
    problem, brancher = prepared(exact_oracle.build(steps, 4), cube(4), ((0, 1),))
    bound, goal = searched(problem, brancher)
    assert margins_at(problem, 2 * grid(5, 4) - 1).max() <= bound <= goal.best + 1e-7


@pytest.mark.parametrize(
    ("name", "group"),
    [("mlp-4-10x2-3", (0, 1, 2)), ("mlp-7-8x2-1", (0,)), ("mlp-2-5x2-40", tuple(range(40)))],
)
def test_maxima_agree_with_a_mixed_integer_program(name, group):
    layers = mlp_layers(name)
    highest = highest_by_milp(layers, 1.0, group)
    bound, goal = searched(*prepared(chain(layers), cube(layers[0][0].shape[1]), (group,)))
    assert goal.best == pytest.approx(highest, abs=1e-5)
    assert goal.best <= bound <= goal.best + 1e-8


@pytest.mark.parametrize("scales", [(1e-120, 1e120, 1), (1e100, 1e-30, 1e-70), (1e-9, 1e9, 1e9)])
def test_the_scale_of_a_layer_changes_nothing(scales):
    layers, total = mlp_layers("mlp-3-12x2-1"), math.prod(scales)
    _, plain = searched(*prepared(chain(layers), cube(3)))
    scaled = [
        (scale * weight.astype(float), product * bias.astype(float))
        for (weight, bias), scale, product in zip(layers, scales, np.cumprod(scales))
    ]
    problem, brancher = prepared(chain(scaled), cube(3))
    above, below = (total * (plain.best + gap) for gap in (1e-8, -1e-8))
    assert searched(problem, brancher, above)[0] <= above
    goal = Highest(problem, below)
    assert branch_and_bound(brancher, goal, brancher.roots([0]), Budget(steps=30)) > below
    assert goal.best > below


def test_a_very_deep_network():
    problem, brancher = prepared(mlp("mlp-2-8x40-1"), cube(2))
    bound, goal = searched(problem, brancher)
    assert margins_at(problem, 2 * grid(100, 2) - 1).max() <= bound <= goal.best + 1e-8


@pytest.mark.parametrize(("dimension", "copies"), [(2, 20), (3, 1), (5, 3)])
def test_touching_along_a_ridge_ends_in_a_few_cells(dimension, copies):
    """The output is -|z|, spelled so that no interval shows it, with several units for each."""
    direction = np.random.default_rng(0).normal(size=dimension)
    lengths = np.arange(1.0, copies + 1)
    first = np.vstack([np.outer(lengths, direction), -direction]), np.append(lengths, -1) / 8
    net = chain([first, (np.append(-2 / lengths / copies, 0)[None], [0.0])])
    builder = ur.Builder(dimension)
    linear = builder.dense(builder.input, direction[None], [1 / 8])
    net = builder.build(builder.add(builder.series(builder.input, net), linear))
    bound, goal = searched(*prepared(net, cube(dimension)), -1e-15)
    assert -1e-15 < bound < 1e-11
    assert 1 <= len(goal.stuck) <= 8


def test_touching_on_a_dead_region_ends_in_a_few_cells():
    *hidden, (weight, bias) = mlp_layers("mlp-3-16x2-1")
    middle = np.median(chain([*hidden, (weight, bias)])(2 * grid(6, 3) - 1))
    net = chain([*hidden, (weight, bias - middle), ([[-1.0]], [0.0])])
    bound, goal = searched(*prepared(net, cube(3)), JUST_BELOW_ZERO)
    assert 0 <= bound < 1e-12
    assert 1 <= len(goal.stuck) <= 40


def test_the_sides_of_a_stuck_cell_hold_at_the_peak():
    layers = mlp_layers("mlp-2-12x1-1")
    problem, brancher = prepared(chain(layers), cube(2))
    _, best = searched(problem, brancher)
    root = brancher.roots([0])
    peak = brancher.expand(root, best.best - 1e-12, UNLIMITED).witnesses[0]
    _, goal = searched(problem, brancher, best.best - 1e-12)
    z = layers[0][0] @ peak + layers[0][1]
    assert goal.stuck
    for part in map(brancher.locate, goal.stuck):
        assert len(part.sides) >= 8
        assert all(side * z[unit] > -1e-9 for (_, unit, _), side in part.sides.items())


def smooth_network(function):
    (w1, b1), (w2, b2), (w3, b3) = mlp_layers("mlp-2-6x2-1")
    builder = ur.Builder(2)
    hidden = builder.dense(builder.input, 2 * w1, b1)
    if function == "product":
        hidden = builder.multiply(hidden, builder.relu(builder.dense(hidden, w2, b2)))
    else:
        hidden = builder.transform(hidden, function)
    return builder.build(builder.dense(builder.relu(builder.dense(hidden, w2, b2)), w3, b3))


@pytest.mark.parametrize("function", ["tanh", "gelu", "sin", "hardswish", "softmax", "product"])
def test_maxima_of_smooth_networks(function):
    problem, brancher = prepared(smooth_network(function), cube(2))
    sampled = margins_at(problem, 2 * grid(150, 2) - 1).max()
    bound, goal = searched(problem, brancher)
    assert sampled <= bound <= goal.best + 1e-8


def test_a_saturated_curve_is_not_halved_for_ever():
    builder = ur.Builder(2)
    steep = builder.transform(builder.dense(builder.input, [[300.0, 200.0]], [0.0]), "sigmoid")
    bound, goal = searched(*prepared(builder.build(steep), cube(2)), math.nextafter(1, 0))
    assert 1 <= bound < 1 + 1e-12
    assert len(goal.stuck) <= 200


def test_a_narrow_spike_is_found():
    """It covers a 1e-18th of the domain."""
    place, eye = np.array([0.3, -0.6, 0.1]), np.eye(3)
    distance = np.vstack([eye, -eye]), np.append(-place, place)
    net = chain([distance, (-np.ones((1, 6)), [1e-6]), ([[1.0]], [-1e-7])])
    problem, brancher = prepared(net, cube(3))
    assert searched(problem, brancher)[1].best == pytest.approx(9e-7, abs=1e-9)


def test_full_buffers_threads_and_pickling_change_no_answer(monkeypatch):
    problem, brancher = prepared(mlp("mlp-3-24x3-2"), cube(3), ((0,), (1,)))
    bound, _ = searched(problem, brancher)
    copy = pickle.loads(pickle.dumps(brancher))
    assert searched(problem, copy, resources=Resources(2))[0] == pytest.approx(bound, abs=1e-8)
    monkeypatch.setattr(turns, "_DEPTH", 5)
    monkeypatch.setattr(turns, "_ROOM", 1)
    assert searched(problem, brancher)[0] == pytest.approx(bound, abs=1e-8)


def test_a_search_that_is_cut_short_still_bounds_every_sample():
    problem, brancher = prepared(mlp("mlp-6-32x3-1"), cube(6))
    goal, roots = Highest(problem), brancher.roots([0])
    bound = branch_and_bound(brancher, goal, roots, Budget(steps=5))
    assert margins_at(problem, 2 * grid(4, 6) - 1).max() <= bound < roots[0][0]


def test_only_axes_that_matter_count_against_this_search():
    net, widths = mlp("mlp-30-16x2-1"), np.where(np.arange(30) < 3, 1.0, 1e-4)
    assert suits(fold_system(net, ur.Box(-widths, widths)))
    assert not suits(fold_system(net, cube(30)))
