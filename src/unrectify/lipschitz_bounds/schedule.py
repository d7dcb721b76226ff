"""Bracketing a Lipschitz constant by the best methods that fit the budget."""

import contextlib
import math
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import NamedTuple

from unrectify.domains.domain import Domain, Everywhere, check_domain
from unrectify.graph import ops
from unrectify.graph.network import Network, check_network
from unrectify.graph.selection import with_outputs
from unrectify.graph.structure import is_piecewise_linear
from unrectify.lipschitz_bounds.arcs import times
from unrectify.lipschitz_bounds.bracket import EXACT_GAP, Bracket
from unrectify.lipschitz_bounds.methods.absolute_weights import absolute_weights
from unrectify.lipschitz_bounds.methods.arc_norms import arc_norms
from unrectify.lipschitz_bounds.methods.ellipsoid import ellipsoid
from unrectify.lipschitz_bounds.methods.ellipsoid_branching import ellipsoid_branching
from unrectify.lipschitz_bounds.methods.free_layer import free_layer
from unrectify.lipschitz_bounds.methods.jacobian import has_jacobian, jacobian
from unrectify.lipschitz_bounds.metric import checked_norm
from unrectify.lipschitz_bounds.task import Bound, Method, Task
from unrectify.search.driver import MAX_MEMORY, Progress, Resources
from unrectify.support.budget import UNLIMITED, Budget, BudgetSpentError
from unrectify.support.errors import InconsistencyError, LimitError
from unrectify.support.torch_modes import in_plain_torch

# Numbers of switches. Branching usually finishes at once on the first, and in time on the second.
_VERY_FEW, _FEW = 32, 64
_SOME = 400  # It does so on this many with few inputs, and a beam search is worth trying.
_MANY = 1500  # Beyond these, a cover of the regions is quicker.
_FIRST_TRY_SECONDS = 3
_NARROW = 50_000  # Multiply-adds for one sample.
_NARROW_INPUT = 128
_COVERED_DIMENSIONS = 3
_FREE_LAYER_SHARE = 0.85
_TUNING_SHARE, _TUNING_SECONDS = 0.5, 1.0
_PROOFS_A_SPLIT = 10
_FLOAT32_GAP = 5e-5
_REFINING = "ellipsoid with branching"
_COVER = "exact partition"


def _target(task: Task) -> float:
    """A witness with this gain makes the bracket exact, with a digit to spare.

    Layers that are orthogonal in float32 leave a gap that no search of many switches closes.
    """
    is_stuck = task.upper.method == "norms along arcs" and _FEW < _switches(task) < math.inf
    return task.upper.value / (1 + (_FLOAT32_GAP if is_stuck else EXACT_GAP / 10))


def _witnesses(task: Task, budget: Budget) -> Bound:
    task.search.run(budget, _target(task))
    return Bound()


def _first_witnesses(task: Task, budget: Budget) -> Bound:
    if task.domain is None and is_piecewise_linear(task.net):
        with contextlib.suppress(LimitError):
            free_layer(task, budget.share(_FREE_LAYER_SHARE))
    return _witnesses(task, budget)


# These import numba, which is slow.
def _regions(task: Task, budget: Budget) -> Bound:
    from unrectify.lipschitz_bounds.methods.regions import regions

    return regions(task, budget)


def _branching(task: Task, budget: Budget) -> Bound:
    from unrectify.lipschitz_bounds.methods.branching import branching

    return branching(task, budget)


def _beam_search(task: Task, budget: Budget) -> Bound:
    from unrectify.lipschitz_bounds.methods.branching import beam_search

    return beam_search(task, budget)


def _first_branching(task: Task, budget: Budget) -> Bound:
    """A short try. Where it may well fail, it leaves a short budget to the ellipsoid."""
    if not task.domain and _switches(task) > _VERY_FEW and budget.seconds_left < _TUNING_SECONDS:
        return Bound()
    return _branching(task, budget.capped(_FIRST_TRY_SECONDS))


def _ellipsoid(task: Task, budget: Budget) -> Bound:
    """It leaves half of the budget to branching, unless that is too short for both."""
    if _suits_branching(task) and budget.seconds_left > _TUNING_SECONDS:
        budget = budget.share(max(_TUNING_SHARE, _TUNING_SECONDS / budget.seconds_left))
    return ellipsoid(task, budget)


