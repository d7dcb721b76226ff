"""What a partition must pass before it is called exact."""

from dataclasses import dataclass

import numpy as np

from unrectify.domains.domain import Domain
from unrectify.graph.network import Network
from unrectify.regions.fold.tolerances import VISIBLE, negligible_error
from unrectify.regions.geometry.classes import values_at
from unrectify.regions.geometry.tree import CutTree
from unrectify.support.errors import InconsistencyError, PrecisionError

_POINTS = 256
_OF_TERMS = 1e-8  # The share of a sum's terms that still counts as its rounding.
# The forward passes of the check take this many multiply-adds, or else there are only a few.
_FORWARD_WORK, _FEWEST_FORWARD = 1e7, 4
# A map may differ from the forward pass by both of their errors, which sampled sizes only estimate.
TOLERANCES_APART, _SHARE_APART = 16, 1e-9


@dataclass(frozen=True, eq=False)
class Resolution:
    """For each output on some cells: its tolerance, the terms of its last sum, and its range.

    ``swamped`` is the first node whose tolerance was a visible share of its values, if any was.
    """

    tolerances: np.ndarray
    terms: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    swamped: int | None

    @property
    def is_blurred(self) -> np.ndarray:
        """Whether a tolerance is a visible share of the range, and not just one sum's rounding.

        A constant has no range, and neither has the difference of two equal networks.
        """
        with np.errstate(invalid="ignore"):
            allowed = np.maximum(VISIBLE * (self.upper - self.lower), _OF_TERMS * self.terms)
        return ~(self.tolerances <= allowed) | np.isinf(allowed)

    def merged(self, other: "Resolution") -> "Resolution":
        return Resolution(
            np.maximum(self.tolerances, other.tolerances),
            np.maximum(self.terms, other.terms),
            np.minimum(self.lower, other.lower),
            np.maximum(self.upper, other.upper),
            min(filter(None, (self.swamped, other.swamped)), default=None),
        )


class PartitionCheck:
    """Takes the parts of a partition as they are found, and refuses a whole that is not sound.

    Random points must each lie in a region, whose map must equal the forward pass there. No
    output's tolerance may be a visible share of its range.
    """

    def __init__(self, net: Network, domain: Domain) -> None:
        self.net, self.domain = net, domain
        self.points = domain.first_cell.sample(_POINTS, seed=0)
        self.is_located = np.zeros(_POINTS, bool)
        compared = int(np.clip(_FORWARD_WORK / net.cost, _FEWEST_FORWARD, _POINTS))
        self.mapped = np.zeros((compared, net.output_size))
        self.resolution: Resolution | None = None
        self.has_maps = False

    def add(self, resolution: Resolution, tree: CutTree | None) -> None:
        if resolution is not self.resolution:  # Jobs that share a fold share its resolution.
            self.resolution = resolution.merged(self.resolution) if self.resolution else resolution
        if tree is not None:
            (waiting,) = np.nonzero(~self.is_located)
            regions = tree.locate(self.points[waiting])
            own, regions = waiting[regions >= 0], regions[regions >= 0]
            self.is_located[own], self.has_maps = True, True
            count = np.searchsorted(own, len(self.mapped))
            own, maps = own[:count], tree.maps[regions[:count]]
            self.mapped[own] = values_at(maps, self.points[own])

    def finish(self) -> None:
        assert self.resolution is not None
        tolerances, swamped = self.resolution.tolerances, self.resolution.swamped
        lower, upper = self.resolution.lower, self.resolution.upper
        node = self.net.nodes[swamped or -1].name
        # A unit that may be on by its bounds, but never is, has no size apart from its neighbours'.
        beside = np.where((lower == 0) & (upper == 0), _OF_TERMS * np.abs([lower, upper]).max(), 0)
        only_cancels = tolerances <= np.maximum(negligible_error(self.domain), beside)
        only_cancels &= swamped is None
        for output in np.flatnonzero(self.resolution.is_blurred & ~only_cancels)[:1]:
            raise unresolved(
                node,
                f"Rounding may move output {output} by {tolerances[output]:.2g}, and its values "
                f"span only {upper[output] - lower[output]:.2g}",
            )
        if not self.has_maps:
            return
        if not self.is_located.all():
            raise InconsistencyError("The regions that were found leave a part of the domain out")
        expected = self.net(self.domain.inputs_at(self.points[: len(self.mapped)]))
        sizes = np.abs([lower, upper, *expected]).max(0)
        gaps = np.abs(self.mapped - expected).max(0)
        allowed = TOLERANCES_APART * tolerances + _SHARE_APART * sizes
        for output in np.flatnonzero(~(gaps <= allowed) | np.isinf(sizes))[:1]:
            raise unresolved(node, f"A region's map misses output {output} by {gaps[output]:.2g}")


def unresolved(node: str, evidence: str) -> PrecisionError:
    return PrecisionError(
        f"float64 cannot resolve this network on this domain, from the node {node!r} on. "
        f"{evidence}.",
        remedy="Study the subgraph before that node, or choose another domain.",
    )
