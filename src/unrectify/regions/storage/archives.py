"""Partitions on disk: one ``.npz`` file, or a folder of them. docs/formats.md has the layout."""

import json
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from unrectify.domains.domain import KINDS, Box, Domain, Everywhere, Polytope, check_domain
from unrectify.graph.network import Network
from unrectify.graph.storage import describe_network, restore_network
from unrectify.graph.structure import is_piecewise_linear
from unrectify.regions.geometry.tree import CutTree
from unrectify.regions.partition import Partition
from unrectify.regions.storage.checks import check_arrays, check_cover, check_maps, separate_trees
from unrectify.regions.unbounded.chart import Chart
from unrectify.regions.unbounded.partition import UnboundedPartition
from unrectify.support.errors import DataError, DomainError, first_line
from unrectify.support.files import PathLike, existing_file, expanded, filling, replacing
from unrectify.support.suffixes import PARTITION
from unrectify.support.torch_modes import in_plain_torch

FORMAT = "unrectify partition"
VERSION = 2
_TREE = ("planes", "spans", "leaves", "maps")
_SHARED, _PART = "shared.npz", "part-{:08d}.npz"
_INCOMPLETE = "These regions do not cover the domain: they are a part of a stream, or damaged."


def save_partition(partition: Partition, path: PathLike) -> None:
    """Write a ``partition`` to one ``.npz`` file at ``path``."""
    header, arrays = _shared_content(partition)
    with replacing(path, PARTITION) as scratch:
        _write(scratch, arrays | _own_arrays(partition))
        _add_header(scratch, header)


def write_stream(folder: PathLike, parts: Iterable[tuple[tuple[int, ...], Partition]]) -> int:
    """Write parts as they come. They appear in the folder only when all are done, in key order."""
    files: dict[tuple[int, ...], Path] = {}
    header: dict[str, Any] = {}
    regions = 0
    with filling(folder, last=_SHARED) as work:
        for key, part in parts:
            if not files:
                header, arrays = _shared_content(part)
                _write(work / _SHARED, arrays)
            files[key] = work / f"{len(files)}.npz"
            _write(files[key], _own_arrays(part))
            regions += len(part)
        named = [files[key].rename(work / _PART.format(i)) for i, key in enumerate(sorted(files))]
        _add_header(work / _SHARED, header | {"parts": list(map(_checksums, named))})
    return regions


def load_partition(path: PathLike) -> Partition:
    """Read what ``Partition.save`` wrote to ``path``."""
    file = existing_file(path, DataError)
    shared = _read_shared(file)
    regions = shared.partition(file)
    with _refusing_damage(file):
        if shared.version == 1 and not _covers(regions):
            return replace(regions, notes=(*regions.notes, _INCOMPLETE))
    return regions


def read_regions(folder: PathLike) -> Iterator[Partition]:
    """The parts that ``stream_regions`` wrote to ``folder``, each with some of the regions.

    A stream with a missing, extra, swapped or foreign part is refused at once.
    """
    place = expanded(folder)
    if not (place / _SHARED).is_file():
        raise DataError(
            f"{place} is no whole stream of regions: {place / _SHARED} does not exist. Name the "
            "folder that stream_regions wrote, or open a single file with load_partition."
        )
    shared = _read_shared(place / _SHARED)
    with _refusing_damage(place, "stream of regions"):
        files = _part_files(place, shared)
        if shared.version == 1:
            check_cover((shared.arrays(file, with_maps=False)[0] for file in files), shared.domain)
    return map(shared.partition, files)


def _shared_content(partition: Partition) -> tuple[dict[str, Any], dict[str, Any]]:
    if (kind := type(partition.domain).__name__) not in KINDS:
        raise DomainError(f"The file format has no {kind}. Use one of {', '.join(KINDS)}.")
    network, arrays = describe_network(partition.network)
    header = {"format": FORMAT, "version": VERSION, "domain": kind, "notes": partition.notes}
    return header | {"network": network}, _domain_arrays(partition) | arrays


def _domain_arrays(partition: Partition) -> dict[str, Any]:
    """A polytope's coordinates come from a solver, which might choose others on another machine."""
    if not isinstance(domain := partition.domain, Polytope):
        return {"domain": domain.definition()}
    rows = {"domain": np.column_stack([domain.A, domain.b])}
    if isinstance(partition, UnboundedPartition):
        return rows | {"scales": partition.chart.scales}
    return rows | {"box": [domain.low, domain.high]}


def _own_arrays(partition: Partition) -> dict[str, Any]:
    return {"tolerances": partition.tolerances} | {k: getattr(partition.tree, k) for k in _TREE}


def _write(path: Path, arrays: Mapping[str, Any]) -> None:
    with path.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def _add_header(path: Path, header: dict[str, Any]) -> None:
    """The header comes last, since it lists the checksums of the arrays before it."""
    text = json.dumps(header | {"checksums": _checksums(path)})
    with zipfile.ZipFile(path, "a") as file, file.open("header.npy", "w", force_zip64=True) as end:
        np.save(end, text, allow_pickle=False)


def _checksums(path: Path) -> dict[str, int]:
    """Each array's CRC-32, from the archive's index. Reading an array checks it against that."""
    with zipfile.ZipFile(path) as archive:
        sums = {entry.filename.removesuffix(".npy"): entry.CRC for entry in archive.infolist()}
    sums.pop("header", None)
    return sums


