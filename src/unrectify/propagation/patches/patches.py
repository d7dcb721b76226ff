"""The coefficients of many generators in one tensor, kept only at the sites that each reaches."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from unrectify.propagation.patches.layout import Layout
from unrectify.support.sizes import CACHE_VALUES, batch_length

# It is told how many values a step is about to store, and may raise to end the work. Long steps
# also call it now and then.
Reserve = Callable[[int], None]

_WORTH_DROPPING = 0.8  # Entries of zeros are dropped once less than this share is in use.
_MARKS_FOR_A_KEY = 16  # Sorting one key takes as long as scanning so many marks.


@dataclass(frozen=True, eq=False)
class Patches:
    """Entry i gives the coefficients of ``generators[i]`` in all channels of ``sites[i]``.

    No two entries have the same site and generator, and all other coefficients are zero. A
    generator's entries are its *patch*, which may have any outline. In a dense layout each
    generator has one entry, in rising order, so ``values`` is the plain matrix of coefficients.
    """

    layout: Layout
    sites: Tensor
    generators: Tensor
    values: Tensor

    @classmethod
    def none(cls, layout: Layout, device: torch.device) -> "Patches":
        """A tensor that no generator reaches."""
        empty = torch.zeros(0, dtype=torch.int64, device=device)
        return cls(layout, empty, empty, empty.new_zeros(0, layout.channels, dtype=torch.float64))

    @classmethod
    def dense(cls, generators: Tensor, matrix: Tensor) -> "Patches":
        """From a flat row of coefficients for each generator."""
        return cls(Layout.dense(matrix.shape[1]), torch.zeros_like(generators), generators, matrix)

    def __len__(self) -> int:
        return self.sites.shape[0]

    @cached_property
    def _order(self) -> Tensor:
        return self.sites.argsort(stable=True)

    @cached_property
    def counts(self) -> Tensor:
        """The number of entries at each site."""
        return torch.bincount(self.sites, minlength=self.layout.sites)

    def entries_at(self, sites: Tensor) -> tuple[Tensor, Tensor]:
        """The entries of these sites in turn, and for each the place of its site in the list."""
        counts = self.counts[sites]
        owners = torch.repeat_interleave(counts)
        shifts = self.counts.cumsum(0)[sites] - counts.cumsum(0)
        return self._order[torch.arange(len(owners), device=sites.device) + shifts[owners]], owners

    def chunks(self) -> Iterator[slice]:
        """Runs of entries that fit in the cache."""
        step = batch_length(self.layout.channels, CACHE_VALUES // 4)
        return (slice(start, min(start + step, len(self))) for start in range(0, len(self), step))

    def columns(self, units: Tensor) -> tuple[Tensor, Tensor]:
        """The generators at the sites of some units, in order, and a column for each unit."""
        if self.layout.is_dense or not len(self):
            return self.generators, self.values.gather(1, units.expand(len(self), -1))
        sites, channels = self.layout.locate(units)
        sites, places = sites.unique(return_inverse=True)
        entries, owners = self.entries_at(sites)
        generators, rows = distinct(self.generators[entries])
        starts = entries.new_full((len(generators), len(sites)), -self.layout.channels)
        starts[rows, owners] = entries * self.layout.channels
        positions = starts.gather(1, places.expand(len(starts), -1)).add_(channels)
        return generators, self.values.take(positions).masked_fill_(positions < 0, 0)

    def span(self, halves: Tensor) -> tuple[Tensor, Tensor]:
        """Each unit's middle and radius, where generator g lies between 0 and 2 ``halves[g]``."""
        if self.layout.is_dense:
            weights, (middle, radius) = halves[self.generators], zeros(halves, 2, self.layout.size)
            for chunk in self.chunks():
                middle.addmv_(self.values[chunk].T, weights[chunk])
                radius.addmv_(self.values[chunk].abs().T, weights[chunk])
            return middle, radius
        middle, radius = zeros(halves, 2, self.layout.sites, self.layout.channels)
        for chunk in self.chunks():
            entries = self._order[chunk]
            weights, values = halves[self.generators[entries]], self.values.index_select(0, entries)
            sites, counts = self.sites[entries].unique_consecutive(return_counts=True)
            middle.index_add_(0, sites, _sums_of_runs(values, counts, weights))
            radius.index_add_(0, sites, _sums_of_runs(values.abs_(), counts, weights))
        return self.layout.flat(middle), self.layout.flat(radius)

    def scaled(self, factors: Tensor, spare: int = 0) -> Tensor:
        """The values times a factor for each unit, and then so many ``spare`` rows of zeros."""
        table = self.layout.table(factors).contiguous()
        result = zeros(self.values, len(self) + spare, self.layout.channels)
        for chunk in self.chunks():
            own = table if self.layout.is_dense else table.index_select(0, self.sites[chunk])
            torch.mul(self.values[chunk], own, out=result[chunk])
        return result

    def extended(
        self, factors: Tensor | None, new: Tensor, units: Tensor, weights: Tensor
    ) -> "Patches":
        """These patches times a factor for each unit, and ``new`` generators of one unit each."""
        if factors is None:
            values = torch.cat([self.values, zeros(self.values, len(new), self.layout.channels)])
        else:
            values = self.scaled(factors, len(new))
        sites, channels = self.layout.locate(units)
        values[torch.arange(len(self), len(values), device=new.device), channels] = weights
        sites, generators = torch.cat([self.sites, sites]), torch.cat([self.generators, new])
        return Patches(self.layout, sites, generators, values).pruned()

    def pruned(self) -> "Patches":
        """The same patches without their entries of zeros, where those are many."""
        (used,) = (torch.linalg.vector_norm(self.values, 1, dim=1) != 0).nonzero().T
        if len(used) >= _WORTH_DROPPING * len(self):
            return self
        values = zeros(self.values, len(used), self.layout.channels)
        torch.index_select(self.values, 0, used, out=values)
        return Patches(self.layout, self.sites[used], self.generators[used], values)

    def in_layout(self, layout: Layout, reserve: Reserve) -> "Patches":
        """The same coefficients in another layout. On the way they are dense."""
        if layout == self.layout:
            return self
        if not len(self):
            return Patches.none(layout, self.values.device)
        own, generators, matrix = self.layout, self.generators, self.values
        if not own.is_dense:
            generators, rows = distinct(self.generators)
            reserve(len(generators) * own.size)
            matrix = zeros(self.values, len(generators), own.outer, own.channels, own.inner)
            matrix[rows, self.sites // own.inner, :, self.sites % own.inner] = self.values
        if layout.is_dense:
            return Patches.dense(generators, matrix.flatten(1))
        blocks = matrix.reshape(len(generators), layout.outer, layout.channels, layout.inner)
        rows, outer, inner = blocks.any(2).nonzero().T
        values = blocks[rows, outer, :, inner]
        return Patches(layout, outer * layout.inner + inner, generators[rows], values)


def total(parts: Sequence[Patches], reserve: Reserve) -> Patches:
    """The sum of some patches, in the layout that has the most sites."""
    layout = max((part.layout for part in parts), key=lambda layout: layout.sites)
    parts = [part.in_layout(layout, reserve) for part in parts]
    if len(filled := [part for part in parts if len(part)] or parts[:1]) == 1:
        return filled[0]
    sites = torch.cat([part.sites for part in filled])
    generators = torch.cat([part.generators for part in filled])
    result, places = blank(layout, sites, generators, reserve)
    for part, own in zip(filled, places.split([len(part) for part in filled])):
        result.values.index_add_(0, own, part.values)
    return result


def blank(
    layout: Layout, sites: Tensor, generators: Tensor, reserve: Reserve
) -> tuple[Patches, Tensor]:
    """An entry of zeros for each distinct pair of site and generator, and each pair's entry."""
    count = int(generators.max()) + 1 if generators.numel() else 1
    keys, places = distinct(sites * count + generators)
    reserve(len(keys) * layout.channels)
    values = zeros(keys, len(keys), layout.channels)
    return Patches(layout, keys // count, keys % count, values), places


def distinct(keys: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct ``keys``, none of which is negative, in rising order, and each key's place."""
    if not len(keys) or (length := int(keys.max()) + 1) > _MARKS_FOR_A_KEY * len(keys):
        return keys.unique(return_inverse=True)
    marks = torch.zeros(length, dtype=torch.bool, device=keys.device).index_fill_(0, keys, True)
    return marks.nonzero()[:, 0], marks.cumsum(0).take(keys).sub_(1)


def zeros(like: Tensor, *shape: int) -> Tensor:
    """Doubles on the device of ``like``.

    NumPy asks the system for huge pages, which are five times as quick to fill as torch's.
    """
    if like.device.type == "cpu" and math.prod(shape) >= CACHE_VALUES:
        return torch.from_numpy(np.zeros(shape))
    return like.new_zeros(shape, dtype=torch.float64)


def _sums_of_runs(rows: Tensor, counts: Tensor, weights: Tensor) -> Tensor:
    """Weighted sums of consecutive rows. Unlike a scatter, it has one order on every device."""
    every = torch.arange(len(rows), device=rows.device)
    starts = counts.cumsum(0) - counts
    return embedding_bag(every, rows, starts, mode="sum", per_sample_weights=weights)
