"""What a command gives back: its results, its progress and its exit status."""

import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from unrectify.support.summary import Summary

DONE, VIOLATED, REFUSED, UNDECIDED = range(4)
FLAGGED = VIOLATED
INTERRUPTED = 130
_LOG_SECONDS = 5.0


def status_of(holds: bool | None) -> int:
    """The status of a command that was given a property."""
    return UNDECIDED if holds is None else DONE if holds else VIOLATED


def present(summary: "Summary", as_json: bool, **further: "Summary | None") -> None:
    """Print a result. In JSON, ``further`` results nest by name."""
    from unrectify.views.terminal import print_summary

    parts = {name: part for name, part in further.items() if part}
    if as_json:
        nested = {name: part.to_json() for name, part in parts.items()}
        print(json.dumps(summary.to_json() | nested, allow_nan=False))
    else:
        for part in (summary, *parts.values()):
            print_summary(part)


@contextmanager
def working(activity: str, template: str = "{}") -> Iterator[Callable[[Any], None]]:
    """Show progress on standard error: a spinner in a terminal, or else a line now and then."""
    from rich.console import Console
    from rich.text import Text

    console, last = Console(stderr=True), time.monotonic()
    if console.is_terminal:
        with console.status(Text(activity)) as status:
            yield lambda state: status.update(Text(f"{activity}: {template.format(state)}"))
        return

    def log(state: Any) -> None:
        nonlocal last
        if time.monotonic() - last > _LOG_SECONDS:
            last = time.monotonic()
            print(f"{activity}: {template.format(state)}", file=sys.stderr, flush=True)

    yield log
