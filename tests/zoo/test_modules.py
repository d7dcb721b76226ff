"""The paper's modules and examples."""

import numpy as np
import pytest
import torch
from seeded import cube

import unrectify as ur
from unrectify import zoo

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
