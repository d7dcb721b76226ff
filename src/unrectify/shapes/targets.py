"""The target of a preimage, as classes of networks.

A conjunction is a class too: that of a constant 0 which competes with the negated rows, and wins
its ties with the closed rows but not with the strict ones.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from unrectify.domains import requirements
from unrectify.domains.cases import Clause, tuple_of
from unrectify.domains.condition_text import clauses_of
from unrectify.domains.domain import Domain
from unrectify.domains.properties import Property
from unrectify.domains.variables import Variables
from unrectify.graph.builder import Builder
from unrectify.graph.decisions.decision import required
from unrectify.graph.network import Network
from unrectify.graph.scores import deciding_part, linear_part
from unrectify.graph.structure import is_piecewise_linear
from unrectify.support.errors import LimitError, NotPiecewiseLinearError
from unrectify.verification.conditions import Conditions

_MOST_CONJUNCTIONS = 256
_COMPARISONS = "<>=≤≥"


class Contest(NamedTuple):
    """The inputs where ``winner`` is the first largest output of a piecewise-linear network."""

    scores: Network
    winner: int

    @classmethod
    def of(cls, net: Network, matrix: np.ndarray, offset: np.ndarray, winner: int) -> "Contest":
        builder = Builder(net.input_shape)
        values = builder.flatten(builder.series(builder.input, net))
        return cls(builder.build(builder.dense(values, matrix, offset, name="scores")), winner)


class Target(NamedTuple):
    """No input is in two of the ``contests``. ``label`` is the class's number, if it is one."""

    contests: list[Contest]
    text: str
    label: int | None = None
    notes: tuple[str, ...] = ()


def read_target(net: Network, domain: Domain, target: Any) -> Target:
    names = net.decision.names or () if net.decision else ()
    if isinstance(target, str) and target not in names and set(target) & set(_COMPARISONS):
        clauses, notes = clauses_of(target, net, holds=True)
        return Target(_of_clauses(net, domain, clauses), target, notes=tuple(notes))
    if isinstance(target, Clause | list | tuple):
        given = tuple_of(Clause, target, "target")
        text = " or ".join(clause.text(Variables.of(net)) for clause in given)
        return Target(_of_clauses(net, domain, given), text)
    own = required(net.decision, "class to find the inputs of")
    number, scores = requirements.class_number(own, target), linear_part(deciding_part(net))[0]
    decision = required(scores.decision, "classes in terms of its linear part")
    forms = decision.score_forms(np.eye(scores.output_size, scores.output_size + 1)[None])[0]
    forms, place = forms[decision.precedence], decision.precedence.tolist().index(number)
    contest = Contest.of(scores, forms[:, :-1], forms[:, -1], place)
    return Target([contest], f"class {own.name_of(number)}", number, tuple(own.notes))


def _of_clauses(net: Network, domain: Domain, clauses: Sequence[Clause]) -> list[Contest]:
    Property(domain, clauses).check_fits(net)
    conditions = Conditions.of(net, clauses)
    if not is_piecewise_linear(conditions.values):
        linear_part(net)  # This names the node, unless it is an output activation.
        raise NotPiecewiseLinearError(
            "These conditions are not linear in what enters the output activation, so their "
            "preimage is curved.",
            remedy="Compare two outputs, or state them on the subgraph before the activation.",
        )
    contests = []
    for rows in _disjoint(conditions.on_values()):
        strict = [-form for form, is_strict in rows if is_strict]
        closed = [-form for form, is_strict in rows if not is_strict]
        forms = np.array([*strict, np.zeros_like(rows[0][0]), *closed])
        contests.append(Contest.of(conditions.values, forms[:, :-1], forms[:, -1], len(strict)))
    # Where no clause can be met, 0 competes with 1.
    return contests or [Contest.of(conditions.values, np.zeros((2, 1)), np.arange(2.0), 0)]


_Rows = list[tuple[np.ndarray, bool]]


def _disjoint(clauses: list[Clause]) -> Iterator[_Rows]:
    """The same union, as conjunctions that each exclude the earlier clauses."""
    outside: list[_Rows] = [[]]
    count = 0
    for clause in clauses:
        if (count := count + len(outside)) > _MOST_CONJUNCTIONS:
            raise LimitError(
                f"The target falls into more than {_MOST_CONJUNCTIONS} disjoint conjunctions.",
                remedy="Find the preimage of each clause by itself.",
            )
        rows = list(zip(np.column_stack([clause.matrix, clause.offset]), clause.strict.tolist()))
        yield from (earlier + rows for earlier in outside)
        failures = [[*rows[:at], (-form, not strict)] for at, (form, strict) in enumerate(rows)]
        outside = [earlier + failure for earlier in outside for failure in failures]
