"""Bounding the slope in the wrong direction on cells, and choosing where to split them."""

import math
from collections.abc import Sequence

import numpy as np

from unrectify.search.driver import Bounded, Expansion
from unrectify.support.budget import Budget
from unrectify.verification.monotonicity.activations import Piecewise
from unrectify.verification.monotonicity.bounds import Bounds, Cell
from unrectify.verification.monotonicity.circuit import Circuit
from unrectify.verification.monotonicity.steps import Nonlinear
from unrectify.verification.monotonicity.witnesses import Line

_FINEST = 1e-9  # A smooth unit's range is not split once it is this share of its magnitude or of 1.
_TRACED = 4  # So many of a cell's worst units are traced back to what makes their ranges wide.
_FEW_INPUTS, _MANY_UNITS = 8, 12
_UPSTREAM = 1.0


class SlopeBrancher:
    """A witness is a point of the box, in its coordinates, that may be on a violating line."""

    def __init__(self, circuit: Circuit, line: Line) -> None:
        self.circuit, self.line = circuit, line
        self.batch_size = circuit.batch_size
        self.cell_bytes = 18 * int(circuit.starts[-1]) + 500

    @np.errstate(all="ignore")
    def expand(
        self, cells: Sequence[Bounded[Cell]], floor: float, budget: Budget
    ) -> Expansion[Cell]:
        bounds = Bounds(self.circuit, [cell for _, cell in cells], Budget(budget.moment))
        points, _, is_empty = bounds.planes.deepest_points()
        slopes = bounds.ranges[-1].upper[:, 0]
        slopes = np.where(bounds.focus.upper <= 0, slopes.clip(max=0), slopes)
        slopes = np.where(bounds.is_undefined, math.inf, slopes)
        slopes[is_empty | bounds.is_empty] = -math.inf
        result = Expansion[Cell](cells_bounded=len(cells))
        result.settled = float(slopes[slopes <= floor].max(initial=-math.inf))
        (unsettled,) = np.nonzero(slopes > floor)
        if not len(unsettled):
            return result
        is_suspect = self.line.wrong_slopes(points[unsettled]) > 0
        columns, levels = _Splitter(bounds, unsettled).splits()
        for cell, column, level in zip(unsettled.tolist(), columns, levels):
            bound, own = float(slopes[cell]), Cell(bounds.ends[:, cell], bounds.is_cut[:, cell])
            if math.isnan(level):
                result.stuck.append((bound, own))
            else:
                result.parts += [(bound, self._half(own, column, level, side)) for side in (0, 1)]
        result.witnesses = list(points[unsettled[is_suspect | np.isnan(levels)]])
        return result

    def _half(self, cell: Cell, column: int, level: float, side: int) -> Cell:
        half = Cell(cell.ends.copy(), cell.is_cut.copy())
        half.ends[side, column] = level
        half.is_cut[side, column] = column >= self.circuit.steps[0].size  # The box needs no planes.
        return half


