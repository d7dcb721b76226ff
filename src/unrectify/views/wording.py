"""Values as people read them."""

import decimal
import math
from typing import Any

import numpy as np

from unrectify.support.encoding import printable
from unrectify.support.summary import Field

_DIGITS = 6
_ITEMS_SHOWN = 8
_ROUNDING = {-1: decimal.ROUND_FLOOR, 0: decimal.ROUND_HALF_EVEN, 1: decimal.ROUND_CEILING}


def show(value: Any, side: int = 0) -> str:
    """A bound is rounded away from what it bounds: up for ``side`` +1, down for -1."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if value is None:
        return "–"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        if not math.isfinite(value):
            return str(value).replace("inf", "∞")
        rounded = decimal.Context(_DIGITS, _ROUNDING[side]).create_decimal(repr(value))
        return f"{float(rounded) + 0.0:.{_DIGITS}g}"
    if isinstance(value, list | tuple):
        rest = [f"… ({len(value):,} in all)"] if len(value) > _ITEMS_SHOWN else []
        items = [str(item) if type(item) is int else show(item) for item in value[:_ITEMS_SHOWN]]
        return ", ".join(items + rest) or "none"
    return printable(str(value))


def show_as(value: Any, field: Field) -> str:
    """A value in the way that its field asks for."""
    if not field.every_digit or value is None:
        return show(value, field.side)
    return ", ".join(map(repr, np.ravel(value).tolist()))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def is_numeric(value: Any) -> bool:
    return isinstance(value, int | float | np.number) and not isinstance(value, bool)
