"""Measuring slopes within a domain: only the changes that stay inside it count."""

import math

import numpy as np
import scipy

from unrectify.domains.domain import AxisDomain, Domain
from unrectify.numerics.rounding import gamma
from unrectify.support.errors import UnrectifyError

# LAPACK's QR and singular values are backward stable, to a small multiple of the number of entries
# times the unit roundoff. This is the multiple that is allowed for.
DECOMPOSITION_ROUNDINGS = 8


def checked_norm(norm: float) -> float:
    if norm not in (2, math.inf):
        raise UnrectifyError(f"The norm is {norm!r}. Use 2 or math.inf.")
    return norm


def longest_change(size: int, norm: float) -> float:
    """The largest ℓ2 length of a change of norm 1 in so many values."""
    return 1.0 if norm == 2 else math.sqrt(size) * (1 + gamma(1))


class Metric:
    """Norms of matrices that act on a domain's coordinates, or on all inputs if there is none."""

    def __init__(self, domain: Domain | None, norm: float) -> None:
        self.domain, self.norm = domain, norm
        # Changes of the coordinates: orthonormal ones for ℓ2, the unit ball's corners for ℓ∞.
        self.changes: np.ndarray | None = None
        self.condition = 1.0  # By how much ``changes`` magnifies rounding.
        if domain is not None and not isinstance(domain, AxisDomain):
            directions = domain.directions
            self.condition = float(np.linalg.cond(directions / np.abs(directions).max(1)[:, None]))
            triangle = np.linalg.qr(directions.T, mode="r")
            self.changes = np.linalg.inv(triangle).T
            if norm != 2:
                self.changes = _ball_corners(self.changes @ directions) @ self.changes

    @property
    def margin(self) -> float:
        """The share by which the rounding of ``changes`` can lower a norm."""
        if self.domain is None or self.changes is None:
            return 0.0
        terms = self.domain.origin.size * self.domain.dimension
        return gamma(DECOMPOSITION_ROUNDINGS * terms) * self.condition

    def on_coordinates(self, middle: np.ndarray, radius: np.ndarray) -> tuple[np.ndarray, ...]:
        """An interval of matrices that act on inputs, restated on the domain's coordinates."""
        if self.domain is None:
            return middle, radius
        if isinstance(self.domain, AxisDomain):  # Its directions may not fit in memory.
            return middle[:, self.domain.axes], radius[:, self.domain.axes]
        directions = self.domain.directions.T
        radius = radius + gamma(len(directions)) * (np.abs(middle) + radius)
        return middle @ directions, radius @ np.abs(directions)

    def norms(self, matrices: np.ndarray) -> np.ndarray:
        """The operator norm of each matrix in a batch; infinite where one has overflowed."""
        is_finite = np.isfinite(matrices).all((1, 2))
        if not is_finite.all():
            return np.where(is_finite, self.norms(np.nan_to_num(matrices, True, 0, 0, 0)), math.inf)
        if self.changes is not None:
            matrices = matrices @ self.changes.T
        if self.norm != 2:
            sizes = np.abs(matrices)
            return (sizes.sum(-1) if self.changes is None else sizes.max(-1)).max(-1)
        if min(matrices.shape[-2:]) == 1:
            return self.length(matrices.reshape(len(matrices), -1))
        return np.linalg.norm(matrices, 2, axis=(-2, -1))

    def proven_norms(self, middles: np.ndarray, radii: np.ndarray) -> np.ndarray:
        """For each interval of matrices in a batch, a proven bound on the norms of all in it."""
        if self.changes is None:
            bounds = np.minimum(
                self.norms(middles) + self.norms(radii), self.norms(np.abs(middles) + radii)
            )
        else:
            strays = (radii @ np.abs(self.changes).T).reshape(len(radii), -1)
            bounds = self.norms(middles) + np.hypot.reduce(strays, axis=1)
        terms = middles[0].size + (self.domain.origin.size if self.domain else 0)
        margin = gamma(DECOMPOSITION_ROUNDINGS * terms) * self.condition
        return np.nan_to_num(bounds, False, math.inf, math.inf) * (1 + margin)

    def steepest(self, matrix: np.ndarray) -> np.ndarray:
        """The change of the coordinates, of norm 1, that a matrix magnifies most."""
        matrix = np.nan_to_num(matrix, posinf=1, neginf=-1)
        if self.changes is not None:
            matrix = matrix @ self.changes.T
        if self.norm == 2:
            best = np.linalg.svd(matrix, full_matrices=False)[2][0]
            return best if self.changes is None else best @ self.changes
        if self.changes is not None:
            return self.changes[np.abs(matrix).max(0).argmax()]
        return np.where(matrix[np.abs(matrix).sum(1).argmax()] < 0, -1.0, 1.0)

    def length(self, vectors: np.ndarray) -> np.ndarray:
        sizes = np.abs(vectors)
        return sizes.max(-1) if self.norm == math.inf else np.hypot.reduce(sizes, axis=-1)


def _ball_corners(directions: np.ndarray) -> np.ndarray:
    """The corners of the set of c with ‖c @ directions‖∞ <= 1: the facets of its polar."""
    if len(directions) == 1:
        return 1 / np.abs(directions).max(1, keepdims=True)
    facets = scipy.spatial.ConvexHull(np.vstack([directions.T, -directions.T])).equations
    return facets[:, :-1] / -facets[:, -1:]
