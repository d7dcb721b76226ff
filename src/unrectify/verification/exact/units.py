"""What the exact search knows of a nonlinear unit: its range, its relaxation and its pieces."""

import itertools
import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction

from unrectify.graph import ops
from unrectify.graph.network import Node
from unrectify.graph.node import Unit
from unrectify.propagation.walkers import Rules
from unrectify.verification.exact.forms import Forms
from unrectify.verification.exact.simplex import Form, Inequality

Piece = tuple[Inequality, ...]
_Corner = tuple[Fraction, Fraction]


@dataclass(frozen=True)
class Graph:
    """The graph of a unit's function. ``relaxation`` holds on it, and the ``pieces`` make it up.

    No two pieces overlap, so no input is visited twice. A smooth unit has none.
    """

    relaxation: list[Inequality] = field(default_factory=list)
    pieces: list[Piece] = field(default_factory=list)

    def contains(self, point: Mapping[Hashable, Fraction]) -> bool:
        return any(all(side.holds_at(point) for side in piece) for piece in self.pieces)


def finite(value: float) -> Fraction | None:
    return Fraction(value) if math.isfinite(value) else None


def _equal(one: Form, other: Form) -> Piece:
    return Inequality(one - other), Inequality(other - one)


def _output(node: Node, position: int) -> Form:
    return Form({Unit(node.index, position): Fraction(1)})


def _lines(
    op: ops.Piecewise, node: Node, position: int, forms: Forms
) -> Iterator[tuple[Fraction, Fraction, Fraction | None, Fraction | None]]:
    """The slope, the offset and the two ends of each piece that a unit may be on."""
    breaks, slopes, offsets = (table[:, position].tolist() for table in op.tables(node.shape))
    first, last = (int(numbers[position]) for numbers in forms.pieces(op, node))
    lower, upper = (float(ends[position]) for ends in forms.bounds(node))
    ends = itertools.pairwise(map(finite, [lower, *breaks[first:last], upper]))
    for number, (start, end) in enumerate(ends, first):
        yield Fraction(slopes[number]), Fraction(offsets[number]), start, end


def _corners(op: ops.Piecewise, node: Node, position: int, forms: Forms) -> list[_Corner]:
    """The ends of all pieces, or none if the unit's range is unbounded."""
    ends = [(z, a, b) for a, b, *own in _lines(op, node, position, forms) for z in own]
    corners = [(z, slope * z + offset) for z, slope, offset in ends if z is not None]
    return corners if len(corners) == len(ends) else []


def _piecewise(op: ops.Piecewise, node: Node, position: int, forms: Forms) -> Graph:
    z, h = forms.of(Unit(node.inputs[0], position)), _output(node, position)
    lines, graph = list(_lines(op, node, position, forms)), Graph()
    for number, (slope, offset, start, end) in enumerate(lines):
        sides = _equal(h, z.mapped(slope, offset))
        if number and start is not None:
            sides += (Inequality(z.mapped(1, -start), strict=True),)
        if number < len(lines) - 1 and end is not None:
            sides += (Inequality(z.mapped(-1, end)),)
        graph.pieces.append(sides)
    if op.is_relu and not _corners(op, node, position, forms):
        graph.relaxation.append(Inequality(h - z))
    for sign in (1, -1):
        corners = [(x, sign * y) for x, y in _corners(op, node, position, forms)]
        for slope, offset in _lines_below(corners):
            graph.relaxation.append(Inequality(h.mapped(sign) - z.mapped(slope, offset)))
    return graph


def _lines_below(corners: list[_Corner]) -> Iterator[tuple[Fraction, Fraction]]:
    """The slope and the offset of each edge of the corners' lower convex hull."""
    if not corners:
        return
    x, y = min(corners)
    while later := [((b - y) / (a - x), -a, b) for a, b in corners if a > x]:
        slope, negated, height = min(later)
        yield slope, y - slope * x
        x, y = -negated, height


def _max(op: ops.Max, node: Node, position: int, forms: Forms) -> Graph:
    places = dict.fromkeys(op.candidates[:, position].tolist())
    values = [forms.of(Unit(node.inputs[0], place)).mapped(op.sign) for place in places]
    h = _output(node, position).mapped(op.sign)
    pieces = [
        (Inequality(own - h), *(Inequality(own - rival, strict=True) for rival in values[:number]))
        for number, own in enumerate(values)
    ]
    return Graph([Inequality(h - own) for own in values], pieces)


def _piecewise_range(op: ops.Piecewise, node: Node, position: int, forms: Forms) -> tuple:
    """An end is None where an unbounded piece leads that way."""
    values, endless = [], set()
    for slope, offset, *ends in _lines(op, node, position, forms):
        for side, z in zip((-1, 1), ends):
            if z is None and slope:
                endless.add(side * slope > 0)
            else:
                values.append(slope * (z or 0) + offset)
    return None if False in endless else min(values), None if True in endless else max(values)


def _ends(ends: tuple, position: int) -> tuple[Fraction | None, ...]:
    return tuple(finite(float(end.flatten()[position])) for end in ends)


# Both take a node, a flat position in it, and the forms of the part.
graph_of = Rules[Graph](
    "exact pieces",
    {ops.Piecewise: _piecewise, ops.Max: _max, ops.Smooth | ops.Product: lambda *_: Graph()},
)
range_of = Rules[tuple](
    "exact ranges",
    {
        ops.Piecewise: _piecewise_range,
        ops.Max: lambda op, n, at, f: _ends(tuple(map(op, f.ranges[n.inputs[0]])), at),
        ops.Smooth: lambda op, n, at, f: _ends(op.value_range(*f.ranges[n.inputs[0]]), at),
        ops.Product: lambda op, n, at, f: _ends(op.value_range(*map(f.ranges.get, n.inputs)), at),
    },
)
