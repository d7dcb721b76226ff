"""The affine piece at a point, and how the partitions of nodes refine one another."""

import numpy as np
import pytest
from exact_oracle import build, random_dag

import unrectify as ur
from unrectify import zoo
from unrectify.graph.node import ancestors
from unrectify.zoo.seeded import cube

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
