"""How the faces of a mesh hang together: its rim, its components and its Betti numbers."""

from dataclasses import dataclass

import numpy as np
import scipy


@dataclass(frozen=True, eq=False)
class Ridges:
    """The ends of a curve's segments, or the edges of a surface's triangles.

    ``vertices`` has a row for each. Face f has the ridges ``of_faces[f]``, which are its oriented
    boundary when they are taken with the ``signs[f]``.
    """

    vertices: np.ndarray
    of_faces: np.ndarray
    signs: np.ndarray

    @classmethod
    def of(cls, faces: np.ndarray) -> "Ridges":
        count = faces.max(initial=-1) + 1
        if faces.shape[1] == 2:
            return cls(np.arange(count)[:, None], faces, np.broadcast_to([-1, 1], faces.shape))
        heads = np.roll(faces, -1, axis=1)
        codes = np.minimum(faces, heads) * count + np.maximum(faces, heads)
        edges, numbers = np.unique(codes.ravel(), return_inverse=True)
        ends = np.column_stack(np.divmod(edges, count))
        return cls(ends, numbers.reshape(faces.shape), np.sign(heads - faces))

    def __len__(self) -> int:
        return len(self.vertices)

    def is_open(self, sides: np.ndarray) -> np.ndarray:
        """At which ridges the faces round some class fail to close up, given their ``sides``."""
        width, shape = self.signs.shape[1], (len(self), sides.max(initial=0) + 1)
        behind, in_front = (
            scipy.sparse.csr_array(
                (self.signs.ravel(), (self.of_faces.ravel(), classes.repeat(width))), shape
            )
            for classes in sides.T
        )
        return abs(behind - in_front).sum(1) > 0


def components(count: int, links: np.ndarray) -> tuple[int, np.ndarray]:
    """The number of components of so many things with these pairs linked, and each thing's."""
    graph = scipy.sparse.coo_array((np.ones(len(links), bool), tuple(links.T)), (count, count))
    return scipy.sparse.csgraph.connected_components(graph, directed=False)


def betti_numbers(faces: np.ndarray, ridges: Ridges, parts: int) -> tuple[int, ...]:
    """Those of a mesh with so many components. The last of them follows from the Euler number."""
    if faces.shape[1] == 2:
        return parts, len(faces) - len(ridges) + parts
    euler, cavities = int(faces.max(initial=-1)) + 1 - len(ridges) + len(faces), _cavities(ridges)
    return parts, parts + cavities - euler, cavities


def _cavities(ridges: Ridges) -> int:
    """How many independent sets of triangles have every edge an even number of times.

    A surface in space has no torsion, so that is its second Betti number. Across an edge of two
    triangles a set holds both or neither, which leaves one unknown for each whole sheet.
    """
    edges = ridges.of_faces.ravel()
    order = np.argsort(edges, kind="stable")
    edges, triangles = edges[order], order // 3
    is_plain = np.bincount(edges)[edges] == 2
    sheets, sheet_of = components(len(ridges.of_faces), triangles[is_plain].reshape(-1, 2))
    equations: dict[int, int] = {}  # For each other edge, a bit for each sheet that counts there.
    for edge, sheet in zip(edges[~is_plain].tolist(), sheet_of[triangles[~is_plain]].tolist()):
        equations[edge] = equations.get(edge, 0) ^ (1 << sheet)
    pivots: dict[int, int] = {}  # Gaussian elimination modulo 2, by each equation's highest bit.
    for equation in set(equations.values()):
        while equation.bit_length() in pivots:
            equation ^= pivots[equation.bit_length()]
        if equation:
            pivots[equation.bit_length()] = equation
    return int(sheets) - len(pivots)


def chains(segments: np.ndarray) -> list[list[int]]:
    """Runs of oriented segments, each from an end or a junction to the next, or else a loop."""
    tails, heads = segments.T
    count = segments.max(initial=-1) + 1
    passes = (np.bincount(tails, minlength=count) == 1) & (np.bincount(heads, minlength=count) == 1)
    leaving = np.full(count, -1)
    leaving[tails] = np.arange(len(segments))
    following = np.where(passes[heads], leaving[heads], -1).tolist()
    runs, is_taken = [], [False] * len(segments)
    for segment in np.argsort(passes[tails], kind="stable").tolist():  # The loops come last.
        run = []
        while segment >= 0 and not is_taken[segment]:
            run.append(segment)
            is_taken[segment], segment = True, following[segment]
        if run:
            runs.append(run)
    return runs
