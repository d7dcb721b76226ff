"""Plots of a census along the graph, and of an audit's profiles."""

import numpy as np
from matplotlib.figure import Figure

from unrectify.empirical.audit.findings import Audit, Finding, Kind
from unrectify.empirical.census.result import Census
from unrectify.support.files import PathLike
from unrectify.views.figures import finished, label

_TICKS = 12
_NAME_LENGTH = 18
_COLUMNS = 2


def draw_census(census: Census, path: PathLike | None = None) -> Figure:
    rows = census.dividing_rows
    measures = {
        "regions": "Occupied regions",
        "shared": "Samples that share a region",
        "largest": "Largest region",
    }
    if rows[0].diameter is not None:
        is_exact = all(row.diameter == row.diameter_upper for row in rows)
        measures["diameter"] = "Largest distance in a region" + ("" if is_exact else ", at least")
    figure = Figure((9, 5.6), layout="constrained")
    ticks = np.unique(np.linspace(0, len(rows) - 1, _TICKS).round().astype(int))
    for position, (key, title) in enumerate(measures.items(), 1):
        axes = figure.add_subplot(2, 2, position)
        values = [getattr(row, key) for row in rows]
        axes.plot(values, marker="o", markersize=4)
        names = [label(rows[i].name[-_NAME_LENGTH:]) for i in ticks]
        axes.set_xticks(ticks, names, rotation=35, ha="right", fontsize=8)
        axes.set(title=title, ylim=(0, 1.08 * max(values) or 1))
    return finished(figure, path)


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
