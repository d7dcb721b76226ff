"""A cell's relaxation as a linear program. The solver's answer is a hint, which is then proven."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy  # It loads each of its parts only when that is first used.
import torch

from unrectify.search.units.kernels.blocks import BLOCK
from unrectify.search.units.kernels.lanes import LANES
from unrectify.search.units.kernels.tuning import LINES
from unrectify.search.units.layout import Layout
from unrectify.search.units.proof import as_means, proven_bounds
from unrectify.search.units.ranges import CORNER_Y, OFFSET, SLOPE, Ranges
from unrectify.support.budget import Budget

# The solver's variables are scaled to about [-1, 1], and its rows to this size, since it drops
# coefficients below 1e-9. Its tolerances are absolute.
_SIZE = 1024
_TOLERANCES = {"primal_feasibility_tolerance": 1e-8, "dual_feasibility_tolerance": 1e-9}
_INFEASIBLE = 2  # One of the solver's statuses.
_MOST_SECONDS = 5  # The solver cannot be interrupted.
# A point this near the bound, as a share of the objective's range, reaches it.
_REACHED = 1e-12


class Solution(NamedTuple):
    """``row`` is the unit that most keeps ``point`` from reaching the bound, or -1 if none does.

    There is no point if the cell is empty, or nearly so.
    """

    bound: float
    point: np.ndarray | None = None
    row: int = -1


def solve(layout: Layout, ranges: Ranges, rows: Sequence[int], budget: Budget) -> Solution | None:
    """Bound the least of some output rows. None means that the solver gave up."""
    program = _Program(layout, ranges, np.array(rows), budget)
    if not program.is_finite:
        return None
    answer = program.maximum()
    if answer.success:
        return program.solution(answer)
    if answer.status != _INFEASIBLE or not (answer := program.least_violation()).success:
        return None
    is_empty = program.proven(program.multipliers(answer)[: layout.outputs]) < 0
    return Solution(-math.inf if is_empty else math.inf)


class _Constraints(NamedTuple):
    """The solver's rows and their right sides, and what each was divided by."""

    matrix: Any
    limits: np.ndarray
    divisors: np.ndarray


