"""Sampled views, against the forward pass in float64 and against closed forms."""

import itertools
import time

import numpy as np
import pytest
from seeded import cube, mlp
from small_classifiers import network

import unrectify as ur
from unrectify.shapes.sampling.classes import enclosed_classes
from unrectify.support.budget import Budget

BOX, PLENTY = ur.Box([-2, -1], [1, 3]), 10**6


def sampled(net, domain=BOX, steps=PLENTY, **options):
    return ur.sample_view(net, domain, seconds=Budget(steps=steps), workers=1, **options)


def probes(domain, stops=1025, count=4000):
    """Random places of an image, and the inputs there."""
    places = np.random.default_rng(0).integers(0, stops, (domain.dimension, count))
    return tuple(places), domain.inputs_at(places[::-1].T * 2 / (stops - 1) - 1)


def bowl(**options):
    """x² + y², whose level 1 is a circle."""
    b = ur.Builder(2)
    return b.build(b.dense(b.multiply(b.input, b.input), [[1, 1]]), **options)


def costly(b, x):
    """The same two values, through so many weights that float32 is tried."""
    return b.dense(b.dense(x, np.eye(9000, 2)), np.eye(2, 9000))


@pytest.mark.parametrize("name", ["mlp-2-16x2-10", "mlp-2-12x3-1", "mlp-2-3x1-2"])
@pytest.mark.parametrize("decision", ["largest", "smallest"])
def test_an_exact_boundary_gives_exact_classes_however_coarse_the_samples(name, decision):
    net = mlp(name).with_decision(decision)
    view, (places, inputs) = sampled(net, resolution=2), probes(BOX)
    assert view.boundary is not None and len(view) == 9
    assert (view.class_image[places] == net.decision.classes_of(net(inputs))).all()


@pytest.mark.parametrize("seed", range(6))
def test_an_exact_curve_tells_the_classes_in_a_polytope(seed):
    random, net = np.random.default_rng(seed), mlp("mlp-2-16x2-10")
    sides = np.array([[1, 1], [-1, -0.8], [0.2, -1], [-1, 0.7]]) + random.normal(size=(4, 2)) / 9
    domain = ur.Polytope(sides, [0.3, 0.3, 2, 2] + sides @ random.normal(size=2))
    curve, (places, inputs) = ur.decision_boundary(net, domain, 1), probes(domain, 200)
    classes = net.decision.classes_of(net(inputs))
    expected = np.where((inputs @ sides.T < domain.b).all(1), classes, -1)
    assert (enclosed_classes(curve, 200, expected.max())[places] == expected).all()


def test_a_curved_boundary_lies_far_nearer_than_the_samples_are_apart():
    view = sampled(bowl(decision=1.0), ur.Box([-1.5, -2], [2.5, 2]), resolution=64)
    assert view.boundary is None and view.spacing == (16, 64) and len(view) < 65**2 / 4
    radii = np.linalg.norm(view.segments, axis=-1)
    assert np.abs(radii - 1).max() < 4 / 64 / 20
    length = np.linalg.norm(np.diff(view.segments, axis=1), axis=-1).sum()
    assert length == pytest.approx(2 * np.pi, rel=2e-3)


def test_refining_misplaces_fewer_points_than_an_even_grid_of_more_samples():
    b = ur.Builder(2)
    net = b.build(b.series(b.transform(b.input, "tanh"), mlp("mlp-2-16x2-10")))
    view, (places, inputs) = sampled(net, resolution=128), probes(BOX, count=20_000)
    stops, true = int(len(view) ** 0.5) + 1, net(inputs).argmax(1)
    nearest = BOX.from_unit(((BOX.to_unit(inputs) + 1) / 2 * stops).round() / stops * 2 - 1)
    assert 10 * (view.class_image[places] != true).sum() < (net(nearest).argmax(1) != true).sum()


def test_values_and_slopes_are_those_of_a_closed_form_on_a_skewed_slice():
    domain = ur.Slice([0.5, 0.2], [1, 0.5], [-0.3, 2])
    view, (places, inputs) = sampled(bowl(decision="none"), domain, resolution=256), probes(domain)
    assert view.class_image is None and not len(view.segments)
    np.testing.assert_allclose(view.output_image()[places], (inputs**2).sum(1), atol=0.003)
    slopes = 2 * np.linalg.norm(inputs, axis=1)
    np.testing.assert_allclose(view.slope_image[places], slopes, atol=0.08)


