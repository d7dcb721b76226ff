"""A plane to draw, inside a domain that has more than two dimensions."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from unrectify.domains.domain import AxisDomain, Box, Domain, Polytope, Slice
from unrectify.graph.network import Network
from unrectify.graph.scores import scores_of
from unrectify.regions.piece import piece_at
from unrectify.support.errors import DomainError
from unrectify.views.frames import axis_names

_OUTPUTS = 4  # The gradients of so many outputs choose the axes.


class CrossSection(NamedTuple):
    """Of a polytope, the ``plane`` is a box around the ``polygon`` in which it is cut."""

    plane: Domain
    words: str
    polygon: Polytope | None = None


def cross_section(
    net: Network, domain: Domain, where: str, counterexample: np.ndarray | None, probes: int
) -> CrossSection:
    """The plane through the ``counterexample``, or else the centre, along the strongest two axes.

    They are those along which the outputs move most, to judge by the slopes at so many ``probes``.
    ``where`` has words for the domain.
    """
    anchor = domain.inner_point if counterexample is None else counterexample
    axes = np.sort(np.argsort(-_moves(net, domain, anchor, probes), kind="stable")[:2])
    first, second = np.array(axis_names(net, domain))[axes]
    words = f"the cross-section of {where} along {first} and {second}"
    if counterexample is not None:
        with suppress(DomainError):  # At a corner of a polytope, the cut may have no area.
            return _cut(domain, counterexample, axes, f"{words} through the counterexample")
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


def _cut(domain: Domain, anchor: np.ndarray, axes: np.ndarray, words: str) -> CrossSection:
    fixed = domain.coordinates(anchor).clip(domain.low, domain.high)
    low, high, polygon = fixed.copy(), fixed.copy(), None
    low[axes], high[axes], fixed[axes] = domain.low[axes], domain.high[axes], 0
    if isinstance(domain, Slice):
        origin = domain.points(fixed).reshape(domain.layout)
        return CrossSection(Slice(origin, *domain.directions[axes]), words)
    if isinstance(domain, Polytope):
        is_cutting = domain.A[:, axes].any(1)
        polygon = Polytope(domain.A[is_cutting][:, axes], (domain.b - domain.A @ fixed)[is_cutting])
        low[axes], high[axes] = polygon.low, polygon.high
        polygon = polygon if len(polygon.first_cell.cuts) else None
    plane = Box(domain.points(low).reshape(domain.layout), domain.points(high))
    return CrossSection(plane, f"a box around {words}" if polygon else words, polygon)
