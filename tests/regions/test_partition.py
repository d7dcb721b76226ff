"""What a partition offers, and what it refuses."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from seeded import chain, cube, mlp, mlp_layers

import unrectify as ur
from unrectify.domains.properties import Clause, Property
from unrectify.regions.storage.archives import VERSION


@pytest.fixture(scope="module")
def classifier():
    return ur.partition(mlp("mlp-2-16x2-4"), ur.Box([-1, 0], [3, 2]))


def random_places(domain, count):
    return np.random.default_rng(0).uniform(domain.low, domain.high, (count, domain.dimension))


def test_threads_do_not_change_the_result():
    one, many = (ur.partition(mlp("mlp-2-64x4-1"), cube(2), workers) for workers in (1, 4))
    np.testing.assert_array_equal(one.tree.planes, many.tree.planes)
    np.testing.assert_array_equal(one.tree.maps, many.tree.maps)


@pytest.mark.parametrize("factor", [1e-12, 1e12])
def test_rescaling_keeps_the_regions(factor):
    (w1, b1), (w2, b2), last = [
        (w.astype(float), b.astype(float)) for w, b in mlp_layers("mlp-2-16x2-1")
    ]
    assert (
        len(ur.partition(chain([(w1 * factor, b1 * factor), (w2 / factor, b2), last]), cube(2)))
        == 402
    )
    assert len(ur.partition(chain([(w1 / factor, b1), (w2, b2), last]), cube(2, factor))) == 402


def test_a_very_deep_network_loses_no_region():
    net, domain = mlp("mlp-1-24x90-1"), cube(1, 50)
    regions = ur.partition(net, domain)
    places = random_places(domain, 2000)
    found, expected = regions.locate(places), net(places)
    ours = regions.matrices[found, 0] * places + regions.offsets[found]
    np.testing.assert_allclose(ours, expected, atol=1e-10 * np.abs(expected).max())


def test_a_cell_with_more_facets_than_one_word_of_bits():
    angles = np.linspace(0, math.tau, 150, endpoint=False)
    builder = ur.Builder(2)
    sides = builder.dense(
        builder.input, np.column_stack([np.cos(angles), np.sin(angles)]), [-0.5] * 150
    )
    regions = ur.partition(builder.build(builder.max_pool(sides, 150, rectify=True)), cube(2))
    centre = regions[regions.locate([0, 0])[0]]
    assert (len(regions), len(centre.vertices), len(regions.neighbours(centre.index))) == (
        151,
        150,
        150,
    )
    assert centre.volume == pytest.approx(150 * 0.25 * math.tan(math.pi / 150))


def test_eight_free_axes_among_more():
    builder = ur.Builder(10)
    box = ur.Box([-1] * 8 + [2, 2], [3] * 8 + [2, 2])
    regions = ur.partition(builder.build(builder.relu(builder.input)), box)
    expected = [3.0**k for k in range(9) for _ in range(math.comb(8, k))]
    np.testing.assert_allclose(np.sort(regions.volumes), expected)


def test_halfspaces_are_the_facets(classifier):
    places = random_places(classifier.domain, 2000)
    found = classifier.locate(places)
    for region in list(classifier)[::10]:
        a, b = region.halfspaces
        assert len(a) == len(region.vertices)
        np.testing.assert_array_equal((places @ a.T <= b).all(1), found == region.index)


def test_locate_covers_edges_and_refuses_the_outside(classifier):
    assert (classifier.locate(classifier.vertices[0]) >= 0).all()
    assert classifier.locate([[3.1, 1], [np.nan, 1]]).tolist() == [-1, -1]
    with pytest.raises(ur.DomainError, match="2 coordinates"):
        classifier.locate([[0, 0, 0]])


def test_range_is_reached_and_never_passed(classifier):
    net, reach = classifier.network, classifier.output_range
    np.testing.assert_allclose(net(reach.lower_inputs).diagonal(), reach.lower)
    np.testing.assert_allclose(net(reach.upper_inputs).diagonal(), reach.upper)
    values = net(random_places(classifier.domain, 5000))
    assert (reach.lower <= values).all() and (values <= reach.upper).all()


@pytest.mark.parametrize("name", ["mlp-2-16x2-4", "mlp-4-8x2-3"])
def test_class_shares_match_sampling(name):
    net = mlp(name)
    regions = ur.partition(net, cube(net.input_size, 3))
    classes = net(random_places(regions.domain, 200_000)).argmax(1)
    sampled = np.bincount(classes, minlength=net.output_size) / len(classes)
    np.testing.assert_allclose(regions.class_shares, sampled, atol=0.004)


def test_boundary_parts_the_classes(classifier):
    ends, net = classifier.decision_boundary, classifier.network
    normals = (ends[:, 1] - ends[:, 0]) @ [[0, 1], [-1, 0]]
    left, right = (net(ends.mean(1) + side * normals).argmax(1) for side in (1e-7, -1e-7))
    assert len(ends) > 10 and (left != right).all()


@pytest.mark.parametrize("rectified", [False, True])
def test_zero_level_of_a_diamond(rectified):
    """Rectified, the boundary is made of region edges, with a flat zero outside."""
    builder = ur.Builder(2)
    y = builder.dense(builder.piecewise(builder.input, [(0, 0)], -1, 1), [[-1, -1]], [0.5])
    regions = ur.partition(builder.build(builder.relu(y) if rectified else y), cube(2))
    lengths = np.linalg.norm(np.diff(regions.decision_boundary, axis=1), axis=2)
    assert lengths.sum() == pytest.approx(2 * math.sqrt(2))
    np.testing.assert_allclose(regions.class_shares, [7 / 8, 1 / 8])
    line = ur.partition(regions.network, ur.Segment([-1, 0.25], [1, 0.25]))
    np.testing.assert_allclose(line.decision_boundary.ravel(), [3 / 8, 5 / 8])


def test_a_trailing_softmax_is_set_aside_and_an_inner_tanh_refused():
    builder = ur.Builder(2)
    hidden = builder.relu(builder.input, "first")
    regions = ur.partition(builder.build(builder.transform(hidden, "softmax")), cube(2))
    assert len(regions) == 4 and "softmax" in regions.notes[0]
    curved = builder.relu(builder.dense(builder.transform(hidden, "tanh", "bend"), [[1, 1]], [-1]))
    with pytest.raises(ur.NotPiecewiseLinearError, match=r"'bend'.*'first'"):
        ur.partition(builder.build(curved), cube(2))


def unsafe(*clauses, strict=False):
    rows = [np.array(clause, dtype=float) for clause in clauses]
    return Property(
        cube(2), tuple(Clause(r[:, :-1], r[:, -1], np.full(len(r), strict)) for r in rows)
    )


@pytest.mark.parametrize(
    ("prop", "holds", "share"),
    [
        (unsafe([[1, 0, -0.5]]), False, 1 / 4),
        (unsafe([[1, 0, -0.5]], [[0, 1, -0.5]]), False, 7 / 16),
        (unsafe([[1, 0, -0.5], [0, 1, -0.5]]), False, 1 / 16),
        (unsafe([[-1, 0, 0]]), False, 1 / 2),
        (unsafe([[-1, 0, 0]], strict=True), True, 0),
        (unsafe([[1, 1, -2]]), False, 0),
        (unsafe([[1, 1, -2]], strict=True), True, 0),
        (unsafe([[1, 0, -0.6], [-1, 0, 0.5]]), True, 0),
    ],
)
def test_properties_of_two_relus(prop, holds, share):
    builder = ur.Builder(2)
    verdict = ur.verify(builder.build(builder.relu(builder.input)), prop)
    assert (verdict.holds, verdict.share) == (holds, pytest.approx(share))
    if not holds:
        y = np.maximum(verdict.counterexample, 0)
        assert any((c.matrix @ y + c.offset >= -1e-12).all() for c in prop.unsafe)


def test_save_and_load(tmp_path):
    noise = np.random.default_rng(0).random((3, 784))
    regions = ur.partition(ur.zoo.lenet5(), ur.Slice.around(*noise, radius=0.02))
    regions.save(tmp_path / "p.npz")
    loaded = ur.load_partition(tmp_path / "p.npz")
    assert len(loaded) == len(regions) > 3
    np.testing.assert_array_equal(loaded.volumes, regions.volumes)
    np.testing.assert_array_equal(loaded.patterns(), regions.patterns())
    assert len(loaded.at("maxlu1")) == len(regions.at("maxlu1"))


def test_a_file_of_format_1_opens():
    regions = ur.load_partition(Path(__file__).parents[1] / "data" / "partition-v1.npz")
    place = np.array([0.3, -0.2])
    region = regions[regions.locate(place)[0]]
    np.testing.assert_allclose(
        region.matrix @ place + region.offset, regions.network(regions.domain.points(place))
    )
    assert len(regions) == ur.count_regions(regions.network, regions.domain) > 5


def test_damaged_and_newer_files_are_refused(classifier, tmp_path):
    path = tmp_path / "p.npz"
    classifier.save(path)
    arrays = dict(np.load(path))
    newer = json.dumps(json.loads(str(arrays["header"])) | {"version": VERSION + 1})
    for change, message in (
        ({"header": newer}, "Upgrade"),
        ({"spans": arrays["spans"] * 9}, "damaged"),
    ):
        np.savez(path, **(arrays | change))
        with pytest.raises(ur.DataError, match=message):
            ur.load_partition(path)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(ur.DataError, match="damaged"):
        ur.load_partition(path)


def test_streaming(tmp_path):
    net, folder = mlp("mlp-2-64x4-1"), tmp_path / "regions"
    assert ur.stream_regions(net, cube(2), folder) == 30_108
    parts = list(ur.read_regions(folder))
    assert len(parts) > 1
    np.testing.assert_array_equal(
        np.concatenate([p.volumes for p in parts]), ur.partition(net, cube(2)).volumes
    )
    with pytest.raises(ur.UnrectifyError, match="already exists"):
        ur.stream_regions(net, cube(2), folder)
    with pytest.raises(ur.LimitError):
        ur.stream_regions(net, cube(2), tmp_path / "other", max_regions=25_000)
    assert list(tmp_path.iterdir()) == [folder]


def test_a_file_of_format_2_opens():
    first, second = (
        ur.load_partition(Path(__file__).parents[1] / "data" / f"partition-v{version}.npz")
        for version in (1, 2)
    )
    assert (first.network.decision.direction, second.network.decision.direction) == (
        "largest",
        "smallest",
    )
    np.testing.assert_allclose(np.sort(second.volumes), np.sort(first.volumes))
    assert second.class_shares.sum() == pytest.approx(1)
