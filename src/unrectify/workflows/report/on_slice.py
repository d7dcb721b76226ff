"""The report's slice: exact if it fits the page, and otherwise sampled with an exact inset."""

import numpy as np

from unrectify.domains.domain import Box
from unrectify.empirical.census.counting import census
from unrectify.graph.scores import linear_part, scores_of
from unrectify.propagation.patterns import switching_nodes
from unrectify.regions.partition import Partition
from unrectify.regions.partitioning import partition_in_time
from unrectify.shapes.sampling.schedule import sample_view
from unrectify.support import errors
from unrectify.support.budget import Budget
from unrectify.support.summary import Status
from unrectify.views.marks import marks_of
from unrectify.views.page.content import Measure, Section
from unrectify.views.page.slice_data import Content, exact_content, sampled_content
from unrectify.views.page.slice_frame import Frame
from unrectify.views.page.slice_picture import Scene
from unrectify.views.page.slice_wording import what_it_shows
from unrectify.views.wording import counted, is_by_side
from unrectify.workflows.report.draft import ReportDraft, more_time_could
from unrectify.workflows.report.slice_subject import Subject, subject_of

_REGIONS = 20_000  # Keeps the page under 10 MB, and quick to draw.
_FEWEST_REGIONS = 200
_EXACT_SHARE = 0.4  # Of the slice's budget. If the regions take longer, samples get the rest.
_RESOLUTIONS = {1: 4096, 2: 512}  # By dimension.
_STAGES = 32
_METHOD = (
    "A network of ReLUs and the like divides its inputs into linear regions. Within one, each "
    "output is a linear function of the inputs plus a constant, so it bends only at their edges."
)


def slice_section(draft: ReportDraft, section: Section) -> None:
    budget = draft.budget("slice")
    subject = subject_of(draft)
    most = max(_FEWEST_REGIONS, draft.affordable("regions drawn", _REGIONS))
    try:
        linear, note = linear_part(draft.net)
        regions = partition_in_time(linear, subject.domain, budget.share(_EXACT_SHARE), most)
    except errors.LimitError:
        why = f"It has more linear regions than time allows, or than the {most:,} that are drawn."
    except (errors.NotPiecewiseLinearError, errors.PrecisionError) as error:
        why = error.cause
    else:
        _exact(draft, section, regions, subject, note)
        return
    _sampled(draft, section, subject, why, budget, most)


def _scene(draft: ReportDraft, subject: Subject, *contents: Content) -> Scene:
    """Targets are of the network's own outputs, so a graph of other values leaves them out."""
    scene = Scene(contents, counterexample=draft.counterexample, polytope=subject.polytope)
    if draft.rows is not None:
        truth = draft.labels if draft.targets is None else draft.targets
        scene.marks = marks_of(
            draft.net, subject.domain, draft.rows, truth, subject.spanning, layout=draft.layout
        )
        is_comparable = draft.net.output_size == 1 and scores_of(draft.net) is draft.net
        if draft.targets is not None and is_comparable and subject.domain.dimension == 1:
            scene.targets = draft.targets[scene.marks.numbers, 0]
    return scene


def _exact(
    draft: ReportDraft, section: Section, regions: Partition, subject: Subject, note: str | None
) -> None:
    frame = Frame(draft.net, subject.domain)
    content = exact_content(regions, frame, _stages(draft, regions, "Regions on the slice"))
    section.summary, section.method = regions.summary(), _METHOD
    section.summary.notes += [note] if note else []
    scene = _scene(draft, subject, content)
    count = counted(len(regions), "linear region")
    section.slices.append(scene.picture(frame, content, f"{count} on {subject.where}"))
    _tell(draft, section, subject, content)
    maps = counted(regions.distinct_maps, "distinct function")
    repeats = f", with {maps} among them" * (regions.distinct_maps < len(regions))
    draft.say(section, f"It has {count} there{repeats}.", Status.EXACT)


def _sampled(
    draft: ReportDraft,
    section: Section,
    subject: Subject,
    why: str,
    budget: Budget,
    most: int,
) -> None:
    """``why`` says what prevents an exact picture, and ``most`` limits the inset's regions."""
    if len((given := subject.domain).first_cell.cuts):
        box = Box(given.low, given.high)
        subject = Subject(box, f"a box around {subject.where}", subject.spanning, given)
    domain = subject.domain
    resolution = _RESOLUTIONS[domain.dimension]
    view = sample_view(draft.net, domain, resolution=resolution, seconds=budget, inset_regions=most)
    if view.inset and view.inset_scale == 1:  # The second try found all regions after all.
        _exact(draft, section, view.inset, subject, linear_part(draft.net)[1])
        return
    section.summary, content = view.summary(), sampled_content(view)
    insets, frame = [], Frame(draft.net, domain, view.inset_scale or 1)
    if view.inset:
        stages = _stages(draft, view.inset, "Regions in the slice's inset only")
        insets.append(exact_content(view.inset, frame, stages))
    scene, title = _scene(draft, subject, content, *insets), f"The network on {subject.where}"
    section.slices.append(scene.picture(Frame(draft.net, domain), content, title, view.inset_scale))
    _tell(draft, section, subject, content)
    draft.say(section, f"The picture rests on {view.fineness}. {why}", Status.SAMPLED)
    if view.boundary is not None:
        draft.say(section, "The decision boundary in it is complete and exact.", Status.EXACT)
    elif budget.is_spent and view.spacing[1] < resolution / 2:
        section.more = more_time_could("sharpen the slice", "sample_view", "regions --sampled")
    if view.inset:
        section.method, count = _METHOD, counted(len(view.inset), "linear region")
        centre = f"the middle of the picture, {100 * frame.scale:.2g}% as wide"
        section.slices.append(scene.picture(frame, insets[0], f"The inset: {count} in {centre}"))
        draft.say(section, f"The inset shows {centre}. It alone has {count}.", Status.EXACT)


def _tell(draft: ReportDraft, section: Section, subject: Subject, content: Content) -> None:
    assert section.summary
    section.summary.add("where", "What is drawn", subject.where)
    section.json_only = ("domain",)
    text, decision = what_it_shows(draft.net, content), content.network.decision
    if decision and decision.assumed and draft.labels is None and not is_by_side(decision):
        text += f", if its decision is {decision.rule_with(content.network.output_names)}"
    extent = ", as far as it is drawn" * subject.where.startswith("the plane")
    draft.say(section, f"On {subject.where}{extent}, {text}.", content.status)


def _stages(draft: ReportDraft, regions: Partition, label: str) -> dict[str, np.ndarray]:
    """For some nodes, the coarser region that each region lies in, by a census of their centres.

    The counts at all nodes become a measure with this ``label``.
    """
    nodes = switching_nodes(regions.network)
    if not nodes or len(regions) > draft.affordable("stages", len(regions)):
        return {}
    keyed = census(regions.network, regions.domain.points(regions.centres), diameters=False)
    counts = {row.name: row.regions for row in keyed.rows}
    draft.measures.append(Measure(label, Status.EXACT, counts))
    places = np.unique(np.linspace(0, len(nodes) - 1, _STAGES).round().astype(int))
    return {nodes[place].name: keyed.region_ids(nodes[place].index) for place in places}
