"""The sets of inputs that a network is studied on. Each is an affine image of a box."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from unrectify.graph.arrays import as_numbers, check_layout, squeezed
from unrectify.graph.network import Network, check_network
from unrectify.graph.ops import Shape
from unrectify.support.errors import DomainError

MAX_DIMENSION = 8  # Of a domain whose regions are to be found.
# Directions closer than this, in radians, span no usable plane.
_LEAST_ANGLE = 1e-10


class Domain:
    """Inputs ``origin + coordinates @ directions``, for coordinates between ``low`` and ``high``.

    Analyses work in unit coordinates, which map that range to [-1, 1] on each axis.
    """

    origin: np.ndarray
    low: np.ndarray
    high: np.ndarray
    layout: Shape
    axis_names: tuple[str, ...]

    @property
    def directions(self) -> np.ndarray:
        raise NotImplementedError

    def scaled(self, factor: float) -> "Domain":
        """The domain shrunk or grown about its centre."""
        raise NotImplementedError

    def definition(self) -> list[np.ndarray]:
        """The arguments that make this domain again."""
        raise NotImplementedError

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
        return float(np.prod(self.high - self.low))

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
        """The summed magnitudes of the terms that make the inputs at these unit coordinates."""
        return np.abs(self.centre) + (np.abs(unit) * self.half) @ np.abs(self.directions)

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Proven bounds on each input."""
        reach = self.reach + 1e-15 * (self.reach + np.abs(self.centre) + np.abs(self.origin))
        return self.centre - reach, self.centre + reach

    def points(self, coordinates: Any) -> np.ndarray:
        """The flat inputs at these coordinates."""
        return self.origin + np.asarray(coordinates, dtype=np.float64) @ self.directions

    def coordinates(self, points: Any) -> np.ndarray:
        """The coordinates of flat inputs, or of their projections where they lie outside."""
        moves = as_numbers(points) - self.origin
        return np.linalg.lstsq(self.directions.T, moves.T, rcond=None)[0].T

    def window(self, low: np.ndarray, high: np.ndarray) -> "Domain":
        """The part of the domain between two corners, given in unit coordinates."""
        part = copy.copy(self)
        part.low, part.high = self.from_unit(low), self.from_unit(high)
        return part

    def from_unit(self, unit: np.ndarray) -> np.ndarray:
        """-1 and 1 give the ends exactly, and small coordinates keep their digits."""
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
        return (coordinates - self.middle) / self.half

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.dimension}-D, input size {self.origin.size:,})"

    def _take(self, names: Sequence[str], values: Sequence[Any]) -> list[np.ndarray]:
        """Read the defining points as flat vectors, and remember how they were laid out."""
        arrays = [as_numbers(v, n, DomainError).astype(np.float64) for n, v in zip(names, values)]
        self.layout = max((squeezed(array.shape) for array in arrays), key=len)
        for name, array in zip(names, arrays):
            if not np.isfinite(array).all():
                raise DomainError(
                    f"{name} is not finite. A domain must be bounded and free of NaN."
                )
            if array.size != arrays[0].size:
                raise DomainError(
                    f"{names[0]} has {arrays[0].size} values but {name} has {array.size}. "
                    "Give one value for each input of the network."
                )
            check_layout(array.shape, self.layout, DomainError)
        return [array.ravel() for array in arrays]


class Segment(Domain):
    """From ``a`` to ``b``, with the coordinate t in [0, 1]."""

    axis_names = ("t",)

    def __init__(self, a: Any, b: Any) -> None:
        self.a, self.b = self._take(("a", "b"), (a, b))
        if (self.a == self.b).all():
            raise DomainError("The two ends of the segment coincide. Give two different points.")
        self.origin, self.low, self.high = self.a, np.zeros(1), np.ones(1)

    @property
    def directions(self) -> np.ndarray:
        return (self.b - self.a)[None]

    def scaled(self, factor: float) -> "Segment":
        return Segment(*self.points([[0.5 - factor / 2], [0.5 + factor / 2]]))

    def definition(self) -> list[np.ndarray]:
        return [self.a, self.b]


