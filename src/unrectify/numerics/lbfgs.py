"""L-BFGS that can be stopped after any evaluation."""

import math
from collections import deque
from collections.abc import Callable, Iterator

from torch import Tensor

_MEMORY = 40
_LONGEST_STEP = 2.0
_BACKTRACKS = 8

# The value and gradient at a point. The value is infinite where the point is infeasible.
Objective = Callable[[Tensor], tuple[float, Tensor]]


def descend(objective: Objective, point: Tensor) -> Iterator[tuple[Tensor, float]]:
    """Yield the best point and value after every evaluation, until no step helps."""
    history: deque[tuple[Tensor, Tensor]] = deque(maxlen=_MEMORY)
    value, gradient = objective(point)
    yield point, value
    while math.isfinite(value) and gradient.any():
        direction = -_precondition(gradient, history)
        slope = float(gradient @ direction)
        step = min(1.0, _LONGEST_STEP / float(direction.abs().max()))
        for _ in range(_BACKTRACKS):
            trial = point + step * direction
            new_value, new_gradient = objective(trial)
            if new_value <= value + 1e-4 * step * slope:
                break
            yield point, value
            curvature = 2 * (new_value - value - step * slope)
            step *= min(0.5, max(0.1, -slope * step / curvature)) if curvature > 0 else 0.5
        else:
            if not history:
                return
            history.clear()
            continue
        move, change = trial - point, new_gradient - gradient
        if move @ change > 1e-10 * move.norm() * change.norm():
            history.append((move, change))
        point, value, gradient = trial, new_value, new_gradient
        yield point, value


def _precondition(gradient: Tensor, history: deque[tuple[Tensor, Tensor]]) -> Tensor:
    if not history:
        return gradient * (0.5 / gradient.abs().max())
    result, weights = gradient.numpy().copy(), []
    pairs = [(move.numpy(), change.numpy()) for move, change in history]
    for move, change in reversed(pairs):
        weights.append((move * result).sum() / (move * change).sum())
        result -= weights[-1] * change
    result *= (pairs[-1][0] * pairs[-1][1]).sum() / (pairs[-1][1] ** 2).sum()
    for (move, change), weight in zip(pairs, reversed(weights)):
        result += (weight - (change * result).sum() / (move * change).sum()) * move
    return gradient.new_tensor(result)
