import math

import numpy as np
import pytest
from bound_cases import DOMAINS, LAYERS, PRODUCTS, mixed_dag, random_domain
from search_cases import CutCube, margins_at
from seeded import chain, cube, mlp

from unrectify.search.ascent import ascend
from unrectify.search.problem import Problem
from unrectify.support.budget import UNLIMITED, Budget


@pytest.mark.parametrize("seed", range(11))
def test_it_climbs_as_high_as_many_samples_on_any_network(seed):
    domain = random_domain(DOMAINS[1 + seed % 4], seed)
    problem = Problem(mixed_dag(seed, LAYERS + PRODUCTS), domain, ((0,), (1, 2)))
    sampled = margins_at(problem, domain.first_cell.sample(2000, 1))
    found = margins_at(problem, ascend(problem, math.inf, UNLIMITED))
    assert found[0] >= sampled.max() - 0.01 * np.ptp(sampled)


def test_it_finds_the_best_corner_of_a_large_box_for_each_group():
    weight = np.random.default_rng(0).normal(size=(3, 2000))
    problem = Problem(chain([(weight, np.array([0, 900, -900]))]), cube(2000), ((0,), (1,), (2,)))
    assert np.array_equal(ascend(problem, math.inf, UNLIMITED), np.sign(weight)[[1, 0, 2]])


def test_it_keeps_within_cuts():
    net = chain([(np.ones((1, 3)), np.zeros(1))])
    problem = Problem(net, CutCube([[-1, -1, -1, 0.5], [1, 0, 0, 0.2]]), ((0,),))
    assert margins_at(problem, ascend(problem, math.inf, UNLIMITED)) == pytest.approx(0.5)


def test_it_stops_soon_above_the_floor_and_when_the_budget_is_spent():
    problem, budget = Problem(mlp("mlp-20-10x2-1"), cube(20), ((0,),)), Budget(steps=100)
    assert margins_at(problem, ascend(problem, -10, budget)) > -10
    assert budget.steps_left > 90
    assert ascend(problem, math.inf, Budget(steps=0)).shape == (1, 20)
