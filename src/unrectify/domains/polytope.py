"""The inputs that meet linear inequalities, and the whole input space."""

import copy
import math
import numbers
from fractions import Fraction
from functools import cached_property
from typing import Any, Self

import numpy as np

from unrectify.domains import halfspaces
from unrectify.domains.base import Domain, titles_among
from unrectify.domains.box import AxisDomain, Box
from unrectify.domains.first_cell import FirstCell
from unrectify.domains.halfspaces import Programs, empty_error, flat_error
from unrectify.graph.arrays import as_numbers, squeezed
from unrectify.graph.ops import Shape
from unrectify.numerics.dyadic import as_exact
from unrectify.support.errors import DomainError
from unrectify.support.spelling import either

# A point is moved in by these shares of its way to the inner point, until rounding leaves it there.
_INSETS = (0.0, *(2.0**-bits for bits in range(52, -1, -2)))


class Polytope(AxisDomain):
    """All inputs x with ``A @ x <= b``. Its coordinates are the inputs.

    It must have an interior, and need not be bounded. Rows may be redundant and of any scale. If it
    ``is_bounded``, the box from ``low`` to ``high`` is proven to hold it.
    """

    def __init__(self, A: Any, b: Any) -> None:
        self.layout, self.A, self.b = _read(A, b)
        size, titles = self.A.shape[1], titles_among(A)
        self.titles = titles if titles and len(titles) == size else None
        self.axes, self.origin = np.arange(size), np.zeros(size)
        rows, limits = _normalised(self.A, self.b)
        is_side = np.count_nonzero(rows, axis=1) == 1
        stated, self._ends = _sides(rows[is_side], limits[is_side])
        self._rows, self._limits = rows[~is_side], limits[~is_side]
        known = stated
        for _ in range(2):
            known = halfspaces.implied_ends(self._rows, self._limits, known)
        if (known[0] > known[1]).any():
            raise empty_error()
        is_finite = np.isfinite(known).all(0)
        lower, upper = np.where(is_finite, known, 0) / 2
        start = np.where(is_finite, lower + upper, self.origin.clip(*known))
        scales = upper - lower if (lower < upper).all() else halfspaces.axis_scales(rows)
        programs = Programs(rows, limits, scales)
        self._inner = programs.inner_point(start)
        box = programs.enclosing_box(self._inner, stated, known)
        self.is_bounded = box is not None
        self.low, self.high = stated if box is None else box
        if self.is_bounded and self.contains(centre := self.inputs_at(self.first_cell.centre)):
            self._inner = centre

    def within(self, low: np.ndarray, high: np.ndarray) -> Self:
        """The same polytope, with the unit coordinates of another box that holds it."""
        other = copy.copy(self)
        other.low, other.high, other.is_bounded = low, high, True
        vars(other).pop("first_cell", None)
        return other

    def near(self, point: np.ndarray, radius: Any) -> Domain:
        """Its part within ``radius`` of a flat ``point`` on every axis."""
        if not len(self.b):
            return Box(point - radius, point + radius)
        sides, ends = np.eye(self.dimension), [point + radius, radius - point]
        return Polytope(np.vstack([self.A, sides, -sides]), np.concatenate([self.b, *ends]))

    @cached_property
    def first_cell(self) -> FirstCell:
        """Its cuts are rounded outwards, so it holds all of the polytope."""
        inner = self.to_unit(self._inner)
        (low, high), below = as_exact(np.stack([self.low, self.high]))
        box = high + low, high - low, 2 * below
        cuts = [_cut(row, limit, *box) for row, limit in zip(self._rows, self._limits.tolist())]
        return FirstCell.of_cuts(np.reshape(cuts, (-1, self.dimension + 1)), inner)

    @property
    def inner_point(self) -> np.ndarray:
        return self._inner

    @property
    def middle(self) -> np.ndarray:
        if not self.is_bounded:
            raise unbounded_error(self)
        return super().middle

    @property
    def half(self) -> np.ndarray:
        if not self.is_bounded:
            raise unbounded_error(self)
        return super().half

    @property
    def volume(self) -> float:
        return super().volume if self.is_bounded else math.inf

    def contains(self, points: Any) -> np.ndarray:
        """Whether each of the flat ``points`` meets all rows, in exact arithmetic."""
        given = self.coordinates(points)
        points = given.reshape(-1, self.dimension)
        room, error = halfspaces.slacks(self._rows, self._limits, points)
        is_inside = np.isfinite(points).all(1) & ~(room < -error).any(1)
        is_inside &= ((self._ends[0] <= points) & (points <= self._ends[1])).all(1)
        for point, row in np.argwhere(is_inside[:, None] & ~(room > error)):
            (factors, above), (values, below) = as_exact(self._rows[row]), as_exact(points[point])
            total = Fraction(sum(factors * values), above * below)
            is_inside[point] &= total <= float(self._limits[row])
        return is_inside.reshape(given.shape[:-1])

    def moved_inside(self, points: np.ndarray, kind: type = np.float64) -> np.ndarray:
        """Inputs of the polytope near these ``points``, that the float type ``kind`` holds.

        Where that type holds none on the way to the inner point, the result is in float64.
        """
        points, inner = points.clip(*self._ends), self._inner
        with np.errstate(all="ignore"):
            result, moves = points.astype(kind).astype(np.float64), points - inner
            if (is_inside := self.contains(result)).all():
                return result
            shares = (moves @ self._rows.T / (self._limits - self._rows @ inner)).max(1, initial=1)
            for inset in _INSETS:
                (outside,) = np.nonzero(~is_inside)
                moved = inner + moves[outside] * ((1 - inset) / shares[outside, None])
                result[outside] = moved.astype(kind)
                is_inside[outside] = self.contains(result[outside])
                if is_inside.all():
                    return result
        rest = inner if kind is np.float64 else self.moved_inside(points)
        return np.where(is_inside[:, None], result, rest)

    def scaled(self, factor: float) -> Self:
        at_centre = self.A @ self._inner
        return self._with_rows(self.A, at_centre + factor * (self.b - at_centre))

    def spanning(self, low: np.ndarray, high: np.ndarray) -> Self:
        rows = self.A * (self.half / (high / 2 - low / 2))
        return self._with_rows(rows, self.b - self.A @ self.middle + rows @ (low / 2 + high / 2))

    def _with_rows(self, rows: np.ndarray, limits: np.ndarray) -> Self:
        return type(self)(rows.reshape(len(rows), *self.layout), limits) if len(rows) else self

    def __repr__(self) -> str:
        rows = f"{len(self.b):,} row{'s' * (len(self.b) != 1)}"
        return f"Polytope({self.dimension}-D, {rows}{', unbounded' * (not self.is_bounded)})"


