"""Gradient descent on the slopes and multipliers of sixteen linear bounds at once (α,β-CROWN).

It works in float32 and proves nothing: it only suggests a multiplier for each row. Each lane bounds
a weighted sum of the rows of one layer, the objective layer, where ``beta`` holds the weights.
Before that layer, ``alpha`` chooses each unit's line, and ``beta`` is the multiplier that holds the
unit above its lower end if positive, and below its upper end if negative.
"""

from typing import Any, NamedTuple

import numpy as np

from unrectify.numerics.compiling import inlined, kernel
from unrectify.search.units.kernels.blocks import BLOCK, Blocks, multiply_block
from unrectify.search.units.kernels.lanes import (
    LANES,
    larger,
    load,
    root,
    smaller,
    store,
    where,
    zeros,
)

LINES = 5  # On each side of a curve. They touch it at equal steps along its range.
_FIRST_DECAY, _SECOND_DECAY = 0.5, 0.7  # Of Adam's moments.
_AVERAGING = 0.15  # The least weight of the latest point in the mean.
_SMALL = 1e-30


class Matrices(NamedTuple):
    """The system in float32, with its transpose. ``curves`` numbers the curves' rows, or is -1."""

    forward: Blocks
    backward: Blocks
    bias: np.ndarray
    inverse_widths: np.ndarray
    curves: np.ndarray


class Tile(NamedTuple):
    """Arrays with a column for each lane, and a row for each row of the system or each variable."""

    lower: np.ndarray
    upper: np.ndarray
    strides: np.ndarray  # How far beta moves in a step, besides a share of the gain. 0 freezes it.
    alpha: np.ndarray
    beta: np.ndarray
    multipliers: np.ndarray
    slopes: np.ndarray
    offsets: np.ndarray
    z: np.ndarray
    best_alpha: np.ndarray
    best_beta: np.ndarray
    best_multipliers: np.ndarray
    gains: np.ndarray  # From here on by variable. The coefficient of each in the bound.
    values: np.ndarray
    mean_values: np.ndarray  # Of the inputs only.
    best_gains: np.ndarray
    moments: np.ndarray  # Four for each row.
    lines: np.ndarray  # For each curve, side and line, the slope and the offset.
    bounds: np.ndarray  # From here on one row.
    floors: np.ndarray
    sizes: np.ndarray  # How far the inputs and units can move each bound in all.


@inlined
def _absolute(x: Any) -> Any:
    return larger(x, 0.0 - x)


@inlined
def _relu_line(tile: Tile, row: int, gain: Any) -> tuple[Any, Any]:
    lower, upper = smaller(load(tile.lower, row), 0.0), larger(load(tile.upper, row), 0.0)
    chord = upper / larger(upper - lower, _SMALL)
    below = where(upper * lower < 0.0, load(tile.alpha, row), chord)
    return where(gain > 0.0, chord, below), where(gain > 0.0, 0.0 - chord * lower, 0.0)


@inlined
def _curve_line(tile: Tile, row: int, curve: int, gain: Any) -> tuple[Any, Any]:
    """The mix of the two lines that touch nearest to the share ``alpha`` of the range."""
    place = load(tile.alpha, row) * LINES - 0.5
    place, slope, offset = smaller(larger(place, 0.0), LINES - 1), zeros(tile.z), zeros(tile.z)
    for line in range(LINES):
        share = larger(1.0 - _absolute(place - line), 0.0)
        above, below = 2 * (2 * curve * LINES + line), 2 * ((2 * curve + 1) * LINES + line)
        slope = slope + share * where(gain > 0.0, load(tile.lines, above), load(tile.lines, below))
        offset = offset + share * where(
            gain > 0.0, load(tile.lines, above + 1), load(tile.lines, below + 1)
        )
    return slope, offset


