"""A tensor seen as a table, with a row for each site and a column for each channel."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from unrectify.graph.ops import Shape


@dataclass(frozen=True)
class Layout:
    """The flat tensor has the shape (outer, channels, inner), and a site is (outer, inner).

    The sites of an image are its pixels, whether its channels come first or last. A reshape keeps
    the layout, since it moves no value.
    """

    outer: int
    channels: int
    inner: int

    @classmethod
    def dense(cls, size: int) -> "Layout":
        """One site that holds the whole tensor."""
        return cls(1, size, 1)

    @classmethod
    def along(cls, shape: Shape, first: int, stop: int) -> "Layout":
        """The layout whose channels are the axes from ``first`` up to ``stop``."""
        return cls(*map(math.prod, (shape[:first], shape[first:stop], shape[stop:])))

    @property
    def sites(self) -> int:
        return self.outer * self.inner

    @property
    def size(self) -> int:
        return self.sites * self.channels

    @property
    def is_dense(self) -> bool:
        return self.sites == 1

    def locate(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """The site and the channel of each flat position."""
        if self.is_dense:
            return torch.zeros_like(positions), positions
        plane = positions // self.inner
        outer = plane // self.channels
        return positions + (outer - plane) * self.inner, plane - outer * self.channels

    def by_site(self, positions: Tensor) -> Tensor:
        """The stable order that sorts some flat positions by their sites."""
        if self.is_dense:
            return torch.arange(len(positions), device=positions.device)
        return self.locate(positions)[0].argsort(stable=True)

    def table(self, values: Tensor) -> Tensor:
        """The tables of one or more flat tensors, one below the other."""
        blocks = values.reshape(-1, self.channels, self.inner)
        return blocks.transpose(1, 2).reshape(-1, self.channels)

    def flat(self, table: Tensor) -> Tensor:
        """The flat tensor of one table."""
        return table.reshape(self.outer, self.inner, self.channels).transpose(1, 2).flatten()

    def after_picking(self, positions: Tensor) -> "Layout | None":
        """The layout for a tensor of these flat positions, or -1, that keeps patches small.

        Its channels are the longest axis along which the site stays the same, with any such axes
        next to it. Without one, or from a dense layout, there is none.
        """
        shape = tuple(positions.shape)
        if self.is_dense or not shape:
            return None
        sites = self.locate(positions)[0]
        highest, lowest = sites.where(positions >= 0, -1), sites.where(positions >= 0, self.sites)
        stays = [bool((highest.amax(a) <= lowest.amin(a)).all()) for a in range(len(shape))]
        first = max(range(len(shape)), key=lambda axis: shape[axis] * stays[axis])
        if not stays[first] or shape[first] == 1:
            return Layout(positions.numel(), 1, 1) if self.channels == 1 else None
        stop = first + 1
        while first and stays[first - 1]:
            first -= 1
        while stop < len(shape) and stays[stop]:
            stop += 1
        return Layout.along(shape, first, stop)
