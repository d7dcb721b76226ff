"""Kernels allocate nothing and never wait. This sizes their buffers, and stops them."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

T = TypeVar("T")
_local = threading.local()


class BufferFullError(Exception):
    """The buffer that the argument names is too small. The caller enlarges it and starts again."""


class StoppedError(Exception):
    """A kernel has seen that its result is no longer wanted."""


@dataclass(frozen=True)
class BufferSizes:
    """For each named buffer, the factor on its usual length."""

    factors: Mapping[str, int] = field(default_factory=dict)

    def __getitem__(self, buffer: str) -> int:
        return self.factors.get(buffer, 1)

    def enlarged(self, buffer: str) -> "BufferSizes":
        return BufferSizes({**self.factors, buffer: 2 * self[buffer]})


def with_growing_buffers(
    attempt: Callable[[BufferSizes], T], sizes: BufferSizes | None = None
) -> T:
    """Repeat an attempt, doubling only the buffer that was full, until it succeeds."""
    sizes = sizes or BufferSizes()
    while True:
        try:
            return attempt(sizes)
        except BufferFullError as error:
            sizes = sizes.enlarged(error.args[0])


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
