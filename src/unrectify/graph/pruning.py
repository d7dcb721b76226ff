"""Cutting a network down to the elements that some of its outputs depend on."""

import dataclasses

import numpy as np
import torch
from torch import Tensor

from unrectify.graph import ops
from unrectify.graph.draft import Draft, Value
from unrectify.graph.names import distinct
from unrectify.graph.network import Network, Node
from unrectify.support.torch_modes import in_plain_torch

_MOVES = ops.Reshape | ops.Gather | ops.Concat
_CURVES = ops.Smooth | ops.Product
_ELEMENTWISE = ops.Scale | ops.Add | ops.Piecewise | ops.Pointwise | ops.Multiply | ops.Divide


@in_plain_torch
def pruned(net: Network, outputs: np.ndarray) -> Network:
    """The network of these flat ``outputs``, with no decision. No weight is recomputed."""
    copier = _Copier(net, _needed_elements(net, outputs))
    with copier.draft.named("output"):
        end = copier.take(len(net.nodes) - 1, outputs)
    return copier.draft.finish(
        [end],
        net.input_ports,
        None,
        {name: copier.whole[old].index for name, old in net.tensors.items() if old in copier.whole},
        precision=net.precision,
        notes=net.notes,
        decision_notes=net.decision_notes,
        in_raw_units=net.in_raw_units,
        input_names=net.input_names,
        output_names=net.output_names and distinct(map(net.output_name, outputs.tolist())),
    )


def has_unread_curves(net: Network) -> bool:
    """Whether no output depends on some smooth node or product, as behind a slice of a join."""
    curves = [node.index for node in net.nodes if isinstance(node.op, _CURVES)]
    needed = _needed_elements(net, np.arange(net.output_size)) if curves else []
    return not all(needed[index].any() for index in curves)


def _needed_elements(net: Network, outputs: np.ndarray) -> list[np.ndarray]:
    """For each node, which of its flat elements are kept."""
    needed = [np.zeros(node.size, bool) for node in net.nodes]
    needed[0][:] = needed[-1][outputs] = True
    is_curved = [False] * len(net.nodes)
    for node in net.nodes:
        follows_curve = any(is_curved[source] for source in node.inputs)
        is_curved[node.index] = follows_curve or isinstance(node.op, _CURVES)
    for node in reversed(net.nodes):
        if not needed[node.index].any():
            continue
        if not _can_narrow(node, is_curved[node.index]):
            for index in (node.index, *node.inputs):
                needed[index][:] = True
            continue
        for source, positions in zip(node.inputs, _reads(net, node, needed[node.index])):
            needed[source][positions[positions >= 0]] = True
    return needed


def _can_narrow(node: Node, is_curved: bool) -> bool:
    """Images stay whole, for the analyses that use their layout, unless that may keep a curve."""
    is_vector = node.size == max(node.shape, default=1)
    if isinstance(node.op, ops.Dense):
        return node.size == node.shape[-1]
    if isinstance(node.op, _ELEMENTWISE | ops.Max):
        return is_vector or is_curved
    return isinstance(node.op, _MOVES)


def _reads(net: Network, node: Node, kept: np.ndarray) -> list[np.ndarray]:
    """For each input, the flat positions that the ``kept`` elements read, with -1 for none."""
    match op := node.op:
        case ops.Dense():
            return [np.flatnonzero(_array(op.weight)[kept].any(0))]
        case ops.Max():
            return [_array(op.candidates)[:, kept]]
        case ops.Gather():
            return [_array(op.index).ravel()[kept]]
        case ops.Concat():
            parts = [net.nodes[source] for source in node.inputs]
            positions = [np.arange(part.size).reshape(part.shape) for part in parts]
            owners = [np.full(part.shape, number) for number, part in enumerate(parts)]
            position, owner = (
                np.concatenate(x, op.axis).ravel()[kept] for x in (positions, owners)
            )
            return [np.where(owner == number, position, -1) for number in range(len(parts))]
    return [np.flatnonzero(kept)] * len(node.inputs)


