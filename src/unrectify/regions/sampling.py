"""A sampled view of a domain, for where the regions are curved or too many."""

import math
from dataclasses import dataclass

import numpy as np

from unrectify.graph.domains import Domain, check_domain
from unrectify.graph.network import Network
from unrectify.graph.structure import is_piecewise_linear, scores_of
from unrectify.regions.enumeration import Resources
from unrectify.regions.partition import Partition
from unrectify.regions.sizing import Sizer
from unrectify.regions.solving import compile_kernels, try_partition
from unrectify.support.deadline import Deadline, OutOfTimeError
from unrectify.support.errors import DomainError
from unrectify.support.summary import Presentable, Status, Summary

_STOPS = {1: 2049, 2: 257}
_MAX_VALUES = 1 << 24
_INSET_TRIES = 3


@dataclass(frozen=True, eq=False)
class SampledView(Presentable):
    """The outputs on an even grid, as (*grid, outputs), and the exact regions of an inset."""

    domain: Domain
    values: np.ndarray
    inset: Partition | None
    inset_scale: float | None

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
        summary = Summary("Sampled view")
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
    """Evaluate as fine a grid as time allows. Outputs are taken before a final squashing."""
    check_domain(net, domain)
    if domain.dimension > 2:
        raise DomainError("A picture has one or two dimensions. Fix more axes of the box.")
    net = scores_of(net)
    if is_piecewise_linear(net):
        compile_kernels()
    deadline = Deadline.after(seconds)
    values = _grid(net, domain, deadline.share(0.4 if is_piecewise_linear(net) else 1))
    inset, scale = None, None
    try:
        for attempt in range(_INSET_TRIES if is_piecewise_linear(net) else 0):
            scale = Sizer(net, Resources(deadline=deadline)).scale_for(
                domain, inset_regions / 2 / 8**attempt
            )
            if inset := try_partition(
                net, domain.scaled(scale), deadline.share(0.7), inset_regions
            ):
                break
    except OutOfTimeError:
        pass
    return SampledView(domain, values, inset, scale if inset else None)


def _grid(net: Network, domain: Domain, deadline: Deadline) -> np.ndarray:
    """Halve the spacing for as long as the next grid can be finished."""
    stops, growth = 3, 2**domain.dimension
    while True:
        left = deadline.left
        axes = np.meshgrid(*[np.linspace(-1, 1, stops)] * domain.dimension, indexing="ij")
        places = domain.from_unit(np.stack(axes, -1).reshape(-1, domain.dimension))
        starts = range(0, len(places), net.batch_size)
        values = np.vstack([net(domain.points(places[s : s + net.batch_size])) for s in starts])
        is_finest = stops >= _STOPS[domain.dimension] or growth * values.size > _MAX_VALUES
        if is_finest or growth * (left - deadline.left) >= deadline.left:
            return values.reshape(*axes[0].shape, -1)
        stops = 2 * stops - 1
