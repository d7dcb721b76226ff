"""``load_samples``: a data file, as the inputs of one network."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from unrectify.formats.array_files import read_arrays
from unrectify.formats.tables import Table, read_table
from unrectify.graph.arrays import LazyRows, as_numbers, as_samples, check_layout, squeezed
from unrectify.graph.network import Network
from unrectify.graph.ops import Shape
from unrectify.support.errors import DataError
from unrectify.support.files import PathLike, existing_file

_TABLES = {".csv", ".tsv", ".tab", ".txt", ".parquet", ".pq"}
_LABEL_NAMES = {"label", "labels", "class", "classes", "target", "targets", "y"}
_IMAGE_VALUES = 64
_PROBED_SAMPLES = 200

Numbers = float | Sequence[float]


@dataclass(frozen=True, eq=False)
class Samples:
    """``values`` has one flat row for each sample, and is prepared as it is read."""

    values: LazyRows
    labels: np.ndarray | None
    notes: tuple[str, ...]


def load_samples(
    path: PathLike,
    net: Network,
    *,
    labels: PathLike | int | None = None,
    key: str | None = None,
    scale: float | None = None,
    mean: Numbers = 0.0,
    std: Numbers = 1.0,
    header: bool | None = None,
) -> Samples:
    """Read samples, and prepare each as ``(x / scale - mean) / std``.

    ``labels`` is a column's name or number, an ``.npz`` key, or a second file. ``key`` names the
    samples in an ``.npz``. ``mean`` and ``std`` are one number, or one for each channel or input.
    """
    file = existing_file(path, DataError)
    notes: list[str] = []
    source = None if labels is None else str(labels)
    if _is_table(file):
        raw, tags = _from_table(read_table(file, header), net.input_size, source, notes)
    else:
        raw, tags = _from_arrays(read_arrays(file), net.input_size, key, source, notes)
    if source is not None and tags is None:
        tags = _labels_from_file(source)
    raw = _laid_out(as_numbers(raw), net.input_shape, notes)
    _check_scale(raw, scale)
    shift, spread = (
        _by_channel(name, v, raw.shape[1:], net.input_shape)
        for name, v in (("mean", mean), ("std", std))
    )
    if not (spread > 0).all():
        raise DataError("std must be positive. Give the deviation that training divided by.")
    divisor, is_plain = scale or 1.0, not shift.any() and (spread == 1).all()

    def prepare(rows: np.ndarray) -> np.ndarray:
        values = np.divide(rows, divisor, dtype=np.float64).reshape(-1, net.input_size)
        return values if is_plain else (values - shift) / spread

    values = LazyRows(raw, prepare)
    return Samples(values, as_samples(values, tags, net.input_shape)[1], tuple(notes))


def _is_table(file: Path) -> bool:
    return bool(_TABLES.intersection(suffix.lower() for suffix in file.suffixes[-2:]))


def _from_arrays(
    arrays: dict[str, np.ndarray], size: int, key: str | None, labels: str | None, notes: list[str]
) -> tuple[np.ndarray, np.ndarray | None]:
    others = [
        name for name in arrays if name != labels and name.lower() not in _LABEL_NAMES
    ] or list(arrays)
    fitting = [
        n for n in others if size in (arrays[n].size, math.prod(arrays[n].shape[1:]))
    ] or others
    if key not in arrays and (key is not None or len(fitting) != 1):
        raise DataError(f"Name the array of samples with --key. The file has {list(arrays)}.")
    key = fitting[0] if key is None else key
    named = [name for name in arrays if name.lower() in _LABEL_NAMES and name != key]
    if labels is None and len(named) == 1 and _are_classes(arrays[named[0]]):
        labels = named[0]
        notes.append(f"The array {labels!r} was taken as the labels.")
    return arrays[key], arrays.get(labels) if labels else None


def _are_classes(values: np.ndarray) -> bool:
    return values.dtype.kind != "f" or bool((values == np.round(values)).all())


def _from_table(
    table: Table, size: int, labels: str | None, notes: list[str]
) -> tuple[np.ndarray, np.ndarray | None]:
    names, columns = list(table.names or map(str, range(len(table.columns)))), list(table.columns)
    if not columns or not len(columns[0]):
        raise DataError("The table has no samples. Give one in each row.")
    if names[0] == "" and len(columns) > size:
        del names[0], columns[0]
        notes.append("The unnamed first column was taken as row numbers, and left out.")
    folded, tags = [name.lower() for name in names], None
    position = (
        folded.index(labels.strip().lower())
        if labels and labels.strip().lower() in folded
        else None
    )
    if position is None and labels and labels.removeprefix("-").isdecimal():
        position = int(labels) if -len(columns) <= int(labels) < len(columns) else None
    if position is None and len(columns) == size + 1:
        likely = [i for i, name in enumerate(folded) if name in _LABEL_NAMES]
        if labels is None and len(likely) == 1:
            position = likely[0]
            use = (
                "taken as the labels"
                if _are_classes(columns[position])
                else "left out: it holds no classes"
            )
            notes.append(f"The column {names[position]!r} was {use}.")
    if position is not None:
        names.pop(position)
        tags = columns.pop(position)
        if tags.dtype.kind == "U" and (tags == "").any():
            raise DataError(
                f"Sample {np.argmax(tags == '')} has no label. Fill it in, or drop the row."
            )
        tags = tags if labels or _are_classes(tags) else None
    elif labels and not Path(labels).is_file():
        raise DataError(f"{labels!r} is neither a file nor one of the columns {_listed(names)}.")
    if len(columns) != size:
        remedy = (
            "Name the label column with --labels"
            if len(columns) == size + 1
            else "Keep just the inputs and the label"
        )
        raise DataError(
            f"The network takes {size} values, but the table has {len(columns)} columns: "
            f"{_listed(names)}. {remedy}."
        )
    for name, column in zip(names, columns):
        if column.dtype.kind == "U":
            row = next((i for i, cell in enumerate(column) if not _is_number(cell)), 0)
            raise DataError(
                f"Sample {row} has {str(column[row])!r} in the column {name!r}, which is not a "
                "plain "
                "number. Write numbers like 1234.5, and fill in or drop rows with empty cells."
            )
    return np.column_stack(columns), tags


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names if len(names) <= 8 else [*names[:4], "…", *names[-2:]]))


def _is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True


def _labels_from_file(path: str) -> np.ndarray:
    if not Path(path).expanduser().is_file():
        raise DataError(
            f"The labels {path!r} are neither a file nor in the samples' file. Check the name."
        )
    file = existing_file(path, DataError)
    if _is_table(file):
        table = read_table(file, None)
        arrays = dict(zip(table.names or map(str, range(len(table.columns))), table.columns))
    else:
        arrays = read_arrays(file)
    named = [name for name in arrays if name.lower() in _LABEL_NAMES] or list(arrays)
    if len(named) != 1:
        raise DataError(f"{file} holds {_listed(named)}. Give a file of labels alone.")
    return np.asarray(arrays[named[0]])


def _laid_out(raw: np.ndarray, shape: Shape, notes: list[str]) -> np.ndarray:
    """A batch whose samples flatten in the network's order."""
    if raw.size == 0:
        raise DataError("The file has no samples. Give at least one.")
    if raw.size == math.prod(shape) != math.prod(raw.shape[1:]) or not raw.ndim:
        raw = raw[None]
    given, wanted = squeezed(raw.shape[1:]), squeezed(shape)
    if len(given) == len(wanted) >= 3 and given != wanted:
        for source, target, words in ((-1, 1, "last"), (1, -1, "first")):
            moved = np.moveaxis(raw.reshape(-1, *given), source, target)
            if moved.shape[1:] == wanted:
                notes.append(
                    f"The samples have their channels {words}, and were transposed to fit."
                )
                return moved
    if len(given) == 3 and given[-1] in (3, 4) and wanted == (math.prod(given),):
        raise DataError(
            f"The samples are shaped {given}, but the network's input is flat, so the order of its "
            "channels is unknown. Flatten the samples as they were flattened in training."
        )
    check_layout(raw.shape[1:], shape)
    return raw


