"""Comparisons, Sign and Where.

A choice that depends on the input is in general a jump, which no operation here can hold. It is
carried through sums and products, branch by branch, until it spells a continuous function such as
``where(x > 0, x, x / 10)`` or ``sign(x) * relu(abs(x) - 1)``. If it never does, it is refused.
"""

import bisect
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from unrectify.formats.onnx_import import polylines
from unrectify.formats.onnx_import.arithmetic import plus, times
from unrectify.formats.onnx_import.registry import Constant, Site, UnsupportedError, lowers
from unrectify.graph import ops
from unrectify.graph.draft import Draft, Operand, Value

_COPIES = {"Cast", "CastLike", "Identity"}
_ARITHMETIC = {"Add", "Sub", "Mul", "Neg", "Not", "Where"}
_MOST_THRESHOLDS = 16
_ZERO, _ONE = np.zeros(()), np.ones(())


@dataclass(frozen=True)
class Branches:
    """A tensor that is one of several operands, by where ``selector`` is among ``thresholds``.

    ``operands`` hold below the first threshold, at it, between it and the next, and so on. A
    comparison has the operands 0 and 1.
    """

    selector: Value
    thresholds: tuple[float, ...]
    operands: tuple[Operand, ...]

    def refined(self, thresholds: Sequence[float]) -> list[Operand]:
        """The operands for thresholds that include its own."""
        result = [self.operands[0]]
        for at in thresholds:
            passed = bisect.bisect_right(self.thresholds, at)
            result += [self.operands[2 * passed - (at in self.thresholds)]]
            result += [self.operands[2 * passed]]
        return result


@lowers("Greater", "GreaterOrEqual", "Less", "LessOrEqual")
def compare(site: Site, a: Operand, b: Operand) -> Branches:
    is_greater, tie = site.node.op_type.startswith("Greater"), "OrEqual" in site.node.op_type
    # Two tensors are always subtracted in one order, so that their comparisons share a selector.
    if not isinstance(a, Value) or (isinstance(b, Value) and b.index < a.index):
        a, b, is_greater = b, a, not is_greater
    assert isinstance(a, Value)
    outcomes = [_ONE if holds else _ZERO for holds in (not is_greater, tie, is_greater)]
    draft, shape = site.draft, np.broadcast_shapes(a.shape, b.shape)
    if isinstance(b, Value):
        a, b = draft.broadcast(a, shape), draft.broadcast(b, shape)
        return _around(site, _difference(draft, a, b), 0.0, outcomes)
    if not np.isfinite(b).all():
        raise UnsupportedError(f"{site.node.op_type} against a number that is not finite")
    if len(np.unique(b)) > 1:
        return _around(site, draft.scale(a, shift=-b.astype(np.float64)), 0.0, outcomes)
    return _around(site, draft.broadcast(a, shape), float(b.flat[0]), outcomes)


def _difference(draft: Draft, a: Value, b: Value) -> Value:
    """a - b, by the nodes of an earlier comparison of the two if there is one."""
    root, line = polylines.unscaled(draft, b)
    negated = root, (-line.slope, -line.offset)
    for node in draft.nodes[b.index :]:
        is_sum = isinstance(node.op, ops.Add) and node.inputs[0] == a.index
        if is_sum and polylines.unscaled(draft, draft.value(node.inputs[1])) == negated:
            return draft.value(node.index)
    return draft.node(ops.Add(), a, draft.scale(b, -1.0))


@lowers("Sign")
def sign(site: Site, x: Value) -> Value | Branches:
    return _settled(site, _around(site, x, 0.0, [-_ONE, _ZERO, _ONE]))


@lowers("Not")
def negate_condition(site: Site, x: Value) -> Value:
    raise UnsupportedError("Not of anything but a comparison")


