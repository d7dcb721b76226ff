"""An ℓ∞ bound: how far each value can move if every free input moves by 1."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from unrectify.graph import ops
from unrectify.graph.arrays import as_tensor
from unrectify.graph.network import Node
from unrectify.graph.ops.product import magnitude
from unrectify.lipschitz_bounds.arcs import times
from unrectify.lipschitz_bounds.groups.composites import Composite
from unrectify.lipschitz_bounds.node_constants import gains_of
from unrectify.lipschitz_bounds.restating import Restated
from unrectify.lipschitz_bounds.task import Bound, Task
from unrectify.numerics.rounding import gamma, lifted
from unrectify.propagation.intervals import slope_range
from unrectify.propagation.walkers import Rules, forward
from unrectify.support.budget import Budget


def absolute_weights(task: Task, _: Budget) -> Bound:
    return Bound(float(largest_moves(task.restated, task.is_free).max()), "absolute weights")


def largest_moves(restated: Restated, is_free: np.ndarray) -> Tensor:
    """A bound for each flat output."""
    net, ranges = restated.grouped, restated.grouped_ranges

    def linear(op: ops.Linear, node: Node, *moves: Tensor) -> Tensor:
        return op.map_weights(torch.abs).linear(*moves) * (1 + gamma(op.terms))

    def pointwise(op: ops.Operation, node: Node, move: Tensor) -> Tensor:
        slopes = magnitude(slope_range(node, ranges[node.inputs[0]]))
        return move.flatten() * slopes * (1 + gamma(1))

    def by_gains(op: ops.Operation, node: Node, *moves: Tensor) -> Tensor:
        gains = gains_of(node, ranges, math.inf)
        total = sum(times(gain, float(move.max())) for gain, move in zip(gains, moves))
        return moves[0].new_full(node.shape, total * (1 + gamma(1)))

    table: dict[object, Callable[..., Tensor]] = {
        ops.Linear: linear,
        ops.Max: lambda op, node, move: op.pick(move).amax(1),
        ops.Piecewise | ops.Pointwise: pointwise,
        ops.Softmax | ops.Normalize | ops.Product: by_gains,
        Composite: lambda op, node, move: op.moves(move),
    }
    rules = Rules("absolute weights", {kind: _guarded(rule) for kind, rule in table.items()})
    return forward(net, rules, net.shaped(as_tensor(is_free[None]))).flatten()


def _guarded(rule: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The rule, with moves that cannot underflow, and with infinity for a move that is NaN."""

    def guarded(op: ops.Operation, node: Node, *moves: Tensor) -> Tensor:
        result = rule(op, node, *map(lifted, moves))
        return result.reshape(1, *node.shape).nan_to_num(math.inf, math.inf)

    return guarded
