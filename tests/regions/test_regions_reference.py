"""Region counts that independent programs agree on, and real networks against onnxruntime."""

import numpy as np
import onnxruntime
import pytest
from seeded import cube, mlp, random_slice

import unrectify as ur

SEEDED = {
    "mlp-2-16x2-1": 402,
    "mlp-2-32x3-1": 3_307,
    "mlp-2-64x4-1": 30_108,
    "mlp-2-128x6-1": 193_796,
    "mlp-2-256x8-1": 1_257_196,
    "mlp-3-32x3-1": 90_027,
    "mlp-4-16x3-1": 107_261,
    "mlp-5-16x2-1": 131_861,
}
DEGENERATE = {
    "zero-bias": 62,
    "grid": 24,
    "duplicates": 76,
    "opposed-duplicates": 108,
    "dead": 342,
    "on-boundary": 338,
    "tiny-scale": 402,
}


@pytest.fixture(scope="module")
def images(shared):
    return np.load(shared / "mnist" / "test.npz")["images"][:3] / 255


def assert_tiles(net, domain, count, workers=None):
    regions = ur.partition(net, domain, workers)
    assert len(regions) == count
    assert regions.volumes.sum() == pytest.approx(domain.volume, rel=1e-10)
    places = np.random.default_rng(0).uniform(domain.low, domain.high, (200, domain.dimension))
    found, expected = regions.locate(places), net(domain.points(places))
    ours = np.einsum("nod,nd->no", regions.matrices[found], places) + regions.offsets[found]
    np.testing.assert_allclose(ours, expected, atol=1e-9 * np.abs(expected).max())
    return regions


def counts_after_each_relu(regions):
    return [len(regions.at(n.name)) for n in regions.network.nodes if n.op.label == "relu"]


@pytest.mark.slow
@pytest.mark.parametrize("name", SEEDED)
def test_seeded(name):
    net = mlp(name)
    assert_tiles(net, cube(net.input_size), SEEDED[name])


@pytest.mark.slow
def test_six_dimensions_are_counted():
    assert ur.count_regions(mlp("mlp-6-12x3-1"), cube(6)) == 970_513


def test_segment_and_slice_of_deep_networks():
    assert_tiles(mlp("mlp-2-256x8-1"), ur.Segment([-1, -1], [1, 1]), 1_633)
    assert_tiles(mlp("mlp-64-64x20-10"), ur.Slice(np.zeros(64), *np.eye(64)[:2]), 26_748)


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("name", DEGENERATE)
def test_degenerate(shared, name, workers):
    net = ur.load(shared / "networks" / "synthetic" / f"degenerate-{name}.onnx")
    assert_tiles(net, cube(2), DEGENERATE[name], workers)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "box", "count"),
    [
        ("tll_n2_8", "tll_n2_8_0", 433),
        ("acasxu_1_1", "acasxu_prop_1", 39_835),
        ("acasxu_1_1", "acasxu_prop_3", 71_930),
        ("acasxu_1_1", "acasxu_prop_4", 19_143),
    ],
)
def test_property_boxes(real, model, box, count):
    assert_tiles(
        ur.load(real / f"{model}.onnx"), ur.load_property(real / f"{box}.vnnlib").box, count
    )


def test_acasxu_slice(real):
    domain = ur.Slice([0, 0, 0.1, 0, 0], 0.3 * np.eye(5)[0], 0.5 * np.eye(5)[1])
    regions = assert_tiles(ur.load(real / "acasxu_1_1.onnx"), domain, 25_938)
    assert counts_after_each_relu(regions) == [437, 1391, 4080, 8226, 16039, 25938]


@pytest.mark.slow
def test_resnet_slice(real):
    regions = assert_tiles(
        ur.load(real / "cifar_resnet_2b.onnx"), random_slice(3072, 0.5, 2), 31_014
    )
    assert counts_after_each_relu(regions) == [4254, 9044, 14549, 17903, 29861, 31014]


def test_mnist_slice(real, images):
    a, b, c = images
    domain = ur.Slice((b + c) / 2, (b - a) / 2, (c - a) / 2)
    assert_tiles(ur.load(real / "mnist_fc_256x2.onnx"), domain, 3_344)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mnist_conv_maxpool", "mnist_keras_maxpool"])
def test_max_pooling_on_a_flat_background(real, images, name):
    net = ur.load(real / f"{name}.onnx")
    a, b, c = images
    domain = ur.Slice(a, 0.005 * (b - a), 0.005 * (c - a))
    regions = ur.partition(net, domain)
    assert len(regions) > 200
    assert regions.volumes.sum() == pytest.approx(4, rel=1e-10)
    assert len({row.tobytes() for row in regions.patterns()}) == len(regions)
    session, (port,) = onnxruntime.InferenceSession(real / f"{name}.onnx"), net.input_ports
    for place in np.random.default_rng(0).uniform(-1, 1, (30, 2)):
        region = regions[regions.locate(place)[0]]
        feed = {port.name: domain.points(place).reshape(port.shape).astype(np.float32)}
        expected = session.run(None, feed)[0].ravel()
        np.testing.assert_allclose(region.matrix @ place + region.offset, expected, atol=1e-4)


@pytest.mark.parametrize("number", [1, 2, 3, 4])
def test_acasxu_properties_hold(real, number):
    prop = ur.load_property(real / f"acasxu_prop_{number}.vnnlib")
    verdict = ur.verify(ur.load(real / "acasxu_1_1.onnx"), prop)
    assert (verdict.holds, verdict.share, verdict.counterexample) == (True, 0, None)
