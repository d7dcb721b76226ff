"""A sampled view of a domain, for where the regions are curved or too many."""

import math
import time
from dataclasses import dataclass

import numpy as np

from unrectify.domains.domain import Domain, check_domain
from unrectify.graph.decisions.decision import Decision
from unrectify.graph.network import Network
from unrectify.graph.scores import deciding_part, scores_of
from unrectify.graph.structure import is_piecewise_linear
from unrectify.regions.enumeration.estimates import Sizer
from unrectify.regions.enumeration.scheduling import Resources
from unrectify.regions.partition import Partition
from unrectify.regions.partitioning import compile_kernels, try_partition
from unrectify.support.budget import Budget, BudgetSpentError
from unrectify.support.errors import DomainError
from unrectify.support.summary import Presentable, Status, Summary

_STOPS = {1: 2049, 2: 257}
_MAX_VALUES = 1 << 24
_INSET_TRIES = 3
_PASSES_FOR_AN_INSET = 400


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
        return np.linalg.norm(
            np.nan_to_num(np.stack(changes, -1) @ whitening, False, 0, 0, 0), 2, axis=(-2, -1)
        )

    def summary(self) -> Summary:
        summary = Summary("Sampled view", notes=list(self.decision.notes if self.decision else ()))
        summary.add("domain", "Domain", repr(self.domain))
        summary.add("points", "Points evaluated", math.prod(self.values.shape[:-1]))
        finite = self.values[np.isfinite(self.values)]
        if finite.size:
            summary.add("least", "Least output", finite.min(), Status.SAMPLED)
            summary.add("largest", "Largest output", finite.max(), Status.SAMPLED)
        if self.inset:
            summary.add("inset_scale", "Width of the exact inset, as a share", self.inset_scale)
            summary.add("inset_regions", "Regions in the inset", len(self.inset), Status.EXACT)
        return summary


def sample_view(net: Network, domain: Domain, seconds: float, inset_regions: int) -> SampledView:
    """Evaluate as fine a grid as time allows.

    Outputs are taken before an output activation, unless a stated decision needs it.
    """
    check_domain(net, domain)
    if domain.dimension > 2:
        raise DomainError("A picture has one or two dimensions. Fix more axes of the box.")
    net = deciding_part(net) if net.decision and not net.decision.assumed else scores_of(net)
    has_inset = is_piecewise_linear(net) and _PASSES_FOR_AN_INSET * _pace(net, domain) < seconds
    if has_inset:
        compile_kernels()
    budget = Budget.of(seconds)
    values = _grid(net, domain, budget.share(0.4 if has_inset else 1))
    if not has_inset:
        return SampledView(domain, values, None, None, net.decision)
    try:
        sizer = Sizer(net, Resources(budget=budget))
        for attempt in range(_INSET_TRIES):
            scale = sizer.scale_for(domain, inset_regions / 2 / 8**attempt)
            part = domain.scaled(scale)
            if inset := try_partition(net, part, budget.share(0.7), inset_regions):
                return SampledView(domain, values, inset, scale, net.decision)
    except BudgetSpentError:
        pass
    return SampledView(domain, values, None, None, net.decision)


def _pace(net: Network, domain: Domain) -> float:
    """The seconds that one input takes."""
    count, start = min(net.batch_size, 256), time.perf_counter()
    net(np.tile(domain.centre, (count, 1)))
    return (time.perf_counter() - start) / count


def _grid(net: Network, domain: Domain, budget: Budget) -> np.ndarray:
    points = min(0.8 * budget.seconds_left / _pace(net, domain), _MAX_VALUES / net.output_size)
    stops = int(np.clip(points ** (1 / domain.dimension), 3, _STOPS[domain.dimension]))
    axes = np.meshgrid(*[np.linspace(-1, 1, stops)] * domain.dimension, indexing="ij")
    places = domain.from_unit(np.stack(axes, -1).reshape(-1, domain.dimension))
    starts = range(0, len(places), net.batch_size)
    values = np.vstack([net(domain.points(places[s : s + net.batch_size])) for s in starts])
    return values.reshape(*axes[0].shape, -1)
