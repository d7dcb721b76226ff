"""The rows of a clause, restated on the values that enter the network's output activation.

An increasing curve or a softmax keeps the order of its inputs, so most conditions behind one are
linear before it. A piecewise-linear network can then be decided exactly.
"""

import math
from dataclasses import dataclass
from fractions import Fraction

from unrectify.graph.decisions import tails
from unrectify.graph.decisions.pullback import INVERSE_ERROR, INVERSES
from unrectify.graph.decisions.tails import Line, Share, Trail
from unrectify.graph.network import Network
from unrectify.graph.node import Unit

_Interval = tuple[Fraction, Fraction]
# The curves that float64 knows the ends of, and that never reach those ends.
_OPEN_RANGES = ("sigmoid", "tanh", "erf", "softsign", "softplus", "exp")
# The one level of each curve whose inverse is known exactly. It is 0.
_AT_ZERO = {"sigmoid": 0.5, "exp": 1, "tanh": 0, "erf": 0, "atan": 0, "softsign": 0}


@dataclass(frozen=True)
class Row:
    """The sum of ``terms`` and ``offset`` is at least 0, or above it if ``strict``.

    A row with ``slack`` stands for a condition whose threshold is not a float. The condition can
    only be met where the row is, and is sure to be met where the sum exceeds the slack.
    """

    terms: tuple[tuple[Unit, float], ...]
    offset: float
    strict: bool = False
    slack: float = 0.0


@dataclass(frozen=True)
class _Term:
    """``line`` of the ``activation`` of a ``unit``."""

    line: Line
    activation: Share | str
    unit: Unit


def before_activation(net: Network, tail: set[int], row: Row) -> Row:
    """The same condition without the ``tail``, where it is linear there. Otherwise the row."""
    if not tail or not 1 <= len(row.terms) <= 2:
        return row
    first, *rest = (_term(net, tail, *term) for term in row.terms)
    try:
        if first and not rest:
            return _threshold(first, row) or row
        if first and rest[0] and first.activation == rest[0].activation:
            return _comparison(first, rest[0], row) or row
    except OverflowError:  # The threshold is beyond what float64 holds.
        pass
    return row


def through_tail(
    net: Network, tail: set[int], output: int
) -> tuple[Line, Share | str, Unit] | None:
    """An output as a line of an activation of a unit. A logarithm may be undefined, and stays."""
    trail: Trail
    trail, (line, *steps) = tails.follow_one(net.nodes, output, lambda node: node.index in tail)
    if not steps or trail.source is None or not line.slope or steps[0] == "log":
        return None
    assert not isinstance(steps[0], Line)
    return line, steps[0], Unit(trail.source, int(trail.positions[0]))


def _term(net: Network, tail: set[int], output: Unit, factor: float) -> _Term | None:
    if not output.node or not (found := through_tail(net, tail, output.position)):
        return None
    return _Term(Line(Fraction(factor)).after(found[0]), *found[1:])


def _threshold(term: _Term, row: Row) -> Row | None:
    sign = 1 if term.line.slope > 0 else -1
    level = -(term.line.offset + Fraction(row.offset)) / term.line.slope
    curve, terms = term.activation, [(term.unit, 1)]
    if isinstance(curve, Share):
        length, stride = tails.group_layout(curve.node, curve.op)
        if length > 1 and not (level < 0 if curve.op.log else 0 < level < 1):
            return _constant((level <= 0 and not curve.op.log) == (sign > 0))
        if length != 2 or curve.op.log:
            return None
        # Of two shares, each is the sigmoid of its own lead.
        step = stride if term.unit.position == curve.group else -stride
        curve, terms = "sigmoid", [*terms, (Unit(term.unit.node, term.unit.position + step), -1)]
    least, most, _ = INVERSES[curve]
    if curve in _OPEN_RANGES and not least < level < most:
        return _constant((level <= least) == (sign > 0))
    return _beyond(terms, sign, _inverse(curve, level), row.strict)


def _comparison(one: _Term, other: _Term, row: Row) -> Row | None:
    if one.unit == other.unit:
        line = Line(one.line.slope + other.line.slope, one.line.offset + other.line.offset)
        return _threshold(_Term(line, one.activation, one.unit), row) if line.slope else None
    sign, terms = 1 if one.line.slope > 0 else -1, [(one.unit, 1), (other.unit, -1)]
    ratio = -other.line.slope / one.line.slope
    level = -(one.line.offset + other.line.offset + Fraction(row.offset)) / one.line.slope
    softmax = one.activation.op if isinstance(one.activation, Share) else None
    if ratio == 1 and (not level or (softmax and softmax.log)):
        return _beyond(terms, sign, (level, level), row.strict)
    if ratio > 0 and not level and softmax and not softmax.log:
        return _beyond(terms, sign, _inverse("exp", ratio), row.strict)
    return None


def _inverse(curve: str, level: Fraction) -> _Interval | None:
    """Proven bounds on where a curve has this level."""
    if level == _AT_ZERO.get(curve):
        return Fraction(0), Fraction(0)
    least, most, inverse = INVERSES[curve]
    low, high = (level + lean * INVERSE_ERROR * abs(level) for lean in (-1, 1))
    if not (least < low and high < most and abs(level) > 1 / tails.LARGEST):
        return None
    low, high = Fraction(inverse(low)), Fraction(inverse(high))
    return low - INVERSE_ERROR * abs(low), high + INVERSE_ERROR * abs(high)


def _beyond(
    terms: list[tuple[Unit, int]], sign: int, level: _Interval | None, strict: bool
) -> Row | None:
    """The sum of the terms is above a level, or with a negative sign below it."""
    if level is None:
        return None
    signed = tuple((unit, float(sign * factor)) for unit, factor in terms)
    least, most = sorted(-sign * end for end in level)
    if least == most == float(most):
        return Row(signed, float(most), strict)
    offset = math.nextafter(float(most), math.inf)
    return Row(signed, offset, slack=math.nextafter(float(Fraction(offset) - least), math.inf))


def _constant(is_met: bool) -> Row:
    return Row((), 1.0 if is_met else -1.0)
