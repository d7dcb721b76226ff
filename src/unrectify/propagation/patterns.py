"""Activation patterns, and evaluating a network with its pattern frozen."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from unrectify.graph import ops
from unrectify.graph.network import Network, Node
from unrectify.propagation.screening import screening_widths
from unrectify.propagation.walkers import Rules, forward
from unrectify.propagation.zeros import Rounded, evaluate_with_errors

States = dict[int, Tensor]
# The rule for the operations that have no state.
EVALUATED = {ops.Linear | ops.Smooth | ops.Product: lambda op, _, *inputs: op(*inputs)}


def switching_nodes(net: Network) -> list[Node]:
    return [node for node in net.nodes if isinstance(node.op, ops.Switching)]


def states_at(
    net: Network, rows: Tensor, magnitudes: Tensor | None = None, share: float = 1.0
) -> States:
    """For each switching node, the state of each unit at each input, by the rule for zeros.

    ``magnitudes`` are the sizes of the terms that the inputs were summed from, if they were.
    Only this ``share`` of each tolerance is applied.
    """
    states, is_near = _screened_states(net, rows, rows if magnitudes is None else magnitudes)

    def visit(node: Node, inputs: list[Rounded], _: Rounded) -> None:
        if isinstance(node.op, ops.Switching):
            z = inputs[0]
            states[node.index][is_near] = node.op.states(z.values, share * z.tolerances)

    if is_near.any():
        sizes = None if magnitudes is None else magnitudes[is_near]
        evaluate_with_errors(net, rows[is_near], sizes, visit)
    return states


def _screened_states(net: Network, rows: Tensor, magnitudes: Tensor) -> tuple[States, Tensor]:
    """The states without any tolerance, and the inputs at which a tolerance might change one."""
    states, widths, largest = {}, screening_widths(net), magnitudes.abs().amax(1)
    is_near = torch.zeros_like(largest, dtype=torch.bool)

    def switching(op: ops.Switching, node: Node, z: Tensor) -> Tensor:
        per_magnitude, fixed = widths[node.index]
        width = torch.addr(fixed, largest, per_magnitude)
        states[node.index] = op.states(z, width.new_zeros(()))
        is_near.logical_or_((op.states(z, width) != states[node.index]).any(1))
        return op(z)

    forward(net, Rules("patterns", {**EVALUATED, ops.Switching: switching}), net.shaped(rows))
    return states, is_near


def frozen_rules(states: States, constant: Tensor) -> dict[Any, Callable[..., Tensor]]:
    """The rules that evaluate a network with every unit held in its state.

    ``constant`` is (patterns, rows for each), which is how the batch is laid out. It weighs the
    biases and offsets in each row: 1 for a value, and 0 for a direction.
    """

    def grouped(x: Tensor) -> Tensor:
        return x.reshape(*constant.shape, -1)

    def shifted(node: Node, x: Tensor, offsets: Tensor) -> Tensor:
        return torch.addcmul(grouped(x), constant[..., None], offsets).reshape(-1, *node.shape)

    def linear(op: ops.Linear, node: Node, *inputs: Tensor) -> Tensor:
        x = op.linear(*inputs)
        return x if op.bias is None else shifted(node, x, op.bias.expand(node.shape).flatten())

    def piecewise(op: ops.Piecewise, node: Node, z: Tensor) -> Tensor:
        slopes, offsets = (t.gather(0, states[node.index]) for t in op.tables(node.shape)[1:])
        x = grouped(z) * slopes[:, None]
        return x.reshape(z.shape) if op.is_relu else shifted(node, x, offsets[:, None])

    def maximum(op: ops.Max, node: Node, z: Tensor) -> Tensor:
        winners = op.candidates.gather(0, states[node.index])[:, None]
        return grouped(z).gather(2, winners.expand(*constant.shape, -1)).reshape(-1, *node.shape)

    return {ops.Linear: linear, ops.Piecewise: piecewise, ops.Max: maximum}


def push_forms(net: Network, forms: Tensor, states: States) -> Tensor:
    """Push affine forms through a piecewise-linear network whose ``states`` are held fixed.

    Forms have the shape (patterns, coefficients, flat tensor), with the constant term last.
    """
    constant = forms.new_zeros(forms.shape[:2])
    constant[:, -1] = 1
    rules = Rules("affine forms", frozen_rules(states, constant))
    return forward(net, rules, net.shaped(forms.flatten(0, 1))).reshape(*constant.shape, -1)
