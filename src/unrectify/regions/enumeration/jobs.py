"""One job of a partition: search one cell, and hand back what is left of it as new jobs.

A job is the path of cuts that leads to its cell, with the small system that its parent's search had
come to there. Jobs stop by their number of regions, never after a time, so the result does not
depend on who runs them.
"""

import dataclasses
from dataclasses import dataclass, field

import numpy as np

from unrectify.domains.domain import Domain
from unrectify.graph.network import Network
from unrectify.regions.enumeration.checking import Resolution
from unrectify.regions.enumeration.workspace import known_sizes, workspace
from unrectify.regions.fold.folding import FoldLimits, System, fold
from unrectify.regions.geometry.cells import Cells
from unrectify.regions.geometry.tree import CutTree
from unrectify.regions.kernels import buffers
from unrectify.regions.kernels.buffers import BufferSizes, with_growing_buffers
from unrectify.regions.kernels.cuts import DEFERRED, DROPPED, INNER, REGION, Cell, Found
from unrectify.regions.kernels.search import Policy, search
from unrectify.regions.kernels.system import Rows
from unrectify.regions.kernels.tree import count_spans
from unrectify.support.budget import Budget

# These sizes fix the order of the regions, and so the content of stored files.
_FIRST_JOB_REGIONS = 2048
_JOB_REGIONS = 1 << 16
_JOB_MAP_VALUES = 1 << 23
_FOLD_ROWS = 8192
_WIDE_LAYER = 4096
_NO_LIMIT = 1 << 62


@dataclass(frozen=True, eq=False)
class Task:
    """What all jobs share: the system of the whole domain or, if that is too large, the network.

    Given a ``clearance``, the search lists only the regions where the first largest output changes,
    or comes within so many tolerances of an earlier one. It may list just that part of each.
    With ``lists_dropped`` it lists the other cells too, whole, with maps that show their leaders.
    """

    source: System | Network
    domain: Domain
    max_values: int
    with_maps: bool
    budget: Budget
    clearance: float | None = None
    lists_dropped: bool = False
    stop: np.ndarray = field(default_factory=buffers.new_stop_flag)

    def fold(self, job: "Job", min_rows: int = 1) -> System:
        if isinstance(self.source, System):
            return self.source
        # Halving a segment halves its unstable units, so small folds suit a wide network there.
        is_wide = max(node.size for node in self.source.nodes) > _WIDE_LAYER
        max_rows = _FOLD_ROWS // (16 if self.domain.dimension == 1 and is_wide else 1)
        corners = Cells.of_path(job.path, job.is_local).points
        limits = FoldLimits(min_rows, max(min_rows, max_rows), self.max_values, self.budget)
        return fold(self.source, self.domain, corners, self.with_maps, limits, job.is_local)


@dataclass(frozen=True, eq=False)
class Job:
    """``key`` orders the results. ``system`` holds on its cell. Without one, the task gives it.

    A job ``is_local`` where errors grew too far on a larger cell. Its own cell is then exact, and
    has tolerances of its own.
    """

    key: tuple[int, ...]
    path: np.ndarray
    system: System | None = None
    is_local: bool = False

    @property
    def volume(self) -> float:
        """That of its cell, in unit coordinates."""
        return float(Cells.of_path(self.path).volumes[0])


@dataclass(frozen=True, eq=False)
class Outcome:
    """``resolution`` is None if the job only divided its cell into new jobs."""

    regions: int
    tree: CutTree | None
    jobs: list[Job]
    resolution: Resolution | None


