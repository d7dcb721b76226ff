"""The steps of a circuit: vectors that are computed from earlier ones.

Given the ranges of those, a step encloses its own. One that is not linear also has lines that lie
below and above it, which are exact wherever it is linear on those ranges.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from unrectify.numerics.rounding import TINY_PRODUCT, gamma
from unrectify.verification.monotonicity.arithmetic import (
    Matrix,
    Range,
    plus_up,
    product_range,
    times_up,
)

Ranges = Sequence[Range]  # By the number of the step.


class Lines(NamedTuple):
    """A step lies between the sums of its sources times ``slopes``, plus ``offsets``.

    The lower line of each pair comes first. ``gap`` is about how far apart the two get.
    """

    slopes: tuple[tuple[np.ndarray, np.ndarray], ...]
    offsets: tuple[np.ndarray, np.ndarray]
    gap: np.ndarray


@dataclass(frozen=True, eq=False)
class Step:
    """On its own, this is the circuit's input."""

    size: int
    sources: tuple[int, ...]

    def enclose(self, ranges: Ranges) -> Range:
        return Range(
            *(np.full((len(ranges[0].lower), self.size), e) for e in (-math.inf, math.inf))
        )


@dataclass(frozen=True, eq=False)
class Linear(Step):
    matrices: tuple[Matrix, ...]
    bias: np.ndarray

    def enclose(self, ranges: Ranges) -> Range:
        lower = upper = np.tile(self.bias, (len(ranges[0].lower), 1))
        for matrix, source in zip(self.matrices, self.sources):
            part = matrix.range(ranges[source])
            lower, upper = -plus_up(-lower, -part.lower), plus_up(upper, part.upper)
        return Range(lower, upper)


@dataclass(frozen=True, eq=False)
class Choice(Linear):
    """One of two units of the first source: the second where the step ``test`` is positive.

    As a linear step it is the first unit plus a ReLU or its gate. That sum alone would hide that
    a choice between two units of one sign has that sign.
    """

    test: int
    pairs: np.ndarray

    def enclose(self, ranges: Ranges) -> Range:
        test, first, second = ranges[self.test], self.pairs[0], self.pairs[1]
        one, other = (
            np.where(test.lower < 0, first, second),
            np.where(test.upper > 0, second, first),
        )
        lower, upper = (
            pick(np.take_along_axis(end, one, 1), np.take_along_axis(end, other, 1))
            for pick, end in zip((np.minimum, np.maximum), ranges[self.sources[0]])
        )
        return Range(lower, upper).meet(super().enclose(ranges))


@dataclass(frozen=True, eq=False)
class Nonlinear(Step):
    def lines(self, ranges: Ranges) -> Lines:
        raise NotImplementedError

    def needs(self, ranges: Ranges, source: int) -> np.ndarray:
        """The units of a source whose ranges are worth tightening."""
        return ranges[source].width > 0

    def causes(self) -> tuple[int, ...]:
        """The steps whose ranges can be split to bring the lines closer."""
        return self.sources


@dataclass(frozen=True, eq=False)
class Gate(Nonlinear):
    """A tangent times the slope of an activation, whose range is that of the step ``slope``."""

    slope: int
    operand: int  # What the activation reads.

    def enclose(self, ranges: Ranges) -> Range:
        return product_range(ranges[self.slope], ranges[self.sources[0]])

    def lines(self, ranges: Ranges) -> Lines:
        (least, most), tangent = ranges[self.slope], ranges[self.sources[0]]
        low, high = tangent.lower.clip(max=0), tangent.upper.clip(min=0)
        spread = most - least
        chord = spread * high / (high - low)
        above = np.where(low == 0, most, np.where(high == 0, least, least + chord))
        below = np.where(low == 0, least, np.where(high == 0, most, most - chord))
        # Products of two bounds are largest at a corner. These two are the ones that are positive.
        over = np.maximum((most - above) * high, (least - above) * low)
        under = np.maximum((below - least) * high, (below - most) * low)
        is_bent = (low < 0) & (high > 0) & (spread > 0)
        over, under = (
            np.where(is_bent, x.clip(min=0) * (1 + gamma(2)) + TINY_PRODUCT, 0)
            for x in (over, under)
        )
        gap = np.where((spread > 0) & (high > low), spread * tangent.magnitude, 0)
        return Lines(((below, above),), (-under, over), gap)

    def needs(self, ranges: Ranges, source: int) -> np.ndarray:
        tangent = ranges[source]
        return (ranges[self.slope].width > 0) & (tangent.lower < 0) & (tangent.upper > 0)

    def causes(self) -> tuple[int, ...]:
        return (self.operand,)


@dataclass(frozen=True, eq=False)
class Product(Nonlinear):
    def enclose(self, ranges: Ranges) -> Range:
        return product_range(*(ranges[source] for source in self.sources))

    def lines(self, ranges: Ranges) -> Lines:
        """McCormick's planes through the corners where the first factor is nearest to zero."""
        a, b = (ranges[source] for source in self.sources)
        is_rising = np.abs(a.lower) <= np.abs(a.upper)
        at = np.where(is_rising, a.lower, a.upper)
        below, above = np.where(is_rising, b.lower, b.upper), np.where(is_rising, b.upper, b.lower)
        below, above = (np.where(a.width == 0, 0, slope) for slope in (below, above))
        at = np.where((b.width == 0) & (a.width > 0), 0, at)
        offsets = -times_up(at, below), times_up(-at, above)
        gap = np.where((a.width > 0) & (b.width > 0), a.width * b.width, 0)
        return Lines(((below, above), (at, at)), offsets, gap)
