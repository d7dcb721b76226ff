"""The ranges of a cell's units on a box, which decide the units that keep one sign."""

import numpy as np

from unrectify.lipschitz_bounds.branching.kernels.layout import (
    OFF,
    ON,
    UNDECIDED,
    Forms,
    Workspace,
)
from unrectify.lipschitz_bounds.branching.kernels.substitution import (
    OFFSET_ABOVE,
    SLOPE_ABOVE,
    SLOPE_BELOW,
    list_live,
    substitute,
)
from unrectify.lipschitz_bounds.branching.units import Units
from unrectify.numerics.compiling import inlined, outlined
from unrectify.search.inputs.blocks import LANES

_GAP_WEIGHT = 4.0  # Halving a box shrinks the gaps faster than the slopes' terms.


@outlined
def _pass_on(system: Units, ranges: np.ndarray, variable: int, low: float, high: float) -> None:
    """Add a variable's term to the intervals of its readers."""
    weights = system.weights[variable]
    for reader in range(np.uint64(system.spans[variable, 0]), np.uint64(system.spans[variable, 1])):
        a, b = weights[reader] * low, weights[reader] * high
        ranges[reader, 0] += min(a, b)
        ranges[reader, 1] += max(a, b)


@inlined
def _narrow(ranges: np.ndarray, states: np.ndarray, unit: int, low: float, high: float) -> None:
    """An end that has overflowed says nothing."""
    if ranges[unit, 0] < low < np.inf:
        ranges[unit, 0] = low
    if -np.inf < high < ranges[unit, 1]:
        ranges[unit, 1] = high
    if states[unit] == UNDECIDED and not ranges[unit, 0] < 0 < ranges[unit, 1]:
        states[unit] = ON if ranges[unit, 1] > 0 else OFF


@inlined
def _note_shares(forms: Forms, box: np.ndarray, count: int, lane: int) -> None:
    """An axis widens a unit's range by its own slope, and through the earlier undecided units."""
    shares, total = forms.shares[forms.readers[lane]], 1e-300
    for axis in range(len(shares)):
        slope = abs(forms.sums[count + axis, lane]) + abs(forms.sums[count + axis, lane + 1])
        gap = forms.gaps[axis, lane] + forms.gaps[axis, lane + 1]
        shares[axis] = slope * (box[1, axis] - box[0, axis]) + _GAP_WEIGHT * gap
        total += shares[axis]
    for axis in range(len(shares)):
        shares[axis] /= total


@outlined
def _narrow_by_forms(
    system: Units, work: Workspace, states: np.ndarray, box: np.ndarray, lanes: int
) -> None:
    """Each unit has two lanes: for its negative, and for itself."""
    substitute(system, work.live, states, work.forms, lanes)
    sums, count = work.forms.sums, len(states)
    for lane in range(0, lanes, 2):
        unit, one = work.forms.readers[lane], count + system.dimension
        depth, height = sums[one, lane], sums[one, lane + 1]
        for axis in range(system.dimension):
            down, up = sums[count + axis, lane], sums[count + axis, lane + 1]
            depth += down * box[1 if down > 0 else 0, axis]
            height += up * box[1 if up > 0 else 0, axis]
        _note_shares(work.forms, box, count, lane)
        _narrow(work.ranges, states, unit, -depth, height)


@outlined
def narrow_ranges(system: Units, work: Workspace, states: np.ndarray, box: np.ndarray) -> None:
    """Layer by layer, by intervals and then by substitution. It leaves each unit's lines."""
    ranges, forms, count = work.ranges, work.forms, len(states)
    for unit in range(count):
        constant = system.weights[count + system.dimension, unit]
        ranges[unit, 0] = constant - system.slack[unit]
        ranges[unit, 1] = constant + system.slack[unit]
    for axis in range(system.dimension):
        _pass_on(system, ranges, count + axis, box[0, axis], box[1, axis])
    for layer in range(len(system.layers) - 1):
        start, stop, lanes = system.layers[layer], system.layers[layer + 1], 0
        list_live(work.live, states, 0, start)
        for unit in range(start, stop):
            _narrow(ranges, states, unit, system.lower[unit], system.upper[unit])
            if states[unit] == UNDECIDED:
                forms.readers[lanes] = forms.readers[lanes + 1] = unit
                forms.factors[lanes], forms.factors[lanes + 1] = -1.0, 1.0
                lanes += 2
            if lanes == LANES or (lanes and unit == stop - 1):
                _narrow_by_forms(system, work, states, box, lanes)
                lanes = 0
        for unit in range(start, stop):
            low, high = ranges[unit, 0], ranges[unit, 1]
            if states[unit] == UNDECIDED:
                forms.lines[unit, SLOPE_ABOVE] = high / (high - low)
                forms.lines[unit, OFFSET_ABOVE] = -low * forms.lines[unit, SLOPE_ABOVE]
                forms.lines[unit, SLOPE_BELOW] = 1.0 if high > -low else 0.0
            if states[unit] >= UNDECIDED:
                _pass_on(system, ranges, unit, max(low, 0.0), max(high, 0.0))
