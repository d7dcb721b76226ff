"""Vectors of four doubles, and bit counts, as single instructions.

The kernels' rows are too short for the compiler's loop vectoriser, so they use these directly.
Nothing here checks bounds: rows are padded to whole vectors.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

from unrectify.numerics.compiling import inlined

# An intrinsic is called without the typing context that its definition takes.
intrinsic: Any = extending.intrinsic

LANES = 4
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


class _LanesType(types.Type):
    """Numba's type for one vector."""


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, frontend_type: Any) -> None:
        super().__init__(manager, frontend_type, _VECTOR)


_lanes = _LanesType("Lanes")


def aligned(length: int) -> np.ndarray:
    """Uninitialised doubles that start on a cache line, so that no vector straddles two."""
    spare = np.empty(length + 8)
    skip = -spare.ctypes.data % 64 // 8
    return spare[skip : skip + length]


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _VECTOR.as_pointer())


def _shuffled(builder: Any, vector: Any, order: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), LANES), order)
    return builder.shuffle_vector(vector, vector, mask)


@intrinsic
def load(typing: Any, array: Any, at: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, arguments), align=8)

    return _lanes(array, types.intp), emit


@intrinsic
def store(typing: Any, array: Any, at: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _pointer(context, builder, signature, arguments), align=8)
        return context.get_dummy_value()

    return types.void(array, types.intp, _lanes), emit


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), arguments[0], ir.IntType(32)(0))
        return _shuffled(builder, first, [0] * LANES)

    return _lanes(types.float64), emit


@intrinsic
def multiply_add(typing: Any, a: Any, b: Any, c: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        shape = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
        function = cgutils.get_or_insert_function(builder.module, shape, "llvm.fmuladd.v4f64")
        return builder.call(function, arguments)

    return _lanes(_lanes, _lanes, _lanes), emit


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        halves = builder.fadd(arguments[0], _shuffled(builder, arguments[0], [2, 3, 0, 1]))
        return builder.fadd(*(builder.extract_element(halves, ir.IntType(32)(i)) for i in (0, 1)))

    return types.float64(_lanes), emit


@intrinsic
def bit_count(typing: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, arguments: builder.ctpop(arguments[0])


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Any:
    """The number of the lowest set bit."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return types.int64(types.int64), emit


@inlined
def copy_scaled(
    source: np.ndarray, at: int, factor: float, target: np.ndarray, to: int, length: int
) -> None:
    """Copy whole vectors, times a factor."""
    for lane in range(0, length, LANES):
        store(target, to + lane, multiply_add(splat(factor), load(source, at + lane), splat(0.0)))


@inlined
def subtract(source: np.ndarray, a: int, b: int, target: np.ndarray, to: int, length: int) -> None:
    """Write the row at ``a`` less the row at ``b``."""
    for lane in range(0, length, LANES):
        difference = multiply_add(splat(-1.0), load(source, b + lane), load(source, a + lane))
        store(target, to + lane, difference)
