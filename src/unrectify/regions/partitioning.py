"""The public ways to enumerate regions: all in memory, counted, or streamed to disk."""

import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from functools import partial
from typing import NoReturn

import numpy as np

from unrectify.domains.domain import MAX_DIMENSION, Box, Domain, Polytope, check_domain
from unrectify.graph.builder import Builder
from unrectify.graph.network import Network
from unrectify.graph.scores import linear_part
from unrectify.graph.subgraphs import subgraph
from unrectify.propagation.patterns import switching_nodes
from unrectify.regions.enumeration.checking import PartitionCheck
from unrectify.regions.enumeration.jobs import Job, Outcome
from unrectify.regions.enumeration.scheduling import MAX_MEMORY, Resources, outcomes
from unrectify.regions.estimation.sizing import Sizer
from unrectify.regions.geometry.tree import CutTree
from unrectify.regions.partition import Partition
from unrectify.regions.storage.archives import write_stream
from unrectify.regions.unbounded.chart import Chart, HalfCube
from unrectify.regions.unbounded.partition import UnboundedPartition
from unrectify.support.budget import Budget, BudgetSpentError
from unrectify.support.errors import DomainError, LimitError, PrecisionError, UnrectifyError
from unrectify.support.files import PathLike
from unrectify.support.spelling import either, option
from unrectify.support.torch_modes import in_plain_torch

MAX_REGIONS = 10_000_000
MAX_STREAMED_REGIONS = 1_000_000_000
_OPERATIONS_A_REGION = 2e4  # No search finds a region in less time than these take.
_CLEAR_EXCESS = 2  # An estimate refuses a domain only if it is this many times the limit.
_ROUGH_SHORTFALL = 30  # A rough count is seldom more than this many times too low.
_LONG_SEARCH = 1_000_000  # Finding so many regions takes several times as long as an estimate.
_ESTIMATE_WORK = 4e9  # An estimate takes about as long as so many multiply-adds.
_BOUND_IT = "Choose a bounded domain, or raise the limit."

Progress = Callable[[int], None] | None


@in_plain_torch
def partition(
    net: Network,
    domain: Domain,
    workers: int | None = None,
    executor: Executor | None = None,
    *,
    device: str = "cpu",
    max_regions: int = MAX_REGIONS,
    max_memory: float = MAX_MEMORY,
    seconds: float | Budget = math.inf,
    progress: Progress = None,
) -> Partition:
    """Find every linear region of ``net`` on ``domain``, with its affine map.

    The result is the same for any number of ``workers`` threads and on any ``executor``. The layers
    run on ``device``. A domain past ``max_regions``, ``max_memory`` bytes or ``seconds`` raises a
    ``LimitError``, which names a size that fits. ``progress`` is called with the number of regions
    found so far.
    """
    linear, notes = prepared(net, domain, max_regions)
    budget = _budget_for(executor, seconds)
    resources = Resources(workers, executor, device, max_memory, budget, progress)
    searched, make = _bounded(linear, domain)
    by_memory = _limit_by_memory(*searched, max_memory)
    limit = min((max_regions, "max_regions"), (by_memory, "max_memory"))
    found = _limited(*searched, True, *limit, resources)
    return make(*_joined(found), notes, workers)


@in_plain_torch
def count_regions(
    net: Network,
    domain: Domain,
    workers: int | None = None,
    executor: Executor | None = None,
    *,
    device: str = "cpu",
    max_regions: int = MAX_STREAMED_REGIONS,
    seconds: float | Budget = math.inf,
    progress: Progress = None,
) -> int:
    """The exact number of regions of ``net`` on ``domain``, in memory that does not grow with it.

    ``workers``, ``executor``, ``device``, ``max_regions``, ``seconds`` and ``progress`` are as in
    ``partition``.
    """
    linear, _ = prepared(net, domain, max_regions)
    budget = _budget_for(executor, seconds)
    resources = Resources(workers, executor, device, MAX_MEMORY, budget, progress)
    found = _limited(*_bounded(linear, domain)[0], False, max_regions, "max_regions", resources)
    return sum(outcome.regions for _, outcome in found)


