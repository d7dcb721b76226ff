"""``load_samples``: a data file, as the inputs of one network."""

import math
import os
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from unrectify.formats.array_files import read_arrays
from unrectify.formats.parquet import read_parquet
from unrectify.formats.table_columns import Keys, Split, label_columns, split_table
from unrectify.formats.tables import Table, are_classes, listed
from unrectify.formats.text_tables import read_text_table
from unrectify.graph.arrays import LazyRows, as_numbers, check_layout, squeezed
from unrectify.graph.data_sets import (
    LABEL_NAMES,
    DataSet,
    could_be_regressor,
    data_set,
    with_labels,
)
from unrectify.graph.decisions.spellings import are_slips, stray_rows
from unrectify.graph.frames import in_input_order
from unrectify.graph.names import split_names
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
    """``values`` has one flat row for each sample, and is prepared as it is read.

    ``labels`` are classes or, if ``are_targets``, what a regressor should give. ``network`` is the
    given one with the names of the file's columns where it had none, and as a regressor if the
    targets show it to be one.
    """

    values: LazyRows
    labels: np.ndarray | None
    notes: tuple[str, ...]
    network: Network
    are_targets: bool


def load_samples(
    path: PathLike,
    net: Network,
    *,
    labels: PathLike | int | Keys | None = None,
    columns: str | Keys | None = None,
    key: str | None = None,
    scale: float | None = None,
    mean: Numbers = 0.0,
    std: Numbers = 1.0,
    header: bool | None = None,
) -> Samples:
    """Read samples for ``net`` from ``path``, and prepare each as ``(x / scale - mean) / std``.

    A table's columns are matched to the names of the inputs. Where those have none, or others,
    ``columns`` lists them in order, by name or number. ``labels`` is a column's name or number, a
    list of those for a regressor's outputs, an ``.npz`` key, or a second file. ``key`` names the
    samples in an ``.npz``. ``mean`` and ``std`` are one number, or one for each channel or input.
    ``header`` says whether a table's first row holds names, where that is ambiguous.
    """
    check_network(net)
    file = existing_file(path, DataError)
    notes: list[str] = []
    source = str(labels) if isinstance(labels, str | os.PathLike | Integral) else _keys(labels)
    if (table := _table(file, header, notes, net.input_names or ())) is None:
        if columns is not None or isinstance(source, list):
            flag = option("labels" if columns is None else "columns")
            raise DataError(f"{file} is no table, so {flag} cannot list columns. Leave it out.")
        split = _from_arrays(read_arrays(file), net, key, source)
    elif key is None:
        split = split_table(table, net, source, _keys(columns), notes)
    else:
        raise DataError(f"{file} is a table, and has no keys. Leave out {option('key')}.")
    raw = _laid_out(as_numbers(split.values), net.input_shape, notes)
    if isinstance(source, str) and split.labels is None:
        tags, titles = _labels_from_file(source, net, len(raw), notes)
        split, table = replace(split, labels=tags, label_titles=titles), None
    _check_scale(raw, scale, notes)
    names = net.input_names or split.input_names
    mean, std = (in_input_order(values, names) for values in (mean, std))
    shift = _by_channel(either("mean", "--mean"), mean, raw.shape[1:], net.input_shape)
    spread = _by_channel(either("std", "--std"), std, raw.shape[1:], net.input_shape)
    if not (spread > 0).all():
        raise DataError("std must be positive. Give the deviation that training divided by.")
    divisor, is_plain = scale or 1.0, not shift.any() and (spread == 1).all()

    def prepare(rows: np.ndarray) -> np.ndarray:
        values = np.divide(rows, divisor, dtype=np.float64).reshape(-1, net.input_size)
        return values if is_plain else (values - shift) / spread

    values = LazyRows(raw, prepare, names)
    data = _labelled(data_set(net, values), split, table, notes)
    found = data.labels if data.targets is None else data.targets
    if found is not None:
        found = _tidy(found.ravel() if found.size == len(found) else found)
    return Samples(values, found, (*notes, *data.notes), data.network, data.targets is not None)


def _keys(given: Any) -> list[str | int] | None:
    keys = split_names(given) if isinstance(given, str) else given
    return None if keys is None else np.ravel(np.array(keys, object)).tolist()


