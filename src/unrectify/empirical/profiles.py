"""The outputs along a chord, and what they say."""

from dataclasses import dataclass

import numpy as np

from unrectify.empirical.chords import Chord
from unrectify.graph.domains import Segment
from unrectify.graph.network import Network
from unrectify.regions.solving import try_partition
from unrectify.support.deadline import Deadline

# Even stops, and more towards the ends, where a spike on a sample has its walls.
_NEAR_END = np.array([1e-7, 1e-5, 1e-3, 1e-2, 0.04])
_STOPS = np.unique(np.concatenate([np.linspace(0, 1, 11), _NEAR_END, 1 - _NEAR_END]))
_DENSE_STOPS = np.unique(np.concatenate([np.linspace(0, 1, 257), _STOPS]))
# Where along a chord its background is probed: at the samples, midway, and at neither.
_PHASES = np.array([0.0, 0.5, 0.27])


@dataclass(frozen=True, eq=False)
class Profile:
    """The outputs at the stops t. If it is exact, they are linear between the stops."""

    t: np.ndarray
    values: np.ndarray
    is_exact: bool

    @property
    def departures(self) -> np.ndarray:
        """From the straight line between the two ends."""
        return self.values - self.values[0] - self.t[:, None] * (self.values[-1] - self.values[0])

    def steepness(self, noise: np.ndarray) -> np.ndarray:
        """For each output, the lesser of its steepest rise and fall away from that line.

        A step is steep one way only. A spike must come back.
        """
        rises = np.diff(self.departures, axis=0)
        slopes = np.where(np.abs(rises) > noise, rises, 0) / np.diff(self.t)[:, None]
        return np.minimum(slopes.max(0), -slopes.min(0)).clip(min=0)


def probe(net: Network, chords: list[Chord]) -> list[tuple[Profile, np.ndarray]]:
    """Each chord's sampled profile, and each output's background roughness there.

    Roughness is the largest second difference, at the samples' own spacing, on a lattice laid over
    the chord. The lattice that sees least counts: a smooth function looks alike on all of them,
    while one that dodges the spikes sees only the trend.
    """
    points = []
    for chord in chords:
        lattices = chord.at(_PHASES[:, None] + np.arange(-2, 3))
        sides = lattices[:, 2, None] + np.vstack([chord.across, -chord.across])
        points.append(np.vstack([chord.at(_STOPS), *lattices, *sides]))
    results = []
    for values in np.split(net(np.vstack(points)), np.cumsum([len(p) for p in points])[:-1]):
        profile, along, sides = np.split(values, [len(_STOPS), len(_STOPS) + 5 * len(_PHASES)])
        along = along.reshape(len(_PHASES), 5, -1)
        sides = sides.reshape(len(_PHASES), 2, -1, values.shape[1]).sum(1) - 2 * along[:, 2, None]
        roughness = np.abs(np.concatenate([np.diff(along, 2, axis=1), sides], 1)).max(1).min(0)
        results.append((Profile(_STOPS, profile, False), np.nan_to_num(roughness)))
    return results


def sample_densely(net: Network, chord: Chord) -> Profile:
    return Profile(_DENSE_STOPS, net(chord.at(_DENSE_STOPS)), False)


def trace(net: Network, chord: Chord, deadline: Deadline) -> Profile | None:
    """The exact profile of a piecewise-linear network, if there is time."""
    regions = try_partition(net, Segment(chord.a, chord.b), deadline)
    if regions is None:
        return None
    ends = regions.vertices[0].reshape(-1, 2)
    order = np.argsort(ends[:, 0])
    t = np.append(ends[order, 0], 1.0)
    maps = regions.tree.maps[np.append(order, order[-1])]
    distinct = np.diff(t, append=2.0) > 0
    return Profile(t[distinct], (maps[..., 0] * (2 * t[:, None] - 1) + maps[..., 1])[distinct], True)
