"""Backward substitution on cells: narrowing the units' ranges, and tuning the bound on the lead.

Every pass is a proof. Each choice of lower slopes in [0, 1] and of multipliers gives a valid bound,
and a bound is used only after a comparison that NaN would fail.
"""

import math

import numpy as np

from unrectify.numerics.compiling import inlined, kernel, outlined
from unrectify.regions.kernels.lanes import LANES, load, multiply_add, splat, store, total
from unrectify.robustness.kernels.balls import (
    distance_to_cap,
    least_on_ball,
    least_on_cap,
    shrink_box,
)
from unrectify.robustness.kernels.layout import (
    CAP,
    GAIN,
    HIGH_OFFSET,
    HIGH_SLOPE,
    LOW_OFFSET,
    LOW_SLOPE,
    LOWER,
    MEAN,
    MOVE,
    MULTIPLIER,
    UPPER,
    Cells,
    Packed,
)

SCRATCH_ROWS = 10
# The rows of the scratch array. ``least_on_cap`` takes the first two.
_FORM, _POINT, _SLOPES, _MULTIPLIERS, _MOMENTS = 2, 3, 4, 5, 6
_MOMENTUM, _MEMORY, _AVERAGING = 0.5, 0.9, 3
_FIRST_STRIDE = 0.3  # For a multiplier of a unit without gain, relative to the bound's depth.


@inlined
def _add_row(system: Packed, row: int, factor: float, form: np.ndarray) -> None:
    start, first, factors = system.spans[row, 0], system.spans[row, 1], splat(factor)
    for lane in range(0, system.spans[row, 2], LANES):
        weights = load(system.weights, start + lane)
        store(form, first + lane, multiply_add(factors, weights, load(form, first + lane)))


@inlined
def _row_at(system: Packed, row: int, point: np.ndarray) -> float:
    start, first, sums = system.spans[row, 0], system.spans[row, 1], splat(0.0)
    for lane in range(0, system.spans[row, 2], LANES):
        sums = multiply_add(load(system.weights, start + lane), load(point, first + lane), sums)
    return total(sums) + system.bias[row]


@outlined
def _substitute(
    system: Packed, row: int, sign: float, units: np.ndarray, inputs: int, form: np.ndarray
) -> float:
    """Bound a row, times ``sign``, from below by ``form[:inputs] @ move`` plus the result.

    The rest of ``form`` keeps the gain of each unit. Only the row of a lead takes multipliers.
    """
    for j in range(len(form)):
        form[j] = 0.0
    _add_row(system, row, sign, form)
    constant, loss = sign * system.bias[row], system.slack[row] + system.underflow
    end = min(len(units), system.spans[row, 1] + system.spans[row, 2] - inputs)
    is_lead = row >= len(units)
    for i in range((len(units) if is_lead else end) - 1, -1, -1):
        gain, multiplier = form[inputs + i], units[i, MULTIPLIER] if is_lead else 0.0
        line = LOW_SLOPE if gain > 0 else HIGH_SLOPE
        through, offset = gain * units[i, line], gain * units[i, line + 1]
        if (
            not is_lead and gain > 0 and system.is_relu[i]
        ):  # The lead's slopes are tuned for it alone.
            through = gain if units[i, HIGH_SLOPE] > 0.5 else 0.0
        factor = through - multiplier
        constant += offset + factor * system.bias[i]
        constant += multiplier * units[i, LOWER if multiplier > 0 else UPPER]
        loss += system.rounding * abs(offset) + (abs(through) + abs(multiplier)) * system.slack[i]
        if factor != 0:
            _add_row(system, i, factor, form)
    return constant - loss if abs(constant) < math.inf else math.nan


@inlined
def _relax(system: Packed, units: np.ndarray, i: int) -> None:
    """Fit a ReLU's lines to its range. A multiplier takes over what a tuned slope did."""
    lower, upper = units[i, LOWER], units[i, UPPER]
    if lower < 0 < upper:
        chord = upper / (upper - lower)
        units[i, HIGH_SLOPE] = chord
        height = max(-chord * lower, upper - chord * upper)
        units[i, HIGH_OFFSET] = height + system.rounding * upper
        return
    slope = 1.0 if upper > 0 else 0.0
    units[i, MULTIPLIER] += (slope - units[i, LOW_SLOPE]) * max(units[i, GAIN], 0.0)
    units[i, LOW_SLOPE] = units[i, HIGH_SLOPE] = slope
    units[i, HIGH_OFFSET] = units[i, LOW_OFFSET] = 0.0


@inlined
def _may_bend(system: Packed, units: np.ndarray, i: int) -> bool:
    return not system.is_relu[i] or units[i, LOWER] < 0 < units[i, UPPER]


@kernel
def relax(system: Packed, units: np.ndarray) -> None:
    """Fit the lines of one cell's ReLUs to their ranges."""
    for i in range(len(units)):
        if system.is_relu[i]:
            _relax(system, units, i)


