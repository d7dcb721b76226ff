"""Unsafe clauses as a network of their own, with one output for each row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unrectify.domains.properties import Clause
from unrectify.graph import ops
from unrectify.graph.arrays import as_tensor
from unrectify.graph.draft import Draft, Value, derive
from unrectify.graph.network import Network
from unrectify.graph.node import Unit
from unrectify.graph.scores import tail_of
from unrectify.graph.selection import with_outputs
from unrectify.verification.rows import Row, before_activation


@dataclass(frozen=True, eq=False)
class Conditions:
    """``values`` computes the ``units`` that the ``rows`` read. A group has one clause's rows."""

    values: Network
    units: tuple[Unit, ...]
    rows: tuple[Row, ...]
    groups: tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, net: Network, clauses: Sequence[Clause]) -> "Conditions":
        if len(net.nodes) == 1:  # Its outputs need a node of their own, apart from the inputs.
            net = derive(net, lambda draft, values: [draft.scale(values[0])])
        tail, numbers, groups = tail_of(net), dict[Row, int](), []
        for clause in clauses:
            rows = [before_activation(net, tail, row) for row in _rows_of(net, clause)]
            if all(row.terms or _is_met(row.offset, row) for row in rows):
                kept = [row for row in rows if row.terms] or [Row((), 1.0)]
                groups.append(tuple({numbers.setdefault(row, len(numbers)): 0 for row in kept}))
        units = sorted({unit for row in numbers for unit, _ in row.terms}) or [Unit(0, 0)]
        return cls(
            values_of(net, units), tuple(units), tuple(numbers), tuple(dict.fromkeys(groups))
        )

    @cached_property
    def matrix(self) -> np.ndarray:
        columns = {unit: number for number, unit in enumerate(self.units)}
        matrix = np.zeros((len(self.rows), len(columns)))
        for number, row in enumerate(self.rows):
            for unit, factor in row.terms:
                matrix[number, columns[unit]] = factor
        return matrix

    @cached_property
    def net(self) -> Network:
        """Its outputs are the rows' sums."""
        return combined(self.values, self.matrix, np.array([row.offset for row in self.rows]))

    def on_values(self) -> list[Clause]:
        return self._clauses(self.matrix, [row.offset for row in self.rows])

    @cached_property
    def sufficient(self) -> list[Clause]:
        """Clauses on the sums. Where one of these is met, so is an unsafe clause."""
        return self._clauses(np.eye(len(self.rows)), [-row.slack for row in self.rows])

    def _clauses(self, matrix: np.ndarray, offsets: list[float]) -> list[Clause]:
        strict = np.array([row.strict or row.slack > 0 for row in self.rows])
        offset = np.array(offsets)
        return [Clause(matrix[rows], offset[rows], strict[rows]) for rows in map(list, self.groups)]


def values_of(net: Network, units: Sequence[Unit]) -> Network:
    """The network of some units, without the nodes that they do not depend on."""
    indices = sorted({unit.node for unit in units})
    starts = dict(zip(indices, np.cumsum([0] + [net.nodes[index].size for index in indices])))
    if indices != [len(net.nodes) - 1]:
        net = derive(net, lambda _, values: [values[index] for index in indices])
    chosen = [int(starts[node]) + position for node, position in units]
    return net if chosen == list(range(net.output_size)) else with_outputs(net, chosen)


def combined(net: Network, matrix: np.ndarray, offset: np.ndarray | None = None) -> Network:
    """The network of ``matrix @ y + offset``."""

    def outputs(draft: Draft, values: list[Value]) -> list[Value]:
        op = ops.Dense(as_tensor(matrix), bias=None if offset is None else as_tensor(offset))
        return [draft.node(op, draft.flatten(values[-1]), name="conditions")]

    return derive(net, outputs)


def _rows_of(net: Network, clause: Clause) -> Iterator[Row]:
    parts = [(len(net.nodes) - 1, clause.matrix), (0, clause.inputs)]
    for number, (offset, strict) in enumerate(zip(clause.offset.tolist(), clause.strict.tolist())):
        terms = [
            (Unit(node, position), float(matrix[number, position]))
            for node, matrix in parts
            if matrix is not None
            for position in np.flatnonzero(matrix[number]).tolist()
        ]
        yield Row(tuple(terms), offset, strict)


def _is_met(value: float, row: Row) -> bool:
    return value > 0 if row.strict else value >= 0
