"""The caller's torch settings, threads and limits change no result, and work can be stopped."""

import contextlib
import itertools
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from seeded import cube, mlp

import unrectify as ur
from unrectify.domains.properties import Clause, Property
from unrectify.regions.enumeration import scheduling as enumeration
from unrectify.regions.kernels.buffers import StoppedError, new_stop_flag, stopped_by
from unrectify.support.budget import Budget

AMPLE = 600


@contextlib.contextmanager
def default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


MODES = {
    "inference": torch.inference_mode,
    "no grad": torch.no_grad,
    "default device": lambda: torch.device("meta"),
    "autocast": lambda: torch.autocast("cpu"),
    "default dtype": lambda: default_dtype(torch.float16),
}


def small_network():
    random, builder = np.random.default_rng(0), ur.Builder(2)
    x = builder.reshape(builder.dense(builder.input, random.normal(size=(5, 2)), [0.1] * 5), (1, 5))
    x = builder.max_pool(builder.conv(x, random.normal(size=(1, 1, 2))), 2, rectify=True)
    x = builder.piecewise(builder.flatten(x), [(0.2, 0), (1, 2)], 0.5)
    return builder.build(builder.dense(builder.add(x, builder.input), random.normal(size=(3, 2))))


def everything(net, folder):
    """Figures from every public call, none of which depends on the clock."""
    folder.mkdir()
    rows, box = np.random.default_rng(0).uniform(-1, 1, (12, 2)), cube(2)
    ur.save(net, folder / "net.onnx")
    loaded, piece = ur.load(folder / "net.onnx"), ur.piece_at(net, rows[0])
    ur.partition(net, box).save(folder / "regions.npz")
    regions = ur.load_partition(folder / "regions.npz")
    above = Clause(
        np.eye(1, 3), np.array([-regions.output_range.upper[0] - 1e-14]), np.ones(1, bool)
    )
    zoo = ur.zoo.series(ur.zoo.example1(), ur.zoo.resnet_block(np.eye(2), np.eye(2)))
    spiky = ur.zoo.spiky([0.0, 1.0, 0.0], 0.9)
    return [
        *(n(rows) for n in (net, loaded, zoo, ur.to_relu(net), ur.level_function(net, 1))),
        *(piece.matrix, piece.radius, *piece.halfspaces(), *piece.diagonals.values()),
        *(regions.volumes, regions.class_shares, regions.patterns(), len(regions.at(2))),
        ur.piece_at(regions.network, rows[1]).matrix,
        ur.region_constants(regions, 1),
        *(
            ur.count_regions(net, box),
            ur.estimate_regions(net, box),
            ur.fit_domain(net, box, 9).low,
        ),
        ur.stream_regions(net, box, folder / "stream"),
        [len(part) for part in ur.read_regions(folder / "stream")],
        ur.verify(net, Property(box, (above,))).share,
        *(ur.lipschitz(n, box, seconds=AMPLE).upper for n in (net, loaded)),
        ur.lipschitz(ur.zoo.example1(), seconds=AMPLE).exact,
        ur.explain(
            ur.subgraph(net, 1).with_decision("largest"), rows[0], seconds=AMPLE
        ).certified_radius,
        ur.stability(net, rows).levels[-1].per_arc,
        ur.stabilize(net)(rows),
        ur.census(net, rows).region_ids(),
        ur.local_complexity(net, rows[:2], 0.3).switches_upper,
        ur.audit(spiky, [0, 0.5, 1], seconds=AMPLE).score,
        ur.inspect(loaded).check.agrees,
    ]


@pytest.fixture(scope="module")
def usual(tmp_path_factory):
    return everything(small_network(), tmp_path_factory.mktemp("usual") / "files")


def assert_same(ours, theirs):
    for number, pair in enumerate(zip(ours, theirs, strict=True)):
        np.testing.assert_allclose(*pair, rtol=1e-6, err_msg=f"figure {number}")


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_torch_settings(mode, usual, tmp_path):
    with MODES[mode]():
        net = small_network()
        inside = everything(net, tmp_path / "inside")
        report = ur.write_report(
            net, tmp_path / "report.json", np.eye(3, 2), seconds=Budget(steps=200)
        )
    assert_same(inside, usual)
    assert [section.key for section in report.sections if section.reason] == ["check"]
    bracket = ur.lipschitz(net, seconds=Budget(steps=20))
    assert bracket.upper >= ur.piece_at(net, [0.1, 0.2]).matrix.max()


def test_several_threads(usual, tmp_path):
    net = small_network()
    with ThreadPoolExecutor(3) as pool:
        for figures in pool.map(lambda name: everything(net, tmp_path / name), "abc"):
            assert_same(figures, usual)


def cross_polytope(dimension):
    """One max whose cells have a great many vertices on the way."""
    signs = np.array(list(itertools.product((-1.0, 1.0), repeat=dimension)))
    builder = ur.Builder(dimension)
    sides = builder.dense(builder.input, signs, -np.ones(len(signs)))
    return builder.build(builder.max_pool(sides, len(signs), rectify=True))


def test_the_first_job_ends_with_the_budget(monkeypatch):
    ends, has_ended, budget = [], threading.Event(), Budget(steps=1000)

    def watched(task, job, run_job=enumeration.run_job):
        while budget.step():  # The budget runs out just as the job starts.
            pass
        try:
            return run_job(task, job)
        except StoppedError:
            ends.append(job.key)
            has_ended.set()
            raise

    monkeypatch.setattr(enumeration, "run_job", watched)
    with pytest.raises(ur.LimitError, match="time"):
        ur.partition(cross_polytope(8), cube(8), seconds=budget)
    assert has_ended.wait(AMPLE) and ends == [()]


def test_volumes_can_be_stopped():
    regions, flag = ur.partition(mlp("mlp-4-8x2-1"), cube(4)), new_stop_flag()
    with stopped_by(flag):
        cells = regions.tree.cells(slice(None))
    assert cells.volumes.sum() == pytest.approx(16)
    flag[0] = 1
    with pytest.raises(StoppedError):
        cells.volumes.sum()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads the address space from /proc")
def test_a_deep_search_reserves_little_more_than_it_uses():
    script = """
import re, resource
import numpy as np, unrectify as ur
def fan(count):
    angles, builder = np.arange(count) * 2 * np.pi / count, ur.Builder(2)
    rows = np.column_stack([np.cos(angles), np.sin(angles)])
    hidden = builder.relu(builder.dense(builder.input, rows, np.full(count, -0.95)))
    return ur.count_regions(builder.build(hidden), ur.Box([-1, -1], [1, 1]), workers=1)
fan(200)
taken = 1024 * int(re.search(r"VmSize:\\s*(\\d+)", open("/proc/self/status").read())[1])
resource.setrlimit(resource.RLIMIT_AS, (taken + 2 * 10**9,) * 2)
print(fan(900))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert int(result.stdout) > 900
