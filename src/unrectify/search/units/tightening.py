"""Narrower ranges for the units, each end by a small search of its own.

A unit's relaxation is as loose as its range, and every later range inherits that. So in a deep
network, a few splits for each range often do more than thousands for the outputs.
"""

import heapq
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unrectify.search.units.batch import WORK_A_SECOND, Batch, Query, work_of
from unrectify.search.units.cells import COLD, PAIRS, WARM, Cell, bounded, halves
from unrectify.search.units.kernels.lanes import LANES
from unrectify.search.units.layout import Layout
from unrectify.search.units.ranges import Ranges
from unrectify.support.budget import Budget
from unrectify.support.workers import run_jobs

MOST_WORK = WORK_A_SECOND / 3  # For one end, and for one thread's turn.
# An end is finished once a point comes this near it, as a share of the range.
_CLOSE = 0.01


class End(NamedTuple):
    """The upper end of ``sign`` times a row, and the most splits to spend on it."""

    layer: int
    sign: int
    row: int
    splits: int


class Tightened(NamedTuple):
    """``finished`` has the sign and row of each end that more splits would hardly move."""

    ranges: Ranges
    remaining: Sequence[End]
    finished: set[tuple[int, int]]
    cells_bounded: int


def work_of_end(layout: Layout, layer: int, splits: int) -> float:
    first, each = work_of(layout, layer, len(COLD)), work_of(layout, layer, len(WARM))
    return first / LANES + splits * each / PAIRS


def tighten(
    layout: Layout, ranges: Ranges, ends: Sequence[End], budget: Budget, threads: int
) -> Tightened:
    """One turn of work on the first ends, which are of one layer and one sign."""
    (layer, sign, _, _), bends = ends[0], ranges.bends(layout)
    jobs: list[list[End]] = []
    taken, total, latest = 0, 0.0, 0.0
    while taken < len(ends) and ends[taken][:2] == (layer, sign):
        if bends[(end := ends[taken]).row]:
            work = work_of_end(layout, layer, end.splits)
            if not jobs or len(jobs[-1]) == LANES or latest > MOST_WORK / 4:
                if total > threads * MOST_WORK and not len(jobs) % threads:
                    break
                jobs.append([])
                latest = 0
            jobs[-1].append(end)
            total, latest = total + work, latest + work
        taken += 1
    limits, finished, count = np.full(layout.rows, np.inf), set(), 0
    for _, searches in run_jobs(_searched, (layout, ranges, budget), jobs, threads, None):
        for search in searches:
            limits[search.end.row], count = search.bound, count + 1 + 2 * search.splits
            finished |= {(sign, search.end.row)} if search.is_finished else set()
    return Tightened(ranges.narrowed(layout, sign, limits), ends[taken:], finished, count)


class _Search:
    """The cells of one end. They cover the domain, so the highest bounds the end."""

    def __init__(self, end: End, layout: Layout, ranges: Ranges) -> None:
        self.end, self.splits = end, 0
        self.known = float(ranges.upper[end.row] if end.sign > 0 else -ranges.lower[end.row])
        self.room = _CLOSE * float(ranges.upper[end.row] - ranges.lower[end.row])
        self.floor = 0.0 if layout.kinds[end.row] < 0 else -np.inf  # A stable ReLU is exact.
        self.heap: list[tuple[float, int, Cell]] = []

    @property
    def bound(self) -> float:
        return min(self.known, -self.heap[0][0])

    @property
    def is_finished(self) -> bool:
        return self.bound <= self.floor

    @property
    def goes_on(self) -> bool:
        has_more = self.splits < self.end.splits and len(self.heap) > 0
        return has_more and not self.is_finished and self.heap[0][2].row >= 0


def _searched(task: tuple[Layout, Ranges, Budget], ends: list[End]) -> list[_Search]:
    """The searches take turns, each with its highest cell."""
    layout, ranges, budget = task
    if not budget.seconds_left:
        return []
    batch, tickets, rates = Batch(layout, budget), itertools.count(), COLD
    searches = [_Search(end, layout, ranges) for end in ends]
    cells = [Cell(np.inf, n, Query.of(ranges, layout, [e.row], e.sign)) for n, e in enumerate(ends)]
    # The tuner follows a curve only along its lines, so its points are not reached.
    has_points = not (layout.curved < layout.starts[ends[0].layer]).any()
    with np.errstate(all="ignore"):
        while cells:
            floors = [searches[cell.target].floor for cell in cells]
            cells = bounded(batch, cells, ends[0].layer, rates, floors)
            heights = batch.witnesses()[1].tolist() if has_points else [-np.inf] * LANES
            for cell, height in zip(cells, heights):
                search = searches[cell.target]
                heapq.heappush(search.heap, (-cell.bound, next(tickets), cell))
                search.floor = max(search.floor, height + search.room)
            cells, rates = halves(batch, _next_cells(searches) if budget.seconds_left else []), WARM
    return searches


def _next_cells(searches: list[_Search]) -> list[Cell]:
    cells: list[Cell] = []
    while len(cells) < PAIRS and (waiting := [search for search in searches if search.goes_on]):
        waiting.sort(key=lambda search: search.splits / search.end.splits)
        for search in waiting[: PAIRS - len(cells)]:
            cells.append(heapq.heappop(search.heap)[2])
            search.splits += 1
    return cells
