"""The picture of a partition."""

from typing import Any, Unpack

import numpy as np
from matplotlib.figure import Figure

from unrectify.domains.domain import Domain
from unrectify.graph.arrays import as_numbers
from unrectify.lipschitz_bounds.region_slopes import region_constants
from unrectify.regions.geometry.classes import values_at
from unrectify.regions.partition import Partition
from unrectify.regions.partitioning import partition
from unrectify.regions.unbounded.partition import UnboundedPartition
from unrectify.support.errors import DataError
from unrectify.support.files import PathLike
from unrectify.support.workers import run_jobs
from unrectify.views.edges import draw_edges
from unrectify.views.scene import Options, Scene, check_drawable
from unrectify.views.wording import counted

_PIXELS = 1000
_BAND = 16_000  # The pixels in one job.
_FRAME_REACH = 0.8  # From the middle of the vertices, as a share of their spread.
_POINTLIKE = 1e-9  # A spread under this share of the coordinates is that of a single vertex.


def draw_partition(
    regions: Partition,
    path: PathLike | None = None,
    *,
    values: Any = None,
    edges: bool = True,
    edge_width: float | None = None,
    **options: Unpack[Options],
) -> Figure:
    """Draw the ``regions`` or, on a line, the outputs' graphs, and write them to any ``path``.

    ``values`` has a number for each region, to colour it by. ``edges`` draws the lines between
    regions, ``edge_width`` points wide. The other ``options`` are those of a ``Scene``.
    """
    scene, is_line = (
        Scene(regions.network, regions.domain, **options),
        regions.domain.dimension == 1,
    )
    numbers = None if values is None else one_for_each(values, len(regions), "region")
    by_class = scene.colour == "class" and numbers is None and not is_line
    owners, field = _shaded(regions, by_class, scene.output)
    if numbers is not None:
        scene.paint_values(np.where(owners < 0, np.nan, numbers[owners]), "value")
    elif scene.colour == "slope":
        scene.paint_values(np.where(owners < 0, np.nan, region_constants(regions)[owners]))
    elif not is_line:
        (scene.paint_classes if scene.colour == "class" else scene.paint_values)(field)
    if is_line:
        scene.draw_curves(*regions.graph(), in_cmap=numbers is None and scene.colour != "slope")
    if edges:
        draw_edges(scene.panel, regions, owners, edge_width)
    title = f"{counted(len(regions), 'region')} (exact)"
    return scene.finish(title, path, lambda: regions.decision_boundary)


def one_for_each(values: Any, count: int, noun: str) -> np.ndarray:
    numbers = as_numbers(values, "values").astype(np.float64)
    if numbers.size != count or max(numbers.shape, default=1) < count:
        raise DataError(
            f"values has the shape {numbers.shape}, but there are {counted(count, noun)}.",
            remedy=f"Give one number for each {noun}, in their order.",
        )
    return numbers.ravel()


def draw_unbounded(
    regions: UnboundedPartition, path: PathLike | None = None, **options: Any
) -> Figure:
    """Draw the ``regions`` in a frame around their vertices. ``options`` are those of any plot."""
    framed = partition(regions.network, frame_around(regions), regions.workers)
    if options.get("title") in (None, True):
        options["title"] = f"{counted(len(regions), 'region')} (exact)"
    if options.get("values") is not None:
        numbers = one_for_each(options["values"], len(regions), "region")
        centres = regions.domain.coordinates(framed.domain.points(framed.centres))
        options["values"] = numbers[regions.locate(centres)]
    return draw_partition(framed, path, **options)


def frame_around(regions: UnboundedPartition) -> Domain:
    """The part of the domain that a picture shows."""
    check_drawable(regions.domain)
    points = regions.vertices[0] if len(regions) else regions.chart.domain.inner_point[None]
    low, high = points.min(0), points.max(0)
    reach = np.where(high - low > _POINTLIKE * np.abs(high), high - low, np.abs(high).clip(min=1))
    return regions.chart.domain.near(low / 2 + high / 2, _FRAME_REACH * reach)


def _shaded(regions: Partition, by_class: bool, output: int) -> tuple[np.ndarray, np.ndarray]:
    """Images of the region at each pixel, and of its class or its ``output`` there.

    Outside a polytope the first two are -1, and the last is NaN.
    """
    centres, dimension = (np.arange(_PIXELS) + 0.5) * 2 / _PIXELS - 1, regions.domain.dimension
    points = np.stack(np.meshgrid(*[centres] * dimension), -1).reshape(-1, dimension)
    decision = regions.network.decision if by_class else None
    if decision:
        present = decision.precedence[regions.class_shares[decision.precedence] > 0]
    owners, field = (
        np.empty(len(points), np.int64),
        np.empty(len(points), int if decision else float),
    )

    def shade(_: None, start: int) -> None:
        band = slice(start, start + _BAND)
        owners[band] = regions.tree.locate(points[band])
        found, places = np.unique(owners[band], return_inverse=True)
        maps = regions.tree.maps[found]
        forms = decision.score_forms(maps)[:, present] if decision else maps[:, [output]]
        scores = values_at(forms[places], points[band])
        field[band] = present[scores.argmax(1)] if decision else scores[:, 0]

    list(run_jobs(shade, None, range(0, len(points), _BAND), regions.workers, None))
    field[owners < 0] = -1 if decision else np.nan
    return owners.reshape(-1, _PIXELS), field.reshape(-1, _PIXELS)
