"""Interval arithmetic that rounds outwards, but keeps signs and zeros.

An infinite end stands for a real number without a known bound, so zero times it is zero.
"""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy
import torch

from unrectify.numerics.dyadic import Exact, as_exact
from unrectify.numerics.rounding import gamma, lifted, lifted_weights

_DENSE_VALUES, _DENSE_SHARE = 1 << 14, 0.25  # A matrix so small or so full is quicker when dense.


class Range(NamedTuple):
    """Both ends have a row for each cell and a column for each unit."""

    lower: np.ndarray
    upper: np.ndarray

    @property
    def magnitude(self) -> np.ndarray:
        return np.maximum(-self.lower, self.upper)

    @property
    def middle(self) -> np.ndarray:
        return self.lower / 2 + self.upper / 2

    @property
    def width(self) -> np.ndarray:
        return self.upper - self.lower

    def meet(self, other: "Range") -> "Range":
        """An end that is NaN gives way to the other range's."""
        return Range(np.fmax(self.lower, other.lower), np.fmin(self.upper, other.upper))


def times_up(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """At least ``a * b``, and of the same sign unless that underflows to zero from below."""
    product = np.where((a == 0) | (b == 0), 0.0, a * b)
    is_exact = (a == 0) | (b == 0) | (np.abs(a) == 1) | (np.abs(b) == 1)
    above = np.where(is_exact, product, np.nextafter(product, math.inf))
    return np.where((a < 0) != (b < 0), np.minimum(above, 0), above)


def plus_up(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """``a + b``, rounded up. Knuth's two-sum shows whether it was exact."""
    total = a + b
    part = total - a
    is_enough = (a - (total - part)) + (b - part) <= 0
    return np.where(is_enough, total, np.nextafter(total, math.inf))


def product_range(a: Range, b: Range) -> Range:
    left, right = np.stack(a)[:, None], np.stack(b)[None]
    return Range(-times_up(-left, right).max((0, 1)), times_up(left, right).max((0, 1)))


def _lifted(values: np.ndarray) -> np.ndarray:
    return lifted(torch.from_numpy(values)).numpy()


class Matrix:
    """Weights with a row for each output, which are stored in the quicker of two forms."""

    def __init__(self, weights: Any) -> None:
        self.sparse = scipy.sparse.csr_array(weights, dtype=np.float64)
        self.sparse.eliminate_zeros()
        values = self.sparse.data
        self.counts = np.diff(self.sparse.indptr)
        self.only_moves = self.counts.max() <= 1 and bool((np.abs(values) == 1).all())
        self.weights = self._with(values)
        self._parts = self._with(values.clip(min=0)), self._with(values.clip(max=0))
        sizes = lifted_weights(torch.from_numpy(values)).numpy()
        self._sizes = self._with(sizes * (values > 0)), self._with(sizes * (values < 0))

    def _with(self, values: np.ndarray) -> Any:
        layout = self.sparse
        matrix = scipy.sparse.csr_array((values, layout.indices, layout.indptr), layout.shape)
        is_dense = math.prod(layout.shape) <= max(_DENSE_VALUES, len(values) / _DENSE_SHARE)
        return matrix.toarray() if is_dense else matrix

    def reach(self, magnitudes: np.ndarray) -> np.ndarray:
        """The summed magnitudes of the terms of each output."""
        return magnitudes @ self._sizes[0].T + magnitudes @ self._sizes[1].T

    def range(self, x: Range) -> Range:
        """With the signs of the weights apart, terms of one sign give a sum of that sign."""
        ends = np.concatenate([-x.lower, x.upper])
        is_open = ~np.isfinite(ends)
        ends[is_open] = 0

        def summed(rows: np.ndarray, parts: tuple[Any, Any], sign: int) -> np.ndarray:
            return rows @ parts[0].T + sign * np.roll(rows @ parts[1].T, len(x.lower), 0)

        sums = summed(ends, self._parts, -1)
        if not self.only_moves:
            sums += gamma(int(self.counts.max())) * summed(_lifted(ends), self._sizes, 1)
        if is_open.any():
            sums[summed(is_open.astype(float), self._sizes, 1) > 0] = math.inf
        sums[~np.isfinite(sums)] = math.inf
        return Range(-sums[: len(x.lower)], sums[len(x.lower) :])

    @cached_property
    def _exact(self) -> Exact:
        return as_exact(self.sparse.data)

    def exact_adjoint(self, factors: Exact) -> Exact:
        (numbers, below), starts = self._exact, self.sparse.indptr
        sums = np.zeros(self.sparse.shape[1], dtype=object)
        for row in np.flatnonzero(factors[0]):
            part = slice(starts[row], starts[row + 1])
            sums[self.sparse.indices[part]] += factors[0][row] * numbers[part]
        return sums, below * factors[1]
