"""Branching on the unstable units that the ellipsoid bound is most sensitive to.

Every Jacobian has each unit on one piece, so the largest bound over a unit's pieces is a bound.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from unrectify.graph.network import Network
from unrectify.lipschitz_bounds.ellipsoid.plans import dense_plan
from unrectify.lipschitz_bounds.ellipsoid.solver import Ellipsoid, Ends, Problem, sensitivities
from unrectify.lipschitz_bounds.node_constants import Ranges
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
    brancher = _Sensitive(tuned.net, tuned.ranges, tuned.problem.ends, root[1].nbytes)
    # Here, torch spreads the work on each cell over the cores.
    resources = task.resources if task.resources.executor else replace(task.resources, workers=1)
    bound = branch_and_bound(brancher, task, [(tuned.bound, root)], budget, resources)
    return Bound(bound, "ellipsoid with branching")


class _Sensitive:
    batch_size = 1

    def __init__(self, net: Network, ranges: Ranges, ends: Ends, parameter_bytes: int) -> None:
        self.arguments = net, ranges, ends, parameter_bytes
        plan = dense_plan(net, 0, len(net.nodes) - 1, ranges, ends.is_plain)
        assert plan is not None
        self.problem, self.cell_bytes = Problem(plan, ends), 1000 + parameter_bytes
        self.units = UnitSlopes(net, ranges)

    def __reduce__(self) -> tuple[Any, ...]:
        """A plan is made of closures, so another process makes its own."""
        return _Sensitive, self.arguments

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
