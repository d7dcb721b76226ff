"""Where each class is on top, and where outputs meet a linear condition."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from unrectify.graph.conditions import Clause
from unrectify.regions.cells import Cells


@dataclass(frozen=True, eq=False)
class Pieces:
    """Convex parts of a batch's cells: ``owners`` are the cells, and ``labels`` the classes."""

    cells: Cells
    owners: np.ndarray
    labels: np.ndarray


def class_scores(maps: np.ndarray) -> np.ndarray:
    """One form for each class. A single output has two: class 1 is where it is positive."""
    return maps if maps.shape[1] > 1 else np.concatenate([np.zeros_like(maps), maps], axis=1)


def values_at(forms: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Each cell's forms at that cell's point."""
    return np.einsum("nod,nd->no", forms[..., :-1], points) + forms[..., -1]


def _cut(
    cells: Cells, forms: np.ndarray, tolerance: float, strict: np.ndarray | bool
) -> tuple[Cells, np.ndarray]:
    """Each cell's part where its form is at least zero, or above it, and which cells have one."""
    least, most = (bound[:, 0] for bound in cells.extremes(forms[:, None]))
    survive = np.flatnonzero((most > tolerance) | ((least >= -tolerance) & ~np.asarray(strict)))
    return cells.clipped(forms[survive], np.array(tolerance), survive), survive


def class_pieces(cells: Cells, maps: np.ndarray, tolerance: float) -> Pieces:
    """Split cells by top class. Among tied classes the first wins."""
    scores, numbers = class_scores(maps), np.arange(len(cells))
    leaders = values_at(scores, cells.centres).argmax(1)
    least, most = cells.extremes(scores - scores[numbers, leaders][:, None])
    tied = (least >= -tolerance) & (most <= tolerance)
    contends = most > tolerance
    contends[numbers, tied.argmax(1)] = True
    owners, labels = np.nonzero(contends)
    firsts, counts = np.searchsorted(owners, numbers), contends.sum(1)
    contenders, pieces = labels, cells.picked(owners)
    for turn in range(counts.max(initial=0) if counts.max(initial=0) > 1 else 0):
        rivals = contenders[firsts[owners] + np.minimum(turn, counts[owners] - 1)]
        lead = scores[owners, labels] - scores[owners, rivals]
        pieces, survive = _cut(pieces, lead, tolerance, rivals < labels)
        owners, labels = owners[survive], labels[survive]
    return Pieces(pieces, owners, labels)


def tied_facets(
    pieces: Pieces, maps: np.ndarray, tolerance: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The facets on which a piece's class ties with another: their classes, centres and ends."""
    cells, scores = pieces.cells, class_scores(maps)[pieces.owners]
    least, _ = cells.extremes(scores[np.arange(len(scores)), pieces.labels][:, None] - scores)
    (near,) = np.nonzero((least <= 4 * tolerance).sum(1) > 1)
    owners, ends = cells.picked(near).sides()
    owners, centres = near[owners], ends.mean(1)
    values = values_at(scores[owners], centres)
    keep = (values >= values.max(1, keepdims=True, initial=-np.inf) - 4 * tolerance).sum(1) > 1
    return pieces.labels[owners][keep], centres[keep], ends[keep]


def facets_between_classes(labels: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Each tied facet is listed from both sides. Keep one of those whose classes differ."""
    if len(labels) < 2:
        return np.zeros(len(labels), dtype=bool)
    _, pairs = KDTree(centres).query(centres, k=2)
    partner = np.where(pairs[:, 0] == np.arange(len(labels)), pairs[:, 1], pairs[:, 0])
    return labels < labels[partner]


def clause_forms(clause: Clause, maps: np.ndarray) -> np.ndarray:
    forms = np.einsum("ko,nod->nkd", clause.matrix, maps)
    forms[..., -1] += clause.offset
    return forms


def parts_meeting(
    cells: Cells, maps: np.ndarray, clauses: Sequence[Clause], tolerance: float
) -> list[Cells]:
    """Disjoint full-dimensional parts of the cells, on which some clause holds."""
    found, pending = [], [(cells, np.arange(len(cells)))]
    for clause in clauses:
        forms, outside = clause_forms(clause, maps), []
        slack = tolerance * np.abs(clause.matrix).sum(1)
        for inside, owners in pending:
            # Cells that one row excludes are left whole, or later clauses would meet fragments.
            missed = (inside.extremes(forms[owners])[1] < -slack).any(1)
            outside.append((inside.picked(np.flatnonzero(missed)), owners[missed]))
            inside, owners = inside.picked(np.flatnonzero(~missed)), owners[~missed]
            for row, strict in enumerate(clause.strict):
                rest, survive = _cut(inside, -forms[owners, row], slack[row], not strict)
                outside.append((rest, owners[survive]))
                inside, survive = _cut(inside, forms[owners, row], slack[row], strict)
                owners = owners[survive]
            found.append(inside)
        pending = [(part, owners) for part, owners in outside if len(owners)]
    return [part for part in found if len(part)]
