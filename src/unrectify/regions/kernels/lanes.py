"""Vectors of four doubles, pairs and blocks of them, and bit counts, all held in registers.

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
PAIR, BLOCK = 2 * LANES, 4 * LANES


class _LanesType(types.Type):
    """Numba's type for so many doubles."""

    def __init__(self, count: int) -> None:
        super().__init__(f"Lanes{count}")
        self.count = count


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, frontend_type: Any) -> None:
        super().__init__(
            manager, frontend_type, ir.VectorType(ir.DoubleType(), frontend_type.count)
        )


_lanes, _pair, _block = map(_LanesType, (LANES, PAIR, BLOCK))


def aligned(length: int) -> np.ndarray:
    """Uninitialised doubles that start on a cache line, so that no vector straddles two."""
    spare = np.empty(length + 8)
    skip = -spare.ctypes.data % 64 // 8
    return spare[skip : skip + length]


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any, kind: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    vector = context.get_value_type(kind)
    return builder.bitcast(builder.gep(data, [arguments[1]]), vector.as_pointer())


def _shuffled(builder: Any, vector: Any, order: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(order)), order)
    return builder.shuffle_vector(vector, vector, mask)


def _emit_load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    pointer = _pointer(context, builder, signature, arguments, signature.return_type)
    return builder.load(pointer, align=8)


def _repeated(builder: Any, value: Any, count: int) -> Any:
    vector = ir.VectorType(ir.DoubleType(), count)
    first = builder.insert_element(vector(None), value, ir.IntType(32)(0))
    return _shuffled(builder, first, [0] * count)


@intrinsic
def load(typing: Any, array: Any, at: Any) -> Any:
    return _lanes(array, types.intp), _emit_load


@intrinsic
def load_pair(typing: Any, array: Any, at: Any) -> Any:
    return _pair(array, types.intp), _emit_load


@intrinsic
def load_block(typing: Any, array: Any, at: Any) -> Any:
    return _block(array, types.intp), _emit_load


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _repeated(builder, arguments[0], LANES)

    return _lanes(types.float64), emit


@intrinsic
def store(typing: Any, array: Any, at: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _pointer(context, builder, signature, arguments, vector), 8)
        return context.get_dummy_value()

    return types.void(array, types.intp, vector), emit


@intrinsic
def multiply_add(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """``a * b + c`` in each lane, where ``a`` may be one number."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        factor, vector, addend = arguments
        factor = factor if a == b else _repeated(builder, factor, b.count)
        shape = ir.FunctionType(vector.type, [vector.type] * 3)
        name = f"llvm.fmuladd.v{b.count}f64"
        function = cgutils.get_or_insert_function(builder.module, shape, name)
        return builder.call(function, [factor, vector, addend])

    return b(b if a == b else types.float64, b, b), emit


@intrinsic
def parts_by_sign(typing: Any, vector: Any) -> Any:
    """The lesser of each lane and zero, and the greater. Both keep a NaN."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes, zero = arguments[0], arguments[0].type(None)
        tests = (builder.fcmp_ordered(test, lanes, zero) for test in "><")
        parts = [builder.select(test, zero, lanes) for test in tests]
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(_lanes, 2)(_lanes), emit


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
