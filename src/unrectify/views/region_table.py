"""One row for each region of a partition, or for each polytope of a preimage."""

import importlib
from typing import Any

import numpy as np

from unrectify.lipschitz_bounds.region_slopes import region_constants
from unrectify.regions.comparisons import scores_on
from unrectify.regions.geometry.cells import Cells
from unrectify.regions.geometry.classes import values_at
from unrectify.regions.partition import Partition
from unrectify.shapes.class_distances import class_distances
from unrectify.shapes.preimages import Preimage
from unrectify.support.errors import UnrectifyError
from unrectify.support.torch_modes import in_plain_torch

Columns = dict[str, np.ndarray]
_LIBRARIES = ("pandas", "polars")


def as_frame(
    result: Partition | Preimage, library: str = "pandas", *, distances: bool = True
) -> Any:
    return frame_library(library).DataFrame(columns_of(result, distances))


def frame_library(library: str) -> Any:
    if library not in _LIBRARIES:
        raise UnrectifyError(f"library is {library!r}. Give 'pandas' or 'polars'.")
    try:
        return importlib.import_module(library)
    except ImportError as error:
        remedy = f"Run `pip install {library}`."
        raise UnrectifyError(f"A DataFrame needs {library}.", remedy=remedy) from error


@in_plain_torch
def columns_of(result: Partition | Preimage, distances: bool) -> Columns:
    regions = result.cells if isinstance(result, Preimage) else result
    columns: Columns = {"region": np.arange(len(regions))}
    if (classes := classes_of(result)) is not None:
        columns |= classes
    columns |= {"volume": regions.volumes, "input_volume": regions.input_volumes}
    names = (f"centre_{name}" for name in regions.domain.named_axes(result.network.input_names))
    columns |= dict(zip(names, np.ascontiguousarray(regions.centres.T)))
    has_maps = not isinstance(result, Preimage) or result.has_maps
    if not regions.domain.is_bounded:
        if has_maps:
            columns["slope"] = np.linalg.svd(regions.matrices, compute_uv=False)[:, 0]
        return columns | {"facets": np.diff(regions.halfspaces[2])}
    if has_maps:
        columns["slope"] = region_constants(regions) if len(regions) else np.empty(0)
    counts = regions.map_batches(lambda _, own: np.bincount(own.facets()[0], minlength=len(own)))
    columns["facets"] = np.concatenate(counts)
    if distances and classes and isinstance(result, Partition):
        centres = regions.domain.to_unit(regions.centres)
        columns["boundary_distance"] = class_distances(regions, centres, classes["class"])
    return columns


def classes_of(result: Partition | Preimage) -> Columns | None:
    """The class at each centre, its name if it has one, and whether the region has others too."""
    if (decision := result.network.decision) is None:
        return None
    if isinstance(result, Partition) and not result.domain.is_bounded:
        columns = {"class": decision.classes_of(result.network(result.centres))}
    elif isinstance(result, Partition):
        found = result.map_batches(lambda batch, cells: _classes(result, batch, cells))
        columns = dict(zip(("class", "mixed"), map(np.concatenate, zip(*found))))
    elif result.target.label is not None:
        columns = {"class": np.full(len(result), result.target.label)}
    else:
        return None
    if not decision.names:
        return columns
    names = np.array([decision.name_of(number) for number in range(decision.count)], object)
    return {"class": columns["class"], "class_name": names[columns["class"]]} | columns


def _classes(regions: Partition, batch: slice, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
    scores = scores_on(regions, batch, cells)
    contends = scores.contenders(cells)
    places = np.where(contends, values_at(scores.forms, cells.centres), -np.inf).argmax(1)
    return scores.classes[places], contends.sum(1) > 1