class Everywhere(Polytope):
    """The whole space of ``size`` inputs: the polytope with no rows."""

    def __init__(self, size: int) -> None:
        if not isinstance(size, numbers.Integral) or isinstance(size, bool) or size < 1:
            remedy = "Give the number of inputs, which is net.input_size."
            raise DomainError(f"The size is {size!r:.40}.", remedy=remedy)
        super().__init__(np.empty((0, size)), np.empty(0))

    def __repr__(self) -> str:
        return f"Everywhere({self.dimension})"


def unbounded_error(domain: Domain) -> DomainError:
    box = either("a Box or a bounded Polytope", "--lower and --upper, or a bounded --polytope")
    return DomainError(
        f"This needs a bounded domain, and {domain!r} is not one.",
        remedy=f"Give {box}. Regions and verdicts are also found on unbounded domains.",
    )


def _read(matrix: Any, limits: Any) -> tuple[Shape, np.ndarray, np.ndarray]:
    """The layout of a row, and the flat rows with their limits, less those that say nothing."""
    rows = as_numbers(matrix, "A", DomainError).astype(np.float64)
    limits = as_numbers(limits, "b", DomainError).astype(np.float64).ravel()
    if rows.ndim == 1:  # It is one row, or else the rows of a single input.
        rows = rows[None] if len(limits) == 1 else rows[:, None]
    if rows.ndim < 2 or len(rows) != len(limits) or not math.prod(rows.shape[1:]):
        raise DomainError(
            f"A has the shape {np.shape(matrix)}, and b has {len(limits)} values.",
            remedy="Give A one row for each value of b, and one column for each input.",
        )
    layout, rows = squeezed(rows.shape[1:]), rows.reshape(len(rows), math.prod(rows.shape[1:]))
    if not np.isfinite(rows).all() or np.isnan(limits).any():
        remedy = "Only b may be infinite, for a row that is no condition."
        raise DomainError("The polytope's rows hold NaN or infinity.", remedy=remedy)
    is_zero = ~rows.any(1)
    for row in np.flatnonzero(np.isneginf(limits) | (is_zero & (limits < 0)))[:1]:
        raise empty_error(f"no input meets row {row}")
    kept = ~is_zero & np.isfinite(limits)
    return layout, rows[kept], limits[kept]


