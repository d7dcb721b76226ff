"""A zonotope that holds all the generators of a fold."""

import itertools
from bisect import bisect_left

import torch
from torch import Tensor

from unrectify.propagation.patches.patches import zeros
from unrectify.regions.fold.columns import Columns

_SMALL_BLOCK = 256  # A block of fewer generators takes in the next ones.


class Enclosures:
    """A generator equals an affine form of the coordinates, plus multiples of noise symbols.

    The symbols lie in [-1, 1]. A generator has one of its own, times its radius, and may use those
    of earlier nodes. So the matrix of all else is triangular, and is stored as blocks of rows.
    """

    def __init__(self, corners: Tensor) -> None:
        self.corners, self.head = corners, corners.shape[1]
        self.radii = corners.new_zeros(0)
        self.blocks: list[Tensor] = []

    def enclose(self, forms: Columns) -> tuple[Tensor, Tensor, Tensor]:
        """A column for each form, with its affine part and its multiples of the first symbols.

        Then come the later symbols that the forms use, and for each a row of its multiples.
        """
        generators, weights = forms.generators, forms.weights
        numbers = generators.tolist()
        ends = [0, *itertools.accumulate(map(len, self.blocks))]
        cuts = [bisect_left(numbers, end) for end in ends]
        used = [i for i in range(len(self.blocks)) if cuts[i] < cuts[i + 1]]
        width = self.blocks[used[-1]].shape[1] if used else self.head
        rows = torch.nn.functional.pad(forms.head, (0, 0, 0, width - self.head))
        for i in used:
            own = slice(cuts[i], cuts[i + 1])
            block = self.blocks[i].index_select(0, generators[own] - ends[i])
            rows[: block.shape[1]].addmm_(block.T, weights[own])
        noise, early = (
            weights * self.radii[generators, None],
            bisect_left(numbers, width - self.head),
        )
        if early:
            rows[self.head :].index_add_(0, generators[:early], noise[:early])
        return rows, generators[early:], noise[early:]

    def bounds(self, forms: Columns) -> tuple[Tensor, Tensor]:
        """Bound each form on the cell."""
        rows, _, noise = self.enclose(forms)
        low, high = (self.corners @ rows[: self.head]).aminmax(dim=0)
        slack = rows[self.head :].abs_().sum(0) + noise.abs_().sum(0)
        return low - slack, high + slack

    def add(self, parts: list[tuple[Tensor, Columns]], slopes: Tensor, radii: Tensor) -> None:
        """Add generators, each within its radius of its slope times a form, plus that radius.

        The ``parts`` number their forms among the new generators.
        """
        block = zeros(radii, len(radii), self.head + len(self.radii))
        for places, forms in parts:
            rows, late, noise = self.enclose(forms)
            own = slopes[places]
            block[places, : len(rows)] = (rows * own).T
            block[places[:, None], self.head + late] = (noise * own).T
        block[:, self.head - 1] += radii
        if self.blocks and len(self.blocks[-1]) < _SMALL_BLOCK:
            last = self.blocks.pop()
            last = torch.nn.functional.pad(last, (0, block.shape[1] - last.shape[1]))
            block = torch.cat([last, block])
        self.blocks.append(block)
        self.radii = torch.cat([self.radii, radii])
