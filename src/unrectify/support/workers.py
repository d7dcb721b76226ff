"""Running jobs that share one large payload, on threads or on any executor."""

import hashlib
import os
import pickle
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    Executor,
    Future,
    ThreadPoolExecutor,
    wait,
)
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from unrectify.support.budget import UNLIMITED, Budget
from unrectify.support.errors import UnrectifyError
from unrectify.support.scratch import scratch_folder

_PAYLOADS_KEPT = 2
_payloads: dict[str, Any] = {}
_installing = threading.Lock()


def thread_count(workers: int | None) -> int:
    if workers is None:
        affinity = getattr(os, "sched_getaffinity", None)
        return len(affinity(0)) if affinity else os.cpu_count() or 1
    if workers < 1:
        raise UnrectifyError(f"workers is {workers}. Give 1 or more, or none to use every core.")
    return workers


def run_jobs(
    function: Callable[[Any, Any], Any],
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
    turned_away: list[Any] = []
    laden: Future[Any] | None = None
    window = 2 * thread_count(workers)
    with ExitStack() as stack:
        if executor is None:
            executor = ThreadPoolExecutor(thread_count(workers))
            stack.callback(executor.shutdown, wait=False, cancel_futures=True)
        courier = stack.enter_context(_Courier(executor, function, payload))
        window = max(window, 2 * courier.capacity)
        stack.callback(lambda: [future.cancel() for future in running])
        while True:
            while len(running) < window and not turned_away:
                job = follow_ups.pop() if follow_ups else next(fresh, None)
                if job is None:
                    break
                running[courier.submit(job)] = job
            if not running:
                return
            if budget.is_spent:  # Waiting takes no step, since its length depends on the clock.
                budget.check()
            for future in wait(running, timeout=0.05, return_when=FIRST_COMPLETED).done:
                job = running.pop(future)
                try:
                    result = future.result()
                except BrokenExecutor as error:
                    raise UnrectifyError(
                        "A worker died and the executor cannot go on. Check the workers' memory, "
                        "or use Dask, which reruns lost work."
                    ) from error
                if isinstance(result, _Missing):
                    turned_away.append(job)
                else:
                    yield job, result
            # One job at a time carries the payload, and the others follow once it has arrived.
            if turned_away and laden not in running:
                if laden is None:
                    laden = courier.submit(turned_away[-1], with_payload=True)
                    running[laden] = turned_away.pop()
                else:
                    running |= {courier.submit(job): job for job in turned_away}
                    turned_away, laden = [], None
            elif laden not in running:
                laden = None


class _Missing:
    """The reply of a worker that has not seen the payload."""


@dataclass(frozen=True)
class _Parcel:
    """Names a payload: its digest, and where workers on this machine can read it."""

    digest: str
    spool: Path
    sender: int = field(default_factory=os.getpid)


class _Courier(ExitStack):
    """Gets the payload to each worker once.

    Threads share it. The Dask workers that may run jobs are sent it directly. Other processes on
    this machine read it from a private file. Any worker that still lacks it says so and gets it
    with its next job.
    """

    def __init__(self, executor: Any, function: Callable[[Any, Any], Any], payload: Any) -> None:
        super().__init__()
        client = getattr(executor, "_client", executor)
        is_dask = hasattr(client, "get_executor")
        self.executor = client.get_executor() if is_dask and executor is client else executor
        # No job is pure: one that was turned away has another reply once the payload is there.
        self.options = {"pure": False} if is_dask else {}
        self.function, self.payload = function, payload
        self.capacity: int = getattr(executor, "_max_workers", 1)
        self.parcel = None
        if isinstance(executor, ThreadPoolExecutor):
            return
        self.content = pickle.dumps(payload)
        folder = self.enter_context(scratch_folder())
        self.parcel = _Parcel(hashlib.sha256(self.content).hexdigest(), folder / "payload")
        if is_dask:
            threads = _admitted_workers(client, self.executor._kwargs)
            self.capacity = sum(threads.values())
            if threads:
                client.run(
                    _install, self.parcel, self.content, workers=list(threads), on_error="ignore"
                )
        else:
            self.parcel.spool.write_bytes(self.content)

    def submit(self, job: Any, with_payload: bool = False) -> Future[Any]:
        if self.parcel is None:
            return self.executor.submit(self.function, self.payload, job)
        content = self.content if with_payload else None
        arguments = self.function, self.parcel, content, job
        return self.executor.submit(_run_remotely, *arguments, **self.options)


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


def _run_remotely(
    function: Callable[[Any, Any], Any], parcel: _Parcel, content: bytes | None, job: Any
) -> Any:
    with _installing:
        if parcel.digest not in _payloads and (content or parcel.spool.is_file()):
            _install(parcel, content or parcel.spool.read_bytes())
        payload = _payloads.get(parcel.digest)
    return _Missing() if payload is None else function(payload, job)
