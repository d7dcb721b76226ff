"""The parts of a property: unsafe clauses, required trends, and the domain that they are on."""

import numbers
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from unrectify.domains.domain import Domain
from unrectify.domains.variables import Variables
from unrectify.graph.arrays import as_numbers
from unrectify.support.errors import DomainError

T = TypeVar("T")
_TERMS_SHOWN = 6
_ROWS_SHOWN = 6


@dataclass(frozen=True, eq=False, init=False)
class Clause:
    """The outputs y with ``matrix @ y + offset >= 0`` in every row, or > 0 where ``strict``.

    With ``inputs``, the rows are ``matrix @ y + inputs @ x + offset`` for the input x. A single
    row may be given as a vector, and one ``offset`` or ``strict`` may stand for every row. Every
    input meets a clause with no rows.
    """

    matrix: np.ndarray
    offset: np.ndarray
    strict: np.ndarray
    inputs: np.ndarray | None

    def __init__(self, matrix: Any, offset: Any = 0.0, strict: Any = False, inputs: Any = None):
        matrix = _rows(matrix, "matrix")
        if inputs is not None:
            inputs = _rows(inputs, "inputs")
            if len(inputs) != len(matrix):
                raise DomainError(
                    f"The clause has {len(matrix)} rows, but its inputs has {len(inputs)}.",
                    remedy="Give both one row for each inequality.",
                )
        vars(self).update(
            matrix=matrix,
            offset=_for_each_row(offset, "offset", len(matrix)),
            strict=_for_each_row(strict, "strict", len(matrix)) != 0,
            inputs=inputs if inputs is not None and inputs.any() else None,
        )

    def __str__(self) -> str:
        return self.text(Variables())

    def text(self, variables: Variables) -> str:
        rows = [self._row_text(row, variables) for row in range(len(self.offset[:_ROWS_SHOWN]))]
        if (rest := len(self.offset) - len(rows)) > 0:
            rows.append(f"{rest:,} more")
        return " and ".join(rows) or "every input"

    def __repr__(self) -> str:
        return f"Clause({self})"

    def _row_text(self, row: int, variables: Variables) -> str:
        """Terms stand on the side where they are positive, and the first variable on the left."""
        parts = {"y": self.matrix} | ({} if self.inputs is None else {"x": self.inputs})
        terms = [
            (factors[row, index], variables.written(letter, index))
            for letter, factors in parts.items()
            for index in np.flatnonzero(factors[row]).tolist()
        ]
        sign = -1 if terms and terms[0][0] < 0 else 1
        left = _sum_text([(sign * factor, name) for factor, name in terms if sign * factor > 0])
        right = [(-sign * factor, name) for factor, name in terms if sign * factor < 0]
        relation = (">" if sign > 0 else "<") + ("" if self.strict[row] else "=")
        return f"{left} {relation} {_sum_text(right, -sign * self.offset[row])}"


@dataclass(frozen=True)
class Trend:
    """As one input grows, one output never falls (``sign`` 1) or never rises (``sign`` -1)."""

    output: int
    input: int
    sign: int

    def __post_init__(self) -> None:
        for name in ("output", "input"):
            value = getattr(self, name)
            if not isinstance(value, numbers.Integral) or isinstance(value, bool) or int(value) < 0:
                remedy = f"Give the number of one flat {name}, counted from 0."
                raise DomainError(f"A trend's {name} cannot be {value!r:.40}.", remedy=remedy)
            object.__setattr__(self, name, int(value))
        if not isinstance(self.sign, numbers.Real) or self.sign not in (1, -1):
            remedy = "Give 1 for an output that rises, or -1 for one that falls."
            raise DomainError(f"A trend's sign cannot be {self.sign!r:.40}.", remedy=remedy)

    def __str__(self) -> str:
        return self.text(Variables())

    def text(self, variables: Variables) -> str:
        output, cause = variables.written("y", self.output), variables.written("x", self.input)
        return f"{output} never {'falls' if self.sign > 0 else 'rises'} as {cause} grows"


@dataclass(frozen=True, eq=False)
class Case:
    """One domain of a property, with the clauses that are unsafe on it and the trends required."""

    domain: Domain
    unsafe: tuple[Clause, ...]
    trends: tuple[Trend, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "unsafe", tuple_of(Clause, self.unsafe, "unsafe"))
        object.__setattr__(self, "trends", tuple_of(Trend, self.trends, "trends"))
        size = self.domain.origin.size
        for clause in self.unsafe:
            if clause.inputs is not None and clause.inputs.shape[1] != size:
                raise DomainError(
                    f"A clause has terms in {clause.inputs.shape[1]} inputs, but its domain has "
                    f"{size}.",
                    remedy="Give its inputs one column for each input of the network.",
                )
        if (last := max((trend.input for trend in self.trends), default=-1)) >= size:
            raise DomainError(
                f"A trend follows input {last}, but its domain has {size} inputs.",
                remedy=f"Give a number from 0 to {size - 1}.",
            )


def tuple_of(kind: type[T], given: Any, name: str) -> tuple[T, ...]:
    """One item of a kind, or several, as a tuple."""
    items = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    for item in items:
        if not isinstance(item, kind):
            raise DomainError(
                f"{name} holds a {type(item).__name__}.",
                remedy=f"Give a {kind.__name__}, or a list of them.",
            )
    return items


def _finite(values: Any, name: str) -> np.ndarray:
    array = as_numbers(values, f"The clause's {name}", DomainError).astype(np.float64)
    if not np.isfinite(array).all():
        remedy = "Leave out a row that is no condition, rather than making it infinite."
        raise DomainError(f"The clause's {name} holds NaN or infinity.", remedy=remedy)
    return array


def _rows(values: Any, name: str) -> np.ndarray:
    array = _finite(values, name)
    if array.ndim not in (1, 2):
        remedy = "Give one row for each inequality, and one column for each variable."
        raise DomainError(f"The clause's {name} has the shape {array.shape}.", remedy=remedy)
    return np.atleast_2d(array)


def _for_each_row(values: Any, name: str, count: int) -> np.ndarray:
    array = _finite(values, name)
    if array.shape not in ((), (count,)):
        raise DomainError(
            f"The clause has {count} rows, but its {name} has the shape {array.shape}.",
            remedy="Give one value for each row, or one for all.",
        )
    return array if array.ndim else np.full(count, array)


def _number_text(value: float) -> str:
    return repr(float(value) + 0.0).removesuffix(".0")


def _sum_text(terms: list[tuple[float, str]], constant: float = 0.0) -> str:
    """A sum of terms with positive factors, and a constant of either sign."""
    words = [
        name if factor == 1 else f"{_number_text(factor)}*{name}"
        for factor, name in terms[:_TERMS_SHOWN]
    ]
    text = " + ".join(words + ["…"] * (len(terms) > _TERMS_SHOWN))
    if not text:
        return _number_text(constant)
    return f"{text} {'+-'[int(constant < 0)]} {_number_text(abs(constant))}" if constant else text
