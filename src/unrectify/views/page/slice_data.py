"""A partition or a sampled view, as the arrays that the report's script draws."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from unrectify.domains.domain import Domain
from unrectify.graph.network import Network
from unrectify.lipschitz_bounds.region_slopes import region_constants
from unrectify.regions.geometry.cells import Cells
from unrectify.regions.partition import Partition
from unrectify.shapes.sampling.classes import NO_CLASS
from unrectify.shapes.sampling.view import SampledView
from unrectify.support.summary import Status
from unrectify.views.page.arrays import floats, integers, runs
from unrectify.views.page.slice_frame import Frame
from unrectify.views.wording import counted, shortened

# These keep the page small.
_OUTPUTS = 10
_GRID_VALUES = 550_000
_RUNS = _SEGMENTS = 100_000


@dataclass(frozen=True, eq=False)
class Content:
    """What fills a frame. ``arrays`` goes to the script, and the rest makes legends and words.

    The arrays hold an output as its *excess* over its least value, which keeps small changes.

    ``shares`` has each class that occurs, the largest first. ``outputs`` are those on the page, and
    ``ranges`` their least and largest values. On a line, ``graph`` has places in unit coordinates
    and the outputs there. ``boundary`` says what the decision boundary is, if one is drawn.
    """

    network: Network
    status: Status
    arrays: dict[str, Any]
    shares: dict[int, float]
    outputs: list[int]
    ranges: np.ndarray
    steepest: float
    graph: tuple[np.ndarray, np.ndarray] | None
    boundary: Status | None
    has_gaps: bool = False  # Where an output is not finite.


def exact_content(regions: Partition, frame: Frame, stages: dict[str, np.ndarray]) -> Content:
    """``stages`` gives, for some nodes, the coarser region that each region lies in there."""
    net, domain = regions.network, regions.domain
    cells, shares = regions.tree.cells(slice(None)), {}
    owners, classes = np.arange(len(cells)), np.zeros(len(cells), np.int64)
    boundary = np.zeros((0, 4))
    if net.decision:
        pieces = regions.class_pieces(slice(None), cells)
        cells, owners, classes = pieces.cells, pieces.owners, pieces.labels
        boundary = _segments(domain, regions.decision_boundary)
        shares = _ranked(regions.class_shares)
    outputs, (corners, sizes) = _shown_outputs(net, shares), _polygons(cells)
    slopes, (neighbours, edges) = region_constants(regions), regions.edges()
    ranges = np.column_stack([regions.output_range.lower, regions.output_range.upper])[outputs]
    arrays = {
        "corners": floats(corners),
        "sizes": integers(sizes),
        "regions": runs(owners),
        "classes": runs(classes),
        "slopes": floats(slopes),
        "maps": floats(_maps(regions.tree.maps[:, outputs], frame, ranges[:, 0])),
        "edges": floats(_segments(domain, edges)),
        "neighbours": integers(neighbours),
        "boundary": floats(boundary),
        "stages": _stages(stages, len(regions)),
    }
    graph = None
    if domain.dimension == 1:
        places, values = regions.graph()
        graph = domain.to_unit(places), values[:, outputs]
    drawn = Status.EXACT if len(boundary) else None
    return Content(net, Status.EXACT, arrays, shares, outputs, ranges, slopes.max(), graph, drawn)


def sampled_content(view: SampledView) -> Content:
    net, classes, shares = view.network, np.zeros((1, 1), np.int64), {}
    if net.decision and view.class_image is not None:
        known = view.class_image[view.class_image != NO_CLASS]
        shares = _ranked(np.bincount(known) / view.class_image.size)
        # The script leaves a class blank that it has no colour for.
        classes = np.where(view.class_image == NO_CLASS, net.decision.count, view.class_image)
        classes = np.atleast_2d(classes)
        while np.count_nonzero(np.diff(classes)) > _RUNS:
            classes = classes[::2, ::2]
    outputs = _shown_outputs(net, shares)
    most = _GRID_VALUES / (len(outputs) + 1)
    slopes = _grid(view.slope_image, most)
    shown = view.values[:, outputs]
    ranges = np.nan_to_num(np.column_stack([np.fmin.reduce(shown), np.fmax.reduce(shown)]))
    values = [_grid(view.output_image(j), most) - least for j, least in zip(outputs, ranges[:, 0])]
    segments = view.segments if len(view.segments) <= _SEGMENTS else view.segments[:0]
    arrays = {
        "raster": classes.shape,
        "classes": runs(classes),
        "grid": slopes.shape,
        "slopes": floats(slopes),
        "values": [floats(grid) for grid in values],
        "boundary": floats(_segments(view.domain, segments)),
    }
    graph = None
    if view.domain.dimension == 1:
        order = np.argsort(view.points[:, 0])
        graph = view.domain.to_unit(view.points[order, 0]), shown[order]
    steepest = slopes.max(initial=0, where=np.isfinite(slopes))
    kind = Status.SAMPLED if view.boundary is None else Status.EXACT
    drawn = kind if len(segments) else None
    gaps = bool(np.isnan(view.values).any())
    return Content(
        net, Status.SAMPLED, arrays, shares, outputs, ranges, steepest, graph, drawn, gaps
    )


def _ranked(shares: np.ndarray) -> dict[int, float]:
    order = np.argsort(-shares, kind="stable")
    return {int(number): float(shares[number]) for number in order if shares[number] > 0}


def _shown_outputs(net: Network, shares: dict[int, float]) -> list[int]:
    """The outputs of the classes that occur are preferred, and then the others that compete."""
    competing = (
        [*map(net.decision.output_of, shares), *net.decision.outputs] if net.decision else []
    )
    ranked = dict.fromkeys([*competing, *range(min(net.output_size, _OUTPUTS))])
    return sorted(list(ranked)[:_OUTPUTS])


def _polygons(cells: Cells) -> tuple[np.ndarray, np.ndarray]:
    """Corners and their numbers. An interval is drawn as an upright strip."""
    if cells.dimension == 2:
        return cells.outlines, cells.sizes
    x = cells.outlines.reshape(-1, 2)[:, [0, 1, 1, 0]]
    return np.stack([x.ravel(), np.tile([-1, -1, 1, 1], len(x))], 1), 2 * cells.sizes


def _segments(domain: Domain, ends: np.ndarray) -> np.ndarray:
    """The two ends of each, in unit coordinates. A point of a line is drawn as an upright line."""
    unit = domain.to_unit(ends)
    if domain.dimension == 2:
        return unit
    x = unit.reshape(len(unit), unit[:1].size or 1)[:, 0]
    return np.stack([x, -np.ones_like(x), x, np.ones_like(x)], 1)


def _maps(unit_maps: np.ndarray, frame: Frame, least: np.ndarray) -> np.ndarray:
    """Two slopes and the offset in the frame's coordinates, and the excess in the frame's middle.

    The script could derive either of the last two, but from float32 it would lose their digits.
    """
    maps = np.zeros((*unit_maps.shape[:2], 4))
    slopes = maps[..., : frame.domain.dimension] = unit_maps[..., :-1] / frame.half
    maps[..., 2] = unit_maps[..., -1] - slopes @ frame.domain.middle
    maps[..., 3] = unit_maps[..., -1] - least
    return maps


def _stages(stages: dict[str, np.ndarray], count: int) -> list[dict[str, Any]]:
    """The input, the nodes that have fewer than all ``count`` regions, and the output."""

    def stage(name: str, coarser: np.ndarray) -> dict[str, Any]:
        text = f"{counted(int(coarser.max()) + 1, 'region')} in this picture up to {name}."
        rest = " Colours and values are still those of the whole network."
        return {"name": name, "text": text + rest, "regions": runs(coarser)}

    named = [("the input", np.zeros(count, int))]
    named += [(f"the node {shortened(name)}", coarser) for name, coarser in stages.items()]
    earlier = [stage(name, coarser) for name, coarser in named if coarser.max() + 1 < count]
    return [*earlier, {"text": f"{counted(count, 'region')} in this picture."}]


def _grid(image: np.ndarray, most: float) -> np.ndarray:
    """The image with at most so many points. A line's becomes two equal rows."""
    if image.ndim == 1:
        return np.stack([image, image])
    while image.size > most:
        image = image[::2, ::2]
    return image
