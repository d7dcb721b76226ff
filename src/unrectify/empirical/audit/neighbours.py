"""The distinct samples of a data set, and the neighbours of each."""

from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from scipy.spatial import KDTree

from unrectify.graph.arrays import Rows, finite_rows
from unrectify.support.budget import Budget
from unrectify.support.errors import DataError
from unrectify.support.sizes import CACHE_VALUES, STORED_VALUES, batch_length

_NEAREST, _CANDIDATES, _NEIGHBOURS = 96, 24, 8
_RESOLUTION = 2.0**22  # Scaled inputs are rounded to this grid, which float32 holds exactly.
_AXES = 256  # More inputs are projected to so many, which moves a distance by about 5%.
_MUCH_NEARER = 0.22  # Of the distance to the farthest neighbour.
_WORK_A_SAMPLE, _WORK_A_VALUE, _FEWEST_READ = 20_000, 150, 32  # Reading, counted in operations.
_TREE_AXES = 6  # On more, a k-d tree is slower than comparing all pairs.


class Neighbourhoods:
    """Distances are measured with each input scaled to its range, so that units do not matter.

    ``members`` are the numbers of the distinct samples among the ``read`` ones that time and
    memory allowed. Everything else names a member by its position among them, and ``order`` holds
    those positions shuffled.
    """

    def __init__(self, rows: Rows, seed: int, budget: Budget) -> None:
        self.rows, random = rows, np.random.default_rng(seed)
        chunks, low, span = _read(rows, random, budget)
        self.members = np.concatenate(chunks)
        self.read, self.varying = len(self.members), int(np.isfinite(span).sum())
        projection = _projection(rows.shape[1])
        self.places = np.empty((self.read, min(rows.shape[1], _AXES)), np.float32)
        for chunk, end in zip(chunks, np.cumsum([len(chunk) for chunk in chunks])):
            scaled = np.round((self._rows(chunk) - low) * (_RESOLUTION / span)) / _RESOLUTION
            self.places[end - len(chunk) : end] = scaled @ projection
        # Of equal samples, the one with the lowest number stands for all.
        firsts: dict[int, int] = {}
        for position in np.argsort(self.members).tolist():
            firsts.setdefault(hash(self.places[position].tobytes()), position)
        if len(firsts) < 2:
            raise DataError("An audit looks between samples. Give at least two different ones.")
        distinct = list(firsts.values())
        self.members, self.places = self.members[distinct], self.places[distinct]
        self.order = random.permutation(len(self.members))

    def _rows(self, numbers: np.ndarray) -> np.ndarray:
        return np.asarray(self.rows[numbers], np.float64)

    def points(self, positions: np.ndarray) -> np.ndarray:
        """The network's inputs at some members, along a new last axis."""
        return self._rows(self.members[positions.ravel()]).reshape(*positions.shape, -1)

    def moves(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        return self.places[ends].astype(np.float64) - self.places[starts]

    def distances(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        return np.linalg.norm(self.moves(starts, ends), axis=-1)

    def of(self, anchors: np.ndarray) -> np.ndarray:
        """A row of neighbours for each anchor, nearest first. A short row is filled with -1."""
        step = batch_length(max(len(self.places), _NEAREST * max(_NEAREST, self.places.shape[1])))
        parts = (anchors[start : start + step] for start in range(0, len(anchors), step))
        return np.vstack([self._unblocked(part, self._nearest(part)) for part in parts])

    def longest(self, anchors: np.ndarray, count: int) -> np.ndarray:
        """Each anchor's farthest neighbours, since a near-duplicate may share its spike.

        The farthest of all stands in for any that is missing or much nearer.
        """
        near = self.of(anchors)
        lengths = np.where(near < 0, 0, self.distances(anchors[:, None], near))
        last = (near >= 0).sum(1, keepdims=True) - 1
        columns = (last - np.arange(count)).clip(min=0)
        lengths = np.take_along_axis(lengths, columns, 1)
        columns = np.where(lengths < _MUCH_NEARER * lengths[:, :1], last, columns)
        return np.take_along_axis(near, columns, 1)

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.places)

    @cached_property
    def _centred(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The places about their mean, where products round least, and their squared lengths."""
        places = torch.from_numpy(self.places - self.places.mean(0))
        return places, torch.einsum("ij,ij->i", places, places)

    def _nearest(self, anchors: np.ndarray) -> np.ndarray:
        count = min(len(self.places), _NEAREST)
        if self.places.shape[1] <= _TREE_AXES:
            return np.sort(self._tree.query(self.places[anchors], count)[1])
        places, squares = self._centred
        ranks = torch.addmm(squares, places[anchors], places.T, alpha=-2)
        return np.sort(ranks.topk(count, largest=False, sorted=False).indices.numpy())

    def _unblocked(self, anchors: np.ndarray, near: np.ndarray) -> np.ndarray:
        """The nearest samples, except where another lies well inside the ball across the chord."""
        moves = self.places[near] - self.places[anchors, None]
        squares = np.einsum("bik,bik->bi", moves, moves).astype(np.float64)
        squares[near == anchors[:, None]] = np.inf
        # Distances that differ only by rounding, as on a grid, are ordered by position.
        ranks = np.round(np.log(squares / squares.min(1, keepdims=True)), 2)
        count = min(near.shape[1] - 1, _NEAREST if self.varying == 1 else _CANDIDATES)
        kept = np.arange(len(near))[:, None], np.argsort(ranks, kind="stable")[:, :count]
        near, moves, squares = near[kept], moves[kept], squares[kept]
        is_blocked = (moves @ moves.transpose(0, 2, 1) > 1.3 * squares[:, None]).any(2)
        first = np.argsort(is_blocked, kind="stable")[:, :_NEIGHBOURS]
        return np.take_along_axis(np.where(is_blocked, -1, near), first, 1)


def _read(
    rows: Rows, random: np.random.Generator, budget: Budget
) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    """The numbers of the samples read, in chunks, and each input's least value and range."""
    affordable = budget.operations_left / (_WORK_A_SAMPLE + _WORK_A_VALUE * rows.shape[1])
    most = int(
        np.clip(affordable, _FEWEST_READ, STORED_VALUES // np.clip(rows.shape[1], 16, _AXES))
    )
    step = max(8, batch_length(max(16, rows.shape[1]), CACHE_VALUES))
    numbers, chunks = random.permutation(len(rows))[:most], []
    low, high = np.full(rows.shape[1], np.inf), np.full(rows.shape[1], -np.inf)
    for start in range(0, len(numbers), step):
        chunks.append(np.sort(numbers[start : start + step]))
        values = rows[chunks[-1]]
        if not np.isfinite(values).all():
            faulty = chunks[-1][np.isfinite(values).all(1).argmin()]
            finite_rows(rows[faulty : faulty + 1], faulty)  # It raises, and names the sample.
        low, high = np.minimum(low, values.min(0)), np.maximum(high, values.max(0))
        if not budget.seconds_left:
            break
    # A range that is only rounding, as of a constant input after a rotation, counts as none.
    varies = high - low > 1e-12 * np.maximum(np.abs(low), np.abs(high))
    return chunks, low, np.where(varies, high - low, np.inf)


def _projection(inputs: int) -> sparse.csr_array:
    """The identity, or for many inputs a sum of each into one axis with a random weight near ±1.

    The weights differ, so that no two samples with whole-number inputs fall on one place.
    """
    random, numbers = np.random.default_rng(0), np.arange(inputs)
    if inputs <= _AXES:
        return sparse.eye_array(inputs, format="csr")
    weights = random.uniform(0.9, 1.1, inputs) * random.choice([-1, 1], inputs)
    return sparse.csr_array((weights, (numbers, random.permutation(inputs) % _AXES)))
