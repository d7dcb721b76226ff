"""How far a regressor's outputs are from the targets of a data set."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from unrectify.graph.arrays import finite_rows
from unrectify.graph.data_sets import DataSet, data_set
from unrectify.graph.names import Names
from unrectify.graph.network import Network, check_network
from unrectify.support.errors import DataError
from unrectify.support.summary import Field, Presentable, Status, Summary, Table
from unrectify.support.torch_modes import in_plain_torch

_OUTPUTS_SHOWN = 12
_COLUMNS = [
    Field("output", "Output"),
    Field("rmse", "RMSE", Status.EXACT),
    Field("mean_error", "Mean absolute error", Status.EXACT),
    Field("largest_error", "Largest error", Status.EXACT),
    Field("worst_sample", "At the sample"),
    Field("r_squared", "R²", Status.EXACT),
]


@dataclass(frozen=True, eq=False, repr=False)
class PredictionErrors(Presentable):
    """``predictions`` and ``targets`` have a row for each sample, and the rest an entry an output.

    ``mean_error`` and ``largest_error`` are absolute, and ``worst_sample`` has the largest.
    ``r_squared`` is NaN for an output whose targets are all the same.
    """

    predictions: np.ndarray
    targets: np.ndarray
    rmse: np.ndarray
    mean_error: np.ndarray
    largest_error: np.ndarray
    worst_sample: np.ndarray
    r_squared: np.ndarray
    output_names: Names | None
    notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"PredictionErrors({len(self.targets):,} samples, rmse={self.rmse})"

    def summary(self) -> Summary:
        summary = Summary("Error on the samples", notes=list(self.notes))
        summary.add("samples", "Samples", len(self.targets))
        self.add_to(summary)
        return summary

    def add_to(self, summary: Summary) -> None:
        """Put the table of errors first in another result's ``summary``."""
        shown = np.sort(np.argsort(-self.rmse, kind="stable")[:_OUTPUTS_SHOWN])
        figures = [getattr(self, column.key)[shown].tolist() for column in _COLUMNS[1:-1]]
        fits = [None if np.isnan(value) else value for value in self.r_squared[shown].tolist()]
        table = Table("errors", _COLUMNS, list(zip(shown.tolist(), *figures, fits)))
        summary.tables.insert(0, table.with_names("output", self.output_names))
        if len(shown) < len(self.rmse):
            summary.notes.append(f"The errors are those of the {len(shown)} outputs of most RMSE.")


@in_plain_torch
def prediction_errors(net: Network, samples: Any, targets: Any) -> PredictionErrors:
    """The error of each output of ``net`` on the ``samples``, against its column of ``targets``.

    If the samples are a DataFrame, ``targets`` may name some of its columns.
    """
    check_network(net)
    data = data_set(net.with_decision("none"), samples, targets)
    if data.labels is not None and data.labels.dtype.kind in "biuf" and net.output_size == 1:
        data = replace(data, targets=data.labels[:, None].astype(np.float64))
    if (errors := errors_on(data)) is None:
        raise DataError(
            "The targets do not fit the network.",
            remedy=f"Give a column of numbers for each output, {net.output_size:,} in all.",
        )
    return errors


def errors_on(data: DataSet) -> PredictionErrors | None:
    """The errors of a data set's network, or None if it has no targets."""
    if (targets := data.targets) is None:
        return None
    net, predictions = data.network, np.empty_like(targets)
    for start in range(0, len(targets), net.batch_size):
        part = slice(start, start + net.batch_size)
        predictions[part] = net(finite_rows(data.rows[part], start))
    with np.errstate(all="ignore"):
        errors = np.abs(predictions - targets)
        rmse, spread = _root_mean_square(errors), _root_mean_square(targets - targets.mean(0))
        fits = np.where(np.ptp(targets, axis=0) > 0, 1 - (rmse / spread) ** 2, np.nan)
        figures = rmse, errors.mean(0), errors.max(0), errors.argmax(0), fits
    return PredictionErrors(predictions, targets, *figures, net.output_names, data.notes)


def _root_mean_square(values: np.ndarray) -> np.ndarray:
    """Of each column. No square is formed, so none can overflow."""
    return np.hypot.reduce(np.abs(values), axis=0) / np.sqrt(len(values))
