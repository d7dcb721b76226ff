"""A range for each input."""

from typing import Any, Self

import numpy as np

from unrectify.domains.base import Domain, read_points, titles_among
from unrectify.graph.arrays import as_numbers
from unrectify.graph.names import Names
from unrectify.support.errors import DomainError


class AxisDomain(Domain):
    """Its coordinates are the inputs on some ``axes``, so it needs no matrix of directions."""

    axes: np.ndarray

    @property
    def axis_names(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(f"x{axis}" for axis in self.axes)

    def named_axes(self, input_names: Names | None) -> Names:
        return tuple(input_names[axis] for axis in self.axes) if input_names else self.axis_names

    @property
    def directions(self) -> np.ndarray:
        return (np.arange(self.origin.size) == self.axes[:, None]).astype(np.float64)

    @property
    def reach(self) -> np.ndarray:
        return np.bincount(self.axes, self.half, self.origin.size)

    @property
    def volume_scale(self) -> float:
        return 1.0

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return self.points(self.low), self.points(self.high)

    def points(self, coordinates: Any) -> np.ndarray:
        result = np.tile(self.origin, (*np.shape(coordinates)[:-1], 1))
        result[..., self.axes] = coordinates
        return result

    def coordinates(self, points: Any) -> np.ndarray:
        return as_numbers(points)[..., self.axes].astype(np.float64)


class Box(AxisDomain):
    """All inputs from ``lower`` to ``upper``. Its coordinates are the axes where they differ."""

    defined_by: tuple[str, ...] = ("lower", "upper")

    def __init__(self, lower: Any, upper: Any) -> None:
        self.layout, (self.lower, self.upper) = read_points(lower=lower, upper=upper)
        self.titles = titles_among(lower, upper)
        if (self.lower > self.upper).any():
            axis = int(np.argmax(self.lower > self.upper))
            raise DomainError(
                f"On axis {axis}, lower ({self.lower[axis]}) is above upper ({self.upper[axis]}). "
                "Swap them."
            )
        self.axes = np.flatnonzero(self.lower < self.upper)
        if not len(self.axes) and not isinstance(self, Point):
            raise DomainError("The box is a single point. Make upper exceed lower on some axis.")
        self.origin = np.where(self.lower < self.upper, 0.0, self.lower)
        self.low, self.high = self.lower[self.axes], self.upper[self.axes]

    def spanning(self, low: np.ndarray, high: np.ndarray) -> Self:
        return type(self)(self.points(low), self.points(high))


class Point(Box):
    """One input, as a box with no coordinates. It can have a property, but no regions."""

    defined_by = ("origin",)

    def __init__(self, origin: Any) -> None:
        read_points(**{"The point": origin})
        super().__init__(origin, origin)

    @property
    def reach(self) -> np.ndarray:
        return np.zeros(self.origin.size)

    def spanning(self, low: np.ndarray, high: np.ndarray) -> Self:
        return self


def box_or_point(lower: np.ndarray, upper: np.ndarray) -> Box:
    return Point(lower) if np.array_equal(lower, upper) else Box(lower, upper)
