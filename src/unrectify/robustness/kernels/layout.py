"""What the kernels read and write.

The variables are the *move* of each input, followed by the output of each unit. Moves are measured
so that the ball which was folded has radius 1.
"""

from typing import NamedTuple

import numpy as np

# The columns of a cell's units. A unit's value z lies from LOWER to UPPER, and its output between
# two lines in z. MULTIPLIER weighs the constraint z >= LOWER if positive, and otherwise z <= UPPER.
# GAIN is the output's coefficient in the bound, and MEAN is z where that bound is least.
LOWER, UPPER, LOW_SLOPE, LOW_OFFSET, HIGH_SLOPE, HIGH_OFFSET, MULTIPLIER, GAIN, MEAN = range(9)
UNIT_COLUMNS = 9
# The rows of a cell's inputs: its box, its cap's slopes, and the move where its bound is least.
LOW, HIGH, CAP, MOVE = range(4)
INPUT_ROWS = 4


class Packed(NamedTuple):
    """A triangular system: a row for each unit, and then one for the lead over each rival.

    A row's ``spans`` are the place of its first weight, the variable that this is for, and the
    number of weights. Its ``slack``, times its coefficient in a bound, covers its own error and
    the rounding that it causes there. ``rounding`` is the relative error of any sum in a bound,
    and ``underflow`` is more than a bound can lose to underflow. ``width`` is the length of each
    unit's range on the whole ball.
    """

    weights: np.ndarray
    spans: np.ndarray
    bias: np.ndarray
    slack: np.ndarray
    width: np.ndarray
    is_relu: np.ndarray
    is_euclidean: bool
    rounding: float
    underflow: float


class Cells(NamedTuple):
    """A batch of cells, along the first axis of each array.

    Wherever the rival of a cell wins, the *cap* ``inputs[CAP] @ move + cap_offsets`` is at most 0.
    Nowhere in the cell does it win at less than ``distances``, which is infinite for an empty cell.
    """

    rows: np.ndarray
    inputs: np.ndarray
    units: np.ndarray
    cap_offsets: np.ndarray
    distances: np.ndarray
