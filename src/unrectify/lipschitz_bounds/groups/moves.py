"""Following values back through the operations that only move them."""

from collections.abc import Sequence

import numpy as np
import torch

from unrectify.graph import ops
from unrectify.graph.network import Node


def moved_from(nodes: Sequence[Node], index: int) -> tuple[int, np.ndarray]:
    """The earliest node whose values this one only picks, and their flat positions there."""
    node = nodes[index]
    positions = np.arange(node.size).reshape(node.shape)
    while isinstance(op := node.op, ops.Reshape | ops.Gather) and op.bias is None:
        if isinstance(op, ops.Gather):
            if op.pads:
                break
            positions = op.index.flatten().numpy()[positions]
        node = nodes[node.inputs[0]]
    return node.index, positions


def as_selection(nodes: Sequence[Node], join: Node) -> tuple[ops.Gather, list[int]] | None:
    """One gather and its input, for a concatenation of parts of one tensor that do not overlap."""
    if not isinstance(join.op, ops.Concat) or join.op.bias is not None:
        return None
    sources, parts = zip(*(moved_from(nodes, index) for index in join.inputs))
    if len(set(sources)) > 1:
        return None
    positions = np.concatenate(parts, join.op.axis)
    is_selection = np.bincount(positions.ravel()).max() == 1
    return (ops.Gather(torch.from_numpy(positions)), [sources[0]]) if is_selection else None
