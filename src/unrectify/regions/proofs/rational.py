"""Regions in exact arithmetic, for where floating point cannot tell whether a unit cuts.

Every float is an integer over a power of two, so all of this is done in Python's integers.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import torch

from unrectify.domains.domain import Domain
from unrectify.domains.properties import Clause
from unrectify.graph import ops
from unrectify.graph.network import Network, Node
from unrectify.graph.ops import flat
from unrectify.graph.structure import is_piecewise_linear
from unrectify.numerics.dyadic import Exact, as_exact, exact_sum
from unrectify.numerics.rounding import TINY
from unrectify.propagation.walkers import Rules, forward_in_parts
from unrectify.support.budget import Budget, BudgetSpentError

_MAX_UNITS = 2500  # In one tensor. A linear node is written out as a dense matrix.
_OPERATIONS_A_WEIGHT = 4e4  # Making a weight an integer takes as long as this many operations.
_HUGE_BITS = 1000  # Larger numbers count as infinite, since floats overflow at 2^1024.


def can_take(net: Network) -> bool:
    """Whether a network is piecewise linear, and narrow enough for exact arithmetic."""
    return is_piecewise_linear(net) and max(node.size for node in net.nodes) <= _MAX_UNITS


def rounded(numbers: np.ndarray, below: int) -> np.ndarray:
    """As floats of the same signs, none of which underflows to zero or fails by overflowing."""
    is_huge = np.abs(numbers) > below << _HUGE_BITS
    values = np.abs(np.where(is_huge, 0, numbers) / below).astype(float).clip(min=TINY)
    return np.where(is_huge, math.inf, values) * np.sign(numbers).astype(float)


def _constants(numbers: Exact, like: np.ndarray) -> Exact:
    """Numbers as constant forms, with as many coefficients as some others have."""
    forms = np.zeros((*numbers[0].shape, like.shape[-1]), dtype=object)
    forms[..., -1] = numbers[0]
    return forms, numbers[1]


def _conditions(clause: Clause, outputs: Exact) -> np.ndarray:
    """A positive multiple of a clause's rows, as forms."""
    matrix, scale = as_exact(clause.matrix)
    offsets = _constants(as_exact(clause.offset), outputs[0])
    return exact_sum([(matrix @ outputs[0], scale * outputs[1]), offsets])[0]


def _are_met(clause: Clause, values: np.ndarray) -> bool:
    return bool(np.where(clause.strict, values > 0, values >= 0).all())


