"""A network's description in a result's file, which may hold anything."""

import dataclasses
import json

import numpy as np
import pytest

import unrectify as ur
from unrectify.graph import ops
from unrectify.graph.arrays import as_tensor
from unrectify.graph.storage import describe_network, restore_network


def every_operation():
    random, b = np.random.default_rng(0), ur.Builder((1, 4, 4))
    x = b.conv(b.input, random.normal(size=(2, 1, 3, 3)), [1, 2], padding=1, name="conv")
    x = b.max_pool(b.piecewise(x, [(0, 0), (1, 2)], name="clip"), (2, 2), name="pool")
    taps = as_tensor([[0, 1]]).long()
    x = b.node(ops.Resample(as_tensor([[0.5, 0.5]]), taps, -1), x, name="mean")
    x = b.dense(b.flatten(x), random.normal(size=(3, 4)), [1, 2, 3], name="dense")
    with b.named("scale"):
        y = b.scale(b.transform(x, "tanh", name="tanh"), [1, 2, 3])
    with b.named("gather"):
        y = b.gather(b.node(ops.Normalize(1e-5), y, name="norm"), np.array([2, -1, 0]))
    z = b.concat([b.add(x, y, name="add"), b.multiply(x, y)])
    return b.build(b.transform(z, "softmax", name="softmax"), class_names=[*"abcdef"])


NET = every_operation()


def stored(net=NET):
    description, arrays = describe_network(net)
    return json.loads(json.dumps(description)), {key: a.copy() for key, a in arrays.items()}


@pytest.mark.parametrize(
    "decision", [None, "none", ur.Decision([4], "smallest", 0.1, [7, 2.5], "last")]
)
def test_a_network_comes_back_whole(decision):
    net, x = NET.with_decision(decision), np.random.default_rng(0).normal(size=(5, 16))
    again = restore_network(*stored(net))
    assert again.decision == net.decision
    assert [node.name for node in again.nodes] == [node.name for node in net.nodes]
    np.testing.assert_array_equal(again(x), net(x))


def test_real_networks_come_back_whole(real):
    for path in sorted(real.glob("*.onnx")):
        if path.stat().st_size < 1 << 20:
            net = ur.load(path)
            again, x = restore_network(*stored(net)), np.ones((1, net.input_size))
            np.testing.assert_array_equal(again(x), net(x), path.name)


@pytest.mark.parametrize(("outputs", "threshold"), [(1, 0), (3, None)])
def test_format_version_1_has_the_classes_of_its_release(outputs, threshold):
    b = ur.Builder(outputs)
    description, arrays = stored(b.build(b.relu(b.input), decision="none"))
    del description["decision"]
    expected = ur.Decision(range(outputs), threshold=threshold, assumed=True)
    assert restore_network(description, arrays).decision == expected


def test_raw_units_are_stored_and_kept_by_derived_networks():
    raw = dataclasses.replace(NET, in_raw_units=True)
    assert not restore_network(*stored()).in_raw_units
    derived = [restore_network(*stored(raw)), ur.to_relu(raw), ur.subgraph(raw, "dense")]
    assert all(net.in_raw_units for net in [*derived, raw.with_decision("none")])


def test_files_of_earlier_releases_are_understood_by_their_notes():
    description, arrays = stored(NET.with_decision("none"))
    raw_units = "Inputs and outputs are in the raw units of the file's header."
    description["notes"] = [raw_units, "The network has no classes: it is a regressor."]
    assert not restore_network(description, arrays).in_raw_units
    del description["in_raw_units"], description["decision_notes"]
    net = restore_network(description, arrays)
    assert net.in_raw_units
    assert net.with_decision("largest").notes == (raw_units,)
    assert not restore_network(description | {"notes": []}, arrays).in_raw_units


@pytest.mark.parametrize("key", stored()[1])
@pytest.mark.parametrize(
    "damage",
    [
        lambda a: a * np.nan if a.dtype == float else a + 100,
        lambda a: a.astype(np.float32),
        lambda a: a.astype(str),
        lambda a: a[..., None, None, None, None],
        lambda a: a[:0],
        lambda a: a + np.inf if a.dtype == float else a - 2,
    ],
)
def test_damaged_arrays_are_refused(key, damage):
    description, arrays = stored()
    arrays[key] = damage(arrays[key])
    with pytest.raises(ValueError, match=r"\w"):
        restore_network(description, arrays)


@pytest.mark.parametrize(
    ("node", "change"),
    [
        ("input", {"shape": [10**6, 10**6]}),
        ("input", {"shape": [1, -4, -4]}),
        ("input", {"op": "Dense"}),
        ("conv", {"before": [10**8, 10**8], "after": [10**8, 10**8]}),
        ("conv", {"strides": [0, 0]}),
        ("conv", {"groups": 2}),
        ("pool", {"sign": 3}),
        ("mean", {"axis": 0}),
        ("dense", {"shape": [4]}),
        ("dense", {"op": "Operation"}),
        ("dense", {"constants": []}),
        ("dense", {"name": 3}),
        ("tanh", {"parameter": "1"}),
        ("norm", {"epsilon": -1.0}),
        ("add", {"inputs": [6]}),
        ("add", {"inputs": [6, -1]}),
        ("add", {"inputs": [6, 99]}),
        ("softmax", {"axis": -2}),
        ("softmax", {"inputs": []}),
        (None, {"nodes": []}),
        (None, {"outputs": [["y", [1, 5]]]}),
        (None, {"tensors": {"t": 99}}),
        (None, {"precision": "int8"}),
        (None, {"notes": [1]}),
        (None, {"in_raw_units": "no"}),
        (None, {"decision": stored()[0]["decision"] | {"outputs": [0, 1, 2, 3, 4, 6]}}),
        (None, {"decision": "largest"}),
    ],
    ids=str,
)
def test_damaged_descriptions_are_refused(node, change):
    description, arrays = stored()
    entry = description["nodes"][NET.node(node).index] if node else description
    (entry if set(change) <= set(entry) else entry["settings"]).update(change)
    with pytest.raises(ValueError, match=r"\w"):
        restore_network(description, arrays)