@in_plain_torch
def stream_regions(
    net: Network,
    domain: Domain,
    folder: PathLike,
    workers: int | None = None,
    executor: Executor | None = None,
    *,
    device: str = "cpu",
    max_regions: int = MAX_STREAMED_REGIONS,
    progress: Progress = None,
) -> int:
    """Write the regions of ``net`` on ``domain`` to a new ``folder``, and return their number.

    ``read_regions`` gives them back in parts. ``workers``, ``executor``, ``device``,
    ``max_regions`` and ``progress`` are as in ``partition``.
    """
    resources = Resources(workers, executor, device, progress=progress)
    linear, notes = prepared(net, domain, max_regions)
    searched, make = _bounded(linear, domain)
    found = _limited(*searched, True, max_regions, "max_regions", resources)
    parts = (
        (job.key, make(outcome.tree, outcome.resolution.tolerances, notes))
        for job, outcome in found
        if outcome.tree and outcome.resolution
    )
    return write_stream(folder, parts)


def partition_at(regions: Partition, node: str | int) -> Partition:
    """The coarser partition of the subgraph that ends at ``node``, with that node's maps."""
    return partition(subgraph(regions.network, node), regions.domain, regions.workers)


@in_plain_torch
def estimate_regions(net: Network, domain: Domain, *, device: str = "cpu") -> float:
    """About how many regions ``net`` has on ``domain``, from a random sample of the search.

    It is seldom off by a factor of 2. The layers run on ``device``.
    """
    (linear, domain), _ = _bounded(prepared(net, domain, 1)[0], domain)
    return Sizer(linear, Resources(device=device)).estimate(domain)


@in_plain_torch
def fit_domain(
    net: Network,
    domain: Domain,
    regions: int,
    *,
    device: str = "cpu",
    seconds: float | Budget = math.inf,
) -> Domain:
    """``domain``, shrunk if need be until ``net`` has at most about so many ``regions`` on it.

    ``device`` and ``seconds`` are as in ``partition``.
    """
    check_domain(net, domain)
    linear, _ = prepared(net, domain, regions)
    sizer = Sizer(linear, Resources(device=device, budget=Budget.of(seconds)))
    scale = sizer.fitting_scale(domain, regions)
    return domain if scale >= 1 else domain.scaled(scale)


def try_partition(
    net: Network, domain: Domain, budget: Budget, max_regions: float = math.inf
) -> Partition | None:
    """``partition_in_time``, or None if it meets a limit or float64 cannot resolve the network."""
    try:
        return partition_in_time(net, domain, budget, max_regions)
    except (LimitError, PrecisionError):
        return None


def partition_in_time(
    net: Network, domain: Domain, budget: Budget, max_regions: float = math.inf
) -> Partition:
    """The partition of a piecewise-linear network. A refusal spends no time on finding a remedy."""
    net, by_memory = net.to("cpu"), _limit_by_memory(net, domain, MAX_MEMORY / 4)
    limit = max(1, int(min(max_regions, by_memory, budget.operations_left / _OPERATIONS_A_REGION)))
    resources = Resources(max_memory=MAX_MEMORY / 4, budget=budget)
    return Partition(net, domain, *_joined(_limited(net, domain, True, limit, None, resources)))


def _budget_for(executor: Executor | None, seconds: float | Budget) -> Budget:
    """This clock would run on while other processes compile, so the cache is filled for them."""
    budget = Budget.of(seconds)
    if executor is not None and budget.seconds_left < math.inf:
        builder = Builder(1)
        partition(builder.build(builder.relu(builder.input)), Box([-1], [1]))
    return budget


def _limit_by_memory(net: Network, domain: Domain, max_memory: float) -> int:
    bytes_each = 8 * (net.output_size + 2) * (domain.dimension + 1) + 48
    return max(1, int(max_memory / bytes_each))


