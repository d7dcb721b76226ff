"""Preimages against the rational oracle and the forward pass."""

import math

import numpy as np
import pytest
from exact_oracle import build, exact_regions, nudged, random_dag
from scipy.spatial import ConvexHull
from seeded import chain, cube, mlp

import unrectify as ur


def oracle_share(steps, dimension, meets, rows):
    """The oracle cuts along each row. ``meets`` is then asked at each cell's centre."""
    end, relu = len(steps), ([(0, 0)], 0, 1)
    more = [("dense", [end], (rows[:, :-1], rows[:, -1])), ("piecewise", [end + 1], relu)]
    more.append(("concat", [end + 1, end + 2], None))
    total = 0.0
    for vertices, forms in exact_regions(steps + more, dimension):
        if meets(*(forms[: len(rows)] @ np.append(vertices.mean(0), 1))):
            points = vertices.astype(float)
            total += np.ptp(points) if dimension == 1 else ConvexHull(points).volume
    return total / 2**dimension


def check_polytopes(found, is_inside, points=None):
    """Random points are in just one polytope's half-spaces, or in none."""
    if points is None:
        points = found.domain.from_unit(found.domain.first_cell.sample(500, 0))
    counts = sum(((points @ a.T <= b).all(1) for a, b in (own.halfspaces for own in found)), 0)
    np.testing.assert_array_equal(counts, is_inside(found.domain.points(points)).astype(int))
    np.testing.assert_array_equal(found.locate(points) >= 0, counts == 1)


@pytest.mark.parametrize("maps", [False, True])
@pytest.mark.parametrize("seed", range(9))
def test_classes_and_conditions_have_the_oracles_volumes(seed, maps):
    dimension = 1 + seed % 3
    steps = random_dag(seed, dimension, 2)
    net, rows = build(steps, dimension).with_decision("largest"), np.array([[1, -1, 0], [1, 0, -1]])
    for target, meets in (
        (0, lambda lead, _: lead >= 0),
        (1, lambda lead, _: lead < 0),
        ("y0 > y1 and y0 <= 1", lambda lead, rise: lead > 0 and rise <= 0),
        ("y1 >= y0 or y0 > 1", lambda lead, rise: lead <= 0 or rise > 0),
    ):
        found = ur.preimage(net, cube(dimension), target, maps=maps)
        assert found.share == pytest.approx(oracle_share(steps, dimension, meets, rows), abs=1e-12)
        if maps and len(found):
            values = np.einsum("nod,nd->no", found.matrices, found.centres) + found.offsets
            np.testing.assert_allclose(values, net(found.centres), atol=1e-12)


@pytest.mark.parametrize("gap", [1e-16, 1e-14, 1e-13, 1e-12, 1e-10])
def test_nearly_equal_scores_still_fill_the_domain(gap):
    steps = random_dag(3, 2)
    steps.append(("dense", [len(steps)], (np.array([[1, 0]] * 3 + [[0, 1]]), np.zeros(4))))
    net = build(nudged(steps, 0, gap), 2).with_decision("largest")
    shares = [ur.preimage(net, cube(2), number).share for number in range(4)]
    assert math.fsum(shares) == pytest.approx(1, abs=1e-9)
    np.testing.assert_allclose(shares, ur.partition(net, cube(2)).class_shares, atol=1e-9)


def test_a_large_score_does_not_blur_the_small_ones():
    net = chain([([[1.0], [-1.0]], [0, 0]), ([[1e9, 0], [0, 1e-6], [0, 0]], [0, 0, 5e-7])])
    shares = [ur.preimage(net, cube(1), number).share for number in range(3)]
    assert shares == pytest.approx([0.5, 0.25, 0.25])


def test_settled_cells_stay_whole_and_maps_cut_them():
    net = mlp("mlp-3-24x3-4").with_decision("smallest", ["a", "b", "c>d", "e"])
    regions = ur.partition(net, cube(3))
    number = int(regions.class_shares.argmax())
    found = ur.preimage(net, cube(3), net.decision.names[number])
    fine = found.with_maps()
    assert found.share == pytest.approx(regions.class_shares[number]) == fine.share
    assert len(found) < len(fine) / 2
    check_polytopes(found, lambda x: net(x).argmin(1) == number)
    assert ur.preimage(net, cube(3), "c>d").target.label == 2
    with pytest.raises(ur.UnrectifyError, match="maps=True"):
        _ = found.matrices


