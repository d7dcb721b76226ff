"""A piecewise-linear network as linear operations and ReLUs, without rounding any constant."""

import numpy as np
import torch
from torch import Tensor

from unrectify.domains.domain import Polytope
from unrectify.graph import ops
from unrectify.graph.arrays import as_tensor
from unrectify.graph.draft import Draft, Value, derive
from unrectify.graph.network import Network, Node


def pool_first(net: Network) -> Network:
    """The same function with each ReLU moved behind the max that follows it.

    That has fewer regions, and lacks the ties among units that are all off.
    """
    draft = Draft(net.nodes[0].shape, net.nodes[0].name)

    def rewrite(node: Node, inputs: list[Value]) -> Value | None:
        before = draft.nodes[inputs[0].index]
        if isinstance(node.op, ops.Max) and _is_relu(before):
            return draft.node(before.op, draft.node(node.op, draft.value(before.inputs[0])))
        return None

    return derive(net, rewrite=rewrite, draft=draft)


def relu_form(net: Network) -> Network:
    """The same function, in which only ReLUs switch. That may be ``net`` itself."""
    if all(_is_relu(node) for node in net.nodes if isinstance(node.op, ops.Switching)):
        return net
    draft = Draft(net.nodes[0].shape, net.nodes[0].name)

    def rewrite(node: Node, inputs: list[Value]) -> Value | None:
        if isinstance(node.op, ops.Max):
            return draft.reshape(_maximum(draft, node.op, inputs[0]), node.shape)
        if isinstance(node.op, ops.Piecewise) and not node.op.is_relu:
            tables = node.op.tables(node.shape)
            return draft.reshape(_piecewise(draft, draft.flatten(inputs[0]), *tables), node.shape)
        return None

    return derive(pool_first(net), rewrite=rewrite, draft=draft)


def with_conditions(net: Network, polytope: Polytope) -> Network:
    """The same function, whose first ReLUs are all on just where the input is inside a polytope."""
    draft, is_used = Draft(net.nodes[0].shape, net.nodes[0].name), polytope.A.any(1)
    room = ops.Dense(as_tensor(-polytope.A[is_used]), bias=as_tensor(polytope.b[is_used]))
    ramps = draft.relu(draft.node(room, draft.flatten(draft.input)))
    nothing = draft.node(ops.Dense(as_tensor(np.zeros((net.output_size, ramps.size)))), ramps)
    outputs = draft.flatten(draft.insert(net, draft.input)[-1])
    return draft.finish([draft.node(ops.Add(), outputs, nothing)], net.input_ports)


def _is_relu(node: Node) -> bool:
    return isinstance(node.op, ops.Piecewise) and node.op.is_relu


def _piecewise(draft: Draft, z: Value, breaks: Tensor, slopes: Tensor, offsets: Tensor) -> Value:
    """The first piece, and a ramp from each breakpoint on.

    A ramp enters twice, with the slope after it and less the slope before it, because the
    difference of the two would be rounded.
    """
    ramps = draft.flatten(draft.relu(draft.scale(z, 1.0, -breaks.numpy())))
    places = torch.arange(z.size + ramps.size).reshape(-1, z.size)
    weights = torch.cat([slopes, -slopes[:-1]]).T.contiguous()
    taps = torch.cat([places, places[1:]]).T.contiguous()
    total = ops.Resample(weights, taps, -1, bias=offsets[0].contiguous())
    return draft.node(total, draft.concat([z, ramps]))


def _maximum(draft: Draft, op: ops.Max, x: Value) -> Value:
    """A knockout among the candidates, by max(a, b) = a + relu(b - a)."""
    rivals = [draft.gather(x, row) for row in np.unique(op.candidates.numpy(), axis=0)]
    while len(rivals) > 1:
        a, b, *others = rivals
        lead = draft.node(ops.Add(), draft.scale(b, op.sign), draft.scale(a, -op.sign))
        rivals = [*others, draft.node(ops.Add(), a, draft.scale(draft.relu(lead), op.sign))]
    return rivals[0]
