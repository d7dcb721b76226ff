"""The ``unrectify`` command. Heavy modules are imported only inside the commands."""

import gc
import os
import sys
import traceback
from collections.abc import Callable, Sequence

from cyclopts import App, CycloptsError, MissingArgumentError, Parameter

from unrectify.cli import bounds, data, explain, mesh, overview, ranges, regions, robustness, verify
from unrectify.cli.output import DONE, INTERRUPTED, REFUSED
from unrectify.cli.streams import (
    drop_unwritten,
    fill_closed_descriptors,
    guarded_streams,
    notices_shown,
)
from unrectify.support.encoding import printable
from unrectify.support.errors import UnrectifyError, first_line
from unrectify.support.spelling import as_command

_OBJECTS_BETWEEN_COLLECTIONS = 50_000

app = App(
    name="unrectify",
    help="Show exactly what a trained feed-forward network computes.",
    help_epilogue="Exit status: 0 done or holds, 1 violated or flagged, 2 refused or failed, "
    "3 undecided.",
    help_format="markdown",
    default_parameter=Parameter(negative=()),
    suppress_keyboard_interrupt=False,
    result_action="return_value",
)
_COMMANDS: tuple[Callable[..., int | None], ...] = (
    *(overview.inspect, regions.regions, mesh.mesh, verify.verify, ranges.range_),
    *(robustness.robustness, explain.explain, bounds.lipschitz, bounds.stability),
    *(data.census, data.audit, overview.report, overview.demo),
)
for position, command in enumerate(_COMMANDS):
    app.command(command, sort_key=position)


def run(arguments: Sequence[str]) -> int:
    """Run one command and return its exit status. Only Ctrl-C raises."""
    with guarded_streams(), notices_shown(), as_command():
        try:
            status = app(arguments, exit_on_error=False, print_error=False)
            sys.stdout.flush()
        except KeyboardInterrupt:
            print("unrectify: interrupted", file=sys.stderr, flush=True)
            raise
        except BaseException as error:  # Python's own status for a crash is 1, which is a verdict.
            if os.environ.get("UNRECTIFY_TRACEBACK"):
                traceback.print_exc()
            lines = map(printable, _message(error).split("\n"))
            print("unrectify:", "\n".join(lines), file=sys.stderr)
            return REFUSED
    return status or DONE


def _message(error: BaseException) -> str:
    if isinstance(error, MissingArgumentError) and error.keyword is None:
        return "This command needs a MODEL. Name an ONNX or .nnet file."
    if isinstance(error, UnrectifyError | CycloptsError):
        return str(error)
    if isinstance(error, MemoryError):
        return "The memory ran out. Use a smaller domain or fewer samples."
    return (
        f"The command failed unexpectedly, with {type(error).__name__}: {first_line(error)}. "
        "Set UNRECTIFY_TRACEBACK=1 to see where, and please report it."
    )


def main() -> None:
    # Importing torch and numba makes a million lasting objects, which the garbage collector would
    # go through again and again, and twice more at the exit.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    fill_closed_descriptors()
    try:
        status = run(sys.argv[1:])
    except KeyboardInterrupt:
        os._exit(INTERRUPTED)  # An ordinary exit would wait for the worker threads.
    drop_unwritten()
    gc.freeze()
    sys.exit(status)
