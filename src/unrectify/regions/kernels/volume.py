"""The volume of a cell, as a sum of pyramids.

A face's volume is the sum of the pyramids from its first vertex over its facets that do not hold
that vertex. Faces are shared between pyramids, so each is found, and measured, once.
"""

from typing import NamedTuple

import numpy as np

from unrectify.numerics.compiling import inlined, kernel
from unrectify.regions.kernels import lanes
from unrectify.regions.kernels.buffers import BufferFullError, StoppedError
from unrectify.regions.kernels.lanes import LANES, copy_scaled, load, lowest_bit, multiply_add
from unrectify.regions.kernels.polytope import Vertices

_FIRST, _SIZE, _RANK, _LINKS, _SLOT = range(5)


class Faces(NamedTuple):
    """The faces of one cell, larger ones first."""

    table: np.ndarray  # Each face's first member, size, dimension, first link and slot.
    members: np.ndarray  # Their vertices.
    links: np.ndarray  # The facets that each one's pyramids stand on.
    closures: np.ndarray  # The mask words that all its vertices share, which identify it.
    slots: np.ndarray  # A hash table of faces by closure, -1 where empty.
    volumes: np.ndarray
    bases: np.ndarray  # An orthonormal basis of each one's directions.
    tally: np.ndarray

    @classmethod
    def empty(cls, cells: Vertices, count: int) -> "Faces":
        return cls(
            np.empty((count, 5), np.int64),
            np.empty(32 * count, np.int64),
            np.empty(8 * count, np.int64),
            np.empty(count * cells.words, np.int64),
            np.full(1 << (2 * count).bit_length(), -1, np.int32),
            np.empty(count),
            np.empty((count + 1) * cells.dimension * cells.stride),
            np.empty(64 * cells.words, np.int64),
        )


@inlined
def tally_facets(
    cells: Vertices, members: np.ndarray, first: int, size: int, tally: np.ndarray
) -> None:
    """Count how many of a face's vertices have each mask bit."""
    for bit in range(len(tally)):
        tally[bit] = 0
    for i in range(first, first + size):
        for word in range(cells.words):
            bits = cells.masks[members[i] * cells.words + word]
            while bits:
                tally[64 * word + lowest_bit(bits)] += 1
                bits &= bits - 1


@inlined
def _closure(cells: Vertices, members: np.ndarray, first: int, size: int, word: int) -> int:
    bits = -1
    for i in range(first, first + size):
        bits &= cells.masks[members[i] * cells.words + word]
    return bits


@inlined
def is_facet(
    cells: Vertices,
    members: np.ndarray,
    first: int,
    size: int,
    tally: np.ndarray,
    bit: int,
    to: int,
) -> bool:
    """List a face's vertices that have a bit at ``to``, and say whether they make a facet of it.

    They do if no other bit holds for a larger proper subset. Of equal bits, the lowest counts.
    """
    if to + size >= len(members):
        raise BufferFullError("faces")
    end = to
    for i in range(first, first + size):
        members[end] = members[i]
        end += (cells.masks[members[i] * cells.words + (bit >> 6)] >> (bit & 63)) & 1
    for word in range(cells.words):
        bits = _closure(cells, members, to, end - to, word)
        while bits:
            other = 64 * word + lowest_bit(bits)
            if tally[other] < size and (tally[other] > tally[bit] or other < bit):
                return False
            bits &= bits - 1
    return tally[bit] < size


@inlined
def _find_or_add(
    cells: Vertices, faces: Faces, count: int, first: int, size: int, rank: int
) -> int:
    """The number of the face with these members. It is ``count`` if the face is new."""
    if count + 1 >= len(faces.table):
        raise BufferFullError("faces")
    key = 0
    for word in range(cells.words):
        bits = _closure(cells, faces.members, first, size, word)
        faces.closures[count * cells.words + word] = bits
        key = (key ^ bits) * 0x2545F4914F6CDD1D  # A multiplicative hash: its high bits mix best.
    slot = (key >> 36) & (len(faces.slots) - 1)
    while faces.slots[slot] >= 0:
        other, differs = faces.slots[slot], 0
        for word in range(cells.words):
            ours = faces.closures[count * cells.words + word]
            differs |= ours ^ faces.closures[other * cells.words + word]
        if not differs and faces.table[other, _RANK] == rank:
            return other
        slot = (slot + 1) & (len(faces.slots) - 1)
    faces.slots[slot] = count
    entry = faces.table[count]
    entry[_FIRST], entry[_SIZE], entry[_RANK], entry[_SLOT] = first, size, rank, slot
    return count


