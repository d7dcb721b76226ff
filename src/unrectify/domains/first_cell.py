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

    @classmethod
    def cube(cls, dimension: int) -> "FirstCell":
        return cls(np.empty((0, dimension + 1)), 2.0**dimension, np.zeros(dimension))

    @property
    def share_of_cube(self) -> float:
        return self.volume / 2 ** len(self.centre)

    def is_interior(self, points: np.ndarray) -> np.ndarray:
        """Which points lie inside the cell and off its boundary."""
        return (np.abs(points) < 1).all(1) & (self._towards_cuts(points) < 1 - _ON_A_CUT)

    def sample(self, count: int, seed: int) -> np.ndarray:
        """Uniform points of the cube, each drawn towards the centre as far as the cuts require."""
        points = np.random.default_rng(seed).uniform(-1, 1, (count, len(self.centre)))
        moves = points - self.centre
        towards_sides = (moves / (np.copysign(1, moves) - self.centre)).max(1)
        factors = towards_sides / np.maximum(towards_sides, self._towards_cuts(points))
        return self.centre + factors[:, None] * moves

    def _towards_cuts(self, points: np.ndarray) -> np.ndarray:
        """How far each point has come from the centre, at 0, to the first cut in its way, at 1."""
        normals, at_centre = self.cuts[:, :-1], self.cuts @ np.append(self.centre, 1)
        return ((self.centre - points) @ normals.T / at_centre).max(1, initial=0)
