"""Blocks of sixteen doubles, which the compiler keeps in vector registers.

The kernels work on sixteen bounds or points at once, one in each *lane*. So a weight is loaded once
for all of them, and sparse rows cost no more for each weight than dense ones. A number in the place
of a block stands for itself in every lane. Nothing here checks bounds.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

# An intrinsic is called without the typing context that its definition takes.
intrinsic: Any = extending.intrinsic

LANES = 16
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_ZERO = _VECTOR(None)


class _BlockType(types.Type):
    """Numba's type for one block."""


@register_model(_BlockType)
class _BlockModel(models.PrimitiveModel):
    def __init__(self, manager: Any, frontend_type: Any) -> None:
        super().__init__(manager, frontend_type, _VECTOR)


_block = _BlockType("Block")


def new_blocks(count: int) -> np.ndarray:
    """So many blocks of zeros, as the rows of an array that starts on a cache line."""
    spare = np.zeros((count + 1) * LANES)
    return spare[-spare.ctypes.data % 64 // 8 :][: count * LANES].reshape(count, LANES)


def _spread(builder: Any, value: Any) -> Any:
    if value.type == _VECTOR:
        return value
    first = builder.insert_element(_ZERO, value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _on_blocks(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Numba's form of a function of a builder and blocks."""
    return lambda _, builder, __, values: emit(builder, *(_spread(builder, v) for v in values))


def _call(builder: Any, name: str, *blocks: Any) -> Any:
    shape = ir.FunctionType(_VECTOR, [_VECTOR] * len(blocks))
    function = cgutils.get_or_insert_function(builder.module, shape, f"llvm.{name}.v{LANES}f64")
    return builder.call(function, blocks)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    start = builder.gep(data, [builder.mul(arguments[1], arguments[1].type(LANES))])
    return builder.bitcast(start, _VECTOR.as_pointer())


@intrinsic
def load(typing: Any, blocks: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=8)

    return _block(blocks, types.intp), emit


@intrinsic
def store(typing: Any, blocks: Any, index: Any, block: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        builder.store(_spread(builder, arguments[2]), address, align=8)
        return context.get_dummy_value()

    return types.void(blocks, types.intp, block), emit


@intrinsic
def spread(typing: Any, number: Any) -> Any:
    return _block(number), _on_blocks(lambda _, block: block)


@intrinsic
def multiply(typing: Any, a: Any, b: Any) -> Any:
    return _block(a, b), _on_blocks(lambda builder, a, b: builder.fmul(a, b))


@intrinsic
def multiply_add(typing: Any, a: Any, b: Any, c: Any) -> Any:
    return _block(a, b, c), _on_blocks(lambda builder, *blocks: _call(builder, "fmuladd", *blocks))


@intrinsic
def absolute(typing: Any, a: Any) -> Any:
    return _block(a), _on_blocks(lambda builder, a: _call(builder, "fabs", a))


@intrinsic
def where_positive(typing: Any, test: Any, then: Any, otherwise: Any) -> Any:
    def emit(builder: Any, test: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", test, _ZERO), then, otherwise)

    return _block(test, then, otherwise), _on_blocks(emit)


@intrinsic
def is_zero(typing: Any, a: Any) -> Any:
    """Whether every lane is zero. NaN is not."""

    def emit(builder: Any, a: Any) -> Any:
        others = builder.bitcast(builder.fcmp_unordered("!=", a, _ZERO), ir.IntType(LANES))
        return builder.icmp_unsigned("==", others, others.type(0))

    return types.boolean(a), _on_blocks(emit)