def test_without_classes_samples_gather_where_the_output_bends():
    b = ur.Builder(2)
    step = b.transform(b.dense(b.input, [[40, 30]]), "tanh")
    net = b.build(b.add(step, b.dense(b.input, [[0.1, 0]])), decision="none")
    view = sampled(net, cube(2), resolution=128)
    finest = view.points[view.lattice.cells[view.lattice.sizes == 1]]
    assert len(finest) and np.abs(finest @ [0.8, 0.6]).max() < 0.15


def test_a_line_has_the_places_where_its_class_changes():
    view = sampled(bowl(decision=1.0), ur.Segment([-2, 0.6], [2, 0.6]))
    np.testing.assert_allclose(view.segments, [[0.3], [0.7]], atol=1e-5)
    assert view.class_image[[0, 512, -1]].tolist() == [1, 0, 1]


def test_float32_is_used_where_it_is_good_enough():
    b = ur.Builder(2)
    net = b.build(costly(b, b.input), decision="none")
    view = sampled(net, resolution=16)
    assert (view.precision, view.notes) == ("float32", ())
    np.testing.assert_allclose(view.values, view.points, atol=1e-5)


@pytest.mark.parametrize("fault", ["offset", "zoom", "overflow", "corner", "close race"])
def test_what_float32_would_draw_wrongly_is_drawn_in_float64(fault):
    b, domain, decision = ur.Builder(2), BOX, "none"
    x = costly(b, b.input)
    if fault == "offset":
        x = b.scale(b.scale(x, 1.0, 1e7), 1.0, -1e7)
    elif fault == "zoom":
        domain = BOX.scaled(1e-7)
    elif fault == "overflow":
        x = b.scale(b.scale(x, 1e30), 1e30)
    elif fault == "corner":  # Huge values cancel only near a place that the first samples miss.
        ramps = b.relu(b.dense(x, [[1, 0], [-1, 0], [0, 1], [0, -1]]))
        hill = b.dense(ramps, [[-1] * 4], [0.4])
        huge = b.dense(b.relu(hill), [[1e10], [1e10]])
        x = b.add(b.add(x, huge), b.scale(huge, -1.0))
    else:
        x, decision = b.transform(b.dense(x, [[1, 0], [1, 1e-8]]), "sin"), "largest"
    view = sampled(net := b.build(x, decision=decision), domain, resolution=32)
    assert view.precision == "float64" and "In float32 an output errs" in view.notes[0]
    np.testing.assert_allclose(view.values, net(view.points), rtol=1e-12, atol=1e-5)


def test_rounding_that_shows_even_in_float64_is_reported():
    net = network(lambda b, z: b.scale(b.scale(z, 1.0, 1e15), 1.0, -1e15), decision="none")
    assert "Even in float64" in sampled(net, resolution=8).notes[0]


def test_what_is_not_finite_is_left_blank_and_has_no_boundary():
    net = network(lambda b, z: b.add(b.transform(z, "log"), z), decision=0.0)
    view = sampled(net, cube(2), resolution=64)
    assert "not finite" in view.notes[-1] and view.summary().to_json()["largest"] == 1
    assert view.class_image[9, [100, 600, 1000]].tolist() == [-1, 0, 1]
    np.testing.assert_allclose(view.segments[..., 0], 0.567143, atol=1e-3)
    assert view.plot().axes[0].images[0].get_array()[9, 100, 3] == 0


def test_more_steps_give_more_samples_and_then_exact_parts(monkeypatch):
    net = mlp("mlp-2-8x2-3")
    few, more, most = (sampled(net, steps=n, resolution=128, inset_regions=20) for n in (1, 3, 900))
    assert len(few) < len(more) < len(most) and few.boundary is few.inset is None
    assert len(most.boundary) and 1 < len(most.inset) <= 20
    monkeypatch.setattr(time, "time", itertools.count(2e9, 1e4).__next__)
    again = sampled(net, steps=900, resolution=128, inset_regions=20)
    assert again.summary().to_json() == most.summary().to_json()


@pytest.mark.parametrize(
    ("domain", "resolution", "words"),
    [
        (cube(3), 8, "3-dimensional"),
        (ur.Polytope([[1, 1], [-1, 0], [0, -1]], [1, 0, 0]), 8, "polytope"),
        *((cube(2), wrong, "from 2 to 4096") for wrong in (1, 10**6, 2.5, None)),
    ],
)
def test_what_cannot_be_sampled_is_refused(domain, resolution, words):
    with pytest.raises(ur.UnrectifyError, match=words):
        sampled(mlp(f"mlp-{domain.dimension}-4x1-1"), domain, resolution=resolution)
