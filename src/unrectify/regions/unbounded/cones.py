"""A cone's facets and generators, from the vertices of its part of the cube."""

from dataclasses import dataclass

import numpy as np
import scipy

from unrectify.propagation.zeros import NEARLY_TIED, TOLERANCE


@dataclass(frozen=True, eq=False)
class Cone:
    """The points (u, t) with t >= 0 where ``facets @ (u, t) >= 0``.

    It is the sum of its ``corners``, which have t > 0, its ``rays``, which have t = 0, and the
    lines on which all facets vanish. The rows of ``across`` span the u that are normal to those.
    """

    facets: np.ndarray
    corners: np.ndarray
    rays: np.ndarray
    across: np.ndarray

    @classmethod
    def of(cls, planes: np.ndarray, points: np.ndarray) -> "Cone":
        """``planes`` are the cuts on the way to the cell, each with a constant 0 and a tolerance.

        Faces are told apart by the planes that they lie on. The sides of the cube are left out, so
        a vertex that only those make lies on fewer planes than one on an edge of the cone.
        """
        size = points.shape[1]
        normals = np.vstack([np.eye(size)[-1], planes[:, :size]])
        values = points @ normals.T
        slack = np.append(0, planes[:, -1]) + TOLERANCE * np.abs(normals).sum(1)
        is_on = values <= np.minimum(slack, NEARLY_TIED * values.max(0))
        on_lines = is_on.all(1)
        edges, facets = _maximal(is_on, ~on_lines), _maximal(is_on.T, ~is_on.all(0))
        lines = np.linalg.matrix_rank(points[on_lines], 0.5) if on_lines.any() else 0
        across = np.linalg.svd(points[on_lines, :-1])[2][lines:] if lines else np.eye(size - 1)
        corners, rays = edges[~is_on[edges, 0]], edges[is_on[edges, 0]]
        if not len(corners) or (is_on[edges][:, facets].sum(1) < len(across)).any():
            # The cone is as thin as rounding, so its faces blur. No plane can be left out.
            facets = np.flatnonzero(normals[:, :-1].any(1))
            corners = corners if len(corners) else points[:, -1].argmax(0, keepdims=True)
        # The first plane, t = 0, is no facet of the region.
        return cls(normals[facets[facets > 0]], points[corners], points[rays], across)

    @property
    def volume(self) -> float:
        """That of the points u / t, for a cone with neither rays nor lines."""
        points = self.corners[:, :-1] / self.corners[:, -1:]
        if points.shape[1] == 1:
            return float(np.ptp(points))
        if len(points) <= points.shape[1]:  # It is as thin as rounding.
            return 0.0
        # Qhull takes a thin region for a flat one, so it is given a round image of it.
        rounded, widths, _ = np.linalg.svd(points - points.mean(0), full_matrices=False)
        return float(scipy.spatial.ConvexHull(rounded).volume * widths.prod())


def _maximal(sets: np.ndarray, is_candidate: np.ndarray) -> np.ndarray:
    """The candidate rows that no other contains. Of equal ones, the first counts."""
    (numbers,) = np.nonzero(is_candidate)
    members = sets[numbers].astype(np.float32)
    is_within = members @ members.T == members.sum(1, keepdims=True)
    return numbers[~(is_within & (~is_within.T | np.tri(len(numbers), k=-1, dtype=bool))).any(1)]
