"""Turning a library's failure on a file into a refusal."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from unrectify.support.errors import UnrectifyError, first_line


@contextmanager
def refusing(failures: Any, kind: type[UnrectifyError], cause: str, remedy: str) -> Iterator[None]:
    """The library's own words follow the ``cause``. ``failures`` is what ``except`` takes."""
    try:
        yield
    except failures as error:
        raise kind(f"{cause}: {first_line(error)}.", remedy=remedy) from error
