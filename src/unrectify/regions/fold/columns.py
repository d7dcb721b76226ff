"""Affine forms in a cell's coordinates and in the generators: of a tensor, and of some units."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from unrectify.propagation.patches.patches import Patches
from unrectify.support.sizes import CACHE_VALUES, batch_length

_LEAST_COLUMNS = 64  # Matrix products with fewer columns are slow.


class Columns(NamedTuple):
    """One form in each column. ``weights`` has a row for each of the ``generators``, in order.

    ``head`` has a row for each coordinate, and one for the constant.
    """

    head: Tensor
    generators: Tensor
    weights: Tensor

    def picked(self, columns: Tensor) -> "Columns":
        weights = self.weights.gather(1, columns.expand(len(self.weights), -1))
        return Columns(self.head[:, columns], self.generators, weights)


@dataclass(frozen=True, eq=False)
class Selection:
    """The forms of a tensor's ``units``, less those of any ``subtracted`` units or ``levels``."""

    head: Tensor
    patches: Patches
    units: Tensor
    subtracted: Tensor | None = None
    levels: Tensor | None = None

    def parts(self, generators: int) -> Iterator[tuple[Tensor, Columns]]:
        """The forms a few at a time, with their places in the list. So many ``generators`` exist.

        Units that lie close together come together, since few generators reach them.
        """
        if len(self.units):
            order = self.patches.layout.by_site(self.units)
            for part in order.split(max(_LEAST_COLUMNS, batch_length(generators, CACHE_VALUES))):
                yield part, self._columns(part)

    def _columns(self, part: Tensor) -> Columns:
        units = self.units[part]
        if self.subtracted is None:
            head, (generators, weights) = self.head[:, units], self.patches.columns(units)
        else:
            others = self.subtracted[part]
            generators, both = self.patches.columns(torch.cat([units, others]))
            head = self.head[:, units] - self.head[:, others]
            weights = both[:, : len(part)] - both[:, len(part) :]
        if self.levels is not None:
            head[-1] -= self.levels[part]
        (used,) = weights.abs().sum(1).nonzero().T
        if len(used) < len(generators):
            generators, weights = generators[used], weights.index_select(0, used)
        return Columns(head, generators, weights)
