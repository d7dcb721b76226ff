"""What a network must do on some domains."""

import copy
import dataclasses
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from unrectify.domains import requirements
from unrectify.domains.cases import Case as Case
from unrectify.domains.cases import Clause as Clause
from unrectify.domains.cases import Trend as Trend
from unrectify.domains.condition_text import clauses_of
from unrectify.domains.declaration import Declaration
from unrectify.domains.domain import Domain, Point, check_domain
from unrectify.domains.variables import Variables
from unrectify.graph.decisions.decision import Name, required
from unrectify.graph.frames import in_input_order
from unrectify.graph.network import Network, check_network
from unrectify.support.errors import DomainError
from unrectify.support.spelling import either, option
from unrectify.support.summary import Field, Presentable, Summary, Table

_LINES_SHOWN = 12


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Property(Presentable):
    """It holds if no input in the ``box`` meets any ``unsafe`` clause, and all ``trends`` hold.

    In place of a box there may be any domain, a list of domains, or one input. ``cases`` has each
    domain with its own clauses and trends, and ``a & b`` is the property that both hold.

    ``scope`` names the inputs that it is about, for results to quote. ``notes`` say where it
    differs from what was written, and ``declaration`` is set if it comes from a file. ``variables``
    has the names in which it is shown.
    """

    cases: tuple[Case, ...]
    scope: str
    notes: tuple[str, ...]
    declaration: Declaration | None
    variables: Variables

    def __init__(
        self,
        box: Any,
        unsafe: Clause | Iterable[Clause] = (),
        scope: str | None = None,
        *,
        trends: Trend | Iterable[Trend] = (),
    ) -> None:
        first, *others = _domains(box)
        case = Case(first, unsafe, trends)  # type: ignore[arg-type]
        cases = [case, *(dataclasses.replace(case, domain=domain) for domain in others)]
        vars(self).update(vars(self.of_cases(cases, scope)))

    @classmethod
    def of_cases(
        cls,
        cases: Iterable[Case],
        scope: str | None = None,
        notes: Iterable[str] = (),
        declaration: Declaration | None = None,
    ) -> Self:
        """The property that holds if each of the ``cases`` does. With none, it holds."""
        prop, cases = object.__new__(cls), tuple(cases)
        _check_sizes_agree(cases)
        vars(prop).update(
            cases=cases,
            scope=scope or _scope_of(cases),
            notes=tuple(dict.fromkeys(notes)),
            declaration=declaration,
            variables=Variables(),
        )
        return prop

    @classmethod
    def requires(cls, net: Network, domain: Any, condition: str) -> Self:
        """On ``domain``, ``net`` meets a linear ``condition``, such as ``"y0 > y1 + 0.5*x2"``.

        Inputs and outputs go by their names, or by x0, x1, … and y0, y1, …. Comparisons may be
        chained, and joined by ``and``, ``or`` and ``not``.
        """
        domains = _domains(domain, net)
        clauses, notes = clauses_of(condition, net, holds=False)
        cases = [Case(one, tuple(clauses)) for one in domains]
        return cls.of_cases(cases, notes=notes).in_terms_of(net)

    @classmethod
    def bounds(
        cls, net: Network, domain: Any, lower: Any = -math.inf, upper: Any = math.inf
    ) -> Self:
        """On ``domain``, the outputs of ``net`` stay from ``lower`` to ``upper``, ends included.

        Each is one number for all outputs, or one for each. An infinite end is free.
        """
        domains = _domains(domain, net)
        low, high = (in_input_order(end, net.output_titles, "output") for end in (lower, upper))
        return cls(domains, requirements.outside_of(low, high, net.output_size)).in_terms_of(net)

    @classmethod
    def keeps_class(cls, net: Network, domain: Any, label: Name | None = None) -> Self:
        """On all of ``domain``, ``net.decision`` picks the class with the name or number ``label``.

        Without a label, each domain must keep the class of its own centre.
        """
        domains = _domains(domain, net)
        decision = required(net.decision, "class to keep")
        if label is None:
            centres = [one.inner_point for one in domains]
            numbers = decision.classes_of(net(np.stack(centres))).tolist()
        else:
            numbers = [requirements.class_number(decision, label)] * len(domains)
        losses = {n: requirements.losses_of(decision, n, net.output_size) for n in set(numbers)}
        cases = [Case(one, tuple(losses[number])) for one, number in zip(domains, numbers)]
        notes = list(decision.notes)
        if label is None and len(losses) == 1:
            notes.append(f"The class to keep is {decision.name_of(numbers[0])}, as at the centre.")
        return cls.of_cases(cases, notes=notes).in_terms_of(net)

    @classmethod
    def rises(cls, domain: Any, output: int, input: int) -> Self:
        """On ``domain``, ``output`` never falls as ``input`` grows and the other inputs stay."""
        return cls(domain, trends=Trend(output, input, 1))

    @classmethod
    def falls(cls, domain: Any, output: int, input: int) -> Self:
        """On ``domain``, ``output`` never rises as ``input`` grows and the other inputs stay."""
        return cls(domain, trends=Trend(output, input, -1))

    def __and__(self, other: "Property") -> "Property":
        if not isinstance(other, Property):
            return NotImplemented
        by_domain: dict[Domain, Case] = {}
        for case in (*self.cases, *other.cases):
            if (known := by_domain.get(case.domain)) is not None:
                case = Case(case.domain, known.unsafe + case.unsafe, known.trends + case.trends)
            by_domain[case.domain] = case
        declaration = self.declaration or other.declaration
        both = Property.of_cases(by_domain.values(), None, self.notes + other.notes, declaration)
        vars(both)["variables"] = self.variables or other.variables
        return both

    def in_terms_of(self, net: Network) -> Self:
        """The same property, shown with the names of the inputs and outputs of ``net``."""
        prop = copy.copy(self)
        vars(prop)["variables"] = Variables.of(net)
        return prop

    @property
    def box(self) -> Any:
        """The domain, where there is just one and it is more than a point."""
        if isinstance(domain := self._only_case().domain, Point):
            remedy = f"Decide it with {either('verify', '`unrectify verify`')}."
            raise DomainError(f"The box of {self._name} is a single point.", remedy=remedy)
        return domain

    @property
    def unsafe(self) -> tuple[Clause, ...]:
        """The clauses, where there is just one domain."""
        return self._only_case().unsafe if self.cases else ()

    @property
    def outputs_read(self) -> tuple[int, ...]:
        """The flat outputs that the conditions depend on."""
        read = {trend.output for case in self.cases for trend in case.trends}
        for clause in {clause for case in self.cases for clause in case.unsafe}:
            read.update(np.flatnonzero(clause.matrix.any(0)).tolist())
        return tuple(sorted(read))

    def on_outputs(self, outputs: tuple[int, ...]) -> "Property":
        """The same property for the network of these ``outputs``, which cover ``outputs_read``."""

        def narrowed(case: Case) -> Case:
            unsafe = (
                Clause(c.matrix[:, outputs], c.offset, c.strict, c.inputs) for c in case.unsafe
            )
            trends = (Trend(outputs.index(t.output), t.input, t.sign) for t in case.trends)
            return Case(case.domain, tuple(unsafe), tuple(trends))

        declaration = self.declaration and dataclasses.replace(
            self.declaration, outputs=len(outputs), output_ports=()
        )
        listed = ", ".join(map(str, outputs))
        note = f"Only the outputs that the property reads were loaded, and are shown: {listed}."
        return self.of_cases(
            map(narrowed, self.cases), self.scope, (*self.notes, note), declaration
        )

    @property
    def _name(self) -> str:
        return str(self.declaration.path) if self.declaration else "the property"

    def _only_case(self) -> Case:
        if len(self.cases) == 1:
            return self.cases[0]
        if not self.cases:
            raise DomainError(f"The box of {self._name} is empty.", remedy="Check its bounds.")
        how = option("which") if self.declaration else "cases[i]"
        raise DomainError(
            f"There is a union of {len(self.cases):,} input boxes in {self._name}.",
            remedy=f"Pick one with {how}, from 0 to {len(self.cases) - 1}.",
        )

    def check_fits(self, net: Network) -> None:
        """Refuse a network whose inputs or outputs are not those that the property speaks of."""
        check_network(net)
        if self.declaration:
            is_only_a_box = bool(self.cases) and not any(case.unsafe for case in self.cases)
            self.declaration.check_fits(net, with_outputs=not is_only_a_box)
        kinds = {(case.domain.layout, case.domain.titles): case.domain for case in self.cases}
        for domain in kinds.values():
            check_domain(net, domain, may_be_unbounded=True)
        for count in _output_counts(self.cases) - {net.output_size}:
            raise DomainError(
                f"The property declares {count} outputs, but the network has {net.output_size}.",
                remedy="Check that the two belong together.",
            )
        last = max((trend.output for case in self.cases for trend in case.trends), default=-1)
        if last >= net.output_size:
            raise DomainError(
                f"A trend follows output {last}, but the network has {net.output_size}.",
                remedy=f"Give a number from 0 to {net.output_size - 1}.",
            )

    def summary(self) -> Summary:
        summary = Summary("Property", notes=list(self.notes))
        lines = [
            (number, kind, part)
            for number, case in enumerate(self.cases)
            for kind, parts in (("unsafe", case.unsafe), ("required", case.trends))
            for part in parts
        ]
        if self.declaration:
            summary.add("file", "File", str(self.declaration.path))
        only = repr(self.cases[0].domain) if len(self.cases) == 1 else None
        summary.add("domain", "Domain", only or self.scope.removeprefix("its "))
        summary.add("conditions", "Conditions", len(lines))
        columns = [Field("case", "Case"), Field("kind", "Kind"), Field("condition", "Condition")]
        rows = [
            (case, kind, part.text(self.variables)) for case, kind, part in lines[:_LINES_SHOWN]
        ]
        start = 1 if only else 0
        summary.tables.append(Table("shown", columns[start:], [row[start:] for row in rows]))
        if len(lines) > len(rows):
            summary.notes.append(f"Only the first {len(rows)} conditions are shown.")
        return summary

    def __repr__(self) -> str:
        clauses = sum(len(case.unsafe) for case in self.cases)
        trends = sum(len(case.trends) for case in self.cases)
        return f"Property(cases: {len(self.cases):,}, clauses: {clauses:,}, trends: {trends:,})"


