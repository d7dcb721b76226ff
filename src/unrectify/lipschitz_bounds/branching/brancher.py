"""Splitting cells, and sorting out what the kernels find on their parts.

A cell is a box of coordinates with a state for each unit. In the ℓ∞ norm it has one output.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from unrectify.domains.domain import MAX_DIMENSION
from unrectify.lipschitz_bounds.branching import exact_cells
from unrectify.lipschitz_bounds.branching.folding import Folded, implications
from unrectify.lipschitz_bounds.branching.kernels import cells as kernels
from unrectify.lipschitz_bounds.branching.kernels.layout import (
    CHOSEN_OFF,
    CHOSEN_ON,
    DOUBTFUL,
    EMPTY,
    INHABITED,
    OFF,
    ON,
    UNDECIDED,
    new_workspace,
)
from unrectify.lipschitz_bounds.branching.units import jacobians_at
from unrectify.lipschitz_bounds.metric import Metric
from unrectify.lipschitz_bounds.witnesses import Slope
from unrectify.numerics.rounding import gamma
from unrectify.search.driver import Bounded, Expansion
from unrectify.support.budget import Budget, BudgetSpentError

_FEW_UNDECIDED = 24  # A box with so few undecided units is not halved.
_BATCH_WORK, _LARGEST_BATCH = 2e8, 256
_PROBES = 16
_ENTRY_BYTES = 200  # What Python adds to a waiting cell.


class Batch(NamedTuple):
    """Cells with their bounds, a bound on the others that were dropped, and the best slope seen."""

    cells: np.ndarray
    bounds: np.ndarray
    settled: float
    slopes: list[Slope]


class SlopeBrancher:
    """A waiting cell is the bytes of one record, which names the ``unit`` or ``axis`` to split.

    That unit is the one that adds most to the bound. With ``in_order`` it is taken from the first
    layer that has any, so that every condition is linear and no cell is empty unnoticed.
    """

    def __init__(self, folded: Folded, metric: Metric, in_order: bool, max_memory: float) -> None:
        (net, places, system, self.conditions), domain = folded, metric.domain
        self.system, self.metric, self.in_order = system, metric, in_order
        self.implies = implications(folded)
        self.outputs = net.output_size // system.columns
        self.box = np.stack([domain.low, domain.high]) if domain else None
        self.axes = system.dimension if domain and system.dimension <= MAX_DIMENSION else 0
        count = len(system.lower)
        numbers = [(name, np.int32) for name in ("output", "unit", "axis", "undecided", "idle")]
        self.record = np.dtype([("box", float, (2, self.axes)), *numbers, ("states", "i1", count)])
        self.cell_bytes = self.record.itemsize + _ENTRY_BYTES
        columns = system.columns + count
        work = columns * (np.count_nonzero(system.sizes) + min(columns, system.directions) ** 2)
        # A depth-first search leaves a batch behind for each unit, on each of a few workers.
        room = max_memory / (8 * self.cell_bytes * (count + 1))
        self.batch_size = int(np.clip(min(_BATCH_WORK / work, room), 1, _LARGEST_BATCH))
        is_affordable = exact_cells.is_affordable(net, system.dimension)
        self.exact = exact_cells.ExactCells(net, places, domain) if is_affordable else None

    def roots(self) -> np.ndarray:
        cells = np.zeros(self.outputs, self.record)
        cells["output"], cells["unit"], cells["axis"] = np.arange(self.outputs), -1, -1
        cells["states"][:, : self.conditions] = CHOSEN_ON
        if self.axes:
            cells["box"] = self.box
        return cells

    def packed(self, cells: np.ndarray, bounds: np.ndarray) -> list[Bounded[bytes]]:
        return list(zip(bounds.tolist(), cells.view(f"V{self.record.itemsize}").tolist()))

    def expand(
        self, cells: Sequence[Bounded[bytes]], floor: float, budget: Budget
    ) -> Expansion[bytes]:
        parts = self.split(np.frombuffer(b"".join(cell for _, cell in cells), self.record))
        batch = self.bound(parts, floor, budget)
        is_leaf = batch.cells["undecided"] == 0
        waiting, stuck = (self.packed(batch.cells[m], batch.bounds[m]) for m in (~is_leaf, is_leaf))
        return Expansion(waiting, stuck, batch.settled, batch.slopes, len(parts))

    def split(self, cells: np.ndarray) -> np.ndarray:
        """Both halves of each cell. A root, which names no split, stays whole."""
        by_unit, by_axis = (cells[cells[name] >= 0].repeat(2) for name in ("unit", "axis"))
        states, units = by_unit["states"], cells["unit"][cells["unit"] >= 0]
        for side, implied, state, chosen in (
            (states[::2], self.implies.T[units], OFF, CHOSEN_OFF),
            (states[1::2], self.implies[units], ON, CHOSEN_ON),
        ):
            side[implied & (side == UNDECIDED)] = state
            side[np.arange(len(units)), units] = chosen
        places, boxes, axes = np.arange(len(by_axis)), by_axis["box"], by_axis["axis"]
        boxes[places, places % 2, axes] = boxes[places, :, axes].mean(1)
        return np.concatenate([by_unit, by_axis, cells[(cells["unit"] < 0) & (cells["axis"] < 0)]])

    def bound(self, cells: np.ndarray, floor: float, budget: Budget) -> Batch:
        """Keep the cells that are above the ``floor`` and not proven empty."""
        margin = 1 + self.metric.margin
        found = self._run_kernel(cells, floor / margin)
        bounds = found.bounds * margin
        is_open = found.bounds > floor / margin
        with contextlib.suppress(BudgetSpentError):
            for cell in np.flatnonzero(is_open & (found.verdicts == DOUBTFUL)):
                if self._is_empty(cells[cell], found.suspects[cell], Budget(budget.moment)):
                    found.verdicts[cell] = EMPTY
        settled = bounds[~is_open].max(initial=-np.inf)
        is_kept = is_open & (found.verdicts != EMPTY)
        self._choose_splits(cells, found)
        # The cells without undecided units come first, since their bounds are true slopes.
        (inhabited,) = np.nonzero(is_open & (found.verdicts == INHABITED))
        probed = inhabited[np.lexsort([-bounds[inhabited], cells["undecided"][inhabited] > 0])]
        slopes = self._steepest(found.points[probed[:_PROBES]], floor)
        return Batch(cells[is_kept], bounds[is_kept], float(settled), slopes)

    def bound_in_batches(self, cells: np.ndarray, floor: float, budget: Budget) -> Iterator[Batch]:
        for start in range(0, len(cells), self.batch_size):
            budget.check()
            yield self.bound(cells[start : start + self.batch_size], floor, budget)

    def _run_kernel(self, cells: np.ndarray, floor: float) -> kernels.Findings:
        system, count = self.system, len(cells)
        states, outputs = cells["states"].copy(), cells["output"].astype(np.int64)
        found = kernels.Findings(
            np.zeros(count),
            np.zeros(count, np.int64),
            np.zeros((count, system.dimension)),
            np.zeros(states.shape, bool),
            np.zeros(states.shape),
            np.zeros((count, self.axes)),
        )
        work = new_workspace(system, self.axes)
        if self.box is None:
            kernels.bound_everywhere(system, work, states, outputs, floor, found)
        else:
            boxes = cells["box"].copy() if self.axes else self.box[None]
            kernels.bound_on_boxes(system, work, states, outputs, boxes, floor, found)
        cells["states"] = states
        return found

    def _choose_splits(self, cells: np.ndarray, found: kernels.Findings) -> None:
        """Boxes are halved first, for as long as that decides units."""
        is_undecided = cells["states"] == UNDECIDED
        undecided = is_undecided.sum(1)
        cells["idle"] = np.where(undecided == cells["undecided"], cells["idle"] + 1, 0)
        cells["undecided"] = undecided
        if not is_undecided.any():
            return
        if self.in_order:
            layers = self.system.layers
            ends = layers[layers.searchsorted(is_undecided.argmax(1), "right")]
            is_undecided &= np.arange(layers[-1]) < ends[:, None]
        units = np.where(is_undecided, found.effects, -1).argmax(1)
        halves = np.zeros(len(cells), bool)
        if self.axes:
            halves = (cells["unit"] < 0) & (undecided > _FEW_UNDECIDED)
            halves &= cells["idle"] <= 2 * self.axes
            cells["axis"] = np.where(halves, found.shares.argmax(1), -1)
        cells["unit"] = np.where(halves, -1, units)

    def _steepest(self, points: np.ndarray, floor: float) -> list[Slope]:
        if not len(points):
            return []
        matrices = jacobians_at(self.system, points)
        norms = np.nan_to_num(self.metric.norms(matrices), posinf=0)
        return [(points[best], matrices[best])] if norms[best := norms.argmax()] > floor else []

    def _box_of(self, cell: np.ndarray) -> np.ndarray | None:
        return cell["box"] if self.axes else self.box

    def _is_empty(self, cell: np.ndarray, suspects: np.ndarray, budget: Budget) -> bool:
        """Whether the linear conditions of some units leave no open set."""
        states, layers = cell["states"], self.system.layers
        (units,) = np.nonzero(suspects)
        if self.exact is None or not len(units):
            return False
        if (states[: layers[layers <= units[-1]].max()] == UNDECIDED).any():
            return False
        forms, signs = self.exact.forms(states, budget)[0][units], np.sign(states[units])
        return exact_cells.inner_point(forms, signs, self._box_of(cell), budget) is None

    def solve_exactly(self, packed: bytes, budget: Budget) -> tuple[float, list[Slope]]:
        """A bound on a cell without undecided units, which is tight unless it is infinite."""
        if self.exact is None:
            return np.inf, []
        (cell,) = np.frombuffer(packed, self.record)
        forms, matrix = self.exact.forms(cell["states"], budget)
        is_chosen = np.abs(cell["states"]) == CHOSEN_ON
        signs = np.sign(cell["states"][is_chosen])
        point = exact_cells.inner_point(forms[is_chosen], signs, self._box_of(cell), budget)
        if point is None:
            return -np.inf, []
        rows = matrix[None, cell["output"] :][:, : self.system.columns]
        return float(self.metric.proven_norms(rows, gamma(1) * np.abs(rows))[0]), [(point, matrix)]
