"""What a report holds, as plain data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from unrectify.graph.network import Network
from unrectify.support.late import late
from unrectify.support.summary import Presentable, Status, Summary, strict_json

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from unrectify.views.page.slice_picture import SlicePicture


@dataclass(frozen=True)
class Statement:
    """One plain sentence on a result. ``section`` is the key of the section that backs it."""

    text: str
    status: Status | None
    section: str
    is_warning: bool = False


@dataclass(frozen=True)
class Picture:
    """It is drawn only for a page. The ``caption`` says how to read it."""

    draw: Callable[[], "Figure"]
    caption: str
    status: Status | None = None


@dataclass
class Section:
    """One analysis: its statements, summary and pictures, or the ``reason`` why it does not apply.

    ``method`` tells a newcomer what is measured. Where the time cut the analysis short, ``more``
    says what more of it could bring. ``json_only`` has the keys of the facts and tables, and the
    notes, that the page leaves out because they need the theory or are said elsewhere.
    """

    key: str
    title: str
    method: str = ""
    statements: list[Statement] = field(default_factory=list)
    summary: Summary | None = None
    reason: str | None = None
    more: str | None = None
    pictures: list[Picture] = field(default_factory=list)
    slices: list["SlicePicture"] = field(default_factory=list)
    json_only: tuple[str, ...] = ()

    @property
    def shown_summary(self) -> Summary | None:
        if self.summary is None:
            return None
        facts = [fact for fact in self.summary.facts if fact[0].key not in self.json_only]
        tables = [table for table in self.summary.tables if table.key not in self.json_only]
        notes = [note for note in self.summary.notes if note not in self.json_only]
        return replace(self.summary, facts=facts, tables=tables, notes=notes)

    @property
    def has_picture(self) -> bool:
        return not self.reason and bool(self.pictures or self.slices)

    def to_json(self) -> dict[str, Any]:
        if self.summary is None or self.reason:
            return {"skipped": self.reason}
        told = {"statements": [*map(vars, self.statements)], "with_more_time": self.more}
        return self.summary.to_json() | told


@dataclass(frozen=True)
class Measure:
    """Something to colour the graph by, with a value for some nodes, by name."""

    label: str
    status: Status
    values: Mapping[str, float]


@dataclass(frozen=True, eq=False)
class Report(Presentable):
    """``findings`` are the few statements that open it, above the pictures of its ``highlight``.

    ``holds`` is the verdict on a property: None if it is undecided, or if there was none.
    """

    title: str
    network: Network
    findings: list[Statement]
    sections: list[Section]
    measures: list[Measure]
    holds: bool | None = None
    highlight: Section | None = None

    def summary(self) -> Summary:
        """The findings, and what more time could bring."""
        summary = Summary(self.title, notes=[s.more for s in self.sections if s.more])
        for number, finding in enumerate(self.findings, 1):
            summary.add(str(number), f"{number}.", finding.text, finding.status)
        return summary

    def to_json(self) -> dict[str, Any]:
        sections = {section.key: section.to_json() for section in self.sections}
        document = {"title": self.title, "findings": [*map(vars, self.findings)], **sections}
        return strict_json(document | {"measures": [*map(vars, self.measures)]})

    to_html = late("views.page.rendering:as_html", "The report as one offline page.")