def _around(site: Site, x: Value, level: float, outcomes: list[Constant]) -> Branches:
    """The outcomes below, at and above a level of x, by what x is a multiple or the size of."""
    root, line = polylines.unscaled(site.draft, x)
    if not line.slope:
        raise polylines.jump()
    below, tie, above = outcomes if line.slope > 0 else outcomes[::-1]
    at, node = (level - line.offset) / line.slope, site.draft.nodes[root.index]
    if not (isinstance(node.op, ops.Piecewise) and node.op.name == "abs" and at > 0):
        return Branches(root, (at,), (below, tie, above))
    root, line = polylines.unscaled(site.draft, site.draft.value(node.inputs[0]))
    if not line.slope:
        raise polylines.jump()
    ends = sorted((end - line.offset) / line.slope for end in (-at, at))
    return Branches(root, tuple(ends), (above, tie, below, tie, above))


@lowers("Where")
def where(site: Site, condition: Operand, a: Operand, b: Operand) -> Operand:
    if isinstance(condition, Value):
        raise polylines.jump()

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


def lower_choice(site: Site, inputs: list[Any]) -> Operand | Branches:
    """Lower a node that reads some ``Branches``, on each branch in turn."""
    kind, first = site.node.op_type, inputs[0]
    if kind in _COPIES and not isinstance(first, Branches):
        return first if isinstance(first, Value) else first.astype(np.float64)
    if kind in _COPIES:
        return _settled(site, first)
    if kind not in _ARITHMETIC or site.node.attribute:
        raise UnsupportedError(f"{kind} of a comparison")
    choices = [x for x in inputs if isinstance(x, Branches)]
    thresholds = sorted({at for choice in choices for at in choice.thresholds})
    if len({choice.selector for choice in choices}) > 1 or len(thresholds) > _MOST_THRESHOLDS:
        raise polylines.jump()
    count = 2 * len(thresholds) + 1
    columns = [x.refined(thresholds) if isinstance(x, Branches) else [x] * count for x in inputs]
    shape = np.broadcast_shapes(*(x.shape for column in columns for x in column))
    results = tuple(_widened(site, _applied(site, *branch), shape) for branch in zip(*columns))
    return _settled(site, Branches(choices[0].selector, tuple(thresholds), results))


def _applied(site: Site, *inputs: Operand) -> Operand:
    """The node's result on one branch. A product with zero does not read its other factor."""
    terms = [x for x in inputs if isinstance(x, Value) or x.any()]
    match site.node.op_type:
        case "Where" if not isinstance(inputs[0], Value) and len(np.unique(inputs[0])) == 1:
            return inputs[1] if inputs[0].all() else inputs[2]
        case "Not" if not isinstance(inputs[0], Value):
            return 1 - inputs[0]
        case "Neg":
            return times(site, inputs[0], -_ONE)
        case "Mul":
            return times(site, *terms) if len(terms) == len(inputs) else _ZERO
        case "Add":
            return functools.reduce(functools.partial(plus, site), terms or [_ZERO])
        case "Sub":
            return plus(site, inputs[0], times(site, inputs[1], -_ONE))
    raise polylines.jump()


def _widened(site: Site, x: Operand, shape: tuple[int, ...]) -> Operand:
    if isinstance(x, Value):
        return site.draft.broadcast(x, shape)
    return np.broadcast_to(x.astype(np.float64), shape)


def _settled(site: Site, choice: Branches) -> Value | Branches:
    """The continuous function that the branches spell, or else they, if a reader may close them."""
    is_step = not any(isinstance(x, Value) for x in choice.operands)
    if is_step and site.node.op_type != "Sign" and "output" not in site.readers:
        return choice
    try:
        return _continuous(site, choice)
    except UnsupportedError:
        if site.readers <= _ARITHMETIC | _COPIES:
            return choice
        raise


def _continuous(site: Site, choice: Branches) -> Value:
    from unrectify.formats.onnx_import.hinges import hinge  # It imports scipy.sparse.

    draft, selector, thresholds = site.draft, choice.selector, choice.thresholds
    result = polylines.activation(draft, selector, thresholds, choice.operands)
    if result is None and len(thresholds) == 1:
        result = hinge(site, selector, thresholds[0], choice.operands)
    if result is None:
        raise polylines.jump()
    shapes = (x.shape for x in (selector, *choice.operands))
    return draft.broadcast(result, np.broadcast_shapes(*shapes))
