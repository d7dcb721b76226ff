"""Turning a block of the graph into steps of the ellipsoid recursion."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from unrectify.graph import ops
from unrectify.graph.network import Network, Node
from unrectify.lipschitz_bounds.ellipsoid.recursion import BallStep, LinearStep, SlopeStep, Step
from unrectify.lipschitz_bounds.frequencies import frequencies, symbol_error, symbols, torus_for
from unrectify.lipschitz_bounds.groups.composites import VectorNorm
from unrectify.lipschitz_bounds.node_constants import Ranges, constant_of
from unrectify.lipschitz_bounds.operator_norms import along_axis, keeps_values
from unrectify.numerics.rounding import gamma
from unrectify.propagation.intervals import slope_range
from unrectify.propagation.walkers import Rules
from unrectify.support.budget import OPERATIONS_A_SECOND
from unrectify.support.sizes import CACHE_VALUES, STORED_VALUES, batch_length

MAX_WIDTH = 4096
_SINGLE_PRECISION_WIDTH = 200
_TUNING_TORUS = 3
# A proof's operations, for each cubed width, for each multiply-add that a row of Σ meets, and for
# each cubed number of channels at one frequency. It makes good use of only a few threads.
_NONLINEAR_WORK, _LINEAR_WORK, _FREQUENCY_WORK, _USEFUL_THREADS = 5.6, 6.4, 64.0, 4

Sources = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Program:
    """Steps from the tensor ``start``, of ``size`` rows. ``like`` has an entry a frequency."""

    start: int
    size: int
    steps: list[Step]
    end: int
    like: Tensor


@dataclass(frozen=True, eq=False)
class Plan:
    """A block has a cheap program to tune multipliers on, and full ones to prove them.

    ``work`` is about the number of floating-point operations in the proof.
    """

    is_dense: bool
    tuning: Callable[[], Program]
    proof: Callable[[], list[Program]]
    work: float

    @property
    def method(self) -> str:
        return "ellipsoid" if self.is_dense else "ellipsoid by frequency"

    @property
    def proof_seconds(self) -> float:
        return self.work / (OPERATIONS_A_SECOND * min(_USEFUL_THREADS, torch.get_num_threads()))


def _program(nodes: Sequence[Node], size: int, like: Tensor, rules: Rules, *more: Any) -> Program:
    names, steps = {nodes[0].index: nodes[0].index}, []
    for node in nodes[1:]:
        sources = tuple(names[source] for source in node.inputs)
        names[node.index] = sources[0] if keeps_values(node) else node.index
        if not keeps_values(node):
            steps.append(rules(node, sources, *more))
    return Program(nodes[0].index, size, steps, names[nodes[-1].index], like)


def _is_bounded(node: Node, ranges: Ranges) -> bool:
    if isinstance(node.op, ops.Product):
        return False
    return isinstance(node.op, ops.Linear) or constant_of(node, ranges) < math.inf


def dense_plan(
    net: Network, start: int, end: int, ranges: Ranges, plain_start: bool
) -> Plan | None:
    """One multiplier for each unit. An ℓ2 input may be wide if only one dense layer reads it."""
    nodes = net.nodes[start : end + 1]
    at_start = {start}
    for node in nodes[1:]:
        if keeps_values(node) and node.inputs[0] in at_start:
            at_start.add(node.index)
    readers = [n for n in nodes[1:] if n.index not in at_start and at_start.intersection(n.inputs)]
    is_implicit = plain_start and len(readers) == 1 and _is_flat_dense(readers[0])
    held = [node for node in nodes if not (is_implicit and node.index in at_start)]
    if any(n.size > MAX_WIDTH for n in held) or not all(_is_bounded(n, ranges) for n in nodes[1:]):
        return None

    def slopes(op: ops.Operation, node: Node, sources: Sources, _: torch.dtype) -> Step:
        return SlopeStep(sources, node.index, *slope_range(node, ranges[node.inputs[0]]))

    def ball(op: ops.Operation, node: Node, sources: Sources, _: torch.dtype) -> Step:
        return BallStep(sources, node.index, constant_of(node, ranges), node.size)

    table: dict[object, Callable[..., Step]] = {
        ops.Linear: functools.partial(_dense_linear, net),
        ops.Piecewise | ops.Pointwise: slopes,
        ops.Max | ops.Softmax | ops.Normalize | VectorNorm: ball,
    }

    def build(dtype: torch.dtype) -> Program:
        like = torch.zeros(1, dtype=dtype)
        return _program(nodes, nodes[0].size, like, Rules("the ellipsoid", table), dtype)

    nonlinear = [net.nodes[n.inputs[0]].size for n in nodes[1:] if not isinstance(n.op, ops.Linear)]
    widest = max(node.size for node in held)
    work = sum(_NONLINEAR_WORK * size**3 for size in [*nonlinear, nodes[-1].size])
    work += _LINEAR_WORK * widest * sum(n.size * getattr(n.op, "terms", 0) for n in nodes[1:])
    tuning = torch.float32 if max(nonlinear, default=0) > _SINGLE_PRECISION_WIDTH else torch.float64
    return Plan(True, lambda: build(tuning), lambda: [build(torch.float64)], work)


def _is_flat_dense(node: Node) -> bool:
    return isinstance(node.op, ops.Dense) and node.size == len(node.op.weight)


def _dense_linear(
    net: Network, op: ops.Linear, node: Node, sources: Sources, dtype: torch.dtype
) -> Step:
    op = op.in_type(dtype)
    shapes = [net.nodes[source].shape for source in node.inputs]

    def push(op: ops.Linear, blocks: Sequence[Tensor]) -> Tensor:
        rows = [block.reshape(-1, *shape) for block, shape in zip(blocks, shapes)]
        return op.linear(*rows).reshape(1, -1, node.size)

    def magnitudes(rows: Sequence[Tensor]) -> Tensor:
        return push(op.map_weights(torch.abs), rows)

    error = gamma(op.terms) if op.terms else 0.0
    adjoint = (lambda: op.constants()["weight"].T[None]) if _is_flat_dense(node) else None
    return LinearStep(sources, node.index, functools.partial(push, op), magnitudes, error, adjoint)


def spectral_plan(net: Network, start: int, end: int, ranges: Ranges) -> Plan | None:
    """One multiplier for each channel, so that the recursion splits by frequency on a torus.

    Outside the image, an activation is given the slope 0. That makes the zero padding of the next
    convolution, which must therefore read activations. Only the block's input may be strided.
    """
    nodes = net.nodes[start : end + 1]
    convs = [(node, node.op) for node in nodes[1:] if isinstance(node.op, ops.Conv)]
    if not convs or not _splits_by_frequency(nodes, convs[0][1], ranges):
        return None
    first = convs[0][1]
    axis, phases = -first.rank - 1, math.prod(first.strides)
    tori = [torus_for(conv, net.nodes[node.inputs[0]].shape, node.shape) for node, conv in convs]
    torus = list(map(max, zip(*tori, *(node.shape[-first.rank :] for node in nodes[1:]))))
    size, channels = nodes[0].shape[axis] * phases, max(node.shape[axis] for node in nodes[1:])
    count = math.prod(torus[:-1]) * (torus[-1] // 2 + 1)
    if 2 * count * channels * max(size, channels) > STORED_VALUES:  # Each is a complex value.
        return None

    @functools.cache
    def slopes(node: Node) -> tuple[Tensor, Tensor]:
        by_unit = slope_range(node, ranges[node.inputs[0]])
        least, most = (ends.reshape(node.shape[axis], -1) for ends in by_unit)
        return least.amin(1).clamp(max=0), most.amax(1).clamp(min=0)

    def scale(op: ops.Scale, node: Node, sources: Sources, turns: Tensor, like: Tensor) -> Step:
        weight = op.weight.expand(node.shape).reshape(node.shape[axis], -1)[:, 0]
        return _by_channel(ops.Scale(weight.to(like.real.dtype)), node, sources)

    table: dict[object, Callable[..., Step]] = {
        ops.Conv: _convolution,
        ops.Scale: scale,
        ops.Add: lambda op, node, sources, *_: _by_channel(ops.Add(), node, sources),
        ops.Concat: lambda op, node, sources, *_: _by_channel(ops.Concat(-1), node, sources),
        ops.Piecewise | ops.Pointwise: lambda op, n, s, *_: SlopeStep(s, n.index, *slopes(n)),
    }
    rules = Rules("the ellipsoid by frequency", table)

    def build(turns: Tensor, dtype: torch.dtype) -> Program:
        like = torch.zeros(len(turns), dtype=dtype)
        return _program(nodes, size, like, rules, turns, like)

    at_once = batch_length(channels * max(size, channels), CACHE_VALUES)
    coarse = [frequencies([_TUNING_TORUS] * first.rank)[1:], frequencies([2] * first.rank)]
    return Plan(
        False,
        lambda: build(torch.cat(coarse), torch.complex64),
        lambda: [build(part, torch.complex128) for part in frequencies(torus).split(at_once)],
        _FREQUENCY_WORK * count * len(convs) * channels**3,
    )


def _splits_by_frequency(nodes: Sequence[Node], first: ops.Conv, ranges: Ranges) -> bool:
    axis, start, unstrided = -first.rank - 1, nodes[0].index, (1,) * first.rank
    masked = {start}  # The tensors that are zero outside the image.
    # Each rule is told whether the node's inputs are masked. It returns whether the node fits, and
    # whether its output is masked.
    fitting = Rules[tuple[bool, bool]](
        "the ellipsoid by frequency",
        {
            ops.Conv: lambda op, _, m: (m and not op.transposed, False),
            ops.Piecewise | ops.Pointwise: lambda _, node, m: (_is_bounded(node, ranges), True),
            ops.Scale: lambda op, node, m: (along_axis(op.weight, node.shape, axis) is not None, m),
            ops.Add: lambda _, node, m: (True, m),
            ops.Concat: lambda op, _, m: (op.axis == axis, m),
            ops.Operation: lambda _, node, m: (False, False),
        },
    )
    for node in nodes[1:]:
        wanted = first.strides if start in node.inputs else unstrided
        is_image = len(node.shape) >= -axis and math.prod(node.shape[:axis]) <= 1
        if not is_image or getattr(node.op, "strides", unstrided) != wanted:
            return False
        fits, is_masked = fitting(node, masked.issuperset(node.inputs))
        if not fits:
            return False
        if is_masked:
            masked.add(node.index)
    return True


def _convolution(op: ops.Conv, node: Node, sources: Sources, turns: Tensor, like: Tensor) -> Step:
    def matrices(conv: ops.Conv, at: Tensor) -> Tensor:
        groups = symbols(conv, at)
        if conv.groups > 1:
            groups = torch.einsum("fgoi,gh->fgohi", groups, torch.eye(conv.groups).to(groups))
        return groups.reshape(len(at), len(conv.weight), -1)

    def magnitudes(rows: Sequence[Tensor]) -> Tensor:
        return rows[0] @ matrices(op.map_weights(torch.abs), 0 * turns[:1])[0].real.T

    adjoint = functools.cache(lambda: matrices(op, turns).to(like.dtype).mH)
    error = symbol_error(op) + gamma(2 * op.terms * math.prod(op.strides))  # Complex sums.
    return LinearStep(sources, node.index, lambda x: x[0] @ adjoint(), magnitudes, error, adjoint)


def _by_channel(op: ops.Linear, node: Node, sources: Sources) -> Step:
    """A scaling or a join, which acts alike at every frequency and sums two terms at most."""
    absolute = op.map_weights(torch.abs)
    return LinearStep(
        sources, node.index, lambda x: op.linear(*x), lambda x: absolute.linear(*x), gamma(2)
    )
