"""Running jobs that share one large payload, on threads or on any executor."""

import hashlib
import os
import pickle
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from unrectify.support.budget import UNLIMITED, Budget
from unrectify.support.errors import UnrectifyError
from unrectify.support.scratch import scratch_folder
from unrectify.support.spelling import either

Work = Callable[[Any, Any], Any]
_POLL_SECONDS = 0.05
_PAYLOADS_KEPT = 2
_payloads: dict[str, Any] = {}
_installing = threading.Lock()


def thread_count(workers: int | None) -> int:
    if workers is None:
        affinity = getattr(os, "sched_getaffinity", None)
        return len(affinity(0)) if affinity else os.cpu_count() or 1
    if workers < 1:
        name = either("workers", "--workers")
        raise UnrectifyError(f"{name} is {workers}. Give 1 or more, or none to use every core.")
    return workers


def run_jobs(
    function: Work,
    payload: Any,
    jobs: Iterable[Any],
    workers: int | None,
    executor: Executor | None,
    follow_ups: deque[Any] | None = None,
    budget: Budget = UNLIMITED,
) -> Iterator[tuple[Any, Any]]:
    """Yield ``job, function(payload, job)`` as jobs finish, with only a few in flight.

    The caller may add jobs to ``follow_ups`` while it iterates. They run first, newest first.
    """
    fresh = iter(jobs)
    running: dict[Future[Any], Any] = {}
    threads = thread_count(workers)
    with ExitStack() as stack:
        if executor is None:
            executor = ThreadPoolExecutor(threads)
            stack.callback(executor.shutdown, wait=False, cancel_futures=True)
        courier = stack.enter_context(_Courier(executor, function, payload))
        window = 2 * max(threads, courier.capacity)
        stack.callback(lambda: [future.cancel() for future in running])
        while True:
            while len(running) < window:
                job = follow_ups.pop() if follow_ups else next(fresh, None)
                if job is None:
                    break
                running[courier.submit(job)] = job
            if not running:
                return
            if budget.is_spent:  # Waiting takes no step, since its length depends on the clock.
                budget.check()
            for future in futures.wait(running, _POLL_SECONDS, futures.FIRST_COMPLETED).done:
                job = running.pop(future)
                try:
                    result = future.result()
                except futures.BrokenExecutor as error:
                    raise UnrectifyError(
                        "A worker died and the executor cannot go on. Check the workers' memory, "
                        "or use Dask, which reruns lost work."
                    ) from error
                if isinstance(result, _Missing):
                    running[courier.submit(job, with_payload=True)] = job
                else:
                    yield job, result


class _Missing:
    """The reply of a worker that has not seen the payload."""


@dataclass(frozen=True)
class _Parcel:
    """Names a pickled payload: its digest, and where workers on this machine can read it."""

    digest: str
    file: Path
    sender: int = field(default_factory=os.getpid)


class _Courier(ExitStack):
    """Gets the payload to each worker once.

    Threads share it. The Dask workers that may run jobs are sent it directly. Other processes on
    this machine read it from a private file. A worker that still lacks it gets it with a job.
    """

    def __init__(self, executor: Any, function: Work, payload: Any) -> None:
        super().__init__()
        self.send = partial(executor.submit, function, payload)
        self.capacity: int = getattr(executor, "_max_workers", 1)
        if isinstance(executor, ThreadPoolExecutor):
            return
        self.content = pickle.dumps(payload)
        file = self.enter_context(scratch_folder()) / "payload"
        parcel = _Parcel(hashlib.sha256(self.content).hexdigest(), file)
        client, options = getattr(executor, "_client", executor), {}
        if hasattr(client, "get_executor"):
            # Client.scatter ignores the executor's options, and its data is lost with the workers
            # that hold it. A published dataset would stay on the scheduler after a killed run.
            executor = client.get_executor() if executor is client else executor
            threads = _admitted_workers(client, executor._kwargs)
            if threads:
                client.run(_install, parcel, self.content, workers=[*threads], on_error="ignore")
            self.capacity = sum(threads.values())
            options["pure"] = False  # A job's reply changes once the payload has arrived.
        else:
            file.write_bytes(self.content)
        self.send = partial(executor.submit, _run_remotely, function, parcel, **options)

    def submit(self, job: Any, with_payload: bool = False) -> Future[Any]:
        return self.send(job, self.content) if with_payload else self.send(job)


def _admitted_workers(client: Any, options: dict[str, Any]) -> dict[str, int]:
    """The thread count of each Dask worker that an executor's options and annotations admit."""
    import dask

    limits = dask.get_annotations() | {k: v for k, v in options.items() if v is not None}
    named, needs = limits.get("workers"), limits.get("resources") or {}
    if callable(named) or callable(needs):  # They are only known task by task.
        return {}
    names = {named} if isinstance(named, str | int) else set(named or ())
    return {
        address: worker["nthreads"]
        for address, worker in client.scheduler_info(n_workers=-1)["workers"].items()
        if not names or names & {address, address.split("://")[-1], worker["name"], worker["host"]}
        if all(worker["resources"].get(kind, 0) >= amount for kind, amount in needs.items())
    }


def _install(parcel: _Parcel, content: bytes) -> None:
    import torch

    if hashlib.sha256(content).hexdigest() != parcel.digest:
        return
    # Jobs are the unit of parallelism, and OpenMP's threads do not survive a fork.
    if os.getpid() != parcel.sender:
        torch.set_num_threads(1)
    _payloads[parcel.digest] = pickle.loads(content)
    for stale in list(_payloads)[:-_PAYLOADS_KEPT]:
        del _payloads[stale]


def _run_remotely(function: Work, parcel: _Parcel, job: Any, content: bytes | None = None) -> Any:
    with _installing:
        if parcel.digest not in _payloads and (content or parcel.file.is_file()):
            _install(parcel, content or parcel.file.read_bytes())
        payload = _payloads.get(parcel.digest)
    return _Missing() if payload is None else function(payload, job)
