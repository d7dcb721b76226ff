"""Work on other processes, and on a GPU, gives what a local run gives."""

import dataclasses
import json
import multiprocessing
import os
import signal
import time
from concurrent.futures import Executor, ProcessPoolExecutor

import dask
import numpy as np
import pytest
import torch
from distributed import Client, LocalCluster
from seeded import cube, mlp
from worker_jobs import fail_once, holds, reply

import unrectify as ur
from unrectify.cli.app import run
from unrectify.support import workers
from unrectify.support.budget import Budget, BudgetSpentError

NET = mlp("mlp-2-64x4-1")
SAMPLES = np.random.default_rng(0).uniform(-1, 1, (5000, 2))


@pytest.fixture(scope="module")
def local():
    return ur.partition(NET, cube(2))


@pytest.fixture(scope="module")
def client():
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster, set_as_default=False) as connected:
        yield connected


def assert_same(ours, theirs):
    for name in ("planes", "spans", "leaves", "maps"):
        np.testing.assert_array_equal(getattr(ours.tree, name), getattr(theirs.tree, name))


class Relay(Executor):
    """Counts the jobs that carry the payload. If ``remote``, workers cannot see our files."""

    def __init__(self, inner, remote):
        self.inner, self.remote, self.jobs, self.laden = inner, remote, 0, 0

    def submit(self, function, work, parcel, job, *content):
        self.jobs, self.laden = self.jobs + 1, self.laden + len(content)
        if self.remote:
            parcel = dataclasses.replace(parcel, file=parcel.file.with_name("absent"))
        return self.inner.submit(function, work, parcel, job, *content)


@pytest.mark.slow
@pytest.mark.parametrize("remote", [False, True])
def test_a_worker_process_gets_the_network_once(local, remote):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        relay = Relay(pool, remote)
        assert_same(ur.partition(NET, cube(2), executor=relay), local)
    assert relay.jobs > 5 and relay.laden == remote


@pytest.mark.slow
def test_dask(client, local):
    assert_same(ur.partition(NET, cube(2), executor=client.get_executor()), local)
    there = ur.census(NET, SAMPLES, batch_size=100, executor=client)
    assert there.rows == ur.census(NET, SAMPLES).rows


def test_waiting_takes_no_step_but_a_spent_budget_ends_it():
    def slowly(seconds, job):
        time.sleep(seconds)

    budget = Budget(steps=1)
    assert len(list(workers.run_jobs(slowly, 0.2, [1, 2], 2, None, budget=budget))) == 2
    assert budget.step()
    with pytest.raises(BudgetSpentError):
        list(workers.run_jobs(slowly, 0, [1], 1, None, budget=budget))


@pytest.mark.slow
@pytest.mark.parametrize("way", ["address", "name", "resources", "annotation"])
def test_an_excluded_dask_worker_gets_neither_jobs_nor_the_network(client, way):
    names = client.run(lambda dask_worker: dask_worker.name)
    chosen, excluded = names

    async def equip(dask_worker):
        await dask_worker.set_resources(licence=1)

    client.run(equip, workers=[chosen])
    options = {
        "address": {"workers": [chosen]},
        "name": {"workers": names[chosen]},
        "resources": {"resources": {"licence": 1}},
    }
    with dask.annotate(**({"workers": [chosen]} if way == "annotation" else {})):
        executor = client.get_executor(**options.get(way, {}))
        replies = dict(workers.run_jobs(reply, way, range(12), 1, executor))
    assert replies == {job: (client.run(os.getpid)[chosen], way, job) for job in range(12)}
    assert client.run(holds, way) == {chosen: True, excluded: False}


@pytest.mark.slow
def test_every_dask_worker_gets_jobs(client):
    replies = workers.run_jobs(reply, "shared", range(40), 1, client)
    assert {pid for _, (pid, _, _) in replies} == set(client.run(os.getpid).values())


def test_dask_retries_are_kept(client, tmp_path):
    executor = client.get_executor(retries=1)
    assert dict(workers.run_jobs(fail_once, tmp_path, [1, 2], 1, executor)) == {1: 1, 2: 2}


def test_a_pure_dask_executor_with_workers_that_lack_the_network(client):
    executor = client.get_executor(pure=True, workers=["absent"], allow_other_workers=True)
    for payload in ("first", "second"):
        replies = workers.run_jobs(reply, payload, [1, 1, 2], 1, executor)
        assert sorted(found[1:] for _, found in replies) == [(payload, job) for job in (1, 1, 2)]


def test_the_command_connects_to_a_scheduler(client, tmp_path, capsys):
    ur.save(NET, tmp_path / "net.onnx")
    address = client.scheduler.address
    assert (
        run(["regions", str(tmp_path / "net.onnx"), "--count", "--json", "--scheduler", address])
        == 0
    )
    assert json.loads(capsys.readouterr().out)["regions"] == 30_108


def test_a_dask_worker_dies_midway(client):
    net, victims = mlp("mlp-2-128x6-1"), list(client.run(os.getpid).values())[:1]

    def kill_one(count):
        if count > 20_000 and victims:
            os.kill(victims.pop(), signal.SIGKILL)

    found = ur.partition(net, cube(2), executor=client, progress=kill_one)
    assert not victims
    assert_same(found, ur.partition(net, cube(2)))


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_without_a_gpu_is_a_clear_error():
    for work in (
        lambda: ur.partition(NET, cube(2), device="cuda"),
        lambda: ur.census(NET, SAMPLES, device="cuda"),
    ):
        with pytest.raises(ur.UnrectifyError, match="sees 0 CUDA"):
            work()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")
def test_cuda_agrees_with_the_cpu():
    net, images = ur.zoo.lenet5(), np.random.default_rng(0).random((50, 784))
    domain = ur.Slice.around(*images[:3], radius=0.1)
    ours, theirs = (ur.partition(net, domain, device=device) for device in ("cpu", "cuda"))
    np.testing.assert_allclose(np.sort(ours.volumes), np.sort(theirs.volumes), atol=1e-9)
    assert ur.census(net, images, device="cuda").rows == ur.census(net, images).rows
