"""The opening of a search: rounds of tightening, which serve all groups, each with a trial.

A trial is a short search of the margin. It settles easy questions before any tightening is paid
for, and it shows whether the last round gained more than longer searching would. Once it did not,
the trial's cells become the search.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from unrectify.search.units.batch import WORK_A_SECOND, Batch
from unrectify.search.units.cells import Cell
from unrectify.search.units.kernels.lanes import LANES
from unrectify.search.units.margins import MarginSearch
from unrectify.search.units.ranges import Ranges
from unrectify.search.units.tightening import End, ends_to_tighten, tightened, work_of_ends

# The first round tunes each end's bound. The second may split so often for each, and every later
# one so many times more.
_FIRST_SPLITS, _GROWTH = 6, 4
_TRIAL_SHARE = 0.1  # Of the most that the next round can cost.
_LONGEST_TRIAL = 10 * WORK_A_SECOND
_WORTH_A_TRY = 20 * WORK_A_SECOND  # Up to this cost, the second round needs no evidence.
_LEAST_GAIN = 0.5  # As a share of what the trial's own growth gained.


@dataclass(frozen=True, eq=False)
class Survey:
    """The whole domain, for some groups. Its work goes through these fields in order."""

    groups: tuple[int, ...]
    ranges: Ranges
    round: int = 0
    ends: Sequence[End] = ()  # Those yet to be tightened in this round.
    unstarted: tuple[int, ...] = ()  # The groups that have no cells in this trial yet.
    cells: Sequence[Cell] = ()
    # The trial's work so far and its highest bound, after each turn, and the last trial's last.
    history: tuple[tuple[float, float], ...] = ()
    earlier: tuple[float, float] = (0.0, math.inf)


def advance(survey: Survey, search: MarginSearch, most_work: float) -> Survey | None:
    """One turn. Gives None if the cells that it leaves in the search are all that remains."""
    batch, layout = search.batch, search.batch.layout
    if survey.ends:
        return _tighten(survey, batch, most_work)
    search.add(survey.cells)
    if survey.unstarted:
        search.start(survey.ranges, survey.unstarted[:LANES])
        return replace(survey, unstarted=survey.unstarted[LANES:], cells=search.cells)
    splits = _FIRST_SPLITS * _GROWTH ** (survey.round - 1) if survey.round else 0
    ends = ends_to_tighten(layout, survey.ranges, splits)
    if not ends:
        return None
    cost, spent = work_of_ends(layout, ends), survey.history[-1][0] if survey.history else 0.0
    allowed = min(_TRIAL_SHARE * cost, _LONGEST_TRIAL)
    search.run(min(most_work, max(spent, allowed / 16, 1), allowed - spent))
    if search.stuck or not (cells := search.cells):
        return None
    history = (*survey.history, (spent + batch.work, cells[0].bound))
    if history[-1][0] < allowed:
        return replace(survey, cells=cells, history=history)
    gained = survey.earlier[1] - _bound_after(history, survey.earlier[0])
    by_search = _bound_after(history, history[-1][0] / _GROWTH) - history[-1][1]
    is_untried = survey.round == 1 and cost < _WORTH_A_TRY
    if not (is_untried or gained > _LEAST_GAIN * by_search):
        return None
    groups = tuple(sorted({cell.target for cell in cells}))
    return Survey(groups, survey.ranges, survey.round + 1, ends, groups, earlier=history[-1])


def _tighten(survey: Survey, batch: Batch, most_work: float) -> Survey:
    ranges, ends = survey.ranges, survey.ends
    while ends and batch.work < most_work and batch.budget.seconds_left:
        ranges, ends = tightened(batch, ranges, ends, 16 * most_work)
    return replace(survey, ranges=ranges, ends=ends)


def _bound_after(history: Sequence[tuple[float, float]], work: float) -> float:
    return next((bound for spent, bound in history if spent >= work), history[-1][1])
