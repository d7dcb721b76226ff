"""Convolving patches: each entry is multiplied by the kernel, and spread over the sites nearby."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from unrectify.graph import ops
from unrectify.graph.ops import Shape
from unrectify.propagation.patches.layout import Layout
from unrectify.propagation.patches.patches import Patches, Reserve, blank
from unrectify.support.sizes import CACHE_VALUES, batch_length

# A site is multiplied alone if it has so many entries, and so many products. That pays for a copy
# of the kernel without the channels that are off there, which in a trained network are most.
_CROWDED, _CROWDED_PRODUCTS = 24, 1 << 21
_FEWEST_ROWS = 256  # Matrix products with fewer rows are slow.


def convolved(op: ops.Conv, x: Patches, source: Shape, shape: Shape, reserve: Reserve) -> Patches:
    """Apply the linear part of a convolution from the shape ``source`` to ``shape``."""
    axis = len(shape) - op.rank - 1
    x = x.in_layout(Layout.along(source, axis, axis + 1), reserve)
    layout = Layout.along(shape, axis, axis + 1)
    if not len(x):
        return Patches.none(layout, x.values.device)
    (sites,) = x.counts.nonzero().T
    targets, phases = _targets(op, sites, source[axis + 1 :], shape[axis + 1 :])
    phases, order = phases.sort(stable=True)
    sites, targets = sites[order], targets[order]
    entries, owners = x.entries_at(sites)
    reserve(len(entries) * targets.shape[1])
    targets = targets.index_select(0, owners)
    reaches = targets >= 0
    generators = x.generators[entries, None].expand_as(targets)
    result, places = blank(layout, targets[reaches], generators[reaches], reserve)
    targets.masked_scatter_(reaches, places)  # Now they are entries of the result.

    kernel = _by_input_channel(op)
    for run in _runs(x.counts[sites].tolist(), phases.tolist(), kernel):
        reserve(0)
        (taps,) = reaches[run].any(0).nonzero().T
        if not len(taps):
            continue
        products = _products(x.values.index_select(0, entries[run]), kernel, taps)
        # One tap sends no two entries to the same place, so sums have one order on every device.
        for places, product in zip(targets[run, taps].T.contiguous(), products.unbind(1)):
            if int(places.min()) < 0:
                (inside,) = (places >= 0).nonzero().T
                places, product = places[inside], product.index_select(0, inside)
            result.values.index_add_(0, places, product)
    return result


def _targets(op: ops.Conv, sites: Tensor, source: Shape, space: Shape) -> tuple[Tensor, Tensor]:
    """The site that each tap sends each site to, or -1. Sites of one *phase* use the same taps."""
    targets = (sites // math.prod(source))[:, None]
    is_inside, phases = torch.ones_like(targets, dtype=torch.bool), torch.zeros_like(sites)
    for axis, (stride, dilation, before) in enumerate(zip(op.strides, op.dilations, op.before)):
        at = sites // math.prod(source[axis + 1 :]) % source[axis]
        offsets = dilation * torch.arange(op.weight.shape[2 + axis], device=sites.device) - before
        if op.transposed:
            to = at[:, None] * stride + offsets
        else:
            to, phases = at[:, None] - offsets, phases * stride + at % stride
            to = (to // stride).where(to % stride == 0, -1)
        targets = (targets[:, :, None] * space[axis] + to[:, None]).flatten(1)
        is_inside = (is_inside[:, :, None] & ((to >= 0) & (to < space[axis]))[:, None]).flatten(1)
    return targets.where(is_inside, -1), phases


def _by_input_channel(op: ops.Conv) -> Tensor:
    """The weights as (groups, inputs of a group, taps, outputs of a group)."""
    weight = op.weight.flatten(2).unflatten(0, (op.groups, -1))
    return weight.permute((0, 1, 3, 2) if op.transposed else (0, 2, 3, 1)).contiguous()


def _runs(counts: list[int], phases: list[int], kernel: Tensor) -> Iterator[slice]:
    """Runs of entries to multiply at once: those of a crowded site, or of several of one phase."""
    longest = max(_FEWEST_ROWS, batch_length(kernel.numel() // kernel.shape[1], CACHE_VALUES))
    crowded = max(_CROWDED, _CROWDED_PRODUCTS // kernel.numel()) if len(kernel) == 1 else math.inf
    start = stop = 0
    for site, count in enumerate(counts):
        stop += count
        is_last = site + 1 == len(counts) or phases[site + 1] != phases[site]
        if is_last or stop - start >= longest or max(count, counts[site + 1]) >= crowded:
            yield slice(start, stop)
            start = stop


def _products(rows: Tensor, kernel: Tensor, taps: Tensor) -> Tensor:
    """What each row of input channels sends through each of some taps, as (rows, taps, outputs)."""
    groups, inputs, all_taps, outputs = kernel.shape
    if groups > 1:
        grouped = rows.reshape(len(rows), groups, inputs)
        return torch.einsum("rgi,gito->rtgo", grouped, kernel[:, :, taps]).flatten(2)
    (used,) = rows.abs().sum(0).nonzero().T
    if len(used) < inputs:
        rows = rows.gather(1, used.expand(len(rows), -1))
    if len(used) < inputs or len(taps) < all_taps:
        kernel = kernel.view(-1, outputs).index_select(0, (used[:, None] * all_taps + taps).ravel())
    return (rows @ kernel.view(len(used), len(taps) * outputs)).view(len(rows), len(taps), outputs)
