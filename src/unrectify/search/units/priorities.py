"""Which ranges are worth tightening, and with how many splits.

A unit's relaxation costs the margin's bound its gain times its gap. It also loosens the ranges of
later units, and costs again through them. That part is estimated from a sample of those ranges.
"""

import itertools
from collections.abc import Collection, Sequence

import numpy as np

from unrectify.search.units.batch import Batch, Query
from unrectify.search.units.cells import COLD, Cell
from unrectify.search.units.kernels.lanes import LANES
from unrectify.search.units.ranges import Ranges, gaps_of
from unrectify.search.units.tightening import MOST_WORK, End, work_of_end

# A ReLU with a negative gain costs nothing now, but its gain may differ in another cell.
_NEGATIVE_SHARE = 0.1
# An end is taken if its share of the work pays for this share of its first bound.
_LEAST_SHARE = 0.15


def ends_to_tighten(
    batch: Batch, cells: Sequence[Cell], finished: Collection[tuple[int, int]], work: float
) -> list[End]:
    """About ``work`` worth of ends for these open cells, in the order to take them in.

    ``finished`` has the sign and row of those that need no more.
    """
    layout, ends = batch.layout, []
    costs = _costs(batch, cells)
    for sign, row in finished:
        costs[int(sign < 0), row] = 0
    if not 0 < costs.sum() < np.inf:
        return []
    shares = work * costs / costs.sum()
    for layer, rows in enumerate(itertools.starmap(range, itertools.pairwise(layout.starts[:-1]))):
        first, each = work_of_end(layout, layer, 0), work_of_end(layout, layer, 1)
        # Upper ends come first, since most unstable ReLUs prove to be off.
        for sign, own in zip((1, -1), shares[:, rows]):
            splits = ((own.clip(first, max(first, MOST_WORK)) - first) / (each - first)).astype(int)
            places = np.argsort(-own)[: np.count_nonzero(own > _LEAST_SHARE * first)]
            ends += [End(layer, sign, rows[place], int(splits[place])) for place in places]
    return ends


def _costs(batch: Batch, cells: Sequence[Cell]) -> np.ndarray:
    """About what the upper and the lower end of each row's range add to the cells' bounds."""
    layout, ranges = batch.layout, cells[0].query.ranges
    leaders = {cell.target: cell for cell in sorted(cells, key=lambda cell: cell.bound)}
    sample = [*reversed(leaders.values()), *cells[:: 1 + len(cells) // LANES]][:LANES]
    last = len(layout.starts) - 2
    gains = _gains(batch, [cell.query for cell in sample], last, COLD[:1]).mean(1)
    distances, gaps = _gaps(batch, ranges)
    for layer in reversed(range(1, last)):
        start, end = layout.starts[layer : layer + 2]
        costs = (gains * gaps)[:, start:end].ravel()
        if not 0 < costs.sum() < np.inf:
            continue
        picks = np.searchsorted(costs.cumsum(), (np.arange(LANES) + 0.5) / LANES * costs.sum())
        sides, rows = picks // (end - start), start + picks % (end - start)
        queries = [Query.of(ranges, layout, [row], 1 - 2 * side) for side, row in zip(sides, rows)]
        per_distance = _gains(batch, queries, layer, COLD) / distances[sides, rows]
        gains += costs.sum() * per_distance.mean(1)
    if not layout.starts[0]:  # With no cuts, the first layer's ranges are exact.
        gains[: layout.starts[1]] = 0
    return np.nan_to_num(gains * gaps, posinf=0)


def _gains(batch: Batch, queries: list[Query], layer: int, rates: np.ndarray) -> np.ndarray:
    """For each row and query, how much the row's gap counts."""
    layout = batch.layout
    batch.bound(queries, layer, rates, [-np.inf] * len(queries))
    gains = np.zeros((layout.rows, len(queries)))
    gains[: batch.start] = batch.tile.best_gains[layout.inputs :][: batch.start, : len(queries)]
    return np.maximum(gains, -gains * np.where(layout.kinds < 0, _NEGATIVE_SHARE, 1)[:, None])


def _gaps(batch: Batch, ranges: Ranges) -> tuple[np.ndarray, np.ndarray]:
    """For both ends of each row, how far it is from the bend, and its share of the unit's gap."""
    layout, (lower, upper, hulls) = batch.layout, ranges
    distances = np.where(layout.kinds < 0, np.stack([upper, -lower]), (upper - lower) / 2)
    gaps = distances.prod(0) / distances.sum(0)
    gaps[layout.curved] = gaps_of(hulls, lower[layout.curved], upper[layout.curved])
    return distances, np.where(ranges.bends(layout), gaps * distances[::-1] / distances.sum(0), 0)
