"""The opening of a search: rounds of tightening, which serve all groups, each with a trial.

A trial is a short search of the margin. It settles easy questions before any tightening is paid
for, and it shows whether the last round gained more than longer searching would. Once rounds stop
doing so, the trial's cells become the search. Each round has several times the work of the last,
so the trials that are thrown away cost only a share of the whole.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from unrectify.search.units.batch import WORK_A_SECOND, work_of
from unrectify.search.units.cells import WARM, Cell
from unrectify.search.units.kernels.lanes import LANES
from unrectify.search.units.layout import Layout
from unrectify.search.units.margins import MarginSearch
from unrectify.search.units.priorities import ends_to_tighten
from unrectify.search.units.ranges import Ranges
from unrectify.search.units.tightening import End, tighten
from unrectify.support.sizes import BATCH_VALUES

_FIRST_TRIAL_BATCHES, _GROWTH = 12, 2.5
_ROUND_TO_TRIAL = 10  # A round's allowance, as a multiple of the trial before it. Few use it all.
_LONGEST_TURN = WORK_A_SECOND / 3
# A trial has one thread, and the driver's limit on memory does not see its cells.
_LONGEST_TRIAL, _LONGEST_FINISH, _MOST_VALUES = 8 * WORK_A_SECOND, WORK_A_SECOND, BATCH_VALUES
# A round's gain is measured against what the last growth of its trial gained. With a clear one,
# another round is a safer way to the end than a trial that may yet slow down.
_LEAST_GAIN, _CLEAR_GAIN = 0.7, 4
_LETDOWNS = 2  # So many rounds in a row without the least gain end the survey.


@dataclass(frozen=True, eq=False)
class Survey:
    """The whole domain, for some groups. Its work goes through ``ends``, ``unstarted``, ``cells``.

    ``bound`` holds for all of it. The ``cells`` cover the groups that are not ``unstarted``.
    """

    bound: float
    ranges: Ranges
    unstarted: tuple[int, ...]
    allowance: float  # The work of this trial.
    ends: Sequence[End] = ()
    cells: Sequence[Cell] = ()
    finished: frozenset[tuple[int, int]] = frozenset()
    # The trial's work so far and its highest bound, after each turn. Then the first and the last
    # of these for the trial before.
    history: tuple[tuple[float, float], ...] = ()
    earlier: tuple[tuple[float, float], ...] = ((0.0, math.inf),) * 2
    letdowns: int = 0

    @classmethod
    def of(cls, bound: float, layout: Layout, ranges: Ranges, groups: Sequence[int]) -> "Survey":
        work = _FIRST_TRIAL_BATCHES * work_of(layout, len(layout.starts) - 2, len(WARM))
        return cls(bound, ranges, tuple(groups), work)


def advance(survey: Survey, search: MarginSearch, threads: int) -> Survey | None:
    """One turn. Gives None if the cells that it leaves in the search are all that remains."""
    batch = search.batch
    if survey.ends:
        done = tighten(batch.layout, survey.ranges, survey.ends, batch.budget, threads)
        search.count += done.cells_bounded
        finished = survey.finished | done.finished
        return replace(survey, ranges=done.ranges, ends=done.remaining, finished=finished)
    search.add(survey.cells)
    if survey.unstarted:
        search.start(survey.ranges, survey.unstarted[:LANES])
        survey = replace(survey, unstarted=survey.unstarted[LANES:], cells=search.cells)
        return survey if survey.unstarted else _with_trial(survey, search.cells, 0)
    spent = survey.history[-1][0]
    search.run(min(_LONGEST_TURN, survey.allowance / 8))
    if search.stuck or len(cells := search.cells) * batch.layout.rows > _MOST_VALUES:
        return None
    trial = _with_trial(survey, cells, spent + batch.work)
    if trial is None or spent + batch.work < survey.allowance:
        return trial
    return _next_round(trial, search)


def _with_trial(survey: Survey, cells: Sequence[Cell], work: float) -> Survey | None:
    if not cells:
        return None
    bound = max(cell.bound for cell in cells)
    history = (*survey.history, (work, bound))
    return replace(survey, bound=min(survey.bound, bound), cells=cells, history=history)


def _next_round(survey: Survey, search: MarginSearch) -> Survey | None:
    def bound_after(work: float) -> float:
        return next((bound for spent, bound in survey.history if spent >= work), latest)

    spent, latest = survey.history[-1]
    by_search = bound_after(spent / _GROWTH) - latest
    # The luck of the splits may hide a round's gain, so the bounds before any split count too.
    (_, first), (work, last) = survey.earlier
    by_round = max(first - survey.history[0][1], last - bound_after(work))
    letdowns = 0 if by_round > _LEAST_GAIN * by_search else survey.letdowns + 1
    allowance = _GROWTH * survey.allowance
    if letdowns == _LETDOWNS or allowance > _LONGEST_TRIAL:
        return None
    if latest - search.floor < by_search:  # At this pace, the trial is about to end.
        if allowance < _LONGEST_FINISH:
            return replace(survey, allowance=allowance)
        if by_round < _CLEAR_GAIN * by_search:
            return None
    work = _ROUND_TO_TRIAL * survey.allowance
    if not (ends := ends_to_tighten(search.batch, survey.cells, survey.finished, work)):
        return None
    return replace(
        survey,
        unstarted=tuple(sorted({cell.target for cell in survey.cells})),
        allowance=allowance,
        ends=ends,
        cells=(),
        history=(),
        earlier=(survey.history[0], survey.history[-1]),
        letdowns=letdowns,
    )
