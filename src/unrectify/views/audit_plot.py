"""An output on the way between two samples, where an audit found it worst."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from unrectify.empirical.audit.findings import NARROW, Audit, Finding, Kind
from unrectify.support.files import PathLike
from unrectify.support.summary import Status
from unrectify.views.figures import finished, label

_MARGIN = 2.5  # A magnified panel reaches so many times a narrow wall's width to each side.


def draw_audit(result: Audit, path: PathLike | None = None) -> Figure:
    if not result.findings:
        figure = Figure((4.5, 1))
        figure.text(0.5, 0.5, "The outputs are linear between all samples tried.", ha="center")
        return finished(figure, path)
    figure = draw_finding(result.findings[0])
    if not result.flagged:
        figure.suptitle("The worst path seen, which is no cause for alarm", fontsize=11)
    return finished(figure, path)


def draw_finding(finding: Finding, path: PathLike | None = None) -> Figure:
    width = finding.wall
    figure = Figure((9, 3.7), layout="constrained")
    whole, *close = figure.subplots(1, 1 + (width < NARROW), squeeze=False)[0]
    start, end = finding.ends
    _draw_stretch(whole, finding, 0.0, 1.0, 0.0)
    whole.set_title(_capitalised(finding.place), fontsize=10)
    whole.set_xlabel(f"Share of the way from {start} to {end}")
    whole.set_ylabel(label(_capitalised(finding.name)))
    for axes in close:
        low, high = max(0.0, finding.at - _MARGIN * width), min(1.0, finding.at + _MARGIN * width)
        origin, name = (0.0, start) if low == 0 else (1.0, end) if high == 1 else (finding.at, "×")
        _draw_stretch(axes, finding, low, high, origin)
        axes.set_title(f"Magnified {float(f'{1 / (high - low):.2g}'):,.0f} times", fontsize=10)
        axes.set_xlabel(f"Distance from {name}, as a share of the way")
        axes.ticklabel_format(axis="x", scilimits=(-3, 3))
        axes.locator_params("x", nbins=5)
    figure.legend(handles=whole.lines, loc="outside lower center", ncols=4, frameon=False)
    return finished(figure, path)


def _draw_stretch(axes: Axes, finding: Finding, low: float, high: float, origin: float) -> None:
    """The stretch from ``low`` to ``high``, with ``origin`` at 0 on the axis."""
    t = np.concatenate([[low], finding.t[(finding.t > low) & (finding.t < high)], [high]])
    ends, span = finding.profile[[0, -1]], np.array([low, high])
    how = "traced exactly" if finding.status is Status.EXACT else "sampled"
    axes.plot(t - origin, np.interp(t, finding.t, finding.profile), label=f"Network, {how}")
    line = np.interp(span, [0, 1], ends)
    axes.plot(span - origin, line, "--", color="0.55", linewidth=1, label="Straight line")
    is_sample = (span == [0, 1]) & [True, len(finding.samples) == 2]
    axes.plot(span[is_sample] - origin, ends[is_sample], "o", color="tab:orange", label="Sample")
    mark = "Foot of the spike" if finding.kind is Kind.SPIKE else "Worst point"
    axes.plot(finding.at - origin, finding.value, "x", color="tab:red", ms=9, mew=2, label=mark)


def _capitalised(text: str) -> str:
    return text[0].upper() + text[1:]
