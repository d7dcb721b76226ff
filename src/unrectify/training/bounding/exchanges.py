"""Rewriting MaxMin and sorting so that their Lipschitz constant of 1 shows.

A max and a min of the same pairs only exchange values. Rotate each pair into its sum and its
difference, take the absolute value of the latter, and rotate back: each step has the constant 1.
"""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import torch

from unrectify.graph import ops
from unrectify.graph.draft import Draft, Value, derive
from unrectify.graph.network import Network, Node
from unrectify.training.lowering.maxima import origin


class Rotation(ops.Resample):
    """An orthogonal map."""


class _Exchange(NamedTuple):
    """``value`` is a tensor in which the larger of each pair has moved to the earlier place."""

    value: Value
    pairs: np.ndarray


def _exchanged(draft: Draft, x: Value, pairs: np.ndarray) -> Value:
    index, weight = np.arange(x.size).repeat(2).reshape(-1, 2), np.tile([1.0, 0.0], (x.size, 1))
    index[pairs], half = pairs.T, math.sqrt(0.5)
    weight[pairs[0]], weight[pairs[1]] = (half, half), (half, -half)
    rotation = Rotation(torch.from_numpy(weight), torch.from_numpy(index), -1)
    left = np.where(np.isin(np.arange(x.size), pairs[1]), -1.0, 1.0)
    bent = draft.node(
        ops.Piecewise.through([0], [0], left, 1), draft.node(rotation, draft.flatten(x))
    )
    return draft.node(rotation, bent)


def _twins(net: Network) -> dict[int, list[int]]:
    """For each max or min of pairs that has the other beside it, the nodes of both."""
    groups = defaultdict(list)
    for node in net.nodes:
        if isinstance(node.op, ops.Max) and len(node.op.index) == 2:
            pairs = np.unique(np.sort(node.op.candidates.numpy(), 0), axis=1)
            groups[node.inputs, pairs.tobytes()].append(node.index)
    return {index: group for group in groups.values() if len(group) > 1 for index in group}


def with_exchanges(net: Network) -> Network:
    """The same function. What only joins parts of one tensor again becomes one selection."""
    draft, twins = Draft(net.nodes[0].shape, net.nodes[0].name), _twins(net)
    by_group: dict[int, Value] = {}
    by_source: dict[Value, _Exchange] = {}

    def picked(x: Value) -> tuple[Value, np.ndarray]:
        """Values that an exchange leaves alone may as well be read behind it."""
        source, positions = origin(draft, x)
        if source in by_source and not np.isin(positions, by_source[source].pairs).any():
            return by_source[source].value, positions
        return source, positions

    def rewrite(node: Node, inputs: list[Value]) -> Value | None:
        op = node.op
        if isinstance(op, ops.Max) and node.index in twins:
            (source, positions), first = origin(draft, inputs[0]), twins[node.index][0]
            places = np.sort(positions.ravel()[op.index.numpy()], 0)
            pairs = np.unique(places.reshape(2, -1), axis=1)
            if len(np.unique(pairs)) < pairs.size:
                return None
            if node.index == first:
                by_group[first] = _exchanged(draft, source, pairs)
                by_source[source] = _Exchange(by_group[first], pairs)
            return draft.gather(by_group[first], np.asarray(places[0 if op.sign > 0 else 1]))
        if isinstance(op, ops.Concat):
            sources, positions = zip(*map(picked, inputs))
            if len(set(sources)) == 1:
                return draft.gather(sources[0], np.concatenate(positions, op.axis))
        return None

    return derive(net, rewrite=rewrite, draft=draft)
