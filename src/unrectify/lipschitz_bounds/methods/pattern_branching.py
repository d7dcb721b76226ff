"""Branching on unstable units in graph order, with the interval Jacobian as the bound.

On a domain, linear programs drop the patterns that no input has, so a finished search is exact.
"""

import math
from collections.abc import Sequence

import numpy as np
import scipy
import torch

from unrectify.domains.domain import Domain
from unrectify.graph import ops
from unrectify.graph.network import Node
from unrectify.graph.structure import is_piecewise_linear
from unrectify.lipschitz_bounds.methods.jacobian import MAX_WORK, jacobian_norm
from unrectify.lipschitz_bounds.task import Bound, Task
from unrectify.numerics.rounding import TINY, gamma
from unrectify.propagation.jacobians import Choices
from unrectify.propagation.proven_forms import (
    ProvenForms,
    less_breakpoints,
    on_pieces,
    through_node,
)
from unrectify.propagation.walkers import Rules, forward
from unrectify.search.driver import Bounded, Expansion, branch_and_bound
from unrectify.support.budget import Budget

_Cell = tuple[int, ...]  # The pieces of the first few unstable units.


def pattern_branching(task: Task, budget: Budget) -> Bound:
    # The root starts without a bound, so that the Jacobians order the search even while they are
    # above the best bound so far.
    bound = branch_and_bound(_Patterns(task), task, [(math.inf, ())], budget)
    return Bound(bound, "branching on switches")


class _Patterns:
    batch_size, cell_bytes = 1, 1000

    def __init__(self, task: Task) -> None:
        self.task = task
        masks = task.units.unstable.items()
        self.order = [(i, unit) for i, mask in masks for unit in mask.nonzero()[:, 0].tolist()]
        self.first = {i: pieces.long().argmax(0)[None] for i, pieces in task.units.reached.items()}
        is_small = task.witnesses.size * task.net.cost <= MAX_WORK
        self.can_prune = is_small and is_piecewise_linear(task.net)

    def _choices(self, cell: _Cell) -> Choices:
        return dict(zip(self.order, cell))

    def expand(
        self, cells: Sequence[Bounded[_Cell]], floor: float, budget: Budget
    ) -> Expansion[_Cell]:
        ((_, cell),) = cells
        choices, (is_empty, point) = self._choices(cell), self._examine(cell)
        if is_empty:
            return Expansion()
        if len(cell) < len(self.order):
            parts = self.task.units.split(choices, self.order[len(cell)])
            bounds = (jacobian_norm(self.task, part, budget)[0] for part in parts)
            return Expansion([(bound, tuple(part.values())) for bound, part in zip(bounds, parts)])
        found = [] if point is None else [(point, jacobian_norm(self.task, choices, budget)[1])]
        return Expansion(stuck=list(cells), witnesses=found)

    def _examine(self, cell: _Cell) -> tuple[bool, np.ndarray | None]:
        """Whether the cell is proven empty, and a point inside it if one is found."""
        domain = self.task.domain
        if domain is None or not (cell and self.can_prune):
            return False, None
        is_empty, point = _deepest_point(*self._margins(self._choices(cell), domain))
        return is_empty, None if point is None else domain.from_unit(point)

    def _margins(self, choices: Choices, domain: Domain) -> tuple[np.ndarray, np.ndarray]:
        """Forms that are not negative where units are on the chosen pieces, and their errors."""
        net, forms, errors = self.task.net, [], []

        def piecewise(_: ops.Piecewise, node: Node, x: ProvenForms) -> ProvenForms:
            states = self.first[node.index].clone()
            if units := [unit for index, unit in choices if index == node.index]:
                states[0, units] = torch.tensor([choices[node.index, unit] for unit in units])
                tests = less_breakpoints(node, x)
                breaks = torch.arange(tests.forms.shape[-1] // node.size)[:, None]
                tests = tests.of_units((breaks * node.size + torch.tensor(units)).flatten())
                sides = torch.where(breaks < states[0, units], 1, -1).flatten()
                forms.append((sides * tests.forms[0]).T.numpy())
                errors.append(tests.errors[0, -1].numpy())
            return on_pieces(node, x, states)

        def linear(_: ops.Linear, node: Node, *inputs: ProvenForms) -> ProvenForms:
            return through_node(net, node, list(inputs))

        rules = Rules[ProvenForms]("margins", {ops.Linear: linear, ops.Piecewise: piecewise})
        forward(net, rules, ProvenForms.of_input(domain, with_slopes=False))
        return np.vstack(forms), np.concatenate(errors)


def _deepest_point(forms: np.ndarray, errors: np.ndarray) -> tuple[bool, np.ndarray | None]:
    """Whether the dual proves that some form is negative at each point of the cube.

    If there is a point where all are positive, the one farthest inside is returned too.
    """
    scale = np.abs(forms).sum(1) + TINY
    if not (scale < math.inf).all():
        return False, None
    # A scaled row's absolute coefficients sum to at most 1. The check below sums over the rows and
    # then over the columns, after four more roundings at most.
    rounding = gamma(sum(forms.shape) + 4)
    forms, errors = forms / scale[:, None], errors / scale * (1 + rounding) + rounding
    size = forms.shape[1] - 1
    sides = np.column_stack([-forms[:, :-1], np.ones(len(forms))])
    result = scipy.optimize.linprog(
        -np.eye(size + 1)[-1], sides, forms[:, -1], bounds=[(-1, 1)] * size + [(None, 1)]
    )
    if not result.success:
        return False, None
    weights = np.abs(result.ineqlin.marginals)
    combined = weights @ forms
    if np.abs(combined[:-1]).sum() + combined[-1] < -weights @ errors:
        return True, None
    depth = result.x[-1]
    return False, result.x[:-1] * (1 - depth / 2) if depth > 0 else None
