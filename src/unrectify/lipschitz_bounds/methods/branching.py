"""Tightening a bound by branching on switches, worst case first.

The Lipschitz constant is the largest norm of a Jacobian, and every Jacobian has each unit on one
piece. So the bound over all ways of fixing some units' pieces is still a bound.
"""

import heapq
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy
import torch
from torch import Tensor

from unrectify.domains.domain import Box
from unrectify.graph import ops
from unrectify.graph.network import Network, Node
from unrectify.graph.ops import flat
from unrectify.lipschitz_bounds.ellipsoid.solver import Ellipsoid, Problem, Solution
from unrectify.lipschitz_bounds.methods.arc_norms import Ranges
from unrectify.lipschitz_bounds.witnesses import WitnessSearch
from unrectify.numerics.rounding import gamma
from unrectify.numerics.spectra import lifted
from unrectify.propagation.intervals import pieces_reached, slope_range
from unrectify.propagation.proven_forms import (
    ProvenForms,
    less_breakpoints,
    on_pieces,
    through_node,
)
from unrectify.support.budget import Budget, BudgetSpentError

_EVALUATIONS = 8
_MAX_JACOBIAN_WORK = 2e9
_CHUNK_VALUES = 1 << 19
_FLOPS_A_SECOND = 5e9  # A cautious rate, to tell what cannot finish in time.

Unit = tuple[int, int]  # A node's index, and a flat position in it.
Choices = dict[Unit, int]
Slopes = dict[int, tuple[Tensor, Tensor]]


@dataclass(frozen=True, eq=False)
class _Branch:
    bound: float
    choices: Choices
    parameters: Tensor | None = None


