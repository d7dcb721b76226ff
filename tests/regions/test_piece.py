"""The affine piece at a point, and how the partitions of nodes refine one another."""

import numpy as np
import pytest
import torch
from bound_cases import chain
from exact_oracle import build, nudged, random_dag
from seeded import cube

import unrectify as ur
from unrectify import zoo
from unrectify.graph.node import ancestors
from unrectify.propagation.patterns import push_forms, states_at

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("seed", range(12))
def test_theorem_1_a_node_refines_all_that_it_depends_on(seed):
    net = build(random_dag(seed, 2, 4), 2)
    partitions = [ur.partition(ur.subgraph(net, node.index), cube(2)) for node in net.nodes]
    for fine, node in zip(partitions, net.nodes):
        for coarse in (partitions[index] for index in ancestors(net.nodes, [node.index])):
            inside = np.bincount(coarse.locate(fine.centres), fine.volumes, len(coarse))
            np.testing.assert_allclose(inside, coarse.volumes, atol=1e-12)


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


def test_a_piece_prints_as_a_table():
    piece = ur.piece_at(chain([[3.0, 4], [-1, 0]], [[2.0, 1]]), [1, 1])
    rows = piece.summary().to_json()["outputs"]
    assert rows == [{"output": 0, "value": 14, "offset": 0, "slope": 10}]
    assert "Length of the gradient" in str(piece) and "<table" in piece._repr_html_()


def test_a_long_table_says_that_it_is_cut():
    piece = ur.piece_at(chain(np.eye(2), np.ones((30, 2)), activation="tanh"), [1, 1])
    assert len(piece.summary().tables[0].rows) == 10
    assert "tangent" in str(piece) and "first 10 outputs" in str(piece)


@pytest.mark.parametrize("seed", range(4))
def test_forms_under_several_patterns_are_each_input_s_own_map(seed):
    net = build(nudged(random_dag(seed, 2), seed, 0.1), 2)
    points = np.random.default_rng(seed).normal(size=(5, 2))
    forms = torch.eye(3, 2).double().expand(5, -1, -1)
    maps = push_forms(net, forms, states_at(net, torch.from_numpy(points))).numpy()
    for point, form in zip(points, maps):
        np.testing.assert_allclose([*point, 1] @ form, net(point), atol=1e-12)
        np.testing.assert_allclose(form[:-1].T, ur.piece_at(net, point).matrix, atol=1e-12)
