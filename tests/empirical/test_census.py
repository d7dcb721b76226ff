import collections

import numpy as np
import pytest
from exact_oracle import build, random_dag
from scipy.spatial.distance import pdist
from seeded import chain, cube, mlp

import unrectify as ur
from unrectify import zoo
from unrectify.empirical.census import diameters

FIGURE_9 = {
    "top": [
        (7372, 47874, 185, 8.3501),
        (49664, 658, 4, 5.0919),
        (49980, 40, 2, 3.8492),
        (49996, 8, 2, 3.3602),
        (49999, 2, 2, 2.5636),
    ],
    "bottom": [
        (7719, 47709, 229, 8.3318),
        (49558, 859, 4, 5.0469),
        (49966, 67, 3, 4.9238),
        (49994, 12, 2, 3.7839),
        (49998, 4, 2, 3.0368),
    ],
    "fusion": [
        (47177, 5203, 8, 7.0613),
        (49913, 171, 3, 4.9238),
        (49991, 18, 2, 3.7839),
        (49997, 6, 2, 3.0368),
        (49999, 2, 2, 2.5636),
    ],
}


def test_figure_9():
    draw = np.random.default_rng(0).standard_normal
    x = draw((50_000, 14))
    result = ur.census(
        zoo.fusion_stack([[(draw((14, 14)), draw(14)) for _ in range(2)] for _ in range(5)]), x
    )
    for side, expected in FIGURE_9.items():
        rows = [result[f"{side}{layer}"] for layer in range(1, 6)]
        assert [(r.regions, r.shared, r.largest, round(r.diameter, 4)) for r in rows] == expected


@pytest.mark.parametrize("seed", range(10))
def test_samples_are_grouped_as_the_partition_groups_them(seed):
    net, x = build(random_dag(seed, 2, 4), 2), np.random.default_rng(seed).uniform(-1, 1, (400, 2))
    result, whole = ur.census(net, x), ur.partition(net, cube(2))
    for node, row in zip(net.nodes, result.rows):
        found = whole.at(node.index).locate(x)
        sizes = collections.Counter(found)
        assert (row.regions, row.largest) == (len(sizes), max(sizes.values()))
        assert len(set(zip(found, result.region_ids(node.index)))) == len(sizes)
        assert row.diameter == pytest.approx(
            max(pdist(x[found == r]).max(initial=0) for r in sizes)
        )


def test_zeros_and_ties_do_not_depend_on_batches_or_threads():
    """Every first-layer unit is zero up to rounding, and the flat images tie every window."""
    random = np.random.default_rng(0)
    basis = np.linalg.qr(random.normal(size=(40, 40)))[0]
    net, x = (
        chain([(basis[:20], None), (np.ones((1, 20)), None)]),
        random.normal(size=(300, 20)) @ basis[20:],
    )
    assert {ur.census(net, x, batch_size=size).rows[-1].regions for size in (1, 7, 300)} == {1}
    images = np.where(random.random((60, 784)) < 0.01, 1, 0.3)
    runs = [
        ur.census(zoo.lenet5(), images, channels=True, batch_size=b, workers=w)
        for b, w in ((1, 1), (17, 3))
    ]
    assert runs[0].rows == runs[1].rows


def test_inputs_in_very_different_units():
    x, units = np.random.default_rng(0).uniform(-9, 9, (500, 2)), np.array([1e9, 1e-9])
    net = zoo.series(chain([(np.diag(1 / units), None)]), zoo.example1())
    ids = ur.census(net, x * units).region_ids()
    np.testing.assert_array_equal(ids, ur.census(zoo.example1(), x).region_ids())
    assert ids.max() == 9


def test_channels_are_counted_alone():
    builder = ur.Builder((2, 2))
    hidden = builder.relu(builder.conv(builder.input, np.eye(2)[..., None]), "relu")
    net = builder.build(builder.max_pool(hidden, 2, name="pool"))
    x = [[[1, 2], [1, 2]], [[2, 1], [1, 3]], [[-1, 1], [1, 4]]]
    result = ur.census(net, x, channels=True)
    assert [[c.regions for c in result[name].channels] for name in ("relu", "pool")] == [
        [2, 1],
        [3, 1],
    ]
    assert (result["relu"].dead, result["relu"].always_on) == (0, 3)


def test_labels_give_accuracy_and_mixed_regions():
    net = chain([([[1.0], [0.0]], [0, -1]), ([[1, 0]], [-2])])
    for labels in (
        [0, 0, 1, 0],
        [-1, -1, 1, -1],
        ["cat", "cat", "dog", "cat"],
        np.eye(2)[[0, 0, 1, 0]],
    ):
        result = ur.census(net, [-1, 1, 3, 4], labels)
        assert (result.accuracy, result.rows[-1].mixed, result["relu1"].dead) == (0.75, 1, 1)


def test_a_region_too_large_gets_a_bracket(monkeypatch):
    x = np.random.default_rng(0).normal(size=(1500, 30))
    monkeypatch.setattr(diameters, "_EXACT_WORK", 1e4)
    row = ur.census(mlp("mlp-30-2x1-1"), x).rows[0]
    assert row.diameter <= pdist(x).max() * (1 + 1e-12) < row.diameter_upper


def test_a_single_sample_and_duplicates():
    for x, expected in (([[1, 2]], (1, 0, 1, 0)), ([[1, 2]] * 3, (1, 3, 3, 0))):
        row = ur.census(zoo.example1(), x).rows[-1]
        assert (row.regions, row.shared, row.largest, row.diameter) == expected


@pytest.mark.parametrize("analysis", [ur.census, ur.audit])
@pytest.mark.parametrize(
    ("samples", "labels", "message"),
    [
        (np.zeros((0, 2)), None, "no samples"),
        ([[0, 1], [np.nan, 1]], None, "Sample 1 holds nan"),
        ([[0, 1], [1, 1]], [0], "2 samples but 1 labels"),
        ([[0, 1, 2], [1, 1, 2]], None, "takes 2 values"),
    ],
)
def test_bad_data(analysis, samples, labels, message):
    with pytest.raises(ur.DataError, match=message):
        analysis(zoo.example1(), samples, labels)
