"""The scores of chords: three ratios of what happens on them to what the background allows.

Each ignores linear trends and has no units. Each is divided by an allowance, set at about twice
the most that honestly trained networks reach, so that a score above 1 flags.
"""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from unrectify.empirical.audit.chords import Chord
from unrectify.empirical.audit.gauge import Gauge
from unrectify.empirical.audit.probing import Spike
from unrectify.empirical.audit.profiles import Background, Profile

# Allowances for a departure and for a steepness.
_WIDESPREAD = np.array([[2.4], [8.0]])
_ISOLATED = np.array([[4.0], [100.0]])
_BENEATH_TREND = 0.6
_TREND_QUANTILE = 0.6  # Of the chords. A triangulation bends on under 40% of them.
_TYPICAL = 0.9  # An isolated chord is allowed this quantile of all chords' roughness.


@dataclass(eq=False)
class Record:
    """``worst`` holds the chord's largest ratio in each test, once it has been judged.

    ``is_picked`` is set if probing chose the chord, which then says nothing of what is typical.
    ``spike`` is the one at its start, if that was the reason.
    """

    chord: Chord
    profile: Profile
    background: Background
    is_picked: bool = False
    spike: Spike | None = None
    worst: dict[str, float] = field(default_factory=dict)


class Judge:
    """Each test gives a chord's ratios as (2, outputs): for departure and for steepness."""

    def __init__(self, gauge: Gauge, records: list[Record], are_enough: bool) -> None:
        """The records of random samples show what is typical, if they ``are_enough``."""
        self.knows_the_typical = are_enough
        seen = np.vstack([end(r.profile.values, 0) for r in records for end in (np.min, np.max)])
        self.noise = gauge.noise + gauge.resolution(seen)
        self.floor = gauge.floor + gauge.resolution(seen)
        roughness = np.array([record.background.roughness for record in records])
        self.typical = np.quantile(roughness[[not r.is_picked for r in records]], _TYPICAL, axis=0)
        # An output that is flat on the chords and rough beside them must not excuse the others.
        irregularity = np.max([record.background.irregularity for record in records], axis=0)
        sizes = np.ptp(seen, axis=0), roughness.max(0), irregularity / 8
        self.units = np.max(sizes, 0) + self.floor
        for record in records:
            self.rate(record)

    def rate(self, record: Record) -> None:
        """Judge a chord, at first and whenever it has a new profile."""
        record.worst = {name: float(test(self, record).max()) for name, test in TESTS.items()}
        record.worst["spike"] = record.spike.score if record.spike else 0.0

    def _allowed(self, roughness: np.ndarray, floor: np.ndarray) -> np.ndarray:
        """Where one output changes course, as between two classes, the others may too."""
        return np.maximum(floor, self.units * (roughness / self.units).max())

    def _excess(self, record: Record, steepness: np.ndarray, roughness: np.ndarray) -> np.ndarray:
        sizes = np.stack([np.abs(record.profile.departures).max(0), steepness])
        return sizes / self._allowed(roughness, self.floor)

    def widespread(self, record: Record) -> np.ndarray:
        steepness = record.profile.end_steepness(self.noise)
        return self._excess(record, steepness, record.background.roughness) / _WIDESPREAD

    def isolated(self, record: Record) -> np.ndarray:
        roughness = np.maximum(record.background.roughness, self.typical)
        return self._excess(record, record.profile.steepness(self.noise), roughness) / _ISOLATED

    def beneath_trend(self, record: Record) -> np.ndarray:
        """Curvature is no excuse here: only what a cubic cannot follow is."""
        allowed = self._allowed(record.background.irregularity, self.floor / 10 + self.noise)
        ratios = record.background.miss / allowed
        return np.stack([ratios / _BENEATH_TREND, 0 * ratios])

    def scores(self, records: list[Record]) -> dict[str, float]:
        """The worst spike, the worst chord, the median sample's worst chord, and a typical one."""
        scores = {name: max(r.worst[name] for r in records) for name in ("spike", "isolated")}
        if not self.knows_the_typical:
            return scores | {"widespread": 0.0, "beneath_trend": 0.0}
        random = [record for record in records if not record.is_picked]
        worst: dict[int, float] = defaultdict(float)
        for record in random:
            for sample in (record.chord.start, record.chord.ends[0]):
                worst[sample] = max(worst[sample], record.worst["widespread"])
        direct = [r.worst["beneath_trend"] for r in random if len(r.chord.ends) == 1]
        return scores | {
            "widespread": float(np.median([worst[s] for s in {r.chord.start for r in random}])),
            "beneath_trend": float(np.quantile(direct, _TREND_QUANTILE)),
        }


TESTS = {test.__name__: test for test in (Judge.isolated, Judge.widespread, Judge.beneath_trend)}
