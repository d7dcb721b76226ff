"""Common requirements on a network, restated as the clauses that would violate them."""

from typing import Any

import numpy as np

from unrectify.domains.cases import Clause
from unrectify.graph.arrays import as_numbers
from unrectify.graph.decisions.decision import Decision, Name
from unrectify.support.errors import DomainError


def outside_of(lower: Any, upper: Any, size: int) -> list[Clause]:
    """A clause for each finite end: one of ``size`` outputs is beyond it."""
    low, high = _ends(lower, "lower", size), _ends(upper, "upper", size)
    if (impossible := (low > high) | np.isposinf(low) | np.isneginf(high)).any():
        output = int(impossible.argmax())
        raise DomainError(
            f"No value of output {output} lies between {low[output]} and {high[output]}.",
            remedy="Put lower below upper.",
        )
    clauses = [
        Clause(sign * (np.arange(size) == output), -sign * ends[output], strict=True)
        for output in range(size)
        for sign, ends in ((-1, low), (1, high))
        if np.isfinite(ends[output])
    ]
    if not clauses:
        raise DomainError("No output is bounded.", remedy="Give a finite lower or upper.")
    return clauses


def _ends(values: Any, name: str, size: int) -> np.ndarray:
    ends = as_numbers(values, name, DomainError).astype(np.float64).ravel()
    if ends.size not in (1, size):
        raise DomainError(
            f"{name} has {ends.size} values, but the network has {size} outputs.",
            remedy="Give one for each output, or one for all.",
        )
    if np.isnan(ends).any():
        raise DomainError(f"{name} holds NaN.", remedy="Use infinity for an end that is free.")
    return np.resize(ends, size)


def losses_of(decision: Decision, number: int, size: int) -> list[Clause]:
    """A clause for each rival: it beats the class ``number``, given ``size`` outputs."""
    reads, ranks = decision.score_outputs, np.argsort(decision.precedence)
    clauses = []
    for rival in np.delete(np.arange(decision.count), number):
        form = np.zeros(size + 1)  # The last place is the constant, which the threshold reads.
        for one, sign in ((rival, decision.sign), (number, -decision.sign)):
            form[reads[one]] += sign if reads[one] >= 0 else sign * (decision.threshold or 0.0)
        clauses.append(Clause(form[:-1], form[-1], strict=ranks[rival] > ranks[number]))
    return clauses


def class_number(decision: Decision, label: Name) -> int:
    """The class that has this name or, where no name looks like a number, this number."""
    label = np.asarray(label).tolist()
    names = [decision.name_of(number) for number in range(decision.count)]
    if decision.names and label in decision.names:
        return decision.names.index(label)
    if str(label) in names:
        return names.index(str(label))
    if not any(name.isdecimal() for name in names) or decision.names is None:
        for number in range(decision.count):
            if label in (number, str(number)):
                return number
    listed = ", ".join(map(repr, names[:10])) + ", …" * (len(names) > 10)
    remedy = f"Give one of {listed}." if decision.names else f"Give 0 to {decision.count - 1}."
    raise DomainError(f"The network has no class {label!r:.40}.", remedy=remedy)
