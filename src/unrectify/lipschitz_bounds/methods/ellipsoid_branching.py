"""Branching on the unstable units that the ellipsoid bound is most sensitive to.

Every Jacobian has each unit on one piece, so the largest bound over a unit's pieces is a bound.
"""

import math

import torch
from torch import Tensor

from unrectify.lipschitz_bounds.ellipsoid.blocks import Tuned
from unrectify.lipschitz_bounds.ellipsoid.solver import Ellipsoid, sensitivities
from unrectify.lipschitz_bounds.task import Bound, Task
from unrectify.propagation.jacobians import Choices, UnitSlopes
from unrectify.search.driver import branch_and_bound
from unrectify.support.budget import Budget

_EVALUATIONS = 8  # To tune a cell's multipliers, starting from its parent's.

_Cell = tuple[Choices, Tensor]  # With the parameters of its multipliers.


def ellipsoid_branching(task: Task, budget: Budget) -> Bound:
    if (tuned := task.tuned) is None:
        return Bound()
    root: _Cell = {}, tuned.parameters
    bound = branch_and_bound(_Sensitive(task, tuned, budget), root, budget, tuned.bound)
    return Bound(bound, "ellipsoid with branching")


class _Sensitive:
    def __init__(self, task: Task, tuned: Tuned, budget: Budget) -> None:
        self.task, self.problem, self.budget = task, tuned.problem, budget
        self.units = UnitSlopes(tuned.arcs.net, tuned.arcs.ranges)

    def bound(self, cell: _Cell) -> tuple[float, _Cell]:
        choices, start = cell
        solver = Ellipsoid(self.problem, self.budget.moment, self.units.given(choices))
        solved = solver.solve(self.budget, start, _EVALUATIONS)
        return solved.bound, (choices, start if solved.parameters is None else solved.parameters)

    def find_witnesses(self, cell: _Cell) -> None:
        """The choices leave most units unstable, so they point to no input."""

    def is_settled(self, bound: float) -> bool:
        return self.task.is_reached(bound)

    def split(self, cell: _Cell) -> list[_Cell] | None:
        choices, parameters = cell
        slopes = self.units.given(choices)
        falls = sensitivities(self.problem, self.budget.moment, slopes, parameters)
        scores = {i: falls[i].where(torch.ne(*slopes[i]), -math.inf) for i in self.units.unstable}
        index = max(scores, key=lambda i: float(scores[i].max()))
        if scores[index].max() == -math.inf:
            return None
        parts = self.units.split(choices, (index, int(scores[index].argmax())))
        return [(part, parameters) for part in parts]
