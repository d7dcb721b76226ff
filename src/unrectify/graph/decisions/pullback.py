"""Stating a decision on the values that enter a network's tail."""

import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction

import numpy as np
import scipy

from unrectify.graph.decisions import tails
from unrectify.graph.decisions.decision import Decision
from unrectify.graph.decisions.tails import Line, Share, Step, Steps, Trail
from unrectify.graph.node import Node

# An inverse is exact for an argument, and to within a result, that are off by at most this share.
INVERSE_ERROR = Fraction(1, 2**48)


def _logit(p: Fraction) -> float:
    return _log(p / (1 - p))


def _log(x: Fraction) -> float:
    """Keeps every digit near 1, where the logarithm vanishes."""
    return math.log1p(x - 1) if 0.5 < x < 2 else math.log(x)


# For each increasing curve, the ends of its open range, and its inverse.
INVERSES: dict[str, tuple[float, float, Callable[[Fraction], float]]] = {
    "sigmoid": (0, 1, _logit),
    "tanh": (-1, 1, lambda y: _logit((1 + y) / 2) / 2),
    "erf": (-1, 1, lambda y: float(scipy.special.erfinv(float(y)))),
    "atan": (-math.pi / 2, math.pi / 2, math.tan),
    "softsign": (-1, 1, lambda y: float(y / (1 - abs(y)))),
    "softplus": (0, math.inf, lambda y: y + math.log(-math.expm1(-y))),
    "exp": (0, math.inf, _log),
    "log": (-700, 700, math.exp),  # Further out, exp nears the ends of float64.
}


def pulled_back(
    nodes: Sequence[Node], decision: Decision | None, starts: Mapping[int, int], lean: int = 0
) -> Decision | None:
    """The same rule on other outputs, or None if it cannot be stated there.

    ``starts`` has the nodes that the tail reads, each with its first place among the new outputs.
    A new threshold is rounded. A ``lean`` of 1 and of -1 puts it on either side of the true one.
    """
    if decision is None:
        return None

    def passes(node: Node) -> bool:
        return node.index not in starts

    if decision.threshold is None:
        ranked = _ranked(decision, list(tails.trails(nodes, decision.outputs, passes)), starts)
        if ranked or decision.count > 2:
            return ranked
    found, ways = zip(*(tails.follow_one(nodes, output, passes) for output in decision.outputs))
    if decision.threshold is not None:
        lead = _difference(ways[0], (Line(Fraction(0), Fraction(decision.threshold)),))
    else:
        places = {(t.source, int(t.positions[0])) for t, w in zip(found, ways) if w[0].slope}
        lead = _difference(ways[1], ways[0]) if len(places) == 1 else None
    if lead is None:
        return None
    try:
        return _compared(decision, found[-1 if ways[-1][0].slope else 0], lead, starts, lean)
    except (OverflowError, ValueError):  # The threshold is beyond what float64 holds.
        return None


def _slope(steps: Sequence[Step]) -> int:
    """Whether the steps together increase (1), decrease (-1) or are constant (0)."""
    return math.prod((s.slope > 0) - (s.slope < 0) for s in steps if isinstance(s, Line))


def _turned(decision: Decision, slope: int) -> Decision:
    sign = decision.sign * slope
    return decision.replace(direction="largest" if sign > 0 else "smallest")


def _ranked(decision: Decision, found: list[Trail], starts: Mapping[int, int]) -> Decision | None:
    """Outputs keep their order, or reverse it, if all take the same strictly monotone steps."""
    steps, *others = {trail.steps() for trail in found}
    if others or steps is None or not _slope(steps):
        return None
    outputs = np.empty(decision.count, np.int64)
    for trail in found:
        assert trail.source is not None
        outputs[trail.members] = starts[trail.source] + trail.positions
    return _turned(decision, _slope(steps)).replace(outputs=tuple(outputs.tolist()))


def _difference(one: Steps, other: Steps) -> Steps | None:
    """The steps of one score minus another, where both are affine in the same value."""
    a, b = one[0], other[0]
    if a.slope and b.slope and one[1:] != other[1:]:
        return None
    return Line(a.slope - b.slope, a.offset - b.offset), *(one if a.slope else other)[1:]


def _compared(
    decision: Decision, trail: Trail, lead: Steps, starts: Mapping[int, int], lean: int
) -> Decision | None:
    """The decision between two classes, given the steps of the second's lead over the first."""
    if trail.source is None or not _slope(lead):
        return None
    level, output = Fraction(0), starts[trail.source] + int(trail.positions[0])
    decision = _turned(decision, _slope(lead))
    for place, step in enumerate(lead):
        if isinstance(step, Line):
            level = (level - step.offset) / step.slope
        elif isinstance(step, Share):
            # Of two shares, one is above a half just where its input is above the other's.
            length, stride = tails.group_layout(step.node, step.op)
            is_last = lead[place + 1 :] == (Line(),) and step.node.inputs[0] == trail.source
            if step.op.log or length != 2 or level != Fraction(1, 2) or not is_last:
                return None
            rival = output + (stride if trail.positions[0] == step.group else -stride)
            return decision.replace(outputs=(rival, output), threshold=None)
        else:
            least, most, inverse = INVERSES[step]
            nudge = lean * _slope(lead[place:]) * INVERSE_ERROR
            if not least < (level := level + nudge * abs(level)) < most:
                return None
            level = Fraction(inverse(level))
            level += nudge * abs(level)
    if abs(level) > tails.LARGEST:
        return None
    return decision.replace(outputs=(output,), threshold=float(level))
