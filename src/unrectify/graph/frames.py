"""Values that carry titles: pandas and polars DataFrames, a pandas row, and dicts."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from unrectify.graph.columns import are_placeholders, find_columns, match_columns
from unrectify.support.errors import DataError


def is_frame(values: Any) -> bool:
    return hasattr(values, "columns") and hasattr(values, "to_numpy")


def titles_of(values: Any) -> list[str] | None:
    """A frame's column names, a dict's keys, or the index of a pandas Series if that is text."""
    if is_frame(values) or isinstance(values, Mapping):
        return [*map(str, values.columns if is_frame(values) else values)]
    if hasattr(values, "iloc") and all(isinstance(key, str) for key in values.index):
        return list(values.index)
    return None


def input_positions(
    values: Any, names: Sequence[str] | None, side: str = "input"
) -> list[int] | None:
    """Where the inputs with these ``names`` are among the titles, or None to take all in order."""
    if not names or (titles := titles_of(values)) is None:
        return None
    is_column = len(names) == 1 and hasattr(values, "iloc") and not is_frame(values)
    if (is_column or are_placeholders(titles)) and set(find_columns(names, titles)) == {None}:
        return None
    return match_columns(
        names, titles, f"Add or rename columns, or pass an array of the {side}s.", side
    )


def in_input_order(values: Any, names: Sequence[str] | None, side: str = "input") -> Any:
    """Titled ``values`` as an array with the inputs of these ``names``. Others stay as they are."""
    if isinstance(values, list | tuple) and values and titles_of(values[0]):
        return [in_input_order(row, names, side) for row in values]
    if (positions := input_positions(values, names, side)) is not None:
        return numbers_at(values, positions)
    return numbers_at(values, range(len(values.columns))) if is_frame(values) else values


def columns_at(frame: Any, positions: Sequence[int]) -> Any:
    return getattr(frame, "iloc", frame)[:, list(positions)]


def column_at(values: Any, position: int) -> np.ndarray:
    """A frame's column, or the entry of a row or a dict."""
    if isinstance(values, Mapping):
        return np.asarray(list(values.values())[position])
    if is_frame(values):
        return np.asarray(getattr(values, "iloc", values)[:, position])
    return np.asarray(values.iloc[position])


def numbers_at(values: Any, positions: Sequence[int]) -> np.ndarray:
    """These columns or entries, side by side."""
    if is_frame(values):
        block = columns_at(values, positions).to_numpy()
        if block.dtype.kind in "biuf" or not positions:
            return block
    titles = titles_of(values) or []
    columns = [_as_numbers(column_at(values, p), titles[p]) for p in positions]
    if len({column.shape for column in columns}) > 1:
        raise DataError("The columns differ in length.", remedy="Give a value for each sample.")
    return np.stack(columns, -1)


def _as_numbers(column: np.ndarray, title: str) -> np.ndarray:
    if column.dtype.kind in "biuf":
        return column
    for cell in column.ravel():
        with suppress(TypeError, ValueError):
            if column.dtype.kind == "O" and not isinstance(cell, str | bytes):
                float(cell)
                continue
        raise DataError(
            f"The column {title!r:.80} holds {str(cell)!r:.40}, which is no number.",
            remedy="Convert it to numbers, fill it in, or leave it out.",
        )
    return column.astype(np.float64)
