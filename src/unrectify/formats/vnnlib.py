"""``.vnnlib`` properties, version 1: input boxes and linear conditions on the outputs."""

import itertools
import math
import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import sexpdata

from unrectify.domains.domain import Box
from unrectify.domains.properties import Clause, Declaration, Property
from unrectify.formats.refusals import refusing
from unrectify.support.errors import DomainError
from unrectify.support.files import PathLike, existing_file

_MAX_CLAUSES = 10_000
_DECLARATIONS = ("declare-const", "declare-fun")
_IGNORED = ("set-logic", "set-info", "set-option", "check-sat", "get-model", "exit")
_Form = dict[str, float]  # Coefficients by variable. The key "" is the constant.


@dataclass(frozen=True)
class _Inequality:
    """The form is at least zero or, if strict, above it."""

    form: _Form
    strict: bool

    @property
    def bounds_input(self) -> bool:
        return any(name.startswith("X") for name in self.form)


_Choices = list[list[_Inequality]]  # An "or" of "and"s.


def load_property(path: PathLike, which: int | None = None) -> Property:
    """Read the ``.vnnlib`` file at ``path``. ``which`` picks one of several boxes, from 0."""
    file = existing_file(path, DomainError)
    needs = "UTF-8 text in version 1 syntax, with bounds on every X_i and linear conditions"
    remedy = f"It needs {needs} on the Y_j."
    # sexpdata's errors have no common base.
    with refusing(Exception, DomainError, f"{file} is not a usable .vnnlib file", remedy):
        properties = _properties(_commands(file.read_text(encoding="utf-8-sig", errors="replace")))
    cases, scope = [prop.cases[0] for prop in properties], None
    if which is not None:
        if not 0 <= which < len(cases):
            raise DomainError(f"{file} has no box {which}. Pick from 0 to {len(cases) - 1}.")
        scope = f"box {which}, one of {len(cases)}" if len(cases) > 1 else None
        cases = [cases[which]]
    outputs = cases[0].unsafe[0].matrix.shape[1] if cases[0].unsafe else 0
    declaration = Declaration(file, cases[0].domain.origin.size, outputs)
    return Property.of_cases(cases, scope, (), declaration)


def _commands(text: str) -> list[Any]:
    code = re.sub(";.*", "", text)
    if code.count("(") != code.count(")"):
        raise ValueError(f"it opens {code.count('(')} brackets and closes {code.count(')')}")
    commands = sexpdata.loads(f"({' '.join(code.split())})", nil=None, true=None)
    for command in commands:
        if not isinstance(command, list) or not command:
            raise ValueError(f"{str(command)[:40]!r} is no command, and a comment starts with ;")
    return commands


def _properties(commands: list[Any]) -> list[Property]:
    names, assertions = [], []
    for head, *arguments in commands:
        if str(head) in _DECLARATIONS and re.fullmatch(r"[XY]_\d+", str(arguments[0])):
            names.append(_real_variable(*arguments))
        elif str(head) == "assert":
            assertions += arguments
        elif str(head) not in _IGNORED:
            raise ValueError(f"({head} {' '.join(map(str, arguments[:1]))} …) is not understood")
    counts = Counter(name[0] for name in set(names))
    if not counts["X"]:
        raise ValueError("it declares no inputs")
    known = {"", *(f"{letter}_{i}" for letter, count in counts.items() for i in range(count))}
    parts = [_disjuncts(assertion) for assertion in assertions]
    used = {name for part in parts for choice in part for i in choice for name in i.form}
    if unknown := used - known:
        raise ValueError(f"{min(unknown)} is not among variables declared from 0 without gaps")
    return _by_box(parts, counts["X"], counts["Y"])


def _real_variable(name: Any, *sort: Any) -> str:
    """Read as a real number, an Int would get counterexamples that it cannot take."""
    if [str(part) for part in sort if part != []] != ["Real"]:
        declared = " ".join(map(sexpdata.dumps, sort)) or "without a sort"
        raise ValueError(f"{name} is declared {declared}, and only Real variables are supported")
    return str(name)


