"""A power iteration that finds where a cell's ellipsoid matters. Its results are only hints.

Each variable gets two vectors: a *change* that is pushed forwards from the inputs, and a *gradient*
that is pushed backwards from the outputs. An undecided unit passes on half of either one, and turns
the other half to where it gains most, which is the direction of its other vector. This ascends the
semidefinite relaxation of the largest slope, with a rank of one block.
"""

import numpy as np

from unrectify.lipschitz_bounds.branching.kernels.layout import UNDECIDED, Live, Probes
from unrectify.lipschitz_bounds.branching.kernels.matrices import length
from unrectify.lipschitz_bounds.branching.kernels.substitution import add_live_readers
from unrectify.lipschitz_bounds.branching.units import SUM, Units
from unrectify.numerics.compiling import outlined
from unrectify.search.inputs.blocks import LANES, load, multiply, multiply_add, store

_ROUNDS = 2


@outlined
def _pass_unit(
    own: np.ndarray, other: np.ndarray, target: np.ndarray, unit: int, state: int
) -> None:
    vector = load(own, unit)
    if state == UNDECIDED:
        turned = multiply(length(own, unit) / (length(other, unit) + 1e-300), load(other, unit))
        vector = multiply(0.5, multiply_add(1.0, vector, turned))
    store(target, unit, vector)


@outlined
def _add_to_readers(system: Units, live: Live, probes: Probes, variable: int, output: int) -> None:
    change, weights = load(probes.changes, variable), system.weights[variable]
    first, end = live.before[system.spans[variable, 0]], live.before[system.spans[variable, 1]]
    for place in range(np.uint64(first), np.uint64(end)):
        reader = live.units[place]
        total = multiply_add(weights[reader], change, load(probes.read, reader))
        store(probes.read, reader, total)
    for reader in range(output, output + system.columns):
        total = multiply_add(weights[reader], change, load(probes.read, reader))
        store(probes.read, reader, total)


@outlined
def _gather(system: Units, live: Live, probes: Probes, variable: int, output: int) -> None:
    store(probes.passed, variable, 0.0)
    for reader in range(output, output + system.columns):
        weight, total = system.weights[variable, reader], load(probes.passed, variable)
        store(probes.passed, variable, multiply_add(weight, load(probes.read, reader), total))
    add_live_readers(system, live, variable, probes.passed, 0)
    store(probes.gradients, variable, load(probes.passed, variable))


@outlined
def _pull_back(system: Units, live: Live, probes: Probes, states: np.ndarray, output: int) -> None:
    """The gradients of the measured directions become their next changes."""
    for place in range(live.before[-1] - 1, -1, -1):
        unit = live.units[place]
        _gather(system, live, probes, unit, output)
        _pass_unit(probes.gradients, probes.read, probes.passed, unit, states[unit])
    first, total = system.first_direction, 1e-300
    for variable in range(first, first + system.directions):
        _gather(system, live, probes, variable, output)
        total += length(probes.gradients, variable)
    for variable in range(first, first + system.directions):
        size = length(probes.gradients, variable) + 1e-300 if system.norm == SUM else total
        store(probes.changes, variable, multiply(1 / size, load(probes.gradients, variable)))


@outlined
def iterate(system: Units, live: Live, probes: Probes, states: np.ndarray, output: int) -> None:
    """``output`` is the first reader that is measured."""
    first = system.first_direction
    for variable in range(len(probes.changes)):
        store(probes.changes, variable, 0.0)
        probes.changes[variable, (variable - first) % LANES] = 1.0
        store(probes.gradients, variable, load(probes.changes, variable))
    for turn in range(_ROUNDS + 1):
        if turn:
            _pull_back(system, live, probes, states, output)
        for reader in range(len(probes.read)):
            store(probes.read, reader, 0.0)
        for variable in range(first, first + system.directions):
            _add_to_readers(system, live, probes, variable, output)
        for place in range(live.before[-1]):
            unit = live.units[place]
            _pass_unit(probes.read, probes.gradients, probes.changes, unit, states[unit])
            _add_to_readers(system, live, probes, unit, output)
