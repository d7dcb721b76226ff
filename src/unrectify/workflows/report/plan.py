"""The report's sections, the order in which they run, and how they share the time."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from unrectify.support.budget import Budget
from unrectify.support.errors import UnrectifyError
from unrectify.views.page.content import Section, Statement
from unrectify.workflows.report import on_domain, on_network, on_samples, on_slopes
from unrectify.workflows.report.draft import ReportDraft
from unrectify.workflows.report.on_slice import slice_section

Progress = Callable[[str], None] | None

_LEAST_SHARE = 0.03  # Of the whole, for each unit of a search's weight, however late it starts.
_WORTH_REPEATING = 2  # A search starts afresh only with this many times its first budget.


class Step(NamedTuple):
    """``fill`` writes the section. Its first ``findings`` statements help to open the report.

    A step with a ``weight`` is a search, which can use any amount of time and is given a budget.
    """

    key: str
    title: str
    fill: Callable[..., None]
    findings: int = 0
    applies: Callable[[ReportDraft], object] = lambda _: True
    weight: float = 0


_GLOBAL_SLOPE = Step("lipschitz", "Slope over all inputs", on_slopes.global_section)
# In the order of the page.
STEPS = (
    Step("property", "The property", on_domain.property_section, 2, lambda d: d.prop),
    Step("fit", "Fit to the samples", on_samples.fit_section, 1, on_samples.has_labels),
    Step(
        "robustness",
        "Robustness",
        on_samples.robustness_section,
        2,
        on_samples.has_true_classes,
        weight=2,
    ),
    Step("audit", "Between the samples", on_samples.audit_section, 1),
    Step("ranges", "Output ranges", on_domain.ranges_section, 2, lambda d: d.domain, weight=2),
    Step(
        "local_lipschitz",
        "Slope on the domain",
        on_slopes.local_section,
        2,
        lambda d: d.domain,
        weight=3,
    ),
    _GLOBAL_SLOPE._replace(findings=2, applies=lambda d: not d.domain, weight=4),
    _GLOBAL_SLOPE._replace(applies=lambda d: d.domain, weight=1),
    Step("surface", "Surface", on_domain.surface_section, 1, on_domain.has_surface),
    Step("slice", "Slice", slice_section, 1),
    Step("census", "Samples and regions", on_samples.census_section),
    Step("network", "Network", on_network.network_section),
    Step("check", "Check against onnxruntime", on_network.check_section),
    Step("stability", "Amplification by level", on_slopes.stability_section),
)
# The local bound may use the global one, and the last search gains what the others leave.
_SEARCH_ORDER = ("ranges", "robustness", "lipschitz", "local_lipschitz")


def filled_sections(draft: ReportDraft, progress: Progress) -> dict[Step, Section]:
    """Steps with a fixed share run first. The searches divide all that those leave.

    A search that finishes early leaves its time to the later ones. Where much is left after the
    last, the searches that were cut short run again with it.
    """

    def run(step: Step, *budget: Budget) -> Section:
        section = Section(step.key, step.title)
        if progress:
            progress(step.title)
        try:
            step.fill(draft, section, *budget)
        except UnrectifyError as error:
            section.reason = str(error)
        return section

    # The property runs first and may choose the domain, on which it depends what else applies.
    sections = {step: run(step) for step in STEPS if not step.weight and step.applies(draft)}
    searches = [step for step in STEPS if step.weight and step.applies(draft)]
    searches.sort(key=lambda step: _SEARCH_ORDER.index(step.key))
    given: dict[Step, float] = {}
    for place, step in enumerate(searches):
        least = draft.portions.take(_LEAST_SHARE * step.weight)
        budget = max(_share(draft, searches[place:]), least, key=_size)
        given[step] = _size(budget)
        sections[step] = run(step, budget)
    cut_short = [step for step in searches if sections[step].more]
    for place, step in enumerate(cut_short):
        if _size(budget := _share(draft, cut_short[place:])) > _WORTH_REPEATING * given[step]:
            sections[step] = run(step, budget)
    return {step: sections[step] for step in STEPS if step in sections}


def _share(draft: ReportDraft, waiting: Sequence[Step]) -> Budget:
    """The part of what is left that falls to the first of the ``waiting`` searches."""
    return draft.portions.budget.share(waiting[0].weight / sum(step.weight for step in waiting))


def _size(budget: Budget) -> float:
    return budget.seconds_left if budget.moment < math.inf else budget.steps_left


def findings_of(sections: dict[Step, Section]) -> list[Statement]:
    """The property's verdict, then the sections that warn, then the others."""

    def rank(item: tuple[Step, Section]) -> tuple[bool, bool]:
        step, section = item
        return step.key != "property", not any(said.is_warning for said in section.statements)

    return [
        statement
        for step, section in sorted(sections.items(), key=rank)
        for place, statement in enumerate(section.statements)
        if place < step.findings or statement.is_warning
    ]


def most_telling(draft: ReportDraft, sections: Sequence[Section]) -> Section | None:
    """The picture of the property or of a warning, or else the one that shows the most."""
    drawn = {section.key: section for section in sections if section.has_picture}
    warned = [key for key in drawn if any(said.is_warning for said in drawn[key].statements)]
    shows_everything = (draft.domain.dimension if draft.domain else draft.net.input_size) <= 2
    order = [
        "property",
        *warned,
        *["slice"] * shows_everything,
        *["ranges"] * (draft.prop is not None),
        *("surface", "robustness", "fit", "slice", "ranges"),
    ]
    return next((drawn[key] for key in order if key in drawn), None)
