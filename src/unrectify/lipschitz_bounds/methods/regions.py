"""The exact constant on a domain of few dimensions: the proven largest slope of any region."""

import contextlib
import math

import numpy as np

from unrectify.domains.domain import Box, Domain
from unrectify.graph import ops
from unrectify.graph.draft import Draft, Value, derive
from unrectify.graph.network import Network, Node
from unrectify.lipschitz_bounds.bracket import EXACT_GAP
from unrectify.lipschitz_bounds.region_slopes import region_constants
from unrectify.lipschitz_bounds.task import Bound, Task
from unrectify.lipschitz_bounds.witnesses import Witnesses
from unrectify.numerics.rounding import gamma
from unrectify.regions.partitioning import partition_in_time
from unrectify.regions.proofs import rational
from unrectify.regions.proofs.cover import cover
from unrectify.support.budget import Budget, BudgetSpentError
from unrectify.support.errors import LimitError, PrecisionError

_PARTITION_SHARE = 0.3
_REGIONS_A_STEP = 100
_TIES_COMPARED = 200
_OFFERS = 3
_SEARCHED_RADII = (2.0, 200.0)
# A bound within this factor of a slope that is reached gains nothing from exact arithmetic.
_TIGHT = 1 + EXACT_GAP / 20


def regions(task: Task, budget: Budget) -> Bound:
    """On a domain the regions give the constant. Without one they only suggest witnesses."""
    net, witnesses = pool_first(task.net), task.witnesses
    if task.domain is None:
        for radius in _SEARCHED_RADII:
            corner = np.full(net.input_size, radius)
            with contextlib.suppress(LimitError, PrecisionError):
                _offer_steepest(net, Box(-corner, corner), witnesses, budget)
        return Bound()
    # The partition is far quicker than the proof. If it runs out of budget, so would the proof.
    with contextlib.suppress(PrecisionError):
        _offer_steepest(net, task.domain, witnesses, budget.share(_PARTITION_SHARE))
    return Bound(_proven_largest_slope(net, task.domain, witnesses, budget), "exact partition")


def _offer_steepest(net: Network, domain: Domain, witnesses: Witnesses, budget: Budget) -> None:
    """Give the search the steepest regions, and the largest of those that tie for steepest."""
    budget.check()
    # How the partition divides its work depends on the cores, so steps limit only its regions.
    limit = _REGIONS_A_STEP * budget.steps_left
    found = partition_in_time(net, domain, Budget(budget.moment), limit)
    slopes = region_constants(found, norm=witnesses.metric.norm)
    tied = np.flatnonzero(slopes >= slopes.max() * (1 - 1e-9))[:_TIES_COMPARED]
    largest = sorted(tied.tolist(), key=lambda index: -found[index].volume)[:_OFFERS]
    for index in {*largest, *np.argsort(slopes)[-_OFFERS:].tolist()}:
        witnesses.offer_slope(found[index].vertices.mean(0), found[index].matrix)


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


def _proven_largest_slope(
    net: Network, domain: Domain, witnesses: Witnesses, budget: Budget
) -> float:
    """A proven Lipschitz constant of a piecewise-linear network, from a cover of the domain.

    A cell's bound is loose where rounding hides a unit's state, since a steep sliver could lie
    there. The cells that matter are partitioned in exact arithmetic, while the budget lasts.
    """
    metric, bound, reached = witnesses.metric, 0.0, 0.0
    loose: list[tuple[float, np.ndarray]] = []
    for cells, outputs in cover(net, domain, True, budget):
        matrices, radii = (
            x[:, :-1].mT.numpy() / domain.half for x in (outputs.forms, outputs.errors)
        )
        slopes = metric.norms(matrices)
        # The half-widths were rounded, and so was the division by them.
        bounds = metric.proven_norms(matrices, radii + gamma(2) * np.abs(matrices))
        is_tight = (bounds <= _TIGHT * slopes) & (bounds < math.inf)
        reached = max(reached, slopes[is_tight].max(initial=0))
        is_loose = bounds > _TIGHT * reached
        bound = max(bound, bounds[~is_loose].max(initial=0))
        loose += [(bounds[cell], cells.planes_of(int(cell))) for cell in np.flatnonzero(is_loose)]
        if slopes[top := np.where(is_tight, slopes, -1).argmax()] > _TIGHT * witnesses.best.gain:
            witnesses.offer_slope(domain.from_unit(cells.centres[top]), matrices[top])
    loose.sort(key=lambda cell: cell[0])
    exact = rational.ExactNetwork(net, domain, budget)
    with contextlib.suppress(BudgetSpentError):
        while loose and loose[-1][0] > _TIGHT * bound and rational.can_take(net):
            bound = max(bound, _exact_slope(exact, loose[-1][1], witnesses))
            loose.pop()
    return float(max(bound, loose[-1][0]) if loose else bound)


def _exact_slope(exact: rational.ExactNetwork, planes: np.ndarray, witnesses: Witnesses) -> float:
    if not (pieces := list(exact.slopes(planes))):
        return 0.0
    matrices, centres = map(np.array, zip(*pieces))
    # The exact slopes were rounded to float64, and then divided by rounded half-widths.
    bounds = witnesses.metric.proven_norms(matrices, gamma(3) * np.abs(matrices))
    for index in np.argsort(bounds)[-_OFFERS:]:
        if bounds[index] > _TIGHT * witnesses.best.gain:
            witnesses.offer_slope(centres[index], matrices[index])
    return float(bounds.max())
