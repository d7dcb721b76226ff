"""The report as one offline HTML page."""

from dataclasses import asdict

from unrectify.views.figures import inline_svg
from unrectify.views.markup import templates
from unrectify.views.page import dag_layout
from unrectify.views.page.content import Report
from unrectify.views.page.dag_shading import shading

_DRAWN_NODES = 1500
_TABLE_ROWS = 2000


def as_html(report: Report) -> str:
    net = report.network
    layout = dag_layout.lay_out(net) if len(net.nodes) <= _DRAWN_NODES else None
    shadings = [shading(measure, layout.boxes) for measure in report.measures] if layout else []
    page = templates().get_template("report.html")
    return page.render(
        report=report,
        layout=layout,
        shadings=[asdict(one) for one in shadings if any(one.boxes)],
        inline_svg=inline_svg,
        most_rows=_TABLE_ROWS,
    )