def _switches(task: Task) -> float:
    """How many units and maxima may switch. It is infinite where other operations bend too."""
    if not is_piecewise_linear(task.net):
        return math.inf
    maxima = (node.op for node in task.net.nodes if isinstance(node.op, ops.Max))
    return task.units.unstable_count + sum(op.index[1:].numel() for op in maxima)


def _may_finish_at_once(task: Task) -> bool:
    return _switches(task) <= (_SOME if task.domain and task.has_few_inputs else _FEW)


def _may_finish(task: Task) -> bool:
    if task.domain and task.has_few_inputs:
        return is_piecewise_linear(task.net)
    return _switches(task) <= _FEW


def _suits_branching(task: Task) -> bool:
    """With more inputs, or in the ℓ∞ norm, the slower ellipsoid with branching is tighter."""
    is_narrow = task.witnesses.size <= _NARROW_INPUT and (task.norm == 2 or task.has_few_inputs)
    return _may_finish(task) or (is_narrow and _switches(task) <= _SOME)


def _suits_cover(task: Task) -> bool:
    has_many = task.has_few_inputs and task.domain is not None and _switches(task) > _MANY
    fits = has_many or task.witnesses.size <= _COVERED_DIMENSIONS
    return fits and is_piecewise_linear(task.net)


def _is_bounded(task: Task) -> bool:
    return task.upper.value < math.inf


def _ellipsoid_branching(task: Task, budget: Budget) -> Bound:
    """One split takes as long as many proofs, and is worthless if it is cut short."""
    if task.tuned and _PROOFS_A_SPLIT * task.tuned.problem.plan.proof_seconds > budget.seconds_left:
        task.cut_short[_REFINING] = None
        return Bound()
    return ellipsoid_branching(task, budget)


def _can_refine_ellipsoid(task: Task) -> bool:
    return task.tuned is not None and task.units.unstable_count > 0


class Stage(NamedTuple):
    """If it ``applies``, a method runs with a ``share`` of the budget that is left.

    It is left out once the ends have met, unless it is quick. A method for the upper end is left
    out once that is tight. Any is left out once the share ``latest`` of the whole budget is spent.
    Where the budget ends a stage with a ``name``, the result reports that.
    """

    method: Method
    share: float
    applies: Callable[[Task], object] = lambda _: True
    is_quick: bool = False
    latest: float | None = None
    name: str | None = None

    def is_needed(self, task: Task) -> bool:
        can_gain = self.method in (_first_witnesses, _witnesses) or not task.upper.is_tight
        return self.is_quick or (can_gain and task.witnesses.best.gain < _target(task))


_PLANNED_SHARE = 0.9  # The rest is for the step in progress when the budget ends.
_UPPER_SHARE = 0.7  # About so much of the seconds goes to the upper end of a wide network.
_LATE = 8 / 9
SCHEDULE = (
    Stage(arc_norms, 1, is_quick=True),
    Stage(absolute_weights, 1, lambda t: t.norm != 2, is_quick=True),
    Stage(jacobian, 0.5, has_jacobian, is_quick=True, name="interval Jacobian"),
    # A line or a plane has so few regions that listing them is quickest.
    Stage(
        _regions,
        0.7,
        lambda t: t.domain and t.domain.dimension <= 2 and _suits_cover(t),
        name=_COVER,
    ),
    Stage(_first_branching, 0.4, _may_finish_at_once),
    Stage(
        _regions,
        0.7,
        lambda t: t.domain and t.domain.dimension > 2 and _suits_cover(t),
        name=_COVER,
    ),
    Stage(_regions, 0.1, lambda t: not t.domain and _suits_cover(t)),
    Stage(_first_witnesses, 0.8, lambda t: not _is_bounded(t)),
    Stage(_first_witnesses, 0.3, lambda t: _is_bounded(t) and t.net.cost < _NARROW),
    # The upper end of a wide network needs nearly all the time.
    Stage(_first_witnesses, 0.125, lambda t: _is_bounded(t) and t.net.cost >= _NARROW),
    Stage(_ellipsoid, 1, _is_bounded),
    Stage(_witnesses, 0.8, lambda t: not t.domain and not _may_finish(t), latest=_LATE),
    Stage(_beam_search, 0.2, lambda t: not t.domain and _switches(t) <= _SOME, latest=_LATE),
    Stage(_branching, 1, _suits_branching, latest=_LATE, name="branching on switches"),
    Stage(_ellipsoid_branching, 0.95, _can_refine_ellipsoid, name=_REFINING),
    Stage(_witnesses, 0.8, latest=_LATE),
)


