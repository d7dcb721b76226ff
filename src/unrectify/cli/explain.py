"""``unrectify explain``."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

import unrectify as ur
from unrectify.cli.domain_options import pick
from unrectify.cli.inputs import Inputs
from unrectify.cli.options import Numbers, Outputs, Seconds, numbers
from unrectify.cli.output import working
from unrectify.cli.vectors import vector

if TYPE_CHECKING:
    from unrectify.support.summary import Summary


def explain(
    given: Inputs,
    *,
    at: Numbers = None,
    sample: int | None = None,
    rows: str | None = None,
    outputs: Outputs = None,
    table: Path | None = None,
    values: Literal["weights", "contributions"] = "weights",
    halfspaces: bool = False,
    seconds: Seconds = 10,
) -> None:
    """Show the exact linear model of the logit around one input, or around many samples.

    For one input, also show how far it holds, and a certified radius.

    Args:
        at: The input: a list such as 0.5,-1 or age=30,mass=70, one number for all inputs, or a
            .npy file.
        sample: Or its number in --data. The default is the first.
        rows: Or several samples of --data: all, or some such as 0,5,9.
        table: Write a line for each model to this CSV file. The default for --rows is then all.
        values: What that file has for each input.
        halfspaces: Also list the region's half-spaces, a·x <= b.
    """
    from unrectify.robustness.local_models import local_models
    from unrectify.views.model_table import columns_of
    from unrectify.views.table_files import save_csv

    net, samples = given.net, given.samples
    if sum(way is not None for way in (at, sample, rows)) > 1 or (at is None and samples is None):
        raise ur.DataError("Name the inputs in one way: --at, or --data with --sample or --rows.")
    given.check_outputs(table=table)
    chosen, picked = given.outputs(outputs), None
    if at is not None or sample is not None or not (rows or table):
        picked = [sample or 0]
        x = pick(samples, picked, "--sample") if at is None else vector(at, "--at", net)
        with working("Explaining"):
            result = ur.explain(net, x, chosen, seconds)
            models, summary = result.model, _one(result, halfspaces)
    elif halfspaces:
        raise ur.DataError("--halfspaces is for one input.", remedy="Give --at or --sample.")
    else:
        if rows and rows.strip().lower() != "all":
            picked = numbers(rows, "--rows", int)
        with working("Explaining"):
            batch = given.values if picked is None else pick(samples, picked, "--rows")
            models = local_models(net, batch, chosen)
            summary = models.summary(picked)
    if table:
        save_csv(table, columns_of(models, values, picked))
        summary.add("table", "Table", str(table))
    given.present(summary)


def _one(result: "ur.Explanation", halfspaces: bool) -> "Summary":
    from unrectify.support.summary import Field, Status, Table

    summary, piece = result.summary(), result.piece
    if halfspaces:
        columns = [Field("normal", "a", Status.EXACT), Field("bound", "b", Status.EXACT)]
        summary.tables.append(Table("halfspaces", columns, list(zip(*piece.halfspaces()))))
    for name in ("diagonals", "offsets", "contributions"):
        summary.details[name] = getattr(piece, name)
    return summary
