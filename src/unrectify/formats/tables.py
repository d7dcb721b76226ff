"""A table as it was read, and the checks of its cells."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from unrectify.support.errors import DataError

MISSING = {"", "?", "na", "n/a", "#n/a", "nan", "null", "none"}


@dataclass(frozen=True, eq=False)
class Table:
    """A cell that is no number is NaN in ``numbers``, and is in ``texts`` by column and row.

    Without a header the names are the columns' numbers. ``lines`` are the rows' places in a file.
    """

    names: list[str]
    numbers: np.ndarray
    texts: dict[int, dict[int, str]]
    lines: list[int] | None = None
    has_header: bool = True

    def place(self, row: int) -> str:
        return f"Sample {row}" if self.lines is None else f"Line {self.lines[row]}"

    def titles(self, positions: list[int]) -> list[str]:
        return [self.names[position] for position in positions]

    def column(self, position: int) -> np.ndarray:
        values = self.numbers[:, position]
        if texts := self.texts.get(position):
            return np.array([texts.get(row, f"{v:.15g}") for row, v in enumerate(values)])
        return values.copy()

    def filled_columns(self) -> list[int]:
        """All but the unnamed, empty columns that spare separators leave."""
        return [
            position
            for position, name in enumerate(self.names)
            if name not in ("", str(position))
            or len(texts := self.texts.get(position, {})) < len(self.numbers)
            or any(texts.values())
        ]

    def first_without_label(self, position: int) -> int | None:
        values, texts = self.numbers[:, position], self.texts.get(position, {})
        # "NA" or "none" can be a class among words, but not among numbers.
        missing = MISSING if np.isfinite(values).any() else {""}
        rows = np.flatnonzero(~np.isfinite(values)).tolist()
        return next((row for row in rows if texts.get(row, "").lower() in missing), None)

    def labels(self, positions: list[int]) -> np.ndarray:
        """One column of numbers or words, or several of numbers."""
        if len(positions) > 1:
            return self.finite(positions).copy()
        if (row := self.first_without_label(positions[0])) is not None:
            raise DataError(f"{self.place(row)} has no label. Fill it in, or drop the row.")
        return self.column(positions[0])

    def finite(self, positions: list[int], remarks: Sequence[str] = ()) -> np.ndarray:
        """These columns, which must hold only numbers. The ``remarks`` follow a refusal."""
        run = slice(positions[0], positions[0] + len(positions))  # A view saves a copy.
        values = self.numbers[:, run if positions == [*range(run.start, run.stop)] else positions]
        if (is_finite := np.isfinite(values)).all():
            return values
        row, column = divmod(int(is_finite.argmin()), len(positions))
        cell = self.texts.get(positions[column], {}).get(row, str(values[row, column]))
        raise DataError(
            f"{self.place(row)} has {repr(cell[:40]) if cell else 'an empty cell'} in the column "
            f"{self.names[positions[column]]!r}. Write plain numbers like 1234.5, with one decimal "
            "mark throughout, or drop the row.",
            remedy=" ".join(remarks),
        )


def listed(names: list[str]) -> str:
    return ", ".join(map(repr, names if len(names) <= 8 else [*names[:4], "…", *names[-2:]]))


def are_classes(values: np.ndarray) -> bool:
    """Whether the values are classes, of which some may be missing, and no measurements."""
    return values.dtype.kind != "f" or np.array_equal(values, np.round(values), equal_nan=True)
