"""Checking a network against the methods of the estimator that it was read from."""

import dataclasses
import importlib.util
from typing import Any

import numpy as np
import torch
from scipy import sparse

from unrectify.formats.agreement import compare, node_values
from unrectify.graph.network import Network
from unrectify.support.errors import ModelError, first_line

# The size of typical inputs is not known. Small ones saturate nothing, and large ones show a clip.
_SIZES = 10.0 ** np.array([-9, -6, -3, -1, 0, 1, 3, 6, 12, 18])
_ROWS_OF_EACH_SIGN = 2
_LARGEST_VALUE = 1e150
# Scores that are closer than this share of their size may be ranked either way.
_TIE = 1e-4
_IN_FLOAT32 = (
    "Some of the estimator's constants are computed in float32, so the network agrees with it to "
    "float32 rounding only."
)


def as_table(estimator: Any, rows: np.ndarray) -> Any:
    """The rows as a DataFrame if the estimator was fitted on one, since it may pick by name."""
    names = getattr(estimator, "feature_names_in_", None)
    library = next(filter(importlib.util.find_spec, ("pandas", "polars")), None)
    if names is None or library is None:
        return rows.copy()  # With copy=False, a step writes to its input.
    return importlib.import_module(library).DataFrame(dict(zip(names, rows.T.copy())))


def check_agreement(net: Network, estimator: Any) -> Network:
    """Refuse a network whose ``tensors`` or classes are not what the estimator's methods give."""
    rows = _probes(net)
    theirs = {index: _numbers(estimator, method, rows) for method, index in net.tensors.items()}
    if all(y.shape[1] == net.nodes[index].size for index, y in theirs.items()):
        for precision, notes in (("float64", ()), ("float32", (_IN_FLOAT32,))):
            _, differing = compare(net, torch.from_numpy(rows), theirs, precision)
            if not differing and _has_classes(net, estimator, rows):
                return dataclasses.replace(net, notes=tuple(dict.fromkeys(net.notes + notes)))
    raise ModelError(
        f"The {type(estimator).__name__} computes another function than the network that was read "
        "from it: one of its settings is not supported.",
        remedy="Fit it with other settings, or load the steps after it.",
    )


def _probes(net: Network) -> np.ndarray:
    """Random rows on which no node overflows or is undefined, which scikit-learn would refuse."""
    draws = np.random.default_rng(0).normal(size=(len(_SIZES), _ROWS_OF_EACH_SIGN, net.input_size))
    rows = (np.hstack([draws, abs(draws)]) * _SIZES[:, None, None]).reshape(-1, net.input_size)
    values = node_values(net, torch.from_numpy(rows), range(len(net.nodes))).values()
    return rows[torch.stack([(y.abs() < _LARGEST_VALUE).all(1) for y in values]).all(0).numpy()]


def result_of(estimator: Any, method: str, rows: np.ndarray) -> np.ndarray:
    """What one of the estimator's methods gives, with a row for each row."""
    try:
        result = getattr(estimator, method)(as_table(estimator, rows))
    except Exception as error:  # A step may hold the user's own code, and raise anything.
        raise ModelError(
            f"The {type(estimator).__name__} cannot be compared with its network, because its "
            f"{method} fails on rows of real numbers: {first_line(error)}.",
            remedy="Load the steps after it, or fit it with your version of scikit-learn.",
        ) from error
    return np.reshape(
        result.toarray() if sparse.issparse(result) else np.asarray(result), (len(rows), -1)
    )


def _numbers(estimator: Any, method: str, rows: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.array(result_of(estimator, method, rows), np.float64))


def _has_classes(net: Network, estimator: Any, rows: np.ndarray) -> bool:
    if (decision := net.decision) is None:
        return True
    outputs = net(rows)
    second, best = np.sort(decision.scores(outputs))[:, -2:].T
    is_clear = best - second > _TIE * (abs(best) + abs(second))
    ours = np.asarray(estimator.classes_)[decision.classes_of(outputs)]
    return bool((ours == result_of(estimator, "predict", rows)[:, 0])[is_clear].all())
