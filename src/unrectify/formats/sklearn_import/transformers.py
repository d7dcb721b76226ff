"""What a step's ``transform`` computes.

skl2onnx converts the scalers and projections. The steps here are those that it refuses in float64,
or converts to another function, and those that hold other steps.
"""

import math
import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer, MaxAbsScaler, Normalizer, PolynomialFeatures
from sklearn.utils import _safe_indexing

from unrectify.formats.onnx_import.arithmetic import product_of
from unrectify.formats.onnx_import.classical import imputer_note
from unrectify.formats.sklearn_import.checking import as_table
from unrectify.formats.sklearn_import.converting import converted
from unrectify.formats.sklearn_import.steps import (
    Step,
    UnsupportedStepError,
    network_of,
    package_of,
    refused,
)
from unrectify.graph import ops
from unrectify.graph.draft import Value
from unrectify.support.errors import ModelError

# Each is curve(x + before) + after, as (curve, before, after).
_FUNCTIONS = {
    np.log: (ops.Pointwise("log"), 0, 0),
    np.log1p: (ops.Pointwise("log"), 1, 0),
    np.exp: (ops.Pointwise("exp"), 0, 0),
    np.expm1: (ops.Pointwise("exp"), 0, -1),
    np.sqrt: (ops.Pointwise("power", 0.5), 0, 0),
    np.square: (ops.Pointwise("power", 2.0), 0, 0),
    np.tanh: (ops.Pointwise("tanh"), 0, 0),
}
_ABS = ops.Piecewise.through([0], [0], -1, 1, "abs")


def transformed(step: Step, estimator: Any) -> Value:
    output = _own(step, estimator) if package_of(estimator) else None
    step.results = {"transform": output or converted(step, estimator)}
    return step.results["transform"]


def _own(step: Step, estimator: Any) -> Value | None:
    x = step.input
    match estimator:
        case Pipeline():
            return in_series(step, estimator.steps)
        case FrozenEstimator():
            return step.through(transformed, estimator.estimator, x, step.scope)
        case ColumnTransformer():
            numbered = as_table(estimator, np.arange(x.size)[None])
            parts = [
                (name, part, np.ravel(_safe_indexing(numbered, columns, axis=1)).astype(int))
                for name, part, columns in estimator.transformers_
            ]
            return _side_by_side(step, parts, estimator.transformer_weights)
        case FeatureUnion():
            parts = [(name, part, x.positions()) for name, part in estimator.transformer_list]
            return _side_by_side(step, parts, estimator.transformer_weights)
        case SelectorMixin():
            return step.gather(x, estimator.get_support(indices=True))
        case FunctionTransformer():
            return _function(step, estimator, estimator.func, x)
        case PolynomialFeatures():
            return product_of(step, x, _factors(estimator.powers_))
        case Normalizer():
            return step.elementwise(ops.Divide(), x, _norm(step, estimator.norm))
        case MaxAbsScaler(clip=True):
            return step.piecewise(step.scale(x, 1 / estimator.scale_), [(-1, -1), (1, 1)])
        case LinearDiscriminantAnalysis(solver="svd" | "eigen"):
            centred = step.scale(x, shift=-estimator.xbar_) if estimator.solver == "svd" else x
            count = len(estimator.get_feature_names_out())
            return step.dense(centred, estimator.scalings_.T[:count])
    return _imputed(step, estimator) if package_of(estimator) == "impute" else None


def is_skipped(estimator: Any) -> bool:
    """A pipeline may have None or "passthrough" in place of a step."""
    return estimator is None or isinstance(estimator, str)


def later_steps(count: int) -> str:
    return (
        f"Load the steps after it, with unrectify.load(pipeline[{count}:]), and give them what "
        f"pipeline[:{count}].transform makes of your samples."
    )


