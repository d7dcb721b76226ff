"""Sparse matrices in blocks of four rows, and their products with lanes.

Neighbouring rows of a system read much the same variables, so each load serves four of them. That
reaches the speed of a dense product, and skips the zeros that convolutions leave.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from unrectify.numerics.compiling import kernel, outlined
from unrectify.search.units.kernels.lanes import load, store, zeros

BLOCK = 4


class Blocks(NamedTuple):
    """Block b has the entries from ``starts[b]`` on, each a column and four weights, in order."""

    starts: np.ndarray
    columns: np.ndarray
    weights: np.ndarray

    def in_float32(self) -> "Blocks":
        with np.errstate(over="ignore"):
            return self._replace(weights=self.weights.astype(np.float32))


def blocks_of(patches: Iterable[tuple[int, int, np.ndarray]], rows: int) -> Blocks:
    """From dense patches, each after its first row and column. They hold whole blocks.

    Of patches that share rows, those with earlier columns come first.
    """
    entries = [(np.empty(0, np.int64), np.empty(0, np.int32), np.empty((0, BLOCK)))]
    for row, column, patch in patches:
        blocks = patch.reshape(len(patch) // BLOCK, BLOCK, patch.shape[1])
        block, place = np.nonzero(blocks.any(1))
        entries.append(
            (block + row // BLOCK, (place + column).astype(np.int32), blocks[block, :, place])
        )
    block, columns, weights = map(np.concatenate, zip(*entries))
    order = block.argsort(kind="stable")
    starts = np.append(0, np.bincount(block, minlength=rows // BLOCK).cumsum())
    return Blocks(starts, columns[order], weights[order])


@outlined
def multiply_block(matrix: Blocks, row: int, x: np.ndarray, end: int, result: np.ndarray) -> None:
    """Set the four rows of ``result`` from ``row`` on. Only the rows of x before ``end`` count."""
    a = b = c = d = zeros(x)
    for entry in range(
        np.uint64(matrix.starts[row // BLOCK]), np.uint64(matrix.starts[row // BLOCK + 1])
    ):
        if matrix.columns[entry] >= end:
            break
        factor = load(x, matrix.columns[entry])
        a = a + factor * matrix.weights[entry, 0]
        b = b + factor * matrix.weights[entry, 1]
        c = c + factor * matrix.weights[entry, 2]
        d = d + factor * matrix.weights[entry, 3]
    store(result, row, a)
    store(result, row + 1, b)
    store(result, row + 2, c)
    store(result, row + 3, d)


@kernel
def multiply(matrix: Blocks, x: np.ndarray, result: np.ndarray) -> None:
    for row in range(0, len(result), BLOCK):
        multiply_block(matrix, row, x, len(x), result)
