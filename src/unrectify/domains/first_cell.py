"""The cell that a search of a domain starts from."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unrectify.domains.halfspaces import Programs, flat_error
from unrectify.support.errors import DomainError
from unrectify.support.late import late

MAX_DIMENSION = 8  # Of a domain whose regions are to be found.
# A computed point of a facet may miss it by rounding, as a share of the cut's value at the centre.
_ON_A_CUT = 1e-12
_LEAST_RADIUS, _FINEST_UNIT = 1e-10, 1e-6


@dataclass(frozen=True, eq=False)
class FirstCell:
    """The part of the cube [-1, 1]^d where ``cuts @ (x, 1) >= 0``, with a point well inside it.

    Each cut should make a facet. One that does not is harmless, but forces exact arithmetic.
    """

    cuts: np.ndarray
    known_volume: float | None
    centre: np.ndarray

    @classmethod
    def of_cuts(cls, cuts: np.ndarray, inner: np.ndarray) -> "FirstCell":
        """The cell about an ``inner`` point. Leaving out redundant cuts can only enlarge it."""
        dimension, sides = len(inner), np.eye(len(inner))
        cuts = np.unique(cuts[cuts[:, -1] < np.abs(cuts[:, :-1]).sum(1)], axis=0)
        if not len(cuts):
            return cls(cuts, None, np.zeros(dimension))
        rows = np.vstack([-cuts[:, :-1], sides, -sides])
        programs = Programs(rows, np.append(cuts[:, -1], np.ones(2 * dimension)), sides.sum(0))
        centre = programs.deepened(inner, max(programs.depth(inner), _FINEST_UNIT), np.inf)
        if not programs.depth(centre) > _LEAST_RADIUS:
            raise flat_error()
        if dimension <= MAX_DIMENSION:
            cuts = cuts[programs.needed_rows(centre, len(cuts))]
        return cls(cuts, None, centre)

    @cached_property
    def volume(self) -> float:
        if self.known_volume is not None:
            return self.known_volume
        if len(self.centre) > MAX_DIMENSION:
            raise DomainError(
                f"The polytope has {len(self.centre)} dimensions, and volumes are found in at most "
                f"{MAX_DIMENSION}.",
                remedy="Verdicts and ranges need no volume.",
            )
        return self._measured()

    _measured = late("regions.geometry.cells:volume_of", "The volume, from the cell's vertices.")

    @property
    def share_of_cube(self) -> float:
        return self.volume / 2 ** len(self.centre)

    def is_interior(self, points: np.ndarray) -> np.ndarray:
        """Which points lie inside the cell and off its boundary."""
        moves = points - self.centre
        return (np.abs(points) < 1).all(1) & (self._share_to_cuts(moves) < 1 - _ON_A_CUT)

    def pulled_in(self, points: np.ndarray) -> np.ndarray:
        """Points of the cube. Those beyond a cut move towards the centre until they are inside."""
        shares = self._share_to_cuts(points - self.centre)[:, None]
        moved = self.centre + (points - self.centre) / (shares.clip(min=1) * (1 + _ON_A_CUT))
        return np.where(shares > 1, moved, points)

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
