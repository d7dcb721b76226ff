"""Operations that only move values. Most are lowered by running them on the positions."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import onnx

from unrectify.formats.onnx_import.arithmetic import reshaped
from unrectify.formats.onnx_import.constants import evaluate
from unrectify.formats.onnx_import.registry import Constant, Site, UnsupportedError, lowers
from unrectify.graph.draft import Operand, Value, check_size

# Their results depend on the shape of their first input, not on its values.
SHAPE_READERS = ("Shape", "Size", "IsNaN")
MOVERS = (
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Split", "Expand"),
    *("Tile", "Gather", "GatherElements", "GatherND", "DepthToSpace", "SpaceToDepth", "Trilu"),
    "SplitToSequence",
)


@lowers(*MOVERS)
def rearrange(
    site: Site, x: Value, *index_or_size: Constant | None, **attributes: Any
) -> list[Any]:
    """The attributes are the reference implementation's to read, from the node."""
    names = site.node.input
    # Counting from 1 leaves 0 for the places that the operation fills with zeros.
    inputs = {name: c for name, c in zip(names[1:], index_or_size) if name}
    inputs[names[0]] = x.positions() + 1.0

    def picked(result: Any) -> Any:
        if isinstance(result, list):
            return [picked(part) for part in result]
        return site.draft.gather(x, np.asarray(result, np.int64) - 1) if result.size else result

    return picked(evaluate(site.node, site.opset, inputs))


@lowers("ScatterND", "ScatterElements")
def scatter(
    site: Site,
    x: Operand,
    indices: Constant,
    updates: Operand,
    *,
    axis: int = 0,  # The reference implementation reads it from the node.
    reduction: Literal["none"] = "none",
) -> Value:
    """Assignment to part of a tensor picks from the old and the new values, laid end to end."""
    draft = site.draft
    both = draft.concat([reshaped(site, part, (part.size,)) for part in (x, updates)])
    node = onnx.NodeProto()
    node.CopyFrom(site.node)
    node.input[:] = ["old", "indices", "new"]  # The file may give one tensor as old and new.
    old, new = np.arange(x.size).reshape(x.shape), np.arange(updates.size).reshape(updates.shape)
    (positions,) = evaluate(node, site.opset, {"old": old, "indices": indices, "new": new + x.size})
    return draft.gather(both, positions)


@lowers("SequenceAt")
def sequence_at(site: Site, sequence: Operand, position: Constant) -> Operand:
    return sequence[position.item()]  # type: ignore[index]


@lowers("Concat")
def concat(site: Site, *parts: Operand, axis: int = 1) -> Value:
    return site.draft.concat(parts, axis)


@lowers("Pad")
def pad(
    site: Site,
    x: Value,
    amounts: Constant | None = None,
    fill: Constant | None = None,
    axes: Constant | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
    pads: Sequence[int] = (),
    value: float = 0.0,
) -> Value:
    sides = np.zeros((x.ndim, 2), dtype=np.int64)
    given = np.reshape(pads if amounts is None else amounts, (2, -1))
    sides[... if axes is None else axes] = given.T
    check_size(sides.sum(1) + x.shape)
    crops = [slice(max(0, -a), length - max(0, -b)) for length, (a, b) in zip(x.shape, sides)]
    options: dict[str, Any] = {"constant_values": -1} if mode == "constant" else {}
    positions = np.pad(x.positions()[tuple(crops)], sides.clip(min=0), mode, **options)
    return site.draft.gather(x, positions, fill.item() if fill is not None and fill.size else value)


@lowers("Identity")
def identity(site: Site, x: Value) -> Value:
    return x


@lowers("Dropout")
def dropout(
    site: Site,
    x: Value,
    rate: Constant | None = None,
    training: Constant | None = None,
    *,
    ratio: float = 0.5,  # Outside training, dropout is the identity whatever these say.
    seed: int = 0,
    is_test: Literal[1] = 1,
) -> Value:
    if training is not None and training.any():
        raise UnsupportedError("Dropout in training mode")
    return x


@lowers("Cast")
def cast(
    site: Site,
    x: Value,
    *,
    to: Literal[1, 10, 11, 16],  # The float types. The network is a function of real numbers.
    saturate: int = 1,  # These two concern only 8-bit floats.
    round_mode: str = "up",
) -> Value:
    return x


@lowers("CastLike")
def cast_like(
    site: Site, x: Operand, like: Operand, *, saturate: int = 1, round_mode: str = "up"
) -> Operand:
    if isinstance(like, Value):
        return x if isinstance(x, Value) else x.astype(np.float64)
    if like.dtype.name not in ("float16", "float32", "float64", "bfloat16"):
        raise UnsupportedError(f"CastLike to {like.dtype}")
    return x


@lowers("Shape")
def shape(site: Site, x: Value, *, start: int = 0, end: int | None = None) -> Constant:
    return np.array(x.shape[start:end], dtype=np.int64)


@lowers("Size")
def size(site: Site, x: Value) -> Constant:
    return np.array(x.size, dtype=np.int64)
