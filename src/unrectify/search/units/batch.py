"""Sixteen bounds that are tuned and proven together."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unrectify.search.units.kernels.lanes import LANES
from unrectify.search.units.kernels.tuning import LINES, Tile, descend, evaluate
from unrectify.search.units.layout import Layout
from unrectify.search.units.proof import as_means, proven_bounds
from unrectify.search.units.ranges import OFFSET, SLOPE, Ranges, Split
from unrectify.support.budget import Budget

# Work is counted, and not timed, so that a search takes the same course on any machine. Its unit
# is one block of weights in one step, of which about so many fit into a second.
WORK_A_SECOND = 2.5e8
_WORK_OF_A_ROW, _WORK_OF_AN_INPUT, _WORK_OF_A_CALL = 25, 2, 150_000
_STEPS_OF_A_PROOF = 5
_WORK_AT_ONCE = WORK_A_SECOND / 20  # Between two looks at the clock.
_WEIGHT_RATE = 0.7


class Query(NamedTuple):
    """One lane: a cell, and where the tuning starts. ``beta`` includes the objective's weights."""

    ranges: Ranges
    splits: tuple[Split, ...]
    alpha: np.ndarray
    beta: np.ndarray

    @classmethod
    def of(cls, ranges: Ranges, layout: Layout, rows: Sequence[int], sign: int = 1) -> "Query":
        """For the least of some rows of one layer, or for the negative of one row."""
        alpha = np.where(layout.kinds < 0, ranges.upper > -ranges.lower, 0.5).astype(np.float32)
        beta = np.zeros_like(alpha)
        beta[rows] = sign / len(rows)
        return cls(ranges, (), alpha, beta)


def schedule(steps: int, alpha: float, beta: float, fall: float) -> np.ndarray:
    """The rates of each step. They start as given, and fall by a factor."""
    return np.geomspace(1, 1 / fall, steps + 1)[:, None] * [alpha, beta, _WEIGHT_RATE]


def work_of(layout: Layout, layer: int, steps: int) -> float:
    """For tuning and proving one batch, whose objective is in this layer."""
    return _WORK_OF_A_CALL + (steps + _STEPS_OF_A_PROOF) * _work_of_a_step(layout, layer)


def _work_of_a_step(layout: Layout, layer: int) -> float:
    end = layout.starts[layer + 1]
    return layout.blocks_before(end) + _WORK_OF_A_ROW * end + _WORK_OF_AN_INPUT * layout.inputs


class Batch:
    """One thread's working memory. The lanes beyond the queries repeat the last one."""

    def __init__(self, layout: Layout, budget: Budget) -> None:
        self.layout, self.budget, self.work = layout, budget, 0.0
        rows, variables = layout.rows, layout.inputs + layout.rows
        lines = 4 * LINES * len(layout.curved)
        lengths = [*[rows] * 12, *[variables] * 4, 4 * rows, lines, 1, 1, 1]  # As a tile has them.
        memory = np.zeros((sum(lengths) + 1) * LANES, np.float32)
        # A row fills one cache line, and should not straddle two.
        memory = memory[-memory.ctypes.data % 64 // 4 :][: sum(lengths) * LANES]
        self.tile = Tile(*np.split(memory.reshape(-1, LANES), np.cumsum(lengths[:-1])))

    def bound(
        self, queries: Sequence[Query], layer: int, rates: np.ndarray, floors: Sequence[float]
    ) -> np.ndarray:
        """Proven bounds. The tuning ends early if all pass their floors, or if the time is up.

        ``layer`` is the place of the objectives' layer in the layout's ``starts``.
        """
        layout, tile, spare = self.layout, self.tile, LANES - len(queries)
        self.start, self.end = start, end = layout.starts[layer], layout.starts[layer + 1]
        self._load([*queries, *[queries[-1]] * spare])
        tile.floors[:], tile.bounds[:] = [*floors, *[np.inf] * spare], np.inf
        tile.moments[: 4 * end] = tile.mean_values[:] = 0
        # These stand if float32 overflows.
        tile.best_alpha[:end], tile.best_beta[:end] = tile.alpha[:end], tile.beta[:end]
        tile.best_multipliers[:end] = tile.beta[:end]
        length = max(1, int(_WORK_AT_ONCE / _work_of_a_step(layout, layer)))
        for first in range(0, len(rates), length):
            part = rates[first : first + length]
            if (
                descend(layout.matrices, tile, start, end, first, part)
                or not self.budget.seconds_left
            ):
                break
        self.work += work_of(layout, layer, len(rates))
        multipliers = tile.best_multipliers[:end]
        sums = proven_bounds(layout, self.ranges, multipliers, start)
        return as_means(sums, multipliers[start:])[: len(queries)]

    def _load(self, queries: Sequence[Query]) -> None:
        layout, tile, end = self.layout, self.tile, self.end
        # All the cells of a search share their ranges, and differ only in their splits.
        shared, curves = queries[0].ranges, np.searchsorted(layout.curved, self.start)
        parts = shared.lower[:end], shared.upper[:end], shared.hulls[:curves]
        self.ranges = Ranges(*(np.repeat(part[..., None], LANES, -1) for part in parts))
        lower, upper, hulls = self.ranges
        for lane, query in enumerate(queries):
            for row, low, high, hull in query.splits:
                lower[row, lane], upper[row, lane] = low, high
                if hull is not None:
                    hulls[layout.matrices.curves[row], ..., lane] = hull
        tile.alpha[:end].T[:] = [query.alpha[:end] for query in queries]
        tile.beta[:end].T[:] = [query.beta[:end] for query in queries]
        tile.lower[:end], tile.upper[:end] = lower, upper
        if len(hulls):
            lines = tile.lines.reshape(-1, 2, LINES, 2, LANES)[:curves]
            lines[:] = hulls[:, :, SLOPE : OFFSET + 1, :LINES].swapaxes(2, 3)
            lines[:, 1] *= -1

    def witnesses(self) -> tuple[np.ndarray, np.ndarray]:
        """For each lane the better of two points as a column, and about its objective there.

        They are the corner where the bound is reached, and the mean of the latest such corners.
        """
        tile, size = self.tile, self.layout.dimension
        points = np.sign(tile.best_gains[:size]), tile.mean_values[:size]
        weights, heights = tile.best_beta[self.start : self.end], []
        for point in points:
            tile.values[:size] = point
            evaluate(self.layout.matrices, tile, self.end)
            rows = np.sign(weights) * tile.z[self.start : self.end]
            heights.append(np.where(weights != 0, rows, np.inf).min(0))
        return np.where(heights[0] > heights[1], *points), np.fmax(*heights)
