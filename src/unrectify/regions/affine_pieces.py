"""A partition as a table of half-spaces and maps."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from unrectify.regions.partition import Partition


class AffinePiece(NamedTuple):
    """``y = C @ x + d`` for the domain's coordinates x with ``A @ x <= b``. No row is redundant."""

    A: np.ndarray
    b: np.ndarray
    C: np.ndarray
    d: np.ndarray


def affine_pieces(regions: Partition) -> Iterator[AffinePiece]:
    """One for each of the ``regions``, of a bounded or an unbounded domain."""
    return (AffinePiece(*own.halfspaces, own.matrix, own.offset) for own in regions)
