"""Backward substitution, which writes readers of the system in terms of earlier variables."""

import numpy as np

from unrectify.lipschitz_bounds.branching.kernels.layout import UNDECIDED, Forms, Live
from unrectify.lipschitz_bounds.branching.units import Units
from unrectify.numerics.compiling import inlined, outlined
from unrectify.search.inputs.blocks import (
    LANES,
    absolute,
    load,
    multiply,
    multiply_add,
    spread,
    store,
    where_positive,
)

SLOPE_ABOVE, OFFSET_ABOVE, SLOPE_BELOW = range(3)


@outlined
def list_live(live: Live, states: np.ndarray, start: int, stop: int) -> int:
    """List the units from ``start`` up to ``stop`` that are not off, and count them."""
    count = 0
    for unit in range(len(states)):
        live.before[unit], live.units[count] = count, unit
        count += (states[unit] >= UNDECIDED) & (start <= unit) & (unit < stop)
    live.before[len(states)] = count
    return count


@inlined
def add_live_readers(
    system: Units, live: Live, variable: int, rows: np.ndarray, block: int
) -> None:
    """To one block of a variable's row, add the rows of its live readers times their weights."""
    stride, weights = rows.shape[1] // LANES, system.weights[variable]
    first, end = live.before[system.spans[variable, 0]], live.before[system.spans[variable, 1]]
    total = load(rows, variable * stride + block)
    for place in range(np.uint64(first), np.uint64(end)):
        reader = live.units[place]
        total = multiply_add(weights[np.uint64(reader)], load(rows, reader * stride + block), total)
    store(rows, variable * stride + block, total)


@inlined
def live_size(system: Units, live: Live, variable: int, magnitudes: np.ndarray) -> float:
    """The summed magnitudes of a variable's live readers, times the sizes of their weights."""
    first, end = live.before[system.spans[variable, 0]], live.before[system.spans[variable, 1]]
    total, sizes = 0.0, system.sizes[variable]
    for place in range(np.uint64(first), np.uint64(end)):
        total += sizes[live.units[place]] * magnitudes[live.units[place]]
    return total


@outlined
def gather(system: Units, live: Live, forms: Forms, lanes: int, variable: int) -> None:
    """Set a variable's coefficients: from the forms' own readers, and through the live units."""
    weights, sums = system.weights[variable], forms.sums[variable]
    store(forms.sums, variable, 0.0)
    for lane in range(np.uint64(lanes)):
        sums[lane] = forms.factors[lane] * weights[np.uint64(forms.readers[lane])]
    add_live_readers(system, live, variable, forms.sums, 0)


@outlined
def substitute(system: Units, live: Live, states: np.ndarray, forms: Forms, lanes: int) -> None:
    """Leave an upper bound on each form in the ``sums`` of the coordinates and the constant.

    Each live unit, from the last to the first, is replaced by a line above or below it. Computed
    coefficients count as exact. On a domain, what their rounding changes is at most each one times
    its unit's ``slack``, which goes into the constant.
    """
    count, offsets = len(states), spread(0.0)
    for axis in range(len(forms.gaps)):
        store(forms.gaps, axis, 0.0)
    for place in range(live.before[count] - 1, -1, -1):
        unit = live.units[place]
        gather(system, live, forms, lanes, unit)
        factors, line = load(forms.sums, unit), forms.lines[unit]
        offsets = multiply_add(absolute(factors), system.slack[unit], offsets)
        if states[unit] == UNDECIDED:
            offset = where_positive(factors, line[OFFSET_ABOVE], 0.0)
            slope = where_positive(factors, line[SLOPE_ABOVE], line[SLOPE_BELOW])
            offsets = multiply_add(factors, offset, offsets)
            store(forms.sums, unit, multiply(factors, slope))
            gap = multiply(absolute(factors), line[OFFSET_ABOVE])
            for axis in range(len(forms.gaps)):
                total = multiply_add(forms.shares[unit, axis], gap, load(forms.gaps, axis))
                store(forms.gaps, axis, total)
    one = count + system.dimension
    for variable in range(count, one + 1):
        gather(system, live, forms, lanes, variable)
    if not system.is_global:
        store(forms.sums, one, multiply_add(1.0, offsets, load(forms.sums, one)))
        for lane in range(lanes):
            forms.sums[one, lane] += system.slack[forms.readers[lane]]
