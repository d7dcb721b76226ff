"""One job of a partition: search one cell, and hand back what is left of it as new jobs.

A job is only the path of cuts that leads to its cell. Jobs stop after a fixed number of regions,
never after a time, so the result does not depend on who runs them.
"""

import threading
import weakref
from dataclasses import dataclass, field

import numpy as np

from unrectify.graph.domains import Domain
from unrectify.graph.network import Network
from unrectify.regions.cells import Cells, working_pool
from unrectify.regions.fold import FoldLimits, fold
from unrectify.regions.kernels.lanes import aligned
from unrectify.regions.kernels.refold import Scratch
from unrectify.regions.kernels.search import DEFERRED, INNER, REGION, Found, Policy, Stack, search
from unrectify.regions.kernels.system import Rows, Trail
from unrectify.regions.kernels.tree import count_spans
from unrectify.regions.room import Room, with_enough_room
from unrectify.regions.switches import System
from unrectify.regions.tree import CutTree
from unrectify.support.deadline import Deadline

_FIRST_JOB_REGIONS = 2048
_JOB_REGIONS = 1 << 16
_JOB_MAP_VALUES = 1 << 23
_FOLD_ROWS = 4096
_NO_LIMIT = 1 << 62

_local = threading.local()


@dataclass(frozen=True, eq=False)
class Task:
    """What all jobs share: the system of the whole domain or, if that is too large, the network."""

    source: System | Network
    domain: Domain
    max_values: int
    with_maps: bool
    deadline: Deadline
    cancelled: np.ndarray = field(default_factory=lambda: np.zeros(1, np.uint8))

    def fold(self, path: np.ndarray, min_rows: int = 1) -> System:
        if isinstance(self.source, System):
            return self.source
        # Halving a segment halves its switches, so a wide network is cheaper in small folds there.
        is_wide = max(node.size for node in self.source.nodes) > _FOLD_ROWS
        max_rows = _FOLD_ROWS // (8 if self.domain.dimension == 1 and is_wide else 1)
        corners = cell_of(path).points
        limits = FoldLimits(min_rows, max(min_rows, max_rows), self.max_values, self.deadline)
        return fold(self.source, self.domain, corners, self.with_maps, limits)


@dataclass(frozen=True, eq=False)
class Job:
    """``key`` orders the results. ``system`` is the fold of its cell, if that is at hand."""

    key: tuple[int, ...]
    path: np.ndarray
    system: System | None = None


@dataclass(frozen=True, eq=False)
class Outcome:
    regions: int
    tree: CutTree | None
    jobs: list[Job]
    tolerances: np.ndarray  # Of the outputs.


def whole_domain(dimension: int) -> np.ndarray:
    """The path of the first job: one plane that holds everywhere."""
    return np.eye(1, dimension + 2, dimension)


def cell_of(path: np.ndarray) -> Cells:
    spans = np.arange(len(path), 0, -1, dtype=np.int32)
    return Cells.of_tree(path, spans, np.array([len(path) - 1]))


def share_of(job: Job) -> float:
    """The share of the domain that a job's cell takes up."""
    cell = cell_of(job.path)
    return float(cell.volumes[0]) / 2**cell.dimension


