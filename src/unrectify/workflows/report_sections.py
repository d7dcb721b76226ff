"""The report's sections, apart from the slice. Each function fills one, and adds its findings."""

import math
from dataclasses import replace

import numpy as np

from unrectify.empirical.audit.auditing import audit
from unrectify.empirical.census.counting import census
from unrectify.formats.runtime_check import check_against_runtime
from unrectify.graph.decisions.labels import true_classes
from unrectify.graph.scores import scores_of
from unrectify.graph.structure import is_piecewise_linear, levels
from unrectify.level_stability.conditions import stability
from unrectify.lipschitz_bounds.bracket import Bracket
from unrectify.lipschitz_bounds.schedule import lipschitz
from unrectify.propagation.patterns import switching_nodes
from unrectify.support.budget import Portions
from unrectify.support.errors import DataError
from unrectify.support.sizes import STORED_VALUES, batch_length
from unrectify.support.summary import Status
from unrectify.views.report_content import Measure, Section
from unrectify.views.wording import counted, show
from unrectify.workflows.inspection import Inspection, violations_of
from unrectify.workflows.property_answer import answer
from unrectify.workflows.report_draft import SHARES, ReportDraft

_VERDICTS = {
    True: ("The property holds on {}.", Status.EXACT),
    False: ("The property is violated on {}.", Status.EXACT),
    None: ("The property is undecided on {}: it is neither proven nor refuted.", None),
}
_GAIN_SAMPLES = 500
_CHECKED_SAMPLES, _CHECKED_RANDOM_INPUTS = 256, 8
_NEAR_CHANCE = 1.3  # An accuracy below this many times that of guessing gets a warning.


def property_section(draft: ReportDraft, section: Section) -> None:
    """The other sections share the time that this one leaves."""
    assert draft.prop
    whole, part = draft.portions.take(1), draft.budget("property")
    draft.holds, section.summary = answer(draft.net, draft.prop, part)
    rest = draft.portions.take(1 - SHARES["property"]) if part.is_spent else whole
    draft.portions = Portions(rest)
    text, status = _VERDICTS[draft.holds]
    draft.say(section, text.format(draft.prop.scope), status, is_warning=not draft.holds)


def check_section(draft: ReportDraft, section: Section) -> None:
    most = _CHECKED_RANDOM_INPUTS if draft.rows is None else _CHECKED_SAMPLES
    count = draft.affordable("check", most)
    check = check_against_runtime(draft.net, inputs=count, seed=draft.seed, samples=draft.rows)
    section.summary = check.summary()
    inputs = counted(check.inputs, "sample" if check.on_samples else "random input")
    if check.agrees:
        text = f"agrees with onnxruntime on {inputs}, to within {check.difference:.2g}"
    else:
        text = f"does NOT agree with onnxruntime on {inputs}, from the node {check.mismatch!r} on"
    draft.say(section, f"As loaded, it {text}.", Status.SAMPLED, not check.agrees)


def network_section(draft: ReportDraft, section: Section) -> None:
    net = draft.net
    section.summary = Inspection(net, violations_of(net), None, ()).summary()
    kind = "is piecewise linear" if is_piecewise_linear(net) else "has smooth parts"
    units = sum(node.size for node in switching_nodes(net))
    text = (
        f"It maps {counted(net.input_size, 'input')} to {counted(net.output_size, 'output')} in "
        f"{counted(levels(net)[-1], 'level')}, {kind}, and has {units:,} switches such as ReLUs."
    )
    draft.say(section, text, Status.EXACT)
    if net.decision and not net.decision.assumed:
        draft.say(section, f"Its decision is {net.decision.rule}.", Status.EXACT)


def _usable_labels(draft: ReportDraft) -> tuple[np.ndarray | None, list[str]]:
    """The labels as the decision calls its classes. A few samples may not show every class."""
    try:
        classes, notes = true_classes(draft.net, draft.labels)
    except DataError as error:
        return None, [f"The labels were left out. {error}"]
    names = draft.net.decision.names if draft.net.decision else None
    return np.array(names)[classes] if names and classes is not None else classes, notes


