"""Compiled passes that turn a node's inputs into states, and states into 128-bit keys."""

import numpy as np

from unrectify.regions.kernels.compiling import inlined, kernel


@kernel
def piece_states(
    z: np.ndarray,
    breaks: np.ndarray,
    tolerances: np.ndarray,
    magnitudes: np.ndarray,
    states: np.ndarray,
) -> None:
    """Count the breakpoints that each unit is clearly above."""
    per_magnitude, fixed = tolerances[0], tolerances[1]
    for sample in range(len(z)):
        row, state, magnitude = z[sample], states[sample], magnitudes[sample]
        for unit in range(len(row)):
            state[unit] = 0
        for j in range(len(breaks)):
            at = breaks[j]
            for unit in range(len(row)):
                state[unit] += row[unit] - at[unit] > fixed[unit] + magnitude * per_magnitude[unit]


@kernel
def max_states(
    z: np.ndarray,
    candidates: np.ndarray,
    sign: float,
    tolerances: np.ndarray,
    magnitudes: np.ndarray,
    states: np.ndarray,
    outputs: np.ndarray,
) -> None:
    """Find each unit's output, and the first of its candidates that ties with that."""
    per_magnitude, fixed = tolerances[0], tolerances[1]
    for sample in range(len(z)):
        row, state, best = z[sample], states[sample], outputs[sample]
        for unit in range(len(best)):
            best[unit] = -np.inf
        for j in range(len(candidates)):
            places = candidates[j]
            for unit in range(len(best)):
                best[unit] = max(best[unit], sign * row[places[unit]])
        for j in range(len(candidates) - 1, -1, -1):
            places = candidates[j]
            for unit in range(len(best)):
                slack = fixed[unit] + magnitudes[sample] * per_magnitude[unit]
                state[unit] = j if sign * row[places[unit]] >= best[unit] - slack else state[unit]
        for unit in range(len(best)):
            best[unit] *= sign


@inlined
def _mixed(key: np.uint64, multiplier: int) -> np.uint64:
    key = (key ^ (key >> np.uint64(32))) * np.uint64(multiplier)
    return (key ^ (key >> np.uint64(29))) * np.uint64(multiplier)


@kernel
def hash_rows(words: np.ndarray, salts: np.ndarray, keys: np.ndarray) -> None:
    """Two independent sums for each row, of its words mixed with their places' random salts."""
    for i in range(len(words)):
        row, salt = words[i], salts[i % len(salts)]
        first = second = np.uint64(0)
        for place in range(len(row)):
            first += _mixed(row[place] ^ salt[place], 0x5851F42D4C957F2D)
            second += _mixed(row[place] + salt[place], 0x2545F4914F6CDD1D)
        keys[i, 0], keys[i, 1] = first, second
