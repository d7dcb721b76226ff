"""The report's sections on a domain: its property, the outputs' ranges, and a surface in 3-D."""

from collections.abc import Callable
from functools import partial

import numpy as np

from unrectify.domains.domain import Box, Domain
from unrectify.domains.properties import Clause, Property
from unrectify.domains.variables import Variables
from unrectify.graph.arrays import finite_rows
from unrectify.shapes.boundary import Boundary
from unrectify.shapes.level_sets import decision_boundary, level_set
from unrectify.support.budget import Budget, BudgetSpentError, Portions
from unrectify.support.spelling import either, option
from unrectify.support.summary import Field, Status, Table
from unrectify.verification.ranges import output_range
from unrectify.verification.verdicts import Verdict
from unrectify.views.page.content import Picture, Section
from unrectify.views.wording import brief, counted
from unrectify.workflows.default_domain import box_around
from unrectify.workflows.property_answer import answer
from unrectify.workflows.report.draft import SHARES, ReportDraft, more_time_could

_VERDICTS = {
    True: ("The property holds on all of {}.", Status.EXACT),
    False: ("The property is violated on {}.", Status.EXACT),
    None: ("The property is undecided on {}: it is neither proven nor refuted.", None),
}
_SPOKEN_VALUES = 8  # A sentence lists no more inputs or outputs than these.
_LONGEST_DEMAND = 160  # Letters.
_LISTED_AXES = 64
_RANGED_OUTPUTS, _SPOKEN_RANGES = 10, 3
_LEVEL_PROBES = 4096


def property_section(draft: ReportDraft, section: Section) -> None:
    """The other sections share the time that this one leaves."""
    from unrectify.views.counterexample_plot import draw_counterexample

    assert draft.prop
    whole, part = draft.portions.take(1), draft.budget("property")
    verdict, section.summary = answer(draft.net, draft.prop, part)
    draft.portions = Portions(
        draft.portions.take(1 - SHARES["property"]) if part.is_spent else whole
    )
    draft.holds = verdict.holds
    section.method = "The property holds if no input of its domain meets an unsafe condition."
    prop = draft.prop.in_terms_of(draft.net)
    section.summary.tables += prop.summary().tables
    text, status = _VERDICTS[verdict.holds]
    text = text.format(draft.prop.scope) + _demand(prop)
    draft.say(section, text, status, is_warning=not verdict.holds)
    if verdict.timed_out:
        section.more = more_time_could("decide the property", "verify", "verify")
    _adopt_domain(draft, verdict)
    if verdict.counterexample is not None:
        draft.counterexample = np.atleast_2d(verdict.counterexample)[0]
        draft.say(section, _counterexample_words(verdict), Status.EXACT)
        caption = "The counterexample: its place in the property's domain, and its outputs."
        picture = Picture(partial(draw_counterexample, verdict), caption, Status.EXACT)
        section.pictures.append(picture)


def _adopt_domain(draft: ReportDraft, verdict: Verdict) -> None:
    """The report looks at the property's domain: of several, the violated one or else the first."""
    domains, number = [case.domain for case in verdict.prop.cases], verdict.violated_case or 0
    if not domains or draft.domain not in (None, domain := domains[number]):
        return
    if domain.is_bounded and domain.dimension:
        kind = type(domain).__name__.lower()
        which = f" {number} (of {len(domains):,}, counted from 0)" if len(domains) > 1 else ""
        draft.domain, draft.where = domain, f"the property's {kind}{which}"


def _demand(prop: Property) -> str:
    """A sentence on what the property asks, where that is one short condition."""
    clauses = {clause for case in prop.cases for clause in case.unsafe}
    demands = {f"no input gives {clause.text(prop.variables)}" for clause in clauses}
    demands |= {trend.text(prop.variables) for case in prop.cases for trend in case.trends}
    if len(demands) == 1 and len(demand := demands.pop()) <= _LONGEST_DEMAND:
        return f" It asks that {demand}."
    return ""


def _counterexample_words(verdict: Verdict) -> str:
    net, read = verdict.network, verdict.prop.outputs_read
    points, outputs = np.atleast_2d(verdict.counterexample, verdict.outputs)  # type: ignore

    def values(row: np.ndarray, numbers: list[int], name: Callable[[int], str]) -> str:
        spoken = [f"{name(i)} = {brief(row[i])}" for i in numbers[:_SPOKEN_VALUES]]
        return ", ".join(spoken + ["…"] * (len(numbers) > _SPOKEN_VALUES))

    shown = list(read or range(net.output_size))
    results = [values(row, shown, net.output_name) for row in outputs]
    if len(points) == 2:
        moved = int(np.argmax(points[0] != points[1]))
        return (
            f"As {net.input_name(moved)} alone grows from {brief(points[0, moved])} to "
            f"{brief(points[1, moved])}, {results[0]} becomes {results[1]}."
        )
    inputs = values(points[0], list(range(net.input_size)), net.input_name)
    where = f"At {inputs}," if net.input_size <= _SPOKEN_VALUES else "At the input drawn below,"
    replayed = " onnxruntime confirms the violation." if verdict.replayed else ""
    return f"{where} the network gives {results[0]}{_clause_met(verdict)}.{replayed}"


