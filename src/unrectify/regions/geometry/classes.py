"""Where in each cell each class has the leading score."""

from dataclasses import dataclass

import numpy as np

from unrectify.domains.first_cell import FirstCell
from unrectify.graph.decisions.decision import Decision
from unrectify.propagation.zeros import NEARLY_EQUAL, NEARLY_TIED, TOLERANCE
from unrectify.regions.geometry.cells import Cells, exactly_if_needed

# A facet lies on a tie if the scores agree on it to within so many tolerances.
_TIE_TOLERANCES = 64
_GENERIC_DIRECTION = np.array([np.cos(1), np.sin(1)])
_NEARBY = (1, -1, 2, -2, 3, -3, 4, -4)


@dataclass(frozen=True, eq=False)
class Pieces:
    """Convex parts of a batch's cells: ``owners`` are the cells, and ``labels`` the classes."""

    cells: Cells
    owners: np.ndarray
    labels: np.ndarray


@dataclass(frozen=True, eq=False)
class Scores:
    """For each cell an affine form and a tolerance for each class, in the order that wins ties."""

    forms: np.ndarray
    tolerances: np.ndarray
    classes: np.ndarray

    @classmethod
    def of(cls, decision: Decision, maps: np.ndarray, tolerances: np.ndarray) -> "Scores":
        order = decision.precedence
        own = tolerances[:, decision.score_outputs]
        if decision.threshold is not None:
            own[:, 0] = 0
        return cls(decision.score_forms(maps)[:, order], own[:, order], order)

    def against_leaders(self, cells: Cells) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The range of each score less the one that leads at the centre, and its tolerance."""
        numbers, leaders = np.arange(len(cells)), values_at(self.forms, cells.centres).argmax(1)
        least, most = cells.extremes(self.forms - self.forms[numbers, leaders][:, None])
        return least, most, self.tolerances + self.tolerances[numbers, leaders][:, None]

    def contenders(self, cells: Cells) -> np.ndarray:
        """For each cell, which scores may lead on a part of it. One at least does."""
        least, most, tolerances = self.against_leaders(cells)
        contends, is_tied = most > tolerances, (least >= -tolerances) & (most <= tolerances)
        contends[np.arange(len(cells)), is_tied.argmax(1)] = True
        return contends

    def gaps(
        self, owners: np.ndarray, ours: np.ndarray, theirs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """By how much one score leads another in each of some cells, and that lead's tolerance."""
        forms = self.forms[owners, ours] - self.forms[owners, theirs]
        return forms, self.tolerances[owners, ours] + self.tolerances[owners, theirs]


