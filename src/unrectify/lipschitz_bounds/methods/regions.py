"""Lipschitz constants from a partition: each region's own, and the proven largest."""

import contextlib
import dataclasses
import math

import numpy as np

from unrectify.domains.domain import Box, Domain
from unrectify.graph import ops
from unrectify.graph.arrays import as_tensor
from unrectify.graph.draft import Draft, Value, derive
from unrectify.graph.network import Network, Node
from unrectify.graph.subgraphs import level_function
from unrectify.lipschitz_bounds.bracket import EXACT_GAP
from unrectify.lipschitz_bounds.metric import Metric, checked_norm
from unrectify.lipschitz_bounds.witnesses import WitnessSearch
from unrectify.numerics.rounding import gamma
from unrectify.propagation.patterns import push_forms
from unrectify.regions.partition import Partition
from unrectify.regions.partitioning import compile_kernels, partition_in_time, try_partition
from unrectify.regions.proofs import rational
from unrectify.regions.proofs.cover import compile_cover, cover
from unrectify.support.budget import Budget, BudgetSpentError
from unrectify.support.errors import LimitError, PrecisionError
from unrectify.support.torch_modes import in_plain_torch

_CHUNK_VALUES = 1 << 20
_OFFERS = 3
_SEARCHED_RADII = (2.0, 200.0)
# A bound within this factor of a slope that is reached gains nothing from exact arithmetic.
_TIGHT = 1 + EXACT_GAP / 20


@in_plain_torch
def region_constants(regions: Partition, level: int | None = None, norm: float = 2) -> np.ndarray:
    """Each region's own Lipschitz constant, of the output or of the function of a level."""
    metric, domain = Metric(regions.domain, checked_norm(norm)), regions.domain
    if level is None:
        batches = regions.tree.batches()
        return np.concatenate(
            [metric.norms(regions.tree.maps[b, :, :-1] / domain.half) for b in batches]
        )
    upto = dataclasses.replace(regions, network=level_function(regions.network, level))
    centres, forms, result = domain.to_unit(regions.centres), as_tensor(domain.unit_forms()), []
    for start in range(0, len(centres), step := _chunk(upto)):
        part = centres[start : start + step]
        maps = push_forms(upto.network, forms.expand(len(part), -1, -1), upto.states_at(part))
        result.append(metric.norms(maps[:, :-1].mT.numpy() / domain.half))
    return np.concatenate(result)


def _chunk(regions: Partition) -> int:
    widest = max(node.size for node in regions.network.nodes)
    return max(1, _CHUNK_VALUES // (widest * (regions.domain.dimension + 1)))


def prepare_kernels(domain: Domain | None) -> None:
    compile_kernels()
    if domain is not None:
        compile_cover()


def bound_by_regions(net: Network, search: WitnessSearch, budget: Budget) -> float:
    """On a domain the regions give the constant. Without one they only suggest witnesses."""
    net, domain = pool_first(net), search.domain
    if domain is None:
        for radius in _SEARCHED_RADII:
            corner = np.full(net.input_size, radius)
            if regions := try_partition(net, Box(-corner, corner), budget):
                offer_steepest(regions, search)
        return math.inf
    try:
        # The partition is far quicker than the proof, so it tells whether that stands a chance.
        with contextlib.suppress(PrecisionError):
            offer_steepest(partition_in_time(net, domain, budget.share(0.3)), search)
        return proven_largest_slope(net, domain, search, budget)
    except LimitError:
        return math.inf


def offer_steepest(regions: Partition, search: WitnessSearch) -> None:
    """Give the search the steepest regions."""
    slopes = region_constants(regions, norm=search.metric.norm)
    tied = np.flatnonzero(slopes >= slopes.max() * (1 - 1e-9))[:200]
    roomy = sorted(tied.tolist(), key=lambda index: -regions[index].volume)[:_OFFERS]
    for index in {*roomy, *np.argsort(slopes)[-_OFFERS:].tolist()}:
        region = regions[index]
        search.offer(region.vertices.mean(0), search.metric.steepest(region.matrix))


def pool_first(net: Network) -> Network:
    """The same function with each ReLU moved behind the max that follows it.

    That has fewer regions, and lacks the ties among units that are all off.
    """
    draft = Draft(net.nodes[0].shape, net.nodes[0].name)

    def rewrite(node: Node, inputs: list[Value]) -> Value | None:
        before = draft.nodes[inputs[0].index]
        if (
            isinstance(node.op, ops.Max)
            and isinstance(before.op, ops.Piecewise)
            and before.op.is_relu
        ):
            return draft.node(before.op, draft.node(node.op, draft.value(before.inputs[0])))
        return None

    return derive(net, rewrite=rewrite, draft=draft)


def proven_largest_slope(
    net: Network, domain: Domain, search: WitnessSearch, budget: Budget
) -> float:
    """A proven Lipschitz constant of a piecewise-linear network, from a cover of the domain.

    A cell's bound is loose where rounding leaves some unit's state open, since a steep sliver could
    hide there. The cells that matter are partitioned in exact arithmetic, while the time lasts.
    """
    metric, bound, reached = search.metric, 0.0, 0.0
    loose: list[tuple[float, np.ndarray]] = []
    for cells, outputs in cover(net, domain, True, budget):
        matrices, radii = (
            x[:, :-1].mT.numpy() / domain.half for x in (outputs.forms, outputs.errors)
        )
        slopes = metric.norms(matrices)
        bounds = metric.proven_norms(matrices, radii + gamma(2) * np.abs(matrices))
        is_tight = (bounds <= _TIGHT * slopes) & (bounds < math.inf)
        reached = max(reached, slopes[is_tight].max(initial=0))
        is_loose = bounds > _TIGHT * reached
        bound = max(bound, bounds[~is_loose].max(initial=0))
        loose += [(bounds[cell], cells.planes_of(int(cell))) for cell in np.flatnonzero(is_loose)]
        if slopes[top := np.where(is_tight, slopes, -1).argmax()] > _TIGHT * search.best.gain:
            search.offer(domain.from_unit(cells.centres[top]), metric.steepest(matrices[top]))
    loose.sort(key=lambda cell: cell[0])
    exact = rational.ExactNetwork(net, domain, budget)
    with contextlib.suppress(BudgetSpentError):
        while loose and loose[-1][0] > _TIGHT * bound and rational.can_take(net):
            bound = max(bound, _exact_slope(exact, loose[-1][1], search))
            loose.pop()
    return float(max(bound, loose[-1][0]) if loose else bound)


def _exact_slope(exact: rational.ExactNetwork, planes: np.ndarray, search: WitnessSearch) -> float:
    if not (pieces := list(exact.slopes(planes))):
        return 0.0
    matrices, centres = map(np.array, zip(*pieces))
    bounds = search.metric.proven_norms(matrices, gamma(3) * np.abs(matrices))
    for index in np.argsort(bounds)[-_OFFERS:]:
        if bounds[index] > _TIGHT * search.best.gain:
            search.offer(centres[index], search.metric.steepest(matrices[index]))
    return float(bounds.max())
