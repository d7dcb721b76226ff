import pickle
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import exact_oracle
import numpy as np
import pytest
from bound_cases import DOMAINS, LAYERS, PRODUCTS, mixed_dag, random_domain
from scipy import optimize
from search_cases import CutCube, Highest, highest_by_milp, margins_at
from seeded import chain, cube, mlp, mlp_layers

import unrectify as ur
from unrectify.search.driver import ONE_THREAD, Resources, branch_and_bound
from unrectify.search.folding.fold import fold_system
from unrectify.search.problem import Problem
from unrectify.search.units.brancher import UnitBrancher
from unrectify.support.budget import Budget


def brancher_of(problem):
    return UnitBrancher(problem, fold_system(problem.net, problem.domain))


def search(goal, steps=2000, resources=ONE_THREAD):
    brancher = brancher_of(goal.problem)
    roots = brancher.roots(range(len(goal.problem.groups)))
    return branch_and_bound(brancher, goal, roots, Budget(steps=steps), resources)


def values_at_vertices(steps, dimension, cuts=()):
    regions = exact_oracle.exact_regions(steps, dimension, cuts)
    return [vertices @ forms[:, :-1].T + forms[:, -1] for vertices, forms in regions]


@pytest.mark.parametrize("seed", range(24))
def test_the_highest_output_is_the_exact_one(seed):
    steps, cuts = exact_oracle.random_dag(seed, 2), [[1, -2, 1], [-1, -1, 0.5]][: seed % 3]
    steps = exact_oracle.nudged(steps, seed, 1e-7) if seed % 4 == 3 else steps
    truth = max(values[:, seed % 2].max() for values in values_at_vertices(steps, 2, cuts))
    domain = CutCube(cuts) if cuts else cube(2)
    goal = Highest(Problem(exact_oracle.build(steps, 2), domain, ((seed % 2,),)))
    bound = search(goal)
    assert truth <= Fraction(bound) <= truth + 1e-7
    assert goal.best >= truth - 1e-7


@pytest.mark.parametrize("seed", range(24, 36))
def test_a_group_counts_its_least_output(seed):
    def highest(values):
        count, values = len(values), values.astype(float)
        limits = np.column_stack([-values.T, [1, 1]]), [0, 0], [[1] * count + [0]], [1]
        box = [(0, 1)] * count + [(None, None)]
        return -optimize.linprog([0] * count + [-1], *limits, box).fun

    steps = exact_oracle.random_dag(seed, 2)
    truth = max(map(highest, values_at_vertices(steps, 2)))
    goal = Highest(Problem(exact_oracle.build(steps, 2), cube(2), ((0, 1),)))
    assert search(goal) == pytest.approx(truth, abs=1e-7)
    assert goal.best == pytest.approx(truth, abs=1e-7)


@pytest.mark.parametrize("seed", range(36, 48))
def test_a_condition_that_only_touches_ends_in_a_few_stuck_cells(seed):
    steps = exact_oracle.random_dag(seed, 2)
    truth = max(values[:, 0].max() for values in values_at_vertices(steps, 2))
    problem = Problem(exact_oracle.build(steps, 2), cube(2), ((0,),))
    goal = Highest(problem, floor=np.nextafter(float(truth), -np.inf))
    assert search(goal) == pytest.approx(float(truth), abs=1e-9)
    assert 1 <= len(goal.stuck) <= 12


def test_a_stuck_cell_is_located_by_the_sides_of_its_units():
    """|x| - 2 relu(x - 1) is highest at x = 1 and at x = -1, and the second is out of reach."""
    first = np.array([[1.0], [-1], [1]]), np.array([0, 0, -1.0])
    net = chain([first, (np.array([[1.0, 1, -2]]), np.zeros(1))])
    goal = Highest(Problem(net, ur.Box([-0.5], [3]), ((0,),)), floor=1 - 1e-15)
    search(goal)
    (part,) = map(brancher_of(goal.problem).locate, goal.stuck)
    relu = next(node.index for node in net.nodes if node.op.label == "relu")
    assert part.sides
    assert part.sides.items() <= {((relu, 0, 0), 1), ((relu, 1, 0), -1)}


