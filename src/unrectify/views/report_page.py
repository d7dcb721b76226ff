"""The report as one offline HTML page."""

from unrectify.support.summary import strict_json
from unrectify.views import dag_layout
from unrectify.views.figures import inline_svg
from unrectify.views.markup import templates
from unrectify.views.report_content import Measure, Report

_DRAWN_NODES = 1500
_TABLE_ROWS = 2000


def as_html(report: Report) -> str:
    net, sections = report.network, report.sections
    layout = dag_layout.lay_out(net) if len(net.nodes) <= _DRAWN_NODES else None
    boxes = layout.boxes if layout else []
    data = {"measures": [vars(m) | {"values": _by_box(m, boxes)} for m in report.measures]}
    plotted = (section for section in sections if section.plotted is not None)
    page = templates().get_template("report.html")
    return page.render(
        report=report,
        layout=layout,
        box_size=(dag_layout.WIDTH, dag_layout.HEIGHT),
        plots={s.key: inline_svg(s.plotted.plot(**s.plot_options)) for s in plotted},
        data=strict_json(data),
        most_rows=_TABLE_ROWS,
    )


def _by_box(measure: Measure, boxes: list[dag_layout.Box]) -> list[float | None]:
    """A box takes the value of the last of its nodes that has one."""
    known = ([n.name for n in box.nodes if n.name in measure.values] for box in boxes)
    return [measure.values[names[-1]] if names else None for names in known]
