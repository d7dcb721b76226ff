"""Linear programs on the points with ``rows @ x <= limits``. No row is zero.

The solver's tolerances are absolute, so each program is posed about a point that is already known,
in units that suit it. Its answer is only a hint: points and bounds are checked afterwards.
"""

import math
from typing import Any

import numpy as np
import scipy

from unrectify.numerics.rounding import TINY, gamma
from unrectify.support.errors import DomainError

_ROUNDS = 6
_SOLVER_TOLERANCE, _SOLVER_INFINITY = 1e-6, 1e18
_CLEAR_OF_ROUNDING = 64
_FEW_AXES = 16  # With more, a side that the rows bound in an obvious way gets no program.
_PADDING_BITS = 6  # A side that is no facet moves out by about this power of 1/2 of the width.
_MOST_PROGRAMS = 200  # To find redundant rows.


def empty_error(detail: str = "no input meets all of its rows") -> DomainError:
    remedy = "Check the signs: the rows mean A x ≤ b."
    return DomainError(f"The polytope is empty: {detail}.", remedy=remedy)


def flat_error(detail: str = "it has no interior, or is too thin for float64") -> DomainError:
    remedy = "Widen it, or state equalities with a Box that fixes axes, a Segment or a Slice."
    return DomainError(f"The polytope is flat: {detail}.", remedy=remedy)


def slacks(rows: np.ndarray, limits: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, ...]:
    """By how much the points meet each row, and the most that rounding has moved that."""
    with np.errstate(all="ignore"):
        sizes = np.abs(points) @ np.abs(rows).T + np.abs(limits)
        return limits - points @ rows.T, gamma(rows.shape[1]) * sizes + TINY


def axis_scales(rows: np.ndarray) -> np.ndarray:
    """For each axis, a power of two that makes it about the largest term of some row.

    Only an axis that is small in every row is enlarged, so entries that are mere noise do no harm.
    """
    sizes = np.abs(rows[rows.any(1)])
    shares = (sizes / sizes.max(1, keepdims=True)).max(0, initial=0)
    return 2.0 ** -np.ceil(np.log2(np.where(shares > TINY, shares, 1)))


