"""Exact arithmetic on arrays. Every float is an integer over a power of two."""

from fractions import Fraction

import numpy as np

Exact = tuple[np.ndarray, int]  # Python integers, and their common denominator.


def as_exact(values: np.ndarray) -> Exact:
    ratios = [value.as_integer_ratio() for value in np.ravel(values).tolist()]
    common = max((denominator for _, denominator in ratios), default=1)
    numbers = np.array([n * (common // d) for n, d in ratios], dtype=object)
    return numbers.reshape(np.shape(values)), common


def exact_sum(terms: list[Exact]) -> Exact:
    common = max(denominator for _, denominator in terms)
    return np.asarray(sum(numbers * (common // below) for numbers, below in terms)), common


def exact_dot(factors: Exact, values: np.ndarray) -> Fraction:
    used = np.flatnonzero(factors[0])
    numbers, below = as_exact(values[used])
    return Fraction(sum(factors[0][used] * numbers), factors[1] * below)