def run_job(task: Task, job: Job) -> Outcome:
    system = job.system or task.fold(job.path)
    policy, cell = _policy(task, job, system), cell_of(job.path)

    def attempt(room: Room) -> tuple[Found, int, int]:
        space = _workspace(system, task.domain.dimension, room)
        found = _empty_tree(job.path, policy.hard_regions, system.outputs, room)
        size = cell.copy_into(space.pool)
        buffers = space.rows, system.switches, space.trail, space.scratch, space.pool, space.stack
        return found, *search(*buffers, found, len(job.path), size, policy, task.cancelled)

    known = getattr(_local, "space", None)
    found, nodes, regions = with_enough_room(attempt, known.room if known else None)
    kinds = found.kinds[:nodes]
    open_ends = np.flatnonzero(kinds == DEFERRED if system.is_complete else kinds != INNER)
    jobs = [Job((*job.key, i), _path_to(found, node)) for i, node in enumerate(open_ends.tolist())]
    tolerances = system.rows.tolerance[system.switches :]
    if not system.is_complete:
        if len(jobs) == 1:  # None of the switches cut after all, so the fold must go further.
            further = task.fold(job.path, 1 + 2 * system.switches)
            return run_job(task, Job(job.key, job.path, further))
        return Outcome(0, None, jobs, tolerances)
    if not (task.with_maps and regions):
        return Outcome(regions, None, jobs, tolerances)
    spans = np.empty(nodes, np.int32)
    count_spans(found.parents[:nodes], spans)
    leaves = np.flatnonzero(kinds == REGION)
    tree = CutTree(found.planes[:nodes].copy(), spans, leaves, found.maps[:regions].copy())
    return Outcome(regions, tree, jobs, tolerances)


def _policy(task: Task, job: Job, system: System) -> Policy:
    dimension = task.domain.dimension
    if not system.is_complete:
        return Policy(64, 64, min(dimension, 3) + 1)
    hard = min(_JOB_REGIONS, _JOB_MAP_VALUES // max(1, system.outputs * (dimension + 1)) + 16)
    if not isinstance(task.source, System):  # A new job would have to fold the network again.
        soft = hard
    elif job.key:
        soft = hard // 4
    else:  # Stop soon, so that the other workers get something to do.
        soft = hard = min(hard, _FIRST_JOB_REGIONS)
    return Policy(soft, hard, _NO_LIMIT)


def _empty_tree(path: np.ndarray, regions: int, outputs: int, room: Room) -> Found:
    count, width = len(path) + (3 * regions + 256) * room.factor, path.shape[1]
    found = Found(
        np.empty((count, width)),
        np.empty(count, np.int32),
        np.empty(count, np.uint8),
        np.empty((regions + 1, outputs, width - 1)),
    )
    found.planes[: len(path)] = path
    found.parents[: len(path)] = np.arange(-1, len(path) - 1)
    found.kinds[: len(path)] = INNER
    return found


def _path_to(found: Found, node: int) -> np.ndarray:
    nodes = []
    while node >= 0:
        nodes.append(node)
        node = found.parents[node]
    return found.planes[nodes[::-1]]


class _Workspace:
    """One thread's buffers, which start with a copy of the system."""

    def __init__(self, system: System, dimension: int, room: Room) -> None:
        self.system, self.room = weakref.ref(system), room
        self.pool = working_pool(dimension, room)
        rows = (8 * len(system.rows.begin) + 64) * room.factor
        numbers = (2 * len(system.rows.numbers) + (1 << 20)) * room.factor
        arrays = [np.empty(rows, source.dtype) for source in system.rows]
        self.rows = Rows(np.empty(numbers), *arrays[1:])
        for target, source in zip(self.rows, system.rows):
            target[: len(source)] = source

        lists, values = np.zeros((7, rows), np.int64), np.empty((4, rows))
        self.trail = Trail(lists[0], aligned(2 * rows * self.pool.stride), lists[1])
        self.scratch = Scratch(
            aligned(numbers),
            on=lists[2],
            strays=values[0],
            kept=lists[3],
            ceiling=values[1],
            origin=lists[4],
            kept_before=lists[5],
            terms=lists[6],
            weights=values[2],
            maxima=values[3],
        )
        frames = 256 * room.factor
        self.stack = Stack(
            np.empty((frames, 11), np.int64), np.empty(frames * (self.pool.stride + 1))
        )


def _workspace(system: System, dimension: int, room: Room) -> _Workspace:
    space = getattr(_local, "space", None)
    if space is None or space.system() is not system or space.room != room:
        space = _local.space = _Workspace(system, dimension, room)
    return space
