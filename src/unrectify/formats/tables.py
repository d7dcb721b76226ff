"""Samples in CSV, TSV and Parquet tables."""

import glob
from dataclasses import dataclass
from pathlib import Path

import duckdb
import numpy as np

from unrectify.support.errors import DataError, first_line

_HEAD_ROWS = 20


@dataclass(frozen=True, eq=False)
class Table:
    """Each column is numbers, or text if any cell is no number. ``names`` may be absent."""

    names: list[str] | None
    columns: list[np.ndarray]


def read_table(path: Path, header: bool | None) -> Table:
    settings: dict = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    try:
        with duckdb.connect(config=settings) as connection:
            connection.execute("SET enable_progress_bar = false")
            pattern = glob.escape(str(path.absolute()))
            if path.suffix.lower() in (".parquet", ".pq"):
                return _from_parquet(connection.read_parquet(pattern))
            cells = connection.read_csv(
                pattern,
                header=False,
                skiprows=0,
                all_varchar=True,
                null_padding=True,
                parallel=False,
                comment="",
            )
            return _from_text(cells, path, header)
    except duckdb.Error as error:
        raise DataError(
            f"{path} cannot be read as a table: {first_line(error)}. Save it as UTF-8 with one "
            "sample in each row."
        ) from error


def _from_parquet(relation: duckdb.DuckDBPyRelation) -> Table:
    names, columns = [], []
    for name, column in relation.fetchnumpy().items():
        if np.ma.is_masked(column):
            raise DataError(
                f"The column {name!r} has empty cells. Fill them in, or drop those rows."
            )
        if len(column) and isinstance(column[0], np.ndarray):  # A vector in each cell.
            if len({len(cell) for cell in column}) > 1:
                raise DataError(
                    f"The lists in the column {name!r} differ in length. Make them equal."
                )
            block = np.ma.filled(np.ma.stack(list(column)).astype(np.float64), np.nan)
            names += [f"{name}[{i}]" for i in range(block.shape[1])]
            columns += list(block.T)
        elif not name.startswith("__index_level_"):
            names.append(name)
            columns.append(np.asarray(column, None if column.dtype.kind in "biuf" else str))
    return Table(names, columns)


def _number(cell: str) -> str:
    """SQL for a cell's value. A comma is a decimal mark unless it could group thousands."""
    grouped = f"regexp_full_match({cell}, '[-+]?[1-9]\\d{{0,2}},\\d{{3}}')"
    return (
        f"try_cast(CASE WHEN {grouped} THEN NULL ELSE translate({cell}, ',−', '.-') END AS DOUBLE)"
    )


def _from_text(cells: duckdb.DuckDBPyRelation, path: Path, header: bool | None) -> Table:
    keys = [f"c{i}" for i in range(len(cells.columns))]
    cells = cells.project(
        ", ".join(f"nullif(trim(#{i + 1}), '') AS {key}" for i, key in enumerate(keys))
    )
    cells = cells.filter(f"coalesce({', '.join(keys)}) IS NOT NULL")
    numbers = cells.project(", ".join(f"{_number(key)} AS {key}" for key in keys)).fetchnumpy()
    head = cells.limit(_HEAD_ROWS).fetchall()
    if not head:
        raise DataError(f"{path} is empty. Give a table with one sample in each row.")
    is_number = np.column_stack(
        [~np.ma.getmaskarray(column)[: len(head)] for column in numbers.values()]
    )
    start, names = _find_start(head, is_number, path, header)
    columns, kept = [], []
    for position, key in enumerate(keys):
        column = numbers[key][start:]
        if np.ma.is_masked(column):
            column = np.array(
                [cell or "" for (cell,) in cells.project(key).fetchall()[start:]], str
            )
        if column.dtype.kind == "f" or (column != "").any():
            columns.append(np.asarray(column))
            kept.append(position)
    return Table(names and [names[position] for position in kept], columns)


def _find_start(
    head: list[tuple], is_number: np.ndarray, path: Path, header: bool | None
) -> tuple[int, list[str] | None]:
    """The first row of data, after any titles and header, and the names in that header."""
    filled = np.array([sum(cell is not None for cell in row) for row in head])
    has_numbers = np.asarray(is_number.any(1))
    is_title = (filled <= 1) & ~has_numbers & (filled.max() > 1)
    start = int(is_title.argmin())
    words = [cell or "" for cell in head[start]]
    if header is None:
        numeric_below = np.asarray(is_number[start + 1 :].all(0)) & (len(head) > start + 1)
        has_words = any(
            word and not number and below
            for word, number, below in zip(words, is_number[start], numeric_below)
        )
        counting = [word for word in words if word][: int(is_number[start].sum())]
        is_counting = len(counting) > 2 and counting == [str(i) for i in range(len(counting))]
        header = not has_numbers[start] or (is_counting and (has_words or not words[0]))
        if not header and (has_words or is_counting):
            raise DataError(
                f"The first row of {path}, {', '.join(words[:4])}…, could be a header or a sample. "
                "Say which with --header or --no-header."
            )
    if not header:
        return start, None
    while start + 1 < len(head) and not has_numbers[start + 1] and has_numbers.any():
        start += 1  # A title that spans several cells, above the header.
    return start + 1, [cell or "" for cell in head[start]]
