"""``unrectify robustness``."""

import csv
import math
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

import unrectify as ur
from unrectify.cli.domain_options import pick
from unrectify.cli.inputs import Inputs
from unrectify.cli.options import NO_SEARCH, Numbers, SearchOptions, indices
from unrectify.cli.output import working
from unrectify.cli.vectors import vector
from unrectify.support.encoding import as_cell
from unrectify.support.files import replacing


def robustness(
    given: Inputs,
    samples: Path | None = None,
    *,
    norm: Literal["2", "inf"] = "2",
    unit: Numbers = None,
    lower: Numbers = None,
    upper: Numbers = None,
    rows: str | None = None,
    seconds: float = 90,
    out: Annotated[Path | None, Parameter(alias="-o")] = None,
    table: Path | None = None,
    witnesses: Path | None = None,
    search: SearchOptions = NO_SEARCH,
) -> None:
    """Bracket each sample's distance to the nearest input of another class.

    Args:
        samples: The samples, which --data may name instead.
        unit: Divide each input's change by this: a list such as 1,0.5,0 or age=0, a .npy file, or
            std or range for the samples' own. An input whose unit is 0 may not move.
        lower: The least valid input: one number, a list or a .npy file.
        upper: The largest valid input.
        rows: Study only these samples, such as 0,5,9.
        seconds: About how long to search at most, for all samples together.
        out: Draw certified accuracy against radius to a .png, .svg or .pdf.
        table: Write a line for each sample to this CSV file.
        witnesses: Write the nearest inputs found to this .npy file, as the network reads them.
    """
    import numpy as np

    from unrectify.graph.arrays import LazyRows

    if samples and given.data.data:
        raise ur.DataError("The samples are named twice.", remedy="Leave out --data.")
    given = replace(given, data=replace(given.data, data=samples or given.data.data))
    given.require_samples()
    given.check_outputs(picture=out, table=table, witnesses=witnesses)
    net, values, labels = given.net, given.values, given.labels
    scale = None if unit is None else _units(unit, given)
    low = None if lower is None else vector(lower, "--lower", net, -math.inf)
    high = None if upper is None else vector(upper, "--upper", net, math.inf)
    notes: list[str] = []
    if (chosen := indices(rows, "--rows")) is not None:
        values = LazyRows(pick(given.samples, chosen, "--rows"), np.asarray)
        if labels is not None and (decision := net.decision):
            classes, notes = decision.match(labels)  # A few rows may not show every label.
            labels = np.array(decision.names or range(decision.count))[classes[chosen]]
    order = 2 if norm == "2" else math.inf
    with search.opened() as settings, working("Searching") as progress:
        settings |= {"labels": labels, "bounds": (low, high), "progress": progress}
        result = ur.nearest_change(net, values, order, scale, seconds, **settings)
    summary = result.summary(chosen)
    summary.notes += notes
    if out:
        result.plot(out)
        summary.add("picture", "Picture", str(out))
    if table:
        lines = result.table(chosen)
        with replacing(table) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
            cells = (map(as_cell, row) for row in lines.rows)
            csv.writer(file).writerows([[column.key for column in lines.columns], *cells])
        summary.add("table", "Table", str(table))
    if witnesses:
        with replacing(witnesses) as scratch, scratch.open("wb") as array:
            np.save(array, result.witness.reshape(-1, *net.input_shape))
        summary.add("witnesses", "Witnesses", str(witnesses))
    given.present(summary)


def _units(text: str, given: Inputs) -> Any:
    import numpy as np

    from unrectify.graph.arrays import finite_rows

    if text not in ("std", "range"):
        return vector(text, "--unit", given.net, 1.0)
    values = finite_rows(given.values[:])
    spread = np.ptp(values, 0)
    return spread if text == "range" else np.where(spread > 0, values.std(0), 0)
