"""The cells of the search, and the stack on which a kernel keeps them.

The *variables* are the domain's unit coordinates, the margin, the constant 1, and then the units.
The coordinates and the margin are the *axes* of a cell's polytope. So a bound on the margin is a
constraint like any other, and it cuts off more of the domain as the floor rises.
"""

from typing import NamedTuple

import numpy as np

from unrectify.numerics.compiling import compact, inlined

# A cell's counts: its group and its constraints, the fewest open units that it or an ancestor had,
# and for how many halvings that has not fallen.
GROUP, CONSTRAINTS, FEWEST_OPEN, STALLED = range(4)
ON, OPEN, OFF = 1, 0, -1


class Cell(NamedTuple):
    """A polytope, with what is proven on it. With one more leading axis, a stack of them.

    ``low`` and ``high`` hold the box, and for each unit the range of its row. A ReLU is on or off
    if that range passes 0 by rounding at most. ``constraints`` are forms as in ``simplex.py``.
    """

    low: np.ndarray
    high: np.ndarray
    states: np.ndarray
    constraints: np.ndarray
    counts: np.ndarray


@inlined
def cell_at(stack: Cell, place: int) -> Cell:
    return Cell(
        stack.low[place],
        stack.high[place],
        stack.states[place],
        stack.constraints[place],
        stack.counts[place],
    )


@inlined
def margin_axis(cell: Cell) -> int:
    """Also the number of coordinates."""
    return cell.constraints.shape[1] - 3


@compact
def copy_numbers(source: np.ndarray, target: np.ndarray) -> None:
    for place in range(len(source)):
        target[place] = source[place]


@inlined
def copy_cell(source: Cell, target: Cell) -> None:
    copy_numbers(source.low, target.low)
    copy_numbers(source.high, target.high)
    for variable in range(len(source.states)):
        target.states[variable] = source.states[variable]
    for row in range(source.counts[CONSTRAINTS]):
        copy_numbers(source.constraints[row], target.constraints[row])
    for place in range(len(source.counts)):
        target.counts[place] = source.counts[place]
