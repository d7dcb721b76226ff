"""``load_samples``: a data file, as the inputs of one network."""

import math
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from unrectify.formats import tables
from unrectify.formats.array_files import read_arrays
from unrectify.formats.parquet import read_parquet
from unrectify.formats.tables import LABEL_NAMES, Split, Table, are_classes, listed
from unrectify.formats.text_tables import read_text_table
from unrectify.graph.arrays import LazyRows, as_numbers, check_layout, squeezed
from unrectify.graph.decisions.labels import labelled_samples
from unrectify.graph.network import Network, check_network
from unrectify.graph.ops import Shape
from unrectify.support.errors import DataError
from unrectify.support.files import PathLike, existing_file
from unrectify.support.spelling import either, option

_TEXT_TABLES = (".csv", ".tsv", ".tab", ".txt", ".dat", ".data")
_IMAGE_VALUES = 64
_PROBED_VALUES = 1 << 17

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
    """Read samples for ``net`` from ``path``, and prepare each as ``(x / scale - mean) / std``.

    ``labels`` is a column's name or number, an ``.npz`` key, or a second file. ``key`` names the
    samples in an ``.npz``. ``mean`` and ``std`` are one number, or one for each channel or input.
    ``header`` says whether a table's first row holds names, where that is ambiguous.
    """
    check_network(net)
    file = existing_file(path, DataError)
    notes: list[str] = []
    source = None if labels is None else str(labels)
    if (table := _table(file, header, notes)) is None:
        raw, tags, guess = _from_arrays(read_arrays(file), net.input_size, key, source)
    elif key is None:
        raw, tags, guess = tables.split_table(table, net.input_size, source, notes)
    else:
        raise DataError(f"{file} is a table, and has no keys. Leave out {option('key')}.")
    notes += [guess] if guess else []
    raw = _laid_out(as_numbers(raw), net.input_shape, notes)
    if source is not None and tags is None:
        tags = _labels_from_file(source, len(raw), notes)
    _check_scale(raw, scale, notes)
    shift = _by_channel(either("mean", "--mean"), mean, raw.shape[1:], net.input_shape)
    spread = _by_channel(either("std", "--std"), std, raw.shape[1:], net.input_shape)
    if not (spread > 0).all():
        raise DataError("std must be positive. Give the deviation that training divided by.")
    divisor, is_plain = scale or 1.0, not shift.any() and (spread == 1).all()

    def prepare(rows: np.ndarray) -> np.ndarray:
        values = np.divide(rows, divisor, dtype=np.float64).reshape(-1, net.input_size)
        return values if is_plain else (values - shift) / spread

    values = LazyRows(raw, prepare)
    tags = labelled_samples(net, values, tags)[1]
    tags = None if tags is None else _tidy(tags)
    classes = net.decision.count if net.decision else 0
    if guess and tags is not None and len(np.unique(tags)) > classes:
        tags = None
        notes.remove(guess)
        why = "they take more values than there are" if classes else "the network has no"
        notes.append(f"The targets were left out: {why} classes.")
    return Samples(values, tags, tuple(notes))


def _table(file: Path, header: bool | None, notes: list[str]) -> Table | None:
    name = file.name.lower()
    if name.endswith((".parquet", ".pq")):
        return read_parquet(file)
    if name.removesuffix(".gz").endswith(_TEXT_TABLES):
        return read_text_table(file, header, notes)
    return None


def _from_arrays(
    arrays: dict[str, np.ndarray], size: int, key: str | None, labels: str | None
) -> Split:
    if key is not None and list(arrays) == [""]:
        raise DataError(f"The file holds one array, and has no keys. Leave out {option('key')}.")
    others = [n for n in arrays if n != labels and n.lower() not in LABEL_NAMES] or list(arrays)
    fitting = [n for n in others if size in (arrays[n].size, math.prod(arrays[n].shape[1:]))]
    if key not in arrays and (key is not None or len(fitting or others) != 1):
        raise DataError(f"Name the samples' array with {option('key')}. The file has {[*arrays]}.")
    key = (fitting or others)[0] if key is None else key
    named = [name for name in arrays if name.lower() in LABEL_NAMES and name != key]
    if labels is None and len(named) == 1 and are_classes(arrays[named[0]]):
        return arrays[key], arrays[named[0]], f"The array {named[0]!r} was taken as the labels."
    return arrays[key], arrays.get(labels) if labels else None, None


