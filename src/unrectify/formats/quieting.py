"""Silencing one thread's warnings, log records and standard error, and no other thread's."""

import logging
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr
from typing import Any, TextIO


class _Silenced:
    """Tells one thread from the others, as a logging filter and as a warning filter's pattern."""

    pattern = "(?!)"  # scikit-learn copies each filter's pattern. This one matches nothing.

    def __init__(self) -> None:
        self.thread: int | None = threading.get_ident()

    def match(self, message: str) -> bool:
        return threading.get_ident() == self.thread

    def filter(self, record: logging.LogRecord) -> bool:
        return not self.match(record.name)


class _Stream:
    """Passes on all but what the silenced thread writes."""

    def __init__(self, stream: TextIO, silenced: _Silenced) -> None:
        self._stream, self._silenced = stream, silenced

    def write(self, text: str) -> int:
        return len(text) if self._silenced.match(text) else self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def quietly() -> Iterator[None]:
    """Only one thread at a time may be inside, since each puts back the stream that it found."""
    silenced = _Silenced()
    with ExitStack() as stack:
        # Whoever copies a filter or the stream meanwhile is left with one that does nothing.
        stack.callback(setattr, silenced, "thread", None)
        stack.enter_context(_without_warnings(silenced))
        loggers = [logging.root, *logging.root.manager.loggerDict.copy().values()]
        handlers = {handler for logger in loggers for handler in getattr(logger, "handlers", ())}
        for handler in handlers:
            handler.addFilter(silenced)
            stack.callback(handler.removeFilter, silenced)
        if sys.stderr is not None:
            stream: Any = _Stream(sys.stderr, silenced)
            stack.enter_context(redirect_stderr(stream))
        yield


@contextmanager
def _without_warnings(silenced: _Silenced) -> Iterator[None]:
    """``warnings.catch_warnings`` would silence every thread, and undo their changes too."""
    filters: Any = warnings.filters
    before, ours = list(filters), ("ignore", silenced, Warning, None, 0)
    filters.insert(0, ours)
    try:
        yield
    finally:
        for entry in [entry for entry in filters if entry not in before]:
            # torch imports sympy on its first export, and sympy adds a filter of its own.
            if entry is ours or entry[2].__module__.startswith("sympy."):
                filters.remove(entry)
