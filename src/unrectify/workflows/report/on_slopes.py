"""The report's sections on how fast the outputs can change."""

import math
from dataclasses import replace

from unrectify.graph.scores import scores_of
from unrectify.graph.structure import levels
from unrectify.level_stability.conditions import stability
from unrectify.lipschitz_bounds.bracket import Bracket
from unrectify.lipschitz_bounds.groups.composites import GroupActivation
from unrectify.lipschitz_bounds.groups.grouping import grouped
from unrectify.lipschitz_bounds.schedule import lipschitz
from unrectify.support.budget import Budget
from unrectify.support.summary import Status
from unrectify.views.page.content import Measure, Section
from unrectify.views.wording import brief
from unrectify.workflows.report.draft import ReportDraft, more_time_could

_GAIN_SAMPLES = 500
_LOOSE = 100  # A bound this many times the steepest slope found gets a word of doubt.
_SLOPE = (
    "The steepest slope is the Lipschitz constant: the largest distance between the outputs of two "
    "inputs, divided by the distance between those inputs. Both distances are Euclidean (ℓ2)."
)


def global_section(draft: ReportDraft, section: Section, budget: Budget) -> None:
    bracket = lipschitz(draft.net, seconds=budget)
    draft.global_bound = min(draft.global_bound, bracket.upper)
    _tell_bracket(draft, section, bracket, "over all inputs")


def local_section(draft: ReportDraft, section: Section, budget: Budget) -> None:
    bracket = lipschitz(draft.net, draft.domain, seconds=budget)
    if bracket.lower <= draft.global_bound < bracket.upper:  # A short search can end above it.
        bracket = replace(bracket, upper=draft.global_bound, method="the global bound")
    _tell_bracket(draft, section, bracket, f"on {draft.where}")


def _tell_bracket(draft: ReportDraft, section: Section, bracket: Bracket, where: str) -> None:
    section.method, section.summary = _SLOPE, bracket.summary()
    on_witness = (note for note in section.summary.notes if "`witness`" in note)
    section.json_only = ("paper", "witness_from", "witness_to", *on_witness)
    if scores_of(draft.net) is not draft.net:
        section.summary.notes.append("These figures include the output activation.")
    lower, upper = brief(bracket.lower, -1), brief(bracket.upper, +1)
    seconds = bracket.seconds_needed
    opening = f"{where[0].upper()}{where[1:]},"
    limit = f"{opening} the output moves at most {upper} times as far as the input"
    if bracket.exact:
        draft.say(section, f"{limit}, and somewhere it does so.", Status.EXACT)
        return
    if bracket.upper < math.inf:
        draft.say(section, f"{limit}.", Status.PROVEN)
        if bracket.may_improve:
            gain = f"lower the limit of {upper} on the slope {where}, though never below {lower}"
            needs = f" Its next method needs about {seconds:g} s." if seconds else ""
            section.more = more_time_could(gain, "lipschitz", "lipschitz") + needs
    else:
        cause = f", because of the node {bracket.obstacle!r}" if bracket.obstacle else ""
        text = f"{opening} no limit is proven on how fast the output changes{cause}."
        draft.say(section, text, None)
    is_far = _LOOSE * bracket.lower < bracket.upper < math.inf
    doubt = ", so that limit may be far too cautious" if is_far else ""
    draft.say(section, f"The steepest slope that was found is {lower}{doubt}.", Status.SAMPLED)


def stability_section(draft: ReportDraft, section: Section) -> None:
    net, rows = draft.net, None
    if draft.rows is not None:
        rows = draft.samples[draft.choose(draft.affordable("gains", _GAIN_SAMPLES))]
        rows = rows if (rows != rows[0]).any() else None
    result = stability(net, rows, draft.budget("stability"))
    section.method = (
        "This shows where in the network a change of the input can grow. A level is one step of "
        "depth in the graph above. Most trained networks amplify at most levels, and that is no "
        "fault: the slope of the whole network is what counts."
    )
    section.summary = result.summary()
    section.json_only = ("uniform", "stable_from", "frobenius_stable_from", "weights")
    if draft.domain:
        section.summary.notes.append("These bounds are global: they do not use the domain.")
    if rows is not None:
        section.summary.notes.append(f"Gains are over the pairs of {len(rows):,} samples.")
    restated = grouped(net)  # Its levels are those of the result.
    if levels(restated)[-1] != levels(net)[-1]:
        note = "A group activation, or a mere rearrangement, takes fewer levels than in the graph."
        section.summary.notes.append(note)
    own = {node.name: node.op for node in net.nodes}
    by_name = {
        node.name: result.levels[n - 1]
        for node, n in zip(restated.nodes, levels(restated))
        if n and (own.get(node.name) is node.op or isinstance(node.op, GroupActivation))
    }
    labels = {
        "per_arc": "Quick bound on the slope up to this level",
        "spectral_sum": "Amplification by this level's weights",
    }
    for key, label in labels.items():
        values = {name: getattr(level, key) for name, level in by_name.items()}
        draft.measures.append(Measure(label, Status.PROVEN, values))
