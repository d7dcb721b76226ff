"""Exact arithmetic on arrays. Every float is an integer over a power of two."""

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
