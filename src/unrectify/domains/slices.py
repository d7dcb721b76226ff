"""Lines and planes through the input space."""

from typing import Any, Self

import numpy as np

from unrectify.domains.base import Domain, read_points
from unrectify.support.errors import DomainError

# Directions closer than this, in radians, span no usable plane.
_LEAST_ANGLE = 1e-10
_COLLINEAR = "The three points lie on one line. Choose points that span a plane."
_DEPENDENT = "u and v are dependent. Give two directions that span a plane."


class Segment(Domain):
    """From ``a`` to ``b``, with the coordinate t in [0, 1]."""

    axis_names = ("t",)
    defined_by = ("a", "b")

    def __init__(self, a: Any, b: Any) -> None:
        self.layout, (self.a, self.b) = read_points(a=a, b=b)
        if (self.a == self.b).all():
            raise DomainError("The two ends of the segment coincide. Give two different points.")
        self.origin, self.low, self.high = self.a, np.zeros(1), np.ones(1)

    @property
    def directions(self) -> np.ndarray:
        return (self.b - self.a)[None]

    def spanning(self, low: np.ndarray, high: np.ndarray) -> Self:
        return type(self)(*self.points([low, high]))


class Slice(Domain):
    """``origin + s * u + t * v``, with the coordinates (s, t) in [-1, 1]²."""

    axis_names = ("s", "t")
    defined_by = ("origin", "u", "v")

    def __init__(self, origin: Any, u: Any, v: Any) -> None:
        self.layout, (self.origin, self.u, self.v) = read_points(origin=origin, u=u, v=v)
        _orthonormal(self.u, self.v, _DEPENDENT)
        self.low, self.high = -np.ones(2), np.ones(2)

    @classmethod
    def through(cls, a: Any, b: Any, c: Any, margin: float = 0.2) -> Self:
        """A square that holds ``a``, ``b`` and ``c``, widened by the share ``margin``."""
        layout, points = read_points(a=a, b=b, c=c)
        moves = np.stack(points) - points[0]
        axes = _orthonormal(moves[1], moves[2], _COLLINEAR)
        spots = moves @ axes.T
        middle = (spots.min(0) + spots.max(0)) / 2
        radius = (1 + margin) * np.ptp(spots, axis=0).max() / 2
        return cls((points[0] + middle @ axes).reshape(layout), *(radius * axes))

    @classmethod
    def around(cls, a: Any, b: Any, c: Any, radius: float) -> Self:
        """A square of ℓ2 half-width ``radius`` about ``a``, in its plane with ``b`` and ``c``."""
        if not radius > 0:
            raise DomainError(f"The radius is {radius}. Give a positive one.")
        layout, (a, b, c) = read_points(a=a, b=b, c=c)
        return cls(a.reshape(layout), *(radius * _orthonormal(b - a, c - a, _COLLINEAR)))

    @property
    def directions(self) -> np.ndarray:
        return np.stack([self.u, self.v])

    def spanning(self, low: np.ndarray, high: np.ndarray) -> Self:
        origin = self.points(low / 2 + high / 2).reshape(self.layout)
        return type(self)(origin, *((high / 2 - low / 2)[:, None] * self.directions))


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
