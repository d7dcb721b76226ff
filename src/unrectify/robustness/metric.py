"""How far an input is from a sample, and where it may go."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from unrectify.graph.arrays import as_numbers, check_layout
from unrectify.graph.frames import in_input_order
from unrectify.graph.network import Network
from unrectify.lipschitz_bounds.metric import checked_norm
from unrectify.numerics.rounding import gamma
from unrectify.support.errors import DataError
from unrectify.support.spelling import either

_NEWTON_STEPS = 8


@dataclass(frozen=True, eq=False)
class Metric:
    """The ``norm`` of the *move*: each input's change divided by its ``scale``.

    An input of scale 0 stays where it is. Valid inputs lie from ``low`` to ``high``.
    """

    norm: float
    scale: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, net: Network, norm: Any = 2, scale: Any = None, bounds: Any = None) -> "Metric":
        """From a user's arguments."""
        checked_norm(norm)
        name = either("scale", "--unit")
        scale = _for_each_input(1.0 if scale is None else scale, name, net)
        if not ((scale >= 0) & (scale < math.inf)).all():
            raise DataError(
                f"{name} must be finite and not negative.",
                remedy="Give the size of one step of each input, or 0 for one that may not move.",
            )
        try:
            low, high = (None, None) if bounds is None else bounds
        except (TypeError, ValueError) as error:
            raise DataError("bounds is no pair.", remedy="Give both ends, as in (0, 1).") from error
        names = either("The lower end of bounds", "--lower"), either("The upper end", "--upper")
        low = _for_each_input(-math.inf if low is None else low, names[0], net)
        high = _for_each_input(math.inf if high is None else high, names[1], net)
        if not (low <= high).all():
            axis = int(np.argmin(low <= high))
            raise DataError(
                f"The valid range of {net.input_name(axis)} is empty: from {low[axis]} to "
                f"{high[axis]}.",
                remedy="Give the lower end first.",
            )
        if not (scale := np.where(low < high, scale, 0)).any():
            raise DataError(
                "No input may move.", remedy=f"Give some input a valid range, and a {name} above 0."
            )
        return cls(float(norm), scale, low, high)

    def check_valid(self, points: np.ndarray, first: int) -> None:
        """``first`` is the number of the first sample, for the message."""
        if (is_outside := (points < self.low) | (points > self.high)).any():
            row, axis = np.argwhere(is_outside)[0]
            raise DataError(
                f"Sample {first + row} holds {points[row, axis]} at position {axis}, outside the "
                f"valid range from {self.low[axis]} to {self.high[axis]}.",
                remedy="Give the range in the units that the network reads.",
            )

    @property
    def is_bounded(self) -> bool:
        """Whether some input has an end to its valid range."""
        return bool(np.isfinite(self.low).any() or np.isfinite(self.high).any())

    def farthest(self, point: np.ndarray) -> float:
        """A proven bound on the distance of every valid input, which may be ∞."""
        corner = np.where(point - self.low > self.high - point, self.low, self.high)
        corner = np.where(self.scale > 0, corner, point)
        if not np.isfinite(corner).all():
            return math.inf
        return float(self.distances(point, corner)) * (1 + gamma(2))

    def moves(self, samples: np.ndarray, points: np.ndarray) -> np.ndarray:
        return (points - samples) / np.where(self.scale > 0, self.scale, 1)

    def moved(self, samples: np.ndarray, moves: np.ndarray) -> np.ndarray:
        """The valid inputs nearest to where these moves lead."""
        points = moves * self.scale
        points += samples
        return points.clip(self.low, self.high, out=points) if self.is_bounded else points

    def lengths(self, moves: np.ndarray) -> np.ndarray:
        if self.norm == 2:
            return np.sqrt(np.einsum("...i,...i", moves, moves))
        return np.abs(moves).max(-1)

    def distances(self, samples: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Proven upper bounds. Dividing by the largest move first keeps squares from underflow."""
        moves = self.moves(samples, points)
        largest = np.abs(moves).max(-1)
        shares = moves / np.where(largest > 0, largest, 1)[..., None]
        return largest * self.lengths(shares) * (1 + gamma(samples.shape[-1] + 4))

    def steps_down(self, points: np.ndarray, slopes: np.ndarray, falls: np.ndarray) -> np.ndarray:
        """The shortest valid moves from ``points`` that lower ``slopes @ move`` by ``falls``.

        Where the valid range allows no such move, it goes as far as it can.
        """
        largest = np.abs(slopes).max(1)
        largest[~(largest > 0)] = math.inf
        slopes = slopes * (np.sign(falls) / largest)[:, None]
        falls = np.abs(falls) / largest
        downhill = -slopes if self.norm == 2 else -np.sign(slopes)
        rates = -slopes * downhill
        strides = _ratios(falls, rates.sum(1))
        if not self.is_bounded:
            return strides[:, None] * downhill
        ends = self.moves(points, np.where(downhill > 0, self.high, self.low))
        limits = np.divide(ends, downhill, out=np.zeros_like(ends), where=downhill != 0)
        # The fall is concave in the stride, so Newton's method approaches it from below.
        for _ in range(_NEWTON_STEPS):
            taken = np.minimum(strides[:, None], limits)
            missing = falls - np.einsum("ij,ij->i", rates, taken)
            more = _ratios(missing, np.einsum("ij,ij->i", rates, taken < limits))
            strides += more
            if (more <= 1e-3 * strides).all():
                break
        return np.minimum(strides[:, None], limits) * downhill


def _ratios(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.zeros_like(above), where=below > 0)


def _for_each_input(values: Any, name: str, net: Network) -> np.ndarray:
    array = as_numbers(in_input_order(values, net.input_names), name).astype(np.float64)
    if array.size == 1:
        return np.full(net.input_size, array.item())
    if array.size != net.input_size:
        raise DataError(
            f"{name} has {array.size:,} values, but the network takes {net.input_size:,}.",
            remedy="Give one for each input, or one for all.",
        )
    check_layout(array.shape, net.input_shape)
    return array.ravel()
