"""The cell that a search of a domain starts from."""

from dataclasses import dataclass

import numpy as np

# A computed point of a facet may miss it by rounding, as a share of the cut's value at the centre.
_ON_A_CUT = 1e-12


@dataclass(frozen=True, eq=False)
class FirstCell:
    """The part of the cube [-1, 1]^d where ``cuts @ (x, 1) >= 0``, with a point well inside it.

    Each cut should make a facet. One that does not is harmless, but forces exact arithmetic.
    """

    cuts: np.ndarray
    volume: float
    centre: np.ndarray

    @property
    def share_of_cube(self) -> float:
        return self.volume / 2 ** len(self.centre)

    def is_interior(self, points: np.ndarray) -> np.ndarray:
        """Which points lie inside the cell and off its boundary."""
        moves = points - self.centre
        return (np.abs(points) < 1).all(1) & (self._share_to_cuts(moves) < 1 - _ON_A_CUT)

    def sample(self, count: int, seed: int) -> np.ndarray:
        """Random points: uniform ones of the cube, mapped along rays from the centre."""
        moves = np.random.default_rng(seed).uniform(-1, 1, (count, len(self.centre)))
        if not moves.size:
            return moves
        to_sides = (moves / (np.copysign(1, moves) - self.centre)).max(1)
        factors = np.abs(moves).max(1) / np.maximum(to_sides, self._share_to_cuts(moves))
        return self.centre + factors[:, None] * moves

    def _share_to_cuts(self, moves: np.ndarray) -> np.ndarray:
        """What share of the way from the centre to the first cut ahead each move covers."""
        at_centre = self.cuts @ np.append(self.centre, 1)
        return (-moves @ self.cuts[:, :-1].T / at_centre).max(1, initial=0)
