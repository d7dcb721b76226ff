"""A table's columns, as inputs and labels."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from unrectify.support.errors import DataError
from unrectify.support.spelling import option

LABEL_NAMES = {"label", "labels", "class", "classes", "target", "targets", "y"}
MISSING = {"", "?", "na", "n/a", "#n/a", "nan", "null", "none"}
_INDEX_NAMES = {"", "id", "index", "unnamed: 0"}
# The samples, their labels, and a note if those were taken as labels without being named.
Split = tuple[np.ndarray, np.ndarray | None, str | None]


@dataclass(frozen=True, eq=False)
class Table:
    """A cell that is no number is NaN in ``numbers``, and is in ``texts`` by column and row.

    Without a header the names are the columns' numbers. ``lines`` are the rows' places in a file.
    """

    names: list[str]
    numbers: np.ndarray
    texts: dict[int, dict[int, str]]
    lines: list[int] | None = None

    def place(self, row: int) -> str:
        return f"Sample {row}" if self.lines is None else f"Line {self.lines[row]}"

    def titles(self, positions: list[int]) -> str:
        return listed([self.names[position] for position in positions])

    def column(self, position: int) -> np.ndarray:
        values = self.numbers[:, position]
        if texts := self.texts.get(position):
            return np.array([texts.get(row, f"{v:.15g}") for row, v in enumerate(values)])
        return values.copy()


def listed(names: list[str]) -> str:
    return ", ".join(map(repr, names if len(names) <= 8 else [*names[:4], "…", *names[-2:]]))


def are_classes(values: np.ndarray) -> bool:
    """Whether the values are classes, of which some may be missing, and no measurements."""
    return values.dtype.kind != "f" or np.array_equal(values, np.round(values), equal_nan=True)


def split_table(table: Table, size: int, labels: str | None, notes: list[str]) -> Split:
    """The ``size`` input columns, and the labels if the table has them."""
    kept = _filled_columns(table)
    tags = guess = None
    if (position := _named_column(table, labels, kept)) is not None:
        tags = _labels(table, position)
        kept.remove(position)
    if kept and _is_index(table, kept[0]):
        notes.append(f"The column {table.names[kept.pop(0)]!r} was left out: it numbers the rows.")
    likely = _likely_labels(table, kept)
    if tags is None and len(kept) == size + 1 and len(likely) == 1:
        kept.remove(likely[0])
        if labels is None and are_classes(table.column(likely[0])):
            tags = _labels(table, likely[0])
            guess = f"The column {table.names[likely[0]]!r} was taken as the labels."
        else:
            notes.append(f"The column {table.names[likely[0]]!r} was left out.")
    elif tags is None and len(kept) == size and likely and table.names[likely[0]].lower() != "y":
        raise DataError(
            f"The network takes {size} values, but the table has only {size - 1} beside the "
            f"column {table.names[likely[0]]!r}. If that column is an input, rename it."
        )
    if len(kept) != size:
        remedy = "Keep just the inputs and the label, with one sample in each row."
        if len(kept) == size + 1 and labels is None:
            remedy = f"Name the label column with {option('labels')}, by name or by number from 0."
        raise DataError(
            f"The network takes {size} values, but the table has {len(kept)} columns for them: "
            f"{table.titles(kept)}. {remedy}"
        )
    return _inputs(table, kept), tags, guess


def label_column(table: Table, file: Path) -> np.ndarray:
    """The labels in a table of their own: one column, or one-hot rows."""
    kept = _filled_columns(table)
    if len(kept) > 1 and _is_index(table, kept[0]):
        del kept[0]
    kept = _likely_labels(table, kept) or kept
    if len(kept) == 1:
        return _labels(table, kept[0])
    if not np.isin(table.numbers[:, kept], (0, 1)).all():
        raise DataError(
            f"{file} has the columns {table.titles(kept)}. Give a file of "
            "labels alone, or call their column 'label'."
        )
    return table.numbers[:, kept]


def _filled_columns(table: Table) -> list[int]:
    """All but the unnamed, empty columns that spare separators leave."""
    return [
        position
        for position, name in enumerate(table.names)
        if name not in ("", str(position))
        or len(texts := table.texts.get(position, {})) < len(table.numbers)
        or any(texts.values())
    ]


def _named_column(table: Table, labels: str | None, kept: list[int]) -> int | None:
    if labels is None:
        return None
    wanted = labels.strip()
    matches = [i for i in kept if table.names[i] == wanted]
    matches = matches or [i for i in kept if table.names[i].lower() == wanted.lower()]
    if len(matches) > 1:
        raise DataError(f"Several columns are called {labels!r}. Give the number of one, from 0.")
    if matches:
        return matches[0]
    if wanted.removeprefix("-").isdecimal() and -len(kept) <= int(wanted) < len(kept):
        return kept[int(wanted)]
    if not Path(labels).expanduser().is_file():
        raise DataError(
            f"{labels!r} is neither a file nor one of the columns "
            f"{table.titles(kept)}. Check {option('labels')}."
        )
    return None


def _is_index(table: Table, position: int) -> bool:
    if table.names[position].lower() not in _INDEX_NAMES:
        return False
    column = table.column(position)
    return are_classes(column) and len(np.unique(column)) == len(column)


def _likely_labels(table: Table, kept: list[int]) -> list[int]:
    names = {i: table.names[i].lower() for i in kept}
    likely = [i for i in kept if names[i] in LABEL_NAMES - {"y"}]
    if likely or ("x" in names.values() and len(kept) > 2):  # There, y is a coordinate.
        return likely
    return [i for i in kept if names[i] == "y"]


def _labels(table: Table, position: int) -> np.ndarray:
    values, texts = table.numbers[:, position], table.texts.get(position, {})
    # "NA" or "none" can be a class among words, but not among numbers.
    missing = MISSING if np.isfinite(values).any() else {""}
    for row in np.flatnonzero(~np.isfinite(values)).tolist():
        if texts.get(row, "").lower() in missing:
            raise DataError(f"{table.place(row)} has no label. Fill it in, or drop the row.")
    return table.column(position)


def _inputs(table: Table, kept: list[int]) -> np.ndarray:
    is_run = kept[-1] - kept[0] + 1 == len(kept)  # Then a view saves a copy of the table.
    values = table.numbers[:, kept[0] : kept[-1] + 1] if is_run else table.numbers[:, kept]
    if (is_finite := np.isfinite(values)).all():
        return values
    row, column = divmod(int(is_finite.argmin()), len(kept))
    cell = table.texts.get(kept[column], {}).get(row, str(values[row, column]))
    raise DataError(
        f"{table.place(row)} has {repr(cell[:40]) if cell else 'an empty cell'} in the column "
        f"{table.names[kept[column]]!r}. Write plain numbers like 1234.5, with one decimal mark "
        "throughout, or drop the row."
    )
