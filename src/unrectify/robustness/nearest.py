"""``nearest_change`` and ``certified_radius``."""

import math
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

import numpy as np

from unrectify.graph.arrays import LazyRows, as_numbers, as_samples
from unrectify.graph.data_sets import data_set
from unrectify.graph.decisions.labels import true_classes
from unrectify.graph.frames import in_input_order
from unrectify.graph.network import Network, check_network
from unrectify.robustness.contest import Contest
from unrectify.robustness.metric import Metric
from unrectify.robustness.result import NearestChange
from unrectify.robustness.schedule import Progress, Schedule
from unrectify.search.driver import Resources
from unrectify.support.budget import Budget
from unrectify.support.errors import UnrectifyError
from unrectify.support.spelling import either
from unrectify.support.torch_modes import in_plain_torch


@in_plain_torch
def nearest_change(
    net: Network,
    x: Any,
    norm: float = 2,
    scale: Any = None,
    seconds: float | Budget = 10,
    *,
    labels: Any = None,
    bounds: tuple[Any, Any] | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    max_memory: float = Resources.max_memory,
    progress: Callable[[Progress], None] | None = None,
) -> NearestChange:
    """How far from ``x``, one sample or a batch, ``net`` first chooses another class.

    The distance is the ``norm``, 2 or ``math.inf``, of each input's change divided by its
    ``scale``. An input of scale 0 may not move. ``bounds`` is the valid range, such as (0, 1).
    The scale and each end are one number, or one for each input. With ``labels``, the result gives
    certified accuracy.

    ``seconds`` covers all samples. The work runs on ``workers`` threads or on an ``executor``,
    keeps its open cells within ``max_memory`` bytes, and tells ``progress`` how it stands.
    """
    data = data_set(net, x, labels)
    net, rows = data.network, data.rows
    contest, budget = Contest.of(net), Budget.of(seconds)
    metric = Metric.of(net, norm, scale, bounds)
    if not max_memory > 0:
        name = either("max_memory", "--max-memory")
        raise UnrectifyError(f"{name} is {max_memory}.", remedy="Give a positive size.")
    label, notes = true_classes(net, data.labels)
    with np.errstate(all="ignore"):
        schedule = Schedule(
            contest, metric, rows, Resources(workers, executor, max_memory), progress
        )
        schedule.run(budget, wants_witnesses=True)
    fields = _fields(schedule) | {"label": label}
    if len(rows) == 1 and not _is_batch(x, net):
        fields = {key: _only_entry(values) for key, values in fields.items()}
        fields |= {"witness": None, "witness_class": None} if fields["upper"] == math.inf else {}
    assert net.decision
    notes = [*dict.fromkeys([*data.notes, *notes, *net.decision.notes]), *_notes(schedule)]
    return NearestChange(
        **fields,
        norm=metric.norm,
        is_scaled=scale is not None,
        decision=net.decision,
        notes=tuple(notes),
        may_improve=len(schedule.open_rows()) > 0,
        input_names=net.input_names,
        output_names=net.output_names,
    )


def _is_batch(x: Any, net: Network) -> bool:
    """Whether a single sample came with an axis for the samples."""
    if isinstance(x, LazyRows):
        return True
    shape = as_numbers(in_input_order(x, net.input_names)).shape
    return len(shape) > 1 and shape[0] == 1 and shape != net.input_shape


def _fields(schedule: Schedule) -> dict[str, Any]:
    found, contest = schedule.witnesses, schedule.contest
    has_witness, classes = found.distances < math.inf, np.full(len(found.distances), -1)
    classes[has_witness] = contest.winners(contest.scores(found.points[has_witness]))
    return {
        "lower": schedule.lower,
        "upper": found.distances,
        "witness": found.points,
        "top_class": schedule.classes,
        "witness_class": classes,
        "witness_is_proven": found.are_proven,
    }


def _only_entry(values: np.ndarray | None) -> Any:
    return values if values is None else values[0] if values.ndim > 1 else values.item()


def _notes(schedule: Schedule) -> list[str]:
    found, count = schedule.witnesses, len(schedule.lower)
    has_witness, never = found.distances < math.inf, schedule.lower == math.inf
    is_open = np.isin(np.arange(count), schedule.open_rows())
    sentences = {
        "no valid input has another class": never,
        "no other class was found, though there may be one": ~has_witness & ~never,
        "the two ends have not met. More seconds may narrow the gap": is_open,
        "the gap narrows no further, as where two classes tie without crossing": (
            has_witness & ~is_open & ~schedule.are_exact
        ),
        "the witness has another class in float64, but rounding could not be ruled out": (
            has_witness & ~found.are_proven
        ),
        "the witness may lose its class in float32": has_witness & ~found.survive,
    }
    return [
        f"For {f'{rows.sum():,} of {count:,} samples' if count > 1 else 'this sample'}, {sentence}."
        for sentence, rows in sentences.items()
        if rows.any()
    ]


@in_plain_torch
def certified_radius(
    net: Network, x: Any, seconds: float | Budget = 10, *, workers: int | None = None
) -> Any:
    """A proven ℓ2 radius around the input ``x`` within which ``net`` keeps its class.

    One sample gives a number, and several give an array. ``seconds`` covers them all, on
    ``workers`` threads, and more may prove larger radii.
    """
    check_network(net)
    contest, budget = Contest.of(net), Budget.of(seconds)
    rows, _ = as_samples(x, None, net.input_shape, net.input_names)
    with np.errstate(all="ignore"):
        schedule = Schedule(contest, Metric.of(net), rows, Resources(workers))
        schedule.run(budget, wants_witnesses=False)
    return schedule.lower.item() if len(rows) == 1 else schedule.lower
