"""Bounding the slope in the wrong direction on cells, and splitting those where it may be wrong."""

import math
from collections.abc import Sequence

import numpy as np

from unrectify.search.driver import Bounded, Expansion
from unrectify.support.budget import Budget
from unrectify.verification.monotonicity.bounds import Bounds, Cell
from unrectify.verification.monotonicity.circuit import Circuit
from unrectify.verification.monotonicity.splits import Splitter
from unrectify.verification.monotonicity.witnesses import Line, worst

_FLAT_DEPTH = 1e-9  # A cell this thin, as a share of its box, is examined exactly.


class SlopeBrancher:
    """A witness is a point of the box, in its coordinates, that may be on a violating line."""

    def __init__(self, circuit: Circuit, line: Line) -> None:
        self.circuit, self.line = circuit, line
        self.batch_size = circuit.batch_size
        self.cell_bytes = 18 * int(circuit.starts[-1]) + 500  # Two ends and two flags a column.

    @np.errstate(all="ignore")
    def expand(
        self, cells: Sequence[Bounded[Cell]], floor: float, budget: Budget
    ) -> Expansion[Cell]:
        bounds = Bounds(self.circuit, [cell for _, cell in cells], Budget(budget.moment))
        points, depths, is_empty = bounds.planes.deepest_points()
        slopes = bounds.ranges[-1].upper[:, 0]
        slopes = np.where(bounds.focus.upper <= 0, slopes.clip(max=0), slopes)
        slopes = np.where(bounds.is_undefined, math.inf, slopes)
        slopes[is_empty | bounds.is_empty] = -math.inf
        for cell in np.flatnonzero((slopes > floor) & (np.abs(depths) < _FLAT_DEPTH)).tolist():
            if bounds.is_flat(cell):
                slopes[cell] = -math.inf
        result = Expansion[Cell](cells_bounded=len(cells))
        result.settled = float(slopes[slopes <= floor].max(initial=-math.inf))
        (unsettled,) = np.nonzero(slopes > floor)
        if not len(unsettled):
            return result
        columns, levels = Splitter(bounds, unsettled, 2 * self.line.box.half).splits()
        for cell, column, level in zip(unsettled.tolist(), columns, levels):
            bound, own = float(slopes[cell]), Cell(bounds.ends[:, cell], bounds.is_cut[:, cell])
            if math.isnan(level):
                result.stuck.append((bound, own))
            else:
                result.parts += [(bound, self._half(own, column, level, side)) for side in (0, 1)]
        # A slope that underflows shows only in the bounds. A stuck cell gets no other chance.
        is_final = np.isnan(levels) | (bounds.focus.lower[unsettled] > 0)
        points = points[unsettled]
        result.witnesses = [*worst(points, self.line.wrong_slopes(points)), *points[is_final]]
        return result

    def _half(self, cell: Cell, column: int, level: float, side: int) -> Cell:
        half = Cell(cell.ends.copy(), cell.is_cut.copy())
        half.ends[side, column] = level
        half.is_cut[side, column] = column >= self.circuit.steps[0].size  # The box needs no planes.
        return half
