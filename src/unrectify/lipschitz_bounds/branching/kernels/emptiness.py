"""Whether any input meets a cell's chosen states, and a point that does."""

import numpy as np

from unrectify.lipschitz_bounds.branching.kernels.certificates import (
    cancels_exactly,
    is_negative_on_cube,
    layer_start,
)
from unrectify.lipschitz_bounds.branching.kernels.layout import (
    CHOSEN_ON,
    DOUBTFUL,
    EMPTY,
    INHABITED,
    UNDECIDED,
    Program,
    Workspace,
)
from unrectify.lipschitz_bounds.branching.kernels.simplex import deepest_point
from unrectify.lipschitz_bounds.branching.kernels.substitution import list_live, substitute
from unrectify.lipschitz_bounds.branching.units import Units
from unrectify.numerics.compiling import inlined, outlined
from unrectify.search.inputs.blocks import LANES

# Conditions are moved by about this much, so that the simplex method meets no ties.
_NUDGE, _NUDGE_STEP = 1e-13, 0.6180339887
_SHALLOW = 1e-9  # A cell of less depth may well have no interior.
_DEEP = 1e-3


@inlined
def linear_end(system: Units, states: np.ndarray) -> int:
    """The units before this one read no undecided unit, so they are linear on the cell."""
    for layer in range(len(system.layers) - 1):
        for unit in range(system.layers[layer], system.layers[layer + 1]):
            if states[unit] == UNDECIDED:
                return system.layers[layer + 1]
    return len(states)


@outlined
def _write_conditions(system: Units, work: Workspace, states: np.ndarray, end: int) -> int:
    """A row for each chosen unit before ``end``: a form that is not negative in the cell."""
    program, forms, height = work.program, work.forms, 0
    for unit in range(end):
        if abs(states[unit]) == CHOSEN_ON:
            program.readers[height], program.scales[height] = unit, states[unit] / CHOSEN_ON
            height += 1
    for first in range(0, height, LANES):
        lanes = min(LANES, height - first)
        for lane in range(lanes):
            forms.readers[lane] = program.readers[first + lane]
            forms.factors[lane] = program.scales[first + lane]
        list_live(work.live, states, 0, layer_start(system, forms.readers[lanes - 1]))
        substitute(system, work.live, states, forms, lanes)
        for lane in range(lanes):
            for axis in range(system.dimension + 1):
                program.rows[first + lane, axis] = forms.sums[len(states) + axis, lane]
    return height


@outlined
def _normalise(program: Program, height: int, axes: int) -> int:
    """Scale the rows to a length of 1, and count them. Those that say nothing are left out."""
    kept = 0
    for row in range(height):
        length = 0.0
        for axis in range(axes + 1):
            length += abs(program.rows[row, axis])
        if length < np.inf and (length > 1e-290 or program.scales[row] > 0):
            factor = 1 / length if length > 1e-290 else 1.0
            for axis in range(axes + 1):
                program.rows[kept, axis] = factor * program.rows[row, axis]
            program.rows[kept, axes] += _NUDGE * (1 + row * _NUDGE_STEP % 1)
            program.readers[kept] = program.readers[row]
            program.scales[kept] = factor * program.scales[row]
            kept += 1
    return kept


@inlined
def _note_support(program: Program, height: int, suspects: np.ndarray) -> int:
    """Move the conditions that have a multiplier to the front, and count them."""
    support = 0
    for row in range(height):
        if program.duals[row] > 0:
            program.readers[support] = program.readers[row]
            program.scales[support] = program.duals[row] * program.scales[row]
            if program.readers[row] < len(suspects):
                suspects[program.readers[row]] = True
            support += 1
    return support


@outlined
def examine_on_box(
    system: Units,
    work: Workspace,
    states: np.ndarray,
    box: np.ndarray,
    point: np.ndarray,
    suspects: np.ndarray,
) -> int:
    """The units' ``slack`` covers the rounding of the box's middle and half-widths."""
    program, axes = work.program, system.dimension
    height = _write_conditions(system, work, states, len(states))
    for axis in range(axes):
        point[axis] = (box[0, axis] + box[1, axis]) / 2
        for row in range(height):
            program.rows[row, axes] += program.rows[row, axis] * point[axis]
            program.rows[row, axis] *= (box[1, axis] - box[0, axis]) / 2
    height = _normalise(program, height, axes)
    if not height:
        return INHABITED
    depth = deepest_point(program, height, axes, _DEEP)
    if depth > _SHALLOW:
        for axis in range(axes):
            inside = program.values[axis] * (1 - depth / 2)
            point[axis] += inside * (box[1, axis] - box[0, axis]) / 2
        return INHABITED
    if is_negative_on_cube(program, height, axes, system.rounding):
        return EMPTY
    _note_support(program, height, suspects)
    return DOUBTFUL


@inlined
def _constant_scale(program: Program, height: int, axes: int) -> float:
    """About how far the conditions' planes are from the origin."""
    logs, count = 0.0, 0
    for row in range(height):
        length = 0.0
        for axis in range(axes):
            length += abs(program.rows[row, axis])
        if 1e-100 < abs(program.rows[row, axes]) / length < 1e100:
            logs, count = logs + np.log(abs(program.rows[row, axes]) * axes / length), count + 1
    return np.exp(logs / max(count, 1))


@outlined
def examine_everywhere(
    system: Units, work: Workspace, states: np.ndarray, point: np.ndarray, suspects: np.ndarray
) -> int:
    """The constant becomes one more axis, which must be positive. That makes the cell a cone."""
    program, last = work.program, system.dimension
    height = _write_conditions(system, work, states, linear_end(system, states))
    scale = _constant_scale(program, height, last)
    for axis in range(last + 1):
        program.rows[height, axis] = 1.0 if axis == last else 0.0
    program.readers[height], program.scales[height] = system.weights.shape[1] - 1, 1.0
    for row in range(height + 1):
        program.rows[row, last], program.rows[row, last + 1] = program.rows[row, last] / scale, 0.0
    height = _normalise(program, height + 1, last + 1)
    if deepest_point(program, height, last + 1, _DEEP) > _SHALLOW:
        for axis in range(last):
            point[axis] = scale * program.values[axis] / program.values[last]
        return INHABITED
    support = _note_support(program, height, suspects)
    return EMPTY if cancels_exactly(system, work, states, support) else DOUBTFUL
