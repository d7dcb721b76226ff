"""Standard output and error that cannot change a command's exit status by accident."""

import errno
import io
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

from unrectify.support.encoding import encodable
from unrectify.support.errors import UnrectifyError

_CLOSED = (errno.EPIPE, errno.EBADF, errno.ECONNRESET, errno.EINVAL)  # The last is Windows' EPIPE.


class _Guarded:
    """Writes what the encoding allows, and goes on quietly once the reader has left.

    Any other failure, such as a full disk, is an error if the stream ``holds_results``.
    """

    def __init__(self, stream: TextIO | None, holds_results: bool) -> None:
        self._stream = io.StringIO() if stream is None or stream.closed else stream
        self._holds_results = holds_results

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._guarding():
            self._stream.write(encodable(text, self._stream))
        return len(text)

    def flush(self) -> None:
        with self._guarding():
            self._stream.flush()

    @contextmanager
    def _guarding(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if self._holds_results and error.errno not in _CLOSED:
                raise UnrectifyError(
                    f"Cannot print the result: {error.strerror or error}. Send it elsewhere."
                ) from error


@contextmanager
def guarded_streams() -> Iterator[None]:
    output: Any = _Guarded(sys.stdout, holds_results=True)
    messages: Any = _Guarded(sys.stderr, holds_results=False)
    with redirect_stdout(output), redirect_stderr(messages):
        yield


class _Notices(logging.Handler):
    """Prints each of the library's notices once, to whatever is standard error at the time."""

    def __init__(self) -> None:
        super().__init__()
        self.printed: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (text := record.getMessage()) not in self.printed:
            self.printed.add(text)
            print(text, file=sys.stderr, flush=True)


@contextmanager
def notices_shown() -> Iterator[None]:
    log, handler = logging.getLogger("unrectify"), _Notices()
    level = log.level
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


def fill_closed_descriptors() -> None:
    """Otherwise a file opened later would take such a number, and libraries would print into it."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)


def drop_unwritten() -> None:
    """Python flushes both streams as it exits, and changes the status to 120 if that fails."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
