"""Narrower ranges for the units, each end by a small search of its own.

A unit's relaxation is as loose as its range, and every later range inherits that. So in a deep
network, a few splits for each range often do more than thousands for the outputs.
"""

import heapq
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unrectify.search.units.batch import Batch, Query, work_of
from unrectify.search.units.cells import COLD, PAIRS, WARM, Cell, bounded, halves
from unrectify.search.units.kernels.lanes import LANES
from unrectify.search.units.layout import Layout
from unrectify.search.units.ranges import Ranges

# An end is left alone once a point comes this near it, as a share of the range.
_CLOSE = 0.01


class End(NamedTuple):
    """The upper end of ``sign`` times a row, and the most splits to spend on it."""

    layer: int
    sign: int
    row: int
    splits: int


def ends_to_tighten(layout: Layout, ranges: Ranges, splits: int) -> tuple[End, ...]:
    """In the order of work. Upper ends come first, since most unstable ReLUs prove to be off."""
    bends, ends = ranges.bends(layout), []
    for layer, (start, end) in enumerate(itertools.pairwise(layout.starts[:-1])):
        if start:  # With no cuts or units before it, a row's range is exact.
            rows = (start + np.flatnonzero(bends[start:end])).tolist()
            ends += [End(layer, sign, row, splits) for sign in (1, -1) for row in rows]
    return tuple(ends)


def work_of_ends(layout: Layout, ends: Sequence[End]) -> float:
    """The most that tightening these takes."""
    layers = range(len(layout.starts) - 1)
    cold, warm = (
        [work_of(layout, layer, len(rates)) for layer in layers] for rates in (COLD, WARM)
    )
    return sum(cold[end.layer] / LANES + warm[end.layer] * end.splits / PAIRS for end in ends)


def tightened(
    batch: Batch, ranges: Ranges, ends: Sequence[End], most_work: float
) -> tuple[Ranges, Sequence[End]]:
    """The ranges after work on the first few ends, and the ends that remain."""
    layout, bends, layer = batch.layout, ranges.bends(batch.layout), ends[0].layer
    chosen: list[End] = []
    work = batch.work
    while ends and ends[0].layer == layer and len(chosen) < LANES:
        chosen += [ends[0]] * int(bends[ends[0].row])
        ends = ends[1:]
    if chosen:
        rows, signs = np.array([(end.row, end.sign) for end in chosen]).T
        bounds = _search(batch, ranges, chosen, work + most_work)
        for sign in np.unique(signs):
            own, free = bounds[signs == sign], np.full((signs == sign).sum(), np.inf)
            ranges = ranges.narrowed(
                layout, rows[signs == sign], *((-free, own) if sign > 0 else (-own, free))
            )
    return ranges, ends


def _search(batch: Batch, ranges: Ranges, ends: list[End], most_work: float) -> np.ndarray:
    """Proven bounds on these ends. Their searches take turns, each with its highest cell."""
    layout, layer, tickets = batch.layout, ends[0].layer, itertools.count()
    rows = np.array([end.row for end in ends])
    known = np.where([end.sign > 0 for end in ends], ranges.upper[rows], -ranges.lower[rows])
    room = _CLOSE * (ranges.upper - ranges.lower)[rows]
    # A ReLU that is stable needs no more. On a curve's lines, points prove nothing about its range.
    floors = np.where(layout.kinds[rows] < 0, 0.0, -np.inf)
    heaps: list[list[tuple[float, int, Cell]]] = [[] for _ in ends]
    spent, rates = [0] * len(ends), COLD
    cells = [Cell(np.inf, n, Query.of(ranges, layout, [e.row], e.sign)) for n, e in enumerate(ends)]
    while True:
        targets = [cell.target for cell in cells]
        for cell in bounded(batch, cells, layer, rates, floors[targets].tolist()):
            heapq.heappush(heaps[cell.target], (-cell.bound, next(tickets), cell))
        if not len(layout.curved) and ends[0].splits:
            np.fmax.at(floors, targets, batch.witnesses()[1][: len(cells)] + room[targets])
        chosen: list[Cell] = []
        while len(chosen) < PAIRS:
            waiting = [
                number
                for number, heap in enumerate(heaps)
                if heap and spent[number] < ends[number].splits and heap[0][2].row >= 0
                if min(known[number], heap[0][2].bound) > floors[number]
            ]
            if not waiting:
                break
            for number in sorted(waiting, key=spent.__getitem__)[: PAIRS - len(chosen)]:
                chosen.append(heapq.heappop(heaps[number])[2])
                spent[number] += 1
        if not chosen or batch.work > most_work or not batch.budget.seconds_left:
            left = [*chosen, *(heap[0][2] for heap in heaps if heap)]
            bounds = np.full(len(ends), -np.inf)
            np.maximum.at(bounds, [cell.target for cell in left], [cell.bound for cell in left])
            return bounds
        cells, rates = halves(batch, chosen), WARM
