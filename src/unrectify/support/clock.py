"""The clock that budgets read: the wall clock, less the time that went into compiling kernels."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

# The seconds left out so far, and the reading at which the clock stands if it is stopped. They are
# replaced together, so that no thread sees one without the other.
_state: tuple[float, float | None] = (0.0, None)


def now() -> float:
    lag, reading = _state
    return time.time() - lag if reading is None else reading


def lag() -> float:
    """How far this process's clock is behind the wall clock, which all processes share."""
    lag, reading = _state
    return lag if reading is None else time.time() - reading


@contextmanager
def stopped() -> Iterator[None]:
    """The clock stands still in this block, for all threads. Only one may be in it at a time."""
    global _state
    outer = _state[1]
    _state = _state[0], now()
    try:
        yield
    finally:
        _state = lag(), outer
