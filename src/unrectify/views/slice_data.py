"""A partition or a sampled view, as the arrays that the report's script draws."""

import base64
from typing import Any

import numpy as np

from unrectify.domains.domain import Domain
from unrectify.graph.decisions.decision import Decision
from unrectify.lipschitz_bounds.region_slopes import region_constants
from unrectify.regions.geometry.cells import Cells
from unrectify.regions.partition import Partition
from unrectify.regions.sampling import SampledView
from unrectify.views.figures import PALETTE_SIZE, class_colours
from unrectify.views.wording import class_heading, class_label

_OUTPUTS = 10
_MARKS = 1000


def _packed(values: Any, dtype: str = "<f4") -> str:
    with np.errstate(over="ignore"):
        return base64.b64encode(np.ascontiguousarray(values, dtype).tobytes()).decode()


def _polygons(cells: Cells) -> tuple[np.ndarray, np.ndarray]:
    """Unit coordinates and sizes. An interval is drawn as an upright strip."""
    if cells.dimension == 2:
        return cells.outlines, cells.sizes
    x = cells.outlines.reshape(-1, 2)[:, [0, 1, 1, 0]]
    return np.stack([x.ravel(), np.tile([-1, -1, 1, 1], len(x))], 1), 2 * cells.sizes


def _segments(domain: Domain, ends: np.ndarray) -> np.ndarray:
    unit = domain.to_unit(ends)
    if domain.dimension == 2:
        return unit
    x = unit.reshape(len(unit), unit[:1].size or 1)[:, 0]
    return np.stack([x, -np.ones_like(x), x, np.ones_like(x)], 1)


def _classes(decision: Decision | None, classes: np.ndarray, outputs: int) -> dict[str, Any]:
    """Each item's class, and the names of those that occur. There are none without a decision."""
    names = decision and {
        str(number): f"{class_heading(decision, outputs)} {class_label(decision, number)}"
        for number in np.unique(classes).tolist()
    }
    return {"classes": _packed(classes, "<u4"), "names": names}


def _frame(domain: Domain, marks: np.ndarray | None) -> dict[str, Any]:
    places = np.zeros((0, 1))
    if marks is not None:
        places = domain.to_unit(domain.coordinates(marks[:_MARKS]))
    return {
        "palette": (255 * class_colours(PALETTE_SIZE)).astype(int).tolist(),
        "axes": domain.axis_names,
        "middle": domain.middle.tolist(),
        "half": domain.half.tolist(),
        "marks": _packed(np.pad(places, ((0, 0), (0, 2 - places.shape[1])))),
    }


def exact_data(
    regions: Partition, stages: dict[str, np.ndarray], marks: np.ndarray | None
) -> dict[str, Any]:
    """``stages`` gives, for up to 32 nodes, the coarser region that each region lies in there."""
    cells, outputs = regions.tree.cells(slice(None)), regions.network.output_size
    owners, classes = np.arange(len(cells)), np.zeros(len(cells), np.int64)
    boundary, weights = np.zeros((0, 4)), np.zeros(outputs)
    if decision := regions.network.decision:
        pieces = regions.class_pieces(slice(None), cells)
        cells, owners, classes = pieces.cells, pieces.owners, pieces.labels
        boundary = _segments(regions.domain, regions.decision_boundary)
        # The outputs that compete are shown first, in the order of their classes' shares.
        weights[list(decision.outputs)] = 1 + regions.class_shares[decision.score_outputs >= 0]
    points, sizes = _polygons(cells)
    shown = np.sort(np.argsort(-weights, kind="stable")[:_OUTPUTS])
    matrices, offsets = regions.in_domain_coordinates(regions.tree.maps[:, shown])
    pairs, ends = regions.edges()
    divides = np.zeros(len(pairs), np.uint32)
    for bit, coarser in enumerate(stages.values()):
        divides |= (coarser[pairs[:, 0]] != coarser[pairs[:, 1]]).astype(np.uint32) << bit
    return _frame(regions.domain, marks) | {
        "kind": "exact",
        "points": _packed(points),
        "sizes": _packed(sizes, "<u4"),
        "owners": _packed(owners, "<u4"),
        **_classes(decision, classes, outputs),
        "slopes": _packed(region_constants(regions)),
        "outputs": shown.tolist(),
        "maps": _packed(np.concatenate([matrices, offsets[..., None]], -1)),
        "edges": _packed(_segments(regions.domain, ends)),
        "divides": _packed(divides, "<u4"),
        "boundary": _packed(boundary),
        "stages": [[name, int(coarser.max()) + 1] for name, coarser in stages.items()],
    }


def sampled_data(view: SampledView, marks: np.ndarray | None) -> dict[str, Any]:
    rows = view.values.reshape(-1, view.values.shape[-1])
    classes = view.decision.classes_of(rows) if view.decision else np.zeros(len(rows), np.int64)
    return _frame(view.domain, marks) | {
        "kind": "sampled",
        "stops": len(view.values),
        **_classes(view.decision, classes, rows.shape[1]),
        "slopes": _packed(view.slopes),
        "outputs": [0],
        "values": _packed(np.nan_to_num(rows[:, 0])),
        "inset": view.inset_scale,
    }
