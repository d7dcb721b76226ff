"""Where d planes meet, and on which side of another that is, in exact integer arithmetic.

A plane is scaled by a power of two and rounded to integers of 83 bits, which moves it by far less
than one float64 rounding. An integer is a row of 28-bit digits, least first, each between -2^27
and 2^27. So a sum of 27 products of two digits fits an int64, and the leading digit gives the sign.
"""

import math
from typing import NamedTuple

import numpy as np

from unrectify.numerics.compiling import inlined, outlined
from unrectify.regions.kernels.lanes import bit_count

_BITS = 28
_BASE = float(1 << _BITS)
_DIGITS = 3


class Minors(NamedTuple):
    """``values[s]`` is the determinant of the columns in the bit set s, and as many rows."""

    rows: np.ndarray  # As (plane, coefficient, digit).
    values: np.ndarray

    @classmethod
    def for_dimension(cls, dimension: int) -> "Minors":
        columns = dimension + 1
        rows = np.empty((columns, columns, _DIGITS), np.int64)
        return cls(rows, np.empty((1 << columns, _DIGITS * columns + 1), np.int64))


@outlined
def set_row(minors: Minors, row: int, planes: np.ndarray, plane: int) -> int:
    """Round a plane to a row of integers. Returns the power of two that scales them back."""
    largest = 0.0
    for column in range(len(minors.rows)):
        largest = max(largest, abs(planes[plane, column]))
    exponent = math.frexp(largest)[1] + 1
    for column in range(len(minors.rows)):
        rest = math.ldexp(planes[plane, column], _BITS - exponent)
        for place in range(_DIGITS - 1, -1, -1):
            digit = np.rint(rest)
            minors.rows[row, column, place] = np.int64(digit)
            rest = (rest - digit) * _BASE
    return exponent - _BITS * _DIGITS


@outlined
def expand(minors: Minors, rows: int) -> None:
    """Find all minors of the first rows, each by Laplace expansion along its last row."""
    values = minors.values
    values[0, 0] = 1
    for subset in range(1, len(values)):
        size = bit_count(subset)
        if size > rows:
            continue
        length, sign = _DIGITS * size + 1, 1
        for place in range(values.shape[1]):
            values[subset, place] = 0
        for column in range(len(minors.rows) - 1, -1, -1):
            if subset >> column & 1:
                for shift in range(_DIGITS):
                    digit = sign * minors.rows[size - 1, column, shift]
                    for place in range(length - _DIGITS if digit else 0):
                        values[subset, shift + place] += digit * values[subset ^ 1 << column, place]
                sign = -sign
        for place in range(length - 1):
            carry = (values[subset, place] + (1 << _BITS - 1)) >> _BITS
            values[subset, place] -= carry << _BITS
            values[subset, place + 1] += carry


@inlined
def _minor_without(minors: Minors, columns: int) -> float:
    """The minor of all but a bit set of columns, rounded to within four units of roundoff."""
    result, subset = 0.0, (len(minors.values) - 1) ^ columns
    for place in range(minors.values.shape[1] - 1, -1, -1):
        result = result * _BASE + minors.values[subset, place]
    return result


@inlined
def coordinate(minors: Minors, axis: int) -> float:
    """A coordinate of the point where the first d rows are zero, by Cramer's rule."""
    dimension = len(minors.rows) - 1
    ratio = _minor_without(minors, 1 << axis) / _minor_without(minors, 1 << dimension)
    return -ratio if (dimension - axis) & 1 else ratio


@inlined
def last_value(minors: Minors) -> float:
    """The value of the last row at that point. Its sign is exact."""
    return _minor_without(minors, 0) / _minor_without(minors, 1 << len(minors.rows) - 1)
