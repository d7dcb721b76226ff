"""Lines, planes and three-dimensional slices through the input space."""

from typing import Any, Self

import numpy as np

from unrectify.domains.base import Domain, read_points, titles_among
from unrectify.graph.ops import Shape
from unrectify.numerics.dyadic import Exact, as_exact
from unrectify.support.errors import DomainError

# A direction closer than this to the span of the others, in radians, adds no usable dimension.
_LEAST_ANGLE = 1e-10
# By the dimension of the slice.
_FLAT_POINTS = {
    2: "The three points lie on one line. Choose points that span a plane.",
    3: "The four points lie in one plane. Choose points that span three dimensions.",
}
_DEPENDENT = {
    2: "u and v are dependent. Give two directions that span a plane.",
    3: "u, v and w are dependent. Give directions that span three dimensions.",
}


class Segment(Domain):
    """From ``a`` to ``b``, with the coordinate t in [0, 1]."""

    axis_names = ("t",)
    defined_by = ("a", "b")

    def __init__(self, a: Any, b: Any) -> None:
        self.layout, (self.a, self.b) = read_points(a=a, b=b)
        self.titles = titles_among(a, b)
        if (self.a == self.b).all():
            raise DomainError("The two ends of the segment coincide. Give two different points.")
        self.origin, self.low, self.high = self.a, np.zeros(1), np.ones(1)

    @property
    def directions(self) -> np.ndarray:
        return (self.b - self.a)[None]

    def exact_directions(self) -> Exact:
        (a, b), below = as_exact(np.stack([self.a, self.b]))
        return (b - a)[None], below

    def points(self, coordinates: Any) -> np.ndarray:
        """The rounded direction may stop short of ``b``, so that end is given as it is."""
        return np.where(np.asarray(coordinates) == 1, self.b, super().points(coordinates))

    def spanning(self, low: np.ndarray, high: np.ndarray) -> Self:
        return type(self)(*self.points([low, high]))


class Slice(Domain):
    """``origin + s * u + t * v``, with the coordinates (s, t) in [-1, 1]².

    With a third direction ``w`` it is three-dimensional, and the coordinate r multiplies that.
    """

    def __init__(self, origin: Any, u: Any, v: Any, w: Any = None) -> None:
        self.layout, (self.origin, *directions) = _read(origin=origin, u=u, v=v, w=w)
        self.titles = titles_among(origin, u, v, w)
        dimension = len(directions)
        _orthonormal(np.stack(directions), _DEPENDENT)
        self.u, self.v, self.w = (*directions, None)[:3]
        self.axis_names = ("s", "t", "r")[:dimension]
        self.defined_by = ("origin", "u", "v", "w")[: dimension + 1]
        self.low, self.high = -np.ones(dimension), np.ones(dimension)

    @classmethod
    def through(cls, a: Any, b: Any, c: Any, d: Any = None, *, margin: float = 0.2) -> Self:
        """A square that holds ``a``, ``b`` and ``c``, or a cube that holds ``d`` too.

        It is widened by the share ``margin``.
        """
        layout, points = _read(a=a, b=b, c=c, d=d)
        moves = np.stack(points) - points[0]
        axes = _orthonormal(moves[1:], _FLAT_POINTS)
        spots = moves @ axes.T
        middle = (spots.min(0) + spots.max(0)) / 2
        radius = (1 + margin) * np.ptp(spots, axis=0).max() / 2
        origin = (points[0] + middle @ axes).reshape(layout)
        return cls(origin, *(radius * axes)).titled(titles_among(a, b, c, d))

    @classmethod
    def around(cls, a: Any, b: Any, c: Any, radius: float, *, d: Any = None) -> Self:
        """A square of ℓ2 half-width ``radius`` about ``a``, in its plane with ``b`` and ``c``.

        With a fourth point ``d`` it is a cube.
        """
        if not radius > 0:
            raise DomainError(f"The radius is {radius}. Give a positive one.")
        layout, (centre, *others) = _read(a=a, b=b, c=c, d=d)
        axes = _orthonormal(np.stack(others) - centre, _FLAT_POINTS)
        return cls(centre.reshape(layout), *(radius * axes)).titled(titles_among(a, b, c, d))

    @property
    def directions(self) -> np.ndarray:
        return np.stack(self.definition()[1:])

    def spanning(self, low: np.ndarray, high: np.ndarray) -> Self:
        origin = self.points(low / 2 + high / 2).reshape(self.layout)
        return type(self)(origin, *((high / 2 - low / 2)[:, None] * self.directions))


def _read(**given: Any) -> tuple[Shape, list[np.ndarray]]:
    """``read_points``, where the last of the points may be None."""
    last = next(reversed(given))
    return read_points(**{n: v for n, v in given.items() if n != last or v is not None})


def _orthonormal(directions: np.ndarray, messages: dict[int, str]) -> np.ndarray:
    """Gram-Schmidt. Dependent directions raise the message for their number."""
    axes: list[np.ndarray] = []
    for direction in directions:
        if not direction.any():
            raise DomainError(messages[len(directions)])
        axis = direction / np.abs(direction).max()
        axis /= np.linalg.norm(axis)
        for _ in range(2 if axes else 0):  # The second pass removes what cancellation left behind.
            axis = axis - sum((axis @ earlier) * earlier for earlier in axes)
            if np.linalg.norm(axis) < _LEAST_ANGLE:
                raise DomainError(messages[len(directions)])
            axis /= np.linalg.norm(axis)
        axes.append(axis)
    return np.stack(axes)