@inlined
def _backward(system: Matrices, tile: Tile, start: int, end: int) -> Any:
    """The bounds. Leaves the lines that they use, and the inputs at which they are reached."""
    inputs, bound = len(tile.gains) - len(tile.z), zeros(tile.z)
    for row in range(start, end):
        store(tile.multipliers, row, load(tile.beta, row))
        bound = bound + load(tile.beta, row) * system.bias[row]
    for block in range(start - BLOCK, -1, -BLOCK):
        multiply_block(system.backward, inputs + block, tile.multipliers, end, tile.gains)
        for row in range(block, block + BLOCK):
            gain, beta = load(tile.gains, inputs + row), load(tile.beta, row)
            if system.curves[row] < 0:
                slope, offset = _relu_line(tile, row, gain)
            else:
                slope, offset = _curve_line(tile, row, system.curves[row], gain)
            multiplier = gain * slope + beta
            store(tile.slopes, row, slope)
            store(tile.offsets, row, offset)
            store(tile.multipliers, row, multiplier)
            held = where(beta > 0.0, load(tile.lower, row), load(tile.upper, row))
            bound = bound + (gain * offset + multiplier * system.bias[row] - beta * held)
    for block in range(0, inputs, BLOCK):
        multiply_block(system.backward, block, tile.multipliers, end, tile.gains)
    return bound + _support(tile, inputs)


@inlined
def _support(tile: Tile, inputs: int) -> Any:
    """The most that the inputs' gains reach on the cube, at the corner that it leaves in values."""
    total = zeros(tile.z)
    for axis in range(inputs):
        gain = load(tile.gains, axis)
        corner = where(gain > 0.0, 1.0, where(gain < 0.0, zeros(tile.z) - 1.0, 0.0))
        store(tile.values, axis, corner)
        total = total + gain * corner
    return total


@inlined
def _forward(system: Matrices, tile: Tile, end: int, exact: bool) -> None:
    """Each row's value at the inputs in ``values``, with units on their lines, or exact ReLUs."""
    inputs = len(tile.gains) - len(tile.z)
    for block in range(0, end, BLOCK):
        multiply_block(system.forward, block, tile.values, len(tile.values), tile.z)
        for row in range(block, block + BLOCK):
            z = load(tile.z, row) + system.bias[row]
            store(tile.z, row, z)
            if exact and system.curves[row] < 0:
                store(tile.values, inputs + row, larger(z, 0.0))
            else:
                store(
                    tile.values, inputs + row, load(tile.slopes, row) * z + load(tile.offsets, row)
                )


@inlined
def _adam(tile: Tile, slot: int, gradient: Any) -> Any:
    """The next step uphill, before its rate and the correction for the first steps."""
    first = load(tile.moments, slot) * _FIRST_DECAY + gradient * (1 - _FIRST_DECAY)
    second = load(tile.moments, slot + 1) * _SECOND_DECAY + gradient * gradient * (
        1 - _SECOND_DECAY
    )
    store(tile.moments, slot, first)
    store(tile.moments, slot + 1, second)
    return first / root(second + _SMALL)


@inlined
def _descend(system: Matrices, tile: Tile, row: int, alpha_rate: float, beta_rate: float) -> None:
    gain, z = load(tile.gains, len(tile.gains) - len(tile.z) + row), load(tile.z, row)
    lower, upper, alpha = load(tile.lower, row), load(tile.upper, row), load(tile.alpha, row)
    if system.curves[row] < 0:
        gradient = smaller(gain, 0.0) * z
    else:  # The best line touches where the unit is.
        gradient = _absolute(gain) * (lower + alpha * (upper - lower) - z)
    alpha = alpha - _adam(tile, 4 * row, gradient) * alpha_rate
    store(tile.alpha, row, smaller(larger(alpha, 0.0), 1.0))
    # Beta stops at 0, and leaves it only towards an end that the unit is beyond.
    beta, stride = load(tile.beta, row), load(tile.strides, row)
    held = where(beta > 0.0, lower, where(beta < 0.0, upper, smaller(larger(z, lower), upper)))
    stride = where(stride > 0.0, stride + larger(_absolute(gain), _absolute(beta)), 0.0)
    moved = beta - _adam(tile, 4 * row + 2, z - held) * stride * beta_rate
    side = where(_absolute(beta) > 0.0, beta, held - z)
    store(
        tile.beta,
        row,
        where(side > 0.0, larger(moved, 0.0), where(side < 0.0, smaller(moved, 0.0), 0.0)),
    )


