"""The driver, on the largest value of a list, whose cells are ranges of positions."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from unrectify.search.driver import Expansion, Resources, branch_and_bound
from unrectify.support.budget import UNLIMITED, Budget

VALUES = np.random.default_rng(0).normal(size=256)


class Largest:
    """Bounds are loose by the cell's length. NaN marks a position that is not in the domain."""

    cell_bytes = 1

    def __init__(self, values=VALUES, threshold=-math.inf, batch_size=1):
        self.values, self.floor, self.batch_size = values, threshold, batch_size
        self.visited = []

    def bound(self, cell):
        return np.nan_to_num(self.values[cell], nan=99).max() + 0.1 * (len(cell) - 1)

    def expand(self, cells, floor, budget):
        result = Expansion(witnesses=[cell[0] for _, cell in cells])
        for bound, cell in cells:
            budget.check()
            self.visited.append(cell)
            if np.isnan(self.values[cell]).all():
                continue
            if len(cell) == 1:
                result.stuck.append((bound, cell))
            else:
                halves = cell[: len(cell) // 2], cell[len(cell) // 2 :]
                result.parts += [(self.bound(half), half) for half in halves]
        return result

    def consider(self, witnesses):
        self.floor = np.fmax.reduce([self.floor, *self.values[witnesses]])

    def resolve(self, bound, cell):
        return bound

    def search(self, root=range(256), known=math.inf, budget=UNLIMITED, **resources):
        resources = Resources(**{"workers": 1} | resources)
        return branch_and_bound(self, self, [(known, root)], budget, resources)


@pytest.mark.parametrize("max_memory", [math.inf, 8, 1])
@pytest.mark.parametrize(("workers", "batch_size"), [(1, 1), (1, 3), (2, 1), (3, 2)])
def test_a_finished_search_is_exact_and_skips_cells(max_memory, workers, batch_size):
    question = Largest(batch_size=batch_size)
    assert question.search(max_memory=max_memory, workers=workers) == VALUES.max()
    assert question.floor == VALUES.max()
    assert len(question.visited) < (100 if workers == 1 else 400)


def test_an_executor_runs_the_batches():
    with ThreadPoolExecutor(2) as executor:
        assert Largest().search(executor=executor) == VALUES.max()
        assert executor._threads


@pytest.mark.parametrize("max_memory", [math.inf, 8, 1])
def test_every_early_stop_is_valid_and_no_worse_than_the_one_before(max_memory):
    """The brancher spends steps too, so some stops come in the middle of a batch."""
    budgets = [Budget(steps=steps) for steps in range(300)]
    bounds = [Largest().search(known=50, budget=b, max_memory=max_memory) for b in budgets]
    assert bounds == sorted(bounds, reverse=True)
    assert (bounds[0], bounds[-1]) == (50, VALUES.max())


@pytest.mark.parametrize("steps", range(0, 60, 3))
def test_cells_that_workers_hold_at_a_stop_still_count(steps):
    assert Largest().search(budget=Budget(steps=steps), workers=3) >= VALUES.max()


def test_the_highest_bound_is_split_first():
    question = Largest()
    question.search()
    bounds = [question.bound(cell) for cell in question.visited]
    assert bounds == sorted(bounds, reverse=True)


def test_without_space_the_search_goes_depth_first():
    question, open_cells = Largest(), []
    question.search(max_memory=1, progress=lambda state: open_cells.append(state.cells_open))
    assert [len(cell) for cell in question.visited[:8]] == [256, 128, 64, 32, 16, 8, 4, 2]
    assert max(open_cells) <= 9


def test_a_settled_question_stops_early_with_its_proof():
    question = Largest(threshold=10)
    assert VALUES.max() <= question.search() <= 10
    assert len(question.visited) == 3


def test_cells_that_are_proven_empty_do_not_count():
    values = np.array([1, math.nan, 2, math.nan])
    assert Largest(values).search(range(4)) == 2
    assert Largest(values).search(range(1, 2)) == -math.inf


def test_a_stuck_cell_keeps_its_bound_unless_the_goal_resolves_it():
    question = Largest()
    assert question.search(range(1), known=7) == 7
    question.resolve = lambda bound, cell: 5
    assert question.search(range(1), known=7) == 5


@pytest.mark.parametrize("useless", [math.nan, math.inf])
def test_a_part_is_never_worse_than_its_parent(useless):
    question = Largest()
    question.bound = lambda cell: useless
    assert question.search(range(4), known=7) == 7


def test_a_root_whose_bound_is_nan_is_searched():
    assert Largest().search(known=math.nan) == Largest().search() >= np.nanmax(VALUES)
