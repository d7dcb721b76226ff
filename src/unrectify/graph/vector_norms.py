"""Finding a vector norm that is spelled out as a root of a weighted sum of powers."""

from collections.abc import Sequence
from typing import NamedTuple

from unrectify.graph import ops
from unrectify.graph.node import Node

_LONGEST_SPELLING = 32


class SumOfPowers(NamedTuple):
    """The nodes of ``body`` add up the values of ``powers``, which are |x| to the ``order``.

    No weight or bias in the body is negative. It may also raise small sums to a floor.
    """

    powers: list[Node]
    body: list[Node]
    order: float


def exponent_of(node: Node) -> float | None:
    op = node.op
    return op.parameter if isinstance(op, ops.Pointwise) and op.name == "power" else None


def sum_under(nodes: Sequence[Node], root: Node) -> SumOfPowers | None:
    """The sum of powers that a root is taken of, if it is one. The two exponents may not match."""
    if not 0 < (exponent_of(root) or 0) < 1:
        return None
    powers: list[Node] = []
    body: list[Node] = []
    frontier = set(root.inputs)
    while frontier and len(powers) + len(body) < _LONGEST_SPELLING:
        node = nodes[max(frontier)]
        frontier.remove(node.index)
        if exponent_of(node):
            powers.append(node)
        elif _only_adds(node.op) or _is_floor(node.op):
            body.append(node)
            frontier.update(node.inputs)
        else:
            return None
    if frontier or len(orders := {exponent_of(power) or 0 for power in powers}) > 1:
        return None
    (order,) = orders
    are_sizes = order % 2 == 0 or all(_is_never_negative(nodes, p.inputs[0]) for p in powers)
    return SumOfPowers(powers[::-1], body[::-1], order) if order > 1 and are_sizes else None


def _only_adds(op: ops.Operation) -> bool:
    weights = (c for c in op.constants().values() if c.is_floating_point())
    return isinstance(op, ops.Linear) and all(bool((weight >= 0).all()) for weight in weights)


def _is_floor(op: ops.Operation) -> bool:
    """Whether it is max(t, c) for some c ≥ 0 wherever t ≥ 0, as a clip from below and abs are."""
    if not isinstance(op, ops.Piecewise) or len(op.breaks) != 1:
        return False
    is_flat = (op.slopes[0] == 0) & (op.offsets[0] == op.breaks[0])
    passes = (op.slopes[1] == 1) & (op.offsets[1] == 0)
    return bool((passes & (is_flat | (op.breaks[0] <= 0))).all())


def _is_never_negative(nodes: Sequence[Node], index: int) -> bool:
    op = nodes[index].op
    while len(nodes[index].inputs) == 1 and (_only_adds(op) or isinstance(op, ops.Max)):
        index = nodes[index].inputs[0]
        op = nodes[index].op
    if not isinstance(op, ops.Piecewise):
        return isinstance(op, ops.Pointwise) and op.name in ("exp", "sigmoid", "softplus")
    breaks, slopes, offsets = op.tables(nodes[index].shape)
    ends_rise = (slopes[0] <= 0).all() and (slopes[-1] >= 0).all()
    corners = (slopes[side] * breaks + offsets[side] for side in (slice(-1), slice(1, None)))
    return bool(ends_rise) and all(bool((values >= 0).all()) for values in corners)
