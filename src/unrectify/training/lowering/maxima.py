"""Maxima, minima and sorting."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from unrectify.graph import ops
from unrectify.graph.draft import Draft, Value
from unrectify.training.lowering.activations import bounded
from unrectify.training.lowering.arithmetic import axes_of
from unrectify.training.lowering.site import Operand, Site, lowers


def largest(site: Site, x: Value, candidates: np.ndarray, sign: int = 1) -> Value:
    """The max, or with ``sign`` -1 the min, over the first axis of some flat positions."""
    return site.node(ops.Max(torch.from_numpy(np.array(candidates, order="C")), sign), x)


def origin(draft: Draft, x: Value) -> tuple[Value, np.ndarray]:
    """The value that ``x`` only picks from, and the flat positions that it picks."""
    positions = x.positions()
    while True:
        node = draft.nodes[x.index]
        if isinstance(node.op, ops.Gather) and not node.op.pads and node.op.bias is None:
            positions = node.op.index.numpy().ravel()[positions]
        elif not isinstance(node.op, ops.Reshape):
            return x, positions
        x = draft.value(node.inputs[0])


@lowers("maximum", "minimum")
def extreme_of_two(site: Site, a: Operand, b: Operand) -> Value:
    sign, draft = 1 if site.operation == "maximum" else -1, site.draft
    if not isinstance(a, Value):
        return extreme_of_two(site, b, a)
    if not isinstance(b, Value):
        return bounded(site, a, b, sign)
    (first, left), (second, right) = (origin(draft, site.spread(x)) for x in (a, b))
    if first != second:
        first, right = (
            draft.concat([draft.flatten(first), draft.flatten(second)]),
            right + first.size,
        )
    return largest(site, first, np.stack([left, right]), sign)


@lowers("amax", "amin", "max", "min")
def extreme(site: Site, x: Value, axes: Any = None, keepdim: bool = False) -> Value:
    (source, positions), over = origin(site.draft, x), axes_of(x, axes)
    candidates = np.moveaxis(positions, over, range(len(over))).reshape(-1, *site.shape)
    return largest(site, source, candidates, 1 if "max" in site.operation else -1)


def _exchanges(length: int) -> Iterator[np.ndarray]:
    """The rounds of Batcher's odd-even merge sort, each as two rows of places to compare."""
    for run in (1 << power for power in range((length - 1).bit_length())):
        for gap in (run >> power for power in range(run.bit_length())):
            low = np.arange(gap % run, length - gap)
            is_first = (low - gap % run) // gap % 2 == 0
            low = low[is_first & (low // (2 * run) == (low + gap) // (2 * run))]
            if len(low):
                yield np.stack([low, low + gap])


@lowers("sort")
def sort(
    site: Site, x: Value, dim: int = -1, descending: bool = False, stable: bool | None = None
) -> Value:
    draft = site.draft
    x, positions = origin(draft, x)
    places = np.moveaxis(positions, dim, 0).copy()
    for pairs in _exchanges(len(places)):
        rest = np.setdiff1d(np.arange(len(places)), pairs)
        candidates = places[pairs].reshape(2, -1)
        parts = [largest(site, x, candidates, sign) for sign in (-1, 1)]
        x = draft.concat([*parts, *([draft.gather(x, places[rest].ravel())] if len(rest) else [])])
        places[np.concatenate([*pairs, rest])] = x.positions().reshape(places.shape)
    return draft.gather(x, np.moveaxis(places[::-1] if descending else places, 0, dim))
