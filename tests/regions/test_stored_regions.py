"""Stored partitions and streams open whole, or are refused."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from seeded import mlp

import unrectify as ur
from unrectify.regions.storage.archives import VERSION

DATA = Path(__file__).parents[1] / "data"
SQUARE = ur.Box([-1, -1], [1, 1])


def rewrite(path, **changes):
    arrays = dict(np.load(path))
    np.savez(path, **(arrays | {key: change(arrays[key]) for key, change in changes.items()}))


def header_with(**fields):
    return lambda header: json.dumps(json.loads(str(header)) | fields)


def last_set_to(value):
    return lambda array: np.append(array.ravel()[:-1], value).reshape(array.shape)


@pytest.fixture(scope="module")
def streams(tmp_path_factory):
    folder, net = tmp_path_factory.mktemp("streams"), mlp("mlp-2-32x4-1")
    ur.stream_regions(net, SQUARE, folder / "own")
    ur.stream_regions(net, SQUARE.scaled(0.99), folder / "other")
    return folder


@pytest.fixture(params=["version 1", "this version"])
def stream(request, streams, tmp_path):
    source = DATA / "stream-v1" if request.param == "version 1" else streams / "own"
    folder = shutil.copytree(source, tmp_path / "stream")
    parts = sorted(folder.glob("part-*"))
    assert len(parts) > 3
    return folder, parts


@pytest.fixture(params=["version 1", "this version"])
def saved(request, tmp_path):
    path = shutil.copy(DATA / "partition-v1.npz", tmp_path)
    if request.param != "version 1":
        ur.load_partition(path).save(path)
    return path


def test_a_stream_opens_whole(stream):
    parts = list(ur.read_regions(stream[0]))
    assert len(parts) == len(stream[1])
    assert sum(map(len, parts)) == ur.count_regions(parts[0].network, parts[0].domain)
    assert sum(part.volumes.sum() for part in parts) == pytest.approx(4, rel=1e-12)


def test_any_missing_file_is_refused_at_once(stream):
    folder, parts = stream
    for file in (*parts, folder / "shared.npz"):
        hidden = file.rename(folder / "hidden")
        with pytest.raises(ur.DataError, match=r"missing|does not exist"):
            ur.read_regions(folder)
        hidden.rename(file)


@pytest.mark.parametrize("damage", ["extra", "swapped", "repeated", "foreign", "cut", "none left"])
def test_other_parts_are_refused_at_once(stream, streams, damage):
    folder, parts = stream
    first, second = (part.read_bytes() for part in parts[1:3])
    if damage == "extra":
        (folder / f"part-{len(parts):08d}.npz").write_bytes(first)
    elif damage == "swapped":
        parts[1].write_bytes(second), parts[2].write_bytes(first)
    elif damage == "repeated":
        parts[2].write_bytes(first)
    elif damage == "foreign":
        shutil.copy(streams / "other" / parts[1].name, folder)
    elif damage == "cut":
        parts[1].write_bytes(first[: len(first) // 2])
    else:
        [part.unlink() for part in parts]
    with pytest.raises(ur.DataError, match="damaged"):
        ur.read_regions(folder)


def test_a_part_with_other_maps_is_refused(stream):
    rewrite(stream[1][-1], maps=lambda maps: 2 * maps)
    with pytest.raises(ur.DataError, match="damaged"):
        list(ur.read_regions(stream[0]))


def test_a_flipped_bit_in_a_part_is_refused(stream):
    part = stream[1][1]
    content = bytearray(part.read_bytes())
    content[content.rindex(np.load(part)["maps"][-1].tobytes())] ^= 1
    part.write_bytes(content)
    with pytest.raises(ur.DataError, match="CRC"):
        list(ur.read_regions(stream[0]))


@pytest.mark.parametrize(
    ("array", "change"),
    [
        *(
            (name, last_set_to(v))
            for name in ("maps", "planes", "domain")
            for v in (np.nan, np.inf)
        ),
        *(("tolerances", last_set_to(value)) for value in (np.nan, np.inf, -1.0, 1e300)),
        ("tolerances", lambda tolerances: np.tile(tolerances, 2)),
        ("tolerances", lambda tolerances: tolerances.astype(str)),
        ("maps", lambda maps: maps[::-1]),
        ("maps", lambda maps: maps[:-1]),
        ("domain", lambda vectors: np.tile(vectors, 2)),
        ("node1.weight", lambda weight: weight[1:]),
        ("node1.weight", last_set_to(np.nan)),
        ("node1.weight", np.negative),
        ("header", lambda _: "[]"),
        ("header", header_with(version="1")),
        ("header", header_with(version=0)),
        ("header", header_with(format="other")),
        ("header", header_with(domain="Ball")),
        ("header", header_with(notes=[3])),
    ],
)
def test_damage_is_refused(saved, array, change):
    rewrite(saved)
    assert len(ur.load_partition(saved)) > 5
    rewrite(saved, **{array: change})
    with pytest.raises(ur.DataError, match="damaged"):
        ur.load_partition(saved)


def test_a_newer_version_asks_for_an_upgrade(saved):
    rewrite(saved, header=header_with(version=VERSION + 1))
    with pytest.raises(ur.DataError, match="Upgrade"):
        ur.load_partition(saved)


def test_a_version_1_file_with_only_some_regions_says_so(tmp_path):
    folder = DATA / "stream-v1"
    np.savez(tmp_path / "p.npz", **np.load(folder / "shared.npz"), **np.load(min(folder.iterdir())))
    assert "do not cover" in ur.load_partition(tmp_path / "p.npz").notes[-1]
    assert not ur.load_partition(DATA / "partition-v1.npz").notes


def test_the_decision_is_stored(tmp_path):
    net = mlp("mlp-2-8x2-3").with_decision("smallest", ["a", "b", "c"])
    ur.partition(net, SQUARE).save(tmp_path / "p.npz")
    ur.stream_regions(net, SQUARE, tmp_path / "stream")
    for regions in (ur.load_partition(tmp_path / "p.npz"), *ur.read_regions(tmp_path / "stream")):
        assert regions.network.decision == net.decision
