"""Branching on units and axes, with a zonotope of gradients as the bound.

A cell is dropped once its bound is below the best slope, or once it is proven to have no interior.
So a search that finishes has found the constant.
"""

import math

import numpy as np

from unrectify.lipschitz_bounds.bracket import EXACT_GAP
from unrectify.lipschitz_bounds.branching.brancher import SlopeBrancher
from unrectify.lipschitz_bounds.task import Bound, Task
from unrectify.search.driver import branch_and_bound
from unrectify.support.budget import Budget

_TIGHT = 1 + EXACT_GAP / 4
_FIRST_WIDTH, _WIDENING, _WIDEST = 8, 4, 1 << 15
_BEAMS_WITHOUT_GAIN = 2


def branching(task: Task, budget: Budget) -> Bound:
    # With few inputs most patterns are empty, and without a box only linear conditions show it.
    in_order = task.domain is None and task.has_few_inputs
    brancher = _brancher(task, budget, in_order)
    # The roots start without a bound, so that the zonotopes order the search even while they are
    # above the best bound so far.
    roots = brancher.packed(brancher.roots(), np.full(brancher.outputs, math.inf))
    goal = _Steepest(task, brancher, budget)
    bound = branch_and_bound(brancher, goal, roots, budget, task.resources)
    is_tight = bound <= goal.floor and brancher.exact is not None
    return Bound(bound, "branching on switches", is_tight)


def _brancher(task: Task, budget: Budget, in_order: bool) -> SlopeBrancher:
    return SlopeBrancher(task.folded(budget), task.metric, in_order, task.resources.max_memory)


class _Steepest:
    """The task as a goal. No cell needs work below a bound that another cell is left with."""

    def __init__(self, task: Task, brancher: SlopeBrancher, budget: Budget) -> None:
        self.task, self.brancher, self.budget = task, brancher, Budget(budget.moment)
        self.consider, self.final = task.consider, 0.0

    @property
    def floor(self) -> float:
        return max(self.task.floor, self.final)

    def resolve(self, bound: float, cell: bytes) -> float:
        """Where no witness comes near a cell's bound, the cell is thin, or rounding is to blame."""
        if bound > _TIGHT * self.task.floor:
            exact, slopes = self.brancher.solve_exactly(cell, self.budget)
            self.consider(slopes)
            bound = min(bound, exact)
        if bound > self.floor:  # The margin lets other cells with the same slope go too.
            self.final = bound * _TIGHT
        return bound


def beam_search(task: Task, budget: Budget) -> Bound:
    """Look for witnesses: decide the units in order, and keep only the cells of highest bound.

    Wider and wider beams are tried while they find more.
    """
    brancher = _brancher(task, budget, in_order=True)
    widest = min(_WIDEST, task.resources.max_memory / 4 / brancher.cell_bytes)
    width, idle = _FIRST_WIDTH, 0
    while width <= widest and idle < _BEAMS_WITHOUT_GAIN:
        before, cells = task.floor, brancher.roots()
        while len(cells):
            batches = list(brancher.bound_in_batches(cells, task.floor, budget))
            task.consider([slope for batch in batches for slope in batch.slopes])
            bounds = np.concatenate([batch.bounds for batch in batches])
            cells = np.concatenate([batch.cells for batch in batches])[np.argsort(-bounds)[:width]]
            cells = brancher.split(cells[cells["undecided"] > 0])
        width, idle = width * _WIDENING, 0 if task.floor > before else idle + 1
    return Bound()
