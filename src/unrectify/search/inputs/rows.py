"""Triangular systems as sparse rows, and how one shrinks on a cell where units are stable."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from unrectify.numerics.compiling import compact, inlined
from unrectify.numerics.rounding import gamma
from unrectify.search.inputs.blocks import (
    LANES,
    absolute,
    is_zero,
    load,
    multiply_add,
    spread,
    store,
)
from unrectify.search.inputs.cells import ON, OPEN, Cell, margin_axis
from unrectify.search.inputs.workspace import Workspace
from unrectify.search.system import Rows, System

_gamma = inlined(gamma)


class SparseRows(NamedTuple):
    """Each row's true value is within its ``error`` of a weighted sum of variables."""

    begin: np.ndarray  # Where a row's terms begin. They end where the next row's begin.
    columns: np.ndarray  # The variable of each term, in rising order,
    weights: np.ndarray  # and its weight.
    error: np.ndarray
    variable: np.ndarray  # The unit that a row feeds. Outputs are numbered after the units.


class Span(NamedTuple):
    """One system: the rows of units from ``head`` to ``end``, and those of a group's outputs."""

    head: int
    end: int
    outputs: int
    stop: int


def sparse_rows(system: System, outputs: Sequence[int]) -> SparseRows:
    """The rows of all units, followed by those of these outputs."""
    dimension, columns, weights, lengths, errors = system.dimension, [], [], [[0]], []
    parts: list[tuple[Rows, Any]] = [(layer.rows, slice(None)) for layer in system.layers]
    for rows, chosen in [*parts, (system.outputs, list(outputs))]:
        weight = rows.weight.numpy()[chosen]
        read = np.arange(rows.first, rows.first + weight.shape[1])
        place = np.searchsorted(read, dimension)
        variables = np.concatenate([read[:place], [dimension + 1], read[place:] + 2])
        bias = rows.bias.numpy()[chosen, None]
        dense = np.concatenate([weight[:, :place], bias, weight[:, place:]], 1)
        is_term = dense != 0
        columns.append(np.broadcast_to(variables, dense.shape)[is_term])
        weights.append(dense[is_term])
        lengths.append(is_term.sum(1))
        errors.append(rows.error.numpy()[chosen])
    error = np.concatenate(errors)
    return SparseRows(
        np.concatenate(lengths).cumsum().astype(np.uint64),
        np.concatenate(columns).astype(np.uint32),
        np.concatenate(weights),
        error,
        np.arange(len(error), dtype=np.uint32) + np.uint32(dimension + 2),
    )


def with_room(rows: SparseRows, factor: int) -> SparseRows:
    """A copy with uninitialised room behind it, for the smaller systems of cells."""
    count, terms = factor * (len(rows.begin) + 256), factor * (len(rows.weights) + 4096)
    sizes = count + 1, terms, terms, count, count
    larger = SparseRows(*(np.empty(size, array.dtype) for size, array in zip(sizes, rows)))
    for target, source in zip(larger, rows):
        target[: len(source)] = source
    return larger


@inlined
def add_row(rows: SparseRows, row: int, factors: Any, sums: np.ndarray) -> None:
    """Add a row, times each lane's factor, to that lane's coefficients."""
    columns, weights = rows.columns, rows.weights
    for term in range(rows.begin[row], rows.begin[row + 1]):
        store(sums, columns[term], multiply_add(factors, weights[term], load(sums, columns[term])))


@inlined
def place_row(rows: SparseRows, row: int, sums: np.ndarray, lane: int) -> None:
    """Make a row the coefficients of one lane, which were zero."""
    columns, weights = rows.columns, rows.weights
    for term in range(rows.begin[row], rows.begin[row + 1]):
        sums[columns[term], np.uint64(lane)] = weights[term]


@inlined
def _write_row(rows: SparseRows, row: int, work: Workspace, listed: int, lane: int) -> None:
    """Take a lane's coefficients of the listed variables, which are in falling order."""
    columns, weights, variables, sums = rows.columns, rows.weights, work.listed, work.sums
    term = rows.begin[row]
    for place in range(listed - 1, -1, -1):
        weight = sums[variables[place], np.uint64(lane)]
        columns[term], weights[term] = variables[place], weight
        term += np.uint64(weight != 0)
    rows.begin[row + 1] = term


@inlined
def _eliminate(
    rows: SparseRows, head: int, end: int, cell: Cell, work: Workspace, rounding: float
) -> int:
    """Replace the stable units in the lanes' sums, last first. Lists the variables that remain."""
    listed, errors = 0, spread(0.0)
    for row in range(end - 1, head - 1, -1):
        variable = rows.variable[row]
        factors = load(work.sums, variable)
        if is_zero(factors):
            continue
        if cell.states[variable] == OPEN:
            work.listed[listed] = variable
            listed += 1
            continue
        store(work.sums, variable, 0.0)
        error = max(cell.high[variable], 0.0)
        if cell.states[variable] == ON:
            add_row(rows, row, factors, work.sums)
            error = max(-cell.low[variable], 0.0) + rows.error[row] + rounding * work.size[variable]
        errors = multiply_add(absolute(factors), error, errors)
    store(work.slack, 0, errors)
    for variable in range(margin_axis(cell) + 1, -1, -1):
        work.listed[listed] = variable
        listed += 1
    return listed


@compact
def without_stable_units(
    rows: SparseRows, span: Span, free: int, cell: Cell, work: Workspace
) -> Span:
    """Write the system of a cell's open units from the row ``free`` on, if there is room.

    Each new coefficient is a sum with one term for each unit that is on. Its rounding, times its
    variable's magnitude, is covered by a multiple of the ``size`` of each row that takes part.
    """
    kept = on = 0
    for row in range(span.head, span.end):
        work.kept[kept] = row
        kept += cell.states[rows.variable[row]] == OPEN
        on += cell.states[rows.variable[row]] == ON
    units, rounding = kept, _gamma(on)
    for row in range(span.outputs, span.stop):
        work.kept[kept] = row
        kept += 1
    work.spent[0] += (2.0 + kept / 16) * (rows.begin[span.end] - rows.begin[span.head])
    if free + kept > len(rows.error):
        return span
    for first in range(0, kept, LANES):
        lanes = min(LANES, kept - first)
        for lane in range(lanes):
            place_row(rows, work.kept[first + lane], work.sums, lane)
        end = min(work.kept[first + lanes - 1], span.end)
        listed = _eliminate(rows, span.head, end, cell, work, rounding)
        has_room = np.int64(rows.begin[free + first]) + lanes * listed < len(rows.weights)
        for lane in range(lanes if has_room else 0):
            old, new = work.kept[first + lane], free + first + lane
            _write_row(rows, new, work, listed, lane)
            rows.variable[new] = rows.variable[old]
            error = rows.error[old] + rounding * work.size[rows.variable[old]] + work.slack[0, lane]
            rows.error[new] = error * (1 + _gamma(span.end - span.head)) + work.underflow
        for place in range(listed):
            store(work.sums, work.listed[place], 0.0)
        if not has_room:
            return span
    return Span(free, free + units, free + units, free + kept)
