"""Which of a table's columns are the inputs, and which the labels or targets."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from unrectify.formats.tables import Table, are_classes, listed
from unrectify.graph.columns import (
    are_placeholders,
    find_columns,
    left_out,
    match_columns,
    names_from,
    order_of_chosen,
)
from unrectify.graph.data_sets import LABEL_NAMES, could_be_regressor
from unrectify.graph.decisions.spellings import loose_key
from unrectify.graph.names import Names, near_match, split_names
from unrectify.graph.network import Network
from unrectify.support.errors import DataError
from unrectify.support.spelling import option

Keys = Sequence[str | int]
_INDEX_NAMES = {"", "id", "index", "unnamed: 0"}
_RANGE = re.compile(r"([0-9]{1,9}) ?- ?([0-9]{1,9})")


@dataclass(frozen=True, eq=False)
class Split:
    """The samples and any labels, with the titles of their columns.

    If the labels were taken without being named, ``guess`` is the start of a note that says so.
    """

    values: np.ndarray
    labels: np.ndarray | None = None
    guess: str | None = None
    input_names: Names | None = None
    label_titles: list[str] | None = None


def split_table(
    table: Table, net: Network, labels: str | Keys | None, columns: Keys | None, notes: list[str]
) -> Split:
    """``labels`` and ``columns`` are what the user chose. The labels may be another file."""
    filled = table.filled_columns()
    tags = _chosen_labels(table, filled, labels)
    rest = [position for position in filled if position not in tags]
    if columns is not None:
        inputs = _chosen_inputs(table, net, filled, columns)
    elif net.input_names and _has_names(table, net.input_names, rest):
        remedy = (
            f"Add or rename columns, or list those of the inputs in order with {option('columns')}."
        )
        inputs = [rest[at] for at in match_columns(net.input_names, table.titles(rest), remedy)]
    else:
        inputs = _inputs_in_order(table, net, rest, bool(tags), labels is not None)
        if net.input_names and len(inputs) > 1:
            notes.append("The columns have no names, and were taken in the order of the inputs.")
    spare, guess = sorted({*rest} - {*inputs}), None
    if spare and spare[0] == rest[0] and _is_index(table, spare[0]):
        notes.append(f"The column {table.names[spare.pop(0)]!r} was left out: it numbers the rows.")
    if labels is None and (tags := _guessed_labels(table, net, spare, notes)):
        subject = "columns {} were" if len(tags) > 1 else "column {} was"
        guess = f"The {subject.format(listed(table.titles(tags)))} taken as the"
    notes += left_out(table.titles([position for position in spare if position not in tags]))
    return Split(
        table.finite(inputs, [note for note in net.notes if note.startswith("The imputer")]),
        table.labels(tags) if tags else None,
        guess,
        names_from(table.titles(inputs), "x") if table.has_header else None,
        table.titles(tags) if table.has_header else None,
    )


def label_columns(table: Table, net: Network, file: Path) -> list[int]:
    """Those of a table of labels alone: one column, one-hot rows, or a target for each output."""
    kept = table.filled_columns()
    if len(kept) > 1 and _is_index(table, kept[0]):
        del kept[0]
    kept = _named_as_outputs(table, net, kept) or _likely_labels(table, kept) or kept
    are_targets = could_be_regressor(net) and len(kept) == net.output_size
    if not (len(kept) == 1 or are_targets or np.isin(table.numbers[:, kept], (0, 1)).all()):
        raise DataError(
            f"{file} has the columns {listed(table.titles(kept))}. Give a file of "
            "labels alone, or call their column 'label'."
        )
    return kept


def _chosen_labels(table: Table, filled: list[int], labels: str | Keys | None) -> list[int]:
    if not isinstance(labels, str):
        return _chosen(table, filled, labels or (), "labels")
    if whole := _columns_called(table, filled, labels):
        return whole
    if Path(labels).expanduser().is_file():
        return []
    if len(keys := split_names(labels)) > 1:
        return _chosen(table, filled, keys, "labels")
    raise _unknown(table, filled, labels, "labels", "neither a file nor one")


def _chosen_inputs(table: Table, net: Network, filled: list[int], columns: Keys) -> list[int]:
    chosen = _chosen(table, filled, columns, "columns")
    if len(chosen) != net.input_size:
        raise DataError(
            f"The network takes {net.input_size:,} values, but {option('columns')} picks "
            f"{len(chosen):,}: {listed(table.titles(chosen))}.",
            remedy="Give one column for each input, in order.",
        )
    names = net.input_names if table.has_header else None
    return [chosen[at] for at in order_of_chosen(names, table.titles(chosen))]


def _chosen(table: Table, filled: list[int], keys: Keys, name: str) -> list[int]:
    words = [key for key in keys if isinstance(key, str)] if table.has_header else []
    by_title = dict(zip(words, find_columns(words, table.titles(filled))))
    chosen: list[int] = []
    for key in keys:
        at = by_title.get(key) if isinstance(key, str) else None
        if not (found := _numbered(filled, str(key)) if at is None else [filled[at]]):
            raise _unknown(table, filled, str(key), name, "none")
        chosen += found
    if len(set(chosen)) < len(chosen) or len(set(words)) < len(words):
        raise DataError(f"{option(name)} lists a column twice.", remedy="List each once.")
    return chosen


def _columns_called(table: Table, filled: list[int], key: str) -> list[int]:
    (at,) = find_columns([key], table.titles(filled)) if table.has_header else [None]
    return _numbered(filled, key) if at is None else [filled[at]]


def _numbered(filled: list[int], key: str) -> list[int]:
    """The column with a number such as 2 or -1, or those in a range such as 1-4."""
    key = key.strip()
    if re.fullmatch("-?[0-9]{1,9}", key) and -len(filled) <= int(key) < len(filled):
        return [filled[int(key)]]
    first, last = map(int, ends.groups()) if (ends := _RANGE.fullmatch(key)) else (0, -1)
    return filled[first : last + 1] if last < len(filled) else []


def _unknown(table: Table, filled: list[int], key: str, name: str, what: str) -> DataError:
    near = near_match(key, table.titles(filled))
    return DataError(
        f"{key!r:.200} is {what} of the columns {listed(table.titles(filled))}.",
        remedy=f"Did you mean {near!r:.80}?" if near else f"Check {option(name)}.",
    )


def _has_names(table: Table, names: Names, kept: list[int]) -> bool:
    """Whether the header must hold the inputs' names, because it does more than count columns."""
    if not table.has_header:
        return False
    titles = [t for t in table.titles(kept) if t.lower() not in LABEL_NAMES | _INDEX_NAMES]
    return not are_placeholders(titles) or set(find_columns(names, table.titles(kept))) != {None}


