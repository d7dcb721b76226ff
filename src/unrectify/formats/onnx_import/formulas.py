"""Exact algebra on functions of one variable t ≥ 0.

A formula is a quotient of two sums of terms c · tⁿ · exp(p(t)) · f, where p is a polynomial and f
is an error function, a logarithm or 1. Sigmoid, tanh and softplus are written in these terms, so
that their spellings can be compared. Coefficients are fractions: no term is lost for being small.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

# The coefficients from the constant upwards, without trailing zeros.
Polynomial = tuple[Fraction, ...]
_MOST_TERMS = 64
_HIGHEST_POWER = 16
_MOST_BITS = 1 << 13
_SIMPLE_DENOMINATORS = 1000


class NoFormulaError(Exception):
    """The function has no such formula, or may be undefined somewhere."""


@dataclass(frozen=True)
class Erf:
    """The error function of a polynomial whose leading coefficient is positive."""

    argument: Polynomial


@dataclass(frozen=True, eq=False)
class Log:
    argument: "Formula"


class Term(NamedTuple):
    degree: int = 0
    exponent: Polynomial = ()
    factor: Erf | Log | None = None


Sum = dict[Term, Fraction]
_ONE: Sum = {Term(): Fraction(1)}


def as_fraction(value: Fraction | float) -> Fraction:
    """The float64 nearest to a simple fraction stands for it: x / 6 is stored as a product."""
    simple = Fraction(value).limit_denominator(_SIMPLE_DENOMINATORS)
    return simple if isinstance(value, float) and float(simple) == value else Fraction(value)


def polynomial_sum(a: Polynomial, b: Polynomial, sign: int = 1) -> Polynomial:
    result = [p + sign * q for p, q in itertools.zip_longest(a, b, fillvalue=Fraction(0))]
    while result and not result[-1]:
        result.pop()
    return tuple(result)


def _collected(terms: Iterable[tuple[Term, Fraction]]) -> Sum:
    totals: Sum = defaultdict(Fraction)
    for term, coefficient in terms:
        totals[term] += coefficient
    if len(totals) > _MOST_TERMS or any(
        term.degree > _HIGHEST_POWER or (c.numerator * c.denominator).bit_length() > _MOST_BITS
        for term, c in totals.items()
    ):
        raise NoFormulaError
    return {term: coefficient for term, coefficient in totals.items() if coefficient}


def _product(a: Sum, b: Sum) -> Sum:
    if any(term.factor for term in a) and any(term.factor for term in b):
        raise NoFormulaError
    return _collected(
        (
            Term(s.degree + t.degree, polynomial_sum(s.exponent, t.exponent), s.factor or t.factor),
            a[s] * b[t],
        )
        for s, t in itertools.product(a, b)
    )


def _is_positive(terms: Sum) -> bool:
    """Whether the signs of the terms show that their sum is positive for every t ≥ 0."""
    none_negative = all(c > 0 and not term.factor for term, c in terms.items())
    return none_negative and any(term.degree == 0 for term in terms)


@dataclass(frozen=True, eq=False)
class Formula:
    """``top / bottom``. The bottom is positive for every t ≥ 0."""

    top: Sum
    bottom: Sum

    @classmethod
    def of(cls, value: "Formula | Fraction | float") -> "Formula":
        if isinstance(value, Formula):
            return value
        return cls(_collected([(Term(), as_fraction(value))]), _ONE)

    @classmethod
    def single(cls, term: Term) -> "Formula":
        return cls({term: Fraction(1)}, _ONE)

    def __add__(self, value: "Formula | Fraction | float") -> "Formula":
        other = Formula.of(value)
        if self.bottom == other.bottom:
            return Formula(_collected([*self.top.items(), *other.top.items()]), self.bottom)
        left, right = _product(self.top, other.bottom), _product(other.top, self.bottom)
        top = _collected([*left.items(), *right.items()])
        return Formula(top, _product(self.bottom, other.bottom))

    def __mul__(self, value: "Formula | Fraction | float") -> "Formula":
        other = Formula.of(value)
        return Formula(_product(self.top, other.top), _product(self.bottom, other.bottom))

    def __neg__(self) -> "Formula":
        return self * -1

    def __pow__(self, exponent: Fraction | float) -> "Formula":
        if exponent == 0.5 and self.bottom == _ONE and self.top == {Term(2): 1}:
            return Formula.single(Term(1))
        if exponent % 1 or not -_HIGHEST_POWER <= exponent <= _HIGHEST_POWER:
            raise NoFormulaError
        base = self if exponent >= 0 else self._reciprocal()
        return math.prod([base] * abs(int(exponent)), start=Formula.of(1))

    def _reciprocal(self) -> "Formula":
        if _is_positive((-self).top):
            return -(-self)._reciprocal()
        if not _is_positive(self.top):
            raise NoFormulaError
        if len(self.top) > 1:
            return Formula(self.bottom, self.top)
        ((term, coefficient),) = self.top.items()
        inverse = {Term(0, polynomial_sum((), term.exponent, -1)): 1 / coefficient}
        return Formula(_product(self.bottom, inverse), _ONE)

    def polynomial(self) -> Polynomial:
        if self.bottom != _ONE or any(term != Term(term.degree) for term in self.top):
            raise NoFormulaError
        count = max((term.degree + 1 for term in self.top), default=0)
        return tuple(self.top.get(Term(degree), Fraction(0)) for degree in range(count))

    def exp(self) -> "Formula":
        logs = [
            (term, term.factor.argument)
            for term in self.top
            if isinstance(term.factor, Log) and term == Term(factor=term.factor)
        ]
        rest = {term: c for term, c in self.top.items() if term not in dict(logs)}
        start = Formula.single(Term(0, Formula(rest, self.bottom).polynomial()))
        return math.prod((argument ** self.top[term] for term, argument in logs), start=start)

    def log(self) -> "Formula":
        if not _is_positive(self.top):
            raise NoFormulaError
        return Formula.single(Term(factor=Log(self)))

    def erf(self) -> "Formula":
        if not (argument := self.polynomial()):
            return self
        return Formula.single(Term(factor=Erf(argument))) if argument[-1] > 0 else -(-self).erf()

    def sigmoid(self) -> "Formula":
        return ((-self).exp() + 1) ** -1

    def tanh(self) -> "Formula":
        return (self * 2).sigmoid() * 2 + -1

    def softplus(self) -> "Formula":
        return (self.exp() + 1).log()

    def ratio_to(self, other: "Formula") -> Fraction | None:
        """The number by which this is a multiple of another formula, if the terms show one."""
        ours, theirs = _product(self.top, other.bottom), _product(other.top, self.bottom)
        ratios = {ours[term] / theirs[term] for term in ours.keys() & theirs.keys()}
        return ratios.pop() if len(ratios) == 1 and ours.keys() == theirs.keys() else None
