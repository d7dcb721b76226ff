"""Bounding the cells of one sample's search. The quantity that it maximises is minus the distance.

A bound on the lead gives a *cap*: the part of the ball where the rival may still win. The units'
ranges are narrowed to that cap, which tightens the next bound and shrinks the next cap.
"""

import math
from collections.abc import Sequence

import numpy as np

from unrectify.regions.kernels.lanes import LANES
from unrectify.robustness.branching.projection import can_project, is_whole, project
from unrectify.robustness.branching.relaxation import Relaxation, fit_lines, packed, taken
from unrectify.robustness.branching.splits import Splitter
from unrectify.robustness.kernels import bounds
from unrectify.robustness.kernels.layout import CAP, GAIN, LOW_SLOPE, MEAN, MOVE, Cells
from unrectify.search.driver import Bounded, Expansion
from unrectify.support.budget import Budget
from unrectify.support.sizes import batch_length

# A cell is settled once its distance is within this share of that of the nearest change found.
CLOSE = 1e-6
_CALL_WORK = 10**8  # About the most multiply-adds in one call of a kernel.
_MAX_BATCH = 32
_RATES, _FINE_RATES = 0.93 ** np.arange(16), 0.3 * 0.97 ** np.arange(300)
# A cell is solved closely where its units' relaxations explain less than this share of its gap.
_EXPLAINED = 0.3
_LEAST_GAIN = 0.01  # Relative to the fall of the bound on the ball, for each width of a unit.
# A projection ends on the boundary, and another class begins a little farther.
_STRETCHES = 1 + 10.0 ** np.arange(-8, -3)


