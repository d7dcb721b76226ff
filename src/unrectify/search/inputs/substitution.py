"""Backward substitution, which bounds sixteen sums of variables by forms of the coordinates.

Each unit, from the last to the first, is replaced by the line above or below it, and so by its row.
Computed coefficients count as exact. What their rounding changes goes into the slack: at most a
multiple of each unit's factor times the summed magnitudes of its row, which is its ``NOISE``.
"""

import numpy as np

from unrectify.numerics.compiling import compact, inlined
from unrectify.numerics.rounding import gamma
from unrectify.search.inputs.blocks import (
    absolute,
    is_zero,
    load,
    multiply,
    multiply_add,
    store,
    where_positive,
)
from unrectify.search.inputs.rows import Span, SparseRows, add_row
from unrectify.search.inputs.workspace import ABOVE, BELOW, NOISE, SLOPE, Workspace

_gamma = inlined(gamma)


@inlined
def rounding_of(span: Span, work: Workspace) -> float:
    """Bounds the relative rounding of any sum over a system's rows, or over the terms of one."""
    return _gamma(span.end - span.head + span.stop - span.outputs + work.forms.shape[1])


@compact
def substitute(rows: SparseRows, span: Span, end: int, work: Workspace, lanes: int) -> None:
    """Turn the first lanes' ``sums`` and ``slack`` into ``forms``, by the rows before ``end``."""
    sums, lines, one = work.sums, work.lines, work.forms.shape[1] - 2
    slack, offsets = load(work.slack, 0), load(sums, one)
    store(sums, one, 0.0)
    terms = np.uint64(0)
    for row in range(end - 1, span.head - 1, -1):
        variable = rows.variable[row]
        factors = load(sums, variable)
        if is_zero(factors):
            continue
        store(work.factors, variable, factors)
        store(sums, variable, 0.0)
        slack = multiply_add(absolute(factors), lines[variable, NOISE], slack)
        offset = where_positive(factors, lines[variable, ABOVE], lines[variable, BELOW])
        offsets = multiply_add(factors, offset, offsets)
        slope = where_positive(factors, lines[variable, SLOPE], load(work.lower_slopes, variable))
        factors = multiply(factors, slope)
        if not is_zero(factors):
            add_row(rows, row, factors, sums)
            terms += rows.begin[row + 1] - rows.begin[row]
    work.spent[0] += 2.5 * terms + 5.0 * (end - span.head)
    slack = multiply_add(slack, 1 + rounding_of(span, work), work.underflow)
    store(sums, one, multiply_add(1.0, slack, multiply_add(1.0, offsets, load(sums, one))))
    store(work.slack, 0, slack)
    forms = work.forms
    for lane in range(lanes):
        for variable in range(one + 1):
            forms[lane, variable] = sums[variable, lane]
        forms[lane, one + 1] = work.slack[0, lane]
    for variable in range(one + 1):
        store(sums, variable, 0.0)
    store(work.slack, 0, 0.0)
