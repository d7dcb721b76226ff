"""Naming an option as the reader would type it: an argument in Python, a flag in a command."""

from collections.abc import Iterator
from contextlib import contextmanager

_in_command = False


@contextmanager
def as_command() -> Iterator[None]:
    """Messages made during this block, on any thread, are for a user of the command."""
    global _in_command
    outer, _in_command = _in_command, True
    try:
        yield
    finally:
        _in_command = outer


def either(python: str, command: str) -> str:
    return command if _in_command else python


def option(name: str) -> str:
    """An option that has the same name in both, such as ``max_regions=`` and ``--max-regions``."""
    return either(f"{name}=", f"--{name.replace('_', '-')}")
