"""What the first lines of a text table say: its separator, decimal mark, header and first row."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import median_high
from typing import NamedTuple

from unrectify.formats.tables import MISSING
from unrectify.graph.columns import are_placeholders
from unrectify.graph.data_sets import LABEL_NAMES
from unrectify.support.errors import DataError
from unrectify.support.spelling import either

# "1,234" proves nothing, because its comma may group thousands.
_DECIMAL_COMMA = re.compile(r"[-+−]?(?![1-9]\d{0,2},\d{3}$)\d*,\d+([eE][-+]?\d+)?")
_SPOILT_NUMBER = re.compile(r"[\W\d]*\d[\W\d]*|#[A-Z/0]+[!?]")


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Dialect:
    separator: str
    decimal_comma: bool = False

    def rows(self, lines: Iterable[str]) -> Iterator[Row]:
        """The rows that are not blank."""
        lines = ("\n" if line.isspace() else line for line in lines)
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True)
        for cells in reader:
            if cells == [""]:  # How pandas writes a missing value in a single column.
                raise DataError(f"Line {reader.line_num} has an empty cell. Fill it in or drop it.")
            if any(map(str.strip, cells)):
                yield Row(reader.line_num, cells)

    def number(self, cell: str) -> float | None:
        if self.decimal_comma and "." in cell:  # Here a point may group thousands.
            return None
        try:
            return float((cell.replace(",", ".") if self.decimal_comma else cell).replace("−", "-"))
        except ValueError:
            return None

    def count(self, cells: Iterable[str]) -> int:
        return sum(self.number(cell) is not None for cell in cells)


def find_dialect(lines: list[str]) -> Dialect:
    """Judge by the last lines, which are past any title. ``csv.Sniffer`` is misled by titles."""
    last = [line for line in lines if any(map(str.isalnum, line))][-3:]

    def splits(separator: str) -> bool:
        dialect = Dialect(separator)
        # Spaces also stand between the words of a label, so they must separate numbers.
        measure = dialect.count if separator == " " else len
        split = sum(measure(row.cells) > 1 for line in last for row in dialect.rows([line]))
        return 2 * split >= len(last)

    separator = next(filter(splits, "\t;|, "), "\t")
    plain = Dialect(separator)
    cells = [cell.strip() for row in plain.rows(lines) for cell in row.cells]
    commas = sum(bool(_DECIMAL_COMMA.fullmatch(cell)) for cell in cells)
    return Dialect(separator, commas > plain.count(cell for cell in cells if "." in cell))


def find_start(
    rows: list[Row], dialect: Dialect, header: bool | None, names: Sequence[str] = ()
) -> tuple[int, Row | None]:
    """The line of the first sample, and the header above it if there is one.

    A row that holds the inputs' ``names`` is the header, even if those are numbers.
    """
    rows = [Row(line, [cell.strip() for cell in cells]) for line, cells in rows]
    body = [row for row in rows if not _is_comment(row)]
    if not body:
        raise DataError("The table is empty. Give one sample in each row.")
    width = median_high(len(_filled(row)) for row in body[-3:])
    remarks = [_uncommented(row) for row in rows if row.line < body[0].line]
    while len(body) > 1 and _is_title(body[0], width, dialect):
        del body[0]
    first = next((i for i, row in enumerate(body) if _has_values(row, dialect)), 0)
    if header is False:
        return body[0].line, None
    if not are_placeholders(names):
        for row, below in itertools.pairwise(body[: first + 2]):
            if {*map(str.casefold, row.cells)}.issuperset(map(str.casefold, names)):
                return max(below.line, body[first].line), row
    is_word_list = width == 1 and first > 2  # More words than a title and a header.
    if first and not is_word_list:
        return body[first].line, max(body[:first], key=lambda row: _likeness(row, width))
    if header or _is_header(body[0], body[1:], dialect):
        return body[0].line + 1, body[0]
    # numpy.savetxt writes its header as a comment.
    return body[0].line, next((row for row in remarks[-1:] if len(_filled(row)) == width), None)


def _filled(row: Row) -> list[str]:
    return [cell for cell in row.cells if cell]


def _is_comment(row: Row) -> bool:
    return row.cells[0].startswith("#") and not _is_spoilt(row.cells[0])


def _uncommented(row: Row) -> Row:
    first = row.cells[0].lstrip("# ")
    return Row(row.line, [first, *row.cells[1:]] if first else row.cells[1:])


def _is_spoilt(cell: str) -> bool:
    """Whether a cell stands where a number should, like "n/a", "(0.5)" or "#DIV/0!"."""
    return cell.lower() in MISSING or bool(_SPOILT_NUMBER.fullmatch(cell))


def _is_title(row: Row, width: int, dialect: Dialect) -> bool:
    cells = _filled(row)
    if cells[0].endswith(":") or cells[0].startswith("sep="):
        return True
    is_short = len(cells) < width and 2 * len(cells) <= width and bool(row.cells[0])
    return is_short and not dialect.count(cells) and cells[0].lower() not in MISSING


def _has_values(row: Row, dialect: Dialect) -> bool:
    cells = _filled(row)
    if len(row.cells) == 1 and re.search(r"\d\.\d", cells[0]):
        return True
    return dialect.count(cells) > 0 or 2 * sum(map(_is_spoilt, cells)) > len(cells)


def _names_labels(row: Row) -> bool:
    return any(cell.lower() in LABEL_NAMES for cell in row.cells)


def _likeness(row: Row, width: int) -> tuple[bool, int]:
    """Among rows of titles, groups, names and units, the names best tell the columns apart."""
    return _names_labels(row), -abs(len(set(_filled(row))) - width)


def _is_header(row: Row, below: list[Row], dialect: Dialect) -> bool:
    """Whether a first row holds names, though it has numbers or the rows below have none."""
    columns = [[r.cells[i] for r in below if i < len(r.cells)] for i in range(len(row.cells))]
    has_names = any(
        (cell.lower() in LABEL_NAMES and cell not in column)
        or (column and dialect.count(column) == len(column))
        for cell, column in zip(row.cells, columns)
        if dialect.number(cell) is None and not _is_spoilt(cell)
    )
    numbers = [cell for cell in row.cells if dialect.number(cell) is not None]
    if not numbers:
        return not _has_values(row, dialect) and (has_names or (not below and len(row.cells) > 1))
    # pandas calls unnamed columns 0, 1, 2, … and leaves the name of its index blank.
    is_counting = numbers == [str(i) for i in range(len(numbers))]
    has_index = not row.cells[0] and len(set(filter(str.isdecimal, columns[0]))) == len(below) > 0
    if is_counting and (has_index or (has_names and (len(numbers) > 2 or _names_labels(row)))):
        return True
    is_above_integers = not below or any(cell.lstrip("-").isdecimal() for cell in columns[0])
    stands_out = len(numbers) > 2 or not is_above_integers
    if has_names or (is_counting and stands_out and row.cells[0] in ("", "0")):
        raise DataError(
            f"Line {row.line}, which starts {' | '.join(row.cells[:4])!r}, could be a header or a "
            f"sample. Say which with {either('header=True or False', '--header or --no-header')}."
        )
    return False
