"""A sensible domain to look at when the user names none."""

import itertools

import numpy as np

from unrectify.domains.domain import Box, Domain, Slice
from unrectify.graph.arrays import Rows, finite_rows
from unrectify.graph.network import Network
from unrectify.support.errors import DomainError
from unrectify.views.marks import spread_numbers

_CONSIDERED = 2000
_TRIED = 12
_FEW_INPUTS = 8
_MARGIN = 0.1  # Around the samples, as a share of their extent.


def box_around(points: np.ndarray) -> Box:
    low, high = points.min(0), points.max(0)
    margin = _MARGIN * np.where(high > low, high - low, np.abs(high) + 1)
    return Box(low - margin, high + margin)


def default_domain(
    net: Network, rows: Rows | None, labels: np.ndarray | None, seed: int = 0
) -> tuple[Domain, np.ndarray, str]:
    """The domain, the numbers of the samples that span it, and words for it."""
    size, none = net.input_size, np.zeros(0, dtype=int)
    if rows is not None and size <= 2:
        box = box_around(finite_rows(rows[spread_numbers(len(rows), _CONSIDERED)]))
        return box, none, "a box around the samples"
    if rows is not None:
        firsts = none if labels is None else np.unique(labels, return_index=True)[1]
        candidates = dict.fromkeys([*np.sort(firsts)[:_TRIED], *range(min(len(rows), _TRIED))])
        for trio in itertools.combinations(candidates, 3):
            try:
                domain = Slice.through(*finite_rows(rows[list(trio)]))
            except DomainError:  # These three lie on a line.
                continue
            words = "the plane through the samples {}, {} and {}".format(*trio)
            return domain, np.array(trio), words
    if size <= _FEW_INPUTS:
        reach = (np.arange(size) < 2).astype(float)
        rest = "" if size <= 2 else " on the first two inputs, with the others at 0"
        return Box(-reach, reach), none, f"the box [-1, 1]{rest}"
    corners = np.random.default_rng(seed).random((3, size))
    return Slice.through(*corners), none, "the plane through three random inputs between 0 and 1"
