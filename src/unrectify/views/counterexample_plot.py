"""A counterexample: where it lies in the property's domain, and what the network gives there."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from unrectify.domains.base import Domain
from unrectify.graph.network import Network
from unrectify.verification.verdicts import Verdict
from unrectify.views.figures import label
from unrectify.views.marks import image_shape, thumbnails_of
from unrectify.views.wording import brief

_ROWS = 12  # The most inputs, or outputs, that get a row each.
_ROW_INCHES = 0.42
_DOMAIN_COLOUR = "#9ecae1"
_POINT: Any = {"marker": "o", "color": "tab:red", "linestyle": "", "clip_on": False}
_SECOND: Any = {"marker": "D", "color": "tab:orange", "linestyle": "", "clip_on": False}
_CENTRE: Any = {"marker": "o", "color": "#2171b5", "linestyle": "", "fillstyle": "none"}


def draw_counterexample(verdict: Verdict) -> Figure:
    net = verdict.network
    points, outputs = np.atleast_2d(verdict.counterexample, verdict.outputs)  # type: ignore
    violated = verdict.prop.cases[verdict.violated_case or 0].domain
    domain = violated if violated.is_bounded else None
    shown = list(verdict.prop.outputs_read or range(net.output_size))[:_ROWS]
    rows = max(len(shown), net.input_size if net.input_size <= _ROWS else _ROWS // 2)
    figure = Figure((8, 1.5 + _ROW_INCHES * rows), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(1.2, 1))
    if net.input_size <= _ROWS:
        _draw_few_inputs(left, net, domain, points)
    elif shape := image_shape(net, (), violated.layout):
        left.imshow(thumbnails_of(points[:1], shape)[0], interpolation="nearest")
        left.set(title="Input", xticks=[], yticks=[])
    else:
        _draw_many_inputs(left, domain, points[0])
    places = np.arange(len(shown))
    if domain and len(points) == 1:
        usual = net(domain.inner_point[None])[0, shown]
        right.plot(usual, places, **_CENTRE, label="centre of the domain")
    for values, style, name in zip(outputs, (_POINT, _SECOND), ("counterexample", "larger input")):
        right.plot(values[shown], places, **style, label=name)
    right.set_yticks(places, [label(net.output_name(output)) for output in shown])
    right.set(title="Outputs", xlabel="Value", ylim=(len(shown) - 0.5, -0.5))
    right.locator_params(axis="x", nbins=4)
    right.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    return figure


def _shares(domain: Domain, points: np.ndarray) -> np.ndarray:
    """How far each input is from its lowest to its highest value. A fixed one is halfway."""
    lower, upper = domain.bounds()
    halfway = np.full(points.shape, 0.5)
    return np.divide(points - lower, upper - lower, out=halfway, where=upper > lower)


def _draw_few_inputs(axes: Axes, net: Network, domain: Domain | None, points: np.ndarray) -> None:
    places = np.arange(net.input_size)
    names = [f"{label(net.input_name(i))} = {brief(points[0, i])}" for i in places.tolist()]
    for values, style in zip(_shares(domain, points) if domain else points, (_POINT, _SECOND)):
        axes.plot(values, places, **style)
    axes.set_yticks(places, names)
    axes.set(title="Inputs", xlabel="Value", ylim=(len(places) - 0.5, -0.7))
    if domain is None:
        return
    lower, upper = domain.bounds()
    free = places[upper > lower]
    axes.barh(free, 1, 0.2, color=_DOMAIN_COLOUR, label="range in the domain")
    for place in free:
        axes.text(0, place - 0.16, brief(lower[place]), size="x-small")
        axes.text(1, place - 0.16, brief(upper[place]), size="x-small", ha="right")
    axes.set(xlim=(-0.04, 1.04), xticks=[], xlabel="From each input's lowest to its highest value")


def _draw_many_inputs(axes: Axes, domain: Domain | None, point: np.ndarray) -> None:
    places = np.arange(len(point))
    if domain:
        band: Any = {"color": _DOMAIN_COLOUR, "step": "mid", "rasterized": True}
        axes.fill_between(places, *domain.bounds(), **band, label="range in the domain")
    axes.plot(places, point, **_POINT, markersize=1.5, rasterized=True)
    axes.set(title="Inputs", xlabel="Number of the input", ylabel="Value")
