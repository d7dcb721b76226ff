"""The outputs between the samples that an audit found worst."""

from matplotlib.figure import Figure

from unrectify.empirical.audit.findings import Audit, Finding, Kind
from unrectify.support.files import PathLike
from unrectify.views.figures import finished

_COLUMNS = 2


def draw_findings(result: Audit | Finding, path: PathLike | None = None) -> Figure:
    findings = result.findings if isinstance(result, Audit) else (result,)
    if not findings:
        figure = Figure((4.5, 1))
        figure.text(0.5, 0.5, "The outputs are linear between all samples tried.", ha="center")
        return finished(figure, path)
    columns, rows = min(_COLUMNS, len(findings)), -(-len(findings) // _COLUMNS)
    figure = Figure((4.5 * columns, 2.7 * rows), layout="constrained")
    for position, finding in enumerate(findings, 1):
        axes = figure.add_subplot(rows, columns, position)
        axes.plot([0, 1], finding.profile[[0, -1]], "o--", color="0.55", linewidth=1)
        axes.plot(finding.t, finding.profile, color="tab:blue")
        axes.plot(finding.at, finding.value, "x", color="tab:red", markersize=9, markeredgewidth=2)
        what = "class margin" if finding.kind is Kind.COLLAPSE else f"output {finding.output}"
        title = f"{finding.kind}, score {finding.score:.3g} ({finding.status} profile)"
        axes.set_title(title, fontsize=10)
        axes.set(xlabel=finding.route, ylabel=what)
    return finished(figure, path)
