"""Linear formulas in prefix form, expanded to an "or" of "and"s in exact arithmetic.

A formula is a word, or a tuple of an operator and its operands, as in SMT-LIB. A decimal stands for
the nearest float64, and nothing after that is rounded. Mistakes raise ``ValueError``.
"""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from typing import Any, NamedTuple

MAX_CLAUSES = 200_000
MAX_INEQUALITIES = 20_000_000  # In all clauses together.

_DECIMAL = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_CONSTANT = -1  # The key of the constant in a form.
_OPPOSITES = {">=": "<", ">": "<=", "<=": ">", "<": ">=", "=": "!=", "!=": "="}
_SPELLINGS = {"==": "=", "distinct": "!="}
_CHARACTERS_SHOWN = 60

Number = float | Fraction
_Form = dict[int, Fraction]  # Factors by the number of their variable.


class Inequality(NamedTuple):
    """The sum of the terms and the constant is at least zero or, if strict, above it.

    A term is the number of a variable and its factor. There is at least one, and none is zero.
    """

    terms: tuple[tuple[int, Number], ...]
    constant: Number
    strict: bool


Choices = list[tuple[Inequality, ...]]  # An "or" of "and"s.


class Expander:
    """Expands formulas. ``number_of`` gives a variable's number from its name, or refuses it."""

    def __init__(self, number_of: Callable[[str], int]) -> None:
        self.number_of = number_of
        self._compared: dict[tuple[str, str, str], Choices] = {}

    def choices(self, formula: Any, holds: bool = True) -> Choices:
        """The ways in which the formula is true or, unless ``holds``, false."""
        if formula in ("true", "false"):
            return [()] if (formula == "true") == holds else []
        if isinstance(formula, str) or len(formula) < 2 or not isinstance(formula[0], str):
            raise ValueError(f"{written(formula)} is no condition")
        head, *operands = formula
        relation = _SPELLINGS.get(head, head)
        if relation in _OPPOSITES and len(operands) == 2:
            return self._comparison(relation if holds else _OPPOSITES[relation], *operands)
        if head == "not" and len(operands) == 1:
            return self.choices(operands[0], not holds)
        connective, members = _as_connective(formula)
        parts = (self.choices(member, holds) for member in members)
        return all_of(parts) if (connective == "and") == holds else _any_of(parts)

    def _comparison(self, relation: str, left: Any, right: Any) -> Choices:
        """Unions of many boxes repeat their comparisons of two words, so those are kept."""
        if not (isinstance(left, str) and isinstance(right, str)):
            return self._compare(relation, left, right)
        if (key := (relation, left, right)) not in self._compared:
            self._compared[key] = self._compare(*key)
        return self._compared[key]

    def _compare(self, relation: str, left: Any, right: Any) -> Choices:
        if relation == "=":
            return all_of(self._compare(side, left, right) for side in (">=", "<="))
        if relation == "!=":
            return _any_of(self._compare(side, left, right) for side in (">", "<"))
        sign, strict = 1 if ">" in relation else -1, "=" not in relation
        if _is_name(left) and isinstance(right, str) and _DECIMAL.fullmatch(right):
            # A plain bound needs no arithmetic, and an image has thousands of them.
            terms = ((self.number_of(left), sign),)
            return [(Inequality(terms, -sign * _decimal(right), strict),)]
        form = self._form(("-", left, right) if sign > 0 else ("-", right, left))
        constant = form.pop(_CONSTANT, Fraction())
        if not form:
            return [()] if constant > 0 or (constant == 0 and not strict) else []
        return [(Inequality(tuple(sorted(form.items())), constant, strict),)]

    def _form(self, term: Any) -> _Form:
        """The term as a sum with no zeros in it."""
        if _is_name(term):
            return {self.number_of(term): Fraction(1)}
        if isinstance(term, str):
            if term.count("/") == 1:
                return self._form(("/", *term.split("/")))
            return _times({_CONSTANT: Fraction(1)}, Fraction(_decimal(term)))
        if len(term) < 2 or term[0] not in ("+", "-", "*", "/"):
            raise ValueError(f"{written(term)} is not linear")
        first, *others = map(self._form, _flattened(term) if term[0] == "+" else term[1:])
        if term[0] == "-":
            minus = [_times(form, Fraction(-1)) for form in others or [first]]
            return _sum([first, *minus] if others else minus)
        if term[0] == "+":
            return _sum([first, *others])
        for other in others:
            if term[0] == "*" and other.keys() - {_CONSTANT}:
                first, other = other, first
            if other.keys() - {_CONSTANT}:
                raise ValueError(f"{written(term)} is not linear")
            if term[0] == "/" and not other:
                raise ValueError(f"{written(term)} divides by zero")
            factor = other.get(_CONSTANT, Fraction())
            first = _times(first, factor if term[0] == "*" else 1 / factor)
        return first


