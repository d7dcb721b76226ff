"""Local linear models as tables, with a row for each sample and output."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from unrectify.graph.names import distinct
from unrectify.robustness.local_models import LocalModels
from unrectify.support.errors import UnrectifyError
from unrectify.support.summary import Field, Status, Summary, Table
from unrectify.views.region_table import Columns, frame_library
from unrectify.views.wording import show

_ROWS_SHOWN, _INPUTS_SHOWN, _TERMS_SHOWN = 10, 12, 3
_LISTED_VALUES = 10**6  # Of weights, in JSON.
_HEADINGS = [
    Field("sample", "Sample"),
    Field("class", "Class", Status.EXACT),
    Field("output", "Output"),
    Field("logit", "Value", Status.EXACT),
    Field("intercept", "Intercept", Status.EXACT),
]


def as_frame(models: LocalModels, library: str = "pandas", *, values: str = "weights") -> Any:
    return frame_library(library).DataFrame(columns_of(models, values))


def columns_of(
    models: LocalModels, values: str = "weights", numbers: Sequence[int] | None = None
) -> Columns:
    """The headings, and a column of "weights" or "contributions" for each input."""
    if values not in ("weights", "contributions"):
        raise UnrectifyError(f"values is {values!r}. Give 'weights' or 'contributions'.")
    columns = _headings(models, numbers)
    by_input = getattr(models, values).reshape(-1, len(models.input_names)).T
    return columns | dict(zip(distinct(models.input_names, taken=columns), by_input))


def _headings(models: LocalModels, numbers: Sequence[int] | None) -> Columns:
    """``numbers`` are those of the samples, if they are not counted from 0."""
    each = models.outputs.size // len(models)
    columns = {"sample": np.repeat(np.arange(len(models)) if numbers is None else numbers, each)}
    if (classes := models.class_name) is not None:
        is_text = any(isinstance(name, str) for name in classes)
        plain = np.array([*map(str, classes)], object) if is_text else np.array(classes.tolist())
        columns["class"] = plain.repeat(each)
    return columns | {
        "output": np.array(models.output_names, object)[models.outputs.ravel()],
        "logit": models.logit.ravel(),
        "intercept": models.intercept.ravel(),
    }


def summary_of(models: LocalModels, numbers: Sequence[int] | None = None) -> Summary:
    summary = Summary("Local linear models", notes=list(models.notes))
    summary.add("samples", "Samples", len(models))
    summary.details = {"kind": models.kind, "input_names": models.input_names}
    headings, size = _headings(models, numbers), len(models.input_names)
    weights, parts = models.weights.reshape(-1, size), models.contributions.reshape(-1, size)
    shown = [values[:_ROWS_SHOWN].tolist() for values in headings.values()]
    terms = [_largest_terms(models.input_names, row) for row in parts[:_ROWS_SHOWN]]
    columns = [column for column in _HEADINGS if column.key in headings]
    columns.append(Field("largest", "Largest contributions", Status.EXACT))
    summary.tables += [Table("first", columns, list(zip(*shown, terms))), _by_input(models)]
    if len(parts) > _ROWS_SHOWN:
        summary.notes.append(f"The first table has {_ROWS_SHOWN} of the {len(parts):,} models.")
    if len(summary.tables[-1].rows) < size * (models.outputs.size // len(models)):
        summary.notes.append("The second table has the inputs that contribute most.")
    if weights.size > _LISTED_VALUES:
        summary.notes.append("The weights are too many for JSON. Write them to a table.")
        return summary
    listed = headings | {"weights": weights, "contributions": parts}
    summary.details["rows"] = [dict(zip(listed, row)) for row in zip(*listed.values())]
    return summary


def _largest_terms(names: Sequence[str], parts: np.ndarray) -> str:
    largest = np.argsort(-np.abs(parts), kind="stable")[:_TERMS_SHOWN]
    return ", ".join(f"{names[i]} {'+' * int(parts[i] > 0)}{show(parts[i])}" for i in largest)


def _by_input(models: LocalModels) -> Table:
    """Over the samples: how much each input contributes, and how its weight varies."""
    shape = len(models), -1, len(models.input_names)
    weights, means = models.weights.reshape(shape), np.abs(models.contributions).mean(0)
    columns = [
        Field("input", "Input"),
        Field("mean_contribution", "Mean absolute contribution", Status.EXACT),
        Field("least_weight", "Least weight", Status.EXACT),
        Field("largest_weight", "Largest weight", Status.EXACT),
    ]
    figures = means.reshape(shape[1:]), weights.min(0), weights.max(0)
    rows = []
    for place, own in enumerate(zip(*figures)):
        several = [models.output_names[models.outputs[0, place]]] if len(figures[0]) > 1 else []
        most = np.argsort(-own[0], kind="stable")[: max(1, _INPUTS_SHOWN // len(figures[0]))]
        rows += [[*several, models.input_names[i], *(values[i] for values in own)] for i in most]
    return Table("inputs", [Field("output", "Output")] * (len(figures[0]) > 1) + columns, rows)
