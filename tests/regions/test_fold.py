"""Each row of a folded system is the pre-activation that its origin names."""

import numpy as np
import pytest
import torch
from conv_dags import STEPS, conv_dag, densified, dilated
from exact_oracle import build, nudged, random_dag
from seeded import cube

from unrectify.graph import ops
from unrectify.graph.subgraphs import subgraph
from unrectify.regions.fold.folding import FoldLimits, fold
from unrectify.regions.kernels.polytope import stride_of
from unrectify.support.budget import UNLIMITED

CORNERS = np.array([[-1.0, -1], [-1, 1], [1, -1], [1, 1]])


def values_of_rows(system, point):
    rows, z, h = system.rows, [], []
    while len(z) < system.switches:
        size = rows.group[len(z)]
        for row in range(len(z), len(z) + size):
            numbers = rows.numbers[rows.begin[row] : rows.begin[row + 1]]
            earlier = h[rows.first[row] : rows.last[row]]
            z.append(numbers[:3] @ [*point, 1] + numbers[stride_of(2) :] @ earlier)
        h += [max(0, *z[-size:])] + [0] * (size - 1)
    return z


def pre_activations(net, origins, point):
    read = {}

    def evaluate(node, inputs):
        read[node.index] = inputs[0].flatten()
        return node.op(*inputs)

    net.walk(torch.from_numpy(point[None]), evaluate)
    for index, unit, rival, leader in origins:
        node, z = net.nodes[index], read[index]
        if isinstance(node.op, ops.Max):
            assert {rival, leader} <= set(node.op.candidates[:, unit].tolist())
            yield float(node.op.sign * (z[rival] - z[leader]))
        else:
            assert leader == -1
            yield float(z[unit] - node.op.tables(node.shape)[0][rival, unit])


@pytest.mark.parametrize("max_rows", [3, 1000])
def test_each_row_is_what_its_origin_says(max_rows):
    origins, complete = [], []
    for seed in range(12):
        net = build(nudged(random_dag(seed, 2), seed, 0.1), 2)
        system = fold(net, cube(2), CORNERS, True, FoldLimits(1, max_rows, 10**6, UNLIMITED))
        for point in np.random.default_rng(seed).uniform(-1, 1, (5, 2)):
            expected = list(pre_activations(net, system.origins, point))
            np.testing.assert_allclose(values_of_rows(system, point), expected, atol=1e-10)
        origins += system.origins.tolist()
        complete.append(system.resolution is not None)
    assert all(complete) == (max_rows > 3)
    assert any(leader >= 0 for *_, leader in origins)
    assert any(rival > 0 and leader < 0 for *_, rival, leader in origins)


@pytest.mark.parametrize("seed", range(len(STEPS)))
def test_patches_give_the_system_of_the_dense_network(seed):
    net, limits = conv_dag(seed), FoldLimits(1, 1000, 10**6, UNLIMITED)
    system, dense = (fold(own, cube(2), CORNERS, True, limits) for own in (net, densified(net)))
    # Equal units are unstable, so the bounds are as tight. The nodes have other numbers.
    assert sorted(system.origins[:, 1:].tolist()) == sorted(dense.origins[:, 1:].tolist())
    assert system.switches > 5
    for point in np.random.default_rng(seed).uniform(-1, 1, (3, 2)):
        expected = list(pre_activations(net, system.origins, point))
        np.testing.assert_allclose(values_of_rows(system, point), expected, atol=1e-10)


def test_the_limit_on_memory_counts_patches_and_not_whole_images():
    net = conv_dag(0, [dilated], (20, 20))
    convolution = [node for node in net.nodes if isinstance(node.op, ops.Conv)][1]
    features = subgraph(net, convolution.index)

    def within(values):
        return fold(features, cube(2), CORNERS, False, FoldLimits(1, 1000, values, UNLIMITED))

    generators = within(10**9).switches
    assert within(generators * convolution.size // 10).resolution is not None
    assert within(generators).resolution is None
