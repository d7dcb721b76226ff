"""The nearest point of a cell's relaxation where the lead ends, with its multipliers.

It is a least-distance program, which non-negative least squares solves. The variables that the
distance does not depend on get a tiny weight. The answer is only a hint: a bound is proven by the
kernels, from the multipliers.
"""

import numpy as np
from scipy.optimize import nnls

from unrectify.numerics.rounding import TINY
from unrectify.robustness.branching.relaxation import Relaxation
from unrectify.robustness.branching.splits import are_bent
from unrectify.robustness.kernels.layout import (
    CAP,
    HIGH,
    HIGH_OFFSET,
    HIGH_SLOPE,
    LOW,
    LOW_SLOPE,
    LOWER,
    MEAN,
    MOVE,
    MULTIPLIER,
    UPPER,
    Cells,
)

_MAX_VARIABLES = 300
_FREE_INPUTS = 100  # In ℓ∞, all inputs but so many are taken to move as far as they can.
_TINY_WEIGHT = 1e-4
_LEAST_LEAD_SHARE = 1e-9  # An empty cell needs no lead, but every bound has it.


def can_project(relaxation: Relaxation, units: np.ndarray) -> bool:
    """Whether a cell has only ReLUs, and its program is small."""
    inputs, system = len(relaxation.axes), relaxation.system
    free = inputs if system.is_euclidean else min(inputs, _FREE_INPUTS)
    return bool(system.is_relu.all() and free + are_bent(units).sum() <= _MAX_VARIABLES)


def is_whole(relaxation: Relaxation) -> bool:
    """Whether a projection leaves all inputs free. Otherwise it needs a well tuned cap."""
    return relaxation.system.is_euclidean or len(relaxation.axes) <= _FREE_INPUTS


def project(relaxation: Relaxation, cell: Cells, depth: float = 0.0) -> np.ndarray:
    """Set one cell's slopes, multipliers, move and means, for where the rival leads by ``depth``.

    Returns by how much each unit's output there is above the ReLU of its value.
    """
    (row,), (inputs,), (units,), _, (distance,) = cell
    lower, upper, (bent,) = units[:, LOWER], units[:, UPPER], np.nonzero(are_bent(units))
    free, moves = _moves(inputs, distance, is_whole(relaxation), len(bent))
    values, outputs = _forms(relaxation, moves, units, bent)
    z, h, one = values[: len(units)], outputs[bent], np.eye(1, moves.shape[1], moves.shape[1] - 1)
    chord, height = units[bent, HIGH_SLOPE], units[bent, HIGH_OFFSET]
    is_on = lower >= 0
    # No form of these is negative. The first three groups give the multipliers.
    groups = [
        np.where(is_on[:, None], z - lower[:, None] * one, upper[:, None] * one - z),
        np.vstack([h, h - z[bent], chord[:, None] * z[bent] + height[:, None] * one - h]),
        -values[[row]] - depth * one,
        (moves - inputs[LOW][:, None] * one)[free[inputs[LOW, free] > -1]],
        (inputs[HIGH][:, None] * one - moves)[free[inputs[HIGH, free] < 1]],
    ]
    forms = np.vstack(groups)
    sizes = np.abs(forms).max(1).clip(min=TINY)
    count = moves.shape[1] - len(bent) - 1
    point, weights = _least_distance(forms / sizes[:, None], count, relaxation.system.is_euclidean)
    weights /= sizes
    ranges, triangles, (lead,), _ = np.split(weights, np.cumsum([len(g) for g in groups[:3]]))
    lead = max(lead, _LEAST_LEAD_SHARE * (weights @ sizes) / sizes[len(ranges) + len(triangles)])
    if not (lead > 0 and np.isfinite(weights / lead).all()):
        return np.zeros(len(units))
    floor, ramp, roof = triangles.reshape(3, -1) / lead
    gain, slope = floor + ramp - roof, np.nan_to_num(ramp / (floor + ramp), nan=0.5)
    units[:, MULTIPLIER] = np.where(is_on, ranges, -ranges) / lead
    units[bent, LOW_SLOPE] = slope
    units[bent, MULTIPLIER] += np.where(gain > 0, slope, chord) * gain - (ramp - chord * roof)
    inputs[MOVE], units[:, MEAN] = moves @ point, z @ point
    return (outputs @ point - (z @ point).clip(min=0)) * are_bent(units)


def _moves(
    inputs: np.ndarray, distance: float, are_all_free: bool, bent: int
) -> tuple[np.ndarray, np.ndarray]:
    """The free inputs, and all moves as forms of their variables, the bent outputs and a constant.

    The inputs that the cap depends on most share one variable, unless their box stops them sooner.
    """
    count = inputs.shape[1]
    if are_all_free:
        return np.arange(count), np.eye(count, count + bent + 1)
    free, downhill = np.abs(inputs[CAP]).argsort()[:_FREE_INPUTS], -np.sign(inputs[CAP])
    reached = (distance * downhill).clip(inputs[LOW], inputs[HIGH])
    is_stopped = reached != distance * downhill
    moves = np.zeros((count, len(free) + bent + 2))
    moves[:, len(free)], moves[:, -1] = downhill * ~is_stopped, reached * is_stopped
    moves[free] = np.eye(len(free), moves.shape[1])
    return free, moves


def _forms(
    relaxation: Relaxation, moves: np.ndarray, units: np.ndarray, bent: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """All rows and the units' outputs, as forms like those of the moves."""
    (count, size), system = moves.shape, relaxation.system
    variables = np.vstack([moves, np.zeros((len(units), size))])
    variables[count + bent, np.arange(size - len(bent) - 1, size - 1)] = units[bent, UPPER]
    values, outputs = np.zeros((len(system.bias), size)), variables[count:]
    for block in (*relaxation.layers, relaxation.leads):
        values[block.rows] = block.weight @ variables[block.columns]
        values[block.rows, -1] += system.bias[block.rows]
        on = block.start + np.flatnonzero(units[block.rows, LOWER] >= 0)
        outputs[on] = values[on]
    return values, outputs


def _least_distance(
    forms: np.ndarray, count: int, is_euclidean: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The point, ending in 1, and the weights of the forms."""
    given, size = forms.shape
    scales = np.full(size, _TINY_WEIGHT / np.sqrt(size))
    scales[-1] = -1
    if is_euclidean:
        scales[:count] = 1
        matrix = forms / scales
    else:  # One more variable bounds every move.
        sides = np.vstack([np.eye(count, size), -np.eye(count, size)])
        matrix = np.vstack([forms, sides]) / scales
        matrix = np.column_stack([np.arange(len(matrix)) >= given, matrix])
    target = np.eye(1, matrix.shape[1], matrix.shape[1] - 1)[0]
    try:
        weights, _ = nnls(matrix.T, target, maxiter=10 * len(matrix))
    except (RuntimeError, ValueError):  # It did not converge, or a form is not finite.
        return np.zeros(size), np.zeros(given)
    residual = (weights @ matrix - target)[-size:] / scales
    return np.nan_to_num(residual / residual[-1], False, 0, 0, 0), weights[:given]
