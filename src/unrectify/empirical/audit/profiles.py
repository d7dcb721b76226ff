"""The outputs along a chord, and what they say."""

from dataclasses import dataclass

import numpy as np

from unrectify.domains.domain import Segment
from unrectify.empirical.audit.chords import Chord
from unrectify.empirical.audit.gauge import Gauge, checked
from unrectify.graph.network import Network
from unrectify.regions.partitioning import try_partition
from unrectify.support.budget import Budget

# Even stops, and more towards the ends, where a spike on a sample has its walls.
_NEAR_END = np.array([1e-7, 1e-5, 1e-3, 1e-2, 0.04])
_STOPS = np.unique(np.concatenate([np.linspace(0, 1, 11), _NEAR_END, 1 - _NEAR_END]))
_DENSE_STOPS = np.unique(np.concatenate([np.linspace(0, 1, 257), _STOPS]))
# Where along a chord its background is probed: at the samples, midway, and at neither.
_PHASES = np.array([0.0, 0.5, 0.27])
_LATTICE = np.arange(-2, 4)
_CUBIC = np.array([-1, 9, 9, -1]) / 16
SURVEY_INPUTS = len(_STOPS) + len(_PHASES) * (len(_LATTICE) + 8)  # For each chord, at most.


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

    def _slopes(self, noise: np.ndarray) -> np.ndarray:
        rises = np.diff(self.departures, axis=0)
        return np.where(np.abs(rises) > noise, rises, 0) / np.diff(self.t)[:, None]

    def steepness(self, noise: np.ndarray) -> np.ndarray:
        """For each output, the lesser of its steepest rise and fall away from that line.

        A step is steep one way only. A spike must come back.
        """
        slopes = self._slopes(noise)
        return np.minimum(slopes.max(0), -slopes.min(0)).clip(min=0)

    def end_steepness(self, noise: np.ndarray) -> np.ndarray:
        """How steeply each output leaves that line right at the samples."""
        is_end = (self.t[:-1] < _NEAR_END[2]) | (self.t[1:] > 1 - _NEAR_END[2])
        return np.abs(self._slopes(noise)[is_end]).max(0)

    def farthest(self, output: int, within: float = 1.0) -> int:
        """The first stop at which an output is about as far from that line as it gets."""
        distances = np.abs(self.departures[self.t <= max(within, self.t[1]), output])
        return int((distances >= 0.98 * distances.max()).argmax())

    def sharpest(self, output: int, noise: np.ndarray) -> int:
        """Of the stops around an output's sharpest turn, the one farthest from that line."""
        if len(self.t) < 3:
            return 0
        first = int(np.abs(np.diff(self._slopes(noise)[:, output])).argmax())
        return first + int(np.abs(self.departures[first : first + 3, output]).argmax())


@dataclass(frozen=True, eq=False)
class Background:
    """For each output, what lattices at the samples' own spacing see around a chord.

    ``roughness`` is the largest second difference, and ``irregularity`` the largest fourth, on the
    lattice that sees least. A smooth function looks alike on all lattices, while one that dodges
    the spikes sees only the trend. ``miss`` is how far the chord's midpoint lies outside the span
    between the linear and the cubic interpolant, which is where an honest fit puts it.
    """

    roughness: np.ndarray
    irregularity: np.ndarray
    miss: np.ndarray


def survey(gauge: Gauge, chords: list[Chord]) -> list[tuple[Profile, Background]]:
    """Each chord's outputs at a few stops, and its background."""
    points = []
    for chord in chords:
        lattices = chord.at(_PHASES[:, None] + _LATTICE)
        sides = lattices[:, 2, None] + np.vstack([chord.across, -chord.across])
        points.append(np.vstack([chord.at(_STOPS), *lattices, *sides]))
    results = []
    for values in np.split(gauge(np.vstack(points)), np.cumsum([len(p) for p in points])[:-1]):
        profile, around = values[: len(_STOPS)], np.nan_to_num(values[len(_STOPS) :])
        along, sides = np.split(around, [len(_LATTICE) * len(_PHASES)])
        along = along.reshape(len(_PHASES), len(_LATTICE), -1)
        sides = sides.reshape(len(_PHASES), 2, -1, values.shape[1]).sum(1) - 2 * along[:, 2, None]
        seconds = np.concatenate([np.diff(along[:, :5], 2, axis=1), sides], 1)
        linear, cubic, middle = along[0, 2:4].mean(0), _CUBIC @ along[0, 1:5], along[1, 2]
        background = Background(
            np.abs(seconds).max(1).min(0),
            np.abs(np.diff(along, 4, axis=1)).max(1).min(0),
            np.abs(middle - middle.clip(np.minimum(linear, cubic), np.maximum(linear, cubic))),
        )
        results.append((Profile(_STOPS, checked(profile.copy()), False), background))
    return results


def sample_densely(net: Network, chord: Chord, budget: Budget) -> Profile | None:
    """A profile at many stops, if there is time. A multiply-add is two operations."""
    if 2 * net.cost * len(_DENSE_STOPS) > budget.operations_left:
        return None
    return Profile(_DENSE_STOPS, checked(net(chord.at(_DENSE_STOPS))), False)


def trace(net: Network, chord: Chord, budget: Budget) -> Profile | None:
    """The exact profile of a piecewise-linear network, if there is time."""
    regions = try_partition(net, Segment(chord.a, chord.b), budget)
    if regions is None:
        return None
    t, values = regions.graph()
    distinct = np.diff(t, append=2.0) > 0
    return Profile(t[distinct], values[distinct], True)