@in_plain_torch
def lipschitz(
    net: Network,
    domain: Domain | None = None,
    norm: float = 2,
    outputs: Sequence[int] | int | None = None,
    seconds: float | Budget = 10,
    *,
    workers: int | None = None,
    executor: Executor | None = None,
    max_memory: float = MAX_MEMORY,
    progress: Callable[[Progress], None] | None = None,
) -> Bracket:
    """Bracket the Lipschitz constant of ``net``, everywhere or between inputs in a ``domain``.

    ``norm``, 2 or ``math.inf``, measures both inputs and outputs. ``outputs`` picks flat output
    indices. ``seconds`` limits the time, apart from compiling kernels on the very first run.

    Branching runs on ``workers`` threads, by default every core, or on an ``executor``. It keeps
    its open cells within ``max_memory`` bytes, and calls ``progress`` after each batch of them.
    """
    check_network(net)
    checked_norm(norm)
    if domain is not None:
        check_domain(net, domain, may_be_unbounded=isinstance(domain, Everywhere))
        domain = domain if domain.is_bounded else None
    net = with_outputs(net.to("cpu"), outputs)
    budget = Budget.of(seconds).share(_PLANNED_SHARE)
    windows = [budget.share(stage.latest) if stage.latest else UNLIMITED for stage in SCHEDULE]
    if workers is None and executor is None and budget.moment == math.inf:
        workers = 1  # Steps alone give the same result on any machine.
    task = Task(net, domain, norm, budget, Resources(workers, executor, max_memory, progress))
    for stage, window in zip(SCHEDULE, windows):
        if not (stage.is_needed(task) and stage.applies(task)):
            continue
        has_ended = not window.is_spent and _run(stage, task, budget.share(stage.share))
        if stage.name and not has_ended:
            task.cut_short[stage.name] = None
    return _bracket(task)


def _run(stage: Stage, task: Task, budget: Budget) -> bool:
    """Keep the better upper end. Returns whether the stage came to its end within the budget."""
    try:
        bound = stage.method(task, budget)
    except LimitError as error:
        return not isinstance(error, BudgetSpentError)
    best = bound if bound.value < task.upper.value else task.upper
    task.upper = best._replace(is_tight=bound.is_tight or task.upper.is_tight)
    return not budget.is_spent


def _most_promising(task: Task) -> str | None:
    """The method that more time would help most: the best so far, the ellipsoid, or the latest."""
    gain = task.witnesses.best.gain
    is_open = not task.upper.is_tight and gain * (1 + EXACT_GAP) < _target(task)
    names = [task.upper.method, "ellipsoid", *reversed(task.cut_short)]
    return next((name for name in names if is_open and name in task.cut_short), None)


def _bracket(task: Task) -> Bracket:
    witness, (upper, method, _), notes = task.witnesses.best, task.upper, []
    if obstacle := None if _is_bounded(task) else task.arcs.obstacle:
        remedy = "A smaller domain may have one." if task.domain else "A box may have one."
        notes.append(f"{obstacle.name!r} ({obstacle.op.label}) has no finite bound here. {remedy}")
    if witness.assured > upper:
        raise InconsistencyError(
            f"Two inputs have the gain {witness.gain!r}, which is above the bound {upper!r} that "
            f"{method} gave"
        )
    cut_short = _most_promising(task)
    needed = task.cut_short[cut_short] if cut_short else None
    return Bracket(
        # A gain can pass a tight bound by its own rounding, which is then taken off.
        witness.gain if witness.gain <= upper else max(witness.assured, 0.0),
        upper,
        witness.inputs,
        method,
        times(task.length, task.arcs.by_the_paper()[-1]),
        arc_norms(task, UNLIMITED).value,
        task.norm,
        task.domain is None,
        obstacle.name if obstacle else None,
        tuple(notes),
        task.given.input_names,
        cut_short,
        needed and float(f"{needed / _UPPER_SHARE:.1g}"),
    )
