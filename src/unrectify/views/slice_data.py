"""A partition or a sampled view, as the arrays that the report's script draws."""

import base64
from typing import Any

import numpy as np

from unrectify.bounds.region_slopes import region_constants
from unrectify.graph.domains import Domain
from unrectify.graph.labels import top_class
from unrectify.regions.cells import Cells
from unrectify.regions.partition import Partition
from unrectify.regions.sampling import SampledView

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


def _frame(domain: Domain, outputs: int, marks: np.ndarray | None) -> dict[str, Any]:
    places = (
        np.zeros((0, 1)) if marks is None else domain.to_unit(domain.coordinates(marks[:_MARKS]))
    )
    return {
        "axes": domain.axis_names,
        "middle": domain.middle.tolist(),
        "half": domain.half.tolist(),
        "single": outputs == 1,
        "marks": _packed(np.pad(places, ((0, 0), (0, 2 - places.shape[1])))),
    }


def exact_data(
    regions: Partition, stages: dict[str, np.ndarray], marks: np.ndarray | None
) -> dict[str, Any]:
    """``stages`` gives, for up to 32 nodes, the coarser region that each region lies in there."""
    cells, outputs = regions.tree.cells(slice(None)), regions.network.output_size
    pieces = regions.class_pieces(slice(None), cells)
    points, sizes = _polygons(pieces.cells)
    shown = np.sort(np.argsort(-regions.class_shares[:outputs], kind="stable")[:_OUTPUTS])
    matrices, offsets = regions.in_domain_coordinates(regions.tree.maps[:, shown])
    pairs, ends = regions.edges()
    divides = np.zeros(len(pairs), np.uint32)
    for bit, coarser in enumerate(stages.values()):
        divides |= (coarser[pairs[:, 0]] != coarser[pairs[:, 1]]).astype(np.uint32) << bit
    return _frame(regions.domain, outputs, marks) | {
        "kind": "exact",
        "points": _packed(points),
        "sizes": _packed(sizes, "<u4"),
        "owners": _packed(pieces.owners, "<u4"),
        "classes": _packed(pieces.labels, "<u4"),
        "slopes": _packed(region_constants(regions)),
        "outputs": shown.tolist(),
        "maps": _packed(np.concatenate([matrices, offsets[..., None]], -1)),
        "edges": _packed(_segments(regions.domain, ends)),
        "divides": _packed(divides, "<u4"),
        "boundary": _packed(_segments(regions.domain, regions.decision_boundary)),
        "stages": [[name, int(coarser.max()) + 1] for name, coarser in stages.items()],
    }


def sampled_data(view: SampledView, marks: np.ndarray | None) -> dict[str, Any]:
    rows = view.values.reshape(-1, view.values.shape[-1])
    return _frame(view.domain, rows.shape[1], marks) | {
        "kind": "sampled",
        "stops": len(view.values),
        "classes": _packed(top_class(rows), "<u4"),
        "slopes": _packed(view.slopes),
        "outputs": [0],
        "values": _packed(np.nan_to_num(rows[:, 0])),
        "inset": view.inset_scale,
    }
