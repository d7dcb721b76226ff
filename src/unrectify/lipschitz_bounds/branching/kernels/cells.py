"""Bounding a batch of cells."""

from typing import NamedTuple

import numpy as np

from unrectify.lipschitz_bounds.branching.kernels.ellipsoids import ellipsoid_bound
from unrectify.lipschitz_bounds.branching.kernels.emptiness import (
    examine_everywhere,
    examine_on_box,
)
from unrectify.lipschitz_bounds.branching.kernels.layout import (
    UNDECIDED,
    Workspace,
)
from unrectify.lipschitz_bounds.branching.kernels.norms import (
    euclidean_bound,
    largest_bound,
    sum_bound,
)
from unrectify.lipschitz_bounds.branching.kernels.ranges import narrow_ranges
from unrectify.lipschitz_bounds.branching.kernels.zonotopes import push_gradients
from unrectify.lipschitz_bounds.branching.units import EUCLIDEAN, SUM, Units
from unrectify.numerics.compiling import inlined, kernel, outlined

_FEW_UNDECIDED = 6


class Findings(NamedTuple):
    """Each has a row for each cell. Only a cell above the floor gets more than its bound."""

    bounds: np.ndarray
    verdicts: np.ndarray  # Whether it is empty.
    points: np.ndarray  # A point that meets its linear conditions, if it is inhabited.
    suspects: np.ndarray  # If it is doubtful, the units whose conditions seem to leave no room.
    effects: np.ndarray  # How much each undecided unit adds to the bound.
    shares: np.ndarray  # How much of their ranges each axis causes.


@inlined
def _zonotope_bound(
    system: Units, work: Workspace, states: np.ndarray, output: int, enough: float
) -> tuple[float, int]:
    """The bound, and the number of columns."""
    width, error = push_gradients(system, work, states, output)
    rows = work.gradients[system.first_direction : system.first_direction + system.directions]
    for column in range(width):
        work.effects[column] = 0.0
    if system.norm == EUCLIDEAN:
        enough -= error
        bound = euclidean_bound(work.matrices, rows, system.columns, width, work.effects, enough)
    elif system.norm == SUM:
        bound = sum_bound(rows, width, work.effects, work.matrices.shares)
    else:
        bound = largest_bound(rows, width, work.effects)
    return bound + error, width


@outlined
def _bound_slopes(
    system: Units,
    work: Workspace,
    states: np.ndarray,
    output: int,
    floor: float,
    effects: np.ndarray,
) -> float:
    """The ellipsoid is far tighter on a deep network, and the zonotope with few undecided units."""
    # A norm is computed from sums whose terms are together at most so many times as large.
    margin = 1 + 8 * (len(work.effects) + len(work.gram.members)) * system.rounding
    undecided, enough, bound = 0, floor / margin**2, np.inf
    for state in states:
        undecided += state == UNDECIDED
    if undecided and len(work.gram.members):
        own = ellipsoid_bound(system, work, states, output, enough, effects)
        bound = own if own < bound else bound
    if bound > enough and (undecided <= _FEW_UNDECIDED or bound == np.inf):
        own, width = _zonotope_bound(system, work, states, output, enough)
        if own < bound:
            bound = own
            for column in range(system.columns, width):
                effects[work.owners[column]] = work.effects[column]
    return bound * margin


@inlined
def _sum_shares(shares: np.ndarray, states: np.ndarray, totals: np.ndarray) -> None:
    for unit in range(len(states)):
        if states[unit] == UNDECIDED:
            for axis in range(len(totals)):
                totals[axis] += shares[unit, axis]


@kernel
def bound_on_boxes(
    system: Units,
    work: Workspace,
    states: np.ndarray,
    outputs: np.ndarray,
    boxes: np.ndarray,
    floor: float,
    found: Findings,
) -> None:
    """Units that keep one sign become decided. Cells share the box if there is only one."""
    for cell in range(len(states)):
        own, box, effects = states[cell], boxes[min(cell, len(boxes) - 1)], found.effects[cell]
        narrow_ranges(system, work, own, box)
        found.bounds[cell] = _bound_slopes(system, work, own, outputs[cell], floor, effects)
        if found.bounds[cell] > floor:
            _sum_shares(work.forms.shares, own, found.shares[cell])
            point, suspects = found.points[cell], found.suspects[cell]
            found.verdicts[cell] = examine_on_box(system, work, own, box, point, suspects)


@kernel
def bound_everywhere(
    system: Units,
    work: Workspace,
    states: np.ndarray,
    outputs: np.ndarray,
    floor: float,
    found: Findings,
) -> None:
    for cell in range(len(states)):
        own, effects = states[cell], found.effects[cell]
        found.bounds[cell] = _bound_slopes(system, work, own, outputs[cell], floor, effects)
        if found.bounds[cell] > floor:
            point, suspects = found.points[cell], found.suspects[cell]
            found.verdicts[cell] = examine_everywhere(system, work, own, point, suspects)