@kernel
def narrow(
    system: Packed,
    cells: Cells,
    start: int,
    stop: int,
    idle: int,
    radius: float,
    scratch: np.ndarray,
) -> None:
    """Narrow the units from ``start`` to ``stop`` to their ranges on each cell's cap.

    From ``idle`` on, a ReLU with a positive gain is left out, since no bound reads its range.
    """
    form = scratch[_FORM]
    for cell in range(len(cells.rows)):
        inputs, units, offset = cells.inputs[cell], cells.units[cell], cells.cap_offsets[cell]
        if start == 0:
            shrink_box(system, inputs, offset, radius)
        for i in range(start, stop):
            is_idle = i >= idle and system.is_relu[i] and units[i, GAIN] > 0
            for side in range(2):
                if is_idle or cells.distances[cell] == math.inf or not _may_bend(system, units, i):
                    break
                sign = 1.0 - 2 * side
                least = _substitute(system, i, sign, units, inputs.shape[1], form)
                least += least_on_cap(system, form, inputs, offset, radius, scratch)
                if least > sign * units[i, UPPER - side] and least < math.inf:
                    cells.distances[cell] = math.inf
                elif least > sign * units[i, LOWER + side] and least < math.inf:
                    units[i, LOWER + side] = sign * least
            if system.is_relu[i]:
                _relax(system, units, i)


@inlined
def _adam(scratch: np.ndarray, row: int, i: int, gradient: float) -> float:
    """The next step uphill, of a size of about 1."""
    mean = scratch[row, i] = _MOMENTUM * scratch[row, i] + (1 - _MOMENTUM) * gradient
    square = scratch[row + 1, i] = _MEMORY * scratch[row + 1, i] + gradient * gradient
    return mean / math.sqrt(square) if square > 0 else 0.0


@inlined
def _ascend(
    system: Packed,
    units: np.ndarray,
    inputs: int,
    rate: float,
    depth: float,
    share: float,
    scratch: np.ndarray,
) -> None:
    """Run the lines of the last bound forwards from its least point, which gives its gradient.

    ``depth`` is how far the bound falls on the ball. The means move by this ``share``.
    """
    form, point = scratch[_FORM], scratch[_POINT]
    for i in range(len(units)):
        z, gain = _row_at(system, i, point), form[inputs + i]
        lower, upper, multiplier = units[i, LOWER], units[i, UPPER], units[i, MULTIPLIER]
        line = LOW_SLOPE if gain > 0 else HIGH_SLOPE
        point[inputs + i] = units[i, line] * z + units[i, line + 1]
        units[i, MEAN] += share * (z - units[i, MEAN])
        if system.is_relu[i] and lower < 0 < upper:
            if gain > 0:
                slope = units[i, LOW_SLOPE] + rate * _adam(scratch, _MOMENTS, i, z)
                if abs(slope) < math.inf:
                    units[i, LOW_SLOPE] = min(max(slope, 0.0), 1.0)
        elif multiplier != 0 or z < lower or z > upper:
            is_below = multiplier > 0 or (multiplier == 0 and z < lower)
            step = _adam(scratch, _MOMENTS + 2, i, (lower if is_below else upper) - z)
            stride = abs(gain) + abs(multiplier) + _FIRST_STRIDE * depth / system.width[i]
            moved = multiplier + rate * stride * step
            units[i, MULTIPLIER] = max(moved, 0.0) if is_below else min(moved, 0.0)


@outlined
def _tune(
    system: Packed,
    cells: Cells,
    cell: int,
    radius: float,
    rates: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Keep the best bound on a cell's lead as its cap, with the parameters that gave it."""
    inputs, units, form, point = (
        cells.inputs[cell],
        cells.units[cell],
        scratch[_FORM],
        scratch[_POINT],
    )
    count, best = inputs.shape[1], -math.inf
    for row in range(_POINT, SCRATCH_ROWS):
        for j in range(scratch.shape[1]):
            scratch[row, j] = 0.0
    for step in range(len(rates)):
        offset = _substitute(system, cells.rows[cell], 1.0, units, count, form)
        fall = least_on_ball(system, form, inputs, radius, point)
        if offset + fall > best:
            best, cells.cap_offsets[cell] = offset + fall, offset
            for j in range(count):
                inputs[CAP, j] = form[j]
            for i in range(len(units)):
                scratch[_SLOPES, i], scratch[_MULTIPLIERS, i] = (
                    units[i, LOW_SLOPE],
                    units[i, MULTIPLIER],
                )
                units[i, GAIN] = form[count + i]
        if not offset + fall <= 0:
            break
        share = _AVERAGING / (step + _AVERAGING)
        for j in range(count):
            inputs[MOVE, j] += share * (point[j] - inputs[MOVE, j])
        _ascend(system, units, count, rates[step], abs(fall) + abs(offset), share, scratch)
    for i in range(len(units)):
        units[i, MULTIPLIER] = scratch[_MULTIPLIERS, i]
        if system.is_relu[i] and _may_bend(system, units, i):
            units[i, LOW_SLOPE] = scratch[_SLOPES, i]


@kernel
def bound(
    system: Packed, cells: Cells, radius: float, rates: np.ndarray, scratch: np.ndarray
) -> None:
    """Tune each cell's bound with one step for each rate, and raise its distance."""
    for cell in range(len(cells.rows)):
        if cells.distances[cell] < radius:
            _tune(system, cells, cell, radius, rates, scratch)
            inputs, offset = cells.inputs[cell], cells.cap_offsets[cell]
            distance = distance_to_cap(system, inputs, offset, radius, scratch[_POINT])
            cells.distances[cell] = max(cells.distances[cell], distance)