@inlined
def _find_faces(cells: Vertices, start: int, size: int, faces: Faces) -> int:
    if size >= len(faces.members):
        raise BufferFullError("faces")
    for i in range(size):
        faces.members[i] = start + i
    _find_or_add(cells, faces, 0, 0, size, cells.dimension)
    face, count, free, links = 0, 1, size, 0
    while face < count:
        if cells.stop[0]:
            raise StoppedError
        entry = faces.table[face]
        first, size, rank, entry[_LINKS] = entry[_FIRST], entry[_SIZE], entry[_RANK], links
        face += 1
        if size <= rank + 1 or rank == 0:  # A simplex is measured directly.
            continue
        tally_facets(cells, faces.members, first, size, faces.tally)
        for word in range(cells.words):
            bits = 0
            for i in range(first, first + size):
                bits |= cells.masks[faces.members[i] * cells.words + word]
            bits &= ~cells.masks[faces.members[first] * cells.words + word]
            for _ in range(lanes.bit_count(bits)):
                bit = 64 * word + lowest_bit(bits)
                bits &= bits - 1
                if faces.tally[bit] >= rank and is_facet(
                    cells, faces.members, first, size, faces.tally, bit, free
                ):
                    if links >= len(faces.links):
                        raise BufferFullError("faces")
                    facet = _find_or_add(cells, faces, count, free, faces.tally[bit], rank - 1)
                    faces.links[links], links = facet, links + 1
                    if facet == count:
                        count, free = count + 1, free + faces.tally[bit]
    faces.table[count, _LINKS] = links
    return count


@inlined
def _height(
    cells: Vertices, bases: np.ndarray, basis: int, rank: int, foot: int, apex: int, to: int
) -> float:
    """How far an apex is from the flat through ``foot``. The perpendicular is left at ``to``."""
    stride = cells.stride
    lanes.subtract(cells.points, apex * stride, foot * stride, bases, to, stride)
    for direction in range(basis, basis + rank * stride, stride):
        along = lanes.splat(-_dot(bases, direction, to, stride))
        for lane in range(0, stride, LANES):
            rest = multiply_add(along, load(bases, direction + lane), load(bases, to + lane))
            lanes.store(bases, to + lane, rest)
    return np.sqrt(_dot(bases, to, to, stride))


@inlined
def _dot(numbers: np.ndarray, a: int, b: int, stride: int) -> float:
    terms = lanes.splat(0.0)
    for lane in range(0, stride, LANES):
        terms = multiply_add(load(numbers, a + lane), load(numbers, b + lane), terms)
    return lanes.total(terms)


@inlined
def _measure(cells: Vertices, faces: Faces, face: int, spare: int) -> float:
    """A face's volume and basis, given those of its facets."""
    stride, bases, entry = cells.stride, faces.bases, faces.table[face]
    block, rank, apex = cells.dimension * stride, entry[_RANK], faces.members[entry[_FIRST]]
    basis = face * block
    if entry[_SIZE] == rank + 1 or rank == 0:
        volume = 1.0
        for k in range(rank):
            corner, to = faces.members[entry[_FIRST] + k + 1], basis + k * stride
            height = _height(cells, bases, basis, k, apex, corner, to)
            copy_scaled(bases, to, 1 / height if height else 0.0, bases, to, stride)
            volume *= height / (k + 1)
        return volume
    volume, largest, best = 0.0, 0.0, -1
    for link in range(entry[_LINKS], faces.table[face + 1, _LINKS]):
        facet = faces.links[link]
        if faces.volumes[facet] > 0:
            foot = faces.members[faces.table[facet, _FIRST]]
            height = _height(cells, bases, facet * block, rank - 1, foot, apex, spare * block)
            pyramid = height * faces.volumes[facet] / rank
            volume += pyramid
            if pyramid > largest:  # The largest pyramid gives the most accurate basis.
                largest, best = pyramid, facet
                last = basis + (rank - 1) * stride
                copy_scaled(bases, spare * block, 1 / height, bases, last, stride)
    if best >= 0:
        copy_scaled(bases, best * block, 1.0, bases, basis, (rank - 1) * stride)
    return volume


@kernel
def measure_cells(cells: Vertices, starts: np.ndarray, faces: Faces, volumes: np.ndarray) -> None:
    for cell in range(len(volumes)):
        size = starts[cell + 1] - starts[cell]
        volumes[cell] = 0.0
        if size > cells.dimension:
            count = _find_faces(cells, starts[cell], size, faces)
            for face in range(count - 1, -1, -1):
                faces.volumes[face] = _measure(cells, faces, face, count)
                faces.slots[faces.table[face, _SLOT]] = -1
            volumes[cell] = faces.volumes[0]
