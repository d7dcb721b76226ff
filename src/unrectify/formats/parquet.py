"""Tables in Parquet files."""

import glob
from pathlib import Path

import duckdb
import numpy as np

from unrectify.formats.refusals import refusing
from unrectify.formats.tables import Table
from unrectify.support.errors import DataError


def read_parquet(path: Path) -> Table:
    names: list[str] = []
    blocks, texts = [], {}
    for name, column in _columns(path).items():
        if not len(column):
            raise DataError(f"{path} has no samples. Give one in each row.")
        is_empty = np.ma.getmaskarray(column)
        if isinstance(column[is_empty.argmin()], np.ndarray) and not is_empty.all():
            blocks.append(_vectors(name, column))
            names += [f"{name}[{i}]" for i in range(blocks[-1].shape[1])]
        elif not name.startswith("__index_level_"):
            is_text = is_empty | (column.dtype.kind not in "biuf")
            if rows := np.flatnonzero(is_text).tolist():
                texts[len(names)] = {r: "" if is_empty[r] else str(column[r]) for r in rows}
                column = np.where(is_text, np.nan, 0 if is_text.all() else np.ma.getdata(column))
            blocks.append(np.asarray(column)[:, None])
            names.append(name)
    if not names:
        raise DataError(f"{path} has no columns. Give one for each input.")
    return Table(names, np.concatenate(blocks, axis=1, dtype=np.float64), texts)


def _columns(path: Path) -> dict[str, np.ndarray]:
    settings: dict = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    pattern = glob.escape(str(path.absolute()))
    with refusing(duckdb.Error, DataError, f"{path} cannot be read as Parquet", "Export it again."):
        with duckdb.connect(config=settings) as connection:
            connection.execute("SET enable_progress_bar = false")
            # Otherwise a folder called "split=test" would add a column.
            columns = connection.read_parquet(pattern, hive_partitioning=False).fetchnumpy()
        return dict(columns)


def _vectors(name: str, column: np.ndarray) -> np.ndarray:
    if np.ma.is_masked(column):
        raise DataError(
            f"Sample {np.ma.getmaskarray(column).argmax()} has an empty cell in the column "
            f"{name!r}. Fill it in, or drop the row."
        )
    if len({len(cell) for cell in column}) > 1 or column[0].dtype.kind not in "biuf":
        raise DataError(
            f"The column {name!r} holds lists that are nested, unequal in length or not of "
            "numbers. Store one flat list of numbers for each sample."
        )
    return np.stack([np.ma.filled(cell.astype(np.float64), np.nan) for cell in column])
