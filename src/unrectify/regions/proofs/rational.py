"""Regions in exact arithmetic, for where floating point cannot tell whether a unit cuts.

Every float is an integer over a power of two, so all of this is done in Python's integers.
"""

import math
from collections.abc import Iterator, Sequence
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
from unrectify.numerics.spectra import TINY
from unrectify.support.budget import Budget

_MAX_UNITS = 2500
_SECONDS_A_WEIGHT = 2e-6

# Integers and their common denominator. A tensor has a row for each unit: an affine form.
Exact = tuple[np.ndarray, int]


def can_take(net: Network) -> bool:
    """Whether a network is piecewise linear, and narrow enough for exact arithmetic."""
    return is_piecewise_linear(net) and max(node.size for node in net.nodes) <= _MAX_UNITS


def _exact(values: np.ndarray) -> Exact:
    ratios = [value.as_integer_ratio() for value in np.ravel(values).tolist()]
    common = max((denominator for _, denominator in ratios), default=1)
    numbers = np.array([n * (common // d) for n, d in ratios], dtype=object)
    return numbers.reshape(np.shape(values)), common


def _rounded(numbers: np.ndarray, below: int) -> np.ndarray:
    """As floats of the same signs, none of which underflows to zero or fails by overflowing."""
    is_huge = np.abs(numbers) > below << 1000
    values = np.abs(np.where(is_huge, 0, numbers) / below).astype(float).clip(min=TINY)
    return np.where(is_huge, math.inf, values) * np.sign(numbers).astype(float)


def _sum(terms: list[Exact]) -> Exact:
    common = max(denominator for _, denominator in terms)
    return sum(numbers * (common // denominator) for numbers, denominator in terms), common  # type: ignore[return-value]


def _constants(numbers: Exact, like: np.ndarray) -> Exact:
    """Numbers as constant forms, with as many coefficients as some others have."""
    forms = np.zeros((*numbers[0].shape, like.shape[-1]), dtype=object)
    forms[..., -1] = numbers[0]
    return forms, numbers[1]


def _conditions(clause: Clause, outputs: Exact) -> np.ndarray:
    """A positive multiple of a clause's rows, as forms."""
    matrix, scale = _exact(clause.matrix)
    offsets = _constants(_exact(clause.offset), outputs[0])
    return _sum([(matrix @ outputs[0], scale * outputs[1]), offsets])[0]


def _are_met(clause: Clause, values: np.ndarray) -> bool:
    return bool(np.where(clause.strict, values > 0, values >= 0).all())


def meets_throughout(clause: Clause, lower: np.ndarray, upper: np.ndarray) -> bool:
    """Whether all outputs between two finite vectors meet a clause."""
    by_end = np.hstack([clause.matrix.clip(min=0), clause.matrix.clip(max=0)])
    ends = _exact(np.concatenate([lower, upper])[:, None])
    return _are_met(clause, _conditions(Clause(by_end, clause.offset, clause.strict), ends)[:, 0])


@dataclass(frozen=True)
class _Cell:
    """Vertices in homogeneous coordinates, each with the bit set of the facets that it lies on."""

    points: np.ndarray
    masks: list[int]
    facets: int

    @classmethod
    def cube(cls, dimension: int) -> "_Cell":
        sides = (np.arange(1 << dimension)[:, None] >> np.arange(dimension)) & 1
        corners, _ = _exact(np.column_stack([2.0 * sides - 1, np.ones(len(sides))]))
        return cls(
            corners, (1 << (2 * np.arange(dimension) + sides)).sum(1).tolist(), 2 * dimension
        )

    @property
    def centre(self) -> np.ndarray:
        """The mean vertex, in fractions, followed by a 1."""
        return np.array([[Fraction(x, point[-1]) for x in point] for point in self.points]).mean(0)

    def halves(self, values: np.ndarray) -> Iterator["_Cell"]:
        """The parts where a form with these values at the vertices is at least and at most 0."""
        dimension, bit = self.points.shape[1] - 1, 1 << self.facets
        shared = [(self.points[i], self.masks[i] | bit) for i in np.flatnonzero(values == 0)]
        for a in np.flatnonzero(values > 0):
            for b in np.flatnonzero(values < 0):
                edge = self.masks[a] & self.masks[b]
                if (
                    edge.bit_count() >= dimension - 1
                    and sum(edge & m == edge for m in self.masks) == 2
                ):
                    point = values[a] * self.points[b] - values[b] * self.points[a]
                    shared.append((point // math.gcd(*point), edge | bit))
        for side in (values > 0, values < 0):
            points, masks = zip(
                *shared, *((self.points[i], self.masks[i]) for i in np.flatnonzero(side))
            )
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


class _Linear:
    """A linear node as one sparse integer matrix for each input."""

    def __init__(self, net: Network, node: Node, budget: Budget) -> None:
        assert isinstance(node.op, ops.Linear)
        self.parts = []
        for position, source in enumerate(node.inputs):
            count = net.nodes[source].size
            inputs = [torch.zeros(count, *net.nodes[i].shape).double() for i in node.inputs]
            flat(inputs[position]).fill_diagonal_(1)
            matrix = flat(node.op.linear(*inputs)).T.numpy()
            rows, columns = np.nonzero(matrix)
            budget.shifted(-(_SECONDS_A_WEIGHT * len(rows))).check()
            self.parts.append(
                (*np.unique(rows, return_index=True), columns, *_exact(matrix[rows, columns]))
            )
        bias = node.op.bias
        self.bias = _exact(
            np.zeros(node.size) if bias is None else bias.expand(node.shape).flatten().numpy()
        )

    def __call__(self, inputs: list[Exact]) -> Exact:
        terms = [_constants(self.bias, inputs[0][0])]
        for (forms, below), (rows, starts, columns, weights, scale) in zip(inputs, self.parts):
            result = np.zeros_like(terms[0][0])
            if len(rows):
                result[rows] = np.add.reduceat(weights[:, None] * forms[columns], starts)
            terms.append((result, below * scale))
        return _sum(terms)


class _Switch:
    """A switching node: the forms whose signs matter, and its output once they are settled."""

    def __init__(self, node: Node) -> None:
        self.op = node.op
        if isinstance(self.op, ops.Piecewise):
            self.breaks, self.slopes, self.offsets = (
                _exact(t.numpy()) for t in self.op.tables(node.shape)
            )

    def tests(self, x: Exact) -> np.ndarray:
        """As (rivals, units, terms): each unit less each breakpoint, or each pair of candidates."""
        if isinstance(self.op, ops.Max):
            candidates = self.op.sign * x[0][self.op.candidates.numpy()]
            later, earlier = np.tril_indices(len(candidates), -1)
            return candidates[later] - candidates[earlier]
        breaks, scale = _constants(self.breaks, x[0])
        return _sum([x, (-breaks, scale)])[0]

    def output(self, x: Exact, positive: np.ndarray) -> Exact:
        units = np.arange(positive.shape[1])
        if isinstance(self.op, ops.Max):
            winners = np.zeros(len(units), dtype=int)
            for later in range(1, len(self.op.index)):
                winners[positive[later * (later - 1) // 2 + winners, units]] = later
            return x[0][self.op.candidates.numpy()[winners, units]], x[1]
        piece = positive.sum(0)
        offsets = _constants((self.offsets[0][piece, units], self.offsets[1]), x[0])
        return _sum([(self.slopes[0][piece, units, None] * x[0], self.slopes[1] * x[1]), offsets])


class ExactNetwork:
    """A network on a domain. A cell is given by ``planes``: forms of the unit coordinates."""

    def __init__(self, net: Network, domain: Domain | None, budget: Budget) -> None:
        self.net, self.domain, self.budget = net, domain, budget
        self._steps: dict[int, _Linear | _Switch] = {}

    def outputs_at(self, point: np.ndarray) -> np.ndarray:
        """The outputs at one input, each rounded only once."""
        numbers, below = self._at(point)
        return _rounded(numbers[:, 0], below)

    def meets_at(self, clauses: Sequence[Clause], point: np.ndarray) -> bool:
        outputs = self._at(point)
        return any(_are_met(clause, _conditions(clause, outputs)[:, 0]) for clause in clauses)

    def slopes(self, planes: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The matrix and the centre of each linear piece of a cell, in the domain's coordinates."""
        assert self.domain is not None
        for cell, (forms, below) in self._pieces(planes):
            yield _rounded(forms[:, :-1], below) / self.domain.half, self._coordinates(cell.centre)

    def inputs_meeting(self, clauses: Sequence[Clause], planes: np.ndarray) -> Iterator[np.ndarray]:
        """Rounded inputs of a cell whose outputs meet a clause, a few from each piece."""
        assert self.domain is not None
        for cell, outputs in self._pieces(planes):
            for clause in clauses:
                forms = _conditions(clause, outputs)
                # A strict row holds somewhere on the closed part only if it does at its centre.
                if (part := cell.where(forms)) and _are_met(clause, forms @ part.centre):
                    corners = [[Fraction(x, point[-1]) for x in point] for point in part.points]
                    for unit in (part.centre, *np.array(corners)):
                        if _are_met(clause, forms @ unit):
                            yield self.domain.points(self._coordinates(unit))

    def _coordinates(self, unit: np.ndarray) -> np.ndarray:
        assert self.domain is not None
        ends = zip(map(Fraction, self.domain.low), map(Fraction, self.domain.high), unit)
        return np.array([float((low * (1 - u) + high * (1 + u)) / 2) for low, high, u in ends])

    def _at(self, point: np.ndarray) -> Exact:
        return next(self._walk(_Cell.cube(0), _exact(point[:, None])))[1]

    def _pieces(self, planes: np.ndarray) -> Iterator[tuple[_Cell, Exact]]:
        assert self.domain is not None
        (low, high), scale = _exact(np.stack([self.domain.low, self.domain.high]))
        coordinates = np.column_stack([np.diag(high - low), high + low])
        directions, below = _exact(self.domain.directions.T)
        moves = directions @ coordinates, 2 * scale * below
        inputs = _sum([moves, _constants(_exact(self.domain.origin), coordinates)])
        if cell := _Cell.cube(self.domain.dimension).where(_exact(planes)[0]):
            yield from self._walk(cell, inputs)

    def _walk(self, start: _Cell, inputs: Exact) -> Iterator[tuple[_Cell, Exact]]:
        net, pending = self.net, [(start, 1, {0: inputs})]
        while pending:
            self.budget.check()
            cell, index, live = pending.pop()
            if index == len(net.nodes):
                yield cell, live[index - 1]
                continue
            node = net.nodes[index]
            if index not in self._steps:
                is_linear = isinstance(node.op, ops.Linear)
                self._steps[index] = _Linear(net, node, self.budget) if is_linear else _Switch(node)
            step, read = self._steps[index], [live[source] for source in node.inputs]
            kept = {t: value for t, value in live.items() if net.consumers[t][-1] > index}
            if isinstance(step, _Linear):
                pending.append((cell, index + 1, kept | {index: step(read)}))
                continue
            for part, positive in _settle(cell, step.tests(read[0]), self.budget):
                pending.append((part, index + 1, kept | {index: step.output(read[0], positive)}))


def _settle(cell: _Cell, tests: np.ndarray, budget: Budget) -> Iterator[tuple[_Cell, np.ndarray]]:
    """Cut a cell until no test changes sign on a part, and say which are positive on each."""
    forms = tests.reshape(-1, tests.shape[-1])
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
            yield cell, positive.reshape(tests.shape[:2])
