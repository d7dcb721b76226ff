"""What the arrays of a stored partition must satisfy. A failure raises ``ValueError``."""

from collections.abc import Iterable, Iterator

import numpy as np

from unrectify.domains.domain import MAX_DIMENSION, Domain
from unrectify.graph.network import Network
from unrectify.regions.enumeration.checking import TOLERANCES_APART
from unrectify.regions.geometry.cells import Cells
from unrectify.regions.geometry.classes import values_at
from unrectify.regions.geometry.tree import CutTree

_SPOT_CHECKS = 32
_MULTIPLY_ADDS = 1 << 30
_MAP_ERROR = 1e-6  # As a share of an output's size. It is far above rounding.
# An output that cancels to zero is smaller than its tolerance, so a small one always passes.
_TOLERANCE_SHARE, _SMALL_TOLERANCE = 1e-2, 1e-6
_VOLUME_ERROR = 1e-11


def check_arrays(tree: CutTree, tolerances: np.ndarray, dimension: int, outputs: int) -> None:
    """The kernels check no bounds, so nothing inconsistent may reach them."""
    nodes, spans, leaves = len(tree.spans), tree.spans, tree.leaves
    types = [array.dtype for array in (tree.planes, spans, leaves, tree.maps)]
    if not (
        types == [np.float64, np.int32, np.int64, np.float64]  # In this machine's byte order.
        and dimension <= MAX_DIMENSION
        and spans.ndim == leaves.ndim == 1
        and tree.planes.shape == (nodes, dimension + 2)
        and tree.maps.shape == (len(leaves), outputs, dimension + 1)
        and np.isfinite(tree.planes).all()
        and (tree.planes[:, -1] >= 0).all()
        and (spans >= 1).all()
        and (np.arange(nodes) + spans <= nodes).all()
        and len(leaves)
        and (np.diff(leaves, prepend=-1, append=nodes) > 0).all()
        and (spans[leaves] == 1).all()
    ):
        raise ValueError("its arrays do not form a tree")
    if not np.isfinite(tree.maps).all():
        raise ValueError("some of its maps are NaN or infinite")
    if not (
        tolerances.dtype == np.float64
        and tolerances.shape == (outputs,)
        and ((tolerances >= 0) & (tolerances < np.inf)).all()
    ):
        raise ValueError("it needs one finite tolerance for each output, and none below zero")


def check_maps(tree: CutTree, tolerances: np.ndarray, net: Network, domain: Domain) -> None:
    """Compare some regions' maps with the network, at their centres."""
    count = min(_SPOT_CHECKS, max(2, _MULTIPLY_ADDS // net.cost))
    chosen = np.unique(np.linspace(0, len(tree.leaves) - 1, count).astype(np.int64))
    centres, maps = tree.cells(chosen).centres, tree.maps[chosen]
    stored, actual = values_at(maps, centres), net(domain.inputs_at(centres))
    sizes = np.maximum(np.abs(maps).sum(-1).max(0), np.abs(actual).max(0))
    if (tolerances > np.maximum(_TOLERANCE_SHARE * sizes, _SMALL_TOLERANCE))[sizes > 0].any():
        raise ValueError("a tolerance is so large that it hides its output")
    if not (np.abs(stored - actual) <= _MAP_ERROR * sizes + TOLERANCES_APART * tolerances).all():
        raise ValueError("its maps are not those of its network")


def separate_trees(tree: CutTree) -> Iterator[CutTree]:
    """The trees that follow one another, one for each job that found regions."""
    start = 0
    while start < len(tree.spans):
        stop = start + int(tree.spans[start])
        own, nodes = slice(*np.searchsorted(tree.leaves, [start, stop])), slice(start, stop)
        leaves = tree.leaves[own] - start
        yield CutTree(tree.planes[nodes], tree.spans[nodes], leaves, tree.maps[own])
        start = stop


def check_cover(trees: Iterable[CutTree], domain: Domain) -> None:
    """Whether single trees, in this order, fill the domain once. Their maps are not read.

    A tree starts with the chain of cuts that leads to its cell, and leaves some *holes* in that
    cell to later trees. Volumes show most losses, and an unfilled hole shows a loss of any size.
    """
    share, slack = 0.0, _VOLUME_ERROR
    first_below: dict[int, int] = {}  # For each path, the first tree whose chain starts with it.
    holes: list[list[int]] = []
    for number, tree in enumerate(trees):
        nodes = len(tree.spans)
        chain = int(np.argmin(np.append(tree.spans == np.arange(nodes, 0, -1), False)))
        ends = np.setdiff1d(np.flatnonzero(tree.spans == 1), tree.leaves, assume_unique=True)
        for length in range(chain):
            first_below.setdefault(hash(tree.planes[1 : length + 1, :-1].tobytes()), number)
        to_holes = CutTree(tree.planes, tree.spans, ends, tree.maps)
        holes.append([hash(to_holes.path(hole).tobytes()) for hole in range(len(ends))])
        volume = _volume(tree, np.array([chain - 1])) - _volume(tree, ends)
        share += volume / domain.first_cell.volume
        # A cut may be off by its tolerance, which moves a slab of that width.
        cuts = tree.planes[np.append(np.arange(1, chain), ends)]
        lengths = np.linalg.norm(cuts[:, :-2], axis=1)
        slack += tree.dimension * float((cuts[lengths > 0, -1] / lengths[lengths > 0]).sum())
    if any(hole not in first_below for own in holes for hole in own) or share < 1 - slack:
        raise ValueError("its regions do not cover the domain, so some are missing")
    if share > 1 + slack:
        raise ValueError("its regions overlap, so some are repeated or belong elsewhere")
    for number, own in enumerate(holes):
        if (np.diff([number, *(first_below[hole] for hole in own)]) <= 0).any():
            raise ValueError("its parts are out of order")


def _volume(tree: CutTree, nodes: np.ndarray) -> float:
    return Cells.of_tree(tree.planes, tree.spans, nodes).volumes.sum() if len(nodes) else 0.0