@inlined
def _reweigh(tile: Tile, start: int, end: int, rate: float) -> None:
    """Shift weight to the lowest rows of the objective. A lone weight stays as it is."""
    mean, total = zeros(tile.z), zeros(tile.z)
    for row in range(start, end):
        mean = mean + load(tile.beta, row) * load(tile.z, row)
    for row in range(start, end):
        weight = load(tile.beta, row)
        change = _adam(tile, 4 * row, load(tile.z, row) - mean) * rate
        factor = where(change < 0.0, 1.0 - change, 1.0 / (1.0 + change))
        weight = where(weight > 0.0, larger(weight * factor, 1e-5), weight)
        store(tile.beta, row, weight)
        total = total + _absolute(weight)
    for row in range(start, end):
        store(tile.beta, row, load(tile.beta, row) / larger(total, _SMALL))


@inlined
def _keep(is_better: Any, source: np.ndarray, target: np.ndarray, rows: int) -> None:
    for row in range(rows):
        store(target, row, where(is_better, load(source, row), load(target, row)))


@inlined
def _blend(source: np.ndarray, mean: np.ndarray, rows: int, weight: float) -> None:
    for row in range(rows):
        store(mean, row, load(mean, row) * (1 - weight) + load(source, row) * weight)


@inlined
def _set_strides(system: Matrices, tile: Tile, start: int) -> None:
    """A step of beta should move the bound about as much as a typical unit does.

    An unstable ReLU gets none, since its lines already do all that its beta could.
    """
    inputs, total = len(tile.gains) - len(tile.z), zeros(tile.z)
    for axis in range(inputs):
        total = total + _absolute(load(tile.gains, axis))
    for row in range(start):
        width = load(tile.upper, row) - load(tile.lower, row)
        total = total + _absolute(load(tile.multipliers, row)) * width
    store(tile.sizes, 0, total)
    for row in range(start):
        stride = total * (system.inverse_widths[row] / (start + 1))
        if system.curves[row] < 0:
            stride = where(load(tile.lower, row) * load(tile.upper, row) < 0.0, 0.0, stride)
        store(tile.strides, row, stride)


@kernel
def descend(
    system: Matrices, tile: Tile, start: int, end: int, first: int, rates: np.ndarray
) -> bool:
    """Take steps from number ``first`` on, for the objective layer from ``start`` to ``end``.

    Each has a row of ``rates``: for alpha, beta and the objective's weights. The first step only
    bounds. Returns whether every bound is below its floor.
    """
    inputs = len(tile.gains) - len(tile.z)
    for step in range(first, first + len(rates)):
        if step:
            _forward(system, tile, end, False)
            _blend(tile.values, tile.mean_values, inputs, max(1 / step, _AVERAGING))
            warmth = np.sqrt(1 - _SECOND_DECAY**step) / (1 - _FIRST_DECAY**step)
            rate = rates[step - first]
            for row in range(start):
                _descend(system, tile, row, rate[0] * warmth, rate[1] * warmth)
            _reweigh(tile, start, end, rate[2] * warmth)
        bound = _backward(system, tile, start, end)
        if not step:
            _set_strides(system, tile, start)
        is_better = bound < load(tile.bounds, 0)
        store(tile.bounds, 0, where(is_better, bound, load(tile.bounds, 0)))
        _keep(is_better, tile.alpha, tile.best_alpha, start)
        _keep(is_better, tile.beta, tile.best_beta, end)
        _keep(is_better, tile.multipliers, tile.best_multipliers, end)
        _keep(is_better, tile.gains, tile.best_gains, inputs + start)
        open_lanes = 0
        for lane in range(LANES):
            open_lanes += not tile.bounds[0, lane] < tile.floors[0, lane]
        if not open_lanes:
            return True
    return False


@kernel
def evaluate(system: Matrices, tile: Tile, end: int) -> None:
    """Set ``z`` to about the rows' true values at the inputs in ``values``."""
    _forward(system, tile, end, True)
