"""``sample_view``: how its time is shared among samples, the exact boundary and the inset."""

import numbers
from contextlib import suppress

import numpy as np

from unrectify.domains.domain import Domain, check_domain
from unrectify.graph.network import Network
from unrectify.graph.scores import deciding_part, scores_of
from unrectify.graph.structure import is_piecewise_linear
from unrectify.regions.enumeration.scheduling import MAX_MEMORY, Resources
from unrectify.regions.estimation.sizing import Sizer
from unrectify.regions.partition import Partition
from unrectify.regions.partitioning import try_partition
from unrectify.shapes.boundary import Boundary
from unrectify.shapes.level_sets import decision_boundary
from unrectify.shapes.sampling.evaluation import Evaluator
from unrectify.shapes.sampling.refining import Refiner
from unrectify.shapes.sampling.view import SampledView
from unrectify.support.budget import Budget, BudgetSpentError
from unrectify.support.errors import DomainError, LimitError, PrecisionError, UnrectifyError
from unrectify.support.spelling import either
from unrectify.support.torch_modes import in_plain_torch

RESOLUTION, MAX_RESOLUTION = 1024, 4096
# Each is a share of what is left when its turn comes.
_SHARES = {"trial": 0.05, "boundary": 0.65, "inset": 0.5, "try": 0.7, "beside a boundary": 0.4}
_EXACT_COST = 4000  # An exact search takes at least about as long as evaluating so many points.
_INSET_TRIES = 3


@in_plain_torch
def sample_view(
    net: Network,
    domain: Domain,
    *,
    resolution: int = RESOLUTION,
    seconds: float | Budget = 20.0,
    inset_regions: int = 0,
    workers: int | None = None,
    device: str = "cpu",
) -> SampledView:
    """A sharp view of ``net`` on a whole line or plane, however many regions the ``domain`` has.

    The decision boundary is exact if that takes well under ``seconds``. Otherwise the samples are
    refined along it, and without classes where the outputs bend, until the time is spent or they
    are the domain's width over ``resolution`` apart. That number is rounded up to a power of two.
    With ``inset_regions``, a centre that has at most so many regions is partitioned too. Outputs
    are taken before an output activation, unless a stated decision needs it. ``workers`` and
    ``device`` are as in ``partition``.
    """
    check_sampling(net, domain, resolution)
    budget = Budget.of(seconds)
    scores = deciding_part(net) if net.decision and not net.decision.assumed else scores_of(net)
    scores = scores.to("cpu")
    evaluator = Evaluator(scores.to(device), domain)
    refiner = Refiner(evaluator, 1 << (int(resolution) - 1).bit_length())
    refiner.refine(trial := budget.share(_SHARES["trial"]), bool(scores.decision))
    is_quick = not trial.is_spent or refiner.count / _SHARES["trial"] > _EXACT_COST
    boundary = inset = scale = None
    if is_quick and is_piecewise_linear(scores):
        if scores.decision and domain.dimension == 2:
            boundary = _exact_boundary(scores, domain, budget, workers, device)
        if inset_regions:
            inset, scale = _inset(scores, domain, budget.share(_SHARES["inset"]), inset_regions)
    if boundary is None:
        refiner.refine(budget, bool(scores.decision))
    else:
        refiner.refine(budget.share(_SHARES["beside a boundary"]), False)
    lattice = refiner.lattice
    notes = *(scores.decision.notes if scores.decision else ()), *_doubts(refiner, lattice.values)
    return SampledView(scores, domain, lattice, evaluator.precision, boundary, inset, scale, notes)


def check_sampling(net: Network, domain: Domain, resolution: int) -> None:
    check_domain(net, domain)
    if domain.dimension not in (1, 2):
        raise DomainError(
            f"The domain is {domain.dimension}-dimensional, and a view has one or two dimensions.",
            remedy=f"Use {either('a Slice', '--through')}, or fix more axes of the box.",
        )
    if len(domain.first_cell.cuts):
        remedy = "Sample a box that holds it."
        raise DomainError("A grid of samples does not fit into a polytope.", remedy=remedy)
    if not (isinstance(resolution, numbers.Integral) and 2 <= resolution <= MAX_RESOLUTION):
        raise UnrectifyError(
            f"{either('resolution', '--resolution')} is {resolution!r}.",
            remedy=f"Give a whole number from 2 to {MAX_RESOLUTION}.",
        )


def _exact_boundary(
    net: Network, domain: Domain, budget: Budget, workers: int | None, device: str
) -> Boundary | None:
    part = budget.share(_SHARES["boundary"])
    with suppress(LimitError, PrecisionError):
        return decision_boundary(
            net, domain, workers, device=device, max_memory=MAX_MEMORY / 4, seconds=part
        )
    return None


def _inset(
    net: Network, domain: Domain, budget: Budget, regions: int
) -> tuple[Partition, float] | tuple[None, None]:
    with suppress(BudgetSpentError):
        for attempt in range(_INSET_TRIES):
            scale = Sizer(net, Resources(budget=budget)).scale_for(domain, regions / 2 / 8**attempt)
            part = budget.share(_SHARES["try"])
            if inset := try_partition(net, domain.scaled(scale), part, regions):
                return inset, scale
    return None, None


def _doubts(refiner: Refiner, values: np.ndarray) -> list[str]:
    """What the user must know about rounding, and about values that are missing."""
    evaluator, notes = refiner.evaluator, []
    if evaluator.lapse:
        notes.append(
            f"In float32 an output errs by {evaluator.lapse:.2g} here, which would show, so the "
            "samples were taken in float64."
        )
    if evaluator.precision == "float64":
        errors, visible = evaluator.float64_errors(), refiner.visible_errors()
        if (is_noisy := (errors > visible) & (visible > 0)).any():
            notes.append(
                f"Even in float64 an output errs by about {errors[is_noisy].max():.1g} here, so "
                "the picture may show rounding and not the network."
            )
    if lost := np.isnan(values).any(1).sum():
        notes.append(f"At {lost:,} of the points an output is not finite. They are left blank.")
    return notes