def _array(constant: Tensor) -> np.ndarray:
    return constant.detach().cpu().numpy()


class _Copier:
    """Copies the kept elements of each node. A node that loses some becomes a vector."""

    def __init__(self, net: Network, needed: list[np.ndarray]) -> None:
        self.net, self.draft = net, Draft(net.nodes[0].shape, net.nodes[0].name)
        self.whole = {0: self.draft.input}
        # For each node its copy, and the place of each of its elements there. The last place is
        # -1, so that the position -1, which stands for zero, stays -1.
        self.values = dict(self.whole)
        self.places = [np.append(np.where(kept, kept.cumsum() - 1, -1), -1) for kept in needed]
        for node, kept in zip(net.nodes[1:], needed[1:]):
            if kept.any():
                self.values[node.index] = self._copy(node, kept)
            if kept.all():
                self.whole[node.index] = self.values[node.index]

    def take(self, index: int, positions: np.ndarray) -> Value:
        """Flat ``positions`` of an original node. Those that were not kept give zero."""
        source = self.values.get(index, self.draft.input)
        return self.draft.gather(source, self.places[index][positions])

    def _copy(self, node: Node, kept: np.ndarray) -> Value:
        if kept.all() and all(source in self.whole for source in node.inputs):
            inputs = [self.whole[source] for source in node.inputs]
            return self.draft.node(node.op, *inputs, name=node.name)
        with self.draft.named(f"{node.name}.part"):
            op, inputs = self._narrowed(node, kept, _reads(self.net, node, kept))
            if (bias := getattr(node.op, "bias", None)) is not None:
                assert isinstance(op, ops.Linear)
                op = dataclasses.replace(op, bias=bias.expand(node.shape).flatten()[kept])
            value = self.draft.node(op, *inputs, name=node.name)
            return self.draft.reshape(value, node.shape) if kept.all() else value

    def _narrowed(
        self, node: Node, kept: np.ndarray, reads: list[np.ndarray]
    ) -> tuple[ops.Operation, list[Value]]:
        """An operation that gives the kept elements as a vector, but for the bias."""
        match op := node.op:
            case ops.Reshape() | ops.Gather() | ops.Concat():
                joined, places = self._joined(node, reads)
                return ops.Gather(torch.from_numpy(places)), [joined]
            case ops.Max():
                source = node.inputs[0]
                index = torch.from_numpy(np.ascontiguousarray(self.places[source][reads[0]]))
                return ops.Max(index, op.sign), [self.values[source]]
            case ops.Dense():
                # Rows of zeros read one column of zeros, which no node has to supply.
                columns = reads[0] if len(reads[0]) else np.array([-1])
                return ops.Dense(op.weight[kept][:, columns]), [self.take(node.inputs[0], columns)]
            case ops.Scale():
                op = ops.Scale(op.weight.expand(node.shape).flatten()[kept])
            case ops.Piecewise() if any(table[0].numel() > 1 for table in op.constants().values()):
                breaks, slopes, offsets = (table[:, kept] for table in op.tables(node.shape))
                op = ops.Piecewise(breaks, slopes, offsets, op.name)
            case ops.Piecewise():
                op = op.converted(torch.flatten)
        return op, [self.take(source, positions) for source, positions in zip(node.inputs, reads)]

    def _joined(self, node: Node, reads: list[np.ndarray]) -> tuple[Value, np.ndarray]:
        """The inputs that a move still reads, end to end, and each element's place among them."""
        parts, places, start = [], np.full(len(reads[0]), -1), 0
        for source, positions in zip(node.inputs, reads):
            if (is_read := positions >= 0).any():
                parts.append(self.values[source])
                places[is_read] = start + self.places[source][positions[is_read]]
                start += parts[-1].size
        if len(parts) > 1:
            return self.draft.concat([self.draft.flatten(part) for part in parts]), places
        return (parts[0] if parts else self.draft.input), places
