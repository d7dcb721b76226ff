"""The rule for zeros moves results by rounding only, or else the network is refused."""

import dataclasses

import numpy as np
import pytest
from bound_cases import ample
from seeded import chain, cube, mlp

import unrectify as ur
from unrectify.domains.properties import Clause, Property
from unrectify.regions.enumeration import scheduling as enumeration
from unrectify.support.budget import Budget

CLIP = [(-1, -1), (1, 1)]


def deep_identity(layers, shift=0.0):
    """x - shift, as relu(z) - relu(-z) again and again."""
    middle = [([[1.0, -1], [-1, 1]], [0, 0])] * (layers - 1)
    return chain([([[1.0], [-1]], [-shift, shift]), *middle, ([[1.0, -1]], [0])])


def control_loop(steps):
    """A rotating plant under a saturated controller, which settles at a fixed point."""
    builder = ur.Builder(2)
    x = builder.input
    for _ in range(steps):
        force = builder.piecewise(builder.dense(x, [[-0.5, -1.2]]), CLIP)
        drift = builder.dense(x, [[0.98, 0.6], [-0.1, 1.0]], [0.03, 0.01])
        x = builder.add(drift, builder.dense(force, [[0.15], [0.6]]))
    return builder.build(x)


def steep_clips(layers, gain=10.0, centre=0.0):
    builder = ur.Builder(1)
    x = builder.scale(builder.input, shift=-centre)
    for layer in range(layers):
        x = builder.piecewise(builder.dense(x, [[gain]]), CLIP, name=f"clip{layer}")
    return builder.build(x)


def above(net, level, strict):
    row = np.eye(1, net.output_size)
    return Property(cube(net.input_size), (Clause(row, np.array([-level]), np.array([strict])),))


@pytest.mark.slow
@pytest.mark.parametrize("shift", [0.0, 0.3])
@pytest.mark.parametrize("layers", [100, 160])
def test_a_deep_identity(layers, shift):
    net = deep_identity(layers, shift)
    regions = ur.partition(net, cube(1))
    reach = regions.output_range
    assert len(regions) == ur.count_regions(net, cube(1)) == 2
    assert (reach.lower[0], reach.upper[0]) == pytest.approx((-1 - shift, 1 - shift), rel=1e-14)
    np.testing.assert_allclose(regions.class_shares, [(1 + shift) / 2, (1 - shift) / 2])
    assert regions.patterns().sum(1).tolist() == [layers, layers]
    assert ur.piece_at(net, [0.7]).matrix == 1
    assert ur.census(net, [[-0.9], [-0.5], [0.5], [0.9]])[-1].regions == 2
    assert ur.verify(net, above(net, 0.5, True)).share == pytest.approx((0.5 - shift) / 2)
    assert ur.verify(net, above(net, 1.01, False)).holds is True
    bracket = ur.lipschitz(net, cube(1), seconds=ample())
    assert (bracket.lower, bracket.upper) == pytest.approx((1, 1))


@pytest.mark.slow
def test_a_long_control_loop():
    net = control_loop(150)
    settled, regions = net(np.zeros(2)), ur.partition(net, cube(2))
    assert settled[0] > 0.05 and len(regions) == ur.count_regions(control_loop(20), cube(2)) > 2
    np.testing.assert_allclose(regions.output_range.lower, settled, rtol=1e-12)
    np.testing.assert_allclose(regions.output_range.upper, settled, rtol=1e-12)
    assert ur.verify(net, above(net, settled[0] * (1 + 1e-9), False)).holds is True
    assert ur.verify(net, above(net, settled[0] * (1 - 1e-9), False)).holds is False


@pytest.mark.parametrize("layers", [14, 18])
def test_regions_far_smaller_than_the_domain(layers):
    regions = ur.partition(steep_clips(layers), cube(1))
    widths = np.sort(regions.volumes)
    assert len(regions) == 2 * layers + 1
    assert widths[0] == pytest.approx(2 * 10.0**-layers, rel=1e-9, abs=0)
    reach = regions.output_range
    assert (reach.lower[0], reach.upper[0]) == pytest.approx((-1, 1), rel=1e-9)


