"""Small dense matrices, whose rows are whole blocks."""

import math

import numpy as np

from unrectify.numerics.compiling import outlined
from unrectify.search.inputs.blocks import LANES, load, multiply, multiply_add, spread, store

_SQUARINGS, _CONVERGED = 40, 1e-10


@outlined
def product(
    left: np.ndarray, right: np.ndarray, target: np.ndarray, height: int, inner: int, width: int
) -> None:
    for row in range(height):
        factors = left[row]
        for block in range((width + LANES - 1) // LANES):
            total = spread(0.0)
            for place in range(np.uint64(inner)):
                at = np.int64(place) * (right.shape[1] // LANES) + block
                total = multiply_add(factors[place], load(right, at), total)
            store(target, row * (target.shape[1] // LANES) + block, total)


@outlined
def length(blocks: np.ndarray, index: int) -> float:
    squares = 0.0
    for lane in range(np.uint64(LANES)):
        squares += blocks[index, lane] * blocks[index, lane]
    return math.sqrt(squares)


@outlined
def scale(source: np.ndarray, factor: float, target: np.ndarray, side: int) -> None:
    stride = source.shape[1] // LANES
    for row in range(side):
        for block in range(row * stride, row * stride + (side + LANES - 1) // LANES):
            store(target, block, multiply(factor, load(source, block)))


@outlined
def top_eigenvalue(square: np.ndarray, power: np.ndarray, side: int, enough: float) -> float:
    """The bound ‖M^p‖_F^(1/p) for a symmetric ``square`` whose largest entries are about 1.

    p doubles until the bound is low ``enough``. Each ``power`` is scaled to the Frobenius norm 1,
    so it has an eigenvalue of at least 1/√side. The rounding of a squaring therefore moves the
    largest by a share of at most side·γ(side).
    """
    bound, exponent = 1.0, 1.0
    for squaring in range(_SQUARINGS):
        squares = 0.0
        for row in range(np.uint64(side)):
            own = square[row, row] * square[row, row] / 2
            for column in range(row):
                own += square[row, column] * square[row, column]
            squares += 2 * own
        factor = math.sqrt(squares) ** exponent
        bound, exponent = bound * factor, exponent / 2
        if bound <= enough or (squaring and not factor < 1 - _CONVERGED):
            break
        scale(square, 1 / math.sqrt(squares), power, side)
        product(power, power, square, side, side, side)
    return bound