def _as_connective(formula: tuple) -> tuple[str, Iterable[Any]]:
    """The formula as the "and" or the "or" of some others."""
    head, *operands = formula
    relation = _SPELLINGS.get(head, head)
    if head in ("and", "or"):
        return head, _flattened(formula)
    if head == "=>" and len(operands) > 1:
        return "or", [*(("not", premise) for premise in operands[:-1]), operands[-1]]
    if relation == "!=" and len(operands) > 2:
        return "and", ((relation, *pair) for pair in itertools.combinations(operands, 2))
    if relation in _OPPOSITES and len(operands) > 2:
        return "and", ((relation, *pair) for pair in itertools.pairwise(operands))
    raise ValueError(f"{written(formula)} is not understood")


def all_of(parts: Iterable[Choices]) -> Choices:
    """One choice from each part, in every way. The limits are checked before the work."""
    common: list[Inequality] = []
    branching, count = [], 1
    for part in parts:
        if len(part) == 1:
            common += part[0]
        else:
            branching.append(part)
            count *= len(part)
            _check_limits(count, 0)
    sizes = (sum(map(len, part)) * count // len(part) for part in branching if part)
    _check_limits(count, count * len(common) + sum(sizes))
    return [tuple(itertools.chain(common, *choice)) for choice in itertools.product(*branching)]


def _any_of(parts: Iterator[Choices]) -> Choices:
    choices: Choices = []
    size = 0
    for part in parts:
        choices += part
        size += sum(map(len, part))
        _check_limits(len(choices), size)
    return choices


def _check_limits(clauses: int, inequalities: int) -> None:
    if clauses > MAX_CLAUSES:
        raise ValueError(f"it expands to more than the limit of {MAX_CLAUSES:,} clauses")
    if inequalities > MAX_INEQUALITIES:
        raise ValueError(f"it expands to more than the limit of {MAX_INEQUALITIES:,} inequalities")


def written(formula: Any, depth: int = 3) -> str:
    """The start of a formula, to quote in a message."""
    if isinstance(formula, str):
        text = formula
    else:
        text = f"({' '.join(written(part, depth - 1) for part in formula[:8]) if depth else '…'})"
    return text if len(text) <= _CHARACTERS_SHOWN else f"{text[:_CHARACTERS_SHOWN]}…"


def _flattened(formula: tuple) -> Iterator[Any]:
    """The operands, with those of the same operator in their place, however deeply they nest."""
    pending = list(formula[:0:-1])
    while pending:
        operand = pending.pop()
        if isinstance(operand, tuple) and len(operand) > 1 and operand[0] == formula[0]:
            pending += operand[:0:-1]
        else:
            yield operand


def _is_name(term: Any) -> bool:
    return isinstance(term, str) and term[:1].isalpha()


def _decimal(word: str) -> float:
    if not _DECIMAL.fullmatch(word):
        raise ValueError(f"{written(word)!r} is neither a finite number nor a variable")
    if math.isinf(value := float(word)):
        raise ValueError(f"the number {written(word)} overflows float64")
    return value


def _times(form: _Form, factor: Fraction) -> _Form:
    return {key: factor * value for key, value in form.items()} if factor else {}


def _sum(forms: list[_Form]) -> _Form:
    total: _Form = defaultdict(Fraction)
    for form in forms:
        for key, value in form.items():
            total[key] += value
    return {key: value for key, value in total.items() if value}