def run_job(task: Task, job: Job) -> Outcome:
    with buffers.stopped_by(task.stop):
        system = job.system or task.fold(job)
        found, rows, nodes, regions = _search(task, job, system)
        kinds, resolution = found.kinds[:nodes], system.resolution
        unfinished = np.flatnonzero(kinds == DEFERRED if resolution else kinds != INNER).tolist()
        systems = _handed_down(task, system, rows, found.systems[unfinished])
        jobs = [
            Job((*job.key, i), _path_to(found, node), own, job.is_local or system.is_magnified)
            for i, (node, own) in enumerate(zip(unfinished, systems))
        ]
        if resolution is None and len(jobs) == 1:  # No switch cut, so the fold must go further.
            further = task.fold(job, 1 + 2 * system.switches)
            return run_job(task, dataclasses.replace(job, system=further))
        if resolution is None or not regions:
            return Outcome(0, None, jobs, None)
        if not system.outputs:
            return Outcome(regions, None, jobs, resolution)
        spans = np.empty(nodes, np.int32)
        count_spans(found.parents[:nodes], spans)
        leaves = np.flatnonzero((kinds == REGION) | (kinds == DROPPED))
        (listed,) = np.nonzero(kinds[leaves] == REGION)
        if len(listed) < regions:
            found.maps[: len(listed)] = found.maps[listed]
        # Shrunk in place, a large buffer goes back to the system once it is freed. A copy may not.
        found.maps.resize((len(listed), *found.maps.shape[1:]), refcheck=False)
        tree = CutTree(found.planes[:nodes].copy(), spans, leaves[listed], found.maps)
        if len(listed) and resolution.is_blurred.any():
            lower, upper = tree.output_bounds()
            resolution = dataclasses.replace(resolution, lower=lower, upper=upper)
        return Outcome(len(listed), tree if task.with_maps else None, jobs, resolution)


def _handed_down(task: Task, system: System, rows: Rows, spans: np.ndarray) -> list[System | None]:
    """The system of each unfinished cell, given its span in the search's stack of ``rows``."""
    if system.resolution is None:
        return [None] * len(spans)
    systems = {0: None if system is task.source else system}
    for base, end in spans.tolist():
        if base not in systems:
            own = rows.copy_of(base, end + system.outputs)
            systems[base] = System(own, end - base, None, system.resolution)
    return [systems[base] for base in spans[:, 0].tolist()]


def _search(task: Task, job: Job, system: System) -> tuple[Found, Rows, int, int]:
    """The tree below the job's path, the stack of systems, and the numbers of nodes and regions."""
    policy, cell = _policy(task, job, system), Cells.of_path(job.path)
    is_exact = job.is_local or bool(cell.is_exact[0])

    def attempt(sizes: BufferSizes) -> tuple[Found, Rows, int, int]:
        space = workspace(system, task.domain.dimension, sizes)
        found = _empty_tree(job.path, policy.hard_regions, system.outputs, sizes)
        size = 0 if is_exact else cell.copy_into(space.pool)
        start = Cell(0, size, size, len(job.path) - 1, 0)
        arrays = space.trail, space.scratch, space.pool, space.exact, space.stack
        clearance = task.clearance if system.resolution else None  # Otherwise it has no outputs.
        counts = search(space.rows, system.switches, *arrays, found, start, policy, clearance)
        return found, space.rows, *counts

    # Clips make paths long, and an exact cell has a mask bit for each step of its path.
    least = {} if task.clearance is None else {"words": 2}
    return with_growing_buffers(attempt, **least | known_sizes())


def _policy(task: Task, job: Job, system: System) -> Policy:
    dimension = task.domain.dimension
    if system.resolution is None:
        return Policy(64, 64, min(dimension, 3) + 1, False)
    hard = min(_JOB_REGIONS, _JOB_MAP_VALUES // max(1, system.outputs * (dimension + 1)) + 16)
    soft = hard // 2
    if not job.key:  # Stop soon, so that the other workers get something to do.
        soft = hard = min(hard, _FIRST_JOB_REGIONS)
    return Policy(soft, hard, _NO_LIMIT, task.lists_dropped)


def _empty_tree(path: np.ndarray, regions: int, outputs: int, sizes: BufferSizes) -> Found:
    count, width = len(path) + (3 * regions + 256) * sizes["nodes"], path.shape[1]
    found = Found(
        np.empty((count, width)),
        np.empty(count, np.int32),
        np.empty(count, np.uint8),
        np.empty((regions + 1, outputs, width - 1)),
        np.empty((count, 2), np.int64),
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
