"""Cutting a network into blocks, each with the tightest bound that its width allows.

Training uses up any slack that a bound has. So no block gets a method that the proof in
``lipschitz_bounds/ellipsoid`` lacks, or what was trained could not be certified.
"""

import itertools
import math
from collections.abc import Iterator

from unrectify.graph import ops
from unrectify.graph.network import Network, Node
from unrectify.lipschitz_bounds.frequencies import torus_for
from unrectify.lipschitz_bounds.operator_norms import along_axis
from unrectify.support.sizes import BATCH_VALUES
from unrectify.training.bounding.blocks import AlongArcs, ByFrequency, ByUnit
from unrectify.training.bounding.norms import Norms

Block = AlongArcs | ByUnit
_MAX_OUTPUTS = 1024  # So many get a margin for each pair, whatever the limit on other layers.


def blocks_of(norms: Norms, trained: set[int], max_width: float) -> list[Block]:
    net, cuts = norms.template, _bottlenecks(norms.template)
    blocks, done, last = list[Block](), 0, len(net.nodes) - 1
    for start in cuts[:-1]:
        if start < done or _is_alone(net, start + 1, cuts):
            continue
        entries = _entries(net, start)
        dense = _end_of(net, start, _narrow(net, start, entries, max_width), cuts)
        spectral = _end_of(net, start, _convolutional(net, start, max_width), cuts)
        end = max(dense, spectral)
        if not _can_gain(net, start, end) and not (end == dense == last and entries):
            continue
        blocks += [AlongArcs(norms, done, start)] if done < start else []
        if end == dense:
            blocks.append(ByUnit(norms, start, end, trained, entries))
        else:
            blocks.append(ByFrequency(norms, start, end, trained, *_torus(net, start, end)))
        done = end
    return [*blocks, AlongArcs(norms, done, last)] if done < last or not blocks else blocks


def _bottlenecks(net: Network) -> list[int]:
    """The nodes that every path from input to output passes."""
    reaches = itertools.accumulate((max(readers, default=0) for readers in net.consumers), max)
    return [index for index, reach in zip(range(len(net.nodes)), [0, *reaches]) if reach <= index]


def _is_alone(net: Network, index: int, cuts: list[int]) -> bool:
    """Whether a node is a block in itself, and one that makes a ball of a ball."""
    op = net.nodes[index].op
    is_round = isinstance(op, ops.Reshape) or not isinstance(op, ops.Linear)
    return is_round and index in cuts and index - 1 in cuts


def _end_of(net: Network, start: int, fitting: Iterator[Node], cuts: list[int]) -> int:
    """The last cut among the fitting nodes. Activations at the end need no multipliers."""
    reach = max((node.index for node in fitting), default=start)
    end = max(cut for cut in cuts if cut <= reach)
    while start < end < len(net.nodes) - 1 and _is_alone(net, end, cuts):
        end -= 1
    return end


def _can_gain(net: Network, start: int, end: int) -> bool:
    """Whether there is more to a block than one layer and what scales or moves its values."""
    nodes = net.nodes[start + 1 : end + 1]
    return sum(isinstance(n.op, ops.Dense | ops.Conv | ops.Join) for n in nodes) > 1 or (
        end == len(net.nodes) - 1 and any(isinstance(n.op, ops.Dense) for n in nodes)
    )


def _entries(net: Network, start: int) -> list[int]:
    """The nodes that read the start, if each is a dense layer on all of it."""
    found = []
    for node in (net.nodes[index] for index in net.consumers[start]):
        if isinstance(node.op, ops.Reshape) and (further := _entries(net, node.index)):
            found += further
        elif isinstance(node.op, ops.Dense) and node.size == len(node.op.weight):
            found.append(node.index)
        else:
            return []
    return found


def _narrow(net: Network, start: int, entries: list[int], max_width: float) -> Iterator[Node]:
    if not entries and net.nodes[start].size > max_width:
        return
    last_layer = max((n.index for n in net.nodes if isinstance(n.op, ops.Dense)), default=math.inf)
    for node in net.nodes[start + 1 :]:
        is_output = node.index >= last_layer and node.size == net.output_size <= _MAX_OUTPUTS
        if node.size > max_width and not is_output and not isinstance(node.op, ops.Reshape):
            return
        yield node


def _convolutional(net: Network, start: int, max_width: float) -> Iterator[Node]:
    """The nodes that act alike at each site, and only the start's readers with a stride."""
    first = next((n.op for n in net.nodes[start + 1 :] if isinstance(n.op, ops.Conv)), None)
    if first is None:
        return
    axis, unstrided = -first.rank - 1, (1,) * first.rank
    masked = {start}  # The tensors that are zero outside the image.
    for node in net.nodes[start + 1 :]:
        op, is_masked = node.op, masked.issuperset(node.inputs)
        strides = first.strides if start in node.inputs else unstrided
        is_image = len(node.shape) >= -axis and math.prod(node.shape[:axis]) == 1
        if not is_image or getattr(op, "strides", unstrided) != strides:
            return
        if node.shape[axis] > max_width or node.size * node.shape[axis] > BATCH_VALUES:
            return
        if isinstance(op, ops.Conv) and is_masked and not op.transposed:
            is_masked = False
        elif isinstance(op, ops.Piecewise | ops.Pointwise):
            is_masked = True
        elif not _acts_by_channel(node, axis):
            return
        masked |= {node.index} if is_masked else set()
        yield node


def _acts_by_channel(node: Node, axis: int) -> bool:
    if isinstance(node.op, ops.Scale):
        return along_axis(node.op.weight, node.shape, axis) is not None
    return isinstance(node.op, ops.Add) or (
        isinstance(node.op, ops.Concat) and node.op.axis == axis
    )


def _torus(net: Network, start: int, end: int) -> tuple[tuple[int, ...], int]:
    """A torus on which no convolution wraps, and the number of phases of the start."""
    nodes = net.nodes[start + 1 : end + 1]
    convs = [(node, node.op) for node in nodes if isinstance(node.op, ops.Conv)]
    tori = [torus_for(conv, net.nodes[node.inputs[0]].shape, node.shape) for node, conv in convs]
    sides = zip(*tori, *(node.shape[-len(tori[0]) :] for node in nodes))
    return tuple(map(max, sides)), math.prod(convs[0][1].strides)