def _normalised(rows: np.ndarray, limits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row times the power of two that brings it near 1, wherever that loses nothing."""
    whole = np.column_stack([rows, limits])
    exponents = np.frexp(np.abs(rows).max(1, keepdims=True))[1]
    with np.errstate(all="ignore"):
        scaled = np.ldexp(whole, -exponents)
        whole = np.where((np.ldexp(scaled, exponents) == whole).all(1)[:, None], scaled, whole)
    return whole[:, :-1], whole[:, -1]


def _sides(rows: np.ndarray, limits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ends that rows of one input give the axes: rounded outwards, and rounded inwards."""
    outer, inner = np.full((2, 2, rows.shape[1]), math.inf)
    for (row, axis), limit in zip(np.argwhere(rows).tolist(), limits.tolist()):
        side, end = int(rows[row, axis] > 0), Fraction(limit) / abs(Fraction(rows[row, axis]))
        outer[side, axis] = min(outer[side, axis], _rounded_up(end))
        inner[side, axis] = min(inner[side, axis], -_rounded_up(-end))
    outer[0], inner[0] = 0 - outer[0], 0 - inner[0]
    for axis in np.flatnonzero(outer[0] > outer[1])[:1]:
        lower, upper = outer[:, axis]
        raise empty_error(f"input {axis} must be at least {lower:g} and at most {upper:g}")
    for axis in np.flatnonzero(inner[0] >= inner[1])[:1]:
        raise flat_error(f"its rows fix input {axis} at {inner[0, axis]:g}")
    return outer, inner


def _cut(
    row: np.ndarray, limit: float, middle: np.ndarray, half: np.ndarray, below: int
) -> np.ndarray:
    """A row as a form of the unit coordinates that is nowhere on the cube less than its slack.

    The box's ``middle`` and ``half`` are integers over ``below``.
    """
    axes, cut = np.flatnonzero(row), np.zeros(len(row) + 1)
    factors, above = as_exact(row[axes])
    slopes = -factors * half[axes]
    unit = 1 << int(np.abs(slopes).max()).bit_length()
    cut[axes] = slopes / unit
    rounded, under = as_exact(cut[axes])
    error = Fraction(np.abs(rounded * unit - slopes * under).sum(), unit * under)
    constant = (Fraction(limit) * above * below - factors @ middle[axes]) / unit
    cut[-1] = _rounded_up(constant + error)
    return cut


def _rounded_up(value: Fraction) -> float:
    if abs(value) > (largest := float(np.finfo(np.float64).max)):
        return math.inf if value > 0 else -largest
    return float(value) if float(value) >= value else math.nextafter(float(value), math.inf)
