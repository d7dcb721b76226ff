"""Tables in CSV, TSV and space-separated files, read row by row into one array."""

import csv
import gzip
import math
import zlib
from array import array
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

import numpy as np

from unrectify.formats.table_head import Dialect, Row, find_dialect, find_start
from unrectify.formats.tables import Table
from unrectify.support.errors import DataError, first_line

_HEAD_LINES = 100


def read_text_table(
    path: Path, header: bool | None, notes: list[str], inputs: Sequence[str] = ()
) -> Table:
    """``inputs`` are names that a header may hold."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            return _read(file, header, notes, inputs)
    except (OSError, EOFError, UnicodeError, csv.Error, zlib.error) as error:
        raise DataError(
            f"{path} cannot be read as a table: {first_line(error)}. Save it as UTF-8 CSV with "
            "one sample in each row."
        ) from error
    except DataError as error:
        raise DataError(f"{path}: {error}") from None


def _read(
    lines: Iterator[str], header: bool | None, notes: list[str], inputs: Sequence[str]
) -> Table:
    head = list(islice(lines, _HEAD_LINES))
    dialect = find_dialect(head)
    top = list(dialect.rows(head))
    start, names = find_start(top, dialect, header, inputs)
    widths = [len(row.cells) for row in top if row.line >= start]
    if not widths:
        raise DataError("The table has a header but no samples. Give one in each row.")
    if skipped := [str(r.line) for r in top if r.line < start and not (names and r[0] == names[0])]:
        notes.append(f"Lines above the samples were skipped as titles: {', '.join(skipped)}.")
    if names and len(names.cells) == 1:  # No other column shows that it is not a spoilt sample.
        notes.append(f"The line {names.cells[0]!r} was taken as a header.")
    width = max(max(widths, key=widths.count), len(names.cells) if names else 0)
    titles = [*names.cells, *[""] * width][:width] if names else list(map(str, range(width)))
    rows = (row for row in dialect.rows(chain(head, lines)) if row.line >= start)
    return _parse(rows, titles, dialect, names is not None)


def _parse(rows: Iterator[Row], names: list[str], dialect: Dialect, has_header: bool) -> Table:
    numbers, lines = array("d"), []
    texts: dict[int, dict[int, str]] = {}
    for index, row in enumerate(rows):
        cells = row.cells if len(row.cells) == len(names) else _fitted(row, len(names))
        numbers.fromlist(_values(cells, index, texts, dialect))
        lines.append(row.line)
    return Table(names, np.frombuffer(numbers).reshape(-1, len(names)), texts, lines, has_header)


def _fitted(row: Row, width: int) -> list[str]:
    if any(map(str.strip, row.cells[width:])):
        raise DataError(
            f"Line {row.line} has {len(row.cells)} cells, but the others have {width}. Remove the "
            "extra cells, and write numbers like 1234.5."
        )
    return [*row.cells, *[""] * width][:width]


def _values(
    cells: list[str], index: int, texts: dict[int, dict[int, str]], dialect: Dialect
) -> list[float]:
    """One row's numbers. Its other cells go into ``texts``."""

    def value(position: int) -> float:
        if (number := dialect.number(cells[position])) is None:
            texts.setdefault(position, {})[index] = cells[position].strip()
        return math.nan if number is None else number

    if not dialect.decimal_comma:
        # Converting all but the known text columns at once is several times faster.
        quick: list = cells.copy()
        for position in list(texts):
            quick[position] = value(position)
        with suppress(ValueError):
            return list(map(float, quick))
    return list(map(value, range(len(cells))))
