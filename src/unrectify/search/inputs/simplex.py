"""A proven bound on an affine form over a small polytope, by the dual simplex method.

The polytope is a box and some constraints, each a form that is not negative. A *form* is a row of
coefficients for the box's axes, then a constant, then its *slack*: how much of that constant only
covers rounding. The simplex method merely suggests multipliers. The bound is computed from them
afresh, and holds for any multipliers that are not negative.
"""

from typing import NamedTuple

import numpy as np

from unrectify.numerics.compiling import compact, inlined
from unrectify.numerics.rounding import TINY_PRODUCT, gamma

_gamma = inlined(gamma)
_CANCELLED = 1e-12  # A difference this far below its terms is taken for zero.
_PIVOT = 1e-10  # The least share of a row's scale that a pivot must be able to move it by.
_MET = 1e-15  # A violation this far below its variable's scale is ignored.


class Tableau(NamedTuple):
    """Each basic variable, and then the objective, as a form of the nonbasic ones, which are 0.

    The variables are the axes, and then the values of the constraints. An axis is measured from one
    end of the box, so that each variable may run from 0 to its ``extent``.
    """

    entries: np.ndarray
    basic: np.ndarray  # The variable of each row,
    nonbasic: np.ndarray  # and of each column.
    extent: np.ndarray
    scale: np.ndarray  # How much a variable changes across the box.
    from_top: np.ndarray  # Whether an axis is measured downwards.
    multipliers: np.ndarray  # The last solution: one for each constraint.
    combined: np.ndarray  # The objective plus the multiplied constraints.
    spent: np.ndarray  # One number, to which the work is added.


def new_tableau(axes: int, constraints: int, spent: np.ndarray) -> Tableau:
    return Tableau(
        entries=np.zeros((constraints + 1, axes + 1)),
        basic=np.zeros(constraints, np.int64),
        nonbasic=np.zeros(axes, np.int64),
        extent=np.zeros(axes + constraints),
        scale=np.zeros(axes + constraints),
        from_top=np.zeros(axes, np.bool_),
        multipliers=np.zeros(constraints),
        combined=np.zeros(axes),
        spent=spent,
    )


@inlined
def _start(
    tableau: Tableau,
    objective: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    constraints: np.ndarray,
    count: int,
) -> None:
    """Begin at the best corner of the box.

    The constraints are loosened by their slack, so that a polytope which seems empty provably is.
    """
    entries, axes = tableau.entries, len(tableau.nonbasic)
    for axis in range(axes):
        tableau.nonbasic[axis], tableau.from_top[axis] = axis, objective[axis] > 0
        tableau.extent[axis] = tableau.scale[axis] = high[axis] - low[axis]
        entries[count, axis] = -abs(objective[axis])
    from_top, extent = tableau.from_top, tableau.extent
    for row in range(count):
        value, scale = constraints[row, axes] + constraints[row, axes + 1], 0.0
        for axis in range(axes):
            weight = constraints[row, axis]
            value += weight * (high[axis] if from_top[axis] else low[axis])
            scale += abs(weight) * extent[axis]
            entries[row, axis] = -weight if from_top[axis] else weight
        entries[row, axes], tableau.basic[row] = value, axes + row
        tableau.extent[axes + row], tableau.scale[axes + row] = np.inf, scale


@inlined
def _leaving_row(tableau: Tableau, count: int) -> int:
    """The row whose variable is furthest out of range, turned so that it is negative; or -1."""
    entries, axes = tableau.entries, len(tableau.nonbasic)
    worst, leaving = _MET, -1
    for row in range(count):
        variable, value = tableau.basic[row], entries[row, axes]
        violation = max(-value, value - tableau.extent[variable])
        if violation > worst * tableau.scale[variable]:
            worst, leaving = violation / tableau.scale[variable], row
    if leaving >= 0 and entries[leaving, axes] > 0:
        variable = tableau.basic[leaving]
        for column in range(axes + 1):
            entries[leaving, column] = -entries[leaving, column]
        entries[leaving, axes] += tableau.extent[variable]
        tableau.from_top[variable] = not tableau.from_top[variable]
    return leaving


@inlined
def _move_across(tableau: Tableau, count: int, column: int) -> None:
    """Move a nonbasic axis to the other end of the box."""
    entries, axis = tableau.entries, tableau.nonbasic[column]
    for row in range(count + 1):
        entries[row, len(tableau.nonbasic)] += entries[row, column] * tableau.extent[axis]
        entries[row, column] = -entries[row, column]
    tableau.from_top[axis] = not tableau.from_top[axis]


@inlined
def _give_up_row(tableau: Tableau, count: int, row: int) -> None:
    """Go on without a row that only rounding makes impossible, as between two equal planes."""
    tableau.scale[tableau.basic[row]] = np.inf
    axes = len(tableau.nonbasic)
    for column in range(axes):
        if tableau.nonbasic[column] < axes and tableau.entries[count, column] > 0:
            _move_across(tableau, count, column)


