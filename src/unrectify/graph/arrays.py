"""Users' arrays in: NumPy or torch, flat or in the input's shape."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unrectify.graph.columns import order_of_chosen
from unrectify.graph.frames import in_input_order
from unrectify.graph.names import Names
from unrectify.graph.ops import Shape
from unrectify.support.errors import DataError, UnrectifyError


def as_numbers(
    values: Any, what: str = "The samples", error: type[UnrectifyError] = DataError
) -> np.ndarray:
    """A real NumPy array, without a copy where there is one already, so memory maps stay lazy."""
    if isinstance(values, Tensor):
        values = values.detach().cpu()
        values = (values.float() if values.dtype == torch.bfloat16 else values).numpy()
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as cause:
        raise error(f"{what} cannot be read as one array. Give rows of equal length.") from cause
    if array.dtype.kind not in "biuf":
        raise error(f"{what} must be real numbers, not {array.dtype}. Convert them first.")
    return array


def as_tensor(values: Any, device: torch.device | str = "cpu") -> Tensor:
    """A float64 tensor with its own memory."""
    return torch.from_numpy(np.array(as_numbers(values), np.float64, order="C")).to(device)


def squeezed(shape: Shape) -> Shape:
    return tuple(length for length in shape if length != 1)


def check_layout(given: Shape, wanted: Shape, error: type[UnrectifyError] = DataError) -> None:
    """Refuse a sample whose flattening would put its values in the wrong places."""
    ours, theirs = squeezed(given), squeezed(wanted)
    if math.prod(given) != math.prod(wanted):
        raise error(
            f"The network takes {math.prod(wanted)} values, shaped {wanted}, but was given "
            f"{math.prod(given)}, shaped {given}. Give each input in that shape or flat."
        )
    if len(ours) > 1 and len(theirs) > 1 and ours != theirs:
        raise error(
            f"The network takes the shape {wanted}, but was given {given}, whose values are in "
            "another order. If only the channels are misplaced, move that axis with numpy.moveaxis."
        )


class LazyRows:
    """Flat samples that are prepared only as they are read, so a memory map stays on disk.

    ``names`` are those of the inputs, if they are known.
    """

    def __init__(
        self,
        raw: np.ndarray,
        prepare: Callable[[np.ndarray], np.ndarray],
        names: Names | None = None,
    ) -> None:
        self.raw, self.prepare, self.names = raw, prepare, names
        self.shape = len(raw), math.prod(raw.shape[1:])

    def __len__(self) -> int:
        return len(self.raw)

    def __getitem__(self, key: Any) -> np.ndarray:
        if isinstance(key, int | np.integer):
            return self[[key]][0]
        return self.prepare(self.raw[key]).reshape(-1, self.shape[1])

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


Rows = np.ndarray | LazyRows


def as_rows(values: Any, shape: Shape, names: Names | None = None) -> Rows:
    """A batch, or a single sample, as one flat row for each sample.

    A DataFrame's columns are matched to the inputs' ``names``, if there are any.
    """
    if isinstance(values, LazyRows):
        check_layout(values.shape[1:], shape)
        return _reordered(values, names)
    array, size = as_numbers(in_input_order(values, names)), math.prod(shape)
    if array.size == 0:
        return np.empty((0, size))
    is_batch = math.prod(array.shape[1:]) == size or (array.ndim > 1 and array.size != size)
    check_layout(array.shape[1:] if is_batch else array.shape, shape)
    return array.reshape(-1, size)


def _reordered(rows: LazyRows, names: Names | None) -> LazyRows:
    """Samples that were read for one network, for another whose inputs may be in another order."""
    if not (names and rows.names) or names == rows.names:
        return rows
    order = order_of_chosen(names, rows.names)
    return LazyRows(rows.raw, lambda raw: rows.prepare(raw).reshape(len(raw), -1)[:, order], names)


def as_point(values: Any, shape: Shape, names: Names | None = None) -> np.ndarray:
    rows = as_rows(values, shape, names)
    if len(rows) != 1:
        raise DataError(f"Expected one input but got {len(rows)}. Pick one of them.")
    return finite_rows(rows[:])[0]


def finite_rows(rows: np.ndarray, first: int = 0) -> np.ndarray:
    """The rows in float64. ``first`` is the number of the first row, for the message."""
    result = np.require(rows, np.float64, ["C", "W", "E"])
    if rows.dtype.kind == "f" and not np.isfinite(result).all():
        row, column = np.argwhere(~np.isfinite(result))[0]
        raise DataError(
            f"Sample {first + row} holds {result[row, column]} at position {column}. "
            "Remove or fill in the values that are not finite."
        )
    return result


def as_samples(
    samples: Any, labels: Any, shape: Shape, names: Names | None = None
) -> tuple[Rows, np.ndarray | None]:
    """A data set of at least one sample, with one label for each if there are labels."""
    rows = as_rows(samples, shape, names)
    if not len(rows):
        raise DataError("There are no samples. Give at least one.")
    if labels is None:
        return rows, None
    tags = np.atleast_1d(as_numbers(labels) if isinstance(labels, Tensor) else labels)
    if len(tags) != len(rows):
        raise DataError(f"There are {len(rows)} samples but {len(tags)} labels. Give one each.")
    if tags.dtype.kind == "f" and not np.isfinite(tags).all():
        raise DataError("Some labels are not finite. Remove those samples or fill the labels in.")
    if tags.size == len(rows):
        return rows, tags.reshape(-1)
    if tags.ndim == 2 and np.isin(tags, (0, 1)).all() and (tags.sum(1) == 1).all():
        return rows, tags.argmax(1)
    raise DataError(f"The labels have the shape {tags.shape}. Give one label or one-hot row each.")
