"""Sixteen numbers at once, one for each of the bounds that a kernel works on together.

A row of a two-dimensional array loads as one value, on which arithmetic, ``<`` and ``>`` work as
they do on numbers. Nothing here checks bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

# An intrinsic is called without the typing context that its definition takes.
intrinsic: Any = extending.intrinsic

LANES = 16


class _Lanes(types.Type):
    def __init__(self, number: Any) -> None:
        self.number = number
        super().__init__(f"{LANES} lanes of {number}")


@extending.register_model(_Lanes)
class _LanesModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Lanes) -> None:
        number = manager.lookup(kind.number).get_value_type()
        super().__init__(manager, kind, ir.VectorType(number, LANES))


def _as_lanes(context: Any, builder: Any, value: Any, given: Any, kind: _Lanes) -> Any:
    """A plain number stands for itself in every lane."""
    if isinstance(given, _Lanes):
        return value
    number, place = context.cast(builder, value, given, kind.number), ir.IntType(32)
    first = builder.insert_element(context.get_value_type(kind)(None), number, place(0))
    return builder.shuffle_vector(first, first, ir.VectorType(place, LANES)([0] * LANES))


def _define(function: Any, emit: Callable[..., Any], result: Any = None) -> None:
    """Let ``function`` take lanes. ``emit`` gets the builder, and each number as lanes."""

    def kind_of(given: Any) -> Any:
        lanes = (kind for kind in given if isinstance(kind, _Lanes))
        return next((kind for kind in lanes if kind.number != types.boolean), None)

    def typed(*given: Any) -> Any:
        return kind_of(given) and (result or kind_of(given))

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind, pairs = kind_of(signature.args), zip(values, signature.args)
        return emit(builder, *(_as_lanes(context, builder, *pair, kind) for pair in pairs))

    count = emit.__code__.co_argcount - 1
    typer: Any = [lambda a: typed(a), lambda a, b: typed(a, b), lambda a, b, c: typed(a, b, c)]
    extending.type_callable(function)(lambda context: typer[count - 1])
    for place in range(count):
        kinds: list[Any] = [types.Number if other < place else types.Any for other in range(count)]
        kinds[place] = _Lanes
        extending.lower_builtin(function, *kinds)(lower)


def where(test: Any, then: Any, otherwise: Any) -> Any:
    """In a kernel, chooses lane by lane."""


def larger(a: Any, b: Any) -> Any:
    """In a kernel, the larger in each lane."""


def smaller(a: Any, b: Any) -> Any:
    """In a kernel, the smaller in each lane."""


def root(a: Any) -> Any:
    """In a kernel, the square root of each lane."""


def _square_root(builder: Any, a: Any) -> Any:
    shape, name = (
        ir.FunctionType(a.type, [a.type]),
        f"llvm.sqrt.v{LANES}{a.type.element.intrinsic_name}",
    )
    return builder.call(cgutils.get_or_insert_function(builder.module, shape, name), [a])


# A product and a sum may fuse, which only leaves out a rounding.
_define(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=["contract"]))
_define(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=["contract"]))
_define(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=["contract"]))
_define(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
_define(operator.lt, lambda builder, a, b: builder.fcmp_ordered("<", a, b), _Lanes(types.boolean))
_define(operator.gt, lambda builder, a, b: builder.fcmp_ordered(">", a, b), _Lanes(types.boolean))
_define(where, lambda builder, test, a, b: builder.select(test, a, b))
_define(larger, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
_define(smaller, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
_define(root, _square_root)


def _address(context: Any, builder: Any, kind: Any, array: Any, row: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    vector = context.get_value_type(_Lanes(kind.dtype))
    return builder.bitcast(
        builder.gep(data, [builder.mul(row, row.type(LANES))]), vector.as_pointer()
    )


@intrinsic
def load(typing: Any, array: Any, row: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values), align=4)

    return _Lanes(array.dtype)(array, types.intp), emit


@intrinsic
def store(typing: Any, array: Any, row: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = _as_lanes(context, builder, values[2], value, _Lanes(array.dtype))
        builder.store(lanes, _address(context, builder, array, *values[:2]), align=4)
        return context.get_dummy_value()

    return types.void(array, types.intp, value), emit


@intrinsic
def zeros(typing: Any, array: Any) -> Any:
    """Lanes of zeros, of the array's number type."""
    kind = _Lanes(array.dtype)
    return kind(array), lambda context, *_: context.get_value_type(kind)(None)