class DistanceBrancher:
    """Distances are in units of the relaxation's radius. Witnesses are moves of all inputs."""

    def __init__(self, relaxation: Relaxation) -> None:
        self.relaxation, self.system, root = relaxation, relaxation.system, relaxation.root
        self.inputs, self.units = root.inputs.shape[2], root.units.shape[1]
        self.splitter = Splitter(relaxation)
        self.work = len(self.system.weights) + 10 * (self.units + self.inputs)  # Of one pass.
        passes = self.units + 2 * len(_RATES)
        self.batch_size = min(_MAX_BATCH, batch_length(self.work * passes, _CALL_WORK))
        self.cell_bytes = 300 + root.units.nbytes + root.inputs.nbytes

    def roots(self, budget: Budget) -> tuple[list[Bounded[bytes]], np.ndarray]:
        """A bounded cell for each rival that may win on the ball, and moves to try."""
        root = taken(self.relaxation.root, [0])
        root.units[0, self.system.is_relu[: self.units], LOW_SLOPE] = 0.5
        bounds.relax(self.system, root.units[0])
        if self.system.is_euclidean:  # The fold knew only the box around the ball.
            self._narrow(root, 1.0, budget)
        rows = np.arange(self.units, len(self.system.bias))
        parts: list[Bounded[bytes]] = []
        moves = []
        for start in range(0, len(rows), self.batch_size):
            own = rows[start : start + self.batch_size]
            cells = taken(root, [0] * len(own))._replace(rows=own)
            self._bound(cells, 1.0, _RATES, budget)
            cells = taken(cells, np.flatnonzero(cells.distances < 1))
            parts += packed(cells)
            moves.append(self._near_surface(cells.inputs[:, MOVE], 1.0))
        return parts, self.relaxation.whole_moves(np.concatenate(moves))

    def expand(
        self, cells: Sequence[Bounded[bytes]], floor: float, budget: Budget
    ) -> Expansion[bytes]:
        batch, clock = self.relaxation.unpacked([cell for _, cell in cells]), Budget(budget.moment)
        radius = min(1.0, -floor / (1 - CLOSE))
        with np.errstate(all="ignore"):
            self._narrow(batch, radius, clock)
            self._bound(batch, radius, _RATES, clock)
            losses, moves = self._refine(batch, radius, clock)
            result = self._divided(batch, losses, radius, floor)
        result.witnesses = list(self.relaxation.whole_moves(moves))
        return result

    def _refine(self, cells: Cells, radius: float, budget: Budget) -> tuple[np.ndarray, np.ndarray]:
        """Solve closely the cells that splitting cannot settle. Gives all losses, and moves."""
        losses, is_open = self.splitter.losses(cells.units), cells.distances < radius * (1 - CLOSE)
        gaps = self._falls(cells) * (radius - cells.distances)
        moves = [self._near_surface(cells.inputs[is_open, MOVE], radius)]
        for place in np.flatnonzero(is_open & (losses.sum(1) <= _EXPLAINED * gaps)):
            cell = taken(cells, slice(place, place + 1))
            is_small = can_project(self.relaxation, cell.units[0])
            if not (is_small and is_whole(self.relaxation)):
                self._bound(cell, radius, _FINE_RATES, budget)
                moves.append(self._near_surface(cell.inputs[:, MOVE], radius))
                losses[place] = self.splitter.losses(cell.units[0])
            if is_small and cell.distances[0] < radius * (1 - CLOSE):
                losses[place] = self._project(cell, radius, budget)
                moves.append(_STRETCHES[:, None] * cell.inputs[:, MOVE])
        return losses, np.concatenate(moves)

    def _project(self, cell: Cells, radius: float, budget: Budget) -> np.ndarray:
        """Prove the bound that a projection suggests, and keep its point. Gives the losses."""
        excess = project(self.relaxation, cell)
        move, means = cell.inputs[:, MOVE].copy(), cell.units[..., MEAN].copy()
        self._bound(cell, radius, np.zeros(1), budget)
        cell.inputs[:, MOVE], cell.units[..., MEAN] = move, means
        # In a degenerate program, a unit without gain may still hold the point in place.
        least_gains = _LEAST_GAIN * radius * self._falls(cell) / self.system.width
        return excess * np.maximum(np.abs(cell.units[0, :, GAIN]), least_gains)

    def _divided(
        self, cells: Cells, losses: np.ndarray, radius: float, floor: float
    ) -> Expansion[bytes]:
        is_open = cells.distances < -floor
        nearest = cells.distances[~is_open].clip(max=radius).min(initial=math.inf)
        can_gain = is_open & (losses.sum(1) > CLOSE / 100 * radius * self._falls(cells))
        halves = self.splitter.halves(taken(cells, can_gain), losses[can_gain])
        stuck = taken(cells, is_open & ~can_gain)
        return Expansion(packed(halves), packed(stuck), -float(nearest), cells_bounded=len(losses))

    def _scratch(self) -> np.ndarray:
        return np.zeros((bounds.SCRATCH_ROWS, self.inputs + self.units + LANES))

    def _narrow(self, cells: Cells, radius: float, budget: Budget) -> None:
        layers, scratch = self.relaxation.layers, self._scratch()
        length = batch_length(2 * self.work * len(cells.rows), _CALL_WORK)
        for layer in layers:
            for start in range(layer.start, layer.rows.stop, length):
                budget.check()
                stop = min(start + length, layer.rows.stop)
                bounds.narrow(self.system, cells, start, stop, layers[-1].start, radius, scratch)
            if layer.curve:
                fit_lines(layer.curve, cells.units[:, layer.rows])

    def _bound(self, cells: Cells, radius: float, rates: np.ndarray, budget: Budget) -> None:
        length = max(2, batch_length(2 * self.work * len(cells.rows), 2 * _CALL_WORK))
        for start in range(0, len(rates), length):
            budget.check()
            bounds.bound(self.system, cells, radius, rates[start : start + length], self._scratch())

    def _near_surface(self, moves: np.ndarray, radius: float) -> np.ndarray:
        lengths = self.relaxation.sample.metric.lengths(moves)
        return moves[lengths > 0] * (radius * (1 - 10 * CLOSE) / lengths[lengths > 0])[:, None]

    def _falls(self, cells: Cells) -> np.ndarray:
        """How fast each cell's bound on the lead falls with the distance, at most."""
        return np.linalg.norm(cells.inputs[:, CAP], 2 if self.system.is_euclidean else 1, 1)
