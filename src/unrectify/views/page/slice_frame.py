"""The axes and the proportions of the report's picture of a line or a plane."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from unrectify.domains.domain import AxisDomain, Domain
from unrectify.graph.network import Network
from unrectify.regions.geometry.cells import Cells, path_to
from unrectify.views.frames import LONGEST_SIDE, axis_labels, axis_names, side_lengths
from unrectify.views.wording import brief, shortened

_LINE_RATIO = 1.6
_LEAST_SLANT = 1e-3  # Axes count as perpendicular if the cosine of their angle is smaller.
_LISTED_INPUTS = 16
_JUST_OUTSIDE = 1e-5  # In unit coordinates.
_SQUARE = np.array([[-1.0, -1.0], [1.0, -1.0], [1.0, 1.0], [-1.0, 1.0]])


def lies_in(domain: Domain, x: np.ndarray, scale: float = 1.0) -> bool:
    """Whether a flat input lies in the middle of the domain's cube that is ``scale`` times as wide.

    It may miss by a little, since it may have been rounded to float32.
    """
    coordinates = domain.coordinates(x)
    distance = np.abs(x - domain.points(coordinates)).max()
    is_on_it = distance <= _JUST_OUTSIDE * scale * domain.reach.max()
    return bool(
        is_on_it and np.abs(domain.to_unit(coordinates)).max() <= scale * (1 + _JUST_OUTSIDE)
    )


@dataclass(frozen=True, eq=False)
class Frame:
    """It shows the centre of the ``domain`` that is ``scale`` times as wide, in its coordinates.

    A *point* has the frame's own unit coordinates. It has two even on a line, where the second
    is a height in the graph of the outputs.
    """

    network: Network
    domain: Domain
    scale: float = 1.0

    @property
    def half(self) -> np.ndarray:
        return self.scale * self.domain.half

    @property
    def axes(self) -> list[dict[str, Any]]:
        names = axis_names(self.network, self.domain)
        titles = axis_labels(self.network, self.domain)
        if not isinstance(self.domain, AxisDomain):  # Unlike a width, this holds at any zoom.
            steps = side_lengths(self.domain) / (2 * self.domain.half)
            titles = [
                f"{name} (1 is an ℓ2 distance of {step:.3g})" for name, step in zip(names, steps)
            ]
        return [
            {"name": name, "title": title, "middle": middle, "half": half}
            for name, title, middle, half in zip(names, titles, self.domain.middle, self.half)
        ]

    def points(self, coordinates: np.ndarray, heights: Any = 0.0) -> np.ndarray:
        """The points at rows of ``coordinates`` and, on a line, at these ``heights``."""
        unit = self.domain.to_unit(coordinates) / self.scale
        if self.domain.dimension == 2:
            return unit
        return np.column_stack([unit, np.broadcast_to(heights, len(unit))])

    def shows(self, points: np.ndarray) -> np.ndarray:
        return (np.abs(points) <= 1 + _JUST_OUTSIDE).all(-1)

    def holds(self, x: np.ndarray) -> bool:
        return lies_in(self.domain, x, self.scale)

    def centre_corners(self, scale: float) -> np.ndarray:
        """The points around the centre that is ``scale`` times as wide as the domain."""
        return _SQUARE * [scale, scale if self.domain.dimension == 2 else 1]

    def outline(self, polytope: Domain | None) -> np.ndarray | None:
        """The corners of the ``polytope``, or of the domain, if they are not the picture's own."""
        polytope = polytope or self.domain
        if not len(polytope.first_cell.cuts):
            return _SQUARE if self.shear else None
        corners = Cells.of_path(path_to(polytope.first_cell)).outlines
        return self.points(polytope.from_unit(corners))

    @property
    def inputs(self) -> list[dict[str, Any]]:
        """Each input as a function of the point, if they are few and the axes do not show them."""
        if isinstance(self.domain, AxisDomain) or self.network.input_size > _LISTED_INPUTS:
            return []
        *moves, middles = self.domain.unit_forms()
        across, up = self.scale * np.stack([*moves, 0 * middles][:2])
        names = (shortened(self.network.input_name(i)) for i in range(len(middles)))
        keys = "name", "middle", "across", "up"
        return [dict(zip(keys, values)) for values in zip(names, middles, across, up)]

    @cached_property
    def _cosine(self) -> float:
        """Of the angle between the two axes in the input space."""
        u, v = 2 * self.domain.unit_forms()[:-1] / side_lengths(self.domain)[:, None]
        return float(u @ v) if abs(u @ v) > _LEAST_SLANT else 0.0

    @cached_property
    def _proportions(self) -> tuple[float, float] | None:
        """The true ``ratio`` and ``shear`` of a plane, or None if it is too thin for them."""
        width, side = side_lengths(self.domain)
        offset, height = side * self._cosine, side * math.sqrt(max(0, 1 - self._cosine**2))
        across = width + abs(offset)
        if max(across, height) > LONGEST_SIDE * min(width, height):
            return None
        return across / height, offset / width

    @property
    def ratio(self) -> float:
        """The picture's width over its height."""
        return _LINE_RATIO if self.domain.dimension == 1 else (self._proportions or (1, 0))[0]

    @property
    def shear(self) -> float:
        """How far a step along the second axis moves a point along the first."""
        return 0 if self.domain.dimension == 1 else (self._proportions or (1, 0))[1]

    @property
    def words(self) -> str:
        """What a caption must say about the proportions of a plane."""
        first, second = axis_names(self.network, self.domain)
        angle = f"meet at {math.degrees(math.acos(np.clip(self._cosine, -1, 1))):.3g}°"
        if self._proportions is None:
            width, side = map(brief, self.scale * side_lengths(self.domain))
            slant = f", and they {angle}" if self._cosine else ""
            return (
                f"It is stretched to a square: its sides are {width} long along {first} and "
                f"{side} along {second}{slant}."
            )
        if self.shear:
            return (
                f"Lengths and angles are true: the axes {angle}, so each tick of {first} "
                "continues parallel to the slanted sides."
            )
        return "Both axes have the same scale."