@contextmanager
def _refusing_damage(path: Path, what: str = "saved partition") -> Iterator[None]:
    try:
        yield
    except (DataError, MemoryError):
        raise
    except Exception as error:  # Damaged content can make any step fail in any way.
        cause = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
        gist = cause.partition(". ")[0]  # A library's own advice does not apply here.
        remedy = "Copy or write it again."
        raise DataError(f"{path} is damaged or is no {what}: {gist}.", remedy=remedy) from error


@dataclass(frozen=True)
class _Shared:
    """What all parts share. ``parts`` has the checksums of each, in a stream of version 2."""

    version: int
    network: Network
    domain: Domain
    notes: tuple[str, ...]
    parts: list[dict[str, int]] | None
    chart: Chart | None

    def arrays(self, file: Path, with_maps: bool = True) -> tuple[CutTree, np.ndarray]:
        dimension = len(self.chart.axes) + 1 if self.chart else self.domain.dimension
        outputs = self.network.output_size
        with _refusing_damage(file), np.load(file, allow_pickle=False) as arrays:
            fields = [np.ascontiguousarray(arrays[key]) for key in _TREE[: 3 + with_maps]]
            if not with_maps:
                fields.append(np.broadcast_to(0.0, (len(fields[2]), outputs, dimension + 1)))
            tree, tolerances = CutTree(*fields), arrays["tolerances"]
            check_arrays(tree, tolerances, dimension, outputs)
        return tree, tolerances

    def partition(self, file: Path) -> Partition:
        tree, tolerances = self.arrays(file)
        if self.version == 1:  # It has no checksums.
            with _refusing_damage(file):
                check_maps(tree, tolerances, self.network, self.domain)
        content = self.network, self.domain, tree, tolerances, self.notes
        return UnboundedPartition(*content, chart=self.chart) if self.chart else Partition(*content)


def _covers(regions: Partition) -> bool:
    """A single tree may be a part of a stream that was saved on its own. Several must be whole."""
    trees = list(separate_trees(regions.tree))
    try:
        check_cover(trees, regions.domain)
    except ValueError:
        if len(trees) > 1:
            raise
        return False
    return True


@in_plain_torch
def _read_shared(file: Path) -> _Shared:
    with _refusing_damage(file):
        found = _checksums(file)
        with np.load(file, allow_pickle=False) as arrays:
            header = json.loads(str(arrays["header"]))
            version, notes = header["version"], header["notes"]
            if header["format"] != FORMAT or type(version) is not int or version < 1:
                raise ValueError("its header names no version of this format")
            if version > VERSION:
                raise DataError(
                    f"{file} has format version {version}, and this unrectify reads up to "
                    f"{VERSION}. Upgrade it."
                )
            network, domain, chart = _network_and_domain(header, arrays)
        if not (isinstance(notes, list) and all(isinstance(note, str) for note in notes)):
            raise ValueError("its notes are not text")
        for name, checksum in header["checksums"].items() if version > 1 else ():
            if found[name] != checksum:
                raise ValueError(f"its array {name!r} is not the one that was saved")
    return _Shared(version, network, domain, tuple(notes), header.get("parts"), chart)


def _network_and_domain(
    header: dict[str, Any], arrays: Any
) -> tuple[Network, Domain, Chart | None]:
    network = restore_network(header["network"], arrays)
    if not is_piecewise_linear(network):
        raise ValueError("its network is not piecewise linear")
    kind, vectors = KINDS[header["domain"]], arrays["domain"]
    if not issubclass(kind, Polytope):
        check_domain(network, domain := kind(*vectors))
        return network, domain, None
    rows, limits = vectors[:, :-1], vectors[:, -1]
    polytope = Everywhere(rows.shape[1]) if kind is Everywhere else Polytope(rows, limits)
    check_domain(network, polytope, may_be_unbounded=True)
    if "box" in arrays:
        check_domain(network, box := Box(*arrays["box"]))
        return network, polytope.within(*np.reshape([box.low, box.high], (2, rows.shape[1]))), None
    scales = arrays["scales"].astype(np.float64)
    if scales.shape != (network.input_size,) or not 0 <= scales.min() <= scales.max() < np.inf:
        raise ValueError("it needs one finite scale for each input, and none below zero")
    return network, polytope, Chart(network, polytope, scales)


def _part_files(folder: Path, shared: _Shared) -> list[Path]:
    found = {file.name for file in folder.glob("part-*.npz")}
    if shared.version > 1 and not shared.parts:
        raise ValueError(f"{_SHARED} lists no parts")
    names = [_PART.format(number) for number in range(len(shared.parts or found) or 1)]
    if missing := [name for name in names if name not in found]:
        more = f" and {len(missing) - 1:,} more are" if missing[1:] else " is"
        raise ValueError(f"{missing[0]}{more} missing")
    if extra := found - set(names):
        raise ValueError(f"{min(extra)} is not one of its {len(names):,} parts")
    for name, checksums in zip(names, shared.parts or ()):
        with _refusing_damage(folder / name, "part of a stream"):
            if _checksums(folder / name) != checksums:
                raise ValueError("it is not the part that was written under this name")
    return [folder / name for name in names]
