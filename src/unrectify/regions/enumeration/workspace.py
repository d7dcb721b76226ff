"""The buffers of the search, which each thread keeps from one job of a task to the next."""

import threading
import weakref

import numpy as np

from unrectify.regions.fold.folding import System
from unrectify.regions.geometry.cells import working_pool
from unrectify.regions.kernels.buffers import BufferSizes, stop_flag
from unrectify.regions.kernels.exact import Exact
from unrectify.regions.kernels.lanes import aligned
from unrectify.regions.kernels.reduction import TILE, Scratch
from unrectify.regions.kernels.search import FRAME_FIELDS, Stack
from unrectify.regions.kernels.system import Rows, Trail

_local = threading.local()


class Workspace:
    """Buffers for a system and any smaller one. The stack of ``rows`` starts with a copy of it."""

    def __init__(self, system: System, dimension: int, sizes: BufferSizes) -> None:
        self.sizes, self.largest = sizes, (len(system.rows.begin), len(system.rows.numbers))
        self.pool = working_pool(dimension, sizes)
        self.exact = Exact.beside(self.pool)
        rows = (8 * len(system.rows.begin) + 64) * sizes["rows"]
        numbers = 2 * len(system.rows.numbers) + (1 << 20)
        arrays = [np.empty(rows, source.dtype) for source in system.rows]
        self.rows = Rows(np.empty(numbers * sizes["coefficients"]), *arrays[1:])
        self.load(system)

        lists, values = np.zeros((7, rows), np.int64), np.empty((5, rows))
        forms, flags = aligned(2 * rows * self.pool.stride), np.empty(2 * rows, bool)
        self.trail = Trail(lists[0], forms, lists[1], flags)
        self.scratch = Scratch(
            aligned(numbers * sizes["scratch"]),
            on=lists[2],
            strays=values[0],
            kept=lists[3],
            ceiling=values[1],
            floor=values[4],
            origin=lists[4],
            kept_before=lists[5],
            terms=lists[6],
            weights=values[2],
            maxima=values[3],
            tile=aligned(TILE * rows),
        )
        frames = 256 * sizes["depth"]
        planes = np.empty(frames * (self.pool.stride + 1))
        self.stack = Stack(np.empty((frames, FRAME_FIELDS), np.int64), planes)

    def holds(self, system: System) -> bool:
        rows, numbers = self.largest
        return len(system.rows.begin) <= rows and len(system.rows.numbers) <= numbers

    def load(self, system: System) -> None:
        self.system = weakref.ref(system)
        for target, source in zip(self.rows, system.rows):
            target[: len(source)] = source


def known_sizes() -> BufferSizes:
    """The sizes that this thread's earlier jobs of the task have needed."""
    space = _of_this_task()
    return space.sizes if space else BufferSizes()


def workspace(system: System, dimension: int, sizes: BufferSizes) -> Workspace:
    space = _of_this_task()
    if space is None or space.sizes != sizes or not space.holds(system):
        space = _local.space = None  # The old buffers must go before the new ones come.
        space = _local.space = Workspace(system, dimension, sizes)
    elif space.system() is not system:
        space.load(system)
    return space


def _of_this_task() -> Workspace | None:
    """A task is known by the flag that stops its kernels."""
    space: Workspace | None = getattr(_local, "space", None)
    return space if space and space.pool.stop is stop_flag() else None
