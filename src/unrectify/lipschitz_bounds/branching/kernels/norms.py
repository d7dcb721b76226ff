"""Proven bounds on the norm of every gradient in a zonotope.

Each function takes a row for each measured direction, and notes the effect of each column.
"""

import math

import numpy as np

from unrectify.lipschitz_bounds.branching.kernels.layout import Matrices
from unrectify.lipschitz_bounds.branching.kernels.matrices import length, product, top_eigenvalue
from unrectify.numerics.compiling import inlined, outlined
from unrectify.search.inputs.blocks import LANES, load, multiply, store

_ROUNDS = 4  # Of tuning an ellipsoid.
_LEAST_SHARE = 1e-12
_LEAST_SCALE = 1e-140  # Below this, squares underflow.


@outlined
def largest_bound(rows: np.ndarray, width: int, effects: np.ndarray) -> float:
    best = 0.0
    for direction in range(len(rows)):
        total = 0.0
        for column in range(width):
            total += abs(rows[direction, column])
            effects[column] = max(effects[column], abs(rows[direction, column]))
        best = total if total > best or math.isnan(total) else best
    return best


@outlined
def sum_bound(rows: np.ndarray, width: int, effects: np.ndarray, sums: np.ndarray) -> float:
    """The magnitude of each entry is below its chord, and the sum of the chords is linear."""
    total = 0.0
    for column in range(width):
        sums[column] = 0.0
    for direction in range(len(rows)):
        centre, radius = rows[direction, 0], 0.0
        for column in range(1, width):
            radius += abs(rows[direction, column])
        slope = centre / radius if radius > abs(centre) else math.copysign(1.0, centre)
        total += max(abs(centre + radius) - slope * radius, abs(centre - radius) + slope * radius)
        for column in range(1, width):
            sums[column] += slope * rows[direction, column]
            effects[column] += (1 - slope * slope) * abs(rows[direction, column])
    for column in range(1, width):
        total += abs(sums[column])
        effects[column] += abs(sums[column])
    return total


@inlined
def _share_out(work: Matrices, columns: int, width: int) -> None:
    """Shares in proportion to the lengths of the columns' ``images``. They sum to 1."""
    together = total = 0.0
    for column in range(columns):
        together += length(work.images, column) ** 2
    for column in range(width):
        own = math.sqrt(together) if column < columns else length(work.images, column)
        work.shares[column] = own
        total += own if column >= columns - 1 else 0.0
    for column in range(np.uint64(width)):
        share = work.shares[column] / total + _LEAST_SHARE if total > 0 else 1 / width
        work.shares[column] = share / (1 + width * _LEAST_SHARE)


@outlined
def _tune_shares(work: Matrices, directions: int, columns: int, width: int) -> None:
    """A power iteration on a block of ``probes``, which turns them to the longest axes.

    The best shares go with how far each column reaches along those axes.
    """
    for row in range(directions):
        store(work.probes, row, 0.0)
        work.probes[row, row % LANES] = 1.0
    for _ in range(_ROUNDS):
        product(work.transposed, work.probes, work.images, width, directions, LANES)
        _share_out(work, columns, width)
        for column in range(width):
            store(work.images, column, multiply(1 / work.shares[column], load(work.images, column)))
        product(work.scaled, work.images, work.probes, directions, width, LANES)


@outlined
def _scale_columns(work: Matrices, rows: np.ndarray, width: int, scale: float) -> None:
    for column in range(np.uint64(width)):
        factor = 1 / (scale * math.sqrt(work.shares[column]))
        for row in range(np.uint64(len(rows))):
            work.scaled[row, column] = work.transposed[column, row] = factor * rows[row, column]


@outlined
def euclidean_bound(
    work: Matrices, rows: np.ndarray, columns: int, width: int, effects: np.ndarray, floor: float
) -> float:
    """The longest axis of an ellipsoid around the zonotope, or a looser bound below the ``floor``.

    For any shares p that sum to 1, the sum of the columns a_k, each times at most 1, lies in the
    ellipsoid of the matrix Σ a_k a_kᵀ / p_k. The outputs' ``columns`` have one share together.
    """
    directions, scale = len(rows), 0.0
    for column in range(np.uint64(width)):
        squares = 0.0
        for row in range(np.uint64(directions)):
            squares += rows[row, column] * rows[row, column]
        work.shares[column] = 1.0
        scale += math.sqrt(squares)
    if not max(floor, _LEAST_SCALE) < scale < np.inf:
        return scale
    if width > columns:
        _scale_columns(work, rows, width, scale)
        _tune_shares(work, directions, columns, width)
        for column in range(width):
            effects[column] = work.shares[column]
    _scale_columns(work, rows, width, scale)
    side = min(directions, width)
    if width <= directions:
        product(work.transposed, work.scaled, work.square, side, directions, side)
    else:
        product(work.scaled, work.transposed, work.square, side, width, side)
    enough = floor * abs(floor) / scale**2
    return scale * math.sqrt(top_eigenvalue(work.square, work.power, side, enough))
