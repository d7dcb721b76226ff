"""A zonotope that holds every gradient of a cell, pushed backwards from the outputs.

A row says how a combination u of the outputs, with ‖u‖ <= 1, changes with one variable. That is u
times the row's first columns, plus each further column times a number from -1 to 1. An undecided
unit passes on either its row or nothing, and gets one such column: its *generator*.
"""

import math

import numpy as np

from unrectify.lipschitz_bounds.branching.kernels.layout import UNDECIDED, Workspace
from unrectify.lipschitz_bounds.branching.kernels.substitution import (
    add_live_readers,
    list_live,
    live_size,
)
from unrectify.lipschitz_bounds.branching.units import Units
from unrectify.numerics.compiling import inlined, outlined
from unrectify.search.inputs.blocks import LANES, store

_UNDERFLOW = 1e-140  # More than a norm can lose where the squares of its entries underflow.


@outlined
def _gather(system: Units, work: Workspace, variable: int, output: int, width: int) -> float:
    """Set a variable's row, and return a bound on its error.

    A reader's magnitude holds its own error, and its size times the rounding.
    """
    rows, stride = work.gradients, work.gradients.shape[1] // LANES
    first = len(system.lower) + output
    for block in range(stride):
        store(rows, variable * stride + block, 0.0)
    error = live_size(system, work.live, variable, work.magnitudes)
    for column in range(system.columns):
        rows[variable, column] = system.weights[variable, first + column]
        error += system.rounding * system.sizes[variable, first + column]
    for block in range((width + LANES - 1) // LANES):
        add_live_readers(system, work.live, variable, rows, block)
    return error * (1 + system.rounding) + _UNDERFLOW


@inlined
def _largest(row: np.ndarray, columns: int, width: int) -> float:
    """The largest magnitude that a row stands for."""
    squares = radius = 0.0
    for column in range(np.uint64(columns)):
        squares += row[column] * row[column]
    for column in range(np.uint64(columns), np.uint64(width)):
        radius += abs(row[column])
    return math.sqrt(squares) + radius


@outlined
def push_gradients(
    system: Units, work: Workspace, states: np.ndarray, output: int
) -> tuple[int, float]:
    """Fill the rows of the measured directions. Returns their width and their summed errors."""
    width = system.columns
    for place in range(list_live(work.live, states, 0, len(states)) - 1, -1, -1):
        unit = work.live.units[place]
        error = _gather(system, work, unit, output, width)
        row = work.gradients[unit]
        size = _largest(row, system.columns, width)
        # Once for the rounding of the size, and twice for the readers' work on the row.
        work.magnitudes[unit] = error + 3 * system.rounding * size
        if states[unit] == UNDECIDED:  # Both g and 0 are within |g| / 2 of g / 2.
            for column in range(np.uint64(width)):
                row[column] /= 2
            row[width] = size / 2
            work.owners[width] = unit
            width += 1
    error = 0.0
    for direction in range(system.directions):
        error += _gather(system, work, system.first_direction + direction, output, width)
    return width, error * (1 + system.rounding)
