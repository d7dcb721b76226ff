"""Following outputs back through a network's tail: output activations, scales and moves."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import cast

import numpy as np
from torch import Tensor

from unrectify.graph import ops
from unrectify.graph.node import Node
from unrectify.graph.ops.smooth import CURVES

# Levels beyond this are given up, so that arithmetic on them cannot overflow.
LARGEST = 1e300


def keeps_order(op: ops.Operation) -> bool:
    """Whether the operation is an output activation: a softmax or a strictly increasing curve."""
    if isinstance(op, ops.Pointwise):
        return CURVES[op.name].increasing
    return isinstance(op, ops.Softmax)


def mixes_nothing(op: ops.Operation) -> bool:
    """Whether the operation is affine, and each of its outputs reads at most one value."""
    return isinstance(op, ops.Scale | ops.Reshape | ops.Gather | ops.Concat)


def is_tail(node: Node) -> bool:
    return keeps_order(node.op) or mixes_nothing(node.op)


@dataclass(frozen=True)
class Line:
    """The step ``slope * x + offset``, in exact arithmetic."""

    slope: Fraction = Fraction(1)
    offset: Fraction = Fraction(0)

    def after(self, inner: "Line") -> "Line":
        return Line(self.slope * inner.slope, self.slope * inner.offset + self.offset)


@dataclass(frozen=True)
class Share:
    """The step through a softmax, for the values that it normalises together as one ``group``."""

    node: Node
    op: ops.Softmax
    group: int


# A curve is given by its name.
Step = Line | Share | str
Steps = tuple[Line, *tuple[Step, ...]]


@dataclass(frozen=True, eq=False)
class Trail:
    """The way back of some outputs that pass the same nodes.

    ``members`` are their places among the outputs that were asked for. ``passed`` lists the nodes
    from the output backwards, each with the members' flat positions in it. The trail ends at
    ``positions`` of the node ``source``, which is None for constants that a gather filled in.
    """

    members: np.ndarray
    passed: tuple[tuple[Node, np.ndarray], ...]
    source: int | None
    positions: np.ndarray

    def steps(self) -> Steps | None:
        """What is done to every member, from the output backwards, or None if they differ.

        Lines alternate with activations, and there is a line at either end.
        """
        steps: list[Step] = []
        line = Line()
        for node, positions in self.passed:
            step = _step(node, positions)
            if step is None:
                return None
            if isinstance(step, Line):
                line = line.after(step)
            else:
                steps, line = [*steps, line, step], Line()
        steps.append(line if self.source is not None else line.after(Line(Fraction(0))))
        return cast(Steps, tuple(steps))


def trails(
    nodes: Sequence[Node], outputs: Sequence[int], passes: Callable[[Node], bool] = is_tail
) -> Iterator[Trail]:
    """Follow flat outputs back for as long as ``passes`` accepts the nodes of the tail."""
    pending = [Trail(np.arange(len(outputs)), (), len(nodes) - 1, np.array(outputs, np.int64))]
    while pending:
        trail = pending.pop()
        if trail.source is None or not passes(node := nodes[trail.source]):
            yield trail
            continue
        passed = (*trail.passed, (node, trail.positions))
        for source, positions in _sources(nodes, node, trail.positions):
            if (here := positions >= 0).all():
                pending.append(Trail(trail.members, passed, source, positions))
            elif here.any():
                theirs = tuple((earlier, places[here]) for earlier, places in passed)
                pending.append(Trail(trail.members[here], theirs, source, positions[here]))


def follow_one(
    nodes: Sequence[Node], output: int, passes: Callable[[Node], bool] = is_tail
) -> tuple[Trail, Steps]:
    """The trail of one output, and its steps, which no other member can differ from."""
    (trail,) = trails(nodes, [output], passes)
    return trail, cast(Steps, trail.steps())


def softmax_groups(node: Node, op: ops.Softmax, positions: np.ndarray) -> np.ndarray:
    """For flat positions of a softmax, the position of the first value of each one's group."""
    length, stride = group_layout(node, op)
    return positions - positions // stride % length * stride


def group_layout(node: Node, op: ops.Softmax) -> tuple[int, int]:
    """How many values a softmax normalises together, and how far apart they lie."""
    length, *later = node.shape[op.axis :]
    return length, int(np.prod(later))


def _sources(
    nodes: Sequence[Node], node: Node, positions: np.ndarray
) -> Iterator[tuple[int | None, np.ndarray]]:
    """Each input with the positions that are read from it, and -1 for those that are not."""
    if isinstance(node.op, ops.Gather):
        picked = _at(node.op.index, node, positions)
        yield node.inputs[0], picked
        yield None, np.where(picked < 0, 0, -1)
    elif isinstance(node.op, ops.Concat):
        place, start = list(np.unravel_index(positions, node.shape)), 0
        along = place[node.op.axis]
        for source in node.inputs:
            shape = nodes[source].shape
            place[node.op.axis] = along - start
            inside = (along >= start) & (along < start + shape[node.op.axis])
            yield source, np.where(inside, np.ravel_multi_index(place, shape, mode="clip"), -1)
            start += shape[node.op.axis]
    else:
        yield node.inputs[0], positions


def _at(constant: Tensor, node: Node, positions: np.ndarray) -> np.ndarray:
    return np.broadcast_to(constant.detach().cpu().numpy(), node.shape).flat[positions]


def _line(slopes: np.ndarray, op: ops.Linear, node: Node, positions: np.ndarray) -> Line | None:
    offsets = np.zeros(1) if op.bias is None else _at(op.bias, node, positions)
    if (slopes != slopes[0]).any() or (offsets != offsets[0]).any():
        return None
    return Line(Fraction(float(slopes[0])), Fraction(float(offsets[0])))


def _step(node: Node, positions: np.ndarray) -> Step | None:
    """What a node of the tail does to these positions, or None if it treats them differently."""
    match op := node.op:
        case ops.Pointwise():
            return op.name
        case ops.Softmax():
            groups = softmax_groups(node, op, positions)
            return Share(node, op, int(groups[0])) if (groups == groups[0]).all() else None
        case ops.Scale():
            return _line(_at(op.weight, node, positions), op, node, positions)
        case ops.Reshape() | ops.Gather() | ops.Concat():
            return _line(np.ones(1), op, node, positions)
    raise TypeError(f"{op.label} is no operation of a tail")
