"""The memory in which a kernel works on one cell at a time."""

from typing import NamedTuple

import numpy as np

from unrectify.search.inputs.blocks import LANES, new_blocks

# The columns of a unit's lines. Its value is at most ``SLOPE * row + ABOVE``, and at least
# ``lower slope * row + BELOW``. ``NOISE`` covers the rounding in using them, for a factor of 1.
SLOPE, ABOVE, BELOW, NOISE = range(4)


class Workspace(NamedTuple):
    """Most arrays have an entry for each variable."""

    curves: np.ndarray  # The description of each unit's function.
    underflow: float  # More than one sum of rows can lose by underflow.
    middle: np.ndarray  # A variable's value is within the radius of this, but for rounding.
    radius: np.ndarray
    size: np.ndarray  # The summed magnitudes of the terms of its row.
    lines: np.ndarray
    lower_slopes: np.ndarray  # A block, since any slope from 0 to 1 serves a ReLU.
    shares: np.ndarray  # For each coordinate, the share of the row's range that it causes.
    sums: np.ndarray  # The coefficients of sixteen sums. They are zero between uses.
    factors: np.ndarray  # The coefficients that each unit had when it was last replaced.
    slack: np.ndarray  # One block, with the rounding of those sums.
    values: np.ndarray  # The values at sixteen points.
    forms: np.ndarray  # A form for each lane.
    scores: np.ndarray
    listed: np.ndarray  # Lists of variables,
    kept: np.ndarray  # and of rows.
    mix: np.ndarray  # The weight of each output in a convex combination.
    axis_scores: np.ndarray
    witness: np.ndarray  # The best point so far, and then its margin.
    spent: np.ndarray  # One number: the work so far, in what is about a nanosecond's worth.


def new_workspace(dimension: int, curves: np.ndarray, underflow: float) -> Workspace:
    variables = len(curves)
    return Workspace(
        curves=curves,
        underflow=underflow,
        middle=np.zeros(variables),
        radius=np.zeros(variables),
        size=np.zeros(variables),
        lines=np.zeros((variables, 4)),
        lower_slopes=new_blocks(variables),
        shares=np.zeros((variables, dimension)),
        sums=new_blocks(variables),
        factors=new_blocks(variables),
        slack=new_blocks(1),
        values=new_blocks(variables),
        forms=np.zeros((LANES, dimension + 3)),
        scores=np.zeros(variables),
        listed=np.zeros(variables, np.uint32),
        kept=np.zeros(variables, np.int64),
        mix=np.zeros(variables),
        axis_scores=np.zeros(dimension),
        spent=np.zeros(1),
        witness=np.full(dimension + 1, -np.inf),
    )