def difference_of_steps():
    """1 on a stretch of width 1e-15, and 0 elsewhere."""
    builder = ur.Builder(1)
    x = builder.series(builder.input, steep_clips(15, centre=0.3))
    steps = builder.piecewise(builder.dense(x, [[10], [10]], [5, -5]), CLIP)
    return builder.build(builder.dense(steps, [[0.5, -0.5]]))


def narrow_spike(centre, height=1.0):
    builder = ur.Builder(1)
    distance = builder.piecewise(builder.dense(builder.input, [[1]], [-centre]), [(0, 0)], -1, 1)
    spike = builder.relu(builder.dense(distance, [[-1e15]], [1]), "spike")
    return builder.build(builder.scale(spike, height))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("net", "node"),
    [
        (steep_clips(18, centre=0.3), r"dense#\d+"),
        (steep_clips(40), r"dense#\d+"),
        (difference_of_steps(), r"dense#\d+"),
        (narrow_spike(0.25), "spike"),
        (narrow_spike(0.25, 1e-20), "spike"),
        (chain([([[1.0]], [1e20]), ([[1.0]], [-1e20]), ([[1.0]], [0])]), "dense2"),
        (chain([([[1e200]], [0])] * 3), "relu2"),
    ],
)
def test_what_float64_cannot_resolve_is_refused_by_name(net, node, tmp_path):
    for find in (ur.partition, ur.count_regions):
        with pytest.raises(ur.PrecisionError, match=f"'{node}'"):
            find(net, cube(1))
    with pytest.raises(ur.PrecisionError):
        ur.stream_regions(net, cube(1), tmp_path / "regions")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("limit", [1e9, 1e20, 1e300])
@pytest.mark.parametrize("guard", ["clip", "max"])
@pytest.mark.parametrize("place", [0, 2, 4])
def test_a_limit_that_is_never_reached_changes_nothing(place, guard, limit):
    plain, builder = mlp("mlp-2-16x2-3"), ur.Builder(2)
    x = builder.input
    for node in plain.nodes[1:]:
        if node.index == place + 1 and guard == "clip":
            x = builder.piecewise(x, [(-limit, -limit), (limit, limit)])
        elif node.index == place + 1:
            both = builder.concat([x, np.full(x.size, -limit)])
            x = builder.maximum(both, both.positions().reshape(2, -1)[::-1])
        x = builder.node(node.op, x)
    net, rows = builder.build(x), np.random.default_rng(0).uniform(-1, 1, (500, 2))
    ours, theirs = ur.partition(net, cube(2)), ur.partition(plain, cube(2))
    assert len(ours) == len(theirs) == len(np.unique(ours.patterns(), axis=0))
    np.testing.assert_allclose(ours.class_shares, theirs.class_shares)
    np.testing.assert_allclose(ur.piece_at(net, rows[0]).matrix, ur.piece_at(plain, rows[0]).matrix)
    np.testing.assert_array_equal(
        ur.census(net, rows).region_ids(), ur.census(plain, rows).region_ids()
    )


@pytest.mark.parametrize("floor", [0.0, 1e-7])
@pytest.mark.parametrize("kink", [0.0, 0.5])
def test_a_large_output_does_not_blur_the_small_ones(kink, floor):
    hidden = [[1.0], [-1.0]], [-kink, kink]
    net = chain([hidden, ([[1e9, 0], [0, 1e-6], [0, 0]], [floor, 0, 5e-7])])
    shares = ur.partition(net, cube(1)).class_shares
    np.testing.assert_allclose(shares, [(1 - kink) / 2, (0.5 + kink) / 2, 0.25], atol=1e-9)
    exceeds = Clause(np.array([[-1.0, 1, 0]]), np.zeros(1), np.array([True]))
    verdict = ur.verify(net, Property(cube(1), (exceeds,)))
    assert (verdict.holds, verdict.share) == (False, pytest.approx((1 + kink - 1e6 * floor) / 2))


def test_an_output_that_cancels_is_zero():
    net = chain([([[0.1, 1], [0.2, 1], [0.3, 2]], [5, 5, 10]), ([[1, 1, -1]], [0])])
    regions = ur.partition(net, cube(2))
    assert np.abs([regions.output_range.lower, regions.output_range.upper]).max() < 1e-15
    assert regions.class_shares.tolist() == [1, 0]


