"""Which line or plane the report draws."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from unrectify.domains.domain import AxisDomain, Box, Domain, Polytope, Slice
from unrectify.graph.network import Network
from unrectify.graph.scores import scores_of
from unrectify.regions.piece import piece_at
from unrectify.support.errors import DomainError
from unrectify.views.frames import axis_names
from unrectify.views.page.slice_frame import lies_in
from unrectify.workflows.default_domain import default_domain
from unrectify.workflows.report.draft import ReportDraft

# The gradients of so many outputs, at so many points, choose the axes of a cross-section.
_OUTPUTS, _PROBES = 4, 16
_PASSES_A_PROBE = 10


class Subject(NamedTuple):
    """A line or a plane, words for it, and the numbers of the samples that span it.

    Where it is a box around a ``polytope``, that is given in the box's coordinates.
    """

    domain: Domain
    where: str
    spanning: Sequence[int] = ()
    polytope: Domain | None = None


def subject_of(draft: ReportDraft) -> Subject:
    domain, where, spanning = draft.domain, draft.where, draft.spanning
    if domain is None:
        domain, numbers, where = default_domain(draft.net, draft.rows, draft.labels, draft.seed)
        return Subject(domain, where, numbers.tolist())
    if domain.dimension > 2:
        return _cross_section(draft, domain, where)._replace(spanning=spanning)
    if isinstance(domain, Slice) and len(spanning) == 3:
        where = "the plane through the samples {}, {} and {}".format(*spanning)
    return Subject(domain, where, spanning)


def _holds(domain: Domain, x: np.ndarray | None) -> bool:
    if isinstance(domain, Polytope) and x is not None:
        return bool(domain.contains(x))
    return x is not None and lies_in(domain, x)


def _cross_section(draft: ReportDraft, domain: Domain, where: str) -> Subject:
    """The plane through the counterexample, or else the centre, along the strongest two axes."""
    x = draft.counterexample if _holds(domain, draft.counterexample) else None
    probes = draft.affordable("probes", _PROBES * _PASSES_A_PROBE) // _PASSES_A_PROBE
    moves = _moves(draft.net, domain, domain.inner_point if x is None else x, max(1, probes))
    axes = np.sort(np.argsort(-moves, kind="stable")[:2])
    first, second = np.array(axis_names(draft.net, domain))[axes]
    words = f"the cross-section of {where} along {first} and {second}"
    if x is not None:
        with suppress(DomainError):  # At a corner of a polytope, the cut may have no area.
            return _cut(domain, x, axes, f"{words} through the counterexample")
    return _cut(domain, domain.inner_point, axes, f"{words} through its centre")


def _moves(net: Network, domain: Domain, anchor: np.ndarray, probes: int) -> np.ndarray:
    """For each coordinate, a measure of how far the outputs move along the domain's side."""
    scores = scores_of(net)
    outputs = np.argsort(-np.abs(scores(anchor[None])[0]), kind="stable")[:_OUTPUTS]
    moves = np.zeros(domain.dimension)
    for x in [anchor, *domain.inputs_at(domain.first_cell.sample(probes - 1, seed=0))]:
        matrix = piece_at(scores, x, outputs.tolist()).matrix
        is_by_axes = isinstance(domain, AxisDomain)
        slopes = domain.coordinates(matrix) if is_by_axes else matrix @ domain.directions.T
        moves += np.nan_to_num(np.abs(slopes), posinf=0).sum(0) * domain.half
    return moves


def _cut(domain: Domain, anchor: np.ndarray, axes: np.ndarray, words: str) -> Subject:
    fixed = domain.coordinates(anchor).clip(domain.low, domain.high)
    low, high, polygon = fixed.copy(), fixed.copy(), None
    low[axes], high[axes], fixed[axes] = domain.low[axes], domain.high[axes], 0
    if isinstance(domain, Slice):
        origin = domain.points(fixed).reshape(domain.layout)
        return Subject(Slice(origin, *domain.directions[axes]), words)
    if isinstance(domain, Polytope):
        is_cutting = domain.A[:, axes].any(1)
        polygon = Polytope(domain.A[is_cutting][:, axes], (domain.b - domain.A @ fixed)[is_cutting])
        low[axes], high[axes] = polygon.low, polygon.high
        polygon = polygon if len(polygon.first_cell.cuts) else None
    plane = Box(domain.points(low).reshape(domain.layout), domain.points(high))
    return Subject(plane, f"a box around {words}" if polygon else words, polytope=polygon)
