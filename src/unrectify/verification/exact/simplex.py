"""Whether linear inequalities, strict ones among them, can hold together, in rational arithmetic.

Each inequality gets a slack variable, and the simplex method moves the variables into their bounds.
A strict bound is a closed one that is moved inwards by an infinitesimal δ.
"""

import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple, Self

from unrectify.support.budget import Budget

_ZERO = Fraction(0)
# Moving variables to their other bounds saves most pivots, but only Bland's rule is sure to end.
_ROUNDS_WITH_FLIPS = 200


@dataclass(frozen=True, eq=False)
class Form:
    """An affine form. No coefficient in ``terms`` is zero."""

    terms: Mapping[Hashable, Fraction]
    constant: Fraction = _ZERO

    def at(self, point: Mapping[Hashable, Fraction]) -> Fraction:
        return sum((factor * point[name] for name, factor in self.terms.items()), self.constant)

    def mapped(self, slope: Fraction | int, offset: Fraction | int = 0) -> Self:
        terms = {name: slope * factor for name, factor in self.terms.items()} if slope else {}
        return type(self)(terms, slope * self.constant + offset)

    def __sub__(self, other: Self) -> Self:
        terms = dict(self.terms)
        _add_multiple(terms, Fraction(-1), other.terms)
        return type(self)(terms, self.constant - other.constant)


@dataclass(frozen=True, eq=False)
class Inequality:
    """``form >= 0``, or ``form > 0`` if ``strict``."""

    form: Form
    strict: bool = False

    def holds_at(self, point: Mapping[Hashable, Fraction]) -> bool:
        value = self.form.at(point)
        return value > 0 if self.strict else value >= 0


class _Value(NamedTuple):
    """``real + δ · slight``. Tuples compare just as these numbers do."""

    real: Fraction
    slight: Fraction = _ZERO

    def plus(self, factor: Fraction, other: "_Value") -> "_Value":
        return _Value(self.real + factor * other.real, self.slight + factor * other.slight)


def _add_multiple(terms: dict, factor: Fraction, others: Mapping) -> None:
    for name, own in others.items():
        if total := terms.get(name, 0) + factor * own:
            terms[name] = total
        else:
            del terms[name]


class Simplex:
    """It keeps its basis from one ``solve`` to the next, since those differ in a few inequalities.

    Every variable outside the basis is within its bounds. ``rows`` gives each basic variable in
    terms of the others. A slack variable is named by its inequality, and omits the constant.
    """

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.variables: list[Hashable] = []
        self.order: dict[Hashable, int] = {}
        self.values: dict[Hashable, _Value] = {}
        self.lower: dict[Hashable, _Value] = {}
        self.upper: dict[Hashable, _Value] = {}
        self.rows: dict[Hashable, dict[Hashable, Fraction]] = {}
        self.tickets = itertools.count()

    def declare(self, name: Hashable, lower: Fraction | None, upper: Fraction | None) -> None:
        self.variables.append(name)
        self.order[name] = next(self.tickets)
        self.values[name] = _Value(next(end for end in (lower, upper, _ZERO) if end is not None))
        for bounds, end in ((self.lower, lower), (self.upper, upper)):
            if end is not None:
                bounds[name] = _Value(end)

    def suggest(self, point: Mapping[Hashable, Fraction]) -> None:
        """Start the next ``solve`` near a point that is within the bounds."""
        for name, value in point.items():
            if name not in self.rows:
                self._move(name, _Value(value))

    def solve(self, inequalities: Sequence[Inequality]) -> dict[Hashable, Fraction] | None:
        """A point that meets the bounds and the inequalities, which enter as they are violated."""
        self._release(set(inequalities))
        while self._repair():
            point = self._point()
            if not (missed := [own for own in inequalities if not own.holds_at(point)]):
                return point
            for inequality in missed:
                self._enforce(inequality)
        return None

    def _release(self, kept: set[Inequality]) -> None:
        for slack in [s for s in self.order if isinstance(s, Inequality) and s not in kept]:
            self.lower.pop(slack, None)
            if self.rows.pop(slack, None) is not None:
                del self.order[slack], self.values[slack]

    def _enforce(self, slack: Inequality) -> None:
        self.lower[slack] = _Value(-slack.form.constant, Fraction(slack.strict))
        if slack not in self.order:
            self.budget.check()
            row: dict[Hashable, Fraction] = {}
            value = _Value(_ZERO)
            for name, factor in slack.form.terms.items():
                _add_multiple(row, factor, self.rows.get(name, {name: Fraction(1)}))
                value = value.plus(factor, self.values[name])
            self.order[slack], self.rows[slack], self.values[slack] = next(self.tickets), row, value
        elif slack not in self.rows:
            self._move(slack, self.lower[slack])

    def _repair(self) -> bool:
        """Bring the basic variables within their bounds, or find that this is impossible."""
        for rounds in itertools.count():
            self.budget.check()
            if not (strays := self._sorted(n for n in self.rows if self._missed(n) is not None)):
                break
            if not self._repair_one(strays[0], may_flip=rounds < _ROUNDS_WITH_FLIPS):
                return False
        return True

    def _repair_one(self, basic: Hashable, may_flip: bool) -> bool:
        target, row = self._missed(basic), self.rows[basic]
        assert target is not None
        for name in self._sorted(row):
            shortfall = target.plus(Fraction(-1), self.values[basic])
            rises = (shortfall > _Value(_ZERO)) == (row[name] > 0)
            limit = (self.upper if rises else self.lower).get(name)
            if limit == self.values[name]:
                continue
            needed = self.values[name].plus(1 / row[name], shortfall)
            if may_flip and limit is not None and (needed > limit if rises else needed < limit):
                self._move(name, limit)
                continue
            self._move(name, needed)
            self._pivot(basic, name)
            return True
        return False  # Every variable of the row is at the bound that helps most.

    def _sorted(self, names: Iterable[Hashable]) -> list[Hashable]:
        return sorted(names, key=self.order.__getitem__)

    def _missed(self, name: Hashable) -> _Value | None:
        """The bound that a variable violates, if any."""
        value = self.values[name]
        if value < self.lower.get(name, value):
            return self.lower[name]
        return self.upper[name] if value > self.upper.get(name, value) else None

    def _move(self, name: Hashable, value: _Value) -> None:
        change = value.plus(Fraction(-1), self.values[name])
        self.values[name] = value
        for basic, row in self.rows.items():
            if name in row:
                self.values[basic] = self.values[basic].plus(row[name], change)

    def _pivot(self, leaving: Hashable, entering: Hashable) -> None:
        old = self.rows.pop(leaving)
        factor = old.pop(entering)
        new = {name: -own / factor for name, own in old.items()} | {leaving: 1 / factor}
        for row in self.rows.values():
            if entering in row:
                self.budget.check()
                _add_multiple(row, row.pop(entering), new)
        self.rows[entering] = new

    def _point(self) -> dict[Hashable, Fraction]:
        """The variables, with δ as large as the bounds allow, up to 1."""
        ordered = [(end, self.values[name]) for name, end in self.lower.items()]
        ordered += [(self.values[name], end) for name, end in self.upper.items()]
        limits = ((b.real - a.real) / (a.slight - b.slight) for a, b in ordered if a[1] > b[1])
        delta = min([Fraction(1), *limits])
        return {n: self.values[n].real + delta * self.values[n].slight for n in self.variables}
