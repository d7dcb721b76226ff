"""An ellipsoid that holds every gradient of a cell, pushed backwards from the outputs.

Its ``members`` are the variables that have a gradient so far, the directions first and then the
units in order. Their gradients are R ξ for some ‖ξ‖ <= 1, where R Rᵀ is the ``gram`` matrix Σ. Any
larger matrix will do too. Errors of at most e·s_a·s_b in the entries of an n by n matrix are
therefore covered by adding n·e·s_a² to its diagonal.
"""

import math

import numpy as np

from unrectify.lipschitz_bounds.branching.kernels.layout import UNDECIDED, Gram, Probes, Workspace
from unrectify.lipschitz_bounds.branching.kernels.matrices import (
    length,
    product,
    scale,
    top_eigenvalue,
)
from unrectify.lipschitz_bounds.branching.kernels.probes import iterate
from unrectify.lipschitz_bounds.branching.kernels.substitution import list_live
from unrectify.lipschitz_bounds.branching.units import EUCLIDEAN, SUM, Units
from unrectify.numerics.compiling import inlined, outlined
from unrectify.search.inputs.blocks import LANES, load, multiply, multiply_add, spread, store

_LEAST_SQUARE = 1e-280  # On the diagonal, it covers every underflow.
_CAUTION = 0.3  # The probes see only some directions, and this keeps the others from growing.
_MOST = 1e6  # Of a multiplier, against its unit's own entry.


@outlined
def _multiplier(gram: Gram, probes: Probes, size: int, slot: int) -> float:
    """The c of ``_widen`` that makes the ellipsoid grow least along the probes."""
    unit, row, total = gram.members[slot], gram.matrix[slot], spread(0.0)
    store(probes.changes, unit, multiply(0.5, load(probes.read, unit)))
    for other in range(np.uint64(size)):
        total = multiply_add(row[other], load(probes.changes, gram.members[other]), total)
    store(probes.passed, unit, total)
    store(probes.changes, unit, load(probes.read, unit))
    best = 2 * length(probes.passed, unit) / length(probes.read, unit)
    return _CAUTION * row[slot] + (best if best < _MOST * row[slot] else _MOST * row[slot])


@outlined
def _widen(gram: Gram, size: int, slot: int, c: float, rounding: float) -> None:
    """Pass an undecided unit, which turns its gradient g into g/2 + w for some |w| <= |g|/2.

    For every c > 0, the ellipsoid of Σ + s sᵀ/c beside (c + Σ_gg)/4 holds the gradients and w
    together, where s is the column of g.
    """
    matrix, column, stride = gram.matrix, gram.spare[0], gram.matrix.shape[1] // LANES
    own, factor = (c + matrix[slot, slot]) / 4, 1 / math.sqrt(c)
    for other in range(np.uint64(size)):
        matrix[slot, other] /= 2
        matrix[other, slot] /= 2
    for other in range(np.uint64(size)):
        column[other] = 2 * factor * matrix[slot, other]
    matrix[slot, slot] += own
    for row in range(size):
        for block in range((size + LANES - 1) // LANES):
            old = load(matrix, row * stride + block)
            store(matrix, row * stride + block, multiply_add(column[row], load(column, block), old))
    for row in range(np.uint64(size)):
        matrix[row, row] += size * rounding * matrix[row, row] + _LEAST_SQUARE


@outlined
def _add_member(system: Units, gram: Gram, variable: int, kept: int, size: int, count: int) -> int:
    """Write how a variable's new gradient is made of the old ones, if any adds to it.

    The old members from ``kept`` on are readers. Returns the new count of members.
    """
    weights, sizes, reach = system.weights[variable], system.sizes[variable], 0.0
    for old in range(np.uint64(size)):
        member = np.uint64(gram.members[old])
        if old < kept:
            weight = magnitude = 1.0 if gram.members[old] == variable else 0.0
        else:
            weight, magnitude = weights[member], sizes[member]
        gram.mixing[count, old] = gram.transposed[old, count] = weight
        reach += magnitude * gram.reaches[0, old]
    gram.following[count], gram.reaches[1, count] = variable, reach
    return count + (reach != 0)


@outlined
def _step_back(system: Units, work: Workspace, kept: int, size: int, start: int) -> int:
    """Replace some readers by what they read, which lies before ``start``.

    Returns the number of members, or -1 if there is no room for them.
    """
    gram, count, first = work.gram, 0, system.first_direction
    for old in range(size):
        gram.reaches[0, old] = math.sqrt(gram.matrix[old, old])
    for place in range(system.directions + work.live.before[start]):
        unit = place - system.directions
        variable = first + place if unit < 0 else work.live.units[unit]
        if system.spans[variable, 2] > start:
            count = _add_member(system, gram, variable, kept, size, count)
            if count == len(gram.members):
                return -1
    product(gram.matrix, gram.transposed, gram.spare, size, size, count)
    product(gram.mixing, gram.spare, gram.matrix, count, size, count)
    for row in range(np.uint64(count)):
        gram.members[row], reach = gram.following[row], gram.reaches[1, row]
        gram.matrix[row, row] += 4 * count * system.rounding * reach * reach + _LEAST_SQUARE
        for column in range(row):
            gram.matrix[column, row] = gram.matrix[row, column]
    return count


@inlined
def _norm(gram: Gram, size: int, norm: int, enough: float) -> float:
    """The largest norm in the ellipsoid. The ℓ1 norm of g is the largest sᵀg for signs s."""
    total = largest = 0.0
    for row in range(np.uint64(size)):
        largest = max(largest, gram.matrix[row, row])
        for column in range(np.uint64(size)):
            total += abs(gram.matrix[row, column])
    if norm == SUM or not 0 < total < np.inf:
        return math.sqrt(total)
    if norm == EUCLIDEAN:
        scale(gram.matrix, 1 / largest, gram.matrix, size)
        largest *= top_eigenvalue(gram.matrix, gram.spare, size, enough * abs(enough) / largest)
    return math.sqrt(largest)


@outlined
def ellipsoid_bound(
    system: Units,
    work: Workspace,
    states: np.ndarray,
    output: int,
    enough: float,
    effects: np.ndarray,
) -> float:
    """A bound on the cell's slopes, which may be NaN. It notes each undecided unit's effect."""
    gram, probes, count = work.gram, work.probes, len(states)
    list_live(work.live, states, 0, count)
    iterate(system, work.live, probes, states, count + output)
    for row in range(system.columns):
        gram.members[row] = count + output + row
        for column in range(system.columns):
            gram.matrix[row, column] = 1.0 if row == column else 0.0
    size = _step_back(system, work, 0, system.columns, count)
    for layer in range(len(system.layers) - 2, -1, -1):
        start, kept = system.layers[layer], size
        while kept > 0 and start <= gram.members[kept - 1] < count:
            kept -= 1
            unit = gram.members[kept]
            if states[unit] == UNDECIDED:
                effects[unit] = length(probes.read, unit) * length(probes.gradients, unit)
                c = _multiplier(gram, probes, size, kept)
                _widen(gram, size, kept, c, system.rounding)
        if kept < size:
            size = _step_back(system, work, kept, size, start)
    return _norm(gram, size, system.norm, enough) if size >= 0 else np.inf
