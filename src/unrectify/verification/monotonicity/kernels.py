"""The two compiled loops: replacing units by their lines, and small linear programs."""

import numpy as np

from unrectify.numerics.compiling import inlined, kernel

# These steer the simplex method, whose rows have unit norm. No bound depends on them for its proof.
_FEASIBLE, _LEAST_PIVOT, _PIVOTS_A_PLANE = 1e-13, 1e-11, 4


@kernel
def through_lines(
    factors: np.ndarray, cells: np.ndarray, table: np.ndarray, result: np.ndarray, sums: np.ndarray
) -> None:
    """Bound rows of ``factors`` times a step from above, by factors of its source.

    For each cell, ``table`` has the lower and upper slopes, the lower and upper offsets, and the
    sizes of the terms. ``sums`` gains each row's constant, and the sizes of all that was summed.
    """
    for row in range(len(factors)):
        lines, constant, mass = table[cells[row]], 0.0, 0.0
        for unit in range(factors.shape[1]):
            factor = factors[row, unit]
            side = 1 if factor > 0 else 0
            result[row, unit] = factor * lines[side, unit]
            constant += factor * lines[2 + side, unit]
            mass += abs(factor) * lines[4, unit]
        sums[row, 0] += constant
        sums[row, 1] += mass


@kernel
def find_multipliers(
    targets: np.ndarray,
    cells: np.ndarray,
    planes: np.ndarray,
    counts: np.ndarray,
    multipliers: np.ndarray,
    points: np.ndarray,
    table: np.ndarray,
    state: np.ndarray,
    names: np.ndarray,
) -> None:
    """Maximise each target on the part of the cube [-1, 1]^n where its cell's planes are >= 0.

    This is the dual simplex method, so its ``multipliers`` give a bound wherever it stops. If the
    part is empty, they give one below the target's least value. Variable k < n is a coordinate,
    and variable n + i is plane i without its constant. ``names`` has the n variables outside the
    basis, and then those inside. ``table`` has the latter and the target in terms of the former.
    ``state`` has the value, the lower bound and the upper bound of each, in the order of ``names``.
    """
    size = targets.shape[1]
    for row in range(len(targets)):
        count = counts[cells[row]]
        _start(targets[row], planes[cells[row]], count, table, state, names)
        for _ in range(_PIVOTS_A_PLANE * count):
            leaving = _most_violated(count, table, state)
            if leaving < 0:
                break
            entering = _entering(leaving, count, table, state)
            if entering < 0:
                _follow_ray(leaving, targets[row], count, table, state, names, multipliers[row])
                break
            _pivot(leaving, entering, count, table, state, names)
        for place in range(size + count):
            if names[place] < size:
                points[row, names[place]] = state[0, place]
            elif place < size:
                multipliers[row, names[place] - size] = max(0.0, -table[count, place])


@inlined
def _start(
    target: np.ndarray,
    planes: np.ndarray,
    count: int,
    table: np.ndarray,
    state: np.ndarray,
    names: np.ndarray,
) -> None:
    """Begin at the cube's best corner. No plane exceeds 1 on the cube, so 2 is never reached."""
    size = len(target)
    for k in range(size):
        table[count, k], names[k] = target[k], k
        state[0, k], state[1, k], state[2, k] = 1.0 if target[k] > 0 else -1.0, -1.0, 1.0
    for i in range(count):
        value = 0.0
        for k in range(size):
            table[i, k] = planes[i, k]
            value += planes[i, k] * state[0, k]
        state[0, size + i] = value
        names[size + i], state[1, size + i], state[2, size + i] = size + i, -planes[i, size], 2.0


@inlined
def _most_violated(count: int, table: np.ndarray, state: np.ndarray) -> int:
    """The row of the basic variable that is farthest out of its bounds, or -1."""
    size, worst, chosen = table.shape[1], _FEASIBLE, -1
    for i in range(count):
        excess = abs(_shortfall(i, size, state))
        if excess > worst:
            worst, chosen = excess, i
    return chosen


@inlined
def _shortfall(leaving: int, size: int, state: np.ndarray) -> float:
    """The move that takes a basic variable back to its bounds."""
    value = state[0, size + leaving]
    return min(max(value, state[1, size + leaving]), state[2, size + leaving]) - value


@inlined
def _entering(leaving: int, count: int, table: np.ndarray, state: np.ndarray) -> int:
    """The ratio test. Variables that cannot make up the shortfall move to their other bound.

    Returns -1 if none is left that can. The table's spare row then has the last one's ratio.
    """
    size = table.shape[1]
    side = 1.0 if _shortfall(leaving, size, state) > 0 else -1.0
    table[count + 1, 0] = 0.0
    while True:
        chosen, least, end = -1, np.inf, 0.0
        for k in range(size):
            rate = side * table[leaving, k]
            other = state[2, k] if rate > 0 else state[1, k]
            is_free = abs(rate) > _LEAST_PIVOT and state[0, k] != other
            if is_free and abs(table[count, k]) < least * abs(rate):
                chosen, least, end = k, abs(table[count, k] / rate), other
        if chosen < 0:
            return -1
        shortfall, rate = _shortfall(leaving, size, state), table[leaving, chosen]
        if side * (shortfall - rate * (end - state[0, chosen])) <= _FEASIBLE:
            _move(chosen, state[0, chosen] + shortfall / rate, count, table, state)
            return chosen
        _move(chosen, end, count, table, state)
        table[count + 1, 0] = least


@inlined
def _move(column: int, value: float, count: int, table: np.ndarray, state: np.ndarray) -> None:
    size, change = table.shape[1], value - state[0, column]
    state[0, column] = value
    for i in range(count):
        state[0, size + i] += table[i, column] * change


@inlined
def _follow_ray(
    leaving: int,
    target: np.ndarray,
    count: int,
    table: np.ndarray,
    state: np.ndarray,
    names: np.ndarray,
    multipliers: np.ndarray,
) -> None:
    """Add so much of a row that cannot be met that the bound falls below the whole target."""
    size, span = len(target), 0.0
    for k in range(size):
        span += 3 * abs(target[k])
    shortfall = _shortfall(leaving, size, state)
    stride = (table[count + 1, 0] * abs(shortfall) + span) / shortfall
    for k in range(size):
        table[count, k] += stride * table[leaving, k]
    if names[size + leaving] >= size:
        multipliers[names[size + leaving] - size] = max(0.0, stride)


@inlined
def _pivot(
    leaving: int, entering: int, count: int, table: np.ndarray, state: np.ndarray, names: np.ndarray
) -> None:
    size = table.shape[1]
    place, scale = size + leaving, 1 / table[leaving, entering]
    is_low = state[0, place] - state[1, place] < state[2, place] - state[0, place]
    state[0, place] = state[1 if is_low else 2, place]
    for k in range(size):
        table[leaving, k] *= -scale
    table[leaving, entering] = scale
    pivot_row = table[leaving]
    for i in range(count + 1):
        if i != leaving:
            factor, table[i, entering] = table[i, entering], 0.0
            own = table[i]
            for k in range(size):
                own[k] += factor * pivot_row[k]
    names[entering], names[place] = names[place], names[entering]
    for part in range(3):
        state[part, entering], state[part, place] = state[part, place], state[part, entering]
