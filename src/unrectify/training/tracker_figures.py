"""The figures that a tracker records, each measured on a snapshot of the module."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from unrectify.domains.domain import Domain
from unrectify.empirical.census.counting import census
from unrectify.empirical.complexity import local_complexity
from unrectify.graph import ops
from unrectify.graph.network import Network
from unrectify.lipschitz_bounds.ellipsoid.blocks import bound_on_restated
from unrectify.lipschitz_bounds.ellipsoid.solver import Ends
from unrectify.lipschitz_bounds.restating import restated
from unrectify.propagation.patterns import switching_nodes
from unrectify.regions.partitioning import count_regions
from unrectify.support.budget import UNLIMITED, Budget
from unrectify.support.errors import ModelError
from unrectify.support.summary import Field, Status

COMPLEXITY = Field("local_complexity", "Unstable units near a sample", Status.SAMPLED)
OCCUPIED = Field("occupied_regions", "Regions that the samples occupy", Status.EXACT)
DEAD = Field("dead_units", "Units that are dead on all samples", Status.EXACT)
BOUND = Field("lipschitz_bound", "ℓ2 Lipschitz constant, at most", Status.PROVEN, +1)
REGIONS = Field("regions", "Regions on the domain", Status.EXACT)
_TUNING_STEPS = 10


class Series(NamedTuple):
    """One curve over training: a measure, perhaps of one group of samples and of one layer."""

    measure: Field
    group: str | None = None
    layer: str | None = None


Figures = Iterator[tuple[Series, float]]


class _Allowance(Budget):
    """Admits the same work at every record: what is estimated to take under half a second.

    Only its steps run out. A bound that varied with the machine's load would make a noisy curve.
    """

    @property
    def seconds_left(self) -> float:
        return 0.5


def around_samples(
    net: Network, group: str | None, rows: np.ndarray, radius: float, probes: int, seed: int
) -> Figures:
    """The totals come first, and then each layer's own."""
    if not (nodes := switching_nodes(net)):
        raise ModelError("The module has no unit that switches, so it has no regions to count.")
    if not np.isfinite(net(rows)).all():
        raise ModelError(
            "Some outputs on the samples are NaN or infinite.",
            remedy="Check whether training diverged.",
        )
    near = local_complexity(net, rows, radius, False, bound=False, probes=probes, seed=seed)
    occupied = census(net, rows, diameters=False, workers=1)
    dead = {n.name: occupied[n.index].dead or 0 for n in nodes if isinstance(n.op, ops.Piecewise)}
    yield Series(COMPLEXITY, group), near.switches_seen.mean()
    yield Series(OCCUPIED, group), occupied[-1].regions
    if dead:
        yield Series(DEAD, group), sum(dead.values())
    for node in nodes:
        yield Series(COMPLEXITY, group, node.name), near.seen_by_layer[node.name].mean()
        yield Series(OCCUPIED, group, node.name), occupied[node.index].regions
        if node.name in dead:
            yield Series(DEAD, group, node.name), dead[node.name]


def lipschitz_bound(net: Network) -> Figures:
    """The ellipsoid bound after a few steps of tuning, with its proof.

    Where there is none, the figure is infinite, and the reason is raised after it.
    """
    forms = restated(net, None, UNLIMITED)
    if node := forms.arcs.obstacle:
        yield Series(BOUND), np.inf
        raise ModelError(
            f"{node.name!r} ({node.op.label}) has no global Lipschitz bound.",
            remedy="Give bound=False to leave the bound out.",
        )
    found = bound_on_restated(forms, None, Ends(), _Allowance(steps=_TUNING_STEPS))
    yield Series(BOUND), found.value


def regions_on(net: Network, domain: Domain, max_regions: int) -> Figures:
    yield Series(REGIONS), count_regions(net, domain, max_regions=max_regions)
