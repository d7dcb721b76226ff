"""Cells, the choice of the unit to split in each, and the bounding of their halves."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unrectify.search.units.batch import Batch, Query, schedule
from unrectify.search.units.kernels.lanes import LANES
from unrectify.search.units.ranges import gaps_of, splits_of

PAIRS = LANES // 2  # So many cells are split at once.
COLD, WARM = schedule(24, 0.5, 0.2, 3), schedule(14, 0.12, 0.06, 2.5)
# A bound this near its floor, as a share of its size, is more than tuning can resolve.
_NEAR = 1e-3
# Splitting promises little where relaxations make up less than this share of the bound's
# height above the floor.
_FUTILE = 0.1


class Cell(NamedTuple):
    """A part of the domain with a proven ``bound`` on the objective with the number ``target``.

    ``row`` is the unit to split next, or -1 if none bends. ``is_futile`` says that splitting
    promises little. ``stalls`` counts the generations in a row that were futile or near the floor.
    """

    bound: float
    target: int
    query: Query
    row: int = -1
    is_futile: bool = False
    stalls: int = 0


def bounded(
    batch: Batch, cells: Sequence[Cell], layer: int, rates: np.ndarray, floors: Sequence[float]
) -> list[Cell]:
    """The cells with tuned bounds. ``floors`` has a floor for each."""
    bounds = batch.bound([cell.query for cell in cells], layer, rates, floors).tolist()
    tile, (rows, excesses) = batch.tile, _choices(batch)
    alphas, betas = tile.best_alpha[: batch.end].T, tile.best_beta[: batch.end].T
    sizes = tile.sizes[0].tolist()
    results = []
    for lane, (cell, floor) in enumerate(zip(cells, floors)):
        bound, (ranges, splits, _, _) = min(cell.bound, bounds[lane]), cell.query
        query = Query(ranges, splits, alphas[lane].copy(), betas[lane].copy())
        is_futile = rows[lane] < 0 or excesses[lane] < _FUTILE * (bound - floor)
        stalls = cell.stalls + 1 if is_futile or bound - floor < _NEAR * sizes[lane] else 0
        results.append(Cell(bound, cell.target, query, rows[lane], is_futile, stalls))
    return results


def halves(batch: Batch, cells: Sequence[Cell]) -> list[Cell]:
    """A ReLU is split at 0, and a curve in the middle of its range."""
    kinds, sides = batch.layout.kinds, []
    for cell in cells:
        lower, upper = _range_of(cell)
        middle = 0.0 if kinds[cell.row] < 0 else lower / 2 + upper / 2
        sides += [(cell.row, lower, middle), (cell.row, middle, upper)]
    results = []
    for number, split in enumerate(splits_of(batch.layout, sides)):
        bound, target, (ranges, splits, alpha, beta), _, _, stalls = cells[number // 2]
        query = Query(ranges, (*splits, split), alpha, beta)
        results.append(Cell(bound, target, query, stalls=stalls))
    return results


def _range_of(cell: Cell) -> tuple[float, float]:
    """That of the unit to split."""
    for split in reversed(cell.query.splits):
        if split.row == cell.row:
            return split.lower, split.upper
    return cell.query.ranges.lower[cell.row], cell.query.ranges.upper[cell.row]


def _choices(batch: Batch) -> tuple[list[int], list[float]]:
    """For each lane, the unit whose relaxation can add most to the bound, and the sum over units.

    A ReLU with a negative gain adds nothing once its slope is tuned.
    """
    layout, tile, start = batch.layout, batch.tile, batch.start
    if not start:
        return [-1] * LANES, [0.0] * LANES
    gains = tile.best_gains[layout.inputs :][:start]
    lower, upper = tile.lower[:start], tile.upper[:start]
    is_bent = (lower < 0) & (upper > 0)
    excess = np.maximum(gains, 0) * lower * upper / (lower - upper)
    if len(rows := layout.curved[layout.curved < start]):
        gaps = gaps_of(batch.ranges.hulls, batch.ranges.lower[rows], batch.ranges.upper[rows])
        excess[rows] = np.abs(gains[rows]) * gaps
        is_bent[rows] = lower[rows] < upper[rows]
    excess = np.where(is_bent, np.fmax(excess, 0), -1)
    choices = np.where(is_bent.any(0), excess.argmax(0), -1)
    return choices.tolist(), np.maximum(excess, 0).sum(0).tolist()
