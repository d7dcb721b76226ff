"""Sorting and the largest few values, as layers of maxima and minima of pairs."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from unrectify.formats.onnx_import.arithmetic import reduce_axes
from unrectify.formats.onnx_import.registry import Constant, Site, lowers
from unrectify.graph.draft import Draft, Value


@lowers("TopK")
def top_k(
    site: Site,
    x: Value,
    count: Constant | None = None,
    *,
    axis: int = -1,
    k: int = 0,
    largest: int = 1,
    sorted: Literal[1] = 1,  # Without it, the order of the values is not defined.
) -> Value:
    """Only the values. The indices jump, and are refused if they are used."""
    axis, k = range(x.ndim)[axis], k if count is None else count.item()
    if not 1 <= k <= x.shape[axis]:
        raise ValueError(f"it asks for {k} values of an axis of {x.shape[axis]}")
    if k == 1:
        return reduce_axes(site, "Max" if largest else "Min", x, [axis])
    places = np.moveaxis(x.positions(), axis, -1)
    for partners, is_needed in _needed_layers(x.shape[axis], k):
        x, places = _compared(site.draft, x, places, partners, is_needed, 1 if largest else -1)
    return site.draft.gather(x, np.moveaxis(places[..., :k], -1, axis))


def _merge_exchange(length: int) -> Iterator[np.ndarray]:
    """The layers of Batcher's sorting network. Each gives every wire's partner, or the wire."""
    wires, powers = np.arange(length), [1 << n for n in range((length - 1).bit_length())][::-1]
    for number, bit in enumerate(powers):
        for gap, residue in [(bit, 0), *((larger - bit, bit) for larger in powers[:number])]:
            first = wires[(wires & bit == residue) & (wires + gap < length)]
            partners = wires.copy()
            partners[first], partners[first + gap] = first + gap, first
            yield partners


def _needed_layers(length: int, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """The layers that the first ``count`` wires depend on, each with the wires needed after it."""
    wires, layers = np.arange(length), []
    is_needed = wires < count
    for partners in reversed([*_merge_exchange(length)]):
        if (partners != wires)[is_needed].any():
            layers.append((partners, is_needed))
            is_needed = is_needed | is_needed[partners]
    return layers[::-1]


def _compared(
    draft: Draft,
    x: Value,
    places: np.ndarray,
    partners: np.ndarray,
    is_needed: np.ndarray,
    sign: int,
) -> tuple[Value, np.ndarray]:
    """One layer, in which the earlier wire of each pair takes the winner.

    The last axis of ``places`` has each wire's flat position in ``x``. That is also returned for
    the result.
    """
    wins, pairs = np.arange(len(partners)) <= partners, np.stack([places, places[..., partners]])
    sides = np.flatnonzero(is_needed & wins), np.flatnonzero(is_needed & ~wins)
    parts = [draft.maximum(x, pairs[..., w], s) for w, s in zip(sides, (sign, -sign)) if len(w)]
    result, places = draft.concat(parts), np.full_like(places, -1)
    places[..., np.concatenate(sides)] = result.positions()
    return result, places
