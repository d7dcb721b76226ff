"""From exact inequalities to the float64 boxes and clauses of a property.

The variables are numbered with the inputs first. Mistakes raise ``ValueError``.
"""

import math
from collections import ChainMap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction

import numpy as np

from unrectify.domains.box import box_or_point
from unrectify.domains.cases import Case, Clause
from unrectify.domains.formulas import Choices, Inequality, Number, all_of

MAX_VALUES = 1 << 26  # In all corners and matrices together.
MAX_OPEN_ENDS = 32  # Of one box. Each is a row of every clause.

_ROUNDED_CONSTANT = (
    "A constant that float64 cannot hold was rounded so that more is unsafe. A counterexample may "
    "miss the condition as written by that rounding."
)
_ROUNDED_FACTORS = (
    "The factors of a condition fit float64 at no scale, so they were rounded to the nearest. The "
    "verdict is about the rounded condition."
)
_MOVED_ENDS = (
    f"More than {MAX_OPEN_ENDS} bounds of a box are strict or are no float64. Each was moved "
    "inwards to the first float64 that it allows."
)
_EMPTY = "No input meets all of the conditions, so the property holds for any network."

_End = tuple[int, int]  # An input, and 1 for its lower end or -1 for its upper end.


@dataclass
class _Conjunction:
    """Inequalities sorted into the ends of a box and the rest.

    An end has a value v and says that ``sign * x >= v``. It is *open* if x cannot equal v, because
    the bound is strict or v is rounded outwards. ``open_ends`` keeps those bounds.
    """

    ends: dict[_End, float] = field(default_factory=dict)
    open_ends: list[tuple[_End, float, Inequality]] = field(default_factory=list)
    rows: list[Inequality] = field(default_factory=list)


class Assembler:
    """Makes cases and clauses, and collects ``notes`` on what it could not keep exactly."""

    def __init__(self, inputs: int, outputs: int) -> None:
        self.inputs, self.outputs = inputs, outputs
        self.notes: dict[str, None] = {}
        self._clauses: dict[tuple[Inequality, ...], Clause] = {}
        self._values = 0

    def cases(self, assertions: Sequence[Choices], name_of: Callable[[int], str]) -> list[Case]:
        """A case for each distinct box in which all assertions may hold, in order of appearance."""
        # An image has thousands of bounds that hold in every clause, so they are applied once.
        common = self._sorted(i for part in assertions if len(part) == 1 for i in part[0])
        outer = _with_ends(np.full((2, self.inputs), -np.inf), common.ends).tobytes()
        boxes: dict[bytes, list[_Conjunction]] = {}
        for choice in all_of(part for part in assertions if len(part) != 1):
            own = self._sorted(choice)
            corners = self._narrowed(outer, common, own)
            if corners not in boxes:
                self._reserve(4 * self.inputs)
            boxes.setdefault(corners, []).append(replace(own, ends={}))
        cases = [
            case
            for corners, choices in boxes.items()
            for case in self._cases(np.frombuffer(corners).reshape(2, -1), common, choices, name_of)
        ]
        if not cases:
            self.notes[_EMPTY] = None
        return cases

    def clause(self, rows: Iterable[Inequality]) -> Clause:
        """The clause of these inequalities. Equal ones are the same object."""
        if (key := tuple(dict.fromkeys(rows))) not in self._clauses:
            self._clauses[key] = self._new_clause(key)
        return self._clauses[key]

    def _new_clause(self, rows: tuple[Inequality, ...]) -> Clause:
        start = 0 if any(row.terms[0][0] < self.inputs for row in rows) else self.inputs
        self._reserve(len(rows) * (self.inputs - start + self.outputs))
        table, offset = np.zeros((len(rows), self.inputs - start + self.outputs)), []
        for place, row in enumerate(rows):
            factors, constant = self._in_float64(row)
            offset.append(constant)
            for (variable, _), factor in zip(row.terms, factors):
                table[place, variable - start] = factor
        inputs = None if start else table[:, : self.inputs]
        return Clause(table[:, self.inputs - start :], offset, [r.strict for r in rows], inputs)

    def _in_float64(self, row: Inequality) -> tuple[list[float], float]:
        """The factors and the constant, scaled if that lets float64 hold them exactly."""
        values = [*(factor for _, factor in row.terms), row.constant]
        if not all(map(_is_float, values)):
            scalings = (_scaled(values, by) for by in (values, [1], values[:-1]))
            exact = [scaled for scaled in scalings if all(map(_is_float, scaled[:-1]))]
            values = next((s for s in exact if _is_float(s[-1])), exact[0] if exact else values)
            if not all(map(_is_float, values)):
                self.notes[_ROUNDED_CONSTANT if exact else _ROUNDED_FACTORS] = None
        return [_nearest(value) for value in values[:-1]], -_rounded_down(-values[-1]) + 0.0

    def _reserve(self, values: int) -> None:
        self._values += values
        if self._values > MAX_VALUES:
            raise ValueError(f"it expands to more than the limit of {MAX_VALUES:,} numbers")

    def _sorted(self, inequalities: Iterable[Inequality]) -> _Conjunction:
        result = _Conjunction()
        for inequality in inequalities:
            (variable, factor), *others = inequality.terms
            if others or variable >= self.inputs:
                result.rows.append(inequality)
                continue
            end, bound = (variable, 1 if factor > 0 else -1), -inequality.constant
            bound = bound if abs(factor) == 1 else Fraction(bound) / abs(Fraction(factor))
            value = _rounded_down(bound)
            if value > result.ends.get(end, -math.inf):
                result.ends[end] = value
            if inequality.strict or value != bound:
                result.open_ends.append((end, value, inequality))
        return result

    def _narrowed(self, outer: bytes, common: _Conjunction, own: _Conjunction) -> bytes:
        """The corners of one choice. As bytes they are compact, and equal boxes are equal keys."""
        ends = {e: value for e, value in own.ends.items() if value > common.ends.get(e, -math.inf)}
        if len(common.ends) + sum(end not in common.ends for end in ends) < 2 * self.inputs:
            rows = [row for row in common.rows + own.rows if row.terms[-1][0] < self.inputs]
            ends |= _implied_ends(ChainMap(ends, common.ends), rows)
        return _with_ends(np.frombuffer(outer).reshape(2, -1), ends).tobytes() if ends else outer

    def _cases(
        self,
        corners: np.ndarray,
        common: _Conjunction,
        choices: list[_Conjunction],
        name_of: Callable[[int], str],
    ) -> list[Case]:
        """The case of the choices that share a box. It is several only if ends were moved."""
        if (corners[0] > -corners[1]).any():
            return []
        if np.isinf(corners).any():
            side, variable = np.argwhere(np.isinf(corners.T))[0][::-1]
            raise ValueError(f"{name_of(variable)} is not bounded from {('below', 'above')[side]}")
        by_moves: dict[frozenset[_End], list[Clause]] = {}
        for own in choices:
            reached = [
                (end, row)
                for end, value, row in common.open_ends + own.open_ends
                if corners[int(end[1] < 0), end[0]] == value
            ]
            if any(corners[0, x] == -corners[1, x] for (x, _), _ in reached):
                continue
            moved = frozenset(end for end, _ in reached if len(reached) > MAX_OPEN_ENDS)
            rows = [*common.rows, *own.rows, *(row for _, row in reached if not moved)]
            by_moves.setdefault(moved, []).append(self.clause(rows))
        cases = []
        for moved, clauses in by_moves.items():
            steps = {e: math.nextafter(corners[int(e[1] < 0), e[0]], math.inf) for e in moved}
            lower, negated_upper = _with_ends(corners, steps)
            if moved:
                self.notes[_MOVED_ENDS] = None
            if (lower <= -negated_upper).all():
                box = box_or_point(lower, 0.0 - negated_upper)
                cases.append(Case(box, tuple(dict.fromkeys(clauses))))
        return cases


