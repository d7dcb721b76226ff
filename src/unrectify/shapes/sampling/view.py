"""What ``sample_view`` gives."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unrectify.domains.domain import Domain
from unrectify.graph.network import Network
from unrectify.regions.partition import Partition, add_domain
from unrectify.shapes.boundary import Boundary
from unrectify.shapes.sampling.classes import (
    enclosed_classes,
    interpolated_classes,
    traced_boundary,
)
from unrectify.shapes.sampling.lattice import Lattice
from unrectify.support.late import late
from unrectify.support.summary import Presentable, Status, Summary


@dataclass(frozen=True, eq=False, repr=False)
class SampledView(Presentable):
    """A whole line or plane, from samples that are densest where the picture changes.

    ``network`` is what was evaluated, in the number type ``precision``. ``boundary`` is the exact
    decision boundary, if it was found. ``inset`` has the exact regions of the centre, which is
    ``inset_scale`` times as wide as the domain.

    Images have evenly spaced points from one side of the domain to the other. On a plane, the
    first coordinate runs along each row, and the first row is the lowest.
    """

    network: Network
    domain: Domain
    lattice: Lattice
    precision: str
    boundary: Boundary | None
    inset: Partition | None
    inset_scale: float | None
    notes: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.values)

    def __repr__(self) -> str:
        return f"SampledView({len(self):,} points of {self.domain!r})"

    @property
    def points(self) -> np.ndarray:
        """The coordinates of the samples."""
        return self.domain.from_unit(self.lattice.unit)

    @property
    def values(self) -> np.ndarray:
        """The outputs at the ``points``, with NaN for what is not finite."""
        return self.lattice.values

    def output_image(self, output: int = 0) -> np.ndarray:
        """One ``output``, interpolated between the samples."""
        return self.lattice.image(self.values[:, output])

    @cached_property
    def slope_image(self) -> np.ndarray:
        """The ℓ2 slope within the domain, from finite differences."""
        return self.lattice.image(self.lattice.slopes(self.domain.unit_forms()[:-1]))

    @cached_property
    def _classified(self) -> tuple[np.ndarray | None, np.ndarray]:
        if (decision := self.network.decision) is None:
            return None, np.empty((0, *[self.domain.dimension] * self.domain.dimension))
        if self.boundary is None:
            classes, leads = interpolated_classes(self.lattice, decision)
            return classes, self.domain.from_unit(traced_boundary(classes, leads))
        commonest = int(np.bincount(decision.classes_of(self.values)).argmax())
        classes = enclosed_classes(self.boundary, self.lattice.stops, commonest)
        return classes, self.boundary.vertices[self.boundary.faces]

    @property
    def class_image(self) -> np.ndarray | None:
        """The class, or -1 where a score is not finite. It is exact if the ``boundary`` is."""
        return self._classified[0]

    @property
    def segments(self) -> np.ndarray:
        """The decision boundary, exact or interpolated: segments' two ends, or points on a line."""
        return self._classified[1]

    @cached_property
    def spacing(self) -> tuple[int, int]:
        """Samples are at most the domain's width over these numbers apart: anywhere, and where
        the class is seen to change. Without such a place, the second is the first.
        """
        sizes = crossed = self.lattice.sizes
        if decision := self.network.decision:
            crossed = sizes[np.ptp(decision.classes_of(self.values)[self.lattice.cells], 1) > 0]
        steps, widest = self.lattice.steps, int(sizes.max())
        return steps // widest, steps // int(crossed.max() if len(crossed) else widest)

    @property
    def fineness(self) -> str:
        """How finely it was sampled, in words."""
        anywhere, crossed = self.spacing
        words = f"{len(self):,} points, at most 1/{anywhere:,} of the width apart"
        is_traced = self.boundary is None and crossed > anywhere
        return f"{words}, and 1/{crossed:,} at the boundary" if is_traced else words

    plot = late("views.sampled_plot:draw_sampled", "Draw it, to ``path`` if given.")

    def summary(self) -> Summary:
        summary = Summary("Sampled view", notes=list(self.notes))
        add_domain(summary, self.domain, self.network.input_names)
        summary.add("points", "Points evaluated", len(self))
        summary.add("precision", "Evaluated in", self.precision)
        summary.add("resolution", "Steps across, at least", self.spacing[0])
        if self.boundary is not None:
            summary.add("segments", "Segments of the boundary", len(self.boundary), Status.EXACT)
        elif self.network.decision:
            summary.add("boundary_resolution", "The same along the boundary", self.spacing[1])
        if not np.isnan(self.values).all():
            summary.add("least", "Least output", np.nanmin(self.values), Status.SAMPLED)
            summary.add("largest", "Largest output", np.nanmax(self.values), Status.SAMPLED)
        if self.inset:
            summary.add("inset_scale", "Relative width of the exact inset", self.inset_scale)
            summary.add("inset_regions", "Regions in the inset", len(self.inset), Status.EXACT)
        return summary