def _by_box(parts: list[_Choices], inputs: int, outputs: int) -> list[Property]:
    # An image has thousands of bounds that hold in every clause, so they are applied once.
    common = [i for part in parts if len(part) == 1 for i in part[0]]
    outer = _narrowed(np.full((2, inputs), [[-np.inf], [np.inf]]), common)
    conditions = [i for i in common if not i.bounds_input]
    boxes: dict[bytes, tuple[np.ndarray, list[Clause]]] = {}
    for choice in _all_of([[conditions], *(part for part in parts if len(part) > 1)]):
        corners = _narrowed(outer, choice)
        clause = _clause([i for i in choice if not i.bounds_input], outputs)
        boxes.setdefault(corners.tobytes(), (corners, []))[1].append(clause)
    # Beside boxes with conditions, one without any is unsafe as a whole.
    has_conditions = any(len(c.offset) for _, clauses in boxes.values() for c in clauses)
    return [
        Property(_box(*corners), tuple(clauses) if has_conditions else ())
        for corners, clauses in boxes.values()
    ]


def _all_of(parts: list[_Choices]) -> _Choices:
    if math.prod(map(len, parts)) > _MAX_CLAUSES:
        raise ValueError(f"it expands to more than {_MAX_CLAUSES:,} clauses")
    return [list(itertools.chain(*choice)) for choice in itertools.product(*parts)]


def _disjuncts(formula: Any) -> _Choices:
    if not isinstance(formula, list) or not formula:
        raise ValueError(f"{str(formula)!r} is no condition")
    head, arguments = str(formula[0]), formula[1:]
    if head == "or" and arguments:
        return [conjunction for part in arguments for conjunction in _disjuncts(part)]
    if head == "and":
        return _all_of([_disjuncts(part) for part in arguments])
    signs = {">=": [1], ">": [1], "<=": [-1], "<": [-1], "=": [1, -1]}
    if head not in signs or len(arguments) != 2:
        raise ValueError(f"({head} …) is not understood")
    gap = {name: value for name, value in _linear(["-", *arguments]).items() if value}
    if not all(map(math.isfinite, gap.values())):
        raise ValueError(f"a number in ({head} …) overflows")
    return [[_Inequality(_times(gap, sign), head in "<>") for sign in signs[head]]]


def _times(form: _Form, factor: float) -> _Form:
    return {name: factor * value for name, value in form.items()}


def _linear(term: Any) -> _Form:
    if isinstance(term, int | float) and math.isfinite(term):
        return {"": float(term)}
    if not isinstance(term, list):
        if not re.fullmatch(r"[XY]_\d+", str(term)):
            raise ValueError(f"{str(term)!r} is neither a finite number nor a variable")
        return {str(term): 1.0}
    head, forms = str(term[0]), [_linear(part) for part in term[1:]]
    if head == "*" and sum(set(form) != {""} for form in forms) <= 1:
        *factors, last = sorted(forms, key=lambda form: set(form) != {""})
        return _times(last, math.prod(factor[""] for factor in factors))
    if head not in ("+", "-"):
        raise ValueError(f"({head} …) is not linear")
    total: _Form = {}
    for position, form in enumerate(forms):
        sign = -1 if head == "-" and (position or len(forms) == 1) else 1
        total |= {name: total.get(name, 0.0) + sign * value for name, value in form.items()}
    return total


def _narrowed(corners: np.ndarray, inequalities: list[_Inequality]) -> np.ndarray:
    lower, upper = corners = corners.copy()
    for inequality in (i for i in inequalities if i.bounds_input):
        (name, factor), *others = ((n, f) for n, f in inequality.form.items() if n)
        if others:
            raise ValueError(f"a condition ties {name} to {others[0][0]}, which is no box")
        axis, bound = int(name[2:]), -inequality.form.get("", 0.0) / factor
        if factor > 0:
            lower[axis] = max(lower[axis], bound)
        else:
            upper[axis] = min(upper[axis], bound)
    return corners + 0.0  # -0.0 and 0.0 must make the same box.


def _box(lower: np.ndarray, upper: np.ndarray) -> Box:
    if np.isinf(upper - lower).any():
        raise ValueError(f"X_{np.argmax(np.isinf(upper - lower))} is not bounded")
    if (lower > upper).any():
        raise ValueError(f"the lower bound of X_{np.argmax(lower > upper)} is above its upper one")
    return Box(lower, upper)


def _clause(inequalities: list[_Inequality], size: int) -> Clause:
    rows = np.zeros((len(inequalities), size + 1))
    for row, inequality in zip(rows, inequalities):
        for name, factor in inequality.form.items():
            row[int(name[2:]) if name else -1] = factor
    return Clause(rows[:, :-1], rows[:, -1], np.array([i.strict for i in inequalities], bool))
