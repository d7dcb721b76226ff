"""Whether some outputs reach their levels together on a part of the domain, without rounding.

The conditions are stated in the units that they read. While the linear program has a solution,
those units are relaxed in terms of earlier ones, and then split into their pieces. So the work
depends on the units that matter, and not on the size of the network or the number of inputs.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np

from unrectify.domains.domain import Domain, Polytope
from unrectify.graph import ops
from unrectify.graph.network import Network
from unrectify.graph.node import Unit
from unrectify.propagation.intervals import input_ranges, may_be_undefined
from unrectify.search.halving import box_around
from unrectify.search.problem import Part
from unrectify.support.budget import Budget
from unrectify.verification.exact.forms import Forms, Weights
from unrectify.verification.exact.simplex import Form, Inequality, Simplex
from unrectify.verification.exact.units import Graph, Piece, graph_of, range_of


class Level(NamedTuple):
    """An output is at least ``value``, or above it if ``strict``."""

    output: int
    value: float
    strict: bool


class SmoothUnitError(Exception):
    """The answer depends on a unit whose values are not rational, or may not exist."""


class ExactSearch:
    def __init__(self, net: Network, domain: Domain) -> None:
        self.net, self.domain, self.weights = net, domain, Weights(net)

    def points(self, part: Part, levels: Iterable[Level], budget: Budget) -> Iterator[np.ndarray]:
        """A few inputs of the part that reach all levels, or none if there are none.

        They are rounded to float64 after they have been found.
        """
        low = high = [None] * self.domain.dimension
        box = None  # An unbounded domain has no parts.
        if self.domain.is_bounded:
            low, high = (self._coordinates(ends) for ends in (part.low, part.high))
            box = box_around(self.domain, part.low, part.high)
        if may_be_undefined(self.net, ranges := input_ranges(self.net, box)):
            raise SmoothUnitError
        forms = Forms(self.weights, self.domain, ranges, part.sides, budget)
        program = _Program(forms, low, high)
        last = len(self.net.nodes) - 1
        for output, value, strict in levels:
            form = forms.of(Unit(last, output)).mapped(1, -Fraction(value))
            program.require(Inequality(form, strict))
        if program.simplex.solve(program.required) is None:
            return  # The units' ranges settle it, without the forms of the part's sides.
        for inequality in (*self._rows, *self._sides(part, forms)):
            program.require(inequality)
        for point in program.solutions():
            coordinates = [float(point[Unit(0, axis)]) for axis in range(len(low))]
            yield self.domain.moved_inside(self.domain.points([coordinates]))[0]

    def _coordinates(self, unit: np.ndarray) -> list[Any]:
        ends = zip(*(map(Fraction, x.tolist()) for x in (self.domain.low, self.domain.high, unit)))
        return [(low * (1 - u) + high * (1 + u)) / 2 for low, high, u in ends]

    @cached_property
    def _rows(self) -> list[Inequality]:
        """A polytope's own rows. The cuts of its first cell are rounded outwards."""
        if not isinstance(self.domain, Polytope):
            return []
        found = []
        for row, limit in zip(self.domain.A, self.domain.b.tolist()):
            axes = np.flatnonzero(row).tolist()
            terms: dict = {Unit(0, axis): -Fraction(row[axis]) for axis in axes}
            found.append(Inequality(Form(terms, Fraction(limit))))
        return found

    def _sides(self, part: Part, forms: Forms) -> Iterator[Inequality]:
        for (index, position, number), side in part.sides.items():
            node = self.net.nodes[index]
            breaks = cast(ops.Piecewise, node.op).tables(node.shape)[0]
            z = forms.of(Unit(node.inputs[0], position))
            yield Inequality(z.mapped(side, -side * Fraction(float(breaks[number, position]))))


class _Program:
    """Inequalities on the coordinates and on units, each of which must lie on its graph."""

    def __init__(self, forms: Forms, low: list[Any], high: list[Any]) -> None:
        self.forms, self.nodes, self.simplex = forms, forms.net.nodes, Simplex(forms.budget)
        self.required: list[Inequality] = []
        self.graphs: dict[Unit, Graph] = {}
        self.unrelaxed: list[Unit] = []
        self.corners: list[dict[Hashable, Fraction]] = [
            {Unit(0, axis): end or Fraction(0) for axis, end in enumerate(ends)}
            for ends in (high, low)
        ]
        for axis, ends in enumerate(zip(low, high)):
            self.simplex.declare(Unit(0, axis), *ends)

    def require(self, inequality: Inequality) -> None:
        self._declare(inequality)
        self.required.append(inequality)

    def solutions(self) -> Iterator[Mapping[Hashable, Fraction]]:
        """Depth first over the pieces. Only one cell is asked for several points."""
        pending: list[Piece] = [()]
        is_unknown = False
        while pending:
            assumed = pending.pop()
            if (point := self._relaxed_solution(assumed)) is None:
                continue
            if not (strays := self._strays(point)):
                yield point
                yield from self._other_solutions(assumed)
                return
            if splittable := [unit for unit in strays if self.graphs[unit].pieces]:
                pending += [assumed + piece for piece in self.graphs[min(splittable)].pieces]
            else:
                is_unknown = True
        if is_unknown:
            raise SmoothUnitError

    def _relaxed_solution(self, assumed: Piece) -> Mapping[Hashable, Fraction] | None:
        while (point := self.simplex.solve([*self.required, *assumed])) is not None:
            if not self.unrelaxed:
                break
            units, self.unrelaxed = self.unrelaxed, []
            for unit in units:
                graph = graph_of(self.nodes[unit.node], unit.position, self.forms)
                self.graphs[unit] = graph
                self.required += graph.relaxation
                for inequalities in (graph.relaxation, *graph.pieces):
                    for inequality in inequalities:
                        self._declare(inequality)
        return point

    def _other_solutions(self, assumed: Piece) -> Iterator[Mapping[Hashable, Fraction]]:
        """One that starts from another corner may be a point that float64 can hold."""
        for corner in self.corners:
            self.simplex.suggest(corner)
            if (point := self._relaxed_solution(assumed)) is not None and not self._strays(point):
                yield point

    def _strays(self, point: Mapping[Hashable, Fraction]) -> list[Unit]:
        return [unit for unit, graph in self.graphs.items() if not graph.contains(point)]

    def _declare(self, inequality: Inequality) -> None:
        for unit in cast(Iterable[Unit], inequality.form.terms):
            if unit not in self.simplex.order:
                ends = range_of(self.nodes[unit.node], unit.position, self.forms)
                self.simplex.declare(unit, *ends)
                self.unrelaxed.append(unit)