def values_at(forms: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Each cell's forms at that cell's point."""
    return np.einsum("nod,nd->no", forms[..., :-1], points) + forms[..., -1]


def contested_outputs(
    cells: Cells, maps: np.ndarray, tolerances: np.ndarray, decision: Decision
) -> np.ndarray:
    """For each cell, the outputs whose tolerances could decide its classes."""
    scores = Scores.of(decision, maps, tolerances)
    _, most, slack = scores.against_leaders(cells)
    is_near = most >= -slack
    owners, places = np.nonzero(is_near & (is_near.sum(1, keepdims=True) > 1))
    outputs, result = decision.score_outputs[scores.classes[places]], np.zeros(maps.shape[:2], bool)
    result[owners[outputs >= 0], outputs[outputs >= 0]] = True
    return result


@exactly_if_needed
def class_pieces(cells: Cells, scores: Scores, among: np.ndarray | None = None) -> Pieces:
    """Split whole regions by class: ``among`` these contenders, if they are known.

    Near ties are settled as in ``kernels/winners.py``.
    """
    contends, is_close = _settled_contenders(cells, scores, among)
    owners, places = np.nonzero(contends)
    parts = _leading_parts(cells, scores, contends, is_close, owners, places, 0)
    return Pieces(parts.cells, parts.owners, scores.classes[parts.labels])


@exactly_if_needed
def cuts_to_class(cells: Cells, scores: Scores, number: int) -> tuple[np.ndarray, np.ndarray]:
    """The regions where a class has a piece, and the cuts that leave it, each with its tolerance.

    The cuts have the shape (regions, turns, coefficients + 1). One that cuts nothing off is zero.
    """
    contends, is_close = _settled_contenders(cells, scores, None)
    place = scores.classes.tolist().index(number)
    (owners,) = np.nonzero(contends[:, place])
    cuts = np.zeros((len(cells), contends.sum(1).max(initial=0), cells.dimension + 2))
    places = np.full_like(owners, place)
    owners = _leading_parts(cells, scores, contends, is_close, owners, places, 0, cuts).owners
    return owners, cuts[owners]


def _settled_contenders(
    cells: Cells, scores: Scores, among: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The contenders that near ties leave, and which cells had such ties."""
    contends = scores.contenders(cells) if among is None else among.copy()
    is_close = _has_near_ties(cells, scores, contends)
    for last in np.flatnonzero(contends[is_close].any(0))[::-1]:
        (tried,) = np.nonzero(is_close & contends[:, last])
        places = np.full_like(tried, last)
        trial = _leading_parts(cells, scores, contends, is_close, tried, places, 1)
        contends[np.setdiff1d(tried, trial.owners), last] = False
    return contends, is_close


def _has_near_ties(cells: Cells, scores: Scores, contends: np.ndarray) -> np.ndarray:
    """Which cells have three or more contenders, of which two differ little."""
    (crowded,) = np.nonzero(contends.sum(1) > 2)
    among = contends[crowded]
    (present,) = np.nonzero(among.any(0))
    pairs = np.triu(among[:, present, None] & among[:, None, present], 1)
    owners, ours, theirs = np.nonzero(pairs)
    gaps, tolerances = scores.gaps(crowded[owners], present[ours], present[theirs])
    reach = np.abs(cells.picked(crowded[owners]).extremes(gaps[:, None])).max((0, 2))
    is_near = np.minimum(NEARLY_EQUAL * np.abs(gaps).sum(1), NEARLY_TIED * reach) < tolerances
    return np.isin(np.arange(len(cells)), crowded[owners[is_near]])


def _leading_parts(
    cells: Cells,
    scores: Scores,
    contends: np.ndarray,
    is_close: np.ndarray,
    owners: np.ndarray,
    places: np.ndarray,
    lead: int,
    cuts: np.ndarray | None = None,
) -> Pieces:
    """Where in each owner the score at its place leads the others by ``lead`` tolerances.

    If no owner is given twice, the ``cuts`` that are made can be recorded.
    """
    counts, contenders = contends.sum(1), np.nonzero(contends)[1]
    firsts, parts = counts.cumsum() - counts, cells.picked(owners)
    turns = counts[owners].max(initial=0)
    for turn in range(turns if turns > 1 else 0):
        rivals = contenders[firsts[owners] + np.minimum(turn, counts[owners] - 1)]
        gaps, tolerances = scores.gaps(owners, places, rivals)
        gaps[:, -1] -= lead * tolerances * (rivals != places)
        least = np.minimum(tolerances, TOLERANCE * np.abs(gaps).sum(1)) / 2
        tolerances = np.where(is_close[owners], least, tolerances)
        if cuts is not None:
            is_cut = parts.extremes(gaps[:, None])[0][:, 0] < -tolerances
            cuts[owners[is_cut], turn] = np.column_stack([gaps, tolerances])[is_cut]
        parts, survive = parts.where(gaps, tolerances, rivals < places)
        owners, places = owners[survive], places[survive]
    return Pieces(parts, owners, places)


def tied_facets(pieces: Pieces, scores: Scores, first: FirstCell) -> tuple[np.ndarray, np.ndarray]:
    """The inner facets on which a piece's class ties with another: their classes and ends."""
    forms, places = scores.forms[pieces.owners], np.argsort(scores.classes)[pieces.labels]
    own, tolerances = (np.arange(len(forms)), places), scores.tolerances[pieces.owners]
    leads = forms[own][:, None] - forms
    slack = _TIE_TOLERANCES * (tolerances + tolerances[own][:, None])
    (near,) = np.nonzero((pieces.cells.extremes(leads)[0] <= slack).sum(1) > 1)
    owners, ends = pieces.cells.picked(near).sides(first)
    owners, centres = near[owners], ends.mean(1)
    keep = (values_at(leads[owners], centres) <= slack[owners]).sum(1) > 1
    return pieces.labels[owners][keep], ends[keep]


def facets_between_classes(labels: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Each tied facet is listed from both sides. Keep one of those whose classes differ."""
    if len(labels) < 2:
        return np.zeros(len(labels), dtype=bool)
    # The two centres differ by rounding, so they come close together along any generic direction.
    order = np.argsort(centres @ _GENERIC_DIRECTION[: centres.shape[1]])
    partners, distances = order.copy(), np.full(len(order), np.inf)
    for shift in _NEARBY:
        others = np.roll(order, shift)
        apart = np.abs(centres[others] - centres[order]).sum(1)
        is_nearer = (apart < distances) & (others != order)
        partners[is_nearer], distances[is_nearer] = others[is_nearer], apart[is_nearer]
    return labels < labels[partners[np.argsort(order)]]
