"""Temporary files and folders that even SIGTERM and SIGHUP do not leave behind."""

import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from secrets import token_hex

_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_pending: dict[int, list[Path]] = {}
if hasattr(os, "register_at_fork"):  # A worker that is ended must not remove its parent's files.
    os.register_at_fork(after_in_child=_pending.clear)


def scratch_name(folder: Path) -> Path:
    return folder / f".unrectify-{token_hex(8)}"


@contextmanager
def temporary(*paths: Path) -> Iterator[list[Path]]:
    """Remove whatever the yielded list names when the block ends, or the process does."""
    listed = list(paths)
    with _catching_signals():
        _pending[id(listed)] = listed
        try:
            yield listed
        finally:
            _remove(listed)
            _pending.pop(id(listed), None)


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """A private folder for the length of the block, by default among the system's."""
    folder = scratch_name(parent or Path(tempfile.gettempdir()))
    with temporary(folder):
        folder.mkdir(0o700)
        yield folder


def _remove(paths: list[Path]) -> None:
    for path in paths:
        with suppress(OSError):
            shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink()


@contextmanager
def _catching_signals() -> Iterator[None]:
    """Catch only the signals that would end the process at once, and only during the block.

    A caller's own handler stays in place. Python lets only the main thread set one.
    """
    is_main = threading.current_thread() is threading.main_thread()
    caught = [n for n in _SIGNALS if is_main and signal.getsignal(n) == signal.SIG_DFL]
    try:
        for number in caught:
            signal.signal(number, _clean_up_and_end)
        yield
    finally:
        for number in caught:
            if signal.getsignal(number) is _clean_up_and_end:
                signal.signal(number, signal.SIG_DFL)


def _clean_up_and_end(number: int, _: object) -> None:
    for paths in list(_pending.values()):
        _remove(paths)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # A container's first process survives the default action.
