"""Affine forms of the inputs that are not negative on a cell, and the bounds that they tighten.

A form is a row of slopes, a constant and a *mass*: the summed sizes of all the terms that were
rounded on the way to it. It holds once ``rounding`` times its mass is added to the constant.
"""

import numpy as np
import scipy

from unrectify.verification.monotonicity.arithmetic import Range
from unrectify.verification.monotonicity.kernels import find_multipliers


class Planes:
    """``names`` has the step, the unit and the sign of the cut that each plane stands for."""

    def __init__(self, box: Range, capacity: int, rounding: float) -> None:
        cells, size = box.lower.shape
        self.box, self.rounding = box, rounding
        self.forms = np.zeros((cells, capacity, size + 2))
        self.names = np.zeros((cells, capacity, 3), np.int64)
        self.counts = np.zeros(cells, np.int64)
        # The same planes on the cube [-1, 1]^n, divided by these norms.
        self.scaled, self.norms = np.zeros((cells, capacity, size + 1)), np.ones((cells, capacity))

    def add(self, cells: np.ndarray, forms: np.ndarray, names: np.ndarray) -> None:
        """``cells`` is in ascending order."""
        places = self.counts[cells] + np.arange(len(cells)) - np.searchsorted(cells, cells)
        self.counts += np.bincount(cells, minlength=len(self.counts))
        forms = np.where(np.isfinite(forms).all(1, keepdims=True), forms, 0)
        self.forms[cells, places], self.names[cells, places] = forms, names
        slopes = forms[:, :-2] * self.box.width[cells] / 2
        centres = forms[:, -2] + (forms[:, :-2] * self.box.middle[cells]).sum(1)
        norms = np.abs(slopes).sum(1) + np.abs(centres)
        self.norms[cells, places] = norms = np.where(norms > 0, norms, 1)
        self.scaled[cells, places] = np.column_stack([slopes, centres]) / norms[:, None]

    def maxima(self, cells: np.ndarray, forms: np.ndarray) -> tuple[np.ndarray, ...]:
        """Proven upper bounds, how much of them is for rounding, and the planes' multipliers."""
        multipliers = np.zeros((len(cells), self.forms.shape[1]))
        if self.counts.any():
            targets = forms[:, :-2] * self.box.width[cells] / 2
            multipliers = self._solve(targets, cells, self.scaled)[0]
            forms = forms + self._combined(cells, multipliers)
        return *self._on_box(cells, forms), multipliers

    def deepest_points(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each cell a point far from all planes, its depth, and whether the cell is empty."""
        cells, size = np.arange(len(self.counts)), self.box.lower.shape[1]
        is_sloped = self.scaled[..., :-1].any(2)
        planes = np.insert(self.scaled, size, -0.5 * is_sloped, axis=2)
        multipliers, points = self._solve(
            np.eye(1, size + 1, size).repeat(len(cells), 0), cells, planes
        )
        is_empty = self._on_box(cells, self._combined(cells, multipliers))[0] < 0
        depths = points[:, -1]
        inside = points[:, :-1] * (1 - depths.clip(0, 1)[:, None] / 4)
        inside = np.where(self.counts[:, None] > 0, np.nan_to_num(inside), 0)
        return (self.box.middle + inside * self.box.width / 2).clip(*self.box), depths, is_empty

    def _solve(
        self, targets: np.ndarray, cells: np.ndarray, planes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        capacity, size = planes.shape[1], targets.shape[1]
        multipliers, points = np.zeros((len(cells), capacity)), np.zeros_like(targets)
        table, state = np.zeros((capacity + 2, size)), np.zeros((3, size + capacity))
        scratch = table, state, np.zeros(size + capacity, np.int64)
        find_multipliers(targets, cells, planes, self.counts, multipliers, points, *scratch)
        multipliers /= self.norms[cells]
        return np.where(np.isfinite(multipliers), multipliers, 0), points

    def _combined(self, cells: np.ndarray, multipliers: np.ndarray) -> np.ndarray:
        count, capacity, width = self.forms.shape
        rows, places = np.nonzero(multipliers)
        entries = multipliers[rows, places], (rows, cells[rows] * capacity + places)
        weights = scipy.sparse.coo_array(entries, (len(cells), count * capacity))
        return weights.tocsr() @ self.forms.reshape(-1, width)

    def _on_box(self, cells: np.ndarray, forms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        slopes, slack = forms[:, :-2], self.rounding * forms[:, -1]
        corners = np.where(slopes > 0, self.box.upper[cells], self.box.lower[cells])
        bounds = np.einsum("ij,ij->i", slopes, corners) + forms[:, -2] + slack
        return np.where(np.isfinite(bounds), bounds, np.inf), slack