@inlined
def _entering_column(tableau: Tableau, count: int, leaving: int) -> int:
    """The cheapest column that can raise the leaving row to 0, or -1 if none can.

    Cheaper axes that are too short for that move to their other end.
    """
    entries, axes = tableau.entries, len(tableau.nonbasic)
    least = _PIVOT * tableau.scale[tableau.basic[leaving]]
    while True:
        cheapest, furthest, entering = np.inf, 0.0, -1
        for column in range(axes):
            gain = entries[leaving, column]
            reach = gain * tableau.scale[tableau.nonbasic[column]]
            if reach > least:
                price = max(-entries[count, column], 0.0) / gain
                if price < cheapest or (price == cheapest and reach > furthest):
                    cheapest, furthest, entering = price, reach, column
        if entering < 0:
            return -1
        extent = tableau.extent[tableau.nonbasic[entering]]
        if not entries[leaving, axes] + entries[leaving, entering] * extent < 0:
            return entering
        _move_across(tableau, count, entering)


@inlined
def _pivot(tableau: Tableau, count: int, leaving: int, entering: int) -> None:
    entries, axes = tableau.entries, len(tableau.nonbasic)
    inverse = 1 / entries[leaving, entering]
    entries[leaving, entering] = -1.0
    for column in range(axes + 1):
        entries[leaving, column] *= -inverse
    for row in range(count + 1):
        factor = entries[row, entering]
        if row != leaving and factor != 0:
            entries[row, entering] = 0.0
            for column in range(axes + 1):
                old = entries[row, column]
                new = old + factor * entries[leaving, column]
                entries[row, column] = new if abs(new) > _CANCELLED * abs(old) else 0.0
    variable = tableau.basic[leaving]
    tableau.basic[leaving], tableau.nonbasic[entering] = tableau.nonbasic[entering], variable


@inlined
def _read_multipliers(tableau: Tableau, count: int, row: int) -> None:
    """Those of the objective's row, or those by which another row shows the polytope empty."""
    axes = len(tableau.nonbasic)
    for constraint in range(count):
        tableau.multipliers[constraint] = 0.0
    for column in range(axes):
        if tableau.nonbasic[column] >= axes:
            tableau.multipliers[tableau.nonbasic[column] - axes] = -tableau.entries[row, column]
    if row < count and tableau.basic[row] >= axes:
        tableau.multipliers[tableau.basic[row] - axes] = 1.0


@compact
def _certify(
    tableau: Tableau,
    objective: np.ndarray,
    share: float,
    low: np.ndarray,
    high: np.ndarray,
    constraints: np.ndarray,
    count: int,
) -> tuple[float, float]:
    """The maximum on the box of ``share`` times the objective plus the multiplied constraints."""
    multipliers, combined, axes = tableau.multipliers, tableau.combined, len(tableau.combined)
    bound, slack = share * objective[axes], share * objective[axes + 1]
    size, reach = abs(bound), 1.0
    for axis in range(axes):
        combined[axis] = share * objective[axis]
        size += abs(combined[axis]) * max(-low[axis], high[axis])
        reach += max(-low[axis], high[axis])
    for row in range(count):
        multiplier = multipliers[row]
        if multiplier > 0:
            bound += multiplier * constraints[row, axes]
            slack += multiplier * constraints[row, axes + 1]
            size += multiplier * abs(constraints[row, axes])
            for axis in range(axes):
                term = multiplier * constraints[row, axis]
                combined[axis] += term
                size += abs(term) * max(-low[axis], high[axis])
    for axis in range(axes):
        bound += combined[axis] * (high[axis] if combined[axis] > 0 else low[axis])
    rounding = _gamma(count + axes + 2) * size + TINY_PRODUCT * reach
    return (bound + rounding, slack + rounding) if slack + rounding < np.inf else (np.inf, 0.0)


@compact
def maximise(
    tableau: Tableau,
    objective: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    constraints: np.ndarray,
    count: int,
) -> tuple[float, float]:
    """A proven bound on a form where the first ``count`` constraints hold, and its slack.

    The bound is -inf if the polytope is empty, and inf if anything overflows. It is never NaN.
    """
    axes = len(tableau.nonbasic)
    _start(tableau, objective, low, high, constraints, count)
    for _ in range(4 * (count + axes)):
        tableau.spent[0] += 3.0 * (count + 2) * (axes + 2)
        leaving = _leaving_row(tableau, count)
        if leaving < 0:
            break
        entering = _entering_column(tableau, count, leaving)
        if entering >= 0:
            _pivot(tableau, count, leaving, entering)
            continue
        _read_multipliers(tableau, count, leaving)
        if _certify(tableau, objective, 0.0, low, high, constraints, count)[0] < 0:
            return -np.inf, 0.0
        _give_up_row(tableau, count, leaving)
    _read_multipliers(tableau, count, count)
    return _certify(tableau, objective, 1.0, low, high, constraints, count)


@inlined
def plain_slack(slack: float, own: float) -> float:
    """The slack of a bound, without what nearly parallel constraints add to its form's ``own``.

    They can magnify rounding without limit, but splitting the cell still gets rid of that.
    """
    return min(slack, 1e3 * own)


@inlined
def best_coordinate(
    tableau: Tableau, low: np.ndarray, high: np.ndarray, count: int, axis: int
) -> float:
    """One coordinate of the point where ``maximise`` last ended."""
    moved = 0.0
    for row in range(count):
        if tableau.basic[row] == axis and tableau.entries[row, len(tableau.nonbasic)] > 0:
            moved = tableau.entries[row, len(tableau.nonbasic)]
    if tableau.from_top[axis]:
        return max(high[axis] - moved, low[axis])
    return min(low[axis] + moved, high[axis])
