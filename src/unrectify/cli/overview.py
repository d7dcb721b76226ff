"""``unrectify inspect``, ``report`` and ``demo``."""

import dataclasses
import json
import shlex
import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import unrectify as ur
from unrectify.cli.domain_options import NO_DOMAIN, DomainOptions
from unrectify.cli.inputs import Inputs
from unrectify.cli.options import Json, Seconds
from unrectify.cli.output import DONE, present, status_of, working


def inspect(given: Inputs) -> None:
    """List the layers and levels, and check the import against onnxruntime.

    The check uses some of the samples in --data or, without any, random inputs.
    """
    given.present(ur.inspect(given.net, samples=given.values, labels=given.targets).summary())


def report(
    given: Inputs,
    *,
    out: Annotated[Path, Parameter(alias="-o")] = Path("report.html"),
    seconds: Seconds = 30,
    seed: int = 0,
    where: DomainOptions = NO_DOMAIN,
) -> int:
    """Run every analysis that applies, and write one offline HTML file.

    A --vnnlib property is decided on its whole box. The exit status is then 0 if it holds, 1 if it
    is violated, and 3 if it is undecided.

    Args:
        out: The file to write. If it ends in .json, it holds the content as JSON.
        seed: The seed for random inputs, and for the choice of samples.
    """
    union = where.union_of_boxes()
    choice = None if union else where.choose(given.net, given.samples)
    domain, spanning, prop = choice or (None, (), union)
    given.check_outputs(where, report=out)
    with working("Reporting") as progress:
        result = ur.write_report(
            dataclasses.replace(given.net, notes=given.notes),
            out,
            given.values,
            given.targets,
            domain=domain,
            spanning=spanning,
            prop=prop,
            seconds=seconds,
            seed=abs(seed),
            command=shlex.join(["unrectify", *sys.argv[1:]]),
            files=given.sources(where),
            progress=progress,
        )
    if given.as_json:
        print(json.dumps(result.to_json(), allow_nan=False))
    else:
        summary = result.summary()
        summary.add("report", "Report", str(out))
        verdicts = (section.summary for section in result.sections if section.key == "property")
        given.present(summary, property=next(verdicts, None))
    return status_of(result.holds) if prop else DONE


def demo(folder: Path = Path("unrectify-demo"), /, *, as_json: Json = False) -> None:
    """Train a small network on two spirals, and compare it with a spiky one that fits as well.

    Args:
        folder: Where to write the picture and the two reports.
    """
    with working("Demo") as progress:
        from unrectify.workflows.demo import run_demo

        summary = run_demo(folder, progress)
    present(summary, as_json)