def _labels_from_file(path: str, count: int, notes: list[str]) -> np.ndarray:
    file = Path(path).expanduser()
    if not file.is_file():
        raise DataError(
            f"The labels {path!r} are neither a file nor in the samples' file. Check the name."
        )
    if (table := _table(file, None, notes)) is not None:
        tags = tables.label_column(table, file)
        # Above words, only the count tells a header from a label.
        is_headless = table.lines is not None and table.names[0] == "0"
        has_spare_word = tags.dtype.kind == "U" and len(tags) == count + 1
        if is_headless and has_spare_word and tags[0] not in tags[1:]:
            notes.append(f"The line {str(tags[0])!r} was taken as a header.")
            return tags[1:]
        return tags
    arrays = read_arrays(file)
    named = [name for name in arrays if name.lower() in LABEL_NAMES] or list(arrays)
    if len(named) != 1:
        raise DataError(f"{file} holds {listed(named)}. Give a file of labels alone.")
    return np.asarray(arrays[named[0]])


def _tidy(tags: np.ndarray) -> np.ndarray:
    """Labels that are the same whichever format stored them."""
    if tags.dtype.kind in "SU":
        words = np.char.decode(tags, errors="replace") if tags.dtype.kind == "S" else tags
        return np.array([unicodedata.normalize("NFC", word) for word in words])
    tags = as_numbers(tags, "The labels")
    is_whole = are_classes(tags) and np.abs(tags.astype(np.float64)).max() < 2**53
    return tags.astype(np.int64) if is_whole else tags


def _laid_out(raw: np.ndarray, shape: Shape, notes: list[str]) -> np.ndarray:
    """A batch whose samples flatten in the network's order."""
    if raw.size == 0:
        raise DataError("The file has no samples. Give at least one.")
    if raw.size == math.prod(shape) != math.prod(raw.shape[1:]) or not raw.ndim:
        if len(squeezed(raw.shape)) > len(squeezed(shape)):
            notes.append(f"The whole array, shaped {raw.shape}, was taken as one sample.")
        raw = raw[None]
    given, wanted = squeezed(raw.shape[1:]), squeezed(shape)
    if len(given) == len(wanted) >= 3 and given != wanted:
        for source, target, end in ((-1, 1, "last"), (1, -1, "first")):
            moved = np.moveaxis(raw.reshape(-1, *given), source, target)
            if moved.shape[1:] == wanted:
                notes.append(f"The samples have their channels {end}, and were transposed to fit.")
                return moved
    if len(given) == 3 and given[-1] in (3, 4) and wanted == (math.prod(given),):
        raise DataError(
            f"The samples are shaped {given}, but the network's input is flat, so the order of its "
            "channels is unknown. Flatten the samples as they were flattened in training."
        )
    check_layout(raw.shape[1:], shape)
    if len(given) == 1 and len(wanted) >= 3:
        order = f"the order of the shape {shape}"
        notes.append(f"The samples are flat, and were taken to be in {order}.")
    return raw


def _check_scale(raw: np.ndarray, scale: float | None, notes: list[str]) -> None:
    probe = np.asarray(raw[: 1 + _PROBED_VALUES // raw[0].size])
    is_whole = bool((probe == np.round(probe)).all()) if probe.dtype.kind == "f" else True
    is_image = is_whole and probe[0].size >= _IMAGE_VALUES
    looks_like_bytes = is_image and probe.min() >= 0 and 127 < probe.max() <= 255
    is_bytes = looks_like_bytes or (raw.dtype == np.uint8 and probe.max() > 1)
    if scale is not None and not 0 < scale < math.inf:
        raise DataError(f"The scale is {scale}. Give the positive number to divide the samples by.")
    if is_bytes and (scale is None or scale < 1):
        given = either("scale=", "--scale ")
        raise DataError(
            "The samples are bytes from 0 to 255, and the network may expect another range. Give "
            f"the number to divide them by: {given}255 for [0, 1], or {given}1 to keep them."
        )
    if scale == 255 and not is_whole and np.abs(probe).max() <= 1:
        notes.append("The samples seem scaled already, and were divided by 255 again.")


def _by_channel(name: str, values: Numbers, given: Shape, shape: Shape) -> np.ndarray:
    """One value, or one for each flat input."""
    numbers = as_numbers(values, name)
    array = numbers.ravel().astype(np.float64)
    axes = max(squeezed(shape), squeezed(given), key=len)
    if len(array) == math.prod(shape):
        check_layout(numbers.shape, shape)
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
