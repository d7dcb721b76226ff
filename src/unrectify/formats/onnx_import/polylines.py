"""Pointwise piecewise-linear functions of one tensor, the same for every unit."""

import bisect
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unrectify.formats.onnx_import.registry import UnsupportedError
from unrectify.graph import ops
from unrectify.graph.arrays import as_tensor
from unrectify.graph.draft import Draft, Operand, Value
from unrectify.graph.network import Node

# torch's softplus returns x from here on, which is within 2.1e-9 of the curve.
_SOFTPLUS_THRESHOLD = 20
# Two branches count as meeting if only the rounding of float32 constants parts them. Exporters
# pass the constants of a float64 module through float32 too.
_MEETING = 2.0**-22
_LONGEST_SPELLING, _MOST_BREAKS = 64, 32


def jump() -> UnsupportedError:
    return UnsupportedError(
        "Sign, or Where or a comparison on the input, unless it spells a continuous activation"
    )


class Line(NamedTuple):
    slope: float
    offset: float

    def __call__(self, x: float) -> float:
        return self.slope * x + self.offset

    def after(self, inner: "Line") -> "Line":
        return Line(self.slope * inner.slope, self(inner.offset))


_IDENTITY = Line(1.0, 0.0)


class _Polyline(NamedTuple):
    """Line j holds above ``breaks[j - 1]`` and up to ``breaks[j]``."""

    breaks: list[float]
    lines: list[Line]

    def above(self, x: float) -> Line:
        return self.lines[bisect.bisect_right(self.breaks, x)]

    def plus(self, other: "_Polyline") -> "_Polyline":
        breaks = sorted({*self.breaks, *other.breaks})
        pairs = ((self.above(x), other.above(x)) for x in (-math.inf, *breaks))
        return _Polyline(breaks, [Line(a.slope + b.slope, a.offset + b.offset) for a, b in pairs])

    def after(self, inner: "_Polyline") -> "_Polyline":
        breaks, lines, ends = [], [], [-math.inf, *inner.breaks, math.inf]
        for line, (start, end) in zip(inner.lines, itertools.pairwise(ends)):
            if line.slope:
                cuts = sorted((at - line.offset) / line.slope for at in self.breaks)
                outer = _Polyline(cuts, self.lines if line.slope > 0 else self.lines[::-1])
            else:
                outer = _Polyline([], [self.above(line.offset)])
            starts = [start, *(cut for cut in outer.breaks if start < cut < end)]
            breaks += starts
            lines += [outer.above(x).after(line) for x in starts]
        return _Polyline(breaks[1:], lines)

    def operation(self) -> ops.Piecewise:
        slopes, offsets = zip(*self.lines)
        op = ops.Piecewise(as_tensor(self.breaks), as_tensor(slopes), as_tensor(offsets))
        return ops.Piecewise.relu() if op.is_relu else op


def _function_of(op: ops.Operation) -> _Polyline | None:
    """What a scale or a piecewise operation does, if it treats all units alike."""
    tables = {name: table.flatten() for name, table in op.constants().items()}
    if isinstance(op, ops.Scale) and all(len(table) == 1 for table in tables.values()):
        return _Polyline([], [Line(op.weight.item(), float(tables.get("bias", 0)))])
    if isinstance(op, ops.Piecewise) and all(t[0].numel() == 1 for t in op.constants().values()):
        lines = map(Line, tables["slopes"].tolist(), tables["offsets"].tolist())
        return _Polyline(tables["breaks"].tolist(), [*lines])
    return None


def unscaled(draft: Draft, x: Value) -> tuple[Value, Line]:
    """The earliest tensor of which x is one line, and that line."""
    node, line = draft.nodes[x.index], _IDENTITY
    while (step := _function_of(node.op)) and not step.breaks:
        node, line = draft.nodes[node.inputs[0]], line.after(step.lines[0])
    return draft.value(node.index), line


