"""Kernels allocate nothing and never wait. This sizes their buffers, and stops them."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import numpy as np

T = TypeVar("T")
_local = threading.local()


class BufferFullError(Exception):
    """The buffer that the argument names is too small. The caller enlarges it and starts again."""


class StoppedError(Exception):
    """A kernel has seen that its result is no longer wanted."""


class BufferSizes(dict[str, int]):
    """For each named buffer, the factor on its usual length."""

    def __missing__(self, buffer: str) -> int:
        return 1


def with_growing_buffers(attempt: Callable[[BufferSizes], T], **factors: int) -> T:
    """Repeat an attempt, doubling only the buffer that was full, until it succeeds."""
    while True:
        try:
            return attempt(BufferSizes(factors))
        except BufferFullError as error:
            factors[error.args[0]] = 2 * factors.get(error.args[0], 1)


def new_stop_flag() -> np.ndarray:
    return np.zeros(1, np.uint8)


def stop_flag() -> np.ndarray:
    """The flag that this thread's kernels watch."""
    flag = getattr(_local, "flag", None)
    return new_stop_flag() if flag is None else flag


@contextmanager
def stopped_by(flag: np.ndarray) -> Iterator[None]:
    """Kernels that start in this block raise ``StoppedError`` once another thread sets the flag."""
    outer, _local.flag = getattr(_local, "flag", None), flag
    try:
        yield
    finally:
        _local.flag = outer
