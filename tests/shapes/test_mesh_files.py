"""Saved meshes and curves, and pictures."""

import csv
import itertools
import re
from xml.etree import ElementTree

import meshio
import numpy as np
import pytest
from seeded import cube, mlp

import unrectify as ur
from unrectify.views.shading import nearest_triangles


@pytest.fixture(scope="module")
def surface():
    return ur.decision_boundary(mlp("mlp-3-8x2-3"), cube(3, 3), 1)


@pytest.fixture(scope="module")
def curve():
    """A loop about the origin, and three rays that part the classes outside it."""
    builder = ur.Builder(2)
    x = builder.concat([builder.input, builder.piecewise(builder.input, [(0, 0)], -1, 1)])
    weight = [[0, 0, -3, -3], [1, 0, 0, 0], [0, 1, 0, 0], [-1, -1, 0, 0]]
    net = builder.build(builder.dense(x, weight, [1, 0, 0, 0]), class_names=["a,b", "$c", "d", "é"])
    return ur.decision_boundary(net, ur.Box([-1, -2], [3, 1]), 1)


@pytest.mark.parametrize("suffix", ["ply", "OBJ", "stl"])
def test_a_surface_keeps_every_digit(surface, suffix, tmp_path, capsys):
    surface.save(path := tmp_path / f"surface.{suffix}")
    assert capsys.readouterr() == ("", "")
    with np.errstate(over="ignore"):  # The reader first tries a text STL file as a binary one.
        mesh = meshio.read(path)
    assert len(mesh.points) == len(surface.vertices) > 10
    assert (mesh.points[mesh.cells_dict["triangle"]] == surface.vertices[surface.faces]).all()


def segments_of(curves):
    return sorted((*a, *b) for points in curves for a, b in itertools.pairwise(points))


def test_a_curve_is_saved_as_runs_between_junctions(curve, tmp_path):
    expected = segments_of(curve.vertices[curve.faces].tolist())
    curve.save(tmp_path / "curve.csv")
    header, *rows = csv.reader((tmp_path / "curve.csv").read_text("utf-8").splitlines())
    assert header == ["curve", "x0", "x1", "left", "right"]
    runs = [[(float(x), float(y)) for k, x, y, *_ in rows if k == str(n)] for n in range(6)]
    assert segments_of(runs) == expected and len({tuple(row[3:]) for row in rows}) == 6
    assert {name for row in rows for name in row[3:]} == {"a,b", "$c", "d", "é"}

    curve.save(tmp_path / "curve.svg")
    root = ElementTree.parse(tmp_path / "curve.svg").getroot()
    assert root.get("viewBox") == "-1.0 -1.0 4.0 3.0"
    paths = [re.findall(r"[ML] (\S+) (\S+)", path.get("d")) for path in root[0]]
    assert segments_of([np.array(path, float).tolist() for path in paths]) == expected


def test_a_loop_is_closed_in_svg(tmp_path):
    builder = ur.Builder(2)
    net = builder.build(builder.dense(builder.piecewise(builder.input, [(0, 0)], -1, 1), [[1, 1]]))
    ur.level_set(net, cube(2), level=0.5).save(tmp_path / "loop.svg")
    (path,) = ElementTree.parse(tmp_path / "loop.svg").getroot()[0]
    assert re.sub("[^A-Z]", "", path.get("d")) == "MLLLZ"


def test_a_name_of_another_format_is_refused(surface, curve, tmp_path):
    for shape, name in ((surface, "a.svg"), (surface, "a"), (curve, "a.ply"), (curve, "a.onnx")):
        with pytest.raises(ur.UnrectifyError, match="End it in"):
            shape.save(tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("dimension", "names"), [(2, "a.csv a.svg"), (3, "a.ply a.obj a.stl")])
def test_an_empty_shape_is_saved_and_drawn(dimension, names, tmp_path):
    nothing = ur.level_set(mlp(f"mlp-{dimension}-4x1-1"), cube(dimension), level=1e6)
    for name in names.split():
        nothing.save(tmp_path / name)
    assert len(list(tmp_path.iterdir())) == len(names.split())
    assert "0 components" in nothing.plot().axes[0].get_title()


def test_pictures_name_the_classes(surface, curve):
    assert {"a,b", "$c"} < {text.get_text() for text in curve.plot().axes[0].get_legend().texts}
    (axes,) = surface.plot().axes
    assert len(axes.get_legend().get_texts()) > 1
    assert 0.05 < (axes.images[0].get_array()[..., 3] > 0).mean() < 1


def test_triangles_that_pass_through_each_other_are_each_seen_where_they_are_nearer():
    rising = [[0, 0, 0], [9, 0, 9], [0, 9, 0]]
    level = [[0, 0, 4.5], [0, 9, 4.5], [9, 0, 4.5]]
    rows, columns = np.indices((10, 10))
    expected = np.where(rows + columns > 9, -1, columns < 4.5)
    assert (nearest_triangles(np.array([rising, level]), 10, 10) == expected).all()
