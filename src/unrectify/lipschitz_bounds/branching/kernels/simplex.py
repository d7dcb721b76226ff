"""The point of the cube [-1, 1]^d where the least of some affine forms is largest.

The answer is only a hint. The variables are the axes, then that least value, called the *depth*,
and then by how much each form exceeds it. The tableau says how the basic variables move with the
nonbasic ones, which may rest anywhere within their bounds.
"""

import numpy as np

from unrectify.lipschitz_bounds.branching.kernels.layout import Program
from unrectify.numerics.compiling import inlined, outlined

_LEAST_GAIN, _LEAST_PIVOT = 1e-11, 1e-9
_STEPS_A_VARIABLE = 8


@outlined
def exchange(tableau: np.ndarray, height: int, width: int, row: int, column: int) -> None:
    """Solve a row for the variable of a column, and put that into the other rows."""
    solved, pivot = tableau[row], tableau[row, column]
    solved[column] = -1.0
    for place in range(np.uint64(width)):
        solved[place] *= -1 / pivot
    for other in range(height):
        if other != row:
            own, factor = tableau[other], tableau[other, column]
            own[column] = 0.0
            for place in range(np.uint64(width)):
                own[place] += factor * solved[place]


@inlined
def _room(program: Program, variable: int, rate: float, axes: int) -> float:
    """How long a variable can move at this rate."""
    value = program.values[variable]
    if variable < axes:
        return max((1 - value if rate > 0 else 1 + value) / abs(rate), 0.0)
    return max(value / -rate, 0.0) if rate < 0 and variable > axes else np.inf


@inlined
def _swap(program: Program, height: int, axes: int, row: int, column: int) -> None:
    exchange(program.tableau, height, axes + 1, row, column)
    program.basic[row], program.nonbasic[column] = program.nonbasic[column], program.basic[row]


@inlined
def _start(program: Program, height: int, axes: int) -> int:
    """Begin at the centre, and return the row of the depth."""
    least = 0
    for row in range(height):
        least = row if program.rows[row, axes] < program.rows[least, axes] else least
    for row in range(height):
        for axis in range(axes):
            program.tableau[row, axis] = program.rows[row, axis]
        program.tableau[row, axes], program.basic[row] = -1.0, axes + 1 + row
        program.values[axes + 1 + row] = program.rows[row, axes] - program.rows[least, axes]
    for axis in range(axes + 1):
        program.nonbasic[axis], program.values[axis] = axis, 0.0
    program.values[axes] = program.rows[least, axes]
    _swap(program, height, axes, least, axes)
    return least


@inlined
def _entering(program: Program, objective: int, axes: int) -> int:
    """The column that raises the depth fastest, or -1 at the optimum."""
    best, gain = -1, _LEAST_GAIN
    for column in range(axes + 1):
        rate, variable = program.tableau[objective, column], program.nonbasic[column]
        if abs(rate) > gain and _room(program, variable, rate, axes) > 0:
            best, gain = column, abs(rate)
    return best


@outlined
def deepest_point(program: Program, height: int, axes: int, enough: float) -> float:
    """The depth, or one above ``enough``. It leaves the point's ``values``, and the ``duals``."""
    tableau, values, objective = program.tableau, program.values, _start(program, height, axes)
    for _ in range(_STEPS_A_VARIABLE * (height + axes)):
        column = _entering(program, objective, axes)
        if column < 0 or values[axes] > enough:
            break
        sign, entering = 1.0 if tableau[objective, column] > 0 else -1.0, program.nonbasic[column]
        step, leaving = _room(program, entering, sign, axes), -1
        for row in range(height):
            if abs(tableau[row, column]) > _LEAST_PIVOT:
                room = _room(program, program.basic[row], sign * tableau[row, column], axes)
                if room < step:
                    step, leaving = room, row
        if step == np.inf:
            break
        values[entering] += sign * step
        for row in range(height):
            values[program.basic[row]] += sign * step * tableau[row, column]
        stopped = entering if leaving < 0 else program.basic[leaving]
        values[stopped] = 0.0 if stopped > axes else 1.0 if values[stopped] > 0 else -1.0
        if leaving >= 0:
            _swap(program, height, axes, leaving, column)
    for row in range(height):
        program.duals[row] = 0.0
    for column in range(axes + 1):
        if program.nonbasic[column] > axes and -tableau[objective, column] > _LEAST_GAIN:
            program.duals[program.nonbasic[column] - axes - 1] = -tableau[objective, column]
    return values[axes]
