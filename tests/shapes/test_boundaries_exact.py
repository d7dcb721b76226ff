"""Decision boundaries against the rational oracle, and against whole partitions."""

import itertools
from collections import Counter

import numpy as np
import pytest
from exact_oracle import build, exact_regions, nudged, random_dag
from scipy.spatial import ConvexHull, cKDTree
from seeded import chain, cube, mlp, mlp_layers, random_slice

import unrectify as ur


def with_scores(steps, classes, seed):
    """The steps, and a last layer whose scores often tie on whole regions."""
    random = np.random.default_rng(seed)
    layer = random.integers(-1, 2, (classes, 2)), random.integers(-1, 2, classes)
    return [*steps, ("dense", [len(steps)], layer)]


def exact_faces(steps, dimension, classes, cuts=()):
    """The classes and the vertices of each facet that two regions of different classes share."""
    last = len(steps)
    ending = [("max", [last], (np.arange(classes)[:, None], 1)), ("concat", [last, last + 1], None)]
    regions = [
        ((forms == forms[-1]).all(1).argmax(), set(map(tuple, vertices)))
        for vertices, forms in exact_regions(steps + ending, dimension, cuts)
    ]
    return [
        (tuple(sorted((a, b))), ours & theirs)
        for (a, ours), (b, theirs) in itertools.combinations(regions, 2)
        if a != b and len(ours & theirs) >= dimension
    ]


def measure_of(vertices):
    points = np.array(list(vertices), float)
    flat = (points - points[0]) @ np.linalg.svd(points - points[0])[2][:-1].T
    return np.ptp(flat) if flat.shape[1] == 1 else ConvexHull(flat).volume


def betti_by_ranks(faces):
    """From the ranks of the boundary matrices of the simplicial complex."""
    simplices = [
        sorted(
            {part for face in faces.tolist() for part in itertools.combinations(sorted(face), n)}
        )
        for n in range(1, faces.shape[1] + 1)
    ]
    ranks = [0]
    for lower, upper in itertools.pairwise(simplices):
        matrix, row_of = np.zeros((len(lower), len(upper))), {s: i for i, s in enumerate(lower)}
        for (j, simplex), k in itertools.product(enumerate(upper), range(len(ranks) + 1)):
            matrix[row_of[simplex[:k] + simplex[k + 1 :]], j] = (-1) ** k
        ranks.append(np.linalg.matrix_rank(matrix) if matrix.size else 0)
    return tuple(len(s) - a - b for s, a, b in zip(simplices, ranks, [*ranks[1:], 0]))


def assert_sides_are_right(shape, net, step=1e-7):
    """Scores that are equal on a region differ by rounding there, so they are rounded first."""
    corners = shape.vertices[shape.faces]
    spans = corners[:, 1:] - corners[:, :1]
    normals = (
        spans[:, 0, ::-1] * [1, -1] if spans.shape[1] == 1 else np.cross(*spans.swapaxes(0, 1))
    )
    normals *= step / np.linalg.norm(normals, axis=1, keepdims=True)
    for side, sign in enumerate((-1, 1)):
        scores = net(shape.domain.points(corners.mean(1) + sign * normals))
        leads = (scores - scores.max(1, keepdims=True)).round(12)
        assert (leads.argmax(1) == shape.sides[:, side]).all()


def assert_equals_oracle(steps, domain, classes, cuts=()):
    dimension = domain.dimension
    net = build(steps, dimension).with_decision("largest")
    shape, faces = (
        ur.decision_boundary(net, domain, 1),
        exact_faces(steps, dimension, classes, cuts),
    )
    vertices = np.array(list(set().union(*(own for _, own in faces))), float)
    assert len(shape.vertices) == len(vertices)
    assert len(shape) == sum(len(own) - dimension + 1 for _, own in faces)
    assert shape.betti == betti_by_ranks(shape.faces)
    if faces:
        assert cKDTree(shape.vertices).query(vertices)[0].max() < 1e-12
        assert_sides_are_right(shape, net)
    gaps = Counter()
    for pair, own in faces:
        gaps[pair] += measure_of(own)
    for pair, measure in zip(np.sort(shape.sides).tolist(), shape.face_measures):
        gaps[tuple(pair)] -= measure
    assert max(map(abs, gaps.values()), default=0) < 1e-11


@pytest.mark.parametrize(
    ("dimension", "seed"), [*((2, seed) for seed in range(24)), *((3, seed) for seed in range(8))]
)
def test_degenerate_dags(dimension, seed):
    classes = 2 + seed % 3
    steps = with_scores(random_dag(seed, dimension, 5 - dimension), classes, seed)
    assert_equals_oracle(steps, cube(dimension), classes)