class _Program:
    """The unknowns are the system's variables up to the outputs, each unit's z, and the margin.

    Each is ``centres + scales * x`` for the solver's x. There is an equation for each unit, and
    an inequality for each of the objective's rows.
    """

    def __init__(self, layout: Layout, ranges: Ranges, rows: np.ndarray, budget: Budget) -> None:
        self.layout, self.ranges, self.rows, self.budget = layout, ranges, rows, budget
        units, inputs = layout.outputs, layout.inputs
        lower, upper = ranges.lower[:units], ranges.upper[:units]
        least, most = np.maximum(lower, 0), np.maximum(upper, 0)
        tops = ranges.hulls[:, :, CORNER_Y].max(2)
        least[layout.curved], most[layout.curved] = -tops[:, 1], tops[:, 0]
        top, bottom = layout.upper[rows].min(), layout.lower[rows].min()
        low = np.concatenate([-np.ones(inputs), least, lower, [bottom]])
        high = np.concatenate([np.ones(inputs), most, upper, [top]])
        # Splits and tightening may leave a range of no width, so the scales are the system's.
        widths = layout.upper - layout.lower
        heights = np.where(layout.kinds[:units] < 0, widths[:units], most - least)
        scales = np.concatenate([np.ones(inputs), heights, widths[:units], [top - bottom]])
        self.centres, self.scales = low / 2 + high / 2, np.where(scales > 0, scales, 1)
        self.box = (np.stack([low, high], 1) - self.centres[:, None]) / self.scales[:, None]
        self.box[-1] = -np.inf, np.inf
        self.weights = _weights(layout)
        equations = scipy.sparse.hstack(
            [self.weights[:units], -scipy.sparse.eye_array(units, units + 1)]
        )
        self.equations = self._scaled(equations, layout.bias[:units])
        margin = scipy.sparse.hstack(
            [scipy.sparse.coo_array((len(rows), units)), np.ones((len(rows), 1))]
        )
        lines, offsets = self._lines()
        self.inequalities = self._scaled(
            scipy.sparse.vstack([scipy.sparse.hstack([-self.weights[rows], margin]), lines]),
            np.concatenate([-layout.bias[rows], offsets]),
        )

    @property
    def is_finite(self) -> bool:
        parts = self.equations, self.inequalities
        return all(np.isfinite(x).all() for part in parts for x in (part.matrix.data, part.limits))

    def _lines(self) -> tuple[Any, np.ndarray]:
        """Forms sign·h - slope·z - offset that are never positive, and their constants."""
        layout, (lower, upper, hulls), units = self.layout, self.ranges, self.layout.outputs
        relus = np.flatnonzero(layout.kinds[:units] < 0)
        low, high = np.minimum(lower[relus], 0), np.maximum(upper[relus], 0)
        chords, ones = high / np.where(low < high, high - low, 1), np.ones(len(relus))
        owners = np.concatenate([relus, relus, layout.curved.repeat(2 * LINES)])
        signs = np.concatenate([ones, -ones, np.tile(np.repeat([1, -1], LINES), len(hulls))])
        slopes = np.concatenate([chords, -ones, hulls[:, :, SLOPE, :LINES].ravel()])
        offsets = np.concatenate([-chords * low, 0 * ones, hulls[:, :, OFFSET, :LINES].ravel()])
        columns = layout.inputs + np.append(owners, owners + units)
        places = np.tile(np.arange(len(owners)), 2), columns
        shape = len(owners), len(self.scales)
        return scipy.sparse.coo_array((np.append(signs, -slopes), places), shape), -offsets

    def _scaled(self, forms: Any, constants: np.ndarray) -> _Constraints:
        matrix = scipy.sparse.csr_array(forms @ scipy.sparse.diags_array(self.scales))
        sizes = abs(matrix).sum(1) / _SIZE
        sizes[sizes == 0] = 1
        limits = -(forms @ self.centres + constants) / sizes
        return _Constraints(scipy.sparse.diags_array(1 / sizes) @ matrix, limits, sizes)

    def maximum(self) -> Any:
        costs = np.append(np.zeros(len(self.scales) - 1), -_SIZE)
        return self._run(costs, self.inequalities.matrix, self.equations.matrix, self.box)

    def least_violation(self) -> Any:
        """Each equation may be missed, at a cost."""
        ones, inequalities = scipy.sparse.eye_array(self.layout.outputs), self.inequalities.matrix
        count = 2 * self.layout.outputs
        return self._run(
            np.append(np.zeros(len(self.scales)), np.ones(count)),
            scipy.sparse.hstack(
                [inequalities, scipy.sparse.coo_array((inequalities.shape[0], count))]
            ),
            scipy.sparse.hstack([self.equations.matrix, ones, -ones]),
            np.vstack([self.box, np.tile([0, np.inf], (count, 1))]),
        )

    def _run(self, costs: np.ndarray, inequalities: Any, equations: Any, box: np.ndarray) -> Any:
        options = _TOLERANCES | {"time_limit": self.budget.capped(_MOST_SECONDS).seconds_left}
        sides = inequalities, self.inequalities.limits, equations, self.equations.limits
        return scipy.optimize.linprog(costs, *sides, box, options=options)

    def multipliers(self, answer: Any) -> np.ndarray:
        multipliers, count = np.zeros(self.layout.rows), len(self.rows)
        multipliers[: self.layout.outputs] = answer.eqlin.marginals / self.equations.divisors
        weights = (
            np.maximum(-answer.ineqlin.marginals[:count], 0) / self.inequalities.divisors[:count]
        )
        np.add.at(multipliers, self.rows, weights)
        return multipliers * self.scales[-1] / _SIZE

    def proven(self, multipliers: np.ndarray) -> float:
        ranges = Ranges(*(np.repeat(part[..., None], LANES, -1) for part in self.ranges))
        lanes = np.repeat(multipliers[:, None], LANES, 1)
        return float(proven_bounds(self.layout, ranges, lanes, self.layout.outputs)[0])

    def solution(self, answer: Any) -> Solution:
        layout, multipliers = self.layout, self.multipliers(answer)
        weights = multipliers[layout.outputs :, None]
        (bound,) = as_means(np.array([self.proven(multipliers)]), weights)
        unknowns = self.centres + self.scales * answer.x
        point, (h, z) = unknowns[: layout.dimension], unknowns[layout.inputs : -1].reshape(2, -1)
        noise = _REACHED * self.scales[-1] + 4 * layout.slack @ np.abs(multipliers)
        if self._margin_at(point) + noise >= bound:
            return Solution(float(bound), point)
        # A miss counts by its gain. One without a gain may still break another unit's range.
        gains = np.abs(multipliers @ self.weights)[layout.inputs :]
        shares = self.scales[-1] / self.scales[layout.inputs :][: len(h)]
        misses = np.abs(h - self._activated(z, slice(len(z)))) * (gains + 1e-3 * shares)
        misses = np.where(self.ranges.bends(layout)[: len(h)], misses, 0)
        return Solution(float(bound), point, int(misses.argmax()) if misses.sum() > noise else -1)

    def _margin_at(self, point: np.ndarray) -> float:
        layout, values = self.layout, np.zeros(self.weights.shape[1])
        values[: len(point)] = point
        for rows in itertools.starmap(slice, itertools.pairwise(layout.starts[:-1])):
            z = self.weights[rows] @ values + layout.bias[rows]
            values[layout.inputs :][rows] = self._activated(z, rows)
        return float((self.weights[self.rows] @ values + layout.bias[self.rows]).min())

    def _activated(self, z: np.ndarray, rows: slice) -> np.ndarray:
        layout, values = self.layout, np.maximum(z, 0)
        inside = torch.from_numpy(z.clip(layout.lower[rows], layout.upper[rows]))
        for kind, curve in enumerate(layout.curves):
            values = np.where(layout.kinds[rows] == kind, curve(inside).numpy(), values)
        return values


def _weights(layout: Layout) -> Any:
    """The rows' weights on the variables before the outputs."""
    starts, columns, weights = layout.backward
    shape = layout.inputs + layout.rows, layout.rows
    transposed = scipy.sparse.bsr_array((weights.reshape(-1, BLOCK, 1), columns, starts), shape)
    return transposed.tocsr()[: layout.inputs + layout.outputs].T.tocsr()
