"""A sampled view of a domain, for where the regions are curved or too many."""

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from unrectify.domains.domain import Domain
from unrectify.graph.decisions.decision import Decision
from unrectify.graph.network import Network
from unrectify.graph.scores import deciding_part, scores_of
from unrectify.graph.structure import is_piecewise_linear
from unrectify.regions.enumeration.scheduling import Resources
from unrectify.regions.estimation.sizing import Sizer
from unrectify.regions.partition import Partition
from unrectify.regions.partitioning import try_partition
from unrectify.support.budget import Budget, BudgetSpentError
from unrectify.support.errors import DomainError
from unrectify.support.sizes import STORED_VALUES
from unrectify.support.summary import Presentable, Status, Summary

# The trial and the grid are shares of the whole. An inset's is of what is left when it is tried.
_SHARES = {"trial": 0.04, "grid": 0.8, "grid beside an inset": 0.32, "inset": 0.7}
_STOPS = {1: 2049, 2: 257}  # The most along each axis, by dimension.
_INSET_TRIES = 3
_INSET_COST = 400  # An inset takes about as long as evaluating this many points.


@dataclass(frozen=True, eq=False)
class SampledView(Presentable):
    """The outputs on an even grid, as (*grid, outputs), and the exact regions of an inset.

    ``decision`` is the network's, stated on these values.
    """

    domain: Domain
    values: np.ndarray
    inset: Partition | None
    inset_scale: float | None
    decision: Decision | None

    @property
    def slopes(self) -> np.ndarray:
        """The ℓ2 slope within the domain, from finite differences."""
        steps = 2 * self.domain.half / (len(self.values) - 1)
        changes = [np.gradient(self.values, step, axis=axis) for axis, step in enumerate(steps)]
        whitening = np.linalg.inv(np.linalg.qr(self.domain.directions.T, mode="r"))
        jacobians = np.nan_to_num(np.stack(changes, -1) @ whitening, posinf=0, neginf=0)
        return np.linalg.norm(jacobians, 2, axis=(-2, -1))

    def summary(self) -> Summary:
        summary = Summary("Sampled view", notes=list(self.decision.notes if self.decision else ()))
        summary.add("domain", "Domain", repr(self.domain))
        summary.add("points", "Points evaluated", math.prod(self.values.shape[:-1]))
        finite = self.values[np.isfinite(self.values)]
        if finite.size:
            summary.add("least", "Least output", finite.min(), Status.SAMPLED)
            summary.add("largest", "Largest output", finite.max(), Status.SAMPLED)
        if self.inset:
            summary.add("inset_scale", "Relative width of the exact inset", self.inset_scale)
            summary.add("inset_regions", "Regions in the inset", len(self.inset), Status.EXACT)
        return summary


def sample_view(
    net: Network, domain: Domain, seconds: float | Budget, inset_regions: int
) -> SampledView:
    """Evaluate as fine a grid as time allows, and find an inset of at most so many regions.

    The domain has one or two dimensions. Outputs are taken before an output activation, unless a
    stated decision needs it.
    """
    if len(domain.first_cell.cuts):
        remedy = "Sample a box that holds it."
        raise DomainError("A grid of samples does not fit into a polytope.", remedy=remedy)
    net = deciding_part(net) if net.decision and not net.decision.assumed else scores_of(net)
    budget = Budget.of(seconds)
    points = _affordable_points(net, domain, budget)
    has_inset = is_piecewise_linear(net) and points > _INSET_COST
    values = _grid(net, domain, points * _SHARES["grid beside an inset" if has_inset else "grid"])
    with suppress(BudgetSpentError):
        for attempt in range(_INSET_TRIES if has_inset else 0):
            sizer = Sizer(net, Resources(budget=budget))
            scale = sizer.scale_for(domain, inset_regions / 2 / 8**attempt)
            part = budget.share(_SHARES["inset"])
            if inset := try_partition(net, domain.scaled(scale), part, inset_regions):
                return SampledView(domain, values, inset, scale, net.decision)
    return SampledView(domain, values, None, None, net.decision)


def _affordable_points(net: Network, domain: Domain, budget: Budget) -> float:
    """How many points the whole budget would evaluate, to judge by a trial on a share of it."""
    trial = budget.share(_SHARES["trial"])
    plenty = _STOPS[domain.dimension] ** domain.dimension / _SHARES["grid beside an inset"]
    done = 0
    while done < plenty * _SHARES["trial"] and trial.step():
        count = min(net.batch_size, 1 + done // 4)  # The last overshoots little.
        net(np.tile(domain.centre, (count, 1)))
        done += count
    return done / _SHARES["trial"]


def _grid(net: Network, domain: Domain, points: float) -> np.ndarray:
    points = min(points, STORED_VALUES / 4 / net.output_size)  # The slopes take three times more.
    stops = int(np.clip(points ** (1 / domain.dimension), 3, _STOPS[domain.dimension]))
    axes = np.meshgrid(*[np.linspace(-1, 1, stops)] * domain.dimension, indexing="ij")
    places = domain.from_unit(np.stack(axes, -1).reshape(-1, domain.dimension))
    starts = range(0, len(places), net.batch_size)
    values = np.vstack([net(domain.points(places[s : s + net.batch_size])) for s in starts])
    return values.reshape(*axes[0].shape, -1)
