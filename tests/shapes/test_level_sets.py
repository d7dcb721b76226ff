"""Level sets and decision boundaries, against closed forms and published shapes."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from seeded import chain, cube, mlp, mlp_layers

import unrectify as ur
from unrectify.support.budget import Budget


def absolute(builder, x):
    return builder.piecewise(x, [(0, 0)], -1, 1)


def norm_network(dimension, scale=1.0, shift=0.0, copies=1, finish=None):
    """scale·‖x‖₁ + shift, with so many copies of each unit."""
    builder = ur.Builder(dimension)
    units = absolute(builder, builder.dense(builder.input, np.tile(np.eye(dimension), (copies, 1))))
    y = builder.dense(units, np.full((1, units.size), scale / copies), [shift])
    return builder.build(finish(builder, y) if finish else y)


def largest(builder, x, sign=1):
    return builder.maximum(x, np.arange(x.size)[:, None], sign)


def enclosed(shape):
    """The signed volume inside, which is positive if the faces look outwards."""
    return np.linalg.det(shape.vertices[shape.faces]).sum() / (2, 6)[shape.domain.dimension - 2]


def uses_of_edges(shape):
    edges = np.sort(shape.faces[:, [[0, 1], [1, 2], [2, 0]]].reshape(-1, 2))
    return set(np.unique(edges @ [len(shape.vertices), 1], return_counts=True)[1])


@pytest.mark.parametrize("copies", [1, 3])
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("radius", [0.7, 1.0])
def test_an_octahedron_faces_outwards_whichever_side_is_higher(radius, sign, copies):
    shape = ur.level_set(norm_network(3, sign, copies=copies), cube(3), level=sign * radius)
    assert (len(shape.vertices), len(shape), shape.betti, shape.euler) == (6, 8, (1, 0, 1), 2)
    assert shape.measure == pytest.approx(4 * 3**0.5 * radius**2)
    assert shape.volume == pytest.approx(4 / 3 * radius**3) == enclosed(shape)
    assert uses_of_edges(shape) == {2} and (shape.sides[:, 1] == (sign > 0)).all()


def test_a_loop_runs_anticlockwise_on_a_box_that_is_off_centre():
    shape = ur.level_set(norm_network(2), ur.Box([-1, -3], [5, 0.75]), level=0.5)
    assert (len(shape), shape.betti, shape.is_closed) == (4, (1, 1), True)
    assert shape.measure == pytest.approx(2 * 2**0.5) == shape.input_measure
    assert shape.volume == pytest.approx(0.5) == enclosed(shape)


def test_a_surface_that_leaves_the_domain_is_open_and_faces_the_higher_side():
    shape = ur.level_set(norm_network(3), cube(3), level=1.5)
    assert (shape.betti, shape.is_closed, shape.volume) == ((1, 5, 0), False, None)
    assert shape.measure == pytest.approx(8 * 3 * 3**0.5 / 4)
    assert enclosed(shape) > 0


def test_a_region_at_the_level_counts_as_below_it():
    outside = norm_network(3, shift=-0.5, finish=lambda b, y: b.relu(y))
    assert ur.level_set(outside, cube(3)).volume == pytest.approx(1 / 6)
    never_above = norm_network(3, shift=-0.5, finish=lambda b, y: b.scale(b.relu(y), -1))
    nothing = ur.level_set(never_above, cube(3))
    assert (len(nothing), nothing.betti, nothing.measure, nothing.volume) == (0, (0, 0, 0), 0, None)
    assert "does not cross the level" in str(nothing)


@pytest.mark.parametrize("dimension", [2, 3])
def test_a_level_that_is_only_touched_is_left_out(dimension):
    unsigned = norm_network(dimension, shift=-0.5, finish=absolute)
    assert len(ur.level_set(unsigned, cube(dimension))) == 0
    assert len(ur.level_set(norm_network(dimension), cube(dimension))) == 0
    shell = ur.level_set(unsigned, cube(dimension), level=1e-9)
    assert shell.betti == {2: (2, 2), 3: (2, 0, 2)}[dimension]
    assert shell.volume == pytest.approx(4e-9 if dimension == 2 else 2e-9, rel=1e-5)


def test_a_level_along_the_boundaries_of_units_or_the_sides_of_the_domain():
    kinked = norm_network(3, shift=-0.5, finish=lambda b, y: b.piecewise(y, [(0, 0)], 0.1, 1))
    shape = ur.level_set(kinked, cube(3))
    assert (len(shape), shape.volume) == (8, pytest.approx(1 / 6))
    builder = ur.Builder(3)
    box = builder.build(largest(builder, absolute(builder, builder.input)))
    assert len(ur.level_set(box, cube(3), level=1)) == 0
    shape = ur.level_set(box, cube(3), level=0.5)
    assert (shape.measure, shape.volume) == pytest.approx((6, 1)) and uses_of_edges(shape) == {2}


def test_parts_that_touch_in_a_point_are_one_component():
    builder = ur.Builder(3)
    x = builder.piecewise(builder.input, [(0, 0)], -1, 1)
    net = builder.build(
        builder.dense(absolute(builder, builder.scale(x, 1, [-0.4, 0, 0])), [[1] * 3])
    )
    levels = (1e-7, 0.39, 0.4, 0.41)
    found = [ur.level_set(net, cube(3), level=level).betti for level in levels]
    assert found == [(2, 0, 2), (2, 0, 2), (1, 0, 2), (1, 0, 1)]


@pytest.mark.parametrize("thickness", [0.2, 1e-6])
def test_a_ring_has_a_handle_however_thin_it_is(thickness):
    builder = ur.Builder(3)
    x = absolute(builder, builder.input)
    pair = absolute(builder, builder.dense(x, [[1, 1, 0], [0, 0, 1]], [-0.6, 0]))
    shape = ur.level_set(builder.build(largest(builder, pair)), cube(3), level=thickness)
    assert shape.betti == (1, 2, 1) and uses_of_edges(shape) == {2}
    assert shape.volume == pytest.approx(8 * 0.6 * thickness * 2 * thickness, rel=1e-4)


@pytest.mark.parametrize(("curve", "level"), [("sigmoid", 0.6), ("tanh", 0.5)])
def test_the_level_is_that_of_the_output_after_its_activation(curve, level):
    net = norm_network(3, finish=lambda b, y: b.transform(y, curve))
    shape = ur.level_set(net, cube(3), level=level)
    assert len(shape) == 8
    np.testing.assert_allclose(net(shape.vertices), level, atol=1e-15)
    with pytest.raises(ur.ModelError, match="never takes that value"):
        ur.level_set(net, cube(3), level=1.5)


@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_scale_changes_nothing(scale):
    layers = mlp_layers("mlp-3-12x3-1")
    level = float(chain(layers)(np.zeros((1, 3)))[0, 0])
    plain = ur.level_set(chain(layers), cube(3), level=level)
    (first, shift), (last, bias) = ((w.astype(float), b.astype(float)) for w, b in layers[::3])
    net = chain([(first / scale, shift), *layers[1:3], (last * scale, bias * scale)])
    scaled = ur.level_set(net, cube(3, scale), level=level * scale)
    assert (len(scaled), scaled.betti) == (len(plain), plain.betti) and len(plain) > 50
    assert scaled.measure == pytest.approx(plain.measure * scale**2)


def test_three_classes_meet_along_a_line_behind_a_softmax():
    builder = ur.Builder(3)
    scores = builder.dense(builder.input, [[1, 0, 0], [0, 1, 0], [0, 0, 0], [0, 1, 0]])
    net = builder.build(builder.transform(scores, "softmax"))
    shape = ur.decision_boundary(net, cube(3))
    assert (len(shape.vertices), shape.betti, uses_of_edges(shape)) == (8, (1, 0, 0), {1, 2, 3})
    assert shape.measure == pytest.approx(4 + 2 * 2**0.5)
    assert {tuple(sorted(pair)) for pair in shape.sides.tolist()} == {(0, 1), (0, 2), (1, 2)}
    with pytest.raises(ur.ModelError, match="softmax"):
        ur.level_set(net, cube(3), level=0.5)


def test_a_slice_is_measured_in_its_coordinates_and_in_the_inputs():
    domain = ur.Slice(np.zeros(5), *(np.eye(5)[[0, 2, 4]] * [[2], [3], [4]]))
    shape = ur.level_set(norm_network(5), domain, level=1)
    assert (shape.volume, shape.input_volume) == pytest.approx((4 / 3 / 24, 4 / 3))
    assert shape.input_measure == pytest.approx(4 * 3**0.5)
    assert "Area in input units" in str(shape)


def test_workers_change_nothing():
    net = mlp("mlp-3-24x3-3")
    alone = ur.decision_boundary(net, cube(3), 1)
    with ThreadPoolExecutor(2) as executor:
        shared = ur.decision_boundary(net, cube(3), executor=executor)
    assert len(alone) > 1000
    assert (alone.faces == shared.faces).all() and (alone.vertices == shared.vertices).all()


@pytest.mark.parametrize(
    ("dimension", "options", "message"),
    [
        (4, {}, "4-dimensional"),
        (1, {}, "1-dimensional"),
        (2, {"output": 1}, "from 0 to 0"),
        (2, {"level": np.nan}, "finite number"),
        (2, {"level": 0.5, "max_memory": 4000}, "raise max_memory="),
        (2, {"level": 0.5, "seconds": Budget(steps=1)}, "time ran out"),
    ],
)
def test_refusals(dimension, options, message):
    with pytest.raises(ur.UnrectifyError, match=message):
        ur.level_set(norm_network(dimension), cube(dimension), **options)


def test_a_network_without_classes_has_no_decision_boundary():
    with pytest.raises(ur.ModelError, match="no decision boundary"):
        ur.decision_boundary(norm_network(2).with_decision("none"), cube(2))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "vertices", "area", "volume"),
    [("fox", 28_314, 2.47454308, 0.119055670), ("hammer", 90_452, 2.00431101, 0.097961691)],
)
def test_neural_distance_fields(shared, name, vertices, area, volume):
    net = ur.load(shared / "networks" / "shapes" / f"sdf_{name}.onnx")
    shape = ur.level_set(net, cube(3))
    assert (len(shape.vertices), shape.betti, uses_of_edges(shape)) == (vertices, (1, 0, 1), {2})
    assert (shape.measure, shape.volume) == pytest.approx((area, volume), abs=1e-8)
    assert np.abs(net(shape.vertices)).max() < 1e-9


def test_a_large_score_that_would_hide_a_boundary_is_refused():
    net = chain([([[1.0, 0], [-1, 0]], [0, 0]), ([[1e9, 0], [0, 1e-6], [0, 0]], [0, 0, 5e-7])])
    with pytest.raises(ur.PrecisionError, match="would count as tied"):
        ur.decision_boundary(net, cube(2))