def in_series(step: Step, steps: Iterable[tuple[str, Any]]) -> Value:
    x = step.input
    for count, (name, part) in enumerate(steps, 1):
        try:
            x = x if is_skipped(part) else step.through(transformed, part, x, name)
        except UnsupportedStepError as error:
            error.remedy = later_steps(count)
            raise
    return x


def _side_by_side(
    step: Step, parts: list[tuple[str, Any, np.ndarray]], weights: dict[str, float] | None
) -> Value:
    outputs = []
    for name, part, columns in parts:
        if part != "drop" and len(columns):
            with step.named(name):
                x = step.gather(step.input, columns)
                x = x if is_skipped(part) else step.through(transformed, part, x, name)
                outputs.append(step.scale(x, weights[name]) if weights and name in weights else x)
    if not outputs:
        raise ModelError(f"The step {step.scope!r} drops every column.", remedy="Keep some.")
    return step.concat(outputs)


def _imputed(step: Step, imputer: Any) -> Value:
    """On finite inputs it only drops the columns that were always missing, and adds zeros."""
    missing = imputer.missing_values
    if isinstance(missing, numbers.Real) and math.isfinite(missing):
        raise refused(imputer, f"replaces the number {missing}, so its output jumps there")
    named = getattr(imputer, "feature_names_in_", None)
    names = [f"x{column}" for column in range(step.input.size)] if named is None else list(named)
    places = {name: column for column, name in enumerate(names)}
    step.notes.append(imputer_note(step.scope, list(getattr(imputer, "statistics_", ())), named))
    if imputer.add_indicator:
        step.notes.append(f"The indicators of {step.scope!r} stay 0, as if no cell were missing.")
    kept = [places.get(name, -1) for name in imputer.get_feature_names_out(names)]
    return step.gather(step.input, np.array(kept, int))


def _factors(powers: np.ndarray) -> np.ndarray:
    """For each monomial, along the second axis, the columns that it multiplies, and then -1."""
    ends = powers.cumsum(1)
    counts = np.arange(max(1, ends.max()))
    factors = np.stack([(ends <= count).sum(1) for count in counts])
    return np.where(factors < powers.shape[1], factors, -1)


def _norm(step: Step, norm: str) -> Value:
    sizes = step.node(ops.Pointwise("power", 2.0) if norm == "l2" else _ABS, step.input)
    if norm == "max":
        return step.maximum(sizes, sizes.positions()[:, None])
    total = step.dense(sizes, np.ones((1, sizes.size)))
    return step.node(ops.Pointwise("power", 0.5), total) if norm == "l2" else total


def _function(step: Step, transformer: Any, function: Any, x: Value) -> Value:
    if function is None:
        return x
    if not isinstance(function, np.ufunc) or function not in _FUNCTIONS:
        known = ", ".join(each.__name__ for each in _FUNCTIONS)
        name = getattr(function, "__name__", "a function")
        raise refused(transformer, f"calls {name}, and only NumPy's {known} can be read")
    curve, before, after = _FUNCTIONS[function]
    y = step.node(curve, step.scale(x, shift=before) if before else x)
    return step.scale(y, shift=after) if after else y


def inverted(step: Step, transformer: Any, y: Value) -> Value:
    """What ``inverse_transform`` makes of ``y``, for a scaler or a pair of functions."""
    if type(transformer) is FunctionTransformer:
        return _function(step, transformer, transformer.inverse_func, y)
    for node in reversed(network_of(transformed, transformer, y.size, step.scope).nodes[1:]):
        if isinstance(op := node.op, ops.Scale):
            shifted = y if op.bias is None else step.scale(y, shift=-op.bias.flatten().numpy())
            factor = 1 / op.weight.flatten().numpy()
            y = shifted if (factor == 1).all() else step.scale(shifted, factor)
        else:
            raise ModelError(
                f"The targets' transformer, a {type(transformer).__name__}, cannot be inverted.",
                remedy="Use a scaler, or load regressor_, which predicts the transformed targets.",
            )
    return y
