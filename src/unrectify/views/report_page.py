"""The report as one offline HTML page."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from matplotlib.figure import Figure

from unrectify.graph.network import Network
from unrectify.support.summary import Presentable, Status, Summary, strict_json
from unrectify.views import dag_layout
from unrectify.views.figures import class_colours, inline_svg
from unrectify.views.markup import templates

_DRAWN_NODES = 1500
_TABLE_ROWS = 2000


@dataclass
class Section:
    """One analysis: its summary and pictures, or the ``reason`` why it does not apply."""

    key: str
    title: str
    summary: Summary | None = None
    reason: str | None = None
    figures: list[Figure] = field(default_factory=list)
    slices: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True)
class Statement:
    text: str
    status: Status | None
    section: str
    is_warning: bool = False


@dataclass(frozen=True)
class Measure:
    """Something to colour the graph by, with a value for some nodes, by name."""

    label: str
    status: Status
    values: Mapping[str, float]


@dataclass(frozen=True, eq=False)
class Report(Presentable):
    """``holds`` is the verdict on a property: None if it is undecided, or if there was none."""

    title: str
    network: Network
    findings: list[Statement]
    sections: list[Section]
    measures: list[Measure]
    holds: bool | None = None

    def summary(self) -> Summary:
        """The findings alone."""
        summary = Summary(self.title)
        for number, finding in enumerate(self.findings, 1):
            summary.add(str(number), f"{number}.", finding.text, finding.status)
        return summary

    def to_json(self) -> dict[str, Any]:
        sections = {
            s.key: s.summary.to_json() if s.summary else {"skipped": s.reason}
            for s in self.sections
        }
        findings, measures = (
            [vars(item) for item in items] for items in (self.findings, self.measures)
        )
        return strict_json(
            {"title": self.title, "findings": findings, **sections, "measures": measures}
        )

    def to_html(self) -> str:
        layout = (
            dag_layout.lay_out(self.network) if len(self.network.nodes) <= _DRAWN_NODES else None
        )
        measures = [
            {
                "label": measure.label,
                "status": measure.status,
                "values": [_of_box(measure, box) for box in (layout.boxes if layout else ())],
            }
            for measure in self.measures
        ]
        slices = [data for section in self.sections for data in section.slices]
        data = {
            "measures": measures,
            "slices": slices,
            "palette": (255 * class_colours(20)).astype(int),
        }
        return (
            templates()
            .get_template("report.html")
            .render(
                report=self,
                layout=layout,
                box_size=(dag_layout.WIDTH, dag_layout.HEIGHT),
                plots={
                    section.key: [inline_svg(f) for f in section.figures]
                    for section in self.sections
                },
                data=strict_json(data),
                most_rows=_TABLE_ROWS,
            )
        )


def _of_box(measure: Measure, box: dag_layout.Box) -> float | None:
    return next(
        (measure.values[n.name] for n in reversed(box.nodes) if n.name in measure.values), None
    )
