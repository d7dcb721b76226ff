"""``unrectify explain``, ``lipschitz`` and ``stability``."""

import math
from pathlib import Path
from typing import Literal

from unrectify.cli.domain_options import NO_DOMAIN, DomainOptions, pick, vector
from unrectify.cli.files import Files
from unrectify.cli.options import (
    NO_DATA,
    NO_MODEL_OPTIONS,
    DataOptions,
    Json,
    Model,
    ModelOptions,
    Numbers,
    Outputs,
    Seconds,
    indices,
)
from unrectify.cli.output import present, working
from unrectify.support.errors import DataError


def explain(
    model: Model,
    /,
    *,
    at: Numbers = None,
    sample: int | None = None,
    outputs: Outputs = None,
    halfspaces: bool = False,
    seconds: Seconds = 10,
    as_json: Json = False,
    loading: ModelOptions = NO_MODEL_OPTIONS,
    data: DataOptions = NO_DATA,
) -> None:
    """Show the affine map at one input, how far it holds, and a certified radius.

    Parameters
    ----------
    at
        The input: a list such as 0.5,-1, one number for all inputs, or a .npy file.
    sample
        Or its number in --data. The default is the first.
    halfspaces
        Also list the region's half-spaces, a·x <= b.
    """
    from unrectify.lipschitz_bounds import explanation
    from unrectify.support.summary import Field, Status, Table

    net = loading.load(model)
    samples = data.load(net)
    if (at is None) == (samples is None) or (at is not None and sample is not None):
        raise DataError("Name one input: with --at, or with --data and --sample.")
    x = pick(samples, [sample or 0], "--sample") if at is None else vector(at, "--at", net)
    with working("Explaining"):
        result = explanation.explain(net, x, indices(outputs, "--outputs"), seconds)
        summary, piece = result.summary(), result.piece
        if halfspaces:
            columns = [Field("normal", "a", Status.EXACT), Field("bound", "b", Status.EXACT)]
            summary.tables.append(Table("halfspaces", columns, list(zip(*piece.halfspaces()))))
    summary.details |= {
        "diagonals": piece.diagonals,
        "offsets": piece.offsets,
        "contributions": piece.contributions,
    }
    present(summary, as_json, net, samples)


def lipschitz(
    model: Model,
    /,
    *,
    norm: Literal["2", "inf"] = "2",
    outputs: Outputs = None,
    seconds: Seconds = 10,
    as_json: Json = False,
    loading: ModelOptions = NO_MODEL_OPTIONS,
    data: DataOptions = NO_DATA,
    where: DomainOptions = NO_DOMAIN,
) -> None:
    """Bracket the Lipschitz constant, globally or on a domain.

    From --vnnlib it takes only the box. It does not decide the property.

    Parameters
    ----------
    norm
        The norm of inputs and outputs.
    """
    from unrectify.lipschitz_bounds.schedule import lipschitz as bracket_of

    net = loading.load(model)
    samples = data.load(net)
    choice = where.choose(net, samples)
    with working("Bounding"):
        order = 2 if norm == "2" else math.inf
        bracket = bracket_of(
            net, choice.domain if choice else None, order, indices(outputs, "--outputs"), seconds
        )
    summary = bracket.summary()
    if choice and choice.property:
        summary.notes.append(
            f"Only the box of {where.vnnlib} was used. Its property was not decided, and the exit "
            "status says nothing about it: `unrectify regions` or `report` decides it."
        )
    present(summary, as_json, net, samples)


def stability(
    model: Model,
    /,
    *,
    stabilize: Path | None = None,
    norm: Literal["spectral", "frobenius"] = "spectral",
    seconds: Seconds = 30,
    as_json: Json = False,
    loading: ModelOptions = NO_MODEL_OPTIONS,
    data: DataOptions = NO_DATA,
) -> None:
    """Check the stability conditions level by level, and rescale weights to meet them.

    Parameters
    ----------
    stabilize
        Write a rescaled network to this ONNX file.
    norm
        The condition to meet: spectral is (32), frobenius is (33).
    """
    from unrectify.formats.onnx_export import save
    from unrectify.level_stability import rescaling as stabilizing
    from unrectify.level_stability.conditions import stability as analyse

    net = loading.load(model)
    samples, rescaled = data.load(net), None
    values, labels = (samples.values, samples.labels) if samples else (None, None)
    Files(model, data).check_outputs({"--stabilize": stabilize})
    with working("Measuring norms"):
        summary = analyse(net, values, seconds).summary()
        if stabilize:
            result = stabilizing.stabilize(net, values, labels, norm)
            save(result, stabilize)
            rescaled = result.summary()
            rescaled.add("saved", "Saved", str(stabilize))
    present(summary, as_json, net, samples, stabilized=rescaled)
