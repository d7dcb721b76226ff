"""The channels of a convolution, which a census can count one by one."""

import numpy as np

from unrectify.empirical.census.keys import Keys, cumulative_keys
from unrectify.graph import ops
from unrectify.graph.network import Network, Node
from unrectify.propagation.patterns import switching_nodes
from unrectify.propagation.walkers import Rules, forward


def _kept(op: ops.Operation, node: Node, *counts: int) -> int:
    return next(filter(None, counts), 0)


# The number of a tensor's channels. It is 0 unless they are still those of a convolution.
_CHANNELS: Rules[int] = Rules(
    "the count of channels",
    {
        ops.Conv: lambda op, node, _: node.shape[-op.rank - 1],
        ops.Switching | ops.Scale | ops.Add | ops.Reshape | ops.Pointwise: _kept,
        ops.Gather: lambda op, node, count: count if op.pads else 0,
        ops.Linear | ops.Smooth | ops.Product: lambda *_: 0,
    },
)


def channel_counts(net: Network) -> dict[int, int]:
    """The channels of each switch that a convolution feeds with nothing but channelwise steps."""
    counts: dict[int, int] = {}
    forward(net, _CHANNELS, 0, lambda node, _, count: counts.update({node.index: count}))
    nodes = switching_nodes(net)
    return {n.index: counts[n.index] for n in nodes if counts[n.index] in n.shape[:2]}


def channel_keys(net: Network, keys: Keys, channels: dict[int, int], node: Node) -> np.ndarray:
    """A channel's key covers that channel in this run of switches, and all nodes before the run."""
    if node.index not in channels:
        return np.empty(0)
    total = keys[node.index].copy()
    while channels.get(node.inputs[0]) == total.shape[1]:
        node = net.nodes[node.inputs[0]]
        total += keys[node.index]
    return (total + cumulative_keys(net, keys, node.inputs[0], len(total))[:, None]).swapaxes(0, 1)
