"""Values and classes as people read them."""

import decimal
import math
from typing import Any

import numpy as np

from unrectify.graph.decisions.decision import Decision
from unrectify.support.encoding import printable
from unrectify.support.summary import Field

_DIGITS, _BRIEF_DIGITS = 6, 4
_ITEMS_SHOWN = 8
_ROUNDING = {-1: decimal.ROUND_FLOOR, 0: decimal.ROUND_HALF_EVEN, 1: decimal.ROUND_CEILING}
_LONGEST_NAME = 32
# For class 0 and class 1 of a threshold, by the direction and by which of them wins a tie.
_SIDES = {
    ("largest", "first"): "≤>",
    ("largest", "last"): "<≥",
    ("smallest", "first"): "≥<",
    ("smallest", "last"): ">≤",
}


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


def brief(value: float, side: int = 0) -> str:
    """A number for a sentence or a label: four digits, rounded as in ``show``."""
    if isinstance(value, int | np.integer) or not math.isfinite(value):
        return show(value)
    context = decimal.Context(_BRIEF_DIGITS, _ROUNDING[side])
    rounded = float(context.create_decimal(repr(float(value)))) + 0.0
    return f"{rounded:,.0f}" if 1e3 <= abs(rounded) < 1e9 else f"{rounded:.{_BRIEF_DIGITS}g}"


def show_as(value: Any, field: Field) -> str:
    """A value in the way that its field asks for."""
    if not field.every_digit or value is None:
        return show(value, field.side)
    numbers = [*map(repr, np.ravel(value).tolist())]
    if field.names:
        numbers = [f"{printable(name)}={number}" for name, number in zip(field.names, numbers)]
    return ", ".join(numbers)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def is_numeric(value: Any) -> bool:
    return isinstance(value, int | float | np.number) and not isinstance(value, bool)


def is_by_side(decision: Decision) -> bool:
    """Whether the classes have no better names than the two sides of a threshold."""
    return decision.threshold is not None and decision.names is None


def class_label(decision: Decision, number: int) -> str:
    if is_by_side(decision):
        side = _SIDES[decision.direction, decision.ties][number]
        return f"{side} {(decision.threshold or 0.0):.6g}"
    return shortened(decision.name_of(number))


def shortened(name: str) -> str:
    """A user's name for something, printable and short enough for a legend or an axis."""
    name, half = printable(name), _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[: half - 1]}…{name[-half:]}"


def class_heading(decision: Decision, outputs: int) -> str:
    """The words that go before a class's label."""
    if not is_by_side(decision):
        return "class"
    return "output" if outputs == 1 else f"output {decision.outputs[0]}"