def test_cells_that_bounds_settle_are_not_searched():
    net, seen = mlp("mlp-2-48x4-1"), []
    regions = ur.partition(net, cube(2))
    level = float(np.median(net(regions.centres)))
    found = ur.preimage(net, cube(2), f"y0 > {level}", progress=seen.append)
    assert found.share == pytest.approx(found.with_maps().share, abs=1e-12)
    assert seen[-1] < len(regions) / 4
    check_polytopes(found, lambda x: net(x)[:, 0] > level)


def test_conditions_behind_a_sigmoid_and_on_the_inputs():
    builder = ur.Builder(3)
    net = builder.build(
        builder.transform(builder.series(builder.input, mlp("mlp-3-8x2-1")), "sigmoid")
    )
    plane = ur.Slice([0, 0, 0.2], [1, 0, 0], [0, 2, 1])
    level = float(np.median(net(plane.points(plane.first_cell.sample(99, 1)))))
    found = ur.preimage(net, plane, f"y0 > {level} and x0 < x1")
    check_polytopes(found, lambda x: (net(x)[:, 0] > level) & (x[:, 0] < x[:, 1]))
    assert 0 < found.share < 1 and "Area in input units" in str(found)


def test_a_polytope_is_filled():
    net, triangle = mlp("mlp-2-8x2-3"), ur.Polytope([[-1, 0], [0, -1], [1, 2]], [3, 3, 1])
    found = [ur.preimage(net, triangle, number) for number in range(3)]
    assert math.fsum(own.volumes.sum() for own in found) == pytest.approx(25)
    for number, own in enumerate(found):
        check_polytopes(own, lambda x, number=number: net(x).argmax(1) == number)


@pytest.mark.parametrize("maps", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_the_whole_space(seed, maps, tmp_path):
    """An input that only the condition reads divides the space too."""
    builder, dimension = ur.Builder(2 + seed % 2), 2 + seed % 2
    first_two = builder.gather(builder.input, np.arange(2))
    net = builder.build(builder.series(first_two, build(nudged(random_dag(seed, 2, 2), 0, 0.3), 2)))
    random = np.random.default_rng(seed)
    points = random.normal(size=(500, dimension)) * np.geomspace(0.1, 1e4, 500)[:, None]
    target = f"y0 > x{dimension - 1} + 1 or y1 < -2"
    found = ur.preimage(net, ur.Everywhere(dimension), target, maps=maps)
    check_polytopes(found, lambda x: (net(x)[:, 0] > x[:, -1] + 1) | (net(x)[:, 1] < -2), points)
    assert found.share is None and np.isinf(found.volumes).any() and "∞" in str(found)
    assert len(found.to_frame()) == len(found)
    if maps:
        owners = found.locate(points)
        values = np.einsum("nod,nd->no", found.matrices[owners], points) + found.offsets[owners]
        np.testing.assert_allclose(values[owners >= 0], net(points)[owners >= 0], atol=1e-7)
    if seed == 0:
        assert found.plot(tmp_path / "whole.png")


def test_an_empty_preimage_is_a_result(tmp_path):
    for domain, target in ((cube(2), "y0 > 1000"), (ur.Everywhere(2), ur.Clause([0], -1))):
        found = ur.preimage(mlp("mlp-2-8x2-1"), domain, target)
        assert (len(found), found.locate([[0, 0]]).tolist()) == (0, [-1]) and not found.share
        assert len(found.to_frame()) == 0 and found.plot(tmp_path / "none.png")
        found.export(tmp_path / "none.mat")


@pytest.mark.parametrize(
    ("target", "words"),
    [(7, "no class 7"), ("y9 > 0", "no y9"), ([3], "Clause"), ("y0 > 0.4", "curved")],
)
def test_a_bad_target_is_refused(target, words):
    builder = ur.Builder(3)
    with pytest.raises(ur.UnrectifyError, match=words):
        ur.preimage(builder.build(builder.transform(builder.input, "softmax")), cube(3), target)


def test_the_advisories_of_acas_xu_fill_the_box(real):
    net = ur.load(real / "acasxu_1_1.onnx", decision="smallest")
    box = ur.load_property(real / "acasxu_prop_3.vnnlib").box
    shares = [ur.preimage(net, box, number).share for number in range(5)]
    assert math.fsum(shares) == pytest.approx(1, abs=1e-10) and np.count_nonzero(shares) > 1
