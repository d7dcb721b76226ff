"""The proven bound that any multipliers give, in float64 with worst-case rounding.

Write each row as z = w·v + b + e, with a small error e. For any multipliers m, an objective that
is a weighted sum of rows stays the same when m·(w·v + b + e - z) is added for every other row. It
then falls into a constant, a linear form of the inputs, and for each unit a term gain·h - m·z of
that unit alone. Each is bounded apart. So the multipliers may come from anywhere.
"""

import numpy as np

from unrectify.numerics.rounding import TINY, gamma
from unrectify.search.units.kernels.blocks import multiply
from unrectify.search.units.kernels.lanes import LANES
from unrectify.search.units.layout import Layout
from unrectify.search.units.ranges import CORNER_Y, CORNER_Z, Ranges


def proven_bounds(
    layout: Layout, ranges: Ranges, multipliers: np.ndarray, start: int
) -> np.ndarray:
    """For each lane, a bound on the sum of the rows from ``start`` on, weighted by the multipliers.

    Rows past the multipliers are left out. The last axis of every array has the lanes.
    Where nothing is proven, the bound is infinite.
    """
    multipliers = np.ascontiguousarray(multipliers, dtype=np.float64)
    gains = np.empty((layout.inputs + start, LANES))
    multiply(layout.backward, multipliers, gains)
    with np.errstate(all="ignore"):
        terms = _unit_maxima(layout, ranges, gains[layout.inputs :], multipliers, start)
        bounds = terms.sum(0) + _support(gains[: layout.inputs]) + layout.underflow
        bounds += np.einsum("r,rl->l", layout.bias[: len(multipliers)], multipliers)
        bounds += np.einsum("r,rl->l", layout.slack[: len(multipliers)], np.abs(multipliers))
        bounds += gamma(layout.rows) * np.abs(terms).sum(0)
    return np.where(np.isfinite(bounds), bounds, np.inf)


def as_means(bounds: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """From bounds on weighted sums to those on weighted means. No least term exceeds its mean."""
    with np.errstate(all="ignore"):
        means = bounds / np.abs(weights).sum(0, dtype=np.float64)
        means += gamma(len(weights)) * np.abs(means) + TINY
    return np.where(np.isfinite(means), means, np.inf)


def _support(gains: np.ndarray) -> np.ndarray:
    """The most that linear forms reach on the cube."""
    return np.abs(gains).sum(0)


def _unit_maxima(
    layout: Layout, ranges: Ranges, gains: np.ndarray, multipliers: np.ndarray, start: int
) -> np.ndarray:
    """For each unit before ``start``, the most that gain·h - multiplier·z reaches on its range."""
    multipliers = multipliers[:start]
    lower, upper = ranges.lower[:start], ranges.upper[:start]
    at_ends = (gains * np.maximum(z, 0) - multipliers * z for z in (lower, upper))
    maxima = np.maximum(next(at_ends), next(at_ends))
    np.maximum(maxima, 0, out=maxima, where=(lower < 0) & (upper > 0))
    if len(rows := layout.curved[layout.curved < start]):
        hulls, gain = ranges.hulls[:, :, CORNER_Z : CORNER_Y + 1], gains[rows, None]
        z, y = np.where(gain[:, None] > 0, hulls[:, 0], hulls[:, 1]).swapaxes(0, 1)
        heights = np.abs(gain) * y
        maxima[rows] = (heights + gamma(2) * np.abs(heights) - multipliers[rows, None] * z).max(1)
    return maxima