class Brancher:
    def __init__(self, net: Network, ranges: Ranges, search: WitnessSearch) -> None:
        self.net, self.search, self.metric = net, search, search.metric
        pointwise = [n for n in net.nodes if isinstance(n.op, ops.Piecewise | ops.Pointwise)]
        self.slopes = {n.index: slope_range(n, ranges[n.inputs[0]]) for n in pointwise}
        piecewise = [node for node in pointwise if isinstance(node.op, ops.Piecewise)]
        self.reached = {n.index: pieces_reached(n, ranges[n.inputs[0]]) for n in piecewise}
        self.open = {i: self.slopes[i][0] != self.slopes[i][1] for i in self.reached}
        self.open_count = sum(int(mask.sum()) for mask in self.open.values())
        kinds = (ops.Input, ops.Linear, ops.Piecewise, ops.Pointwise)
        is_small = net.output_size * net.cost <= _MAX_JACOBIAN_WORK
        self.has_jacobian = is_small and all(isinstance(node.op, kinds) for node in net.nodes)
        domain = self.metric.domain
        has_forms = domain is not None and domain.dimension * net.cost <= _MAX_JACOBIAN_WORK
        self.can_prune = self.has_jacobian and has_forms and len(pointwise) == len(piecewise)

    def _narrowed(self, choices: Choices) -> Slopes:
        slopes = {
            index: (least.clone(), most.clone()) for index, (least, most) in self.slopes.items()
        }
        for (index, unit), piece in choices.items():
            node = self.net.nodes[index]
            assert isinstance(node.op, ops.Piecewise)
            slope = node.op.tables(node.shape)[1][piece, unit]
            slopes[index][0][unit] = slopes[index][1][unit] = slope
        return slopes

    def jacobian_bound(self, choices: Choices, budget: Budget) -> tuple[float, np.ndarray]:
        """A bound from an interval that holds every Jacobian, and that interval's middle."""
        net, slopes = self.net, self._narrowed(choices)
        step = max(1, _CHUNK_VALUES // max(node.size for node in net.nodes))
        # Each of three singular value decompositions takes about so many operations.
        shape = net.output_size, self.search.size
        work = 3 * 4 * math.prod(shape) * min(shape) * (self.metric.norm == 2)
        parts, chunks = [], torch.arange(net.output_size).split(step)
        for done, outputs in enumerate(chunks):
            # A part of the rows proves nothing, so each chunk must keep to its share of the time.
            until = budget.shifted(-(work / _FLOPS_A_SECOND))
            parts.append(
                self._jacobian_rows(outputs, slopes, until.share(2 / (len(chunks) - done)))
            )
        middle, radius = (torch.cat(side).numpy() for side in zip(*parts))
        return self._largest_norm(middle, radius)

    def _jacobian_rows(
        self, outputs: Tensor, slopes: Slopes, budget: Budget
    ) -> tuple[Tensor, Tensor]:
        net = self.net
        identity = torch.nn.functional.one_hot(outputs, net.output_size).double()
        rows = {len(net.nodes) - 1: (identity, 0 * identity)}
        for node in reversed(net.nodes[1:]):
            budget.check()
            for source, (middle, radius) in zip(
                node.inputs, self._pull_back(node, *rows.pop(node.index), slopes)
            ):
                if source in rows:
                    middle, radius = middle + rows[source][0], radius + rows[source][1]
                    radius = radius + gamma(1) * (middle.abs() + radius)
                rows[source] = middle, radius
        return rows[0]

    def _largest_norm(self, middle: np.ndarray, radius: np.ndarray) -> tuple[float, np.ndarray]:
        if not (np.isfinite(radius).all() and np.isfinite(middle).all()):
            return math.inf, middle
        if isinstance(domain := self.metric.domain, Box):  # Its directions may not fit in memory.
            middle, radius = middle[:, domain.axes], radius[:, domain.axes]
        elif domain is not None:
            directions = domain.directions
            radius = (radius + gamma(self.net.input_size) * (np.abs(middle) + radius)) @ np.abs(
                directions
            ).T
            middle = middle @ directions.T
        return float(self.metric.proven_norms(middle[None], radius[None])[0]), middle

    def _pull_back(
        self, node: Node, middle: Tensor, radius: Tensor, slopes: Slopes
    ) -> list[tuple[Tensor, Tensor]]:
        if isinstance(node.op, ops.Linear):
            shapes = [self.net.nodes[source].shape for source in node.inputs]
            # An input feeds at most all of the outputs, each by at most all of its terms.
            error = gamma(node.size * (1 + isinstance(node.op, ops.Resample) * node.op.terms))
            radius = radius + error * lifted(middle.abs() + radius)
            middles = node.op.adjoint(middle.reshape(-1, *node.shape), *shapes)
            radii = node.op.map_weights(torch.abs).adjoint(radius.reshape(-1, *node.shape), *shapes)
            return [(flat(m), flat(r)) for m, r in zip(middles, radii)]
        least, most = slopes[node.index]
        corners = torch.stack(
            [end * slope for end in (middle - radius, middle + radius) for slope in (least, most)]
        )
        low, high = corners.aminmax(dim=0)
        return [((low + high) / 2, (high - low) / 2 + gamma(4) * lifted(corners).amax(0))]

    def enumerate(self, bound: float, budget: Budget) -> float:
        """Fix units in graph order, dropping patterns that no input has. Exact if it finishes."""
        order = [
            (i, unit) for i, mask in self.open.items() for unit in mask.nonzero()[:, 0].tolist()
        ]
        check = _Feasibility(self) if self.can_prune else None

        def children(branch: _Branch) -> list[_Branch] | None:
            is_feasible, point = check(branch.choices) if check and branch.choices else (True, None)
            if not is_feasible:
                return []
            if len(branch.choices) == len(order):
                if point is not None:
                    self.search.offer(
                        point,
                        self.metric.steepest(self.jacobian_bound(branch.choices, budget)[1]),
                    )
                return None
            options = self._options(branch, order[len(branch.choices)])
            return [
                _Branch(self.jacobian_bound(choices, budget)[0], choices) for choices in options
            ]

        # The true bounds order the search even while they are above the one already known.
        return min(bound, self._run(_Branch(math.inf, {}), children, budget))

    def refine(self, problem: Problem, solution: Solution, budget: Budget) -> float:
        """Fix the units that the ellipsoid bound is most sensitive to, and solve again."""

        def children(branch: _Branch) -> list[_Branch] | None:
            assert branch.parameters is not None
            slopes = self._narrowed(branch.choices)
            widths = Ellipsoid.sensitivities(problem, slopes, branch.parameters, budget)
            scores = {
                i: widths[i].where(slopes[i][0] != slopes[i][1], -math.inf) for i in self.open
            }
            index = max(scores, key=lambda i: float(scores[i].max()))
            if scores[index].max() == -math.inf:
                return None
            result = []
            for choices in self._options(branch, (index, int(scores[index].argmax()))):
                solved = Ellipsoid(problem, self._narrowed(choices)).solve(
                    budget, budget, branch.parameters, _EVALUATIONS
                )
                parameters = branch.parameters if solved.parameters is None else solved.parameters
                result.append(_Branch(min(branch.bound, solved.bound), choices, parameters))
            return result

        return self._run(_Branch(solution.bound, {}, solution.parameters), children, budget)

    def _options(self, branch: _Branch, unit: Unit) -> list[Choices]:
        pieces = self.reached[unit[0]][:, unit[1]].nonzero()[:, 0].tolist()
        return [branch.choices | {unit: piece} for piece in pieces]

    def _run(
        self, root: _Branch, children: Callable[[_Branch], list[_Branch] | None], budget: Budget
    ) -> float:
        """``children`` returns None for a branch that cannot be divided."""
        tickets = itertools.count()
        heap = [(-root.bound, next(tickets), root)]
        while not budget.is_spent and heap[0][2].bound > self.search.best.gain * (1 + 1e-9):
            try:
                parts = children(heap[0][2])
            except BudgetSpentError:
                break
            if parts is None or (not parts and len(heap) == 1):
                break
            heapq.heappop(heap)
            for part in parts:
                heapq.heappush(heap, (-part.bound, -next(tickets), part))
        return heap[0][2].bound


class _Feasibility:
    """Whether some input has the chosen pieces. The units must have been fixed in graph order."""

    def __init__(self, brancher: Brancher) -> None:
        domain = brancher.metric.domain
        assert domain is not None
        self.net, self.domain = brancher.net, domain
        self.inputs = ProvenForms.of_input(domain, with_slopes=False)
        self.first = {i: reached.long().argmax(0)[None] for i, reached in brancher.reached.items()}

    def _margins(self, choices: Choices) -> tuple[np.ndarray, np.ndarray]:
        """Forms that are not negative where units have the chosen pieces, and their errors."""
        states, forms, errors = {i: first.clone() for i, first in self.first.items()}, [], []
        for (index, unit), piece in choices.items():
            states[index][0, unit] = piece

        def rule(node: Node, inputs: list[ProvenForms]) -> ProvenForms:
            if isinstance(node.op, ops.Linear):
                return through_node(self.net, node, inputs)
            if units := [unit for index, unit in choices if index == node.index]:
                tests = less_breakpoints(node, inputs[0])
                breaks = torch.arange(tests.forms.shape[-1] // node.size)[:, None]
                tests = tests.of_units((breaks * node.size + torch.tensor(units)).flatten())
                sides = torch.where(breaks < states[node.index][0, units], 1, -1).flatten()
                forms.append((sides * tests.forms[0]).T.numpy())
                errors.append(tests.errors[0, -1].numpy())
            return on_pieces(node, inputs[0], states[node.index])

        self.net.walk(self.inputs, rule)
        return np.vstack(forms), np.concatenate(errors)

    def __call__(self, choices: Choices) -> tuple[bool, np.ndarray | None]:
        """False only with a proof from the dual. The point lies deepest inside, if any does."""
        forms, errors = self._margins(choices)
        scale = np.abs(forms).sum(1) + 1e-300
        if not np.isfinite(scale).all():
            return True, None
        # A scaled row's absolute coefficients sum to 1, which bounds the rounding of what follows.
        rounding = gamma(sum(forms.shape) + 4)
        forms, errors = forms / scale[:, None], errors / scale * (1 + rounding) + rounding
        size = self.domain.dimension
        sides = np.column_stack([-forms[:, :-1], np.ones(len(forms))])
        result = scipy.optimize.linprog(
            -np.eye(size + 1)[-1], sides, forms[:, -1], bounds=[(-1, 1)] * size + [(None, 1)]
        )
        if not result.success:
            return True, None
        weights = np.abs(result.ineqlin.marginals)
        combined = weights @ forms
        if np.abs(combined[:-1]).sum() + combined[-1] < -weights @ errors:
            return False, None
        depth = result.x[-1]
        return True, self.domain.from_unit(result.x[:-1] * (1 - depth / 2)) if depth > 0 else None