def census_section(draft: ReportDraft, section: Section) -> None:
    most = batch_length(draft.net.input_size, STORED_VALUES)
    chosen = draft.choose(draft.affordable("census", most))
    labels, notes = _usable_labels(draft)
    count = len(chosen)
    result = census(draft.net, draft.samples[chosen], None if labels is None else labels[chosen])
    if count < len(draft.samples):
        notes.append(f"To save time, {count:,} of {len(draft.samples):,} samples were drawn.")
    section.summary, section.plotted = result.summary(), result
    section.summary.notes = list(dict.fromkeys([*section.summary.notes, *notes]))
    if result.accuracy is not None and draft.net.decision:
        is_poor = result.accuracy < _NEAR_CHANCE / draft.net.decision.count
        hint = " That is near chance: check the preprocessing and the decision." if is_poor else ""
        basis = ", if its decision is as assumed" if draft.net.decision.assumed else ""
        text = f"It classifies {result.accuracy:.2%} of {count:,} samples correctly{basis}.{hint}"
        draft.say(section, text, Status.EXACT, is_poor)
    regions = {row.name: row.regions for row in result.rows}
    dead = {row.name: row.dead for row in result.rows if row.dead is not None}
    text = (
        f"The {count:,} samples occupy {result.rows[-1].regions:,} regions, and "
        f"{sum(dead.values()):,} units are dead on all of them."
    )
    draft.say(section, text, Status.EXACT)
    draft.measures.append(Measure("Regions that samples occupy", Status.EXACT, regions))
    draft.measures.append(Measure("Dead units", Status.EXACT, dead))


def lipschitz_section(draft: ReportDraft, section: Section) -> None:
    budget = draft.budget("lipschitz, one of two" if draft.domain else "lipschitz")
    bracket = lipschitz(draft.net, seconds=budget)
    draft.global_bound = bracket.upper
    _tell_bracket(draft, section, bracket, "Globally, over all inputs")


def local_lipschitz_section(draft: ReportDraft, section: Section) -> None:
    bracket = lipschitz(draft.net, draft.domain, seconds=draft.budget("lipschitz, one of two"))
    if bracket.lower <= draft.global_bound < bracket.upper:  # A short search can end above it.
        bracket = replace(bracket, upper=draft.global_bound, method="the global bound")
    _tell_bracket(draft, section, bracket, "Within the domain")


def _tell_bracket(draft: ReportDraft, section: Section, bracket: Bracket, where: str) -> None:
    section.summary, upper = bracket.summary(), show(bracket.upper, +1)
    if scores_of(draft.net) is not draft.net:
        section.summary.notes.append("These figures include the output activation.")
    if bracket.exact:
        draft.say(section, f"{where}, its ℓ2 Lipschitz constant is {upper}.", Status.EXACT)
        return
    seen = f"between two inputs that were found, it moves {show(bracket.lower, -1)} times as far."
    if bracket.upper < math.inf:
        text = f"{where}, the output moves at most {upper} times as far as the input, in ℓ2."
        draft.say(section, text, Status.PROVEN)
        seen = f"{where}, {seen}"
    else:
        seen = (
            f"{where}, the node {bracket.obstacle!r} prevents a proven limit on how far the output "
            f"moves with the input. {seen.capitalize()}"
        )
    draft.say(section, seen, Status.SAMPLED)


def stability_section(draft: ReportDraft, section: Section) -> None:
    net, rows = draft.net, None
    if draft.rows is not None:
        rows = draft.samples[draft.choose(draft.affordable("gains", _GAIN_SAMPLES))]
        rows = rows if (rows != rows[0]).any() else None
    result = stability(net, rows, draft.budget("stability"))
    section.summary = result.summary()
    if draft.domain:
        section.summary.notes.append("These bounds are global: they do not use the domain.")
    if rows is not None:
        section.summary.notes.append(f"Gains are over the pairs of {len(rows):,} samples.")
    met = f"{sum(level.holds for level in result.levels)} of {len(result.levels)} levels"
    onwards = f", and at every level from {result.stable_from} on" if result.stable_from else ""
    text = f"A sufficient condition for stability holds at {met}{onwards}."
    draft.say(section, text, Status.PROVEN)
    by_name = {node.name: result.levels[n - 1] for node, n in zip(net.nodes, levels(net)) if n}
    labels = {"per_arc": "Lipschitz bound of the level", "spectral_sum": "Spectral sum"}
    for key, label in labels.items():
        values = {name: getattr(level, key) for name, level in by_name.items()}
        draft.measures.append(Measure(label, Status.PROVEN, values))


def audit_section(draft: ReportDraft, section: Section) -> None:
    budget = draft.budget("audit")
    result = audit(draft.net, draft.samples, draft.labels, seconds=budget, seed=draft.seed)
    section.summary, section.plotted = result.summary(), result
    extent = f"{result.covered:,} of {result.samples:,} distinct samples"
    text = f"{result.verdict} (score {result.score:.3g}, on {extent})."
    draft.say(section, text, Status.SAMPLED, result.flagged)