class _Splitter:
    """Scores the columns of some cells' ends, by how much of the bound is owed to their widths."""

    def __init__(self, bounds: Bounds, cells: np.ndarray) -> None:
        self.bounds, self.circuit, self.cells = bounds, bounds.circuit, np.ascontiguousarray(cells)
        self.lower, self.upper = bounds.ends[:, cells]
        self.levels, self.is_kink = self._levels()

    def splits(self) -> tuple[np.ndarray, np.ndarray]:
        """For each cell a column and where to split it, which is NaN if no split can help."""
        circuit, rows = self.circuit, np.arange(len(self.cells))
        size, can_split = circuit.steps[0].size, ~np.isnan(self.levels)
        units = np.full(len(rows), circuit.focus_unit)
        scores = self._blame(circuit.focus, rows, units, circuit.focus_sign)[0]
        scores = np.where(can_split, scores, 0)
        upstream, axes = self._traced(scores)
        count = (scores > 0).sum(1)
        scores = np.where(can_split, scores + _UPSTREAM * upstream, 0)
        columns = scores.argmax(1)
        # With no slope in doubt, the earliest unstable unit makes the cell's planes more exact.
        has_score = scores[rows, columns] > 0
        columns = np.where(has_score, columns, self.is_kink.argmax(1))
        has_split = has_score | self.is_kink.any(1)
        axes = np.where(can_split[:, :size], axes, 0)
        by_input = has_score & axes.any(1) & (size <= _FEW_INPUTS)
        by_input &= (count > _MANY_UNITS) | ~self.is_kink[rows, columns]
        if (is_lost := self.bounds.is_undefined[self.cells] | ~np.isfinite(scores.sum(1))).any():
            widths = np.where(can_split, self.upper - self.lower, 0)[:, :size]
            axes[is_lost], by_input[is_lost], has_split[is_lost] = widths[is_lost], True, True
        columns = np.where(by_input, axes.argmax(1), columns)
        return columns, np.where(has_split, self.levels[rows, columns], math.nan)

    def _levels(self) -> tuple[np.ndarray, np.ndarray]:
        """Where each column would be split: at the kink nearest to its middle, or else there."""
        middle = self.lower / 2 + self.upper / 2
        levels, is_kink = np.full_like(middle, math.nan), np.zeros(middle.shape, bool)
        is_wide = self.upper - self.lower > _FINEST * np.maximum(np.abs(middle), 1)
        for index, columns in self.circuit.columns.items():
            readers = self.circuit.readers[index] if index < self.circuit.value_count else None
            if readers is None:
                break
            if not index or not all(isinstance(reader, Piecewise) for reader in readers):
                levels[:, columns] = np.where(is_wide, middle, math.nan)[:, columns]
            for reader in readers:
                if isinstance(reader, Piecewise):
                    kinks = reader.kinks(self.bounds.ranges[index])[:, self.cells]
                    gaps = np.nan_to_num(np.abs(reader.breaks[:, None] - middle[:, columns]))
                    nearest = np.where(kinks, gaps, math.inf).argmin(0)
                    breaks = np.take_along_axis(reader.breaks, nearest, 0)
                    levels[:, columns] = np.where(kinks.any(0), breaks, levels[:, columns])
                    is_kink[:, columns] |= kinks.any(0)
        return np.where(np.isfinite(levels), levels, math.nan), is_kink

    def _blame(
        self, index: int, rows: np.ndarray, units: np.ndarray, sign: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """What each column's lines add to the bound on a signed unit, and what each axis does."""
        bounds, cells, signs = self.bounds, self.cells[rows], np.full(len(rows), sign)
        scores = np.zeros((len(rows), self.lower.shape[1]))
        axes = np.zeros((len(rows), self.circuit.steps[0].size))
        for reached, factors in bounds.walk(index, cells, units, signs, np.zeros((len(rows), 2))):
            if isinstance(step := bounds.steps[reached], Nonlinear):
                share = np.where(
                    factors == 0, 0, np.abs(factors) * bounds.lines_of(reached).gap[cells]
                )
                for cause in step.causes():
                    scores[:, self.circuit.columns[cause]] += share
            elif not reached:
                axes = np.abs(factors) * bounds.ranges[0].width[cells]
        return np.where(np.isnan(scores), math.inf, scores), axes

    def _traced(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Pass the highest scores on to the earlier units and the axes that cause their widths."""
        upstream, axes = np.zeros_like(scores), np.zeros((len(scores), self.circuit.steps[0].size))
        highest = np.argsort(-scores, 1)[:, :_TRACED]
        is_traced = np.zeros(scores.shape, bool)
        np.put_along_axis(is_traced, highest, True, 1)
        is_traced &= (scores > 0) & np.isfinite(scores)
        for index, columns in self.circuit.columns.items():
            rows, units = np.nonzero(is_traced[:, columns])
            if len(rows):
                places = rows, columns.start + units
                shares = (scores[places] / (self.upper - self.lower)[places])[:, None]
                for total, own in zip((upstream, axes), self._blame(index, rows, units, 1)):
                    np.add.at(total, rows, np.nan_to_num(shares * own))
        return upstream, axes
