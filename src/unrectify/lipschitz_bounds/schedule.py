"""Bracketing a Lipschitz constant by the best methods that fit the budget."""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from unrectify.domains.domain import MAX_DIMENSION, Domain, Everywhere, check_domain
from unrectify.graph.network import Network, check_network
from unrectify.graph.selection import with_outputs
from unrectify.graph.structure import is_piecewise_linear
from unrectify.lipschitz_bounds.arcs import times
from unrectify.lipschitz_bounds.bracket import EXACT_GAP, Bracket
from unrectify.lipschitz_bounds.methods.absolute_weights import absolute_weights
from unrectify.lipschitz_bounds.methods.arc_norms import arc_norms
from unrectify.lipschitz_bounds.methods.ellipsoid import ellipsoid
from unrectify.lipschitz_bounds.methods.ellipsoid_branching import ellipsoid_branching
from unrectify.lipschitz_bounds.methods.jacobian import has_jacobian, jacobian
from unrectify.lipschitz_bounds.methods.pattern_branching import pattern_branching
from unrectify.lipschitz_bounds.metric import checked_norm
from unrectify.lipschitz_bounds.task import Bound, Method, Task
from unrectify.support.budget import UNLIMITED, Budget
from unrectify.support.errors import InconsistencyError, LimitError
from unrectify.support.torch_modes import in_plain_torch

_ENUMERABLE = 64  # Unstable units on a domain, where linear programs prune the patterns,
_ENUMERABLE_GLOBALLY = 12  # and without one.
_NARROW = 50_000  # Multiply-adds for one sample.
_SEARCHED_DIMENSIONS = 3


def _target(task: Task) -> float:
    """A witness with this gain makes the bracket exact, with a digit to spare."""
    return task.upper.value / (1 + EXACT_GAP / 10)


def _witnesses(task: Task, budget: Budget) -> Bound:
    task.search.run(budget, _target(task))
    return Bound()


def _regions(task: Task, budget: Budget) -> Bound:
    from unrectify.lipschitz_bounds.methods.regions import regions  # It imports numba, slowly.

    return regions(task, budget)


def _has_regions(net: Network, domain: Domain | None) -> bool:
    fits = domain.dimension <= MAX_DIMENSION if domain else net.input_size <= _SEARCHED_DIMENSIONS
    return fits and is_piecewise_linear(net)


def _is_bounded(task: Task) -> bool:
    return task.upper.value < math.inf


def _has_few_patterns(task: Task) -> bool:
    limit = _ENUMERABLE if task.domain else _ENUMERABLE_GLOBALLY
    return _is_bounded(task) and task.units.unstable_count <= limit and has_jacobian(task)


def _has_many_patterns(task: Task) -> bool:
    return _is_bounded(task) and not _has_few_patterns(task)


class Stage(NamedTuple):
    """If it ``applies``, a method runs with a ``share`` of the budget that is left.

    It is left out once the ends have met, unless it is quick. It is also left out once the share
    ``latest`` of the whole budget is spent.
    """

    method: Method
    share: float
    applies: Callable[[Task], object] = lambda _: True
    is_quick: bool = False
    latest: float | None = None


_PLANNED_SHARE = 0.9  # The rest is for the step in progress when the budget ends.
SCHEDULE = (
    Stage(arc_norms, 1, is_quick=True),
    Stage(absolute_weights, 1, lambda t: t.norm != 2, is_quick=True),
    Stage(jacobian, 0.5, has_jacobian, is_quick=True),
    Stage(_regions, 0.7, lambda t: t.domain and _has_regions(t.net, t.domain)),
    Stage(_regions, 0.1, lambda t: not t.domain and _has_regions(t.net, None)),
    Stage(_witnesses, 0.8, lambda t: not _is_bounded(t)),
    Stage(_witnesses, 0.3, lambda t: _is_bounded(t) and t.net.cost < _NARROW),
    # The upper end of a wide network needs nearly all the time.
    Stage(_witnesses, 0.125, lambda t: _is_bounded(t) and t.net.cost >= _NARROW),
    Stage(ellipsoid, 0.3, _has_few_patterns),
    Stage(pattern_branching, 1, _has_few_patterns),
    Stage(ellipsoid, 1, _has_many_patterns),
    Stage(
        ellipsoid_branching,
        0.95,
        lambda t: t.domain and t.units.unstable_count and _has_many_patterns(t),
    ),
    Stage(_witnesses, 0.8, latest=8 / 9),
)


@in_plain_torch
def lipschitz(
    net: Network,
    domain: Domain | None = None,
    norm: float = 2,
    outputs: Sequence[int] | int | None = None,
    seconds: float | Budget = 10,
) -> Bracket:
    """Bracket the Lipschitz constant of ``net``, everywhere or between inputs in a ``domain``.

    ``norm``, 2 or ``math.inf``, measures both inputs and outputs. ``outputs`` picks flat output
    indices. ``seconds`` limits the time, apart from compiling kernels on the very first run.
    """
    check_network(net)
    checked_norm(norm)
    if domain is not None:
        check_domain(net, domain, may_be_unbounded=isinstance(domain, Everywhere))
        domain = domain if domain.is_bounded else None
    net = with_outputs(net.to("cpu"), outputs)
    budget = Budget.of(seconds).share(_PLANNED_SHARE)
    windows = [budget.share(stage.latest) if stage.latest else UNLIMITED for stage in SCHEDULE]
    task = Task(net, domain, norm, budget)
    for stage, window in zip(SCHEDULE, windows):
        is_needed = stage.is_quick or task.witnesses.best.gain < _target(task)
        if is_needed and not window.is_spent and stage.applies(task):
            with contextlib.suppress(LimitError):
                bound = stage.method(task, budget.share(stage.share))
                task.upper = bound if bound.value < task.upper.value else task.upper
    return _bracket(task)


def _bracket(task: Task) -> Bracket:
    witness, (upper, method), notes = task.witnesses.best, task.upper, []
    if obstacle := None if _is_bounded(task) else task.arcs.obstacle:
        remedy = "A smaller domain may have one." if task.domain else "A box may have one."
        notes.append(f"{obstacle.name!r} ({obstacle.op.label}) has no finite bound here. {remedy}")
    if witness.assured > upper:
        raise InconsistencyError(
            f"Two inputs have the gain {witness.gain!r}, which is above the bound {upper!r} that "
            f"{method} gave"
        )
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
    )
