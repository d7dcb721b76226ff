"""Partitions on disk: one ``.npz`` file, or a folder of them. docs/formats.md has the layout."""

import json
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from unrectify.graph.domains import Box, Segment, Slice
from unrectify.graph.storage import describe_network, restore_network
from unrectify.regions.partition import Partition
from unrectify.regions.tree import CutTree
from unrectify.support.errors import DataError, UnrectifyError, first_line
from unrectify.support.files import PathLike, existing_file, replacing

FORMAT = "unrectify partition"
VERSION = 1
_DOMAINS = {kind.__name__: kind for kind in (Segment, Slice, Box)}
_TREE = ("planes", "spans", "leaves", "maps")
_SHARED = "shared.npz"


def _shared_arrays(partition: Partition) -> dict[str, Any]:
    network, arrays = describe_network(partition.network)
    header = {
        "format": FORMAT,
        "version": VERSION,
        "domain": type(partition.domain).__name__,
        "notes": partition.notes,
        "network": network,
    }
    return {"header": json.dumps(header), "domain": partition.domain.definition(), **arrays}


def _own_arrays(partition: Partition) -> dict[str, Any]:
    return {"tolerances": partition.tolerances} | {k: getattr(partition.tree, k) for k in _TREE}


def save_partition(partition: Partition, path: PathLike) -> None:
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, allow_pickle=False, **_shared_arrays(partition), **_own_arrays(partition))


def load_partition(path: PathLike) -> Partition:
    """Read what ``Partition.save`` wrote."""
    return next(_read(path, [path]))


def write_stream(folder: PathLike, parts: Iterable[tuple[tuple[int, ...], Partition]]) -> int:
    """Write parts as they come. The folder appears only when whole, with them in key order."""
    target = Path(folder).expanduser()
    if target.exists() and not (target.is_dir() and not any(target.iterdir())):
        raise UnrectifyError(f"{target} already exists. Name a new or empty folder.")
    files: dict[tuple[int, ...], Path] = {}
    regions, scratch = 0, None
    try:
        scratch = Path(tempfile.mkdtemp(prefix=".regions-", dir=target.absolute().parent))
        work = scratch / "parts"
        work.mkdir()
        for key, part in parts:
            if not files:
                np.savez(work / _SHARED, allow_pickle=False, **_shared_arrays(part))
            files[key] = work / f"{len(files)}.npz"
            np.savez(files[key], allow_pickle=False, **_own_arrays(part))
            regions += len(part)
        for number, key in enumerate(sorted(files)):
            files[key].rename(work / f"part-{number:08d}.npz")
        work.replace(target)
    except OSError as error:
        raise UnrectifyError(
            f"Cannot write {target}: {error.strerror}. Choose another place."
        ) from error
    finally:
        if scratch:
            shutil.rmtree(scratch, ignore_errors=True)
    return regions


def read_regions(folder: PathLike) -> Iterator[Partition]:
    """The parts that ``stream_regions`` wrote, one at a time. Each holds some of the regions."""
    place = Path(folder).expanduser()
    return _read(place / _SHARED, sorted(place.glob("part-*.npz")))


def _read(shared: PathLike, parts: Iterable[PathLike]) -> Iterator[Partition]:
    path = existing_file(shared, DataError)
    try:
        with np.load(path, allow_pickle=False) as arrays:
            header = json.loads(str(arrays["header"]))
            if header["format"] != FORMAT or header["version"] > VERSION:
                raise DataError(
                    f"{path} has format version {header['version']}, and this unrectify reads up "
                    f"to {VERSION}. Upgrade it."
                )
            network = restore_network(header["network"], arrays)
            domain = _DOMAINS[header["domain"]](*arrays["domain"])
        for part in parts:
            path = existing_file(part, DataError)
            with np.load(path, allow_pickle=False) as arrays:
                tree = CutTree(*(np.ascontiguousarray(arrays[key]) for key in _TREE))
                tolerances = arrays["tolerances"]
            _check(tree, domain.dimension, network.output_size)
            yield Partition(network, domain, tree, tolerances, tuple(header["notes"]))
    except (OSError, EOFError, KeyError, ValueError, TypeError, zipfile.BadZipFile) as error:
        raise DataError(
            f"{path} is damaged or is no saved partition: {first_line(error)}. Save it again."
        ) from error


def _check(tree: CutTree, dimension: int, outputs: int) -> None:
    """The kernels check no bounds, so nothing inconsistent may reach them."""
    nodes, spans, leaves = len(tree.spans), tree.spans, tree.leaves
    types = [array.dtype.name for array in (tree.planes, spans, leaves, tree.maps)]
    if not (
        types == ["float64", "int32", "int64", "float64"]
        and dimension <= 8
        and spans.ndim == leaves.ndim == 1
        and tree.planes.shape == (nodes, dimension + 2)
        and tree.maps.shape == (len(leaves), outputs, dimension + 1)
        and np.isfinite(tree.planes).all()
        and (tree.planes[:, -1] >= 0).all()
        and (spans >= 1).all()
        and (np.arange(nodes) + spans <= nodes).all()
        and len(leaves)
        and (np.diff(leaves, prepend=-1, append=nodes) > 0).all()
        and (spans[leaves] == 1).all()
    ):
        raise ValueError("its arrays do not form a tree")
