"""From a fitted scikit-learn estimator to a network."""

import dataclasses
import warnings
from typing import Any

import numpy as np
from joblib import parallel_config
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline

from unrectify.formats.sklearn_import.converting import known_obstacle
from unrectify.formats.sklearn_import.predictors import predicted
from unrectify.formats.sklearn_import.steps import check_fitted, network_of, refused
from unrectify.formats.sklearn_import.transformers import is_skipped, later_steps, transformed
from unrectify.graph import ops
from unrectify.graph.decisions.decision import NO_CLASSES
from unrectify.graph.draft import Draft
from unrectify.graph.names import distinct, some_names
from unrectify.graph.network import Network, Port
from unrectify.support.errors import ModelError


def lower_estimator(estimator: Any, table: Any = None) -> Network:
    """``table`` is a DataFrame like the training data. It only tells which columns hold text."""
    first = _first_step(estimator)
    lowering = predicted if hasattr(estimator, "predict") else transformed
    size, name = first.n_features_in_, type(estimator).__name__.lower()
    # The check's few rows are far from the training data, and not worth a pool of processes.
    with warnings.catch_warnings(action="ignore"), parallel_config("sequential"):
        net = network_of(lowering, estimator, size, name)
    reasons = tuple(note for note in net.notes if note.startswith(NO_CLASSES))
    net = dataclasses.replace(net, decision_notes=reasons)
    net = net.with_names(distinct(getattr(first, "feature_names_in_", ())))
    return _without_text(net, table) if isinstance(first, ColumnTransformer) else net


def _first_step(estimator: Any) -> Any:
    """The estimator that reads the columns, which a pipeline behind "passthrough" cannot name."""
    check_fitted(estimator)
    if hasattr(estimator, "cv_results_") and getattr(estimator, "refit", True) is False:
        cause = f"The {type(estimator).__name__} has no fitted estimator, since refit is False."
        raise ModelError(cause, remedy="Fit one with its best_params_, and load that.")
    first = estimator
    while (inner := _inner(first)) is not None:
        first = inner
        check_fitted(first)
    if not hasattr(first, "n_features_in_"):
        reason = known_obstacle(first) or "does not say how many columns it takes"
        error = refused(first, reason)
        error.remedy = error.remedy if first is estimator else later_steps(1)
        raise error
    return first


def _inner(estimator: Any) -> Any:
    if isinstance(estimator, Pipeline):
        return next((step for _, step in estimator.steps if not is_skipped(step)), None)
    return getattr(estimator, "best_estimator_", getattr(estimator, "regressor_", None))


def _without_text(net: Network, table: Any) -> Network:
    """A ColumnTransformer may drop columns of text, which could not be a network's inputs."""
    readers = {index: net.nodes[index].op for index in net.consumers[0]}
    picks = {index: op for index, op in readers.items() if isinstance(op, ops.Gather)}
    if not (net.input_names and picks and len(picks) == len(readers)):
        return net
    read = {column for op in picks.values() for column in op.index.flatten().tolist()}
    ignored = [name for column, name in enumerate(net.input_names) if column not in read]
    if not ignored:
        return net
    if not hasattr(table, "columns"):
        note = (
            f"The estimator ignores {some_names(ignored)}. To leave such columns out of the inputs "
            "where they hold text, load it with its DataFrame: unrectify.load(estimator, table)."
        )
        return dataclasses.replace(net, notes=(*net.notes, note))
    numeric = {name for name in table.columns if np.asarray(table[name]).dtype.kind in "biuf"}
    text = set(ignored) - numeric
    kept = [column for column, name in enumerate(net.input_names) if name not in text]
    return _on_columns(net, kept)


def _on_columns(net: Network, kept: list[int]) -> Network:
    """The network without the other inputs, which it must not read."""
    places = np.full(net.input_size, -1)
    places[kept] = range(len(kept))
    draft = Draft((len(kept),))
    with draft.named("columns"):
        spread = draft.gather(draft.input, places)
    values = draft.insert(net, spread)
    narrow = draft.finish(
        values[-1:],
        [Port("input", (1, len(kept)))],
        tensors={method: values[index].index for method, index in net.tensors.items()},
        decision=net.decision,
        notes=net.notes,
        decision_notes=net.decision_notes,
    )
    return narrow.with_names(map(net.input_name, kept), net.output_names)