class Slice(Domain):
    """``origin + s * u + t * v``, with the coordinates (s, t) in [-1, 1]²."""

    axis_names = ("s", "t")

    def __init__(self, origin: Any, u: Any, v: Any) -> None:
        self.origin, self.u, self.v = self._take(("origin", "u", "v"), (origin, u, v))
        _orthonormal(
            self.u, self.v, "u and v are dependent. Give two directions that span a plane."
        )
        self.low, self.high = -np.ones(2), np.ones(2)

    @classmethod
    def through(cls, a: Any, b: Any, c: Any, margin: float = 0.2) -> "Slice":
        """A square that holds three points, with orthogonal u and v of equal length."""
        result, first, axes, spots = cls._plane(a, b, c)
        middle = (spots.min(0) + spots.max(0)) / 2
        radius = (1 + margin) * np.ptp(spots, axis=0).max() / 2
        return result._placed(first + middle @ axes, radius * axes)

    @classmethod
    def around(cls, a: Any, b: Any, c: Any, radius: float) -> "Slice":
        """A square centred on ``a`` with this ℓ2 half-width, in the plane towards b and c."""
        if not radius > 0:
            raise DomainError(f"The radius is {radius}. Give a positive one.")
        result, first, axes, _ = cls._plane(a, b, c)
        return result._placed(first, radius * axes)

    @classmethod
    def _plane(cls, a: Any, b: Any, c: Any) -> tuple["Slice", np.ndarray, np.ndarray, np.ndarray]:
        result = cls.__new__(cls)
        points = np.stack(result._take(("a", "b", "c"), (a, b, c)))
        moves = points - points[0]
        message = "The three points lie on one line. Choose points that span a plane."
        axes = _orthonormal(moves[1], moves[2], message)
        return result, points[0], axes, moves @ axes.T

    def _placed(self, origin: np.ndarray, axes: np.ndarray) -> "Slice":
        return Slice(origin.reshape(self.layout), *axes)

    @property
    def directions(self) -> np.ndarray:
        return np.stack([self.u, self.v])

    def scaled(self, factor: float) -> "Slice":
        return self._placed(self.origin, factor * self.directions)

    def definition(self) -> list[np.ndarray]:
        return [self.origin, self.u, self.v]


class Box(Domain):
    """All inputs between two corners. Its coordinates are the axes with ``lower < upper``."""

    def __init__(self, lower: Any, upper: Any) -> None:
        self.lower, self.upper = self._take(("lower", "upper"), (lower, upper))
        if (self.lower > self.upper).any():
            axis = int(np.argmax(self.lower > self.upper))
            raise DomainError(
                f"On axis {axis}, lower ({self.lower[axis]}) is above upper ({self.upper[axis]}). "
                "Swap them."
            )
        self.axes = np.flatnonzero(self.lower < self.upper)
        if not len(self.axes):
            raise DomainError("The box is a single point. Make upper exceed lower on some axis.")
        self.origin = np.where(self.lower < self.upper, 0.0, self.lower)
        self.low, self.high = self.lower[self.axes], self.upper[self.axes]
        self.axis_names = tuple(f"x{axis}" for axis in self.axes)

    @property
    def directions(self) -> np.ndarray:
        return (np.arange(self.origin.size) == self.axes[:, None]).astype(np.float64)

    @property
    def reach(self) -> np.ndarray:
        return np.bincount(self.axes, self.half, self.origin.size)

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return self.points(self.low), self.points(self.high)

    def points(self, coordinates: Any) -> np.ndarray:
        result = np.tile(self.origin, (*np.shape(coordinates)[:-1], 1))
        result[..., self.axes] = coordinates
        return result

    def coordinates(self, points: Any) -> np.ndarray:
        return as_numbers(points)[..., self.axes].astype(np.float64)

    def scaled(self, factor: float) -> "Box":
        return Box(*(self.points(self.middle + side * factor * self.half) for side in (-1, 1)))

    def definition(self) -> list[np.ndarray]:
        return [self.lower, self.upper]


def check_domain(net: Network, domain: Domain) -> None:
    check_network(net)
    if not isinstance(domain, Domain):
        raise DomainError(f"A {type(domain).__name__} is no domain. Give a Segment, Slice or Box.")
    check_layout(domain.layout or (1,), net.input_shape, DomainError)


def _orthonormal(u: np.ndarray, v: np.ndarray, message: str) -> np.ndarray:
    if not (u.any() and v.any()):
        raise DomainError(message)
    first, second = (w / np.abs(w).max() for w in (u, v))
    first, second = first / np.linalg.norm(first), second / np.linalg.norm(second)
    for _ in range(2):  # The second pass removes what cancellation left behind.
        second = second - (second @ first) * first
        if np.linalg.norm(second) < _LEAST_ANGLE:
            raise DomainError(message)
        second /= np.linalg.norm(second)
    return np.stack([first, second])
