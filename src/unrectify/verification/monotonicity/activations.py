"""The steps that apply a function to each unit, and those that hold the ranges of their slopes."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from unrectify.graph import ops
from unrectify.graph.ops.smooth import CURVES
from unrectify.numerics.rounding import TINY_PRODUCT, gamma
from unrectify.verification.monotonicity.arithmetic import Range, plus_up, times_up
from unrectify.verification.monotonicity.steps import Lines, Nonlinear, Ranges, Step

_NEVER_NEGATIVE = {"sigmoid", "softplus", "exp"}
_SIGN_KEEPING = {
    "tanh",
    "erf",
    "atan",
    "softsign",
    "hardswish",
    "gelu",
    "gelu_tanh",
    "silu",
    "mish",
}


@dataclass(frozen=True, eq=False)
class Activation(Nonlinear):
    def slope_range(self, z: Range) -> Range:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Slope(Step):
    """Holds the slope of an activation, wherever the tangent of what it reads is not zero."""

    activation: Activation

    def enclose(self, ranges: Ranges) -> Range:
        return self.activation.slope_range(ranges[self.sources[0]])


@dataclass(frozen=True, eq=False)
class Piecewise(Activation):
    """The tables are those of ``ops.Piecewise``, with a column for each unit.

    A range that only touches a piece does not reach it. The inputs that put a unit on a breakpoint
    have no volume, or else its tangent is zero at almost all of them and its slope does not matter.
    """

    breaks: np.ndarray
    slopes: np.ndarray
    offsets: np.ndarray

    def kinks(self, z: Range) -> np.ndarray:
        """For each breakpoint, cell and unit, whether the slope changes there inside the range."""
        breaks, jumps = self.breaks[:, None], np.diff(self.slopes, axis=0)[:, None]
        return (z.lower < breaks) & (breaks < z.upper) & (jumps != 0)

    def needs(self, ranges: Ranges, source: int) -> np.ndarray:
        return np.logical_or.reduce(self.kinks(ranges[source]))

    def _reached(self, z: Range) -> np.ndarray:
        first = (z.lower >= self.breaks[:, None]).sum(0)
        last = np.maximum(first, (z.upper > self.breaks[:, None]).sum(0))
        pieces = np.arange(len(self.slopes))[:, None, None]
        return (first <= pieces) & (pieces <= last)

    def _corners(self, z: Range) -> tuple[np.ndarray, Range]:
        """The ends of the range and of the pieces inside it, and bounds on the values there."""
        reached = self._reached(z)
        inner = np.minimum(np.maximum(self.breaks[:, None], z.lower), z.upper)
        points = np.concatenate([z.lower[None], inner, z.upper[None]])
        points = np.stack([points[:-1], points[1:]])
        slopes, offsets = self.slopes[:, None], self.offsets[:, None]
        low, high = (s * plus_up(times_up(s * slopes, points), s * offsets) for s in (-1, 1))
        return points, Range(np.where(reached, low, math.inf), np.where(reached, high, -math.inf))

    def enclose(self, ranges: Ranges) -> Range:
        values = self._corners(ranges[self.sources[0]])[1]
        return Range(values.lower.min((0, 1)), values.upper.max((0, 1)))

    def slope_range(self, z: Range) -> Range:
        reached, slopes = self._reached(z), self.slopes[:, None]
        least, most = np.where(reached, slopes, math.inf), np.where(reached, slopes, -math.inf)
        return Range(least.min(0), most.max(0))

    def lines(self, ranges: Ranges) -> Lines:
        """The chord on one side, and on the other the slope of the piece in the middle."""
        z = ranges[self.sources[0]]
        piece = (z.middle > self.breaks[:, None]).sum(0)
        reached = self._reached(z)
        piece = np.where(reached.sum(0) == 1, reached.argmax(0), piece)
        slope, offset = (np.take_along_axis(x, piece, 0) for x in (self.slopes, self.offsets))
        lines = Lines(((slope, slope.copy()),), (offset, offset.copy()), np.zeros_like(slope))
        cells, units = np.nonzero(reached.sum(0) > 1)
        tables = (table[:, units] for table in (self.breaks, self.slopes, self.offsets))
        bent = Piecewise(len(units), (), *tables)._bent_lines(
            Range(*(end[cells, units][None] for end in z)), slope[cells, units]
        )
        for whole, part in zip((*lines.slopes[0], *lines.offsets, lines.gap), bent):
            whole[cells, units] = part[0]
        return lines

    def _bent_lines(self, z: Range, middle_slope: np.ndarray) -> tuple[np.ndarray, ...]:
        points, values = self._corners(z)
        shares = (points[1] - points[0]) / z.width
        chord = (shares * self.slopes[:, None]).sum(0)
        turns = (self.kinks(z) * np.diff(self.slopes, axis=0)[:, None]).sum(0)
        below, above = (np.where(side, middle_slope, chord) for side in (turns > 0, turns < 0))
        under = plus_up(-values.lower, times_up(below, points)).max((0, 1))
        over = plus_up(values.upper, times_up(-above, points)).max((0, 1))
        return below, above, -under, over, self.slope_range(z).width * z.width / 4


@dataclass(frozen=True, eq=False)
class Curve(Activation):
    """Its ranges have a margin for rounding, so the signs that it is known to keep are put back."""

    op: ops.Pointwise

    @property
    def direction(self) -> int:
        """1 or -1 if the slope has that sign wherever the curve is defined, and otherwise 0."""
        name, parameter = self.op.name, self.op.parameter
        if name == "power":
            return int(np.sign(parameter)) if parameter % 2 else 0
        return int(CURVES[name].increasing or (name == "elu" and parameter > 0))

    def enclose(self, ranges: Ranges) -> Range:
        z, name, parameter = ranges[self.sources[0]], self.op.name, self.op.parameter
        values = _as_range(self.op.value_range(*map(torch.from_numpy, z)))
        is_even = name == "power" and parameter % 2 == 0
        if name in _NEVER_NEGATIVE or is_even:
            return _signed(values, True, False)
        if name in _SIGN_KEEPING or name == "power" or (name == "elu" and parameter >= 0):
            return _signed(values, z.lower >= 0, z.upper <= 0)
        return values

    def slope_range(self, z: Range) -> Range:
        slopes = _as_range(self.op.slope_range(*map(torch.from_numpy, z)))
        if self.direction:
            return _signed(slopes, self.direction > 0, self.direction < 0)
        if self.op.name == "power":
            return _signed(
                slopes, *(z.lower >= 0, z.upper <= 0)[:: 1 if self.op.parameter > 0 else -1]
            )
        if self.op.name == "hardswish":
            return _signed(slopes, (z.lower >= -1.5) | (z.upper <= -3), z.upper <= -1.5)
        return slopes

    def is_undefined(self, z: Range) -> np.ndarray:
        """Whether a unit may have no value, as at a pole or a root of a negative number."""
        if self.op.name not in ("power", "log"):
            return np.zeros(z.lower.shape, bool)
        exponent = self.op.parameter if self.op.name == "power" else -0.5  # It has log's domain.
        has_pole = (exponent < 0) & (z.lower <= 0) & (z.upper >= 0)
        return has_pole | ((exponent % 1 != 0) & (z.lower < 0))

    def lines(self, ranges: Ranges) -> Lines:
        """From the middle on, the curve strays from a line no faster than its slope differs."""
        z = ranges[self.sources[0]]
        slopes, middle = self.slope_range(z), torch.from_numpy(z.middle)
        slope, start = slopes.middle, _as_range(self.op.value_range(middle, middle))
        gap = slopes.width * z.width / 2
        sizes = start.magnitude + slopes.magnitude * z.magnitude
        stray = gap / 2 + gamma(16) * sizes + TINY_PRODUCT
        shift = slope * z.middle
        return Lines(
            ((slope, slope),), (start.lower - shift - stray, start.upper - shift + stray), gap
        )


def _as_range(ends: tuple[torch.Tensor, torch.Tensor]) -> Range:
    return Range(ends[0].numpy(), ends[1].numpy())


def _signed(x: Range, never_below: np.ndarray | bool, never_above: np.ndarray | bool) -> Range:
    """The range, given where it never goes below or above zero."""
    return x.meet(Range(np.where(never_below, 0, -math.inf), np.where(never_above, 0, math.inf)))
