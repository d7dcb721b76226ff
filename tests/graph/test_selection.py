"""Choosing outputs prunes the graph."""

import numpy as np
import pytest

import unrectify as ur
from unrectify.graph import ops
from unrectify.graph.selection import with_outputs


def random_network(seed):
    """A DAG of every kind of operation, with sparse weights and tensors of several ranks."""
    rng, builder = np.random.default_rng(seed), ur.Builder((1, 2, 3))
    values = [builder.input]

    def sparse(*shape):
        return rng.normal(size=shape) * (rng.random(shape) < 0.4)

    def picked(x, *shape, least=0):
        return builder.gather(x, rng.integers(least, x.size, shape), rng.normal())

    def leaky(x):
        slopes = rng.normal(size=x.shape[-1:])
        return builder.node(ops.Piecewise.through([0], [0], slopes, 1), x)

    steps = [
        lambda x, y: builder.dense(x, sparse(3, x.shape[-1]), sparse(3)),
        lambda x, y: builder.dense(builder.flatten(x), sparse(4, x.size), sparse(4)),
        lambda x, y: builder.conv(picked(x, 1, 2, 3), sparse(2, 1, 2, 2), sparse(2), padding=1),
        lambda x, y: builder.scale(x, rng.normal(size=x.shape[-1:]), rng.normal()),
        lambda x, y: builder.relu(x),
        lambda x, y: leaky(x),
        lambda x, y: builder.maximum(x, rng.integers(x.size, size=(2, 1, 3)), -1),
        lambda x, y: builder.transform(x, rng.choice(["tanh", "softmax"])),
        lambda x, y: builder.add(x, picked(y, *x.shape, least=-1)),
        lambda x, y: builder.multiply(x, picked(y, *x.shape)),
        lambda x, y: builder.concat([x, picked(y, *x.shape), x], int(rng.integers(x.ndim))),
        lambda x, y: builder.concat([builder.flatten(x), np.ones(1), builder.flatten(y)]),
    ]
    for _ in range(10):
        x, y = (values[index] for index in rng.integers(-min(3, len(values)), 0, 2))
        values.append(steps[rng.integers(len(steps))](x, y))
    return builder.build(*values[-2:])


@pytest.mark.parametrize("seed", range(100))
def test_the_chosen_outputs_keep_their_values(seed):
    net, rng = random_network(seed), np.random.default_rng(seed)
    x = rng.normal(size=(5, 6))
    for outputs in rng.integers(net.output_size, size=1 + seed % 3), np.arange(net.output_size):
        np.testing.assert_allclose(with_outputs(net, outputs)(x), net(x)[:, outputs], 1e-9, 1e-12)


def two_heads():
    """Outputs 0 and 1 are relu(x). Output 2 is smooth, and a matrix mixes only the first two."""
    builder = ur.Builder(2)
    smooth = builder.dense(builder.transform(builder.input, "sin"), [[1, 1]])
    both = builder.scale(builder.concat([builder.relu(builder.input), smooth]), 2.0)
    return builder.build(builder.dense(both, np.diag([0.5, 0.5, 1])))


def test_a_head_that_is_not_chosen_is_no_obstacle():
    net, square = two_heads(), ur.Box([-1, -1], [1, 1])
    with pytest.raises(ur.NotPiecewiseLinearError):
        ur.partition(net, square)
    assert len(ur.partition(with_outputs(net, [1, 0]), square)) == 4
    assert len(ur.partition(with_outputs(net, 1), square)) == 2


def test_the_decision_follows_the_outputs_that_compete():
    net = two_heads().with_decision(ur.Decision((0, 1), "smallest"))
    assert with_outputs(net, [2, 1, 0]).decision == ur.Decision((2, 1), "smallest")
    assert with_outputs(net, [0, 2]).decision is None
