"""The chords that an audit walks: from each sample to its neighbours, and into the gaps."""

from dataclasses import dataclass

import numpy as np
import torch

from unrectify.graph.arrays import Rows, finite_rows
from unrectify.support.errors import DataError
from unrectify.support.sizes import STORED_VALUES, batch_length

_CANDIDATES, _NEIGHBOURS = 24, 8
_RESOLUTION = 2.0**22  # Scaled inputs are rounded to this grid, which float32 holds exactly.


@dataclass(frozen=True, eq=False)
class Chord:
    """From the sample ``start`` to the sample ``ends[0]``, or to the midpoint of two ``ends``.

    ``across`` holds steps to other neighbours, which measure curvature off the chord's line.
    """

    start: int
    ends: tuple[int, ...]
    a: np.ndarray
    b: np.ndarray
    across: np.ndarray

    def at(self, t: np.ndarray) -> np.ndarray:
        return (1 - t[..., None]) * self.a + t[..., None] * self.b


class Neighbourhoods:
    """Neighbours are found with each input scaled to its range, so that units do not matter."""

    def __init__(self, rows: Rows, seed: int) -> None:
        self.rows = rows
        random = np.random.default_rng(seed)
        most = max(2, 2 * STORED_VALUES // rows.shape[1])  # They are kept in float32.
        self.members = np.sort(random.permutation(len(rows))[:most])
        step = batch_length(rows.shape[1])
        low, high = np.inf, -np.inf
        for start in range(0, len(rows), step):
            chunk = finite_rows(rows[start : start + step], start)
            low, high = np.minimum(low, chunk.min(0)), np.maximum(high, chunk.max(0))
        # A range that is only rounding, as of a constant input after a rotation, counts as none.
        varies = high - low > 1e-12 * np.maximum(np.abs(low), np.abs(high))
        span = np.where(varies, high - low, np.inf)
        self.places = np.empty((len(self.members), rows.shape[1]), np.float32)
        for start in range(0, len(self.members), step):
            scaled = (finite_rows(rows[self.members[start : start + step]]) - low) / span
            self.places[start : start + step] = np.round(scaled * _RESOLUTION) / _RESOLUTION
        firsts: dict[int, int] = {}
        for position, place in enumerate(self.places):
            firsts.setdefault(hash(place.tobytes()), position)
        if len(firsts) < 2:
            raise DataError("An audit looks between samples. Give at least two different ones.")
        if len(firsts) < len(self.places):
            distinct = list(firsts.values())
            self.members, self.places = self.members[distinct], self.places[distinct]
        self.order = random.permutation(len(self.members))
        self._seen: set[frozenset[int]] = set()

    def chords_from(self, anchors: np.ndarray) -> list[Chord]:
        """The chords of some samples, given by position, that no earlier call returned."""
        places = torch.from_numpy(self.places)
        mode = "donot_use_mm_for_euclid_dist" if places.shape[1] <= 32 else "use_mm_for_euclid_dist"
        distances = torch.cdist(places[anchors], places, compute_mode=mode)
        nearest = distances.topk(min(len(places), 4 * _CANDIDATES), largest=False).indices.numpy()
        return [c for i, near in zip(anchors, nearest) for c in self._chords(i, np.sort(near))]

    def _neighbours(self, anchor: int, near: np.ndarray) -> np.ndarray:
        """The nearest samples, except where another lies well inside the ball across the chord."""
        near = near[near != anchor]
        moves = self.places[near].astype(np.float64) - self.places[anchor]
        squares = np.einsum("ij,ij->i", moves, moves)
        order = np.argsort(np.round(np.log(squares / squares.min()), 2), kind="stable")
        order = order if moves.shape[1] == 1 else order[:_CANDIDATES]
        near, moves, squares = near[order], moves[order], squares[order]
        is_blocked = (np.einsum("ik,jk->ij", moves, moves) > 1.3 * squares).any(1)
        return near[~is_blocked][:_NEIGHBOURS]

    def _chords(self, anchor: int, near: np.ndarray) -> list[Chord]:
        found = self._neighbours(anchor, near)
        start, ends = int(self.members[anchor]), self.members[found].tolist()
        a, *others = finite_rows(self.rows[[start, *ends]])
        steps = np.array(others) - a
        across = steps[np.unique([0, len(steps) // 2, max(0, len(steps) - 2), len(steps) - 1])]
        chords = [
            Chord(start, (end,), a, b, across)
            for end, b in zip(ends, others)
            if frozenset((start, end)) not in self._seen
        ]
        self._seen.update(frozenset((start, end)) for end in ends)
        moves = self.places[found] - self.places[anchor]
        sideways = np.flatnonzero(moves[1:] @ moves[0] > -0.1 * (moves[0] @ moves[0])) + 1
        for other in sideways[:1]:  # Across the middle of a triangle of samples.
            midpoint = (others[0] + others[other]) / 2
            chords.append(Chord(start, (ends[0], ends[other]), a, midpoint, across))
        return chords
