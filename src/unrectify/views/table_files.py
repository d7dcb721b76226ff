"""Regions as files: a flat table, or the piecewise-affine table that control toolboxes read."""

import csv
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from unrectify.regions.partition import Partition
from unrectify.shapes.preimages import Preimage
from unrectify.support.encoding import as_cell
from unrectify.support.errors import LimitError
from unrectify.support.files import PathLike, replacing, table_format
from unrectify.support.suffixes import REGION_TABLE
from unrectify.support.summary import strict_json
from unrectify.views.region_table import Columns, classes_of, columns_of

_ROWS_AT_ONCE = 1 << 16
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


def _write_csv(path: Path, columns: Columns) -> None:
    if "class_name" in columns:
        names, places = np.unique(columns["class_name"].astype(str), return_inverse=True)
        columns["class_name"] = np.array([*map(as_cell, names.tolist())], object)[places]
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        for start in range(0, len(columns["region"]), _ROWS_AT_ONCE):
            parts = (values[start : start + _ROWS_AT_ONCE].tolist() for values in columns.values())
            writer.writerows(zip(*parts))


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
    return table | {key: classes[key] for key in ("class", "mixed") if key in classes}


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
