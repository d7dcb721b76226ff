"""``.vnnlib`` properties, version 1: input boxes and linear conditions on the outputs."""

import itertools
import math
import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import sexpdata

from unrectify.graph.conditions import Clause, Property
from unrectify.graph.domains import Box
from unrectify.support.errors import DomainError, first_line
from unrectify.support.files import PathLike, existing_file

_MAX_CLAUSES = 10_000
_Form = dict[str, float]  # Coefficients by variable. The key "" is the constant.


@dataclass(frozen=True)
class _Inequality:
    """The form is at least zero or, if strict, above it."""

    form: _Form
    strict: bool

    @property
    def bounds_input(self) -> bool:
        return any(name.startswith("X") for name in self.form)


def load_property(path: PathLike, which: int | None = None) -> Property:
    """Read a ``.vnnlib`` file. Where it has several input boxes, ``which`` picks one, from 0."""
    file = existing_file(path, DomainError)
    try:
        text = file.read_text(encoding="utf-8-sig", errors="replace")
        properties = _properties(sexpdata.loads(f"({text}\n)", nil=None, true=None))
    except DomainError:
        raise
    except Exception as error:  # sexpdata's errors have no common base.
        raise DomainError(
            f"{file} is not a usable .vnnlib file: {first_line(error)}. It needs version 1 syntax, "
            "with bounds on every X_i and linear conditions on the Y_j."
        ) from error
    if which is None and len(properties) > 1:
        raise DomainError(
            f"{file} has a union of {len(properties)} input boxes. Pick one with which= or "
            f"--which, from 0 to {len(properties) - 1}."
        )
    if not 0 <= (which or 0) < len(properties):
        raise DomainError(f"{file} has no box {which}. Pick from 0 to {len(properties) - 1}.")
    return properties[which or 0]


def _properties(commands: list[Any]) -> list[Property]:
    names, assertions = [], []
    for head, *arguments in commands:
        if str(head) == "declare-const" and re.fullmatch(r"[XY]_\d+", str(arguments[0])):
            names.append(str(arguments[0]))
        elif str(head) == "assert":
            assertions += arguments
        elif str(head) not in ("set-logic", "check-sat", "get-model", "exit"):
            raise ValueError(f"({head} {' '.join(map(str, arguments[:1]))} …) is not understood")
    counts = Counter(name[0] for name in set(names))
    boxes: dict[bytes, tuple[Box, list[Clause]]] = {}
    for inequalities in _disjuncts(["and", *assertions]):
        box = _box([i for i in inequalities if i.bounds_input], counts["X"])
        clause = _clause([i for i in inequalities if not i.bounds_input], counts["Y"])
        boxes.setdefault(np.stack(box.definition()).tobytes(), (box, []))[1].append(clause)
    return [
        Property(box, tuple(clauses) if any(len(c.offset) for c in clauses) else ())
        for box, clauses in boxes.values()
    ]


def _disjuncts(formula: list[Any]) -> list[list[_Inequality]]:
    """The formula as an "or" of "and"s."""
    head, arguments = str(formula[0]), formula[1:]
    if head == "or":
        return [conjunction for part in arguments for conjunction in _disjuncts(part)]
    if head == "and":
        parts = [_disjuncts(part) for part in arguments]
        if math.prod(map(len, parts)) > _MAX_CLAUSES:
            raise ValueError(f"it expands to more than {_MAX_CLAUSES:,} clauses")
        return [list(itertools.chain(*choice)) for choice in itertools.product(*parts)]
    signs = {">=": [1], ">": [1], "<=": [-1], "<": [-1], "=": [1, -1]}
    if head not in signs or len(arguments) != 2:
        raise ValueError(f"({head} …) is not understood")
    gap = _linear(["-", *arguments])
    return [[_Inequality(_times(gap, sign), head in "<>") for sign in signs[head]]]


def _times(form: _Form, factor: float) -> _Form:
    return {name: factor * value for name, value in form.items()}


def _linear(term: Any) -> _Form:
    if isinstance(term, int | float):
        return {"": float(term)}
    if not isinstance(term, list):
        if not re.fullmatch(r"[XY]_\d+", str(term)):
            raise ValueError(f"{str(term)!r} is neither a number nor a variable")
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


def _box(inequalities: list[_Inequality], size: int) -> Box:
    lower, upper = np.full(size, -np.inf), np.full(size, np.inf)
    for inequality in inequalities:
        (name, factor), *others = ((n, f) for n, f in inequality.form.items() if n)
        if others:
            raise ValueError(f"a condition ties {name} to {others[0][0]}, which is no box")
        axis, bound = int(name[2:]), -inequality.form.get("", 0.0) / factor
        if factor > 0:
            lower[axis] = max(lower[axis], bound)
        else:
            upper[axis] = min(upper[axis], bound)
    if not size or np.isinf(upper - lower).any():
        raise ValueError(f"X_{np.argmax(np.isinf(upper - lower)) if size else 0} is not bounded")
    return Box(lower, upper)


def _clause(inequalities: list[_Inequality], size: int) -> Clause:
    rows = np.zeros((len(inequalities), size + 1))
    for row, inequality in zip(rows, inequalities):
        for name, factor in inequality.form.items():
            row[range(size)[int(name[2:])] if name else -1] = factor
    return Clause(rows[:, :-1], rows[:, -1], np.array([i.strict for i in inequalities], bool))
