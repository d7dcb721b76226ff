"""Rewriting piecewise-linear activations and maxima into plain ReLUs."""

import numpy as np

from unrectify.graph import ops
from unrectify.graph.draft import Draft, Value, derive
from unrectify.graph.network import Network, Node
from unrectify.support.torch_modes import in_plain_torch


@in_plain_torch
def to_relu(net: Network) -> Network:
    """A network equal to ``net`` whose only switches are ReLUs.

    It may have more regions: the comparisons inside a tournament become boundaries.
    """
    draft = Draft(net.nodes[0].shape, net.nodes[0].name)

    def rewrite(node: Node, inputs: list[Value]) -> Value | None:
        if isinstance(node.op, ops.Piecewise) and not node.op.is_relu:
            return sum_of_ramps(draft, node.op, inputs[0])
        if isinstance(node.op, ops.Max):
            return _tournament(draft, node.op, inputs[0])
        return None

    return derive(net, rewrite=rewrite, draft=draft)


def sum_of_ramps(draft: Draft, op: ops.Piecewise, x: Value) -> Value:
    """The first piece, plus each jump in slope times a ReLU that starts at its breakpoint."""
    total = draft.scale(x, op.slopes[0], op.offsets[0])
    for at, jump in zip(op.breaks, op.slopes.diff(dim=0)):
        ramp = draft.relu(draft.scale(x, shift=-at))
        total = draft.node(ops.Add(), total, draft.scale(ramp, jump))
    return total


def _tournament(draft: Draft, op: ops.Max, x: Value) -> Value:
    """Halve the field by max(a, b) = (a + b + relu(a - b) + relu(b - a)) / 2 until one is left."""
    field = draft.gather(x, np.moveaxis(op.index.numpy(), 0, -1))
    while field.shape[-1] > 1:
        positions, pairs = field.positions(), field.shape[-1] // 2
        a, b = (draft.gather(field, positions[..., side : 2 * pairs : 2]) for side in (0, 1))
        gap = draft.node(ops.Add(), a, draft.scale(b, -1.0))
        ramps = [draft.relu(z) for z in (gap, draft.scale(gap, -1.0))]
        spread = draft.scale(draft.node(ops.Add(), *ramps), op.sign)
        winners = [draft.scale(draft.node(ops.Add(), draft.node(ops.Add(), a, b), spread), 0.5)]
        if field.shape[-1] % 2:
            winners.append(draft.gather(field, positions[..., -1:]))
        field = draft.concat(winners)
    return draft.reshape(field, field.shape[:-1])
