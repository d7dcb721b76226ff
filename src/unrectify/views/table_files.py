"""Regions as files: a flat table, or the piecewise-affine table that control toolboxes read."""

import csv
import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from unrectify.graph.network import Network
from unrectify.regions.partition import Partition
from unrectify.shapes.preimages import Preimage
from unrectify.support.encoding import as_cell
from unrectify.support.errors import LimitError
from unrectify.support.files import PathLike, replacing, table_format
from unrectify.support.suffixes import REGION_TABLE
from unrectify.support.summary import strict_json
from unrectify.views.region_table import Columns, classes_of, columns_of

_CELLS_AT_ONCE = 1 << 19
_MAT_BYTES = 2**31  # The most in one variable of a level 5 MAT-file.
_MAT_CELL_BYTES = 64  # The header of each array in a cell array.


def export(result: Partition | Preimage, path: PathLike, *, distances: bool = True) -> None:
    suffix = table_format(path)
    if suffix in _FLAT_WRITERS:
        write, content = _FLAT_WRITERS[suffix], columns_of(result, distances)
    else:
        write, content = _write_mat if suffix == ".mat" else _write_json, _affine_table(result)
    with replacing(path, REGION_TABLE) as scratch:
        write(scratch, content)


def save_csv(path: PathLike, columns: Columns) -> None:
    with replacing(path) as scratch:
        _write_csv(scratch, columns)


def _write_csv(path: Path, columns: Columns) -> None:
    cell = functools.cache(as_cell)

    def cells(values: np.ndarray) -> list[Any]:
        listed = values.tolist()
        return listed if values.dtype != object else [*map(cell, listed)]

    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(map(as_cell, columns))
        step = max(1, _CELLS_AT_ONCE // len(columns))
        for start in range(0, len(next(iter(columns.values()))), step):
            writer.writerows(zip(*(cells(own[start : start + step]) for own in columns.values())))


def _write_parquet(path: Path, columns: Columns) -> None:
    import duckdb

    with duckdb.connect() as database:
        database.register("regions", columns).table("regions").write_parquet(str(path))


_FLAT_WRITERS: dict[str, Callable[[Path, Any], None]] = {
    ".csv": _write_csv,
    ".parquet": _write_parquet,
}


def _affine_table(result: Partition | Preimage) -> dict[str, Any]:
    """On region i, y = C[i] x + d[i] where A[i] x <= b[i]. The input is origin + directions x."""
    if isinstance(result, Preimage):
        result = result.with_maps()
    regions = result.cells if isinstance(result, Preimage) else result
    normals, offsets, starts = regions.halfspaces
    table = {
        "A": np.split(normals, starts[1:])[:-1],
        "b": np.split(offsets, starts[1:])[:-1],
        "C": list(regions.matrices),
        "d": list(regions.offsets),
        "origin": regions.domain.origin,
        "directions": regions.domain.directions.T,
        "notes": " ".join(regions.notes),
    }
    classes = classes_of(result) or {}
    return (
        table
        | _names(result.network, regions)
        | {key: classes[key] for key in ("class", "mixed") if key in classes}
    )


def _names(net: Network, regions: Any) -> dict[str, np.ndarray]:
    """Those that there are. Arrays of objects become cell arrays in a .mat file."""
    decision, axes = net.decision, regions.domain.named_axes(net.input_names)
    names = {
        "input_names": net.input_names,
        "coordinate_names": net.input_names and axes,
        "output_names": regions.network.output_titles,
        "class_names": decision and decision.names and [*map(str, decision.names)],
    }
    return {key: np.array(own, object) for key, own in names.items() if own}


def _write_mat(path: Path, table: dict[str, Any]) -> None:
    from scipy.io import savemat

    for key in "AbCd":
        if sum(array.nbytes + _MAT_CELL_BYTES for array in table[key]) >= _MAT_BYTES:
            remedy = "Export a smaller domain, or write .json."
            raise LimitError(
                f"{key} takes over 2 GB, which a .mat file cannot hold.", remedy=remedy
            )
        cells = np.empty(len(table[key]), object)
        for number, array in enumerate(table[key]):
            cells[number] = array
        table[key] = cells
    with path.open("wb") as file:
        savemat(file, table, oned_as="column")


def _write_json(path: Path, table: dict[str, Any]) -> None:
    path.write_text(json.dumps(strict_json(table)), encoding="utf-8")