def _clause_met(verdict: Verdict) -> str:
    """Words for the unsafe clause that the counterexample is deepest in, if there are several."""
    assert verdict.violated_case is not None

    def margin(clause: Clause) -> float:
        of_inputs = 0 if clause.inputs is None else clause.inputs @ verdict.counterexample
        return (clause.matrix @ verdict.outputs + clause.offset + of_inputs).min(initial=np.inf)

    if len(clauses := verdict.prop.cases[verdict.violated_case].unsafe) < 2:
        return ""
    text = max(clauses, key=margin).text(Variables.of(verdict.network))
    return f", which meets the unsafe condition {text}"


def ranges_section(draft: ReportDraft, section: Section, budget: Budget) -> None:
    from unrectify.views.range_plot import draw_ranges

    assert draft.domain
    net, read = draft.net, draft.prop.outputs_read if draft.prop else ()
    outputs = list(dict.fromkeys([*read, *range(net.output_size)]))[:_RANGED_OUTPUTS]
    ranges = output_range(net, draft.domain, outputs=sorted(outputs), seconds=budget)
    section.method = f"These are the lowest and the highest value of each output on {draft.where}."
    section.summary = ranges.summary()
    section.summary.tables += _axis_table(draft, draft.domain)
    if len(outputs) < net.output_size:
        section.summary.notes.append(f"These are {len(outputs)} of {net.output_size:,} outputs.")
    if len(outputs) <= _SPOKEN_RANGES:
        spans = [*zip(map(net.output_name, ranges.outputs), ranges.lower, ranges.upper)]
    else:
        which = "every output" if len(outputs) == net.output_size else "each output listed below"
        spans = [(which, ranges.lower.min(), ranges.upper.max())]
    stays = (
        f"{name} stays between {brief(low, -1)} and {brief(high, +1)}" for name, low, high in spans
    )
    draft.say(section, f"On {draft.where}, {'; '.join(stays)}.", Status.PROVEN)
    if not ranges.exact:
        found = f"from {brief(ranges.lowest.min())} to {brief(ranges.highest.max())}"
        draft.say(section, f"The values that were found run {found}.", Status.SAMPLED)
    if not ranges.exact and budget.is_spent:
        section.more = more_time_could("narrow the ranges", "output_range", "range")
    caption = (
        f"The outputs on {draft.where}. No input there takes an output outside its light bar, and "
        "the dark bar lies between two values that were found."
    )
    section.pictures.append(Picture(partial(draw_ranges, ranges, net), caption, Status.PROVEN))


def _axis_table(draft: ReportDraft, domain: Domain) -> list[Table]:
    if not isinstance(domain, Box) or draft.net.input_size > _LISTED_AXES:
        return []
    columns = [Field("input", "Input"), Field("lower", "From"), Field("upper", "To")]
    names = map(draft.net.input_name, range(draft.net.input_size))
    return [Table("box", columns, [*zip(names, domain.lower.tolist(), domain.upper.tolist())])]


def has_surface(draft: ReportDraft) -> bool:
    return (draft.domain.dimension if draft.domain else draft.net.input_size) == 3


def surface_section(draft: ReportDraft, section: Section) -> None:
    domain, where = (draft.domain, draft.where) if draft.domain else _whole_box(draft)
    try:
        surface, what = _surface(draft, domain)
    except BudgetSpentError:
        command = either("unrectify.level_set or decision_boundary", "`unrectify mesh`")
        section.reason = (
            f"It was not finished in time. Raise {option('seconds')}, or use {command}."
        )
        return
    section.summary, section.json_only = surface.summary(), ("domain", "betti", "euler")
    if not len(surface):
        draft.say(section, f"In {where}, there is no place where {what}.", Status.EXACT)
        return
    closed = "closed " if surface.is_closed else ""
    parts = counted(surface.components, f"{closed}piece")
    draft.say(section, f"In {where}, the surface on which {what} has {parts}.", Status.EXACT)
    caption = f"The surface on which {what}, in {where}."
    section.pictures.append(Picture(surface.plot, caption, Status.EXACT))


def _whole_box(draft: ReportDraft) -> tuple[Domain, str]:
    if draft.rows is None:
        return Box(-np.ones(3), np.ones(3)), "the box [-1, 1]³"
    return box_around(finite_rows(draft.rows[:])), "a box around the samples"


def _surface(draft: ReportDraft, domain: Domain) -> tuple[Boundary, str]:
    """The decision boundary or, without classes, a level set that the domain is known to hold."""
    net, budget = draft.net, draft.budget("surface")
    if net.decision:
        return decision_boundary(net, domain, seconds=budget), "the class changes"
    unit = np.random.default_rng(draft.seed).uniform(-1, 1, (_LEVEL_PROBES, 3))
    values = net(domain.moved_inside(domain.inputs_at(unit)))[:, 0]
    crosses_zero = values.min() < 0 < values.max()
    level = 0.0 if crosses_zero else float(np.median(values))
    surface = level_set(net, domain, level=level, seconds=budget)
    why = "" if crosses_zero else " (about its median there)"
    return surface, f"{net.output_name(0)} crosses {brief(level)}{why}"
