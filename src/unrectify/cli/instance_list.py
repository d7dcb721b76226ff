"""``unrectify verify --instances``."""

import csv
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from unrectify.cli.options import ModelOptions, SearchOptions
from unrectify.cli.output import DONE, REFUSED, UNDECIDED, VIOLATED, present, working
from unrectify.support import suffixes
from unrectify.support.budget import Budget
from unrectify.support.errors import UnrectifyError
from unrectify.support.files import check_distinct, writing_as_it_comes

if TYPE_CHECKING:
    from unrectify.formats.competition import Instance
    from unrectify.workflows.instances import Outcome

_STATUSES = {"failed": REFUSED, "violated": VIOLATED, "undecided": UNDECIDED}  # The first wins.


def verify_list(
    path: Path,
    result: Path | None,
    seconds: float | None,
    as_json: bool,
    loading: ModelOptions,
    search: SearchOptions,
) -> int:
    from unrectify.formats.competition import read_instances
    from unrectify.workflows.instances import run_instances

    try:
        instances = read_instances(path)
    except UnrectifyError:
        with _recording(result, [path]):  # An older result must not outlast a run that fails.
            raise
    outcomes: list[Outcome] = []
    counts: Counter[str] = Counter()

    def state(cells: object = None) -> str:
        parts = [f"{len(outcomes):,} of {len(instances):,} done"]
        parts += [f"{verdict}: {count:,}" for verdict, count in counts.items()]
        return ", ".join(parts) + (f"; now {cells}" if cells else "")

    with _recording(result, _sources(path, instances)) as record, search.opened() as settings:
        if seconds is not None:
            Budget.of(seconds)  # A wrong limit is refused once, and not in every row.
        try:
            with working("Verifying") as progress:
                settings["progress"] = lambda cells: progress(state(cells))
                for outcome in run_instances(instances, loading.load, seconds, **settings):
                    outcomes.append(outcome)
                    counts[outcome.verdict] += 1
                    record(outcome)
                    progress(state())
        finally:  # What was found is shown after Ctrl-C too.
            _present(outcomes, len(instances), as_json)
    return next((status for verdict, status in _STATUSES.items() if counts[verdict]), DONE)


def _sources(path: Path, instances: Sequence["Instance"]) -> Iterator[Path]:
    from unrectify.formats.onnx_import.reading import weight_files

    yield path
    files = [instance.files() for instance in instances]
    for model in {model for model, _ in files}:
        yield from (model, *weight_files(model))
    yield from (prop for _, prop in files)


@contextmanager
def _recording(
    result: Path | None, sources: Iterable[Path]
) -> Iterator[Callable[["Outcome"], None]]:
    """Each row is written at once, so that it is kept however the run ends."""
    if result is None:
        yield lambda outcome: None
        return
    check_distinct(sources, {"--result": result})
    with writing_as_it_comes(result, suffixes.CSV) as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(("network", "property", "result", "seconds", "counterexample"))

        def record(outcome: "Outcome") -> None:
            names = outcome.instance.network, outcome.instance.property
            found = outcome.counterexample.replace("\n", "")
            writer.writerow((*names, outcome.result, f"{outcome.seconds:.3f}", found))

        yield record


def _present(outcomes: Sequence["Outcome"], listed: int, as_json: bool) -> None:
    from unrectify.workflows.instances import rows_summary, totals_summary

    if outcomes and not as_json:
        present(rows_summary(outcomes), as_json)
    present(totals_summary(outcomes, listed), as_json)
    sys.stdout.flush()