def _joined(found: Iterable[tuple[Job, Outcome]]) -> tuple[CutTree, np.ndarray]:
    """The jobs' trees in order, and each output's largest tolerance."""
    done = [outcome for _, outcome in sorted(found, key=lambda pair: pair[0].key) if outcome.tree]
    tolerances = np.max([o.resolution.tolerances for o in done if o.resolution], axis=0)
    trees = [outcome.tree for outcome in done if outcome.tree]
    del done  # Each tree is freed as it is copied.
    return CutTree.joined(trees), tolerances


def prepared(net: Network, domain: Domain, limit: int) -> tuple[Network, tuple[str, ...]]:
    check_domain(net, domain, may_be_unbounded=True)
    if domain.dimension > MAX_DIMENSION and domain.is_bounded:
        other = either("a Slice", "--through")
        raise DomainError(
            f"The {type(domain).__name__.lower()} has {domain.dimension} free axes, and regions "
            f"are found in at most {MAX_DIMENSION}. Fix some axes of a box by making lower equal "
            f"upper, or use {other}."
        )
    if not limit >= 1:
        raise UnrectifyError(f"The limit on regions is {limit}. Allow at least one.")
    linear, note = linear_part(net)
    return linear.to("cpu"), (note,) if note else ()  # A result keeps its network on the CPU.


def _bounded(
    net: Network, domain: Domain
) -> tuple[tuple[Network, Domain], Callable[..., Partition]]:
    """The network and the bounded domain to search, and what makes a partition of their tree."""
    if not isinstance(domain, Polytope) or domain.is_bounded:
        return (net, domain), partial(Partition, net, domain)
    chart = Chart.of(net, domain)
    return (chart.cone_net, chart.half_cube), partial(UnboundedPartition, net, domain, chart=chart)


def _limited(
    net: Network,
    domain: Domain,
    with_maps: bool,
    limit: int,
    set_by: str | None,
    resources: Resources,
) -> Iterator[tuple[Job, Outcome]]:
    """Outcomes up to a limit. After the last, they are checked as a whole.

    Given the argument that the limit is ``set_by``, a refusal names it and a size that fits.
    """
    sizer, check, count = Sizer(net, resources), PartitionCheck(net, domain), 0

    def refuse(expected: float | None) -> NoReturn:
        if set_by is None:
            raise LimitError(f"The domain has more than {limit:,} regions.")
        if isinstance(domain, HalfCube):
            cause = f"The domain has more regions than the {limit:,} that {option(set_by)} allows."
            raise LimitError(cause, remedy=_BOUND_IT)
        raise sizer.too_many(domain, limit, option(set_by), expected)

    def refuse_if_hopeless() -> None:
        if (expected := sizer.estimate(domain)) > _CLEAR_EXCESS * limit:
            refuse(expected)

    try:
        due = _estimate_due(sizer, domain, limit)
        if due == 0:
            refuse_if_hopeless()
        for job, outcome in outcomes(sizer.net, domain, with_maps, resources):
            before, count = count, count + outcome.regions
            if count > limit:
                break
            if before < due <= count:
                refuse_if_hopeless()
            if resources.progress:
                resources.progress(count)
            if outcome.resolution:
                check.add(outcome.resolution, outcome.tree)
            yield job, outcome
        if count > limit:  # The search has stopped by now.
            refuse(None)
    except BudgetSpentError:
        if set_by is None:
            raise
        if isinstance(domain, HalfCube):
            cause = f"The time ran out after {count:,} of the domain's regions."
            raise BudgetSpentError(cause, remedy=_BOUND_IT) from None
        raise sizer.too_slow(domain, count) from None
    check.finish()


def _estimate_due(sizer: Sizer, domain: Domain, limit: int) -> float:
    """After how many regions it pays to estimate their total. Most searches end before that."""
    net = sizer.net
    units = sum(net.nodes[node.inputs[0]].size for node in switching_nodes(net))
    is_soon_met = limit * net.cost * 2**domain.dimension < _ESTIMATE_WORK
    if is_soon_met or float(units) ** domain.dimension <= limit:
        return math.inf
    rough = sizer.rough_count(domain)
    return 0 if rough > limit else _LONG_SEARCH if rough * _ROUGH_SHORTFALL > limit else math.inf
