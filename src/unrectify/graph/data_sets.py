"""Samples and what the network should give on them, as the user passes them in Python."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from unrectify.graph import frames
from unrectify.graph.arrays import LazyRows, Rows, as_numbers, as_samples
from unrectify.graph.columns import find_columns, left_out, names_from, order_of_chosen
from unrectify.graph.decisions.choosing import ends_in_probabilities
from unrectify.graph.decisions.spellings import are_slips, respelled, stray_rows
from unrectify.graph.names import near_match
from unrectify.graph.network import Network, check_network
from unrectify.support.errors import DataError
from unrectify.support.spelling import option

LABEL_NAMES = {"label", "labels", "class", "classes", "target", "targets", "y"}


@dataclass(frozen=True, eq=False)
class DataSet:
    """Flat ``rows``, with their ``labels`` if those are classes, or else a regressor's ``targets``.

    ``targets`` has a column for each output. ``network`` is the given one in the data's terms: it
    has the names of the columns where it had none, and no assumed decision if there are targets.
    """

    network: Network
    rows: Rows
    labels: np.ndarray | None
    targets: np.ndarray | None
    notes: tuple[str, ...]


def data_set(net: Network, samples: Any, labels: Any = None) -> DataSet:
    """``samples`` may be a DataFrame, and ``labels`` then also the names of some of its columns."""
    check_network(net)
    titles, notes = frames.titles_of(samples), []
    names = samples.names if isinstance(samples, LazyRows) else None
    used = frames.input_positions(samples, net.input_names)
    is_row = hasattr(samples, "iloc") and len(titles or ()) == net.input_size > 1
    if titles is not None and (used or is_row or frames.is_frame(samples)):
        if taken := _label_columns(samples, titles, labels):
            labels = frames.columns_at(samples, taken)
        others = [position for position in range(len(titles)) if position not in taken]
        used = used or others
        notes += left_out([titles[position] for position in sorted({*others} - {*used})])
        names = names_from([titles[position] for position in used], "x")
        samples = frames.numbers_at(samples, used)
    rows, _ = as_samples(samples, None, net.input_shape, net.input_names)
    if net.input_names is None and names and len(names) == net.input_size:
        net = net.with_names(names)
    return with_labels(DataSet(net, rows, None, None, tuple(notes)), *_titled(labels))


def with_labels(data: DataSet, labels: Any, titles: list[str] | None) -> DataSet:
    """The data set with ``labels``, whose columns have these ``titles`` if any."""
    if labels is None:
        return data
    net, count = data.network, len(data.rows)
    values = np.atleast_1d(labels)
    values = values.reshape(len(values), math.prod(values.shape[1:]))
    if count == 1 and len(values) == net.output_size and could_be_regressor(net):
        values = values.T
    if titles and len(titles) == values.shape[1] > 1:
        order = order_of_chosen(_class_names(net, titles) or net.output_names, titles)
        values, titles = values[:, order], [titles[position] for position in order]
    if len(values) == count and _are_targets(net, values):
        return _with_targets(data, values, titles)
    tags, notes = as_samples(data.rows, values, net.input_shape)[1], list[str]()
    assert tags is not None
    tags = tags.astype(str) if tags.dtype.kind in "OS" else tags
    if (decision := net.decision) is not None:
        if decision.names and values.shape[1] == decision.count:
            tags = np.array(decision.names)[tags]  # A number could be another class's name.
        tags, notes = respelled(tags, decision.names, decision.count)
    return dataclasses.replace(data, labels=tags, notes=(*data.notes, *notes))


def could_be_regressor(net: Network) -> bool:
    return net.decision is None or (net.decision.assumed and net.decision.names is None)


def _are_targets(net: Network, values: np.ndarray) -> bool:
    """Whether a row of ``values`` for each sample holds measurements, and no class."""
    if not could_be_regressor(net) or values.dtype.kind not in "iuf":
        return False
    if values.shape[1] > 1:
        return not (np.isin(values, (0, 1)).all() and (values.sum(1) == 1).all())
    column = values[np.isfinite(values)]
    if net.decision and are_slips(stray_rows(column, None, net.decision.count), len(column)):
        return False
    if not np.array_equal(column, np.round(column)):
        return not (net.decision and net.output_size > 1 and ends_in_probabilities(net.nodes))
    if net.output_size > 1 or (net.decision and len(np.unique(column)) <= net.decision.count):
        return False
    return not ends_in_probabilities(net.nodes)


def _with_targets(data: DataSet, values: np.ndarray, titles: list[str] | None) -> DataSet:
    net, notes = data.network, list(data.notes)
    if not (is_finite := np.isfinite(values).all(1)).all():
        raise DataError(
            f"The target of sample {is_finite.argmin()} is not finite.",
            remedy="Fill it in, or remove the sample.",
        )
    if net.decision:
        net = net.with_decision("none")
        notes.append(
            "The targets are measurements, so the network was taken as a regressor. If it is none, "
            f"set {option('decision')}."
        )
    if values.shape[1] != net.output_size:
        notes.append(
            f"The targets were left out: each sample has {values.shape[1]:,}, but the network's "
            f"outputs are {net.output_size:,}. Give a column for each output."
        )
        return DataSet(net, data.rows, None, None, tuple(notes))
    if net.output_names is None and titles and titles[0].lower() not in LABEL_NAMES:
        net = net.with_names(outputs=names_from(titles, "y"))
    return DataSet(net, data.rows, None, values.astype(np.float64), tuple(notes))


def _class_names(net: Network, titles: list[str]) -> list[str] | None:
    """The titles that one-hot columns would have, with any prefix such as get_dummies adds."""
    if not (net.decision and net.decision.names and len(titles) == net.decision.count):
        return None
    names = [*map(str, net.decision.names)]
    prefixes = (titles[0].removesuffix(name) for name in names)
    spellings = ([prefix + name for name in names] for prefix in prefixes)
    return next((spelled for spelled in spellings if {*spelled} == {*titles}), names)


def _label_columns(samples: Any, titles: list[str], labels: Any) -> list[int]:
    """The positions of the columns that ``labels`` names, if it is a name or a list of names."""
    wanted = [labels] if isinstance(labels, str) else labels
    if not (frames.is_frame(samples) and isinstance(wanted, list | tuple)):
        return []
    if len(wanted) >= len(titles) or not all(isinstance(name, str) for name in wanted):
        return []
    found = find_columns(wanted, titles)
    if None not in found:
        return [position for position in found if position is not None]
    if len(wanted) == len(samples):  # Then they are the labels themselves.
        return []
    name = wanted[found.index(None)]
    hint = f" Did you mean {near!r:.80}?" if (near := near_match(name, titles)) else ""
    raise DataError(
        f"The samples have no column {name!r:.80}.{hint}",
        remedy="Give the names of columns, or a label for each sample.",
    )


def _titled(labels: Any) -> tuple[np.ndarray | None, list[str] | None]:
    """The labels as an array, and the titles of its columns if it had some."""
    if labels is None:
        return None, None
    if frames.is_frame(labels):
        titles = frames.titles_of(labels) or []
        if len(titles) > 1:
            return frames.numbers_at(labels, range(len(titles))), titles
        values = frames.column_at(labels, 0)
    else:
        try:
            values = as_numbers(labels) if isinstance(labels, Tensor) else np.asarray(labels)
        except ValueError as error:
            remedy = "Give equally many for each sample."
            raise DataError("The labels cannot be read as one array.", remedy=remedy) from error
        titles = [name] if isinstance(name := getattr(labels, "name", None), str) and name else []
    if values.dtype.kind == "O":
        values = _without_objects(values)
    return values, titles or None


def _without_objects(values: np.ndarray) -> np.ndarray:
    """pandas keeps words as objects, with None, NaN or NA where one is missing."""
    for row, cell in enumerate(values.ravel()):
        if not isinstance(cell, str) and str(cell) in ("None", "nan", "<NA>"):
            raise DataError(f"Sample {row} has no label.", remedy="Fill it in, or drop the sample.")
    plain = np.array(values.tolist())
    return plain.astype(str) if plain.dtype.kind == "O" else plain