def implied_ends(rows: np.ndarray, limits: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Proven lower and upper ``ends`` of the axes, tightened by each row on its own."""
    with np.errstate(all="ignore"):
        terms = np.where(rows != 0, rows * np.where(rows > 0, *ends), 0)
        is_free = ~np.isfinite(terms)
        terms[is_free] = 0
        sizes = np.abs(limits) + np.abs(terms).sum(1)
        room = limits - terms.sum(1) + gamma(rows.shape[1] + 4) * sizes + TINY
        reached = (room[:, None] + terms) / rows
    is_known = (is_free.sum(1, keepdims=True) == is_free) & np.isfinite(reached)
    lower = reached.max(0, where=is_known & (rows < 0), initial=-math.inf)
    upper = reached.min(0, where=is_known & (rows > 0), initial=math.inf)
    return np.stack([np.maximum(ends[0], lower), np.minimum(ends[1], upper)])


class Programs:
    """``scales`` are about the polytope's widths along the axes, up to a common factor."""

    def __init__(self, rows: np.ndarray, limits: np.ndarray, scales: np.ndarray) -> None:
        self.rows, self.limits, self.scales = rows, limits, scales
        self.lengths = np.hypot.reduce(np.abs(rows * scales), axis=1)
        self.normals = scipy.sparse.csr_array(rows * scales / self.lengths[:, None])

    def distances(self, point: np.ndarray) -> tuple[np.ndarray, ...]:
        """How far inside each row a point lies, and how much of that could be rounding."""
        room, error = slacks(self.rows, self.limits, point)
        return room / self.lengths, _CLEAR_OF_ROUNDING * error / self.lengths

    def depth(self, point: np.ndarray) -> float:
        """It is positive only at a point that is proven to be in the interior."""
        return float(np.subtract(*self.distances(point)).min(initial=math.inf))

    def inner_point(self, point: np.ndarray) -> np.ndarray:
        """A point of the interior, found from any other. An empty or flat polytope is refused."""
        for _ in range(_ROUNDS):
            if (depth := self.depth(point)) > 0:
                return self.deepened(point, max(depth, np.abs(point / self.scales).max()))
            distances, errors = self.distances(point)
            is_met = distances > errors
            unit = max(-distances.min(), _CLEAR_OF_ROUNDING * errors[~is_met].max())
            if not (point.any() or distances.min()):  # The rows through 0 suggest no length.
                unit = distances[is_met].min() if is_met.any() else 1.0
            point, radius = self._largest_ball(point, unit, 1)
            if radius < -_SOLVER_TOLERANCE and np.add(*self.distances(point)).min() < 0:
                raise empty_error()
        raise flat_error()

    def deepened(self, point: np.ndarray, unit: float, most: float = 1) -> np.ndarray:
        """The centre of a largest ball of at ``most`` so many units, if that lies deeper."""
        if not len(self.rows):
            return point
        return max(point, self._largest_ball(point, unit, most)[0], key=self.depth)

    def enclosing_box(self, inner: np.ndarray, stated: np.ndarray, known: np.ndarray) -> Any:
        """The ends of a box that is proven to hold the polytope, or None if it is unbounded.

        ``stated`` are the ends that rows give directly, and ``known`` ones are proven already.
        Other sides keep clear of the polytope, since a cut that only touches is slow to make.
        """
        size, ends, multipliers = len(inner), known.copy(), {}
        for side, axis in np.argwhere(np.isinf(known) | (size <= _FEW_AXES)).tolist():
            goal = (2.0 * side - 1) * (np.arange(size) == axis)
            if (weights := self._multipliers(inner, goal)) is not None:
                multipliers[side, axis] = goal, weights
                ends[side, axis] = goal[axis] * (weights @ self.limits)
            elif math.isinf(known[side, axis]):
                return None
        if not ((ends[0] < inner) & (inner < ends[1])).all():
            return None
        step = 2.0 ** (np.floor(np.log2(ends[1] / 2 - ends[0] / 2)) + 1 - _PADDING_BITS)
        ends = np.stack([np.round(ends[0] / step) - 1, np.round(ends[1] / step) + 1]) * step
        ends = ends.clip(*stated)
        # The polytope is convex and meets the box, so it could only leave it through a side.
        for (side, axis), (goal, weights) in multipliers.items():
            end, proven = goal[axis] * ends[side, axis], goal[axis] * known[side, axis]
            if not (proven <= end or self._most(goal, weights, np.abs(ends).max(0)) < end):
                return None
        return ends if np.isfinite(ends).all() else None

    def needed_rows(self, inner: np.ndarray, count: int) -> np.ndarray:
        """Which of the first ``count`` rows to keep. The others hold the polytope in the cube."""
        distances, kept = self.distances(inner)[0], np.ones(len(self.rows), bool)
        # A row makes a facet if the way to it from the inner point meets no other row first.
        normals = self.normals.toarray()
        shares = (normals @ normals[row] * distances[row] / distances for row in range(count))
        doubtful = (
            row for row, own in enumerate(shares) if (own > 1 - _SOLVER_TOLERANCE).sum() > 1
        )
        for row, _ in zip(doubtful, range(_MOST_PROGRAMS)):
            kept[row], goal = False, self.rows[row]
            others = Programs(self.rows[kept], self.limits[kept], self.scales)
            weights = others._multipliers(inner, goal)
            most = math.inf if weights is None else others._most(goal, weights, np.ones(len(goal)))
            kept[row] = not most <= self.limits[row] + gamma(8 * len(goal)) * np.abs(goal).sum()
        return kept[:count]

    def _largest_ball(self, point: np.ndarray, unit: float, most: float) -> tuple[np.ndarray, Any]:
        matrix = scipy.sparse.hstack([self.normals, np.ones((len(self.rows), 1))])
        goal, free = np.append(0 * point, 1), [(None, None)] * len(point)
        found = self._maximised(goal, matrix, point, unit, [*free, (None, most)])
        if not found.success:
            return point, 0.0
        return point + unit * self.scales * found.x[:-1], found.x[-1]

    def _multipliers(self, inner: np.ndarray, goal: np.ndarray) -> np.ndarray | None:
        """Weights under which the rows add up to about ``goal``, with the least sum of limits."""
        if not len(self.rows):
            return None
        length, unit = np.abs(goal * self.scales).max(), np.median(self.distances(inner)[0])
        unit = min(unit, self.distances(inner)[0].min() / _SOLVER_TOLERANCE)
        found = self._maximised(
            goal * self.scales / length, self.normals, inner, unit, (None, None)
        )
        if not found.success:
            return None
        return (-found.ineqlin.marginals).clip(min=0) * length / self.lengths

    def _maximised(
        self, goal: np.ndarray, matrix: Any, point: np.ndarray, unit: float, bounds: Any
    ) -> Any:
        with np.errstate(over="ignore"):
            room = (self.distances(point)[0] / unit).clip(max=_SOLVER_INFINITY)
        return scipy.optimize.linprog(-goal, matrix, room, bounds=bounds)

    def _most(self, goal: np.ndarray, weights: np.ndarray, extent: np.ndarray) -> float:
        """A proven bound on ``goal @ x``, for the polytope's points within ``extent`` of 0."""
        rest = np.abs(goal - weights @ self.rows) @ extent
        sizes = weights @ (np.abs(self.limits) + np.abs(self.rows) @ extent) + rest
        error = gamma(int(np.count_nonzero(weights)) + len(goal)) * sizes + TINY
        return float(weights @ self.limits + rest + error)
