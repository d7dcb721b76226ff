"""The ``unrectify`` command. Heavy modules are imported only inside the commands."""

import os
import sys
from collections.abc import Callable, Sequence

from cyclopts import App, CycloptsError, Parameter

from unrectify.cli import bounds, data, overview, regions
from unrectify.support.errors import UnrectifyError

REFUSED, INTERRUPTED = 2, 130

app = App(
    name="unrectify",
    help="Show exactly what a trained feed-forward network computes.",
    help_format="plaintext",
    default_parameter=Parameter(negative=()),
    suppress_keyboard_interrupt=False,
    result_action="return_value",
)
_COMMANDS: tuple[Callable[..., int | None], ...] = (
    *(overview.inspect, regions.regions, bounds.explain, bounds.lipschitz, bounds.stability),
    *(data.census, data.audit, overview.report, overview.demo),
)
for position, command in enumerate(_COMMANDS):
    app.command(command, sort_key=position)


def run(arguments: Sequence[str]) -> int:
    """Run one command and return its exit status."""
    try:
        return app(arguments, exit_on_error=False, print_error=False) or 0
    except (UnrectifyError, CycloptsError) as error:
        message = str(error)
    except MemoryError:
        message = "The memory ran out. Use a smaller domain or fewer samples."
    from unrectify.views.wording import printable

    lines = map(printable, message.split("\n"))
    print("unrectify:", "\n".join(lines), file=sys.stderr)
    return REFUSED


def main() -> None:
    try:
        status = run(sys.argv[1:])
        sys.stdout.flush()
    except KeyboardInterrupt:
        print("unrectify: interrupted", file=sys.stderr, flush=True)
        os._exit(INTERRUPTED)  # An ordinary exit would wait for the worker threads.
    except BrokenPipeError:  # The reader, such as head, has seen enough.
        os._exit(0)
    sys.exit(status)
