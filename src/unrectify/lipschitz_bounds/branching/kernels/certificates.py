"""Checking that a linear program's multipliers prove a cell empty."""

import numpy as np

from unrectify.lipschitz_bounds.branching.kernels.layout import ON, Program, Workspace
from unrectify.lipschitz_bounds.branching.kernels.simplex import exchange
from unrectify.lipschitz_bounds.branching.kernels.substitution import gather, list_live, live_size
from unrectify.lipschitz_bounds.branching.units import Units
from unrectify.numerics.compiling import inlined, outlined
from unrectify.search.inputs.blocks import LANES

_LEAST_MAGNITUDE = 1e-140  # Times the size of a weight, it does not underflow.


@outlined
def is_negative_on_cube(program: Program, height: int, axes: int, rounding: float) -> bool:
    """Whether the combined rows are negative everywhere. No row's magnitudes sum to much over 1."""
    largest = 0.0
    for axis in range(axes + 1):
        total = 0.0
        for row in range(height):
            total += program.duals[row] * program.rows[row, axis]
        largest += abs(total) if axis < axes else total
    for row in range(height):
        largest += 2 * rounding * program.duals[row]
    return largest < 0


@outlined
def _list_variables(
    system: Units, work: Workspace, states: np.ndarray, support: int, cut: int
) -> int:
    """List the variables that the support depends on, with the summed sizes of their terms."""
    program, count, found = work.program, len(states), 0
    for place in range(count + system.dimension + 1):
        variable = count - 1 - place if place < count else place
        total = 0.0
        if variable >= count or states[variable] >= ON:
            total = live_size(system, work.live, variable, work.magnitudes)
            for row in range(support):
                reader = program.readers[row]
                size = system.sizes[variable, reader] if reader >= cut else reader == variable
                total += size * abs(program.scales[row])
        work.magnitudes[variable] = max(total, _LEAST_MAGNITUDE) if total != 0 else 0.0
        if total != 0 and not cut <= variable < count:
            program.nonbasic[found] = variable
            found += 1
    return found


@outlined
def _write_terms(system: Units, work: Workspace, support: int, cut: int) -> None:
    """Fill ``rows`` with a row for each listed variable, and a column for each condition."""
    program, forms, live = work.program, work.forms, work.live
    for first in range(0, support, LANES):
        lanes = min(LANES, support - first)
        for lane in range(lanes):
            reader = forms.readers[lane] = program.readers[first + lane]
            forms.factors[lane] = program.scales[first + lane] if reader >= cut else 0.0
        for place in range(live.before[-1] - 1, -1, -1):
            gather(system, live, forms, lanes, live.units[place])
        for row in range(support - 1):
            variable = program.nonbasic[row]
            gather(system, live, forms, lanes, variable)
            for lane in range(lanes):
                is_own = variable == forms.readers[lane] and variable < cut
                own = program.scales[first + lane] if is_own else 0.0
                program.rows[row, first + lane] = forms.sums[variable, lane] + own


@inlined
def _invert(program: Program, side: int) -> None:
    """Solve each of the ``rows`` for one column, which becomes its ``basic`` one."""
    for row in range(side + 1):
        program.values[row] = 1.0  # The column is still free.
        for column in range(side + 1):
            program.tableau[row, column] = program.rows[row, column]
    for row in range(side):
        best, size = 0, -1.0
        for column in range(side + 1):
            if program.values[column] and abs(program.tableau[row, column]) > size:
                best, size = column, abs(program.tableau[row, column])
        program.basic[row], program.values[best] = best, 0.0
        exchange(program.tableau, side, side + 1, row, best)


@outlined
def _has_positive_solution(work: Workspace, side: int, rounding: float) -> bool:
    """Whether the true matrix A, with one more column than rows, has A λ = 0 for some λ > 0.

    Let λ = 1 + e, where e is 0 but on the basic columns B, and let R be nearly the inverse of B.
    Then e = (I - R B) e - R A 1. If the magnitudes on the right sum to under 1 in each row, there
    is such an e, with entries between -1 and 1.
    """
    program = work.program
    _invert(program, side)
    for row in range(side):
        residual = 0.0
        for column in range(side + 1):
            residual += program.rows[row, column]
        program.values[row] = abs(residual) + 4 * rounding * work.magnitudes[program.nonbasic[row]]
    for row in range(side):
        total = 0.0
        for other in range(side):
            entry = -1.0 if other == row else 0.0
            for inner in range(side):
                factor = program.tableau[row, program.basic[inner]]
                entry += factor * program.rows[inner, program.basic[other]]
            total += abs(entry)
            total += abs(program.tableau[row, program.basic[other]]) * program.values[other]
        if not total < 0.5:
            return False
    return True


@outlined
def cancels_exactly(system: Units, work: Workspace, states: np.ndarray, support: int) -> bool:
    """Whether a positive combination of the first conditions is 0, though one of them is not.

    ``scales`` suggests the combination. On the whole space no residual is small enough, so this
    proves that an exact one lies nearby. That needs one more condition than there are variables.
    Where few units of a layer are on, the conditions after it depend on fewer variables than the
    coordinates. So the units before a *cut* are tried as variables too, for each layer in turn.
    """
    program, count = work.program, len(states)
    top, first_off, is_strict = 0, count, False
    for row in range(support):
        reader = program.readers[row]
        top = max(top, reader) if reader < count else top
        first_off = min(first_off, reader) if program.scales[row] < 0 else first_off
        is_strict |= program.scales[row] > 0
        if not abs(program.scales[row]) > _LEAST_MAGNITUDE:
            return False
    for layer in range(len(system.layers) - 1):
        cut = system.layers[layer]
        if cut > min(top, first_off):
            break
        list_live(work.live, states, cut, layer_start(system, top))
        side = _list_variables(system, work, states, support, cut)
        # Conditions of units that are off hold at 0. But independent forms are not 0 everywhere.
        if side == support - 1 and (is_strict or (cut == 0 and side > 0)):
            _write_terms(system, work, support, cut)
            if _has_positive_solution(work, side, system.rounding * len(system.layers)):
                return True
    return False


@inlined
def layer_start(system: Units, unit: int) -> int:
    """The first unit of this one's layer."""
    start = 0
    for first in system.layers:
        start = first if first <= unit else start
    return start
