"""The report's slice: exact if it fits the page, and otherwise sampled with an exact inset."""

from functools import partial
from typing import Any

import numpy as np

from unrectify.empirical.census.counting import census
from unrectify.graph.arrays import finite_rows
from unrectify.graph.scores import linear_part
from unrectify.propagation.patterns import switching_nodes
from unrectify.regions.partition import Partition
from unrectify.regions.partitioning import partition_in_time
from unrectify.regions.sampling import sample_view
from unrectify.support import errors
from unrectify.support.spelling import either
from unrectify.support.summary import Status
from unrectify.views.report_content import Measure, Picture, Section
from unrectify.views.slice_data import exact_data, sampled_data
from unrectify.views.wording import counted
from unrectify.workflows.default_domain import default_domain
from unrectify.workflows.report_draft import ReportDraft

_REGIONS = 20_000  # Keeps the page under 10 MB, and quick to draw.
_FEWEST_REGIONS = 200
_STAGES = 32


def slice_section(draft: ReportDraft, section: Section) -> None:
    domain, marks, where = draft.domain, None, "the given domain"
    if domain is None:
        domain, marked, where = default_domain(draft.net, draft.rows, draft.labels, draft.seed)
        marks = finite_rows(draft.samples[marked]) if len(marked) else None
    if domain.dimension > 2:
        tool = either("unrectify.partition", "`unrectify regions`")
        raise errors.DomainError(f"A picture has one or two dimensions. Use {tool} here.")
    most = max(_FEWEST_REGIONS, draft.affordable("regions drawn", _REGIONS))
    regions, note, why = None, None, ""
    try:
        linear, note = linear_part(draft.net)
        regions = partition_in_time(linear, domain, draft.budget("exact slice"), most)
    except errors.LimitError:
        why = f"It has more regions than time allows, or than the {most:,} that this page draws."
    except (errors.NotPiecewiseLinearError, errors.PrecisionError) as error:
        why = error.cause

    if regions:
        section.summary, decision = regions.summary(), regions.network.decision
        section.slices.append(_with_stages(draft, regions, marks))
        if domain.dimension == 1:
            caption = "The outputs along the segment. They are straight between two kinks."
            draw = partial(regions.plot, samples=marks)
            section.pictures.append(Picture(draw, caption, Status.EXACT))
        count = counted(len(regions), "linear region")
        maps = counted(regions.distinct_maps, "distinct map")
        draft.say(section, f"On {where} it has {count}, with {maps}.", Status.EXACT)
    else:
        view = sample_view(draft.net, domain, draft.budget("sampled slice"), most)
        section.summary, decision = view.summary(), view.decision
        section.slices.append(sampled_data(view, marks))
        draft.say(section, f"The picture of {where} is sampled. {why}", Status.SAMPLED)
        if view.inset:
            section.slices.append(_with_stages(draft, view.inset, None))
            text = f"Its centre, {view.inset_scale:.2g} as wide, holds {len(view.inset):,} regions."
            draft.say(section, text, Status.EXACT)
    section.summary.add("where", "Choice of domain", where)
    notes = (note, *(decision.notes if decision else ()))
    section.summary.notes += [text for text in notes if text and text not in section.summary.notes]


def _with_stages(
    draft: ReportDraft, regions: Partition, marks: np.ndarray | None
) -> dict[str, Any]:
    """A census of the regions' centres tells which coarser region each lies in at every node."""
    nodes = switching_nodes(regions.network)
    if not nodes or len(regions) > draft.affordable("stages", len(regions)):
        return exact_data(regions, {}, marks)
    keyed = census(regions.network, regions.domain.points(regions.centres), diameters=False)
    counts = {row.name: row.regions for row in keyed.rows}
    draft.measures.append(Measure("Regions on the slice", Status.EXACT, counts))
    places = np.linspace(0, len(nodes) - 1, _STAGES).round().astype(int)
    shown = [nodes[place] for place in np.unique(places)]
    return exact_data(regions, {n.name: keyed.region_ids(n.index) for n in shown}, marks)
