"""Choosing which unit's range to split, and where.

Splitting units beats halving the box even for a few inputs, since a linear program follows each
cut. Early units go first: they narrow all later ones, and their cuts are exact planes.
"""

import math

import numpy as np

from unrectify.verification.monotonicity.activations import Piecewise
from unrectify.verification.monotonicity.bounds import Bounds
from unrectify.verification.monotonicity.steps import Nonlinear

_FINEST = 1e-9  # A range is not halved once it is this share of its scale.
_TRACED = 4  # So many of a cell's worst units pass their scores on to earlier ones.
_LAYER_WEIGHT = 0.05  # A score counts so much of what it would one layer earlier.


class Splitter:
    """Scores each column of some cells' ends by how much of their bounds is owed to its width."""

    def __init__(self, bounds: Bounds, cells: np.ndarray, box_widths: np.ndarray) -> None:
        self.bounds, self.circuit, self.cells = bounds, bounds.circuit, cells
        self.box_widths, self.inputs = box_widths, self.circuit.columns[0]
        lower, upper = bounds.ends[:, cells]
        self.middles, self.widths = lower / 2 + upper / 2, upper - lower

    def splits(self) -> tuple[np.ndarray, np.ndarray]:
        """For each cell a column and where to split it, which is NaN if no split can help."""
        circuit, rows = self.circuit, np.arange(len(self.cells))
        levels, is_kink = self._levels()
        units = np.full(len(rows), circuit.focus_unit)
        scores = self._scores(circuit.focus, rows, units, circuit.focus_sign)
        is_lost = self.bounds.is_undefined[self.cells] | ~np.isfinite(scores.sum(1))
        scores[is_lost] = 0
        scores = np.where(np.isnan(levels), 0, scores + self._passed_on(scores))
        # Where no slope is in doubt, deciding the other units makes the cell's planes exact.
        scores = np.where(scores.any(1, keepdims=True), scores, is_kink)
        # Where the lines are infinite, all that is left is to halve the box.
        scores[is_lost] = 0
        scores[is_lost, self.inputs] = self.widths[is_lost, self.inputs] / self.box_widths
        columns = (np.log(scores) + math.log(_LAYER_WEIGHT) * circuit.depths).argmax(1)
        return columns, np.where(scores.any(1), levels[rows, columns], math.nan)

    def _levels(self) -> tuple[np.ndarray, np.ndarray]:
        """Where each column would be split, and whether that is a kink rather than its middle."""
        middles, scales = self.middles, np.maximum(np.abs(self.middles), 1)
        scales[:, self.inputs] = np.maximum(self.box_widths, 1e-6 * np.abs(middles[:, self.inputs]))
        halves = np.where(self.widths > _FINEST * scales, middles, math.nan)
        levels, is_kink = np.full_like(middles, math.nan), np.zeros(middles.shape, bool)
        for index, columns in self.circuit.columns.items():
            if index >= self.circuit.value_count:
                break
            readers = self.circuit.readers[index]
            kinked = [reader for reader in readers if isinstance(reader, Piecewise)]
            if not index or len(kinked) < len(readers):
                levels[:, columns] = halves[:, columns]
            for reader in kinked:
                kinks = reader.kinks(self.bounds.ranges[index])[:, self.cells]
                gaps = np.nan_to_num(np.abs(reader.breaks[:, None] - middles[:, columns]))
                nearest = np.where(kinks, gaps, math.inf).argmin(0)
                breaks = np.take_along_axis(reader.breaks, nearest, 0)
                levels[:, columns] = np.where(kinks.any(0), breaks, levels[:, columns])
                is_kink[:, columns] |= kinks.any(0)
        return np.where(np.isfinite(levels), levels, math.nan), is_kink

    def _scores(self, index: int, rows: np.ndarray, units: np.ndarray, sign: int) -> np.ndarray:
        """What the lines that each column causes add to the bounds on some units times ``sign``."""
        bounds, cells, signs = self.bounds, self.cells[rows], np.full(len(rows), sign)
        scores = np.zeros((len(rows), self.widths.shape[1]))
        for reached, factors in bounds.walk(index, cells, units, signs, np.zeros((len(rows), 2))):
            if isinstance(step := bounds.steps[reached], Nonlinear):
                for cause in step.causes():
                    gaps = bounds.lines_of(reached).gap[cells]
                    scores[:, self.circuit.columns[cause]] += np.abs(factors) * gaps
        return scores

    def _passed_on(self, scores: np.ndarray) -> np.ndarray:
        """The shares of the highest scores that are owed to earlier units, which widen them."""
        passed, is_traced = np.zeros_like(scores), np.zeros(scores.shape, bool)
        np.put_along_axis(is_traced, np.argsort(-scores, 1)[:, :_TRACED], True, 1)
        is_traced &= scores > 0
        for index, columns in self.circuit.columns.items():
            rows, units = np.nonzero(is_traced[:, columns])
            if len(rows):
                places = rows, columns.start + units
                shares = (scores[places] / self.widths[places])[:, None]
                np.add.at(passed, rows, np.nan_to_num(shares * self._scores(index, rows, units, 1)))
        return passed
