"""The inputs that give a class or meet conditions on the outputs, as polytopes."""

import functools
import math
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from unrectify.domains.domain import Domain, check_domain
from unrectify.graph.network import Network
from unrectify.graph.scores import linear_part
from unrectify.regions.enumeration.scheduling import Resources
from unrectify.regions.partition import Partition, Region, add_domain, add_volume
from unrectify.regions.partitioning import MAX_MEMORY, MAX_REGIONS, Progress
from unrectify.shapes.targets import Target, read_target
from unrectify.shapes.winning import winning_part
from unrectify.support.budget import Budget
from unrectify.support.errors import UnrectifyError
from unrectify.support.late import late
from unrectify.support.summary import Presentable, Status, Summary
from unrectify.support.torch_modes import in_plain_torch


@dataclass(frozen=True, eq=False, repr=False)
class Preimage(Presentable):
    """Polytopes that do not overlap, in the domain's coordinates. Flat ones are left out.

    ``cells`` holds them as a partition holds its regions. Without ``has_maps`` a polytope may span
    many regions, and ``with_maps()`` cuts it along them. ``find_again`` takes another domain.
    """

    network: Network
    target: Target
    cells: Partition
    has_maps: bool
    find_again: Callable[..., "Preimage"]

    def __len__(self) -> int:
        return len(self.cells)

    def __getitem__(self, index: int) -> Region:
        return self.cells[index]

    def __iter__(self) -> Iterator[Region]:
        return iter(self.cells)

    def __repr__(self) -> str:
        return f"Preimage({len(self):,} polytopes of {self.domain!r})"

    @property
    def domain(self) -> Domain:
        return self.cells.domain

    @property
    def volumes(self) -> np.ndarray:
        return self.cells.volumes

    @property
    def centres(self) -> np.ndarray:
        return self.cells.centres

    @property
    def share(self) -> float | None:
        """The part of the domain's volume that the polytopes fill, if that is finite."""
        return math.fsum(self.volumes) / self.domain.volume if self.domain.is_bounded else None

    def with_maps(self) -> "Preimage":
        """The same inputs, cut into polytopes that each lie in one region."""
        return self if self.has_maps else self.find_again(self.domain, maps=True)

    @property
    def matrices(self) -> np.ndarray:
        return self._mapped.matrices

    @property
    def offsets(self) -> np.ndarray:
        return self._mapped.offsets

    @property
    def _mapped(self) -> Partition:
        if not self.has_maps:
            raise UnrectifyError("This preimage has no maps. Call with_maps(), or give maps=True.")
        return self.cells

    def locate(self, coordinates: Any) -> np.ndarray:
        """The polytope that holds each row of ``coordinates``, or -1."""
        return self.cells.locate(coordinates)

    plot = late("views.preimage_plot:draw_preimage", "Draw the polytopes, to ``path`` if given.")
    to_frame = late("views.region_table:as_frame", "A row for each polytope, as a DataFrame.")
    export = late("views.table_files:export", "Write a table to a .csv, .parquet, .mat or .json.")

    def summary(self) -> Summary:
        summary = Summary("Preimage", notes=[*self.target.notes, *self.cells.notes])
        add_domain(summary, self.domain, self.network.input_names)
        summary.add("target", "Target", self.target.text)
        summary.add("polytopes", "Polytopes", len(self))
        if self.domain.is_bounded:
            summary.add("share", "Share of the domain", self.share, Status.EXACT)
        add_volume(summary, self.domain, math.fsum(self.volumes))
        return summary


@in_plain_torch
def preimage(
    net: Network,
    domain: Domain,
    target: Any,
    workers: int | None = None,
    executor: Executor | None = None,
    *,
    maps: bool = False,
    device: str = "cpu",
    max_regions: int = MAX_REGIONS,
    max_memory: float = MAX_MEMORY,
    seconds: float | Budget = math.inf,
    progress: Progress = None,
) -> Preimage:
    """The inputs of ``domain`` that ``net`` takes to a ``target``.

    That is a class by its name or number, a condition such as ``"y0 > 1 and y1 < x0"``, a
    ``Clause``, or a list of clauses of which one must be met. With ``maps``, each polytope lies in
    one region and has its affine map. ``workers``, ``executor``, ``device``, ``max_regions``,
    ``max_memory``, ``seconds`` and ``progress`` are as in ``partition``.
    """
    check_domain(net, domain, may_be_unbounded=True)
    wanted = read_target(net, domain, target)
    resources = Resources(workers, executor, device, max_memory, Budget.of(seconds), progress)
    linear, note = linear_part(net) if maps else (net, None)
    cells = winning_part(wanted.contests, linear, domain, maps, resources, max_regions)
    limits: dict[str, Any] = {"max_regions": max_regions, "max_memory": max_memory}
    again = functools.partial(
        preimage, net, target=target, workers=workers, device=device, **limits
    )
    return Preimage(net, wanted, replace(cells, notes=(note,) if note else ()), maps, again)
