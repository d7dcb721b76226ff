"""The operations of ``ai.onnx.ml``, in which skl2onnx writes the steps of a pipeline."""

import math
import numbers
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np

from unrectify.formats.onnx_import.arithmetic import reduce_axes, reshaped
from unrectify.formats.onnx_import.registry import (
    Constant,
    Site,
    UnsupportedError,
    disputed,
    lowers,
)
from unrectify.graph import ops
from unrectify.graph.arrays import as_tensor
from unrectify.graph.draft import Operand, Value

# They give a label first, and then the scores that it was chosen by.
CLASSIFIERS = ("ai.onnx.ml.LinearClassifier", "ai.onnx.ml.SVMClassifier")
# They give float32, whatever they are given.
IN_FLOAT32 = (
    *("FeatureVectorizer", "Scaler", "Normalizer"),
    *("LinearClassifier", "LinearRegressor", "SVMClassifier", "SVMRegressor"),
)
# What NaN becomes when it is cast to int64 on x86, as skl2onnx does for a column of integers.
_INTEGER_NAN = -(2**63)
_SHOWN = 8


@lowers("ai.onnx.ml.ArrayFeatureExtractor")
def pick_columns(site: Site, x: Value, columns: Constant) -> Value:
    return site.draft.gather(x, np.atleast_2d(x.positions())[..., columns.ravel()])


@lowers("ai.onnx.ml.FeatureVectorizer")
def join_columns(site: Site, *parts: Operand, inputdimensions: Sequence[int]) -> Value:
    parts = tuple(reshaped(site, x, (1, x.size)) if x.ndim == 1 else x for x in parts)
    if [part.shape[1:] for part in parts] != [(length,) for length in inputdimensions]:
        raise UnsupportedError("FeatureVectorizer that cuts, pads or reshapes its inputs")
    return site.draft.concat(parts, 1)


@lowers("ai.onnx.ml.Imputer")
def impute(
    site: Site,
    x: Value,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Value:
    """A network's inputs are finite, so an imputer of NaN changes none of them."""
    replaced = replaced_value_float if imputed_value_floats else replaced_value_int64
    if math.isfinite(replaced) and replaced != _INTEGER_NAN:
        raise UnsupportedError(f"Imputer of the number {replaced:g}, where the output jumps")
    return x


def imputer_note(name: str, values: Sequence[Any], columns: Iterable[str] | None = None) -> str:
    """What users need to know whose samples have missing cells."""
    shown = [f"{v:.6g}" if isinstance(v, numbers.Real) else f"{v!r:.20}" for v in values[:_SHOWN]]
    shown = shown if columns is None else [f"{v} for {c!r:.40}" for v, c in zip(shown, columns)]
    more = f" and {len(values) - _SHOWN:,} more" if len(values) > _SHOWN else ""
    return (
        f"The imputer {name!r} changes no finite value, and was left out. Fill in the missing "
        f"cells of your samples first, as it does{', with ' * bool(shown)}{', '.join(shown)}{more}."
    )


@lowers("ai.onnx.ml.Scaler")
def scaler(
    site: Site, x: Value, *, offset: Sequence[float] = (0.0,), scale: Sequence[float] = (1.0,)
) -> Value:
    return site.draft.scale(site.draft.scale(x, shift=-np.array(offset)), np.array(scale))


@lowers("ai.onnx.ml.Normalizer")
def normalizer(site: Site, x: Value, *, norm: Literal["L1", "L2", "MAX"] = "MAX") -> Value:
    if norm == "MAX":
        raise disputed("Normalizer by the largest value")
    return site.draft.elementwise(ops.Divide(), x, reduce_axes(site, norm, x, [x.ndim - 1]))


def _dense(site: Site, x: Value, weight: Sequence[float], bias: Sequence[float] | None) -> Value:
    rows = as_tensor(np.reshape(weight, (-1, x.shape[-1])))
    x = site.draft.reshape(x, (1, x.size)) if x.ndim == 1 else x
    return site.draft.node(ops.Dense(rows, bias=as_tensor(bias) if bias else None), x)


@lowers("ai.onnx.ml.LinearRegressor")
def linear_regressor(
    site: Site,
    x: Value,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    targets: int = 1,
    post_transform: Literal["NONE"] = "NONE",
) -> Value:
    if len(coefficients) != targets * x.shape[-1]:
        raise ValueError(f"{len(coefficients)} coefficients do not give {targets} targets")
    return _dense(site, x, coefficients, intercepts)


@lowers("ai.onnx.ml.LinearClassifier")
def linear_classifier(
    site: Site,
    x: Value,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    post_transform: Literal["NONE", "SOFTMAX", "LOGISTIC"] = "NONE",
    multi_class: int = 0,  # It says how the model was trained, and changes nothing.
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[bytes] = (),
) -> list[Value | None]:
    """The label is None, since it belongs to the label tail."""
    scores = _dense(site, x, coefficients, intercepts)
    if not 1 < scores.shape[-1] == len(classlabels_strings or classlabels_ints):
        raise disputed("LinearClassifier without a row of coefficients for each class")
    if post_transform != "NONE":
        activation = ops.Softmax(-1) if post_transform == "SOFTMAX" else ops.Pointwise("sigmoid")
        scores = site.draft.node(activation, scores)
    return [None, scores]


@lowers("ai.onnx.ml.SVMRegressor")
def svm_regressor(
    site: Site,
    x: Value,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    support_vectors: Sequence[float] = (),
    n_supports: int = 0,
    kernel_type: Literal["LINEAR"] = "LINEAR",
    kernel_params: Sequence[float] = (),  # A linear kernel reads none of them.
    one_class: Literal[0] = 0,
    post_transform: Literal["NONE"] = "NONE",
) -> Value:
    products = _dense(site, x, support_vectors, None) if n_supports else x
    return _dense(site, products, coefficients, rho[:1])


@lowers("ai.onnx.ml.SVMClassifier")
def svm_classifier(
    site: Site,
    x: Value,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    support_vectors: Sequence[float] = (),
    vectors_per_class: Sequence[int] = (),
    kernel_type: Literal["LINEAR"] = "LINEAR",
    kernel_params: Sequence[float] = (),
    prob_a: Sequence[float] = (),
    prob_b: Sequence[float] = (),
    post_transform: Literal["NONE"] = "NONE",
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[bytes] = (),
) -> list[Value | None]:
    """Of two classes, the first wins where the sum s is positive. The scores are -s and s."""
    if len(classlabels_strings or classlabels_ints) != 2 or len(vectors_per_class) != 2:
        raise UnsupportedError("SVMClassifier of other than two classes, which takes a vote")
    if prob_a or prob_b:
        raise UnsupportedError("SVMClassifier with probabilities, which it finds by iteration")
    products = _dense(site, x, support_vectors, None)
    signed = [*np.negative(coefficients), *coefficients]
    return [None, _dense(site, products, signed, [-rho[0], rho[0]])]
