"""Pushing patches through the linear part of an operation. What has no rule turns them dense."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from unrectify.graph import ops
from unrectify.graph.ops import Shape, flat
from unrectify.propagation.patches.convolution import convolved
from unrectify.propagation.patches.layout import Layout
from unrectify.propagation.patches.patches import Patches, Reserve, blank, total
from unrectify.support.sizes import CACHE_VALUES, batch_length


def pushed(
    op: ops.Linear,
    inputs: Sequence[Patches],
    sources: Sequence[Shape],
    shape: Shape,
    reserve: Reserve,
) -> Patches:
    """The patches in the output of ``op``, which maps the shapes ``sources`` to ``shape``."""
    x, source = inputs[0], sources[0]
    match op:
        case ops.Reshape() | ops.Scale(only_shifts=True):
            return x
        case ops.Scale():
            return replace(x, values=x.scaled(op.weight.expand(shape)))
        case ops.Conv():
            return convolved(op, x, source, shape, reserve)
        case ops.Add():
            return total(inputs, reserve)
        case ops.Concat():
            parts = zip(inputs, _placements(op, sources, x.values.device))
            return total([picked(part, positions, reserve) for part, positions in parts], reserve)
        case ops.Gather():
            return picked(x, op.index, reserve)
        case ops.Resample() if not x.layout.is_dense:
            positions, weights = _taps(op, source)
            if layout := x.layout.after_picking(positions[0]):
                return _mixed(x, layout, positions, weights, reserve)
        case ops.Dense() if x.layout.inner == 1 and x.layout.channels == source[-1]:
            reserve(len(x) * shape[-1])
            layout = Layout(x.layout.outer, shape[-1], 1)
            return Patches(layout, x.sites, x.generators, op.linear(x.values))
    return _densely(op, x, source, math.prod(shape), reserve)


def picked(x: Patches, positions: Tensor, reserve: Reserve, like: Tensor | None = None) -> Patches:
    """The patches in a tensor that holds these flat ``positions`` of x, and zero for each -1.

    Where each channel picks from a window in its own way, as in a max, the layout follows ``like``:
    the same position in every window.
    """
    layout = x.layout.after_picking(positions if like is None else like)
    if layout is None:
        return _densely(ops.Gather(positions), x, (x.layout.size,), positions.numel(), reserve)
    return _mixed(x, layout, positions[None], None, reserve)


def _densely(op: ops.Linear, x: Patches, source: Shape, size: int, reserve: Reserve) -> Patches:
    if not len(x):
        return Patches.none(Layout.dense(size), x.values.device)
    x = x.in_layout(Layout.dense(x.layout.size), reserve)
    reserve(len(x) * size)
    return Patches.dense(x.generators, flat(op.linear(x.values.reshape(len(x), *source))))


def _placements(op: ops.Concat, sources: Sequence[Shape], device: torch.device) -> list[Tensor]:
    """For each input, its flat positions where they lie in the output, and -1 elsewhere."""
    own = [torch.arange(math.prod(shape), device=device).reshape(shape) for shape in sources]
    absent = [torch.full_like(positions, -1) for positions in own]
    return [op.linear(*absent[:i], own[i], *absent[i + 1 :]) for i in range(len(own))]


def _taps(op: ops.Resample, source: Shape) -> tuple[Tensor, Tensor]:
    """The flat position that each tap of each output reads, and its weight, as (taps, *output)."""
    positions = torch.arange(math.prod(source), device=op.index.device).reshape(source)
    positions = positions.index_select(op.axis, op.index.flatten())
    positions = positions.unflatten(op.axis, op.index.shape)
    weights = op.weight.reshape(*op.index.shape, *[1] * (-op.axis - 1)).expand_as(positions)
    return positions.movedim(op.axis, 0), weights.movedim(op.axis, 0)


def _mixed(
    x: Patches, layout: Layout, positions: Tensor, weights: Tensor | None, reserve: Reserve
) -> Patches:
    """The patches in a sum over taps of ``weights`` times the flat ``positions`` of x.

    A *link* joins one tap of a site in the result to a site of x that some of its channels read.
    """
    if not len(x):
        return Patches.none(layout, x.values.device)
    table = layout.table(positions)
    sites, channels = x.layout.locate(table.clamp(min=0))
    sites.masked_fill_(table < 0, -1)
    rows = torch.arange(len(table), device=table.device)[:, None]
    links = (rows * x.layout.sites + sites)[(sites >= 0) & (x.counts[sites] > 0)]
    links = links.unique_consecutive().unique()
    rows, read = links // x.layout.sites, links % x.layout.sites
    reserve(int(x.counts[read].sum()))
    entries, owners = x.entries_at(read)
    result, places = blank(layout, rows[owners] % layout.sites, x.generators[entries], reserve)
    factors = None if weights is None else layout.table(weights)

    # Within a tap each coefficient gets one term, so sums have one order on every device.
    taps = torch.bincount(rows[owners] // layout.sites).tolist()
    step = batch_length(max(layout.channels, x.layout.channels), CACHE_VALUES // 4)
    for tap in torch.arange(len(entries), device=table.device).split(taps):
        for part in tap.split(step):
            reserve(0)
            own = rows[owners[part]]
            values = x.values.index_select(0, entries[part])
            values = values.gather(1, channels.index_select(0, own))
            values.masked_fill_(sites.index_select(0, own) != read[owners[part], None], 0)
            if factors is not None:
                values *= factors.index_select(0, own)
            result.values.index_add_(0, places[part], values)
    return result
