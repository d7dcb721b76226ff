"""Comparisons and Where.

A choice that depends on the input is in general a jump, which no operation here can hold. It is
lowered only where it spells a continuous activation, such as ``where(x > 0, x, x / 10)``.
"""

import math
from dataclasses import dataclass

import numpy as np

from unrectify.formats.onnx_import.arithmetic import plus
from unrectify.formats.onnx_import.registry import Constant, Site, UnsupportedError, lowers
from unrectify.graph import ops
from unrectify.graph.arrays import as_tensor
from unrectify.graph.draft import Draft, Operand, Value

# torch's softplus returns x from here on, which is within 2.1e-9 of the curve.
_SOFTPLUS_THRESHOLD = 20
# Two branches count as meeting if only the rounding of float32 constants parts them. Exporters
# pass the constants of a float64 module through float32 too.
_MEETING = 2.0**-22
_JUMP = "Where whose condition depends on the input, unless it spells a continuous activation"


@dataclass(frozen=True)
class Comparison:
    """Whether ``x`` is above ``threshold`` or, if not ``above``, below it."""

    x: Value
    threshold: float
    above: bool


@dataclass(frozen=True)
class _Line:
    """``slope * root + offset``, the same for every unit. A constant has no root."""

    root: int | None
    slope: float
    offset: float

    def __call__(self, root: float) -> float:
        return self.slope * root + self.offset


@lowers("Greater", "GreaterOrEqual", "Less", "LessOrEqual")
def compare(site: Site, a: Operand, b: Operand) -> Comparison:
    above = site.node.op_type.startswith("Greater")
    x, level = (a, b) if isinstance(a, Value) else (b, a)
    if isinstance(level, Value) or len(np.unique(level)) != 1 or not np.isfinite(level).all():
        raise UnsupportedError(f"{site.node.op_type}, other than against one finite number")
    assert isinstance(x, Value)
    x = site.draft.broadcast(x, np.broadcast_shapes(x.shape, level.shape))
    return Comparison(x, float(level.flat[0]), above == isinstance(a, Value))


@lowers("Where")
def where(site: Site, condition: Operand, a: Operand, b: Operand) -> Operand:
    if isinstance(condition, Value):
        raise UnsupportedError(_JUMP)

    def kept(x: Operand, mask: Constant) -> Operand:
        if not isinstance(x, Value):
            return np.where(mask, x, 0.0)
        x = site.draft.broadcast(x, np.broadcast_shapes(x.shape, mask.shape))
        # A gather drops what is not chosen. A product with zero would keep its NaN.
        return site.draft.gather(x, np.where(mask, x.positions(), -1))

    if condition.all() or not condition.any():
        chosen = a if condition.all() else b
        if isinstance(chosen, Value):
            shape = np.broadcast_shapes(condition.shape, a.shape, b.shape)
            return site.draft.broadcast(chosen, shape)
    return plus(site, kept(a, condition), kept(b, ~condition))


def lower_choice(site: Site, operands: list[Operand | Comparison]) -> Value | Comparison:
    """Lower a node that reads a comparison."""
    match site.node.op_type, operands:
        case "Cast" | "CastLike" | "Identity", [Comparison() as test, *_]:
            return test
        case "Where", [
            Comparison() as test,
            Value() | np.ndarray() as a,
            Value() | np.ndarray() as b,
        ]:
            return _choice(site.draft, test, a, b)
        case "Mul", [Comparison() as test, Value() as x] | [Value() as x, Comparison() as test]:
            return _choice(site.draft, test, x, np.zeros(()))
    raise UnsupportedError(f"{site.node.op_type} of a comparison")


def _line(draft: Draft, x: Operand) -> _Line:
    if not isinstance(x, Value):
        if len(np.unique(x)) != 1:
            raise UnsupportedError(_JUMP)
        return _Line(None, 0.0, float(x.flat[0]))
    node, slope, offset = draft.nodes[x.index], 1.0, 0.0
    while isinstance(op := node.op, ops.Scale) and all(
        constant.numel() == 1 for constant in op.constants().values()
    ):
        offset += 0.0 if op.bias is None else slope * op.bias.item()
        slope *= op.weight.item()
        node = draft.nodes[node.inputs[0]]
    return _Line(node.index, slope, offset)


def _choice(draft: Draft, test: Comparison, a: Operand, b: Operand) -> Value:
    probe = _line(draft, test.x)
    if probe.root is None or not probe.slope:
        raise UnsupportedError(_JUMP)
    lower, upper = (b, a) if test.above == (probe.slope > 0) else (a, b)
    left, right = _line(draft, lower), _line(draft, upper)
    at, shape = (test.threshold - probe.offset) / probe.slope, test.x.shape
    shape = np.broadcast_shapes(shape, a.shape, b.shape)
    is_identity = right == _Line(probe.root, 1.0, 0.0)
    if is_identity and isinstance(lower, Value) and _is_softplus(draft, left, probe.root, at):
        return draft.broadcast(lower, shape)
    if {left.root, right.root} - {None, probe.root}:
        raise UnsupportedError(_JUMP)
    op = _joined(left, right, at)
    result = draft.node(ops.Piecewise.relu() if op.is_relu else op, draft.value(probe.root))
    return draft.broadcast(result, shape)


def _joined(left: _Line, right: _Line, at: float) -> ops.Piecewise:
    """The two lines, with a break where they cross. That may differ from ``at`` by rounding.

    Moving a line to close the gap would change values far from the break, which may be tiny.
    """
    gap, offsets = left(at) - right(at), [left.offset, right.offset]
    if left.slope == right.slope:
        meets, offsets = math.isclose(*offsets, rel_tol=_MEETING), offsets[:1] * 2
    else:
        crossing = at + gap / (right.slope - left.slope)
        values = left(at), left(crossing)  # Between these two, the other line takes over.
        meets = not gap or abs(gap) <= _MEETING * max(min(values), -max(values))
        at = crossing
    if not meets:
        raise UnsupportedError(_JUMP)
    breaks, slopes = as_tensor([at]), as_tensor([left.slope, right.slope])
    return ops.Piecewise(breaks, slopes, as_tensor(offsets))


def _is_softplus(draft: Draft, branch: _Line, root: int, at: float) -> bool:
    """Whether the branch is softplus(beta * root) / beta, and has become the identity at ``at``."""
    node = draft.nodes[branch.root or 0]
    if not (isinstance(node.op, ops.Pointwise) and node.op.name == "softplus"):
        return False
    inner = _line(draft, draft.value(node.inputs[0]))
    return (
        (inner.root, inner.offset, branch.offset) == (root, 0, 0)
        and math.isclose(inner.slope * branch.slope, 1, rel_tol=_MEETING)
        and inner.slope > 0
        and inner.slope * at >= _SOFTPLUS_THRESHOLD * (1 - _MEETING)
    )
