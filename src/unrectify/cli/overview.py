"""``unrectify inspect``, ``report`` and ``demo``."""

import dataclasses
import json
import shlex
import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from unrectify.cli.domain_options import NO_DOMAIN, DomainOptions
from unrectify.cli.files import Files
from unrectify.cli.options import (
    NO_DATA,
    NO_MODEL_OPTIONS,
    DataOptions,
    Json,
    Model,
    ModelOptions,
    Seconds,
)
from unrectify.cli.output import present, working
from unrectify.cli.status import DONE, status_of


def inspect(
    model: Model,
    /,
    *,
    as_json: Json = False,
    loading: ModelOptions = NO_MODEL_OPTIONS,
    data: DataOptions = NO_DATA,
) -> None:
    """List the layers and levels, and check the import against onnxruntime.

    The check uses some of the samples in --data or, without any, random inputs.
    """
    from unrectify.workflows import inspection

    net = loading.load(model)
    samples = data.load(net)
    result = inspection.inspect(net, samples=samples.values if samples else None)
    present(result.summary(), as_json, net, samples)


def report(
    model: Model,
    /,
    *,
    out: Annotated[Path, Parameter(alias="-o")] = Path("report.html"),
    seconds: Seconds = 30,
    seed: int = 0,
    as_json: Json = False,
    loading: ModelOptions = NO_MODEL_OPTIONS,
    data: DataOptions = NO_DATA,
    where: DomainOptions = NO_DOMAIN,
) -> int:
    """Run every analysis that applies, and write one offline HTML file.

    A --vnnlib property is decided on its whole box. The exit status is then 0 if it holds, 1 if it
    is violated, and 3 if it is undecided.

    Parameters
    ----------
    out
        The file to write. If it ends in .json, it holds the content as JSON.
    seed
        For random inputs, and for the choice of samples.
    """
    from unrectify.workflows.report import write_report

    net = loading.load(model)
    samples = data.load(net)
    choice = where.choose(net, samples)
    prop, files = choice.property if choice else None, Files(model, data, where)
    files.check_outputs({"the report": out})
    with working("Reporting") as progress:
        result = write_report(
            dataclasses.replace(net, notes=(*net.notes, *(samples.notes if samples else ()))),
            out,
            *((samples.values, samples.labels) if samples else (None, None)),
            domain=choice.domain if choice else None,
            prop=prop,
            seconds=seconds,
            seed=abs(seed),
            command=shlex.join(["unrectify", *sys.argv[1:]]),
            files=files.inputs(),
            progress=progress,
        )
    if as_json:
        print(json.dumps(result.to_json(), allow_nan=False))
    else:
        summary = result.summary()
        summary.add("report", "Report", str(out))
        verdicts = (section.summary for section in result.sections if section.key == "property")
        present(summary, as_json, net, samples, property=next(verdicts, None))
    return status_of(result.holds) if prop else DONE


def demo(folder: Path = Path("unrectify-demo"), /, *, as_json: Json = False) -> None:
    """Train a small network on two spirals, and compare it with a hollow perfect fit.

    Parameters
    ----------
    folder
        Where to write the picture and the two reports.
    """
    with working("Demo") as progress:
        from unrectify.workflows.demo import run_demo

        summary = run_demo(folder, progress)
    present(summary, as_json)
