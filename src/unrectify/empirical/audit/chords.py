"""The chords that an audit walks: from each sample to its neighbours, and into the gaps."""

from dataclasses import dataclass, replace

import numpy as np

from unrectify.empirical.audit.neighbours import Neighbourhoods


@dataclass(frozen=True, eq=False)
class Chord:
    """From the sample ``start`` to the sample ``ends[0]``, or to the midpoint of two ``ends``.

    ``across`` holds steps to other neighbours, which measure curvature off the chord's line.
    """

    start: int
    ends: tuple[int, ...]
    a: np.ndarray
    b: np.ndarray
    across: np.ndarray

    @property
    def key(self) -> frozenset[int | tuple[int, ...]]:
        """It is the same for a chord between two samples in either direction."""
        return frozenset((self.start, self.ends if len(self.ends) > 1 else self.ends[0]))

    def at(self, t: np.ndarray) -> np.ndarray:
        return (1 - t[..., None]) * self.a + t[..., None] * self.b


def chords_of(places: Neighbourhoods, anchors: np.ndarray) -> list[Chord]:
    """From each anchor to each of its neighbours, and across the middle of one triangle."""
    chords = []
    for anchor, near in zip(anchors, places.of(anchors)):
        found = near[near >= 0]
        start, ends = int(places.members[anchor]), places.members[found].tolist()
        a, *others = places.points(np.append(anchor, found))
        steps = np.array(others) - a
        across = steps[np.unique([0, len(steps) // 2, max(0, len(steps) - 2), len(steps) - 1])]
        chords += [Chord(start, (end,), a, b, across) for end, b in zip(ends, others)]
        moves = places.moves(anchor, found)
        sideways = np.flatnonzero(moves[1:] @ moves[0] > -0.1 * (moves[0] @ moves[0])) + 1
        for other in sideways[:1]:
            midpoint = (others[0] + others[other]) / 2
            chords.append(Chord(start, (ends[0], ends[other]), a, midpoint, across))
    return chords


def chord_between(places: Neighbourhoods, anchor: int, neighbour: int) -> Chord:
    first = chords_of(places, np.array([anchor]))[0]
    (end,) = places.points(np.array([neighbour]))
    return replace(first, ends=(int(places.members[neighbour]),), b=end)