@pytest.mark.parametrize(
    ("dimension", "seed"), [*((2, s) for s in range(30, 38)), (3, 30), (3, 31)]
)
def test_degenerate_dags_on_polytopes(dimension, seed):
    cuts = np.array([[1, 1, 1, 1], [-2, 1, 0, 1]])[:, [*range(dimension), 3]]
    rows = np.vstack([np.eye(dimension), -np.eye(dimension), -cuts[:, :-1]])
    steps = with_scores(random_dag(seed, dimension, 5 - dimension), 3, seed)
    assert_equals_oracle(steps, ur.Polytope(rows, np.ones(len(rows))), 3, cuts.tolist())


@pytest.mark.slow
@pytest.mark.parametrize("gap", [1e-15, 1e-13, 1e-11, 1e-8])
@pytest.mark.parametrize("dimension", [2, 3])
def test_nearly_degenerate_dags_have_the_shape_of_their_neighbours(dimension, gap):
    for seed in range(12):
        steps = random_dag(seed, dimension)
        plain, near = (
            ur.level_set(build(own, dimension), cube(dimension), level=0.37, workers=1)
            for own in (steps, nudged(steps, seed, gap))
        )
        assert near.betti == plain.betti
        assert near.measure == pytest.approx(plain.measure, abs=1e-5)


def test_units_that_nearly_coincide_leave_no_gap():
    def boundary(gap):
        layers = [(w.astype(float), b.astype(float)) for w, b in mlp_layers("mlp-3-24x3-3")]
        random = np.random.default_rng(0)
        for weight, bias in layers[:3]:
            weight[12:] = weight[:12] * (1 + gap * random.normal(size=weight[:12].shape))
            bias[12:] = bias[:12]
        return ur.decision_boundary(chain(layers), cube(3, 3), 1)

    equal, *near = map(boundary, (0, 1e-13, 1e-10, 1e-7))
    assert "merged" not in str(equal) and any("merged" in str(shape) for shape in near)
    for shape in near:
        assert shape.betti == equal.betti
        assert shape.measure == pytest.approx(equal.measure, rel=1e-5)


def integer_network(dimension, classes, seed):
    """Wide enough for cells to be dropped and clipped, and full of coinciding boundaries."""
    random, sizes = np.random.default_rng(seed), [dimension, 24, 20, 16, classes]
    shapes = itertools.pairwise(sizes)
    return chain([(random.integers(-1, 2, (m, n)), random.integers(-1, 2, m)) for n, m in shapes])


def pooling_network():
    random, builder = np.random.default_rng(0), ur.Builder((1, 10, 10))
    x = builder.relu(builder.conv(builder.input, random.normal(size=(3, 1, 3, 3)), np.zeros(3)))
    x = builder.flatten(builder.max_pool(x, (2, 2)))
    weight = random.normal(size=(5, x.size))
    return builder.build(builder.dense(x, weight - weight.mean(1, keepdims=True)))


@pytest.mark.parametrize(
    "make",
    [
        lambda: (mlp("mlp-2-48x4-6"), cube(2, 3)),
        lambda: (mlp("mlp-2-12x30-3"), cube(2, 3)),
        lambda: (pooling_network(), random_slice(100, 0.5, 8)),
        *(lambda seed=seed: (integer_network(2, 4, seed), cube(2, 2)) for seed in (1, 2, 3)),
    ],
)
def test_curves_equal_those_of_whole_partitions(make):
    net, domain = make()
    shape, ends = (
        ur.decision_boundary(net, domain, 1),
        ur.partition(net, domain, 1).decision_boundary,
    )
    assert len(shape) == len(ends) > 0
    assert cKDTree(ends.mean(1)).query(shape.vertices[shape.faces].mean(1))[0].max() < 1e-9


@pytest.mark.parametrize("seed", range(4))
def test_surfaces_enclose_the_volumes_of_whole_partitions(seed):
    """Outside the cube of half-width 1.5, the output rises steeply and closes the surface."""
    inner = integer_network(3, 1, seed) if seed else mlp("mlp-3-20x3-1")
    level = np.median(inner(np.random.default_rng(0).uniform(-1.5, 1.5, (99, 3)))).round()
    builder = ur.Builder(3)
    walls = builder.piecewise(builder.input, [(-1.5, 0), (1.5, 0)], -1024, 1024)
    net = builder.build(
        builder.add(builder.series(builder.input, inner), builder.dense(walls, [[1, 1, 1]])),
        decision=float(level),
    )
    shape, regions = ur.decision_boundary(net, cube(3, 2), 1), ur.partition(net, cube(3, 2), 1)
    assert shape.volume == pytest.approx(64 * regions.class_shares[0], rel=1e-9)
    assert np.abs(net(shape.vertices) - level).max() < 1e-9