def _implied_ends(known: ChainMap[_End, float], rows: list[Inequality]) -> dict[_End, float]:
    """Missing ends that follow from one condition on the inputs and the ends of its others."""
    implied: dict[_End, float] = {}
    ends = known.new_child(implied)
    while True:
        count = len(implied)
        for row in rows:
            sizes = {(x, 1 if factor > 0 else -1): abs(Fraction(factor)) for x, factor in row.terms}
            # A term is largest at the end that is opposite to the one that it bounds.
            tops = {
                (x, sign): -size * Fraction(ends[x, -sign])
                for (x, sign), size in sizes.items()
                if (x, -sign) in ends
            }
            total = Fraction(row.constant) + sum(tops.values())
            for end, size in sizes.items():
                if end not in ends and len(tops) - (end in tops) == len(sizes) - 1:
                    implied[end] = _rounded_down((tops.get(end, 0) - total) / size)
        if len(implied) == count:
            return implied


def _with_ends(corners: np.ndarray, ends: dict[_End, float]) -> np.ndarray:
    """The lower corner and the negated upper one, with some ends replaced."""
    corners = corners.copy()
    for (variable, sign), value in ends.items():
        corners[int(sign < 0), variable] = value + 0.0  # -0.0 must make the same box as 0.0.
    return corners


def _nearest(value: Number) -> float:
    try:
        return float(value)
    except OverflowError as error:
        raise ValueError("a number that it computes overflows float64") from error


def _is_float(value: Number) -> bool:
    return isinstance(value, float) or _nearest(value) == value


def _rounded_down(value: Number) -> float:
    nearest = _nearest(value)
    return nearest if nearest <= value else math.nextafter(nearest, -math.inf)


def _scaled(values: list[Number], by: Sequence[Number]) -> list[Number]:
    """Scale so that ``by`` become coprime whole numbers, then by a power of two to undo most."""
    ratios = [value.as_integer_ratio() for value in by]
    scale = Fraction(math.lcm(*(d for _, d in ratios)), math.gcd(*(n for n, _ in ratios)))
    scale /= Fraction(2) ** (scale.numerator.bit_length() - scale.denominator.bit_length())
    return [scale * Fraction(value) for value in values]
