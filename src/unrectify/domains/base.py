"""What every domain supplies, and the coordinates that follow from it."""

import math
from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np

from unrectify.domains.first_cell import FirstCell
from unrectify.graph.arrays import as_numbers, check_layout, squeezed
from unrectify.graph.columns import are_placeholders
from unrectify.graph.frames import in_input_order, titles_of
from unrectify.graph.names import Names
from unrectify.graph.ops import Shape
from unrectify.numerics.dyadic import Exact, as_exact
from unrectify.support.errors import DomainError


class Domain(ABC):
    """Inputs ``origin + coordinates @ directions``, for coordinates between ``low`` and ``high``.

    Analyses work in unit coordinates, which map that range to [-1, 1] on each axis. A domain that
    does not fill this cube overrides ``first_cell``.
    """

    origin: np.ndarray
    low: np.ndarray
    high: np.ndarray
    layout: Shape
    axis_names: tuple[str, ...]
    defined_by: tuple[str, ...]  # The attributes that, given as arguments, make it again.
    titles: Names | None = None  # Those of its points' values, where they came from a DataFrame.
    is_bounded = True  # Otherwise it has no unit coordinates, and no first cell.

    @property
    @abstractmethod
    def directions(self) -> np.ndarray:
        """For each coordinate, a row that says how the inputs move with it."""

    @abstractmethod
    def spanning(self, low: np.ndarray, high: np.ndarray) -> Self:
        """A domain of the same shape that reaches from the coordinates ``low`` to ``high``."""

    @property
    def first_cell(self) -> FirstCell:
        """The domain in its unit coordinates."""
        dimension = self.dimension
        volume = math.prod([2.0] * dimension)  # Unlike a power, this overflows to infinity.
        return FirstCell(np.empty((0, dimension + 1)), volume, np.zeros(dimension))

    @property
    def inner_point(self) -> np.ndarray:
        """An input well inside the domain."""
        return self.inputs_at(self.first_cell.centre)

    def moved_inside(self, points: np.ndarray) -> np.ndarray:
        """Inputs of the domain near these flat ``points``, which are from its cube."""
        return points

    def exact_directions(self) -> Exact:
        """The ``directions`` without rounding, for proofs in exact arithmetic."""
        return as_exact(self.directions)

    def named_axes(self, input_names: Names | None) -> Names:
        """The ``axis_names``, in which an axis that is one input has that input's name."""
        return self.axis_names

    def definition(self) -> list[np.ndarray]:
        return [getattr(self, name) for name in self.defined_by]

    def scaled(self, factor: float) -> Self:
        """The domain shrunk or grown about its centre, to ``factor`` times its width."""
        shift = (1 - factor) * self.first_cell.centre
        low, high = (self.middle + (shift + end) * self.half for end in (-factor, factor))
        return self.spanning(low, high).titled(self.titles)

    def window(self, low: np.ndarray, high: np.ndarray) -> Self:
        """A domain of the same shape between the unit coordinates ``low`` and ``high``."""
        return self.spanning(self.from_unit(low), self.from_unit(high)).titled(self.titles)

    def titled(self, titles: Names | None) -> Self:
        self.titles = titles
        return self

    @property
    def dimension(self) -> int:
        return len(self.low)

    @property
    def middle(self) -> np.ndarray:
        return self.low / 2 + self.high / 2

    @property
    def half(self) -> np.ndarray:
        return self.high / 2 - self.low / 2

    @property
    def volume(self) -> float:
        return float(np.prod(self.high - self.low)) * self.first_cell.share_of_cube

    @property
    def volume_scale(self) -> float:
        """The length, area or volume in input units that is 1 in the coordinates."""
        return float(abs(np.linalg.qr(self.directions.T).R.diagonal().prod()))

    @property
    def input_volume(self) -> float:
        return self.volume * self.volume_scale

    @property
    def centre(self) -> np.ndarray:
        return self.points(self.middle)

    @property
    def reach(self) -> np.ndarray:
        """How far each input moves from the centre."""
        return self.half @ np.abs(self.directions)

    @property
    def extent(self) -> np.ndarray:
        """How large each input gets, in magnitude."""
        return np.abs(self.centre) + self.reach

    def unit_forms(self) -> np.ndarray:
        """The inputs as affine forms of the unit coordinates: a row for each, then the constant."""
        return np.vstack([self.half[:, None] * self.directions, self.centre])

    def magnitudes(self, unit: np.ndarray) -> np.ndarray:
        """The summed magnitudes of the terms that make the inputs at ``unit`` coordinates."""
        return np.abs(self.centre) + (np.abs(unit) * self.half) @ np.abs(self.directions)

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Proven bounds on each input, with a margin for the rounding of centre and reach."""
        reach = self.reach + 1e-15 * (self.reach + np.abs(self.centre) + np.abs(self.origin))
        return self.centre - reach, self.centre + reach

    def points(self, coordinates: Any) -> np.ndarray:
        """The flat inputs at these ``coordinates``."""
        return self.origin + np.asarray(coordinates, dtype=np.float64) @ self.directions

    def inputs_at(self, unit: np.ndarray) -> np.ndarray:
        """The flat inputs at these ``unit`` coordinates."""
        return self.points(self.from_unit(unit))

    def coordinates(self, points: Any) -> np.ndarray:
        """The coordinates of flat input ``points``, or of their projections if they lie outside."""
        moves = as_numbers(points) - self.origin
        return np.linalg.lstsq(self.directions.T, moves.T, rcond=None)[0].T

    def from_unit(self, unit: np.ndarray) -> np.ndarray:
        """Convert from ``unit`` coordinates. The ends are exact, and small values keep digits."""
        axes = np.array(np.transpose(unit), dtype=np.float64, order="C")  # Long loops are quick.
        low, high, middle, half = (
            values.reshape(-1, *[1] * (axes.ndim - 1))
            for values in (self.low, self.high, self.middle, self.half)
        )
        result = (axes * half + middle).clip(low, high)
        np.copyto(result, low, where=axes == -1)
        np.copyto(result, high, where=axes == 1)
        return np.ascontiguousarray(result.T)

    def to_unit(self, coordinates: np.ndarray) -> np.ndarray:
        """Convert ``coordinates`` to unit coordinates."""
        return (coordinates - self.middle) / self.half

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.dimension}-D, input size {self.origin.size:,})"


def titles_among(*points: Any) -> Names | None:
    """The titles of the first point that has some, such as a row of a DataFrame."""
    found = (titles_of(point) for point in points)
    return next((tuple(own) for own in found if own and not are_placeholders(own)), None)


def read_points(**given: Any) -> tuple[Shape, list[np.ndarray]]:
    """The layout that the named points share, and each as a flat vector."""
    titles = titles_among(*given.values())
    given = {name: in_input_order(point, titles) for name, point in given.items()}
    arrays = {n: as_numbers(v, n, DomainError).astype(np.float64) for n, v in given.items()}
    layout = max((squeezed(array.shape) for array in arrays.values()), key=len)
    first = next(iter(arrays))
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            raise DomainError(f"{name} is not finite. A domain must be bounded and free of NaN.")
        if array.size != arrays[first].size:
            raise DomainError(
                f"{first} has {arrays[first].size} values but {name} has {array.size}. "
                "Give one value for each input of the network."
            )
        check_layout(array.shape, layout, DomainError)
    return layout, [array.ravel() for array in arrays.values()]
