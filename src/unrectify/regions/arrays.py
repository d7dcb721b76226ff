"""What a partition stores, and the ways to read it that every derived result shares."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from torch import Tensor

from unrectify.domains.domain import Domain
from unrectify.graph.arrays import as_tensor
from unrectify.graph.network import Network
from unrectify.regions.geometry.cells import Cells
from unrectify.regions.geometry.tree import CutTree
from unrectify.regions.kernels.buffers import new_stop_flag, stopped_by
from unrectify.support.budget import UNLIMITED, Budget
from unrectify.support.workers import run_jobs

T = TypeVar("T")


@dataclass(frozen=True, eq=False, repr=False)
class RegionArrays:
    """``network`` is the piecewise-linear part that the maps describe, and ``tolerances`` says
    for each output how small a value counts as zero.
    """

    network: Network
    domain: Domain
    tree: CutTree
    tolerances: np.ndarray
    notes: tuple[str, ...] = ()
    workers: int | None = None

    def map_batches(
        self, function: Callable[[slice, Cells], T], budget: Budget = UNLIMITED
    ) -> list[T]:
        """Apply ``function`` to runs of regions and their cells, in order and within ``budget``."""
        stop = new_stop_flag()

        def work(tree: CutTree, batch: slice) -> T:
            with stopped_by(stop):
                return function(batch, tree.cells(batch))

        batches = list(self.tree.batches())
        if len(batches) == 1 and self.domain.dimension <= 2:  # This is too quick to need stopping.
            return [work(self.tree, batches[0])]
        try:
            done = list(run_jobs(work, self.tree, batches, self.workers, None, None, budget))
        except BaseException:
            stop[0] = 1
            raise
        return [result for _, result in sorted(done, key=lambda pair: pair[0].start)]

    def in_domain_coordinates(self, forms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The matrices and offsets of affine ``forms`` of the unit coordinates."""
        matrices = forms[..., :-1] / self.domain.half
        return matrices, forms[..., -1] - matrices @ self.domain.middle

    def inputs_at(self, unit: np.ndarray) -> tuple[Tensor, Tensor]:
        """The inputs at some ``unit`` coordinates, and the magnitudes of their terms."""
        return as_tensor(self.domain.inputs_at(unit)), as_tensor(self.domain.magnitudes(unit))
