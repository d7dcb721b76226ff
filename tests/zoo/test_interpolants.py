"""The closed forms of the spiky networks, measured through partition and lipschitz."""

import math

import numpy as np
import onnxruntime
import pytest
from scipy.spatial import Delaunay
from seeded import grid

import unrectify as ur
from unrectify import zoo


def unit_box(dimension):
    return ur.Box(np.zeros(dimension), np.ones(dimension))


def support(net):
    regions = ur.partition(net, unit_box(net.input_size))
    return regions.volumes[np.abs(regions.tree.maps).max((1, 2)) > 1e-9].sum()


def widths(net):
    return [node.size for node in net.nodes if node.op.label == "relu"]


def test_hat():
    t, values = ur.partition(zoo.hat(0.5, 0.1), unit_box(1)).graph()
    np.testing.assert_allclose(
        np.column_stack([t, values]), [[0, 0], [0.4, 0], [0.5, 1], [0.6, 0], [1, 0]], atol=1e-12
    )


@pytest.mark.parametrize("dimension", [1, 2, 3, 4])
def test_fit_and_neuron_counts(dimension):
    values, points = np.random.default_rng(0).normal(size=(4,) * dimension), grid(4, dimension)
    general, classes = (
        zoo.spiky(values, dimension - 0.3),
        zoo.two_class(4, dimension - 0.3, dimension),
    )
    np.testing.assert_allclose(general(points)[:, 0], values.ravel(), atol=1e-12)
    np.testing.assert_allclose(classes(points)[:, 0], np.sign(points[:, 0] - 0.5))
    assert widths(general) == [dimension * 6, 4**dimension]
    assert widths(classes) == [dimension * 9, 2]


def test_two_classes_on_a_shifted_grid():
    net = zoo.two_class(4, 2.1, 3, first=1 / 8, spacing=1 / 4)
    points = 1 / 8 + 3 / 4 * grid(4, 3)
    np.testing.assert_allclose(net(points)[:, 0], np.sign(points[:, 0] - 0.5))
    assert support(net) == pytest.approx(0.9**3 / 6)


def test_the_fit_needs_float64(tmp_path):
    net, x, errors = zoo.spiky(np.ones(101), 0.99999), grid(101, 1), {}
    for precision in (None, "float32"):
        ur.save(net, tmp_path / "net.onnx", precision)
        y = onnxruntime.InferenceSession(tmp_path / "net.onnx").run(
            None, {"input": x.astype(precision)}
        )
        errors[precision] = np.abs(y[0] - 1).max()
    assert errors[None] < 1e-8 and errors["float32"] > 0.1


@pytest.mark.parametrize("r", [1, 0.75, 0.5, 0.1])
@pytest.mark.parametrize("dimension", [1, 2, 3])
def test_support(dimension, r):
    factorial = math.factorial(dimension)
    assert support(zoo.two_class(4, dimension - r, dimension)) == pytest.approx(
        r**dimension / factorial
    )
    expected = ((2 * r) ** dimension - dimension * max(0, 2 * r - 1) ** dimension) / factorial
    assert support(zoo.spiky(np.ones((3,) * dimension), dimension - r)) == pytest.approx(expected)


@pytest.mark.parametrize(("dimension", "r"), [(1, 0.5), (1, 1e-6), (2, 0.5), (2, 0.01), (3, 0.25)])
def test_lipschitz_constant(dimension, r):
    values = np.random.default_rng(0).normal(size=(3,) * dimension)
    bracket = ur.lipschitz(zoo.spiky(values, dimension - r), unit_box(dimension), seconds=120)
    assert bracket.exact
    assert bracket.upper == pytest.approx(math.sqrt(dimension) * np.abs(values).max() / (r / 2))


def test_region_counts_on_a_line():
    values = np.arange(1, 12)
    assert [ur.count_regions(zoo.spiky(values, b), unit_box(1)) for b in (0.9, 0.3, 0.5, 0)] == [
        30,
        30,
        20,
        10,
    ]
    assert [ur.count_regions(zoo.two_class(6, b), unit_box(1)) for b in (0.9, 0)] == [20, 10]


