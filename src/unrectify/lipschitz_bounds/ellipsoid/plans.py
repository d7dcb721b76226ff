"""Turning a stretch of the graph into steps of the ellipsoid recursion."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from unrectify.graph import ops
from unrectify.graph.network import Network, Node
from unrectify.lipschitz_bounds.ellipsoid.recursion import BallStep, LinearStep, SlopeStep, Step
from unrectify.lipschitz_bounds.frequencies import frequencies, symbol_error, symbols, torus_for
from unrectify.lipschitz_bounds.methods.arc_norms import Ranges, constant_of
from unrectify.lipschitz_bounds.operator_norms import along_axis
from unrectify.numerics.rounding import gamma
from unrectify.numerics.spectra import CHUNK_VALUES
from unrectify.propagation.intervals import slope_range

MAX_WIDTH = 4096
_SINGLE_PRECISION_WIDTH = 200
_MAX_SYMBOL_VALUES = 1 << 25
_TUNING_TORUS = 3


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
    """A stretch has a cheap program to tune multipliers on, and full ones to prove them.

    ``work`` is about the number of floating-point operations in the proof.
    """

    method: str
    tuning: Callable[[], Program]
    proof: Callable[[], list[Program]]
    work: float


def _is_alias(node: Node) -> bool:
    return isinstance(node.op, ops.Reshape) or (
        isinstance(node.op, ops.Scale) and node.op.only_shifts
    )


def _program(
    nodes: Sequence[Node],
    size: int,
    like: Tensor,
    step_for: Callable[[Node, tuple[int, ...]], Step],
) -> Program:
    names, steps = {nodes[0].index: nodes[0].index}, []
    for node in nodes[1:]:
        sources = tuple(names[source] for source in node.inputs)
        names[node.index] = sources[0] if _is_alias(node) else node.index
        if not _is_alias(node):
            steps.append(step_for(node, sources))
    return Program(nodes[0].index, size, steps, names[nodes[-1].index], like)


def _is_bounded(node: Node, ranges: Ranges) -> bool:
    if isinstance(node.op, ops.Product):
        return False
    return isinstance(node.op, ops.Linear) or constant_of(node, ranges) < math.inf


def dense_plan(
    net: Network, start: int, end: int, ranges: Ranges, plain_start: bool
) -> Plan | None:
    """One multiplier for each unit. A wide input is fine if it has a plain ℓ2 norm and only dense
    layers read it.
    """
    nodes = net.nodes[start : end + 1]
    at_start = {start}
    for node in nodes[1:]:
        if _is_alias(node) and node.inputs[0] in at_start:
            at_start.add(node.index)
    readers = [n for n in nodes[1:] if n.index not in at_start and at_start.intersection(n.inputs)]
    is_implicit = plain_start and len(readers) == 1 and _is_flat_dense(readers[0])
    held = [node for node in nodes if not (is_implicit and node.index in at_start)]
    if any(n.size > MAX_WIDTH for n in held) or not all(_is_bounded(n, ranges) for n in nodes[1:]):
        return None

    def build(dtype: torch.dtype) -> Program:
        def step_for(node: Node, sources: tuple[int, ...]) -> Step:
            if isinstance(node.op, ops.Linear):
                return _dense_linear(net, node, sources, dtype)
            if isinstance(node.op, ops.Piecewise | ops.Pointwise):
                return SlopeStep(sources, node.index, *slope_range(node, ranges[node.inputs[0]]))
            return BallStep(sources, node.index, constant_of(node, ranges), node.size)

        return _program(nodes, nodes[0].size, torch.zeros(1, dtype=dtype), step_for)

    nonlinear = [net.nodes[n.inputs[0]].size for n in nodes[1:] if not isinstance(n.op, ops.Linear)]
    widest = max(node.size for node in held)
    work = sum(7.0 * size**3 for size in [*nonlinear, nodes[-1].size])
    work += sum(8.0 * widest * node.size * getattr(node.op, "terms", 0) for node in nodes[1:])
    tuning = torch.float32 if max(nonlinear, default=0) > _SINGLE_PRECISION_WIDTH else torch.float64
    return Plan("ellipsoid", lambda: build(tuning), lambda: [build(torch.float64)], work)


def _is_flat_dense(node: Node) -> bool:
    return isinstance(node.op, ops.Dense) and node.size == len(node.op.weight)


def _dense_linear(net: Network, node: Node, sources: tuple[int, ...], dtype: torch.dtype) -> Step:
    assert isinstance(node.op, ops.Linear)
    op = node.op.converted(lambda c: c.to(dtype) if c.is_floating_point() else c)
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
    convolution, which must therefore read activations. Only the stretch's input may be strided.
    """
    nodes = net.nodes[start : end + 1]
    convs = [(node, node.op) for node in nodes[1:] if isinstance(node.op, ops.Conv)]
    if not convs or not _splits_by_frequency(nodes, convs[0][1], ranges):
        return None
    first = convs[0][1]
    axis, phases = -first.rank - 1, math.prod(first.strides)
    tori = [torus_for(conv, net.nodes[node.inputs[0]].shape, node.shape) for node, conv in convs]
    torus = [
        max(lengths) for lengths in zip(*tori, *(node.shape[-first.rank :] for node in nodes[1:]))
    ]
    size, channels = nodes[0].shape[axis] * phases, max(node.shape[axis] for node in nodes[1:])
    count = math.prod(torus[:-1]) * (torus[-1] // 2 + 1)
    if count * channels * max(size, channels) > _MAX_SYMBOL_VALUES:
        return None

    @functools.cache
    def by_channel(node: Node) -> tuple[Tensor, Tensor]:
        slopes = slope_range(node, ranges[node.inputs[0]])
        least, most = (s.reshape(node.shape[axis], -1) for s in slopes)
        return least.amin(1).clamp(max=0), most.amax(1).clamp(min=0)

    def build(turns: Tensor, dtype: torch.dtype) -> Program:
        def step_for(node: Node, sources: tuple[int, ...]) -> Step:
            if isinstance(node.op, ops.Linear):
                return _spectral_linear(node, sources, axis, turns, dtype)
            return SlopeStep(sources, node.index, *by_channel(node))

        return _program(nodes, size, torch.zeros(len(turns), dtype=dtype), step_for)

    at_once = max(1, CHUNK_VALUES // (channels * max(size, channels)))
    coarse = torch.cat(
        [frequencies([_TUNING_TORUS] * first.rank)[1:], frequencies([2] * first.rank)]
    )
    return Plan(
        "ellipsoid by frequency",
        lambda: build(coarse, torch.complex64),
        lambda: [build(part, torch.complex128) for part in frequencies(torus).split(at_once)],
        80.0 * count * len(convs) * channels**3,
    )


def _splits_by_frequency(nodes: Sequence[Node], first: ops.Conv, ranges: Ranges) -> bool:
    axis, start = -first.rank - 1, nodes[0].index
    masked = {start}  # The tensors that are zero outside the image.
    for node in nodes[1:]:
        op, is_masked = node.op, masked.issuperset(node.inputs)
        wanted = first.strides if start in node.inputs else (1,) * first.rank
        strides = op.strides if isinstance(op, ops.Conv) else (1,) * first.rank
        if strides != wanted or len(node.shape) < -axis or math.prod(node.shape[:axis]) > 1:
            return False
        if isinstance(op, ops.Conv):
            fits, is_masked = is_masked and not op.transposed, False
        elif isinstance(op, ops.Piecewise | ops.Pointwise):
            fits, is_masked = _is_bounded(node, ranges), True
        elif isinstance(op, ops.Scale):
            fits = along_axis(op.weight, node.shape, axis) is not None
        else:
            fits = isinstance(op, ops.Add) or (isinstance(op, ops.Concat) and op.axis == axis)
        if not fits:
            return False
        if is_masked:
            masked.add(node.index)
    return True


def _spectral_linear(
    node: Node, sources: tuple[int, ...], axis: int, turns: Tensor, dtype: torch.dtype
) -> Step:
    op = node.op
    if isinstance(op, ops.Conv):

        def matrices(conv: ops.Conv, at: Tensor) -> Tensor:
            groups = symbols(conv, at)
            if conv.groups > 1:
                groups = torch.einsum("fgoi,gh->fgohi", groups, torch.eye(conv.groups).to(groups))
            return groups.reshape(len(at), len(conv.weight), -1)

        adjoint = functools.cache(lambda: matrices(op, turns).to(dtype).mH)
        error = symbol_error(op) + gamma(2 * op.terms * math.prod(op.strides))

        def magnitudes(rows: Sequence[Tensor]) -> Tensor:
            return rows[0] @ matrices(op.map_weights(torch.abs), 0 * turns[:1])[0].real.T

        return LinearStep(
            sources, node.index, lambda x: x[0] @ adjoint(), magnitudes, error, adjoint
        )

    plain: ops.Linear = ops.Concat(-1) if isinstance(op, ops.Concat) else ops.Add()
    if isinstance(op, ops.Scale):
        plain = ops.Scale(along_axis(op.weight, node.shape, axis).to(dtype.to_real()))  # type: ignore[union-attr]
    absolute = plain.map_weights(torch.abs)
    return LinearStep(
        sources, node.index, lambda x: plain.linear(*x), lambda x: absolute.linear(*x), gamma(2)
    )
