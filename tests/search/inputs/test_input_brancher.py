"""The search for few inputs, against rational arithmetic and samples."""

import itertools
import math
from fractions import Fraction

import exact_oracle
import numpy as np
import pytest
import torch
from seeded import cube

from unrectify.search.driver import branch_and_bound
from unrectify.search.folding.fold import fold_system
from unrectify.search.inputs.brancher import InputBrancher
from unrectify.search.problem import Problem
from unrectify.support.budget import Budget


class Highest:
    """Its floor is fixed if one is given, and otherwise follows the best witness."""

    def __init__(self, problem, floor=None):
        self.problem, self.fixed = problem, floor
        self.best, self.at, self.stuck = -math.inf, None, []

    @property
    def floor(self):
        if self.fixed is not None:
            return self.fixed
        return self.best if self.at is None else self.best + 1e-9 * (1 + abs(self.best))

    def consider(self, witnesses):
        for point in witnesses:
            cuts = self.problem.domain.first_cell.cuts
            assert (np.abs(point) <= 1).all() and (cuts @ [*point, 1] >= 0).all()
            if (value := margins_at(self.problem, point[None])[0]) > self.best:
                self.best, self.at = value, point

    def resolve(self, bound, cell):
        self.stuck.append(cell)
        return bound


def margins_at(problem, unit):
    outputs = torch.tensor(problem.net(problem.domain.inputs_at(unit)))
    return problem.margins(outputs).amax(1).numpy()


def searched(net, domain, groups=((0,),), floor=None, steps=300):
    """The bound, the goal and the brancher of a search, which must end within its steps."""
    problem, budget = Problem(net, domain, groups), Budget(steps=steps)
    brancher, goal = InputBrancher(problem, fold_system(net, domain)), Highest(problem, floor)
    bound = branch_and_bound(brancher, goal, brancher.roots(range(len(groups))), budget)
    assert not budget.is_spent
    return bound, goal, brancher


def exact_maximum(steps, dimension, groups):
    """The margin peaks at a vertex of a region, once each group's least output is a unit too."""
    best = []
    for group in groups:
        least = ("max", [len(steps)], (np.array([[group[0]], [group[-1]]]), -1))
        for vertices, forms in exact_oracle.exact_regions([*steps, least], dimension):
            best += [forms[0] @ [*vertex, 1] for vertex in vertices]
    return max(best)


@pytest.mark.parametrize(("seed", "dimension"), list(itertools.product(range(12), (1, 2, 3))))
def test_maxima_of_degenerate_networks(seed, dimension):
    steps = exact_oracle.random_dag(seed, dimension, activations=2 if dimension == 3 else 3)
    groups = [((0,),), ((0, 1),), ((0,), (1,))][seed % 3]
    net, exact = exact_oracle.build(steps, dimension), exact_maximum(steps, dimension, groups)

    bound, goal, _ = searched(net, cube(dimension), groups)
    assert Fraction(bound) >= exact
    assert bound == pytest.approx(float(exact), abs=1e-7)
    assert goal.best == pytest.approx(float(exact), abs=1e-8)

    # A floor that the margin only touches leaves some cells stuck, and none is lost.
    touching = math.nextafter(float(exact), -math.inf)
    bound, goal, _ = searched(net, cube(dimension), groups, touching)
    assert exact <= Fraction(bound) <= exact + 1e-9
    assert 1 <= len(goal.stuck) <= 40
