"""Branching on the unstable units that the ellipsoid bound is most sensitive to.

Every Jacobian has each unit on one piece, so the largest bound over a unit's pieces is a bound.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from unrectify.lipschitz_bounds.ellipsoid.blocks import Tuned
from unrectify.lipschitz_bounds.ellipsoid.solver import Ellipsoid, sensitivities
from unrectify.lipschitz_bounds.task import Bound, Task
from unrectify.propagation.jacobians import Choices, UnitSlopes
from unrectify.search.driver import Bounded, Expansion, branch_and_bound
from unrectify.support.budget import Budget

_EVALUATIONS = 8  # To tune a cell's multipliers, starting from its parent's.

_Cell = tuple[Choices, Tensor]  # With the parameters of its multipliers.


def ellipsoid_branching(task: Task, budget: Budget) -> Bound:
    if (tuned := task.tuned) is None:
        return Bound()
    root: _Cell = {}, tuned.parameters
    bound = branch_and_bound(_Sensitive(tuned), task, [(tuned.bound, root)], budget)
    return Bound(bound, "ellipsoid with branching")


class _Sensitive:
    batch_size = 1

    def __init__(self, tuned: Tuned) -> None:
        self.problem, self.cell_bytes = tuned.problem, 1000 + tuned.parameters.nbytes
        self.units = UnitSlopes(tuned.arcs.net, tuned.arcs.ranges)

    def expand(
        self, cells: Sequence[Bounded[_Cell]], floor: float, budget: Budget
    ) -> Expansion[_Cell]:
        ((_, (choices, parameters)),) = cells
        slopes = self.units.given(choices)
        falls = sensitivities(self.problem, budget.moment, slopes, parameters)
        scores = {i: falls[i].where(torch.ne(*slopes[i]), -math.inf) for i in self.units.unstable}
        index = max(scores, key=lambda i: float(scores[i].max()))
        if scores[index].max() == -math.inf:
            return Expansion(stuck=list(cells))
        parts = self.units.split(choices, (index, int(scores[index].argmax())))
        return Expansion([self._bounded(part, parameters, budget) for part in parts])

    def _bounded(self, choices: Choices, start: Tensor, budget: Budget) -> Bounded[_Cell]:
        solver = Ellipsoid(self.problem, budget.moment, self.units.given(choices))
        solved = solver.solve(budget, start, _EVALUATIONS)
        return solved.bound, (choices, start if solved.parameters is None else solved.parameters)