@pytest.mark.parametrize("dimension", [2, 3])
def test_mean_squared_error_of_a_constant(dimension):
    net, total = zoo.spiky(np.ones((3,) * dimension), dimension - 0.4), 0.0
    for region in ur.partition(net, unit_box(dimension)):
        for corners in region.vertices[
            Delaunay(region.vertices, qhull_options="QJ").simplices
            if len(region.vertices) > dimension + 1
            else [range(dimension + 1)]
        ]:
            errors = 1 - corners @ region.matrix[0] - region.offset
            volume = abs(np.linalg.det(corners[1:] - corners[0])) / math.factorial(dimension)
            total += (
                volume * (errors.sum() ** 2 + errors @ errors) / ((dimension + 1) * (dimension + 2))
            )
    assert total == pytest.approx(1 - 2 * support(net) / (dimension + 2), rel=1e-6)


@pytest.mark.parametrize(
    ("b", "error"), [(0, 0.000638), (0.5, 0.170765), (0.9, 0.433366), (0.99, 0.493333)]
)
def test_mean_squared_error_of_a_sine(b, error):
    nodes, weights = np.polynomial.legendre.leggauss(8)
    total = 0.0
    for region in ur.partition(zoo.spiky(np.sin(math.tau * grid(11, 1)[:, 0]), b), unit_box(1)):
        x = region.vertices.mean() + nodes * region.volume / 2
        total += (
            region.volume
            / 2
            * weights
            @ (np.sin(math.tau * x) - region.matrix.item() * x - region.offset) ** 2
        )
    assert total == pytest.approx(error, abs=1e-6)


def test_b_1_interpolates_grid_lines_and_is_zero_at_centres():
    values = np.random.default_rng(0).normal(size=(4, 4))
    net = zoo.spiky(values, 1)
    t, along = ur.partition(net, ur.Segment([0, 1 / 3], [1, 1 / 3])).graph()
    np.testing.assert_allclose(along[:, 0], np.interp(t, np.linspace(0, 1, 4), values[:, 1]))
    np.testing.assert_allclose(net(1 / 6 + 2 / 3 * grid(3, 2)), 0, atol=1e-14)


def test_deepening_changes_nothing():
    net = zoo.spiky([1, -2, 3, 1], 0.9)
    deep = zoo.deepen(net, 60)
    assert len(widths(deep)) == 62
    ours, theirs = (ur.partition(n, unit_box(1)).graph() for n in (net, deep))
    np.testing.assert_allclose(np.column_stack(ours), np.column_stack(theirs), atol=1e-12)


@pytest.mark.parametrize("dimension", [1, 2, 3])
def test_finite_elements_interpolate(dimension):
    random, points = np.random.default_rng(0), grid(4, dimension)
    values, slope = random.normal(size=(4,) * dimension), random.normal(size=dimension)
    net, x = zoo.finite_element(values), random.random((100, dimension))
    assert {n.op.label for n in net.nodes if n.op.kind in ("piecewise", "max")} == {"relu"}
    np.testing.assert_allclose(net(points)[:, 0], values.ravel(), atol=1e-12)
    np.testing.assert_allclose(
        zoo.finite_element((points @ slope).reshape(values.shape))(x)[:, 0], x @ slope, atol=1e-12
    )
    assert ur.partition(net, unit_box(dimension)).distinct_maps == 3**dimension * math.factorial(
        dimension
    )


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: zoo.spiky(np.ones(5), 1),
        lambda: zoo.spiky(np.ones((5, 5)), 0.5),
        lambda: zoo.spiky(np.ones((5, 4)), 1.5),
        lambda: zoo.spiky(np.broadcast_to(1.0, (300,) * 4), 3.5),
        lambda: zoo.two_class(10**9, 0.5),
        lambda: zoo.two_class(5, np.nan),
    ],
)
def test_refusals(attempt):
    with pytest.raises(ur.UnrectifyError):
        attempt()
