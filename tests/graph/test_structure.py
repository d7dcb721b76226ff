"""The builder, rewriting into ReLUs, levels and the refinement graph."""

import numpy as np
import pytest
from exact_oracle import build, random_dag
from seeded import mlp

import unrectify as ur
from unrectify import zoo

RANDOM = np.random.default_rng(0)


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
