"""The states of units, and the buffers that the kernels work in."""

from typing import NamedTuple

import numpy as np

from unrectify.lipschitz_bounds.branching.units import Units
from unrectify.search.inputs.blocks import LANES, new_blocks

# The state of a unit in a cell. Its sign says whether the unit is on. A *chosen* state came from a
# split, and is a condition on the cell's points: z > 0, or z <= 0. Any other follows from those.
CHOSEN_OFF, OFF, UNDECIDED, ON, CHOSEN_ON = range(-2, 3)
# What a linear program makes of a cell.
EMPTY, DOUBTFUL, INHABITED = range(3)
_MAX_MEMBERS = 256  # Of an ellipsoid.


class Live(NamedTuple):
    """Some units in order, and for every unit how many of them come before it."""

    units: np.ndarray
    before: np.ndarray


class Forms(NamedTuple):
    """Up to a block of readers, each times a factor, in terms of earlier variables."""

    readers: np.ndarray
    factors: np.ndarray
    sums: np.ndarray  # A block for each variable.
    lines: np.ndarray  # For each unit, the slope and offset of a line above it, and a slope below.
    shares: np.ndarray  # How much of an undecided unit's range each axis causes.
    gaps: np.ndarray  # A block for each axis: its part of what the lines add to the forms.


class Program(NamedTuple):
    """Conditions that are not negative in a cell, and the simplex method's state."""

    rows: np.ndarray
    readers: np.ndarray  # Whose condition each row is,
    scales: np.ndarray  # and by what it was multiplied.
    tableau: np.ndarray
    basic: np.ndarray
    nonbasic: np.ndarray
    values: np.ndarray
    duals: np.ndarray


class Matrices(NamedTuple):
    """Their rows are whole blocks."""

    scaled: np.ndarray
    transposed: np.ndarray
    power: np.ndarray
    square: np.ndarray
    probes: np.ndarray
    images: np.ndarray
    shares: np.ndarray


class Probes(NamedTuple):
    """Each has a block for each variable, except that ``read`` has one for each reader."""

    changes: np.ndarray
    read: np.ndarray  # The change of what a reader reads.
    gradients: np.ndarray
    passed: np.ndarray  # The part of a unit's gradient that it passes on.


class Gram(NamedTuple):
    """An ellipsoid on some variables, and a linear map to the ``following`` ones."""

    members: np.ndarray
    following: np.ndarray
    reaches: np.ndarray  # Bounds on the gradients of both.
    matrix: np.ndarray
    mixing: np.ndarray
    transposed: np.ndarray
    spare: np.ndarray


class Workspace(NamedTuple):
    live: Live
    forms: Forms
    program: Program
    matrices: Matrices
    probes: Probes
    gram: Gram
    ranges: np.ndarray  # The two ends of each unit's input.
    gradients: np.ndarray  # For each variable: the outputs' columns, and then the generators.
    magnitudes: np.ndarray  # For each variable.
    owners: np.ndarray  # The unit of each generator.
    effects: np.ndarray  # For each column, how much it adds to the bound.


def _padded(rows: int, columns: int) -> np.ndarray:
    """An odd number of blocks in a row spreads a column over the cache."""
    blocks = -(-columns // LANES) | 1
    return new_blocks(rows * blocks).reshape(rows, blocks * LANES)


def new_workspace(system: Units, axes: int) -> Workspace:
    """``axes`` is the number of axes that may be halved."""
    count, variables = len(system.lower), len(system.weights)
    columns, directions = system.columns + count, system.directions
    side = min(columns, directions)
    # Without a domain, a certificate may take the units for coordinates.
    width = system.dimension + 2 + count * system.is_global
    widest = max(directions, system.columns, *np.diff(system.layers))
    # Skips keep further members alive. One more place shows that they do not fit.
    members = min(3 * widest, _MAX_MEMBERS) + 1 if widest <= _MAX_MEMBERS else 0

    def numbers(length: int) -> np.ndarray:
        return np.zeros(length, np.int64)

    return Workspace(
        Live(numbers(count), numbers(count + 1)),
        Forms(
            numbers(LANES),
            np.zeros(LANES),
            new_blocks(variables),
            np.zeros((count, 3)),
            np.zeros((count, axes)),
            new_blocks(axes),
        ),
        Program(
            np.zeros((count + 1, width)),
            numbers(count + 1),
            np.zeros(count + 1),
            np.zeros((count + 1, width)),
            numbers(count + 1),
            numbers(width),
            np.zeros(width + count + 1),
            np.zeros(count + 1),
        ),
        Matrices(
            _padded(directions, columns),
            _padded(columns, directions),
            _padded(side, side),
            _padded(side, side),
            new_blocks(directions),
            new_blocks(columns),
            np.zeros(columns),
        ),
        Probes(*map(new_blocks, [variables, system.weights.shape[1], variables, variables])),
        Gram(
            numbers(members),
            numbers(members),
            np.zeros((2, members)),
            *(_padded(members, members) for _ in range(4)),
        ),
        np.zeros((count, 2)),
        _padded(variables, columns),
        np.zeros(variables),
        numbers(columns),
        np.zeros(columns),
    )