def _labelled(bare: DataSet, split: Split, table: Table | None, notes: list[str]) -> DataSet:
    """With the split's labels. Those that were only guessed are left out if they are no classes."""
    if split.labels is None:
        return bare
    tags = _tidy(split.labels) if split.labels.dtype.kind in "SU" else split.labels
    data = with_labels(bare, tags, split.label_titles)
    if data.labels is None:
        notes += [f"{split.guess} targets."] if split.guess and data.targets is not None else []
        return data
    decision = data.network.decision
    names, count = (decision.names, decision.count) if decision else (None, 0)
    strays = stray_rows(data.labels, names, count)
    if are_slips(strays, len(tags)):
        row, is_doubtful = int(strays[0]), decision and decision.assumed and tags.dtype.kind != "U"
        other = f" For a regressor, set {option('decision')} to none." if is_doubtful else ""
        raise DataError(
            f"{table.place(row) if table else f'Sample {row}'} has the label "
            f"{_tidy(data.labels[row : row + 1])[0].item()!r:.60}, which is unlike the others.",
            remedy=f"Correct it, or drop the row.{other}",
        )
    if split.guess and (len(strays) or not (names or are_classes(data.labels))):
        why = "the network makes no decision, and they are no target for each output"
        if count:
            odd = "".join(f", such as {label!r:.40}" for label in tags[strays[:1]].tolist())
            why = f"they are not all the network's classes{odd}"
        notes.append(f"{split.guess} labels, but left out: {why}.")
        return bare
    notes += [f"{split.guess} labels."] if split.guess else []
    return data


def _table(
    file: Path, header: bool | None, notes: list[str], inputs: Sequence[str] = ()
) -> Table | None:
    name = file.name.lower()
    if name.endswith((".parquet", ".pq")):
        return read_parquet(file)
    if name.removesuffix(".gz").endswith(_TEXT_TABLES):
        return read_text_table(file, header, notes, inputs)
    return None


def _from_arrays(
    arrays: dict[str, np.ndarray], net: Network, key: str | None, labels: str | None
) -> Split:
    if key is not None and list(arrays) == [""]:
        raise DataError(f"The file holds one array, and has no keys. Leave out {option('key')}.")
    size = net.input_size
    others = [n for n in arrays if n != labels and n.lower() not in LABEL_NAMES] or list(arrays)
    fitting = [n for n in others if size in (arrays[n].size, math.prod(arrays[n].shape[1:]))]
    if key not in arrays and (key is not None or len(fitting or others) != 1):
        raise DataError(f"Name the samples' array with {option('key')}. The file has {[*arrays]}.")
    key = (fitting or others)[0] if key is None else key
    named = [name for name in arrays if name.lower() in LABEL_NAMES and name != key]
    if labels is None and len(named) == 1:
        tags = arrays[named[0]]
        if are_classes(tags) or (could_be_regressor(net) and np.isfinite(tags).all()):
            return Split(arrays[key], tags, f"The array {named[0]!r} was taken as the")
    return Split(arrays[key], arrays.get(labels) if labels else None)


def _labels_from_file(
    path: str, net: Network, count: int, notes: list[str]
) -> tuple[np.ndarray, list[str] | None]:
    """The labels, and the titles of their columns."""
    file = Path(path).expanduser()
    if not file.is_file():
        raise DataError(
            f"The labels {path!r} are neither a file nor in the samples' file. Check the name."
        )
    if (table := _table(file, None, notes)) is not None:
        tags = table.labels(kept := label_columns(table, net, file))
        # Above words, only the count tells a header from a label.
        has_spare_word = tags.dtype.kind == "U" and len(tags) == count + 1
        if not table.has_header and has_spare_word and tags[0] not in tags[1:]:
            notes.append(f"The line {str(tags[0])!r} was taken as a header.")
            return tags[1:], None
        return tags, table.titles(kept) if table.has_header else None
    arrays = read_arrays(file)
    named = [name for name in arrays if name.lower() in LABEL_NAMES] or list(arrays)
    if len(named) != 1:
        raise DataError(f"{file} holds {listed(named)}. Give a file of labels alone.")
    return np.asarray(arrays[named[0]]), None


def _tidy(tags: np.ndarray) -> np.ndarray:
    """Labels that are the same whichever format stored them."""
    if tags.dtype.kind in "SU":
        words = np.char.decode(tags, errors="replace") if tags.dtype.kind == "S" else tags
        return np.array([unicodedata.normalize("NFC", word) for word in words.ravel()])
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
