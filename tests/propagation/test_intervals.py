"""Proven bounds against exact arithmetic and samples."""

import math
from fractions import Fraction

import numpy as np
import pytest
import torch
from bound_cases import chain
from seeded import cube, mlp

import unrectify as ur
from unrectify.propagation.intervals import input_ranges, output_bounds
from unrectify.propagation.relaxation import relu_zonotope


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    "weights", [(1e-200, 1e-200, 1e200, 1e200), (1e-260, 1e-70, 1e300), (1e-160, 3e-163, 1e300)]
)
def test_bounds_hold_where_a_product_underflows(weights, sign):
    weights = weights[0], sign * weights[1], *weights[2:]
    lower, upper = output_bounds(chain(*([[w]] for w in weights), activation=None), np.ones(1))
    assert lower.item() <= math.prod(map(Fraction, weights)) <= upper.item()


def test_bounds_hold_where_a_slope_underflows():
    builder = ur.Builder(1)
    leaky = builder.piecewise(builder.input, [(0, 0)], 1e-200, 1)
    lower, upper = output_bounds(builder.build(builder.scale(leaky, 1e300)), np.array([-1e-200]))
    assert lower <= -1e-100 <= upper


def test_a_sum_of_relus_keeps_its_bound_of_zero():
    net = chain([[1.0], [-1.0]], [[1.0, 2.0]], [[1.0]])
    assert input_ranges(net, cube(1))[3][0] == 0


def test_the_relu_zonotope_holds_and_touches():
    z = np.arange(-2, 6.25, 0.25)
    slope, radius = relu_zonotope(z[0], z[-1])
    strays = z.clip(min=0) - (slope * z + radius)
    assert (strays.min(), strays[0], strays[-1], strays.max()) == (-radius, radius, radius, radius)


def test_tightening_uses_that_a_relu_is_at_least_its_input():
    """relu(x) - x + relu(x) lies in [0, 1]. Its zonotope and its intervals go down to -1."""
    builder = ur.Builder(1)
    both = builder.concat([builder.relu(builder.input), builder.input])
    z = builder.dense(both, [[2, -1]])
    lower, upper = input_ranges(builder.build(builder.relu(z)), cube(1))[3]
    assert -0.05 < lower <= 0 and 1 <= upper < 1.001


def test_ranges_hold_every_sample():
    net = mlp("mlp-3-16x4-1")
    ranges, values = input_ranges(net, cube(3)), {}
    rows = torch.from_numpy(np.random.default_rng(0).uniform(-1.2, 1.2, (2000, 3)).clip(-1, 1))
    net.walk(rows, lambda node, inputs: values.setdefault(node.index, node.op(*inputs)))
    assert len(ranges) == 4
    assert all(
        ((low <= values[i]) & (values[i] <= high)).all() for i, (low, high) in ranges.items()
    )
