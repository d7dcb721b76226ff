"""The builder, the paper's modules and examples, levels, refinement and the piece at a point."""

import numpy as np
import pytest
import torch
from exact_oracle import build, random_dag

import unrectify as ur
from unrectify import zoo
from unrectify.graph.node import ancestors
from unrectify.zoo.seeded import cube, mlp

RANDOM = np.random.default_rng(0)
AREAS = {
    "0000": 100, "0100": 27.75, "0101": 61.1389, "0111": 11.1111, "1000": 36,
    "1010": 64, "1100": 5.9862, "1101": 7.3471, "1110": 38.4368, "1111": 48.2298,
}  # fmt: skip


def count(net, radius=1.0):
    return ur.count_regions(net, cube(net.input_size, radius))


def test_example_1():
    net = zoo.example1()
    assert [count(net, radius) for radius in (1, 5, 10, 1e6)] == [4, 9, 10, 10]
    regions = ur.partition(net, cube(2, 10))
    areas = {"".join(map(str, region.pattern)): region.volume for region in regions}
    assert areas == pytest.approx(AREAS, abs=1e-4)
    assert regions.distinct_maps == 7


def test_example_2():
    assert (count(zoo.example2(), 10), count(zoo.example2((-1, -2)), 10)) == (8, 11)


def test_maxlu_and_its_two_spellings():
    builder, four = ur.Builder(2), ur.Builder(4)
    relu_first = builder.build(builder.max_pool(builder.relu(builder.input), 2))
    max_first = builder.build(builder.relu(builder.max_pool(builder.input, 2)))
    assert [count(net) for net in (zoo.maxlu(), relu_first, max_first)] == [3, 5, 4]
    assert count(four.build(four.max_pool(four.input, 4))) == 4


def test_modules_compute_their_formulas():
    w1, w2, x = RANDOM.normal(size=(5, 3)), RANDOM.normal(size=(3, 5)), RANDOM.normal(size=(9, 3))
    branch, block = np.maximum(x @ w1.T, 0) @ w2.T, zoo.resnet_block(w1, w2)
    np.testing.assert_allclose(block(x), np.maximum(x - branch, 0))
    np.testing.assert_allclose(zoo.densenet_block(w1, w2)(x), np.maximum(np.hstack([x, branch]), 0))
    np.testing.assert_allclose(zoo.series(block, block)(x), block(block(x)))
    both = np.hstack([block(x), np.maximum(x.max(1, keepdims=True), 0)])
    np.testing.assert_allclose(zoo.parallel(block, zoo.maxlu(3))(x), both)
    np.testing.assert_allclose(
        zoo.fusion(block, zoo.maxlu(3), weight=[[1, 2, 3, 4]])(x)[:, 0], both @ [1, 2, 3, 4]
    )


def test_attention_and_lenet_match_torch():
    weights, x = torch.randn(3, 4, 4).double(), torch.randn(6, 5, 4).double()
    expected = torch.nn.functional.scaled_dot_product_attention(
        *(x @ w.T for w in weights), scale=1
    )
    np.testing.assert_allclose(zoo.self_attention(*weights, tokens=5)(x), expected.flatten(1))
    net, y = zoo.lenet5(), (images := torch.rand(3, 1, 28, 28).double())
    for name, padding in (("conv1", 2), ("conv2", 0)):
        op = net.node(name).op
        y = torch.max_pool2d(
            torch.conv2d(y, op.weight, op.bias.flatten(), padding=padding).relu(), 2
        )
    np.testing.assert_allclose(ur.subgraph(net, "maxlu2")(images), y.flatten(1))


def test_the_builder_refuses_what_is_no_network():
    builder = ur.Builder(2)
    for attempt, message in (
        (lambda: builder.relu(ur.Builder(2).input), "did not make"),
        (lambda: builder.dense(builder.input, np.ones((2, 3))), "does not fit"),
        (lambda: builder.dense(builder.input, [[np.nan, 1]]), "NaN"),
        (lambda: builder.piecewise(builder.input, [(1, 0), (0, 1)]), "increasing"),
        (
            lambda: builder.add(builder.input, builder.dense(builder.input, np.ones((3, 2)))),
            "shape",
        ),
    ):
        with pytest.raises(ur.ModelError, match=message):
            attempt()


def test_an_activation_from_its_breakpoints_and_as_relus():
    builder, x = ur.Builder(1), np.linspace(-3, 8, 45)
    net = builder.build(builder.piecewise(builder.input, [(-1, 2), (0, 1), (6, 7)]))
    for same in (net, ur.to_relu(net)):
        np.testing.assert_allclose(same(x)[:, 0], np.interp(x, [-1, 0, 6], [2, 1, 7]))


@pytest.mark.parametrize("seed", range(15))
def test_rewriting_into_relus_keeps_the_function(seed):
    net, x = build(random_dag(seed, 3, 5), 3), RANDOM.normal(size=(50, 3))
    plain = ur.to_relu(net)
    assert all(n.op.is_relu for n in plain.nodes if n.op.kind in ("piecewise", "max"))
    np.testing.assert_allclose(plain(x), net(x), atol=1e-10)


