"""Compiled passes that turn a node's inputs into states, and states into 128-bit keys."""

import numpy as np

from unrectify.numerics.compiling import inlined, kernel

# The units' screening widths, the samples' magnitudes, and the marks on samples near a boundary.
Screen = tuple[np.ndarray, np.ndarray, np.ndarray]


@kernel
def piece_states(z: np.ndarray, breaks: np.ndarray, states: np.ndarray, screen: Screen) -> None:
    """Find each unit's piece, and mark the samples with a unit only just above a breakpoint."""
    widths, magnitudes, near_samples = screen
    per_magnitude, fixed = widths[0], widths[1]
    for sample in range(len(z)):
        row, state, magnitude = z[sample], states[sample], magnitudes[sample]
        is_near = False
        for unit in range(len(row)):
            state[unit] = 0
        for j in range(len(breaks)):
            at = breaks[j]
            for unit in range(len(row)):
                gap, width = row[unit] - at[unit], fixed[unit] + magnitude * per_magnitude[unit]
                state[unit] = j + 1 if gap > 0 else state[unit]
                is_near |= (gap > 0) & (not gap > width)
        near_samples[sample] |= is_near


@kernel
def max_states(
    z: np.ndarray,
    candidates: np.ndarray,
    sign: float,
    states: np.ndarray,
    outputs: np.ndarray,
    screen: Screen,
) -> None:
    """Find each unit's output and first winner, and mark the samples where another nearly ties."""
    widths, magnitudes, near_samples = screen
    per_magnitude, fixed = widths[0], widths[1]
    for sample in range(len(z)):
        row, state, best = z[sample], states[sample], outputs[sample]
        is_near = False
        for unit in range(len(best)):
            best[unit] = -np.inf
        for j in range(len(candidates)):
            places = candidates[j]
            for unit in range(len(best)):
                best[unit] = max(best[unit], sign * row[places[unit]])
        for j in range(len(candidates) - 1, -1, -1):
            places = candidates[j]
            for unit in range(len(best)):
                gap = best[unit] - sign * row[places[unit]]
                width = fixed[unit] + magnitudes[sample] * per_magnitude[unit]
                state[unit] = state[unit] if gap > 0 else j
                is_near |= (gap > 0) & (not gap > width)
        for unit in range(len(best)):
            best[unit] *= sign
        near_samples[sample] |= is_near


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
