"""The smooth functions of ``graph/ops/smooth.py`` in compiled form, and lines that enclose them."""

import math
from typing import NamedTuple

import numpy as np

from unrectify.graph import ops
from unrectify.graph.ops.smooth import CURVES
from unrectify.numerics.compiling import compact, inlined

NAMES = (
    *("relu", "sigmoid", "tanh", "erf", "atan", "softsign", "softplus", "exp", "log", "elu"),
    *("power", "hardswish", "gelu", "gelu_tanh", "silu", "mish", "sin", "cos"),
)
RELU, _SIGMOID, _TANH, _ERF, _ATAN, _SOFTSIGN, _SOFTPLUS, _EXP, _LOG, _ELU = range(10)
_POWER, _HARDSWISH, _GELU, _GELU_TANH, _SILU, _MISH, _SIN, _COS = range(10, len(NAMES))
# A curve is described by a row: its kind, its parameter, and then its landmarks in rising order.
KIND, _PARAMETER, _LANDMARKS, _WIDTH = 0, 1, 2, 6

_MARGIN = 2e-14  # Covers the error of the formulas below, and of the sums that use them.
_PHASE_LOST = 1e6  # Beyond this, rounding blurs the landmarks of a periodic curve.
_PIECES = 4  # A wide range is enclosed in about so many pieces,
_NARROW = 0.25  # but no piece needs to be narrower than this.


def describe(curve: ops.Pointwise | None) -> np.ndarray:
    row = np.full(_WIDTH, np.inf)
    row[KIND] = NAMES.index(curve.name) if curve else RELU
    if curve:
        given = [curve.parameter, *sorted(CURVES[curve.name].landmarks)]
        row[_PARAMETER : _PARAMETER + len(given)] = given
    return row


@inlined
def _sigmoid(x: float) -> tuple[float, float]:
    small = math.exp(-abs(x))
    return (1.0 if x > 0 else small) / (1 + small), small / ((1 + small) * (1 + small))


@inlined
def _softplus(x: float) -> float:
    return max(x, 0.0) + math.log1p(math.exp(-abs(x)))


@inlined
def _gate(kind: int, x: float) -> tuple[float, float]:
    """The factor on x in a curve that is x times a gate, and that factor's slope."""
    if kind == _HARDSWISH:
        return min(max(x / 6 + 0.5, 0.0), 1.0), 1 / 6 if abs(x) < 3 else 0.0
    if kind == _GELU:
        return math.erfc(-x / math.sqrt(2)) / 2, math.exp(-x * x / 2) / math.sqrt(2 * math.pi)
    if kind == _GELU_TANH:
        factor = math.sqrt(8 / math.pi)
        gate, slope = _sigmoid(factor * (x + 0.044715 * x * x * x))
        return gate, slope * factor * (1 + 3 * 0.044715 * x * x)
    if kind == _SILU:
        return _sigmoid(x)
    gate = math.tanh(_softplus(x))
    return gate, 4 * _sigmoid(2 * _softplus(x))[1] * _sigmoid(x)[0]


@compact
def value_and_slope(curve: np.ndarray, x: float) -> tuple[float, float]:
    kind, parameter = int(curve[KIND]), curve[_PARAMETER]
    if kind == _SIGMOID:
        return _sigmoid(x)
    if kind == _TANH:
        value = math.tanh(x)
        return value, 1 - value * value
    if kind == _ERF:
        return math.erf(x), 2 / math.sqrt(math.pi) * math.exp(-x * x)
    if kind == _ATAN:
        return math.atan(x), 1 / (1 + x * x)
    if kind == _SOFTSIGN:
        return x / (1 + abs(x)), 1 / ((1 + abs(x)) * (1 + abs(x)))
    if kind == _SOFTPLUS:
        return _softplus(x), _sigmoid(x)[0]
    if kind == _EXP:
        return math.exp(x), math.exp(x)
    if kind == _LOG:
        return math.log(x), 1 / x
    if kind == _ELU:
        return (x, 1.0) if x > 0 else (parameter * math.expm1(x), parameter * math.exp(x))
    if kind == _POWER:
        value = x * x if parameter == 2 else math.pow(x, parameter)
        return value, parameter * (value / x if x else math.pow(x, parameter - 1))
    if kind == _SIN:
        return math.sin(x), math.cos(x)
    if kind == _COS:
        return math.cos(x), -math.sin(x)
    gate, slope = _gate(kind, x)
    return x * gate, gate + x * slope


@inlined
def _next_landmark(curve: np.ndarray, x: float) -> float:
    if curve[KIND] >= _SIN:
        return (np.floor(x / (math.pi / 2) + 1e-9) + 1) * (math.pi / 2)
    for place in range(_LANDMARKS, _WIDTH):
        if curve[place] > x:
            return curve[place]
    return np.inf


class Enclosure(NamedTuple):
    """The curve less ``slope * x`` is from ``below`` to ``above``, give or take the ``slack``."""

    slope: float
    below: float
    above: float
    slack: float
    least: float  # The range of the curve itself.
    most: float


@compact
def enclose(curve: np.ndarray, low: float, high: float) -> Enclosure:
    """Lines with the slope of the chord. They are infinite where the curve has no finite bounds.

    Between landmarks the curve is monotone, and convex or concave. So on each piece it lies between
    its chord and the tangent at its middle, whose ends give the extremes.
    """
    if curve[KIND] >= _SIN and not (high - low < 7 and max(-low, high) < _PHASE_LOST):
        return Enclosure(0.0, -1.0, 1.0, 0.0, -1.0, 1.0)
    first, last = value_and_slope(curve, low)[0], value_and_slope(curve, high)[0]
    slope = (last - first) / (high - low) if high > low else 0.0
    below = above = first - slope * low
    least = most = first
    start, size = low, abs(first)
    step = max((high - low) / _PIECES, _NARROW, 1e-9 * max(-low, high))
    while start < high and size < np.inf:
        end = min(start + step, _next_landmark(curve, start), high)
        middle = start / 2 + end / 2
        at_end = last if end == high else value_and_slope(curve, end)[0]
        at_middle, tangent = value_and_slope(curve, middle)
        centre, swing = at_middle - slope * middle, abs(tangent - slope) * (end - start) / 2
        below = min(below, at_end - slope * end, centre - swing)
        above = max(above, at_end - slope * end, centre + swing)
        least, most = min(least, at_end), max(most, at_end)
        size += abs(at_end) + abs(at_middle) + abs(tangent) * (abs(start) + abs(end))
        start = end
    has_pole = curve[KIND] == _POWER and curve[_PARAMETER] < 0 and low <= 0 <= high
    margin = _MARGIN * (1 + size + (1 + abs(slope)) * max(-low, high))
    if has_pole or not margin < np.inf:
        return Enclosure(0.0, -np.inf, np.inf, 0.0, -np.inf, np.inf)
    least, most = least - _MARGIN * (1 + abs(least)), most + _MARGIN * (1 + abs(most))
    return Enclosure(slope, below, above, margin, least, most)
