"""Regions in exact arithmetic, for where floating point cannot tell whether a unit cuts.

Every float is an integer over a power of two, so all of this is done in Python's integers.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from unrectify.graph import ops
from unrectify.graph.domains import Domain
from unrectify.graph.network import Network, Node
from unrectify.graph.ops import flat
from unrectify.graph.spectra import TINY
from unrectify.support.deadline import Deadline

MAX_UNITS = 2500
_SECONDS_A_WEIGHT = 2e-6

# Integers and their common denominator. A tensor has a row for each unit: an affine form.
Exact = tuple[np.ndarray, int]


def _exact(values: np.ndarray) -> Exact:
    ratios = [value.as_integer_ratio() for value in np.ravel(values).tolist()]
    common = max((denominator for _, denominator in ratios), default=1)
    numbers = np.array([n * (common // d) for n, d in ratios], dtype=object)
    return numbers.reshape(np.shape(values)), common


def _rounded(numbers: np.ndarray, below: int) -> np.ndarray:
    """As floats, none of which underflows to zero or raises an error by overflowing."""
    is_huge = np.abs(numbers) > below << 1000
    values = (np.where(is_huge, 0, numbers) / below).astype(float)
    values[(numbers != 0) & (np.abs(values) < TINY)] = TINY
    return np.where(is_huge, math.inf, values)


def _sum(terms: list[Exact]) -> Exact:
    common = max(denominator for _, denominator in terms)
    return sum(numbers * (common // denominator) for numbers, denominator in terms), common  # type: ignore[return-value]


@dataclass(frozen=True)
class _Cell:
    """Vertices in homogeneous coordinates, each with the bit set of the facets that it lies on."""

    points: np.ndarray
    masks: list[int]
    facets: int

    def halves(self, values: np.ndarray) -> Iterator["_Cell"]:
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


class _Linear:
    """A linear node as one sparse integer matrix for each input."""

    def __init__(self, net: Network, node: Node, terms: int, deadline: Deadline) -> None:
        assert isinstance(node.op, ops.Linear)
        self.parts, self.shape = [], (node.size, terms)
        for position, source in enumerate(node.inputs):
            count = net.nodes[source].size
            inputs = [torch.zeros(count, *net.nodes[i].shape).double() for i in node.inputs]
            flat(inputs[position]).fill_diagonal_(1)
            matrix = flat(node.op.linear(*inputs)).T.numpy()
            rows, columns = np.nonzero(matrix)
            Deadline(deadline.moment - _SECONDS_A_WEIGHT * len(rows)).check()
            self.parts.append(
                (*np.unique(rows, return_index=True), columns, *_exact(matrix[rows, columns]))
            )
        bias = np.zeros(self.shape)
        if node.op.bias is not None:
            bias[:, -1] = node.op.bias.expand(node.shape).flatten()
        self.bias = _exact(bias)

    def __call__(self, inputs: list[Exact]) -> Exact:
        terms = [self.bias]
        for (forms, below), (rows, starts, columns, weights, scale) in zip(inputs, self.parts):
            result = np.zeros(self.shape, dtype=object)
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

    def _constants(self, table: Exact, like: np.ndarray) -> Exact:
        forms = np.zeros((*table[0].shape, like.shape[-1]), dtype=object)
        forms[..., -1] = table[0]
        return forms, table[1]

    def tests(self, x: Exact) -> np.ndarray:
        """As (rivals, units, terms): each unit less each breakpoint, or each pair of candidates."""
        if isinstance(self.op, ops.Max):
            candidates = self.op.sign * x[0][self.op.candidates.numpy()]
            later, earlier = np.tril_indices(len(candidates), -1)
            return candidates[later] - candidates[earlier]
        breaks, scale = self._constants(self.breaks, x[0])
        return _sum([x, (-breaks, scale)])[0]

    def output(self, x: Exact, positive: np.ndarray) -> Exact:
        units = np.arange(positive.shape[1])
        if isinstance(self.op, ops.Max):
            winners = np.zeros(len(units), dtype=int)
            for later in range(1, len(self.op.index)):
                winners[positive[later * (later - 1) // 2 + winners, units]] = later
            return x[0][self.op.candidates.numpy()[winners, units]], x[1]
        piece = positive.sum(0)
        offsets = self._constants((self.offsets[0][piece, units], self.offsets[1]), x[0])
        return _sum([(self.slopes[0][piece, units, None] * x[0], self.slopes[1] * x[1]), offsets])


def exact_pieces(
    net: Network, domain: Domain, deadline: Deadline
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The matrix and a centre of each piece of a cover of the domain, each rounded only once."""
    dimension = domain.dimension
    sides = (np.arange(1 << dimension)[:, None] >> np.arange(dimension)) & 1
    corners, _ = _exact(
        np.column_stack([np.where(sides, domain.high, domain.low), np.ones(len(sides))])
    )
    masks = (1 << (2 * np.arange(dimension) + sides)).sum(1).tolist()
    steps: dict[int, _Linear | _Switch] = {}
    start = _exact(np.column_stack([domain.directions.T, domain.origin]))
    pending = [(_Cell(corners, masks, 2 * dimension), 1, {0: start})]
    while pending:
        deadline.check()
        cell, index, live = pending.pop()
        if index == len(net.nodes):
            forms, below = live[index - 1]
            centre = (cell.points[:, :-1] / cell.points[:, -1:]).astype(float).mean(0)
            yield _rounded(forms[:, :-1], below), centre
            continue
        node = net.nodes[index]
        if index not in steps:
            steps[index] = (
                _Linear(net, node, dimension + 1, deadline)
                if isinstance(node.op, ops.Linear)
                else _Switch(node)
            )
        step, inputs = steps[index], [live[source] for source in node.inputs]
        kept = {t: value for t, value in live.items() if net.consumers[t][-1] > index}
        if isinstance(step, _Linear):
            pending.append((cell, index + 1, kept | {index: step(inputs)}))
            continue
        for part, positive in _settle(cell, step.tests(inputs[0]), deadline):
            pending.append((part, index + 1, kept | {index: step.output(inputs[0], positive)}))


def _settle(
    cell: _Cell, tests: np.ndarray, deadline: Deadline
) -> Iterator[tuple[_Cell, np.ndarray]]:
    """Cut a cell until no test changes sign on a part, and say which are positive on each."""
    forms = tests.reshape(-1, tests.shape[-1])
    pending = [(cell, np.arange(len(forms)), np.zeros(len(forms), dtype=bool))]
    while pending:
        deadline.check()
        cell, unsettled, positive = pending.pop()
        values, positive = forms[unsettled] @ cell.points.T, positive.copy()
        positive[unsettled] = (values > 0).any(1)
        (cutting,) = np.nonzero(positive[unsettled] & (values < 0).any(1))
        if len(cutting):
            halves = cell.halves(values[cutting[len(cutting) // 2]])
            pending += [(half, unsettled[cutting], positive) for half in halves]
        else:
            yield cell, positive.reshape(tests.shape[:2])
