"""The driver, on the largest value of a list, whose cells are ranges of positions."""

import math

import numpy as np
import pytest

from unrectify.search.driver import branch_and_bound
from unrectify.support.budget import UNLIMITED, Budget

VALUES = np.random.default_rng(0).normal(size=256)


class Largest:
    """Bounds are loose by the cell's length. NaN marks a position that is not in the domain."""

    def __init__(self, values=VALUES, threshold=-math.inf, budget=UNLIMITED):
        self.values, self.threshold, self.budget = values, threshold, budget
        self.best, self.visited = -math.inf, []

    def bound(self, cell):
        self.budget.check()
        return np.nan_to_num(self.values[cell], nan=99).max() + 0.1 * (len(cell) - 1), cell

    def find_witnesses(self, cell):
        self.visited.append(cell)
        self.best = np.fmax(self.best, self.values[cell[0]])

    def is_settled(self, bound):
        return bound <= max(self.best, self.threshold)

    def split(self, cell):
        if np.isnan(self.values[cell]).all():
            return []
        return [cell[: len(cell) // 2], cell[len(cell) // 2 :]] if len(cell) > 1 else None


@pytest.mark.parametrize("max_cells", [math.inf, 4, 0])
def test_a_finished_search_is_exact_and_skips_most_cells(max_cells):
    question = Largest()
    bound = branch_and_bound(question, range(256), UNLIMITED, max_cells=max_cells)
    assert bound == question.best == VALUES.max()
    assert len(question.visited) < 100


@pytest.mark.parametrize("max_cells", [math.inf, 4, 0])
def test_every_early_stop_is_valid_and_no_worse_than_the_one_before(max_cells):
    """The question spends steps too, so some stops come in the middle of a split."""
    budgets = [Budget(steps=steps) for steps in range(300)]
    bounds = [branch_and_bound(Largest(budget=b), range(256), b, 50, max_cells) for b in budgets]
    assert bounds == sorted(bounds, reverse=True)
    assert (bounds[0], bounds[-1]) == (50, VALUES.max())


def test_the_highest_bound_is_split_first():
    question = Largest()
    branch_and_bound(question, range(256), UNLIMITED)
    bounds = [question.bound(cell)[0] for cell in question.visited]
    assert bounds == sorted(bounds, reverse=True)


def test_without_space_the_search_goes_depth_first():
    question = Largest()
    branch_and_bound(question, range(256), UNLIMITED, max_cells=0)
    assert [len(cell) for cell in question.visited[:8]] == [256, 128, 64, 32, 16, 8, 4, 2]


def test_a_settled_question_stops_early_with_its_proof():
    question = Largest(threshold=10)
    assert VALUES.max() <= branch_and_bound(question, range(256), UNLIMITED) <= 10
    assert len(question.visited) == 3


def test_cells_that_are_proven_empty_do_not_count():
    values = np.array([1, math.nan, 2, math.nan])
    assert branch_and_bound(Largest(values), range(4), UNLIMITED) == 2
    assert branch_and_bound(Largest(values), range(1, 2), UNLIMITED) == -math.inf


def test_a_cell_that_cannot_be_split_keeps_its_bound():
    assert branch_and_bound(Largest(), range(1), UNLIMITED, known=7) == 7


@pytest.mark.parametrize("useless", [math.nan, math.inf])
def test_a_part_is_never_worse_than_its_parent(useless):
    question = Largest()
    question.bound = lambda cell: (useless, cell)
    assert branch_and_bound(question, range(4), UNLIMITED, known=7) == 7
