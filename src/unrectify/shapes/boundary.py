"""A level set or a decision boundary, as a mesh."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from unrectify.domains.domain import Domain
from unrectify.graph.decisions.decision import Decision
from unrectify.graph.names import Names
from unrectify.graph.network import Network
from unrectify.regions.partition import add_domain
from unrectify.shapes import topology
from unrectify.support.late import late
from unrectify.support.summary import Field, Presentable, Status, Summary, Table

_COMPONENTS_SHOWN = 12
# By the domain's dimension: the words for the faces, their measure, and that of their inside.
_WORDS = {2: ("Segments", "Length", "Area"), 3: ("Triangles", "Area", "Volume")}


@dataclass(frozen=True, eq=False, repr=False)
class Boundary(Presentable):
    """A curve in a domain of two dimensions, or a surface in one of three.

    ``faces`` are segments or triangles, as rows of numbers of ``vertices``. ``sides`` has the class
    behind each face and the class in front. A triangle runs anticlockwise as seen from the front,
    and a segment has its front on the right. The classes are those of ``decision``. For a level set
    ``is_level`` holds, and class 1 is where the output is above the level.
    """

    network: Network
    domain: Domain
    unit_vertices: np.ndarray
    faces: np.ndarray
    sides: np.ndarray
    decision: Decision
    is_level: bool
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.faces)

    def __repr__(self) -> str:
        faces = _WORDS[self.domain.dimension][0].lower()
        return f"Boundary({len(self):,} {faces} in {self.domain!r})"

    @property
    def axis_names(self) -> Names:
        return self.domain.named_axes(self.network.input_names)

    @property
    def output_name(self) -> str | None:
        """That of a level set's output, if it has one."""
        names = self.network.output_titles if self.is_level else None
        return names[self.decision.outputs[0]] if names else None

    @cached_property
    def vertices(self) -> np.ndarray:
        """In the domain's coordinates. ``domain.points`` turns them into inputs."""
        return self.domain.from_unit(self.unit_vertices)

    @cached_property
    def _ridges(self) -> topology.Ridges:
        return topology.Ridges.of(self.faces)

    @cached_property
    def is_closed(self) -> bool:
        """Whether it has no rim. Any rim lies on the sides of the domain."""
        return bool(len(self)) and not self._ridges.is_open(self.sides).any()

    def _face_measures(self, axes: np.ndarray) -> np.ndarray:
        """Where the unit coordinates stand for these d vectors of d numbers."""
        corners = self.unit_vertices[self.faces]
        spans = (corners[:, 1:] - corners[:, :1]) @ axes
        vectors = spans[:, 0] if len(axes) == 2 else np.cross(spans[:, 0], spans[:, 1]) / 2
        return np.hypot.reduce(vectors, axis=1)

    @cached_property
    def face_measures(self) -> np.ndarray:
        """Each face's length or area, in the domain's coordinates."""
        return self._face_measures(np.diag(self.domain.half))

    @property
    def measure(self) -> float:
        """The length or area, in the domain's coordinates."""
        return float(self.face_measures.sum())

    @cached_property
    def _input_axes(self) -> np.ndarray:
        """The unit coordinates' moves of the inputs, in an orthonormal basis of their span."""
        return np.linalg.qr(self.domain.unit_forms()[:-1].T).R.T

    @property
    def input_measure(self) -> float:
        """The length or area in the units of the inputs. On a box it equals ``measure``."""
        return float(self._face_measures(self._input_axes).sum())

    @cached_property
    def _signed_volumes(self) -> np.ndarray:
        """What the faces of a closed boundary enclose of each class, in unit coordinates.

        The class that surrounds all the others gets the negative of their sum.
        """
        corners = (self.unit_vertices - self.unit_vertices.mean(0))[self.faces]
        cones = np.linalg.det(corners) / math.factorial(self.domain.dimension)
        behind, in_front = (np.bincount(side, cones, self.decision.count) for side in self.sides.T)
        return behind - in_front

    @property
    def volume(self) -> float | None:
        """The area or volume that it encloses, in the domain's coordinates. None if it is open."""
        if not self.is_closed:
            return None
        return float(-self._signed_volumes.min() * np.prod(self.domain.half))

    @property
    def input_volume(self) -> float | None:
        """The same in the units of the inputs."""
        return None if self.volume is None else self.volume * self.domain.volume_scale

    def facing_outwards(self) -> "Boundary":
        """If it is closed, the same with the surrounding class in front of all its faces."""
        if not self.is_closed:
            return self
        turns = self.sides[:, :1] == self._signed_volumes.argmin()
        if not turns.any():
            return self
        faces, sides = (np.where(turns, x[:, ::-1], x) for x in (self.faces, self.sides))
        return replace(self, faces=faces, sides=sides)

    @cached_property
    def face_components(self) -> np.ndarray:
        """For each face the number of its connected component. The largest has the number 0."""
        links = np.vstack([self.faces[:, :2], self.faces[:, -2:]])
        count, of_vertices = topology.components(len(self.unit_vertices), links)
        found = of_vertices[self.faces[:, 0]]
        by_size = np.argsort(-np.bincount(found, self.face_measures, count), kind="stable")
        return np.argsort(by_size)[found]

    @property
    def components(self) -> int:
        return int(self.face_components.max(initial=-1)) + 1

    @cached_property
    def betti(self) -> tuple[int, ...]:
        """The numbers of components and of independent loops, and for a surface of cavities."""
        return topology.betti_numbers(self.faces, self._ridges, self.components)

    @property
    def euler(self) -> int:
        return sum(self.betti[::2]) - self.betti[1]

    @property
    def title(self) -> str:
        return "Level set" if self.is_level else "Decision boundary"

    save = late("shapes.mesh_files:save_boundary", "Write a mesh or a curve to ``path``.")
    plot = late("views.boundary_plot:draw_boundary", "Draw it, to ``path`` if given.")

    def summary(self) -> Summary:
        summary, decision = Summary(self.title, notes=list(self.notes)), self.decision
        faces, measure, volume = _WORDS[self.domain.dimension]
        add_domain(summary, self.domain, self.network.input_names)
        if self.is_level:
            summary.add("output", "Output", decision.outputs[0])
            if self.output_name:
                summary.add("output_name", "Its name", self.output_name)
            summary.add("level", "Level", decision.threshold)
        else:
            summary.add("decision", "Decision", decision.rule_with(self.network.output_names))
        facts: list[tuple[str, str, object]] = [
            ("vertices", "Vertices", len(self.unit_vertices)),
            ("faces", faces, len(self)),
            ("components", "Components", self.components),
            ("betti", "Betti numbers", self.betti),
            ("euler", "Euler number", self.euler),
            ("closed", "Closed", self.is_closed),
            ("measure", measure, self.measure),
            ("volume", f"{volume} enclosed", self.volume),
        ]
        in_inputs: list[tuple[str, str, object]] = [
            ("input_measure", f"{measure} in input units", self.input_measure),
            ("input_volume", f"{volume} enclosed, in input units", self.input_volume),
        ]
        if np.allclose(np.abs(self._input_axes) / self.domain.half, np.eye(self.domain.dimension)):
            summary.details |= {key: value for key, _, value in in_inputs}
        else:
            facts += in_inputs
        for key, label, value in facts:
            summary.add(key, label, value, Status.EXACT)
        self._list_components(summary)
        return summary

    def _list_components(self, summary: Summary) -> None:
        if self.components < 2:
            return
        faces, measure, _ = _WORDS[self.domain.dimension]
        columns = [
            Field("component", "Component"),
            Field("faces", faces, Status.EXACT),
            Field("measure", measure, Status.EXACT),
        ]
        sums = (np.bincount(self.face_components, each) for each in (None, self.face_measures))
        rows = list(zip(range(_COMPONENTS_SHOWN), *sums))
        summary.tables.append(Table("largest_components", columns, rows))
        if self.components > _COMPONENTS_SHOWN:
            summary.notes.append(f"The table has the largest {_COMPONENTS_SHOWN} components.")