def _inputs_in_order(
    table: Table, net: Network, rest: list[int], has_labels: bool, are_labels_given: bool
) -> list[int]:
    """All columns but one that numbers the rows, and those that are called like labels."""
    kept, size = rest[bool(rest) and _is_index(table, rest[0]) :], net.input_size
    likely = [] if has_labels else _named_as_outputs(table, net, kept)
    likely = likely or ([] if has_labels else _likely_labels(table, kept))
    if likely and len(kept) == size + len(likely):
        return [position for position in kept if position not in likely]
    if len(kept) == size and likely and table.names[likely[0]].lower() != "y":
        raise DataError(
            f"The network takes {size} values, but the table has only {size - 1} beside the "
            f"column {table.names[likely[0]]!r}. If that column is an input, rename it."
        )
    if len(kept) != size:
        remedy = "Give a column for each input, with one sample in each row."
        if len(kept) > size:
            remedy = f"List those of the inputs with {option('columns')}, by name or number from 0."
        if len(kept) == size + 1 and not are_labels_given:
            remedy += f" Or name the label column with {option('labels')}."
        raise DataError(
            f"The network takes {size} values, but the table has {len(kept)} columns for them: "
            f"{listed(table.titles(kept))}. {remedy}"
        )
    return kept


def _guessed_labels(table: Table, net: Network, spare: list[int], notes: list[str]) -> list[int]:
    """The spare columns that are named like the outputs or like labels, or hold class names."""
    if not (found := _named_as_outputs(table, net, spare)):
        found = _likely_labels(table, spare) or _with_class_names(table, net, spare)
        found = found if len(found) == 1 else []
    for position in found:
        row = table.first_without_label(position)
        if row is not None and not are_classes(table.numbers[:, position]):
            notes.append(f"{table.place(row)} has no value for {table.names[position]!r}.")
            return []
    return found


def _named_as_outputs(table: Table, net: Network, kept: list[int]) -> list[int]:
    if not (table.has_header and net.output_names and could_be_regressor(net)):
        return []
    found = find_columns(net.output_names, table.titles(kept))
    return [] if None in found else [kept[at] for at in found if at is not None]


def _with_class_names(table: Table, net: Network, kept: list[int]) -> list[int]:
    names = {*map(loose_key, net.decision.names or ())} if net.decision else set()

    def count(position: int) -> int:
        words, uses = np.unique([*table.texts.get(position, {}).values()], return_counts=True)
        return sum(use for word, use in zip(words.tolist(), uses) if loose_key(word) in names)

    return [position for position in kept if names and 2 * count(position) > len(table.numbers)]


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