@pytest.mark.parametrize("seed", range(12))
def test_theorem_1_a_node_refines_all_that_it_depends_on(seed):
    net = build(random_dag(seed, 2, 4), 2)
    partitions = [ur.partition(ur.subgraph(net, node.index), cube(2)) for node in net.nodes]
    for fine, node in zip(partitions, net.nodes):
        for coarse in (partitions[index] for index in ancestors(net.nodes, [node.index])):
            inside = np.bincount(coarse.locate(fine.centres), fine.volumes, len(coarse))
            np.testing.assert_allclose(inside, coarse.volumes, atol=1e-12)


def test_levels_and_their_functions():
    layers = [[(RANDOM.normal(size=(3, 3)), np.zeros(3)) for _ in range(2)] for _ in range(2)]
    net, x = zoo.fusion_stack(layers), RANDOM.normal(size=(4, 3))
    assert ur.levels(net) == [0] + [1] * 5 + [2] * 5
    np.testing.assert_allclose(ur.level_function(net, 1)(x), zoo.fusion_stack(layers[:1])(x))
    deep = zoo.parallel(mlp("mlp-3-4x2-1"), mlp("mlp-3-5x1-1"))
    assert [ur.level_function(deep, level).output_size for level in range(4)] == [3, 9, 4, 2]
    with pytest.raises(ur.ModelError, match="levels are 0 to 2"):
        ur.level_function(net, 3)


def test_only_a_fusion_makes_the_refinement_graph_no_tree():
    series, block = zoo.example1(), zoo.resnet_block(np.eye(2), np.eye(2))
    assert ur.refinement_graph(series).edges == (("input", "relu1"), ("relu1", "relu2"))
    assert ur.refinement_graph(block).is_tree
    assert not ur.refinement_graph(zoo.example2()).is_tree


def test_inspect_names_what_is_no_general_dnn():
    assert not ur.inspect(zoo.lenet5()).violations
    (violation,) = ur.inspect(zoo.self_attention(*np.ones((3, 2, 2)), tokens=3)).violations
    assert "(A3)" in violation and "matmul" in violation


def test_relu6_has_an_offset():
    builder = ur.Builder(3)
    piece = ur.piece_at(
        builder.build(builder.piecewise(builder.input, [(0, 0), (6, 6)], name="relu6")), [-2, 3, 7]
    )
    assert (piece.diagonals["relu6"].tolist(), piece.offsets["relu6"].tolist()) == (
        [0, 1, 0],
        [0, 0, 6],
    )
    assert (piece.radius, piece.boundary.node, piece.boundary.unit) == (1, "relu6", 2)


@pytest.mark.parametrize("seed", range(15))
def test_the_piece_is_the_partition_s_region(seed):
    net, x = build(random_dag(seed, 2, 4), 2), np.random.default_rng(seed).uniform(-1, 1, 2)
    regions, piece = ur.partition(net, cube(2, 1e3)), ur.piece_at(net, x)
    region = regions[regions.locate(x)[0]]
    np.testing.assert_allclose(piece.matrix, region.matrix, atol=1e-9)
    np.testing.assert_allclose(piece.contributions.sum(1) + piece.offset, net(x), atol=1e-9)
    normals, bounds = region.halfspaces
    distances = (bounds - normals @ x) / np.linalg.norm(normals, axis=1)
    a, b = piece.halfspaces()
    np.testing.assert_allclose(np.sort(b - a @ x), np.sort(distances[distances < 500]), atol=1e-9)
    assert piece.radius == pytest.approx(distances.min() if len(a) else np.inf)


def test_screening_by_projections_finds_the_same_boundary(monkeypatch):
    net, x = zoo.lenet5(), RANDOM.random(784)
    exact = ur.piece_at(net, x).boundary
    monkeypatch.setattr("unrectify.regions.piece._EXACT_WORK", 0)
    screened = ur.piece_at(net, x).boundary
    assert (screened.node, screened.unit, screened.status) == (exact.node, exact.unit, "sampled")
    assert screened.distance == pytest.approx(exact.distance)


def test_a_smooth_network_has_a_tangent_map():
    builder = ur.Builder(1)
    piece = ur.piece_at(
        builder.build(builder.relu(builder.transform(builder.input, "tanh"))), [0.5]
    )
    assert (piece.kind, piece.matrix.item()) == ("tangent", pytest.approx(np.cosh(0.5) ** -2))
    with pytest.raises(ur.NotPiecewiseLinearError, match="curved"):
        piece.halfspaces()


@pytest.mark.parametrize("analysis", [ur.lipschitz, ur.stability, ur.inspect, ur.write_report])
def test_a_module_must_be_loaded_first(analysis):
    with pytest.raises(ur.ModelError, match="Load it first"):
        analysis(torch.nn.Linear(2, 2))