def _check_scale(raw: np.ndarray, scale: float | None) -> None:
    probe = np.asarray(raw[:_PROBED_SAMPLES])
    is_whole = bool((probe == np.round(probe)).all()) if probe.dtype.kind == "f" else True
    looks_like_bytes = (
        is_whole
        and probe[0].size >= _IMAGE_VALUES
        and probe.min() >= 0
        and 127 < probe.max() <= 255
    )
    is_bytes = looks_like_bytes or (raw.dtype == np.uint8 and probe.max() > 1)
    if scale is not None and not 0 < scale < math.inf:
        raise DataError(f"The scale is {scale}. Give the positive number to divide the samples by.")
    if is_bytes and (scale is None or scale < 1):
        raise DataError(
            "The samples are bytes from 0 to 255, and the network may expect another range. Give "
            "the number to divide them by: --scale 255 for [0, 1], or --scale 1 to keep them."
        )


def _by_channel(name: str, values: Numbers, given: Shape, shape: Shape) -> np.ndarray:
    """One value, or one for each flat input."""
    array, axes = (
        np.ravel(values).astype(np.float64),
        max(squeezed(shape), squeezed(given), key=len),
    )
    if not np.isfinite(array).all():
        raise DataError(f"{name} is not finite. Give plain numbers.")
    if len(array) in (1, math.prod(shape)):
        return array
    if len(axes) < 2 or (axes[0] == len(array)) == (axes[-1] == len(array)):
        raise DataError(
            f"{name} has {len(array)} values, which is not clearly one for each channel of the "
            f"shape {shape}. Give one value, or one for each input."
        )
    repeats = math.prod(axes) // len(array)
    return array.repeat(repeats) if axes[0] == len(array) else np.tile(array, repeats)
