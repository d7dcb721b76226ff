"""The nearest point of a cell's relaxation where the lead ends, with its multipliers.

It is a least-distance program, which non-negative least squares solves. The variables that the
distance does not depend on get a tiny weight. The answer is only a hint: a bound is proven by the
kernels, from the multipliers.
"""

import numpy as np
from scipy.optimize import nnls

from unrectify.numerics.rounding import TINY
from unrectify.robustness.branching.relaxation import Relaxation
from unrectify.robustness.kernels.layout import (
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
)

_TINY_WEIGHT = 1e-4
_LEAST_LEAD_SHARE = 1e-9  # An empty cell needs no lead, but every bound has it.


def project(relaxation: Relaxation, row: int, inputs: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Set a cell's slopes and multipliers, its move and its means, for a system of ReLUs.

    Returns by how much each unit's output there is above the ReLU of its value.
    """
    lower, upper, count = units[:, LOWER], units[:, UPPER], inputs.shape[1]
    (bent,) = np.nonzero((lower < 0) & (upper > 0))
    values, outputs = _forms(relaxation, count, units, bent)
    z, h, one = values[: len(units)], outputs[bent], np.eye(1, values.shape[1], values.shape[1] - 1)
    moves, (chord, height) = (
        np.eye(count, values.shape[1]),
        units[bent][:, [HIGH_SLOPE, HIGH_OFFSET]].T,
    )
    is_on = lower >= 0
    # No form of these is negative. The first three groups give the multipliers.
    groups = [
        np.where(is_on[:, None], z - lower[:, None] * one, upper[:, None] * one - z),
        np.vstack([h, h - z[bent], chord[:, None] * z[bent] + height[:, None] * one - h]),
        -values[[row]],
        (moves - inputs[LOW][:, None] * one)[inputs[LOW] > -1],
        (inputs[HIGH][:, None] * one - moves)[inputs[HIGH] < 1],
    ]
    forms = np.vstack(groups)
    sizes = np.abs(forms).max(1).clip(min=TINY)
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
    inputs[MOVE], units[:, MEAN] = point[:count], z @ point
    return (outputs @ point - (z @ point).clip(min=0)) * np.isin(range(len(units)), bent)


def _forms(
    relaxation: Relaxation, count: int, units: np.ndarray, bent: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """All rows and the units' outputs, as forms of the moves, the bent outputs and a constant."""
    size, system = count + len(bent) + 1, relaxation.system
    variables = np.zeros((count + len(units), size))
    variables[:count] = np.eye(count, size)
    variables[count + bent, count + np.arange(len(bent))] = units[bent, UPPER]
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
