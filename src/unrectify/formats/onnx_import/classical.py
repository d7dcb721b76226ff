"""The affine steps of scikit-learn pipelines, from the ``ai.onnx.ml`` domain."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from unrectify.formats.onnx_import.registry import Constant, Site, lowers
from unrectify.graph import ops
from unrectify.graph.arrays import as_tensor
from unrectify.graph.draft import Value


@lowers("ai.onnx.ml.Scaler")
def scaler(
    site: Site, x: Value, *, offset: Sequence[float] = (0.0,), scale: Sequence[float] = (1.0,)
) -> Value:
    return site.draft.scale(site.draft.scale(x, shift=-np.array(offset)), np.array(scale))


@lowers("ai.onnx.ml.LinearRegressor")
def linear_regressor(
    site: Site,
    x: Value,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (0.0,),
    targets: int = 1,
    post_transform: Literal["NONE"] = "NONE",
) -> Value:
    weight = as_tensor(np.reshape(coefficients, (targets, -1)))
    return site.draft.node(ops.Dense(weight, bias=as_tensor(intercepts)), x)


@lowers("ai.onnx.ml.ArrayFeatureExtractor")
def pick_columns(site: Site, x: Value, columns: Constant) -> Value:
    return site.draft.gather(x, np.atleast_2d(x.positions())[..., columns.ravel()])