@pytest.mark.parametrize(("radius", "scale"), [(1, 1), (1e-6, 1), (1, 1e9), (1e3, 1e-9)])
def test_a_network_less_itself_is_zero_at_any_scale(radius, scale):
    net, builder = mlp("mlp-2-16x3-1"), ur.Builder(2)
    copies = [builder.scale(builder.series(builder.input, net), s) for s in (scale, -scale)]
    regions = ur.partition(builder.build(builder.add(*copies)), cube(2, radius))
    assert len(regions) == ur.count_regions(net, cube(2, radius))
    assert np.abs(regions.tree.maps).max() <= 1e-14 * scale * max(1, radius)


@pytest.mark.parametrize("radius", [1e14, 1e20, 3e38])
@pytest.mark.parametrize("breakpoints", [CLIP, [(0, 0), (6, 6)]])
def test_a_bounded_activation_on_a_huge_box_is_refused_but_still_decided(breakpoints, radius):
    builder = ur.Builder(1)
    net = builder.build(builder.piecewise(builder.input, breakpoints, name="clip"))
    with pytest.raises(ur.PrecisionError, match="'clip'"):
        ur.partition(net, cube(1, radius * 10))
    for level, holds in ((0.5, False), (6.5, True)):
        prop = Property(cube(1, radius * 10), above(net, level, False).unsafe)
        assert ur.verify(net, prop).holds is holds


@pytest.mark.parametrize(("height", "bias"), [(1, 0), (1e-8, 0), (1, 1e4)])
def test_neither_a_large_input_nor_a_bias_excuses_a_lost_spike(height, bias):
    builder = ur.Builder(2)
    spike = builder.series(builder.dense(builder.input, [[1, 0]]), narrow_spike(0.25))
    net = builder.build(builder.dense(spike, [[height]], [bias]))
    with pytest.raises(ur.PrecisionError):
        ur.partition(net, ur.Box([-1, 0], [1, 1e9]))


def test_classes_behind_a_large_common_offset():
    net = chain([([[1.0], [-1]], [0, 0]), ([[1.0, -1], [0, 0]], [1e13, 1e13 + 0.5])])
    np.testing.assert_allclose(ur.partition(net, cube(1)).class_shares, [0.25, 0.75])


@pytest.mark.slow
@pytest.mark.parametrize(("weight", "layers"), [(1e-170, 2), (1e-60, 6), (1e-40, 9)])
def test_underflow_on_the_way_is_refused_and_falsifies_no_proof(weight, layers):
    net = chain([([[w]], [0]) for w in np.repeat([weight, 1 / weight], layers)])
    with pytest.raises(ur.PrecisionError, match="underflow"):
        ur.partition(net, cube(1))
    assert ur.verify(net, above(net, 0.5, False)).holds is False
    for domain in (None, cube(1)):
        assert ur.lipschitz(net, domain, seconds=Budget(steps=1000)).upper >= 1 - 1e-12


def test_a_census_sees_through_noise_behind_averaging_layers():
    random = np.random.default_rng(0)
    layers = [(random.uniform(0, 2 / 64, (64, size)), np.zeros(64)) for size in (2, *[64] * 10)]
    twice = np.tile(random.uniform(0, 1, 64), (2, 1)) * [[3], [5]]
    net = chain([*layers, (twice, [0, 0]), ([[5, -3]], [0]), ([[1]], [0])])
    assert ur.census(net, random.uniform(1, 2, (200, 2)))[-1].regions == 1


@pytest.mark.parametrize(
    ("damage", "error"),
    [
        (lambda tree: {"maps": tree.maps * (1 + 1e-6)}, ur.PrecisionError),
        (lambda tree: {"leaves": tree.leaves[::2], "maps": tree.maps[::2]}, ur.InconsistencyError),
    ],
    ids=["wrong maps", "missing regions"],
)
def test_a_faulty_search_is_caught(damage, error, monkeypatch):
    def faulty(task, job, run_job=enumeration.run_job):
        outcome = run_job(task, job)
        tree = dataclasses.replace(outcome.tree, **damage(outcome.tree))
        return dataclasses.replace(outcome, tree=tree)

    monkeypatch.setattr(enumeration, "run_job", faulty)
    with pytest.raises(error):
        ur.partition(mlp("mlp-2-16x2-1"), cube(2))
