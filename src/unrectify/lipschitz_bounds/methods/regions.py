"""The exact constant on a domain of few dimensions: the proven largest slope of any region."""

import contextlib
import math

import numpy as np

from unrectify.domains.domain import Box, Domain
from unrectify.graph.network import Network
from unrectify.lipschitz_bounds.bracket import EXACT_GAP
from unrectify.lipschitz_bounds.branching.relu_form import pool_first
from unrectify.lipschitz_bounds.region_slopes import region_constants
from unrectify.lipschitz_bounds.task import Bound, Task
from unrectify.lipschitz_bounds.witnesses import Witnesses
from unrectify.numerics.rounding import gamma
from unrectify.regions.enumeration.scheduling import Resources
from unrectify.regions.estimation.sizing import Sizer
from unrectify.regions.partitioning import partition_in_time
from unrectify.regions.proofs import rational
from unrectify.regions.proofs.cover import cover
from unrectify.support.budget import Budget, BudgetSpentError
from unrectify.support.errors import LimitError, PrecisionError

_OPERATIONS_A_REGION = 5e4  # The cover takes longer than these for each region.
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
    expected = Sizer(net, Resources(budget=budget)).rough_count(task.domain)
    if _OPERATIONS_A_REGION * expected > budget.operations_left:
        task.cut_short["exact partition"] = None  # The rough count is too rough to tell a time.
        return Bound()
    return _proven_largest_slope(net, task.domain, witnesses, budget)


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


def _proven_largest_slope(
    net: Network, domain: Domain, witnesses: Witnesses, budget: Budget
) -> Bound:
    """A proven Lipschitz constant of a piecewise-linear network, from a cover of the domain.

    A cell's bound is loose where rounding hides a unit's state, since a steep sliver could lie
    there. Only such cells are kept, and only while they matter. They are partitioned in exact
    arithmetic, while the budget lasts.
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
        loose = [cell for cell in loose if cell[0] > bound]
        loose += [(bounds[cell], cells.planes_of(int(cell))) for cell in np.flatnonzero(is_loose)]
        if slopes[top := np.where(is_tight, slopes, -1).argmax()] > _TIGHT * witnesses.best.gain:
            witnesses.offer_slope(domain.from_unit(cells.centres[top]), matrices[top])
    loose.sort(key=lambda cell: cell[0])
    exact = rational.ExactNetwork(net, domain, budget)
    with contextlib.suppress(BudgetSpentError):
        while loose and loose[-1][0] > _TIGHT * bound and rational.can_take(net):
            bound = max(bound, _exact_slope(exact, loose[-1][1], witnesses))
            loose.pop()
    value = float(max(bound, loose[-1][0]) if loose else bound)
    return Bound(value, "exact partition", value <= _TIGHT * bound)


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
