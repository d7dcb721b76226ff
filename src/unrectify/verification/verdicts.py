"""Deciding a property: each of its cases in turn, until one is violated or all of them hold."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from unrectify.domains.properties import Case, Property, Trend
from unrectify.graph.network import Network
from unrectify.search.driver import Resources
from unrectify.support.budget import Budget
from unrectify.support.errors import DomainError
from unrectify.support.summary import Presentable, Status, Summary
from unrectify.verification.clauses import ClauseSearch, Finding
from unrectify.verification.counterexamples import Runtime
from unrectify.verification.monotonicity import search_trend
from unrectify.verification.screening import screened
from unrectify.verification.searching import in_turns
from unrectify.verification.shares import violating_share
from unrectify.verification.unbounded import UnboundedSearch

_OUT_OF_TIME = "The time ran out before the property was decided. Allow more seconds."


@dataclass(frozen=True, eq=False, repr=False)
class Verdict(Presentable):
    """``holds`` is proven either way, or is None if the property is undecided.

    The ``counterexample`` is an input with its ``outputs``, or for a trend two inputs as rows. It
    lies in ``prop.cases[violated_case]``. ``replayed`` says whether it violates the property in
    onnxruntime too, and is None where there is no file to run.

    ``bound`` is a proven upper bound on the margin, which is the most by which all rows of an
    unsafe clause are met. It must fall below 0 for the property to hold.
    """

    network: Network
    prop: Property
    holds: bool | None
    counterexample: np.ndarray | None = None
    outputs: np.ndarray | None = None
    replayed: bool | None = None
    bound: float = math.inf
    timed_out: bool = False
    notes: tuple[str, ...] = ()
    violated_case: int | None = None

    @functools.cached_property
    def share(self) -> float | None:
        """The part of the inputs that violates the property, from all the regions.

        It is 0 where the outputs only touch the unsafe set, which is a violation too. It is None if
        the property is undecided, or if its domain has no exact regions within the default limits.
        """
        if self.holds is False:
            return violating_share(self.network, self.prop.cases)
        return 0.0 if self.holds else None

    def summary(self) -> Summary:
        scope = self.prop.scope
        summary = Summary("Property", notes=list(self.notes), details={"scope": scope})
        if self.holds is None:
            summary.add("holds", f"Holds on {scope}", "undecided")
            summary.details["holds"] = None
        else:
            summary.add("holds", f"Holds on {scope}", self.holds, Status.EXACT)
        if self.holds is False:
            exactly = functools.partial(summary.add, status=Status.EXACT, every_digit=True)
            points, outputs = np.atleast_2d(self.counterexample, self.outputs)  # type: ignore
            inputs, titles = self.network.input_names, self.network.output_titles
            summary.name(inputs, titles)
            exactly("counterexample", "Counterexample", points[0], names=inputs)
            exactly("counterexample_outputs", "Its outputs", outputs[0], names=titles)
            if len(points) > 1:
                exactly("second_input", "With the larger input", points[1], names=inputs)
                exactly("second_outputs", "Its outputs", outputs[1], names=titles)
            if self.replayed is not None:
                summary.add("replayed", "Violates it in onnxruntime", self.replayed, Status.EXACT)
        elif self.holds is None:
            label = "Margin towards the unsafe side, at most"
            summary.add("bound", label, self.bound, Status.PROVEN, side=1)
        return summary

    def __repr__(self) -> str:
        return f"Verdict(holds={self.holds})"


def check_decidable(net: Network, prop: Any) -> None:
    if not isinstance(prop, Property):
        remedy = "Read one with load_property, or build a Property."
        raise DomainError(f"A {type(prop).__name__} is no property.", remedy=remedy)
    prop.check_fits(net)
    if prop.cases and not any(case.unsafe or case.trends for case in prop.cases):
        raise DomainError("The property has no condition on the outputs. Add one, or use its box.")


@dataclass
class _TrendSearch:
    net: Network
    case: Case
    trend: Trend
    resources: Resources
    runtime: Runtime
    finding: Finding = field(default_factory=Finding)

    def advance(self, budget: Budget) -> bool:
        found = search_trend(self.net, self.case.domain, self.trend, budget, self.resources)
        timed_out = found.holds is None and budget.is_spent
        bound, replayed = min(found.bound, self.finding.bound), self._replays(found.pair)
        self.finding = Finding(found.holds, found.pair, bound, replayed, timed_out, found.notes)
        return not timed_out

    def outputs_at(self, pair: np.ndarray) -> np.ndarray:
        return self.net(pair)

    def _replays(self, pair: np.ndarray | None) -> bool | None:
        if pair is None:
            return None
        first, second = map(self.runtime, pair)
        if first is None or second is None:
            return None
        return bool(self.trend.sign * (second - first)[self.trend.output] < 0)


def decide(
    net: Network, prop: Property, budget: Budget, resources: Resources, runtime: Runtime
) -> Verdict:
    findings: list[Finding] = []

    def searches() -> Iterator[ClauseSearch | _TrendSearch]:
        for case, bound in screened(net, prop.cases, budget):
            if bound < 0:
                findings.append(Finding(True, bound=bound))
            elif case.unsafe:
                kind = ClauseSearch if case.domain.is_bounded else UnboundedSearch
                yield kind(net, case, resources, runtime)
            yield from (_TrendSearch(net, case, own, resources, runtime) for own in case.trends)

    count = sum(bool(case.unsafe) + len(case.trends) for case in prop.cases)
    for search in in_turns(searches(), count, budget):
        if (found := search.finding).counterexample is not None:
            point, notes = found.counterexample, (*found.notes, *prop.notes)
            outputs = search.outputs_at(point)
            case = search.case if isinstance(search, _TrendSearch) else search.judge.case
            verdict = Verdict(net, prop, False, point, outputs, found.replayed, notes=notes)
            return replace(verdict, violated_case=prop.cases.index(case))
        findings.append(found)
    findings += [Finding(timed_out=True)] * (count - len(findings))
    reasons = dict.fromkeys(note for found in findings for note in found.notes)
    if timed_out := any(found.timed_out for found in findings):
        reasons[_OUT_OF_TIME] = None
    holds = all(found.holds for found in findings) or None
    bound = max((found.bound for found in findings), default=-math.inf)
    return Verdict(
        net, prop, holds, bound=bound, timed_out=timed_out, notes=(*reasons, *prop.notes)
    )
