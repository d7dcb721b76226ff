"""The search of the margin itself: tuned bounds, and linear programs where those stall."""

import heapq
import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from unrectify.search.units.batch import WORK_A_SECOND, Batch, Query, schedule
from unrectify.search.units.cells import WARM, Cell, bounded, halves
from unrectify.search.units.kernels.lanes import LANES
from unrectify.search.units.ranges import Ranges

_ROOT = schedule(60, 0.5, 0.2, 15)
_RETUNINGS = 3  # Of a cell that splitting promises little for.
_LEAST_WORK_OF_A_PROGRAM, _WORK_OF_A_PROGRAM_BLOCK = WORK_A_SECOND / 200, 2000


class MarginSearch:
    """One turn of work on some cells, whose targets are groups. It collects what comes of them."""

    def __init__(self, batch: Batch, groups: Sequence[Sequence[int]], floor: float) -> None:
        self.batch, self.groups, self.floor = batch, groups, floor
        self.stuck: list[Cell] = []
        self.settled, self.count = -math.inf, 0
        self.witnesses: list[np.ndarray] = []
        self.best_point = np.zeros(batch.layout.dimension)  # Of those that the tuner met.
        self.height = -math.inf  # About the margin at that point.
        self._heap: list[tuple[float, int, Cell]] = []
        self._tickets = itertools.count(0, -1)
        self._layer, blocks = len(batch.layout.starts) - 2, len(batch.layout.backward.columns)
        self._program_work = _LEAST_WORK_OF_A_PROGRAM + _WORK_OF_A_PROGRAM_BLOCK * blocks
        # The dearer a linear program is, the more generations of splits go before it.
        self._patience = _RETUNINGS + math.log2(self._program_work / _LEAST_WORK_OF_A_PROGRAM)

    @property
    def cells(self) -> list[Cell]:
        return [cell for _, _, cell in self._heap]

    def add(self, cells: Iterable[Cell]) -> None:
        for cell in cells:
            if cell.bound <= self.floor:
                self.settled = max(self.settled, cell.bound)
            else:
                heapq.heappush(self._heap, (-cell.bound, next(self._tickets), cell))

    def start(self, ranges: Ranges, groups: Sequence[int]) -> None:
        """Bound the whole domain for at most ``LANES`` groups."""
        layout, cells = self.batch.layout, []
        for group in groups:
            query = Query.of(ranges, layout, rows := self.groups[group])
            cells.append(Cell(float(layout.upper[rows].min()), group, query))
        self._bound(cells, _ROOT)

    def run(self, most_work: float) -> None:
        """Split the highest cells. It stops early where the floor may be about to rise."""
        while self._heap and self.batch.work < most_work and self.batch.budget.seconds_left:
            to_split: list[Cell] = []
            to_tune: list[Cell] = []
            while self._heap and 2 * len(to_split) + len(to_tune) < LANES - 1:
                cell = heapq.heappop(self._heap)[2]
                if cell.stalls > self._patience:
                    to_split += self._solved(cell)
                    break
                is_retuned = cell.row < 0 or (cell.is_futile and cell.stalls <= _RETUNINGS)
                (to_tune if is_retuned else to_split).append(cell)
            if to_split or to_tune:
                self._bound(to_tune + halves(self.batch, to_split), WARM)
            is_beaten = self.height > self.floor and not len(self.batch.layout.curved)
            if is_beaten or self.witnesses or self.stuck:
                return

    def _bound(self, cells: list[Cell], rates: np.ndarray) -> None:
        self.add(bounded(self.batch, cells, self._layer, rates, [self.floor] * len(cells)))
        self.count += len(cells)
        points, heights = self.batch.witnesses()
        if heights[lane := heights.argmax()] > self.height:
            self.best_point, self.height = points[:, lane].astype(np.float64), heights[lane]

    def _solved(self, cell: Cell) -> list[Cell]:
        """The cell, if it is still to be split after its linear program."""
        from unrectify.search.units import programs  # Most searches need no scipy.optimize.

        layout, budget = self.batch.layout, self.batch.budget
        ranges = cell.query.ranges.after(layout, cell.query.splits)
        solution = programs.solve(layout, ranges, self.groups[cell.target], budget)
        self.batch.work += self._program_work
        self.count += 1
        if solution is None and not budget.seconds_left:
            self.add([cell])
            return []
        if solution is None and cell.row >= 0:
            return [cell._replace(stalls=0)]
        bound, point, row = solution or programs.Solution(math.inf)
        cell = cell._replace(bound=min(cell.bound, bound), row=row)
        if cell.bound <= self.floor:
            self.add([cell])
            return []
        self.witnesses += [] if point is None else [point]
        self.stuck += [cell] if row < 0 else []
        return [] if row < 0 else [cell]