def _domains(given: Any, net: Network | None = None) -> list[Domain]:
    """A domain, a list of them, or one input."""
    if isinstance(given, Domain):
        domains = [given]
    elif isinstance(given, list | tuple) and all(isinstance(one, Domain) for one in given):
        domains = list(given)
    elif isinstance(given, Sequence | float | int) or hasattr(given, "shape"):
        domains = [Point(in_input_order(given, net.input_names) if net else given)]
    else:
        domains = []
    if not domains:
        remedy = "Give a Box, Polytope, Segment or Slice, a list of them, or one input."
        raise DomainError(f"{given!r:.40} is no domain.", remedy=remedy)
    if net is not None:
        for domain in domains:
            check_domain(net, domain, may_be_unbounded=True)
    return domains


def _scope_of(cases: tuple[Case, ...]) -> str:
    if not cases:
        return "its empty box"
    kinds = {type(case.domain).__name__.lower() for case in cases}
    if len(cases) == 1:
        return "the whole space" if kinds == {"everywhere"} else f"its {kinds.pop()}"
    return f"its {len(cases):,} {'boxes' if kinds <= {'box', 'point'} else 'domains'}"


def _output_counts(cases: Iterable[Case]) -> set[int]:
    return {clause.matrix.shape[1] for case in cases for clause in case.unsafe}


def _check_sizes_agree(cases: tuple[Case, ...]) -> None:
    input_counts = {case.domain.origin.size for case in cases}
    for what, counts in (("inputs", input_counts), ("outputs", _output_counts(cases))):
        if len(counts) > 1:
            raise DomainError(
                f"One part of the property has {min(counts)} {what}, and another {max(counts)}.",
                remedy="State all parts for the same network.",
            )