def _polyline(draft: Draft, x: Operand, root: Value) -> _Polyline | None:
    """x as a function of the root, if it is such a one."""
    if not isinstance(x, Value):
        is_uniform = len(np.unique(x)) == 1 and np.isfinite(x).all()
        return _Polyline([], [Line(0.0, float(x.flat[0]))]) if is_uniform else None
    body: list[Node] = []
    frontier = {x.index}
    while max(frontier) > root.index and len(body) < _LONGEST_SPELLING:
        body.append(draft.nodes[max(frontier)])
        frontier = (frontier - {body[-1].index}) | set(body[-1].inputs)
    if frontier != {root.index}:
        return None
    known = {root.index: _Polyline([], [_IDENTITY])}
    for node in reversed(body):
        first, *others = (known[source] for source in node.inputs)
        if isinstance(node.op, ops.Add) and node.op.bias is None:
            known[node.index] = first.plus(*others)
        elif (step := _function_of(node.op)) and len(step.breaks + first.breaks) <= _MOST_BREAKS:
            known[node.index] = step.after(first)
        else:
            return None
    return known[x.index]


def activation(
    draft: Draft, root: Value, thresholds: Sequence[float], operands: Sequence[Operand]
) -> Value | None:
    """One operation for the operands of some ``Branches``, if each is a polyline of the root.

    If they are, and do not meet, that is a jump.
    """
    parts = [_polyline(draft, x, root) for x in operands]
    below, identity = operands[0], _Polyline([], [_IDENTITY])
    if isinstance(below, Value) and _is_softplus(draft, below, root, thresholds[0]):
        is_plain = all(x is below or part == identity for x, part in zip(operands, parts))
        return below if is_plain else None
    if len(found := [part for part in parts if part]) < len(parts):
        return None
    breaks: list[float] = []
    lines = found[0].lines[:1]
    for number, (start, end) in enumerate(itertools.pairwise([-math.inf, *thresholds, math.inf])):
        part = found[2 * number]
        if number:
            left, tie, right = lines[-1], found[2 * number - 1].above(start), part.above(start)
            if tie not in (left, right) and not _is_near(tie(start), left(start), right(start)):
                raise jump()
            if (at := _crossing(left, right, start)) is not None:
                breaks, lines = [*breaks, at], [*lines, right]
        inner = [at for at in part.breaks if start < at < end]
        breaks, lines = breaks + inner, lines + [part.above(at) for at in inner]
    if any(a >= b for a, b in itertools.pairwise(breaks)):
        raise jump()
    if breaks:
        return draft.node(_Polyline(breaks, lines).operation(), root)
    return root if lines == [_IDENTITY] else draft.scale(root, *lines[0])


def _is_near(value: float, *others: float) -> bool:
    return any(math.isclose(value, other, rel_tol=_MEETING) for other in others)


def _crossing(left: Line, right: Line, at: float) -> float | None:
    """Where two lines cross, which may differ from ``at`` by rounding, or None if they are one.

    Moving a line to close the gap would change values far from the break, which may be tiny.
    """
    if left.slope == right.slope:
        if not _is_near(left.offset, right.offset):
            raise jump()
        return None
    gap = left(at) - right(at)
    crossing = at + gap / (right.slope - left.slope)
    values = left(at), left(crossing)  # Between these two, the other line takes over.
    if gap and abs(gap) > _MEETING * max(min(values), -max(values)):
        raise jump()
    return crossing


def _is_softplus(draft: Draft, branch: Value, root: Value, at: float) -> bool:
    """Whether the branch is softplus(beta * root) / beta, and has become the identity at ``at``."""
    curve, outer = unscaled(draft, branch)
    node = draft.nodes[curve.index]
    if not (isinstance(node.op, ops.Pointwise) and node.op.name == "softplus"):
        return False
    source, inner = unscaled(draft, draft.value(node.inputs[0]))
    return (
        (source, inner.offset, outer.offset) == (root, 0, 0)
        and _is_near(inner.slope * outer.slope, 1)
        and inner.slope > 0
        and inner.slope * at >= _SOFTPLUS_THRESHOLD * (1 - _MEETING)
    )


def sum_of_choices(nodes: Sequence[Node], end: Node) -> tuple[ops.Piecewise, int] | None:
    """One operation and its input, if ``end`` adds two choices on one tensor.

    Older exporters spell Softshrink so. Apart, each would add its slope to a Lipschitz bound.
    """
    if not isinstance(end.op, ops.Add) or end.op.bias is not None:
        return None
    a, b = (nodes[source] for source in end.inputs)
    if a.inputs != b.inputs or {a.op.label, b.op.label} != {"piecewise"}:
        return None
    first, second = _function_of(a.op), _function_of(b.op)
    return (first.plus(second).operation(), a.inputs[0]) if first and second else None
