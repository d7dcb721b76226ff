"""The report's other sections. Each fills its own, and says what it found."""

import math

import numpy as np

from unrectify.bounds.lipschitz import lipschitz
from unrectify.bounds.stability import stability
from unrectify.empirical.audit import audit
from unrectify.empirical.census import census
from unrectify.formats.runtime_check import check_against_runtime
from unrectify.graph.labels import as_classes
from unrectify.graph.patterns import switching_nodes
from unrectify.graph.structure import is_piecewise_linear, levels, scores_of
from unrectify.support.errors import DataError
from unrectify.support.summary import Status
from unrectify.views.report_page import Measure, Section
from unrectify.views.wording import counted, show
from unrectify.workflows.inspection import Inspection, violations_of
from unrectify.workflows.report_draft import ReportDraft

_CENSUS_VALUES = 1 << 26
_GAIN_SAMPLES = 500


def check_section(draft: ReportDraft, section: Section) -> None:
    check = check_against_runtime(draft.net, seed=draft.seed, inputs=min(8, draft.affordable(0.02)))
    section.summary = check.summary()
    verb = "agrees with" if check.agrees else "does NOT agree with"
    text = f"As loaded, it {verb} onnxruntime: the largest difference is {check.difference:.2g}."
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


def _classes(draft: ReportDraft) -> tuple[np.ndarray | None, list[str]]:
    if draft.labels is None:
        return None, []
    try:
        return as_classes(draft.labels, draft.net.output_size)
    except DataError as error:
        return None, [f"The labels were left out. {error}"]


def census_section(draft: ReportDraft, section: Section) -> None:
    chosen = draft.choose(min(draft.affordable(0.1), _CENSUS_VALUES // draft.net.input_size))
    (classes, notes), count = _classes(draft), len(chosen)
    result = census(draft.net, draft.samples[chosen], None if classes is None else classes[chosen])
    if count < len(draft.samples):
        notes.append(f"To save time, {count:,} of {len(draft.samples):,} samples were drawn.")
    section.summary, section.figures = result.summary(), [result.plot()]
    section.summary.notes += notes
    if result.accuracy is not None:
        is_poor = result.accuracy < 1.3 / max(2, draft.net.output_size)
        hint = " That is near chance: check the preprocessing." if is_poor else ""
        text = f"It classifies {result.accuracy:.2%} of {count:,} samples correctly.{hint}"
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
    bracket = lipschitz(draft.net, seconds=0.25 * draft.seconds)
    section.summary, upper = bracket.summary(), show(bracket.upper, +1)
    if scores_of(draft.net) is not draft.net:
        section.summary.notes.append("This is of the outputs themselves, after any final softmax.")
    if bracket.exact:
        draft.say(section, f"Its ℓ2 Lipschitz constant is {upper}.", Status.EXACT)
        return
    seen = f"Between two inputs that were found, it moves {show(bracket.lower, -1)} times as far."
    if bracket.upper < math.inf:
        text = f"The output moves at most {upper} times as far as the input, in ℓ2."
        draft.say(section, text, Status.PROVEN)
    else:
        seen = (
            "No limit to how far the output moves with the input is proven, because of "
            f"{bracket.obstacle!r}. {seen}"
        )
    draft.say(section, seen, Status.SAMPLED)


def stability_section(draft: ReportDraft, section: Section) -> None:
    net, rows = draft.net, None
    if draft.rows is not None:
        rows = draft.samples[draft.choose(min(_GAIN_SAMPLES, draft.affordable(0.003)))]
        rows = rows if (rows != rows[0]).any() else None
    result = stability(net, rows, 0.12 * draft.seconds)
    section.summary = result.summary()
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
    for label, key in (("Lipschitz bound of the level", "per_arc"), ("Level sum", "spectral_sum")):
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
