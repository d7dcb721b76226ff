"""The report's other sections. Each fills its own, and says what it found."""

import math
import time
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
from unrectify.regions.partitioning import compile_kernels
from unrectify.support.errors import DataError
from unrectify.support.summary import Status
from unrectify.views.report_page import Measure, Section
from unrectify.views.wording import counted, show
from unrectify.workflows.inspection import Inspection, violations_of
from unrectify.workflows.property_answer import answer
from unrectify.workflows.report_draft import ReportDraft

_CENSUS_VALUES = 1 << 26
_GAIN_SAMPLES = 500
_CHECKED_SAMPLES, _CHECKED_RANDOM_INPUTS = 256, 8
_PROPERTY_SHARE = 0.6


def property_section(draft: ReportDraft, section: Section) -> None:
    """The other sections share the time that this one leaves."""
    assert draft.prop
    compile_kernels()
    start, allowed = time.monotonic(), _PROPERTY_SHARE * draft.seconds
    result = answer(draft.net, draft.prop, seed=draft.seed, seconds=allowed)
    draft.seconds -= min(allowed, time.monotonic() - start)
    draft.holds, section.summary, scope = result.holds, result.summary, draft.prop.scope
    if result.holds is None:
        text = f"The property is undecided on {scope}: it is neither proven nor refuted."
        draft.say(section, text, None, is_warning=True)
    elif result.holds:
        draft.say(section, f"The property holds on {scope}.", Status.EXACT)
    else:
        draft.say(section, f"The property is violated on {scope}.", Status.EXACT, is_warning=True)


def check_section(draft: ReportDraft, section: Section) -> None:
    most = _CHECKED_RANDOM_INPUTS if draft.rows is None else _CHECKED_SAMPLES
    count = min(most, draft.affordable(0.02))
    check = check_against_runtime(draft.net, inputs=count, seed=draft.seed, samples=draft.rows)
    section.summary = check.summary()
    inputs = counted(check.inputs, "sample" if check.on_samples else "random input")
    text = (
        f"As loaded, it agrees with onnxruntime on {inputs}: the largest difference is "
        f"{check.difference:.2g}."
        if check.agrees
        else f"As loaded, it does NOT agree with onnxruntime on {inputs}, from the node "
        f"{check.mismatch!r} on."
    )
    draft.say(section, text, Status.SAMPLED, not check.agrees)


def network_section(draft: ReportDraft, section: Section) -> None:
    net = draft.net
    section.summary = Inspection(net, violations_of(net), None, ()).summary()
    kind = "is piecewise linear" if is_piecewise_linear(net) else "has smooth parts"
    units = sum(node.size for node in switching_nodes(net))
    text = (
        f"It maps {counted(net.input_size, 'input')} to {counted(net.output_size, 'output')} in "
        f"{counted(levels(net)[-1], 'level')}, {kind}, and has {units:,} units that switch."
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
    chosen = draft.choose(min(draft.affordable(0.1), _CENSUS_VALUES // draft.net.input_size))
    (labels, notes), count = _usable_labels(draft), len(chosen)
    result = census(draft.net, draft.samples[chosen], None if labels is None else labels[chosen])
    if count < len(draft.samples):
        notes.append(f"To save time, {count:,} of {len(draft.samples):,} samples were drawn.")
    section.summary, section.figures = result.summary(), [result.plot()]
    section.summary.notes = list(dict.fromkeys([*section.summary.notes, *notes]))
    if result.accuracy is not None and draft.net.decision:
        is_poor = result.accuracy < 1.3 / draft.net.decision.count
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
    bracket = lipschitz(draft.net, seconds=(0.125 if draft.domain else 0.25) * draft.seconds)
    draft.global_bound = bracket.upper
    _tell_bracket(draft, section, bracket, "Globally, over all inputs")


def local_lipschitz_section(draft: ReportDraft, section: Section) -> None:
    bracket = lipschitz(draft.net, draft.domain, seconds=0.125 * draft.seconds)
    if bracket.lower <= draft.global_bound < bracket.upper:  # A short search can end above it.
        bracket = replace(bracket, upper=draft.global_bound, method="the global bound")
    _tell_bracket(draft, section, bracket, "Within the domain")


def _tell_bracket(draft: ReportDraft, section: Section, bracket: Bracket, where: str) -> None:
    section.summary, upper = bracket.summary(), show(bracket.upper, +1)
    if scores_of(draft.net) is not draft.net:
        section.summary.notes.append("This is of the outputs themselves, after any final softmax.")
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
            f"{where}, no limit to how far the output moves with the input is proven, because of "
            f"{bracket.obstacle!r}. {seen.capitalize()}"
        )
    draft.say(section, seen, Status.SAMPLED)


def stability_section(draft: ReportDraft, section: Section) -> None:
    net, rows = draft.net, None
    if draft.rows is not None:
        rows = draft.samples[draft.choose(min(_GAIN_SAMPLES, draft.affordable(0.003)))]
        rows = rows if (rows != rows[0]).any() else None
    result = stability(net, rows, 0.12 * draft.seconds)
    section.summary = result.summary()
    if draft.domain:
        section.summary.notes.append("These bounds are global: they do not use the domain.")
    if rows is not None:
        section.summary.notes.append(f"Gains are over the pairs of {len(rows):,} samples.")
    met = f"{sum(level.holds for level in result.levels)} of {len(result.levels)} levels"
    onwards = f", and at all from level {result.stable_from} on" if result.stable_from else ""
    draft.say(
        section, f"A sufficient condition for stability holds at {met}{onwards}.", Status.PROVEN
    )
    by_name = {
        n.name: result.levels[level - 1] for n, level in zip(net.nodes, levels(net)) if level
    }
    labels = {"per_arc": "Global Lipschitz bound of the level", "spectral_sum": "Level sum"}
    for key, label in labels.items():
        values = {name: getattr(level, key) for name, level in by_name.items()}
        draft.measures.append(Measure(label, Status.PROVEN, values))


def audit_section(draft: ReportDraft, section: Section) -> None:
    seconds = 0.25 * draft.seconds
    result = audit(draft.net, draft.samples, draft.labels, seconds=seconds, seed=draft.seed)
    section.summary, section.figures = result.summary(), [result.plot()]
    extent = (
        f"score {result.score:.3g}, on {result.covered:,} of {result.samples:,} distinct samples"
    )
    draft.say(section, f"{result.verdict} ({extent}).", Status.SAMPLED, result.flagged)