def test_a_linear_system_needs_no_split():
    net = chain([(np.array([[1.0, 2, 0], [-1, 1, 0], [0, 0, 0]]), np.array([0, 0, 7.0]))])
    assert search(Highest(Problem(net, cube(3), ((0, 1, 2),)))) == pytest.approx(1.5, abs=1e-9)
    domain = CutCube([[0, -1, 0, 0.5]])
    assert search(Highest(Problem(net, domain, ((0,), (1,))))) == pytest.approx(2, abs=1e-9)


@pytest.mark.parametrize(
    ("name", "group"),
    [("mlp-20-10x2-3", (0,)), ("mlp-12-7x3-3", (1,)), ("mlp-15-8x2-3", (0, 1, 2))],
)
def test_many_inputs_agree_with_a_mixed_integer_program(name, group):
    layers = [(w.astype(float), b.astype(float)) for w, b in mlp_layers(name)]
    truth = highest_by_milp(layers, 0.5, group)
    goal = Highest(Problem(chain(layers), cube(layers[0][0].shape[1], 0.5), (group,)))
    bound = search(goal)
    assert bound == pytest.approx(truth, abs=1e-5)
    assert 0 <= bound - goal.best < 2e-9


@pytest.mark.parametrize("scale", [1e-60, 1e-12, 1e12, 1e60])
def test_scales_beyond_float32_change_nothing(scale):
    first, second, last = [(w.astype(float), b.astype(float)) for w, b in mlp_layers("mlp-6-4x2-1")]
    scaled = [(first[0] * scale, first[1] * scale), (second[0] / scale, second[1]), last]
    bounds = [
        search(Highest(Problem(chain(ls), cube(6), ((0,),))))
        for ls in ([first, second, last], scaled)
    ]
    assert bounds[0] == pytest.approx(bounds[1], abs=1e-8)


def mixed_problem(seed, kinds):
    domain = random_domain(DOMAINS[1 + seed % 4], seed).scaled(0.5)
    problem = Problem(mixed_dag(seed, kinds, 2), domain, ((0,), (1, 2)))
    unit = np.random.default_rng(0).uniform(-1.2, 1.2, (3000, domain.dimension)).clip(-1, 1)
    return problem, margins_at(problem, unit)


@pytest.mark.parametrize("seed", range(11))
def test_every_kind_of_operation_gets_a_bound_that_holds(seed):
    problem, sampled = mixed_problem(seed, LAYERS + PRODUCTS)
    goal = Highest(problem, tolerance=0.02 * np.ptp(sampled))
    first = brancher_of(problem).roots([0, 1])[0][0]
    assert max(sampled.max(), goal.best) <= search(goal, 8) <= first
    assert goal.best >= np.median(sampled)


@pytest.mark.parametrize("seed", range(6))
def test_splitting_curves_closes_the_gap(seed):
    problem, sampled = mixed_problem(seed, ["curve"])
    goal = Highest(problem, tolerance=0.002 * np.ptp(sampled))
    assert sampled.max() <= search(goal, 100) <= goal.floor


def test_the_bound_holds_wherever_the_search_stops():
    problem = Problem(mlp("mlp-10-12x3-2"), cube(10, 0.3), ((0,), (1,)))
    bounds = [search(Highest(problem), steps) for steps in (1, 2, 4, 8, 16)]
    search(goal := Highest(problem))
    assert bounds == sorted(bounds, reverse=True)
    assert bounds[0] > bounds[-1] >= goal.best


def test_threads_and_copies_reach_the_same_answer():
    problem = Problem(mlp("mlp-10-12x2-1"), cube(10, 0.5), ((0,),))
    alone = search(Highest(problem))
    with ThreadPoolExecutor(2) as executor:
        shared = search(Highest(problem), resources=Resources(2, executor))
    brancher = pickle.loads(pickle.dumps(brancher_of(problem)))
    cells = brancher.roots([0])
    for _ in range(3):
        cells = pickle.loads(pickle.dumps(brancher.expand(cells, alone - 1e-3, Budget()).parts))
    assert shared == pytest.approx(alone, abs=2e-9)
    assert max(bound for bound, _ in cells) >= alone - 2e-9
