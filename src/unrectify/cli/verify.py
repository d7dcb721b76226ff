"""``unrectify verify``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

import unrectify as ur
from unrectify.cli.domain_options import HOW_TO_NAME, NO_DOMAIN, DomainOptions
from unrectify.cli.inputs import Inputs
from unrectify.cli.instance_list import verify_list
from unrectify.cli.options import (
    NO_DATA,
    NO_LOADING,
    NO_SEARCH,
    DataOptions,
    Json,
    ModelOptions,
    Outputs,
    SearchOptions,
)
from unrectify.cli.output import present, status_of, working
from unrectify.cli.property_options import NO_PROPERTY, PropertyOptions
from unrectify.support import suffixes
from unrectify.support.errors import DomainError, UnrectifyError
from unrectify.support.files import check_distinct, expanded, is_stream, replacing

if TYPE_CHECKING:
    from unrectify.workflows.instances import Pair


def verify(
    model: Path | None = None,
    file: Annotated[Path | None, Parameter(name="--property")] = None,
    *,
    instances: Path | None = None,
    result: Path | None = None,
    seconds: float | None = None,
    outputs: Outputs = None,
    as_json: Json = False,
    stated: PropertyOptions = NO_PROPERTY,
    loading: ModelOptions = NO_LOADING,
    data: DataOptions = NO_DATA,
    where: DomainOptions = NO_DOMAIN,
    search: SearchOptions = NO_SEARCH,
) -> int:
    """Prove that a property holds, or find a counterexample.

    The exit status is 0 if it holds, 1 if it is violated, and 3 if it is undecided.

    Args:
        model: An ONNX or .nnet file, which may end in .gz.
        file: A .vnnlib or .vnnlib.gz file.
        instances: In place of both, a CSV list with a network, a property and a time limit in each
            row, as in VNN-COMP.
        result: Write sat and a counterexample, unsat, unknown or timeout to this file, as in
            VNN-COMP. For a list it is CSV, with a row for each instance.
        seconds: How long to search for each verdict. The default is 60, or a list's own limits.
    """
    if instances is not None:
        if model or file or stated.are_given or where != NO_DOMAIN or data != NO_DATA:
            remedy = "Give no model, property, domain or samples beside it."
            raise UnrectifyError("--instances names its own files.", remedy=remedy)
        return verify_list(instances, result, seconds, as_json, loading.choosing(outputs), search)
    if model is None:
        raise UnrectifyError("This command needs a MODEL and a PROPERTY, or --instances.")
    given = Inputs(model, as_json=as_json, loading=loading, data=data)
    if result:
        check_distinct([*given.sources(where), *filter(None, [file])], {"--result": result})
        if not is_stream(expanded(result)):
            _write(result, "unknown")  # An older result must not outlast a run that fails.
    given = given.choosing(outputs)
    pair = (
        _from_options(given, file, stated, where) if stated.are_given else _read(given, file, where)
    )
    with search.opened() as settings, working("Verifying") as progress:
        limit = 60 if seconds is None else seconds
        verdict = ur.verify(pair.net, pair.prop, seconds=limit, progress=progress, **settings)
    if result:
        from unrectify.formats.competition import result_word

        _write(result, result_word(verdict.holds, verdict.timed_out), pair.counterexample(verdict))
    summary = verdict.summary()
    summary.notes[:0] = given.notes if stated.are_given else pair.net.notes
    present(summary, as_json)
    return status_of(verdict.holds)


def _read(given: Inputs, file: Path | None, where: DomainOptions) -> "Pair":
    from unrectify.workflows.instances import Pair

    if (path := file or where.vnnlib) is None:
        remedy = (
            "Name a .vnnlib file, or give --require, --keep-class, --class, --rises or --falls."
        )
        raise DomainError("This command needs a property.", remedy=remedy)
    allowed = DomainOptions(vnnlib=None if file else path, which=where.which)
    if where != allowed or given.data != NO_DATA:
        raise DomainError(f"{path} has its own domain. Give no other, and no samples.")
    return Pair.load(given.loading.load, given.model, ur.load_property(path, where.which))


def _from_options(
    given: Inputs, file: Path | None, stated: PropertyOptions, where: DomainOptions
) -> "Pair":
    from unrectify.workflows.instances import Pair

    if file:
        remedy = f"To take only its box, write --vnnlib {file}."
        raise DomainError("There is a property both in a file and in options.", remedy=remedy)
    if (choice := where.choose(given.net, given.samples)) is None:
        raise DomainError("The property needs a domain.", remedy=HOW_TO_NAME)
    prop = stated.on(given.net, choice.domain)
    notes = (*prop.notes, *where.box_only_notes(choice))
    return Pair(given.net, ur.Property.of_cases(prop.cases, notes=notes))


def _write(path: Path, *lines: str) -> None:
    with replacing(path, suffixes.RESULT) as scratch:
        scratch.write_text("".join(f"{line}\n" for line in lines if line), encoding="utf-8")