@dataclass(frozen=True)
class _Cell:
    """Vertices in homogeneous coordinates, each with the bit set of the facets that it lies on."""

    points: np.ndarray
    masks: list[int]
    facets: int

    @classmethod
    def cube(cls, dimension: int) -> "_Cell":
        sides = (np.arange(1 << dimension)[:, None] >> np.arange(dimension)) & 1
        corners, _ = as_exact(np.column_stack([2.0 * sides - 1, np.ones(len(sides))]))
        masks = (1 << (2 * np.arange(dimension) + sides)).sum(1)
        return cls(corners, masks.tolist(), 2 * dimension)

    @property
    def corners(self) -> np.ndarray:
        """The vertices in fractions, each followed by a 1."""
        return np.array([[Fraction(x, point[-1]) for x in point] for point in self.points])

    def halves(self, values: np.ndarray) -> Iterator["_Cell"]:
        """The parts where a form with these values at the vertices is at least and at most 0."""
        dimension, bit = self.points.shape[1] - 1, 1 << self.facets
        shared = [(self.points[i], self.masks[i] | bit) for i in np.flatnonzero(values == 0)]
        for a, b in itertools.product(np.flatnonzero(values > 0), np.flatnonzero(values < 0)):
            # Two vertices span an edge if no third lies on all the facets that they share.
            edge = self.masks[a] & self.masks[b]
            if edge.bit_count() >= dimension - 1 and sum(edge & m == edge for m in self.masks) == 2:
                point = values[a] * self.points[b] - values[b] * self.points[a]
                shared.append((point // math.gcd(*point), edge | bit))
        for side in (values > 0, values < 0):
            own = [(self.points[i], self.masks[i]) for i in np.flatnonzero(side)]
            points, masks = zip(*shared, *own)
            yield _Cell(np.array(points), list(masks), self.facets + 1)

    def where(self, forms: np.ndarray) -> "_Cell | None":
        """The part where no form is negative. It may be flat, or a single point."""
        cell = self
        for form in forms:
            values = cell.points @ form
            if (values < 0).all():
                return None
            if (values < 0).any():
                cell = next(cell.halves(values))
        return cell


_Parts = Iterator[tuple[_Cell, Exact]]  # The parts of a cell, each with a tensor on it.


class ExactLinear:
    """A linear node as one sparse integer matrix for each input."""

    def __init__(self, op: ops.Linear, node: Node, net: Network, budget: Budget) -> None:
        self.parts = []
        for position, source in enumerate(node.inputs):
            count = net.nodes[source].size
            inputs = [torch.zeros(count, *net.nodes[i].shape).double() for i in node.inputs]
            flat(inputs[position]).fill_diagonal_(1)
            matrix = flat(op.linear(*inputs)).T.numpy()
            rows, columns = np.nonzero(matrix)
            if _OPERATIONS_A_WEIGHT * len(rows) > budget.operations_left:
                raise BudgetSpentError("Exact arithmetic would take too long. Allow more seconds.")
            weights = as_exact(matrix[rows, columns])
            self.parts.append((*np.unique(rows, return_index=True), columns, *weights))
        bias = torch.zeros(()) if op.bias is None else op.bias
        self.bias = as_exact(bias.expand(node.shape).flatten().numpy())

    def __call__(self, *inputs: Exact) -> Exact:
        terms = [_constants(self.bias, inputs[0][0])]
        for (forms, below), (rows, starts, columns, weights, scale) in zip(inputs, self.parts):
            result = np.zeros_like(terms[0][0])
            if len(rows):
                result[rows] = np.add.reduceat(weights[:, None] * forms[columns], starts)
            terms.append((result, below * scale))
        return exact_sum(terms)


def _piecewise(tables: list[Exact], budget: Budget, cell: _Cell, x: Exact) -> _Parts:
    (breaks, scale), (slopes, below), offsets = tables
    tests = exact_sum([x, _constants((-breaks, scale), x[0])])[0]
    for part, positive in _settle(cell, tests, budget):
        chosen = positive.sum(0), np.arange(len(x[0]))
        shifts = _constants((offsets[0][chosen], offsets[1]), x[0])
        yield part, exact_sum([(slopes[chosen][:, None] * x[0], below * x[1]), shifts])


def _max(op: ops.Max, budget: Budget, cell: _Cell, x: Exact) -> _Parts:
    candidates = x[0][op.candidates.numpy()]
    later, earlier = np.tril_indices(len(candidates), -1)
    units = np.arange(candidates.shape[1])
    for part, beats in _settle(cell, op.sign * (candidates[later] - candidates[earlier]), budget):
        winners = np.zeros_like(units)
        for rival in range(1, len(candidates)):  # Its pairs begin after rival·(rival - 1)/2 others.
            winners[beats[math.comb(rival, 2) + winners, units]] = rival
        yield part, (candidates[winners, units], x[1])


class ExactNetwork:
    """A network on a domain. A cell is given by ``planes``: forms of the unit coordinates."""

    def __init__(self, net: Network, domain: Domain | None, budget: Budget) -> None:
        self.net, self.domain, self.budget = net, domain, budget
        # A node's constants become integers when it is first reached.
        linear = functools.cache(lambda op, node: ExactLinear(op, node, net, budget))
        tables = functools.cache(lambda op, n: [as_exact(t.numpy()) for t in op.tables(n.shape)])
        table: dict = {
            ops.Linear: lambda op, node, cell, *inputs: [(cell, linear(op, node)(*inputs))],
            ops.Piecewise: lambda op, node, *rest: _piecewise(tables(op, node), budget, *rest),
            ops.Max: lambda op, _, *rest: _max(op, budget, *rest),
        }
        self._rules: Rules = Rules("exact arithmetic", table)

    def outputs_at(self, point: np.ndarray) -> np.ndarray:
        """The outputs at one input, each rounded only once."""
        numbers, below = self._at(point)
        return rounded(numbers[:, 0], below)

    def meets_at(self, clauses: Sequence[Clause], point: np.ndarray) -> bool:
        outputs = self._at(point)
        return any(_are_met(clause, _conditions(clause, outputs)[:, 0]) for clause in clauses)

    def slopes(self, planes: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The matrix and the centre of each linear piece of a cell, in the domain's coordinates."""
        assert self.domain is not None
        for cell, (forms, below) in self._pieces(planes):
            centre = self._coordinates(cell.corners.mean(0))
            yield rounded(forms[:, :-1], below) / self.domain.half, centre

    def _coordinates(self, unit: np.ndarray) -> np.ndarray:
        assert self.domain is not None
        ends = zip(map(Fraction, self.domain.low), map(Fraction, self.domain.high), unit)
        return np.array([float((low * (1 - u) + high * (1 + u)) / 2) for low, high, u in ends])

    def _at(self, point: np.ndarray) -> Exact:
        start = _Cell.cube(0), as_exact(point[:, None])
        return next(forward_in_parts(self.net, self._rules, start, self.budget))[1]

    def _pieces(self, planes: np.ndarray) -> _Parts:
        assert self.domain is not None
        (low, high), scale = as_exact(np.stack([self.domain.low, self.domain.high]))
        coordinates = np.column_stack([np.diag(high - low), high + low])
        directions, below = self.domain.exact_directions()
        moves = directions.T @ coordinates, 2 * scale * below
        inputs = exact_sum([moves, _constants(as_exact(self.domain.origin), coordinates)])
        if cell := _Cell.cube(self.domain.dimension).where(as_exact(planes)[0]):
            yield from forward_in_parts(self.net, self._rules, (cell, inputs), self.budget)


def _settle(cell: _Cell, tests: np.ndarray, budget: Budget) -> Iterable[tuple[_Cell, np.ndarray]]:
    """Cut a cell until no test changes sign on a part, and say which are positive on each."""
    forms, parts = tests.reshape(-1, tests.shape[-1]), []
    pending = [(cell, np.arange(len(forms)), np.zeros(len(forms), dtype=bool))]
    while pending:
        budget.check()
        cell, unsettled, positive = pending.pop()
        values, positive = forms[unsettled] @ cell.points.T, positive.copy()
        positive[unsettled] = (values > 0).any(1)
        (cutting,) = np.nonzero(positive[unsettled] & (values < 0).any(1))
        if len(cutting):
            halves = cell.halves(values[cutting[len(cutting) // 2]])
            pending += [(half, unsettled[cutting], positive) for half in halves]
        else:
            parts.append((cell, positive.reshape(tests.shape[:2])))
    return reversed(parts)
