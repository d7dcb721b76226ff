"""Activation patterns, and the affine forms that they select."""

from collections.abc import Callable

import torch
from torch import Tensor

from unrectify.graph import ops
from unrectify.graph.network import Network, Node
from unrectify.propagation.screening import screening_widths
from unrectify.propagation.zeros import Rounded, evaluate_with_errors

States = dict[int, Tensor]


def switching_nodes(net: Network) -> list[Node]:
    return [node for node in net.nodes if isinstance(node.op, ops.Switching)]


def states_at(
    net: Network, rows: Tensor, magnitudes: Tensor | None = None, share: float = 1.0
) -> States:
    """For each switching node, the state of each unit at each input, by the rule for zeros.

    ``magnitudes`` are the sizes of the terms that the inputs were summed from, if they were.
    Only this ``share`` of each tolerance is applied.
    """
    states, in_doubt = _screened_states(net, rows, rows if magnitudes is None else magnitudes)

    def visit(node: Node, inputs: list[Rounded]) -> None:
        if isinstance(node.op, ops.Switching):
            z = inputs[0]
            states[node.index][in_doubt] = node.op.states(z.values, share * z.tolerances)

    if in_doubt.any():
        sizes = None if magnitudes is None else magnitudes[in_doubt]
        evaluate_with_errors(net, rows[in_doubt], sizes, visit)
    return states


def _screened_states(net: Network, rows: Tensor, magnitudes: Tensor) -> tuple[States, Tensor]:
    """The states without any tolerance, and the inputs at which a tolerance might change one."""
    states, widths, largest = {}, screening_widths(net), magnitudes.abs().amax(1)
    in_doubt = torch.zeros_like(largest, dtype=torch.bool)

    def rule(node: Node, inputs: list[Tensor]) -> Tensor:
        if isinstance(node.op, ops.Switching):
            per_magnitude, fixed = widths[node.index]
            width = torch.addr(fixed, largest, per_magnitude)
            states[node.index] = node.op.states(inputs[0], width.new_zeros(()))
            in_doubt.logical_or_((node.op.states(inputs[0], width) != states[node.index]).any(1))
        return node.op(*inputs)

    net.walk(net.shaped(rows), rule)
    return states, in_doubt


def selected_piece(node: Node, states: Tensor) -> tuple[Tensor, Tensor]:
    """The un-rectifying diagonal and offset of a piecewise node, for each row of states."""
    assert isinstance(node.op, ops.Piecewise)
    _, slopes, offsets = node.op.tables(node.shape)
    return slopes.gather(0, states), offsets.gather(0, states)


def push_forms(
    net: Network,
    forms: Tensor,
    states: States,
    visit: Callable[[Node, list[Tensor], Tensor], None] | None = None,
) -> Tensor:
    """Push affine forms through a piecewise-linear network whose states are held fixed.

    Forms have the shape (patterns, coefficients, flat tensor), with the constant term last.
    ``visit`` sees each node with its inputs and its output.
    """
    count, terms = forms.shape[:2]

    def rule(node: Node, inputs: list[Tensor]) -> Tensor:
        op = node.op
        if isinstance(op, ops.Linear):
            shapes = [net.nodes[source].shape for source in node.inputs]
            moved = op.linear(*(x.reshape(-1, *shape) for x, shape in zip(inputs, shapes)))
            result = moved.reshape(count, terms, node.size)
            if op.bias is not None:
                result = result.clone()
                result[:, -1] += op.bias.expand(node.shape).flatten()
        elif isinstance(op, ops.Max):
            winners = op.candidates.gather(0, states[node.index])
            result = inputs[0].gather(2, winners[:, None].expand(-1, terms, -1))
        else:
            slopes, offsets = selected_piece(node, states[node.index])
            result = inputs[0] * slopes[:, None]
            result[:, -1] += offsets
        if visit:
            visit(node, inputs, result)
        return result

    return net.walk(forms, rule)


def margins(node: Node, inputs: Tensor, states: Tensor, constant: Tensor) -> tuple[Tensor, Tensor]:
    """What must stay non-negative for a node to keep its states, and which of those count.

    ``inputs`` is (patterns, rows, flat input), and ``constant`` weighs each row's breakpoint: 1
    for values, 0 for directions. The results are (patterns, rows, rivals, units) and (patterns,
    rivals, units), with a rival for each breakpoint or candidate.
    """
    op = node.op
    if isinstance(op, ops.Max):
        winners = op.candidates.gather(0, states)
        best = inputs.gather(2, winners[:, None].expand(-1, inputs.shape[1], -1))
        rivals = op.pick(inputs.flatten(0, 1)).unflatten(0, inputs.shape[:2])
        return op.sign * (best[:, :, None] - rivals), op.candidates != winners[:, None]
    assert isinstance(op, ops.Piecewise)
    breaks, slopes, _ = op.tables(node.shape)
    order = torch.arange(len(breaks), device=states.device)[:, None]
    side = torch.where(order < states[:, None], 1.0, -1.0)
    distances = inputs[:, :, None] - constant[:, None, None] * breaks
    return side[:, None] * distances, (slopes[1:] != slopes[:-1]).expand(len(states), -1, -1)
