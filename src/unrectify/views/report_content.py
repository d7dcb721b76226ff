"""What a report holds, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from unrectify.graph.network import Network
from unrectify.support.late import late
from unrectify.support.summary import Presentable, Status, Summary, strict_json


@dataclass
class Section:
    """One analysis: its summary and pictures, or the ``reason`` why it does not apply.

    The page shows the plot of the result ``plotted``, with any ``plot_options``.
    """

    key: str
    title: str
    summary: Summary | None = None
    reason: str | None = None
    plotted: Any = None
    plot_options: dict[str, Any] = field(default_factory=dict)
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
        document = {"title": self.title, "findings": [*map(vars, self.findings)], **sections}
        return strict_json(document | {"measures": [*map(vars, self.measures)]})

    to_html = late("views.report_page:as_html", "The report as one offline page.")
