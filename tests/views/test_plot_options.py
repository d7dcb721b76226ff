"""The options of plots, their names, and their layout."""

import itertools

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from seeded import cube, mlp

import unrectify as ur
from unrectify.cli.app import run
from unrectify.support.budget import Budget
from unrectify.views import edges
from unrectify.views.figures import inline_svg

NAMES = [r"cost $\nosuch$", "_speed"]
NET, BOX = mlp("mlp-2-16x2-10").with_names(NAMES, list("abcdefghij")), ur.Box([-4, -3], [4, 3])
POINTS = np.random.default_rng(0).normal(size=(8, 2))


@pytest.fixture(scope="module")
def results():
    return {
        "regions": ur.partition(NET, BOX, 1),
        "line": ur.partition(NET, ur.Box([-4, 1], [4, 1]), 1),
        "view": ur.sample_view(NET, BOX, resolution=8, workers=1),
        "curve": ur.decision_boundary(NET, BOX, 1),
        "preimage": ur.preimage(NET, BOX, NET(POINTS)[0].argmax(), workers=1),
        "surface": ur.decision_boundary(mlp("mlp-3-4x1-3").with_names([*NAMES, "z"]), cube(3), 1),
        "census": ur.census(NET, POINTS),
        "robustness": ur.nearest_change(NET, POINTS, seconds=Budget(steps=2), workers=1),
    }


def pixels_inside(figure):
    (canvas := FigureCanvasAgg(figure)).draw()
    left, bottom, right, top = figure.axes[0].bbox.padded(-3).extents.astype(int)
    return np.asarray(canvas.buffer_rgba())[::-1][bottom:top, left:right, :3] / 255


@pytest.mark.parametrize("kind", ["regions", "line", "view", "curve", "preimage", "surface"])
def test_inputs_are_named_in_plain_text(results, kind):
    svg = inline_svg(results[kind].plot())
    assert NAMES[0] in svg and (NAMES[1] in svg or kind == "line") and " x0" not in svg


@pytest.mark.slow
def test_every_plot_can_drop_its_title_and_legends(results):
    for kind, result in results.items():
        (axes, *_), (bare, *_) = result.plot().axes, result.plot(title=False, legend=False).axes
        assert axes.get_title() and (axes.findobj(Legend) or kind == "census")
        assert not bare.get_title() and not bare.findobj(Legend)


@pytest.mark.parametrize("domain", [BOX, ur.Everywhere(2), ur.Segment([-3, 1], [2, -2])])
def test_each_region_takes_its_value(domain):
    regions = ur.partition(mlp("mlp-2-5x1-2"), domain, 1)
    values = np.random.default_rng(0).random(len(regions))
    figure = regions.plot(values=values, cmap="magma", norm="log", legend="my $value")
    image = figure.axes[0].images[0]
    field, ends = image.get_array(), np.reshape(image.get_extent(), (2, 2))
    for row, column in np.random.default_rng(0).integers(0, field.shape, (50, 2)):
        place = ends[:, 0] + np.ptp(ends, axis=1) * (np.array([column, row]) + 0.5) / 1000
        assert field[row, column] == values[regions.locate(place[: domain.dimension])[0]]
    assert (image.cmap.name, figure.axes[1].get_yscale()) == ("magma", "log")
    assert figure.axes[1].get_ylabel() == r"my \$value"


def test_line_widths_and_class_colours_are_the_users(results):
    axes = results["regions"].plot(edge_width=0.25, boundary_width=3, cmap=["red", "blue"]).axes[0]
    assert {line.get_linewidth() for line in axes.lines} == {0.25, 3}
    assert {*map(tuple, axes.images[0].get_array()[::9, 500, :3])} == {(255, 0, 0), (0, 0, 255)}
    assert not results["regions"].plot(edges=False, boundary=False).axes[0].lines


@pytest.mark.parametrize("most_drawn", [0, 10**6])
def test_crowded_edges_hardly_darken_the_colours(most_drawn, monkeypatch):
    monkeypatch.setattr(edges, "_MOST_DRAWN", most_drawn)
    regions = ur.partition(mlp("mlp-2-48x3-1"), cube(2, 4), 1)
    plain, lined = (
        pixels_inside(regions.plot(edges=shown, legend=False, axes=Figure((2, 2)).subplots()))
        for shown in (False, True)
    )
    kept = (lined[:140, :140].reshape(7, 20, 7, -1).sum((1, 3))) / (
        plain[:140, :140].reshape(7, 20, 7, -1).sum((1, 3))
    )
    assert len(regions) > 5000 and kept.min() > 0.85 and kept.mean() < 0.99


def test_three_panels_fit_the_width_of_a_paper(results):
    figure = Figure((6.5, 3.2), layout="constrained")
    left, middle, right = panels = figure.subplots(1, 3)
    results["regions"].plot(axes=left, samples=POINTS, labels=np.arange(8))
    results["view"].plot(axes=middle, colour="output", output="c")
    results["line"].plot(axes=right)
    figure.draw_without_rendering()
    parts = [
        part.get_tightbbox()
        for axes in panels
        for part in (axes.title, axes.xaxis, axes.yaxis, *axes.child_axes, *axes.findobj(Legend))
    ]
    assert not any(a.overlaps(b) for a, b in itertools.combinations(parts, 2))
    assert all(figure.bbox.count_contains(box.corners()) == 4 for box in parts)
    assert min(axes.bbox.width for axes in panels) / figure.dpi > 1.5
    assert left.bbox.height / left.bbox.width == pytest.approx(0.75)
    assert middle.child_axes[0].get_xlabel() == "c"


def test_many_classes_have_the_same_colours_in_a_view_and_its_inset():
    view = ur.sample_view(mlp("mlp-2-16x2-40"), BOX, resolution=8, inset_regions=60, workers=1)
    whole, inset = (
        {t.get_text(): p.get_facecolor() for t, p in zip(legend.texts, legend.legend_handles)}
        for legend in (axes.get_legend() for axes in view.plot().axes)
    )
    assert inset and inset.items() < whole.items()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"values": [1, 2]}, "one number for each region"),
        ({"colour": np.ones(3)}, "values="),
        ({"cmap": "nosuch"}, "not a colour map"),
        ({"cmap": []}, "not a colour map"),
        ({"colour": "slope", "norm": "nosuch"}, "norm cannot be"),
        ({"edge_width": -1}, "width in points"),
        ({"output": "nosuch"}, "nosuch"),
    ],
)
def test_a_wrong_option_is_named(results, options, words):
    with pytest.raises(ur.UnrectifyError, match=words):
        results["regions"].plot(**options)


@pytest.mark.slow
def test_the_command_marks_the_samples_that_span_its_slice(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    figures = []
    monkeypatch.setattr("unrectify.views.panel.finished", lambda figure, _: figures.append(figure))
    ur.save(mlp("mlp-64-4x1-3"), "net.onnx")
    np.savez("data.npz", x=np.random.default_rng(0).random((9, 8, 8)), y=np.arange(9) % 3)
    line = "regions net.onnx --data data.npz --through 7,2,3"
    for more in ("--no-edges --cmap Set2 --title mine", "--class 1", "--resolution 8"):
        assert run([*line.split(), *more.split()]) == 0
        svg = inline_svg(figures[-1])
        assert all(f"sample {k}<" in svg for k in (7, 2, 3)) and svg.count("<image") >= 3
        assert ("mine" in svg) == ("mine" in more)
    assert run([*line.split(), "--seconds", "5"]) == 2 and "--sampled" in capsys.readouterr().err
