"""The samples that a picture of a domain marks."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from unrectify.domains.domain import Domain
from unrectify.graph.arrays import LazyRows, finite_rows, squeezed
from unrectify.graph.data_sets import DataSet, data_set
from unrectify.graph.network import Network
from unrectify.graph.ops import Shape
from unrectify.support.errors import DataError
from unrectify.support.sizes import batch_length
from unrectify.views.wording import shortened, show

_CONSIDERED = 2000  # Of a data set, besides the samples that span the domain.
_MOST_NAMED = 4
_ON_IT, _NEAR = 1e-5, 0.25  # Distances from the domain, as shares of its half-width.
_MOST_GROUPS = 20  # Labels that are not classes, and take more values, give no colours.
_LEAST_SIDE, _THUMBNAIL_SIDE = 8, 128


@dataclass(frozen=True, eq=False)
class Marks:
    """For each marked sample: its number, its ``coordinates``, and whether it ``lies_on`` the
    domain or is only projected onto it.

    ``classes`` are the true ones, and ``class_names`` has the words for those that occur. Where the
    labels are not the network's classes, ``are_classes`` is unset and they are numbered in sorted
    order. ``captions`` has words for the marks that span the domain, by their place in these
    arrays, and ``thumbnails`` their RGB bytes if they are images.
    """

    numbers: np.ndarray
    coordinates: np.ndarray
    lies_on: np.ndarray
    classes: np.ndarray | None
    class_names: dict[int, str]
    are_classes: bool
    captions: dict[int, str]
    thumbnails: dict[int, np.ndarray]

    def __len__(self) -> int:
        return len(self.numbers)


def marks_of(
    net: Network,
    domain: Domain,
    samples: Any,
    labels: Any = None,
    spanning: Sequence[int] = (),
    *,
    every: bool = False,
    layout: Shape = (),
) -> Marks:
    """Mark the ``spanning`` samples, and others that lie on or near the domain.

    With ``every``, all are marked that project into it. If none is said to span it, those that lie
    on it are taken to, provided that they are few and that it is thinner than the input space.
    ``layout`` is the shape that a sample had, if the samples were flattened.
    """
    data = data_set(net, samples, labels)
    rows, most = data.rows, min(_CONSIDERED, batch_length(net.input_size))
    considered = np.arange(len(rows)) if every else spread_numbers(len(rows), most)
    numbers = np.union1d(considered, np.array(spanning, int))
    coordinates, distances = _placed(domain, rows, numbers)
    is_inside = (np.abs(domain.to_unit(coordinates)) <= 1 + _ON_IT).all(1)
    is_marked = is_inside & (every | (distances <= _NEAR))
    numbers, coordinates = numbers[is_marked], coordinates[is_marked]
    lies_on = distances[is_marked] <= _ON_IT
    named = np.flatnonzero(np.isin(numbers, spanning))
    if not len(spanning) and domain.dimension < net.input_size and lies_on.sum() <= _MOST_NAMED:
        named = np.flatnonzero(lies_on)
    classes, names, are_classes = _true_classes(data, numbers)
    captions = {place: f"sample {numbers[place]}" for place in named.tolist()}
    for place in captions:
        if classes is not None:
            captions[place] += f"\n{'class' if are_classes else 'label'} {names[classes[place]]}"
        elif data.targets is not None and net.output_size == 1:
            captions[place] += f"\ntarget {data.targets[numbers[place], 0]:.4g}"
    shape = image_shape(net, samples, layout, domain.layout)
    images = thumbnails_of(finite_rows(rows[numbers[named]]), shape) if shape and captions else []
    thumbnails = dict(zip(captions, images))
    return Marks(numbers, coordinates, lies_on, classes, names, are_classes, captions, thumbnails)


def spread_numbers(count: int, most: int) -> np.ndarray:
    """At most so many of ``count`` samples: the first few, and others evenly spread.

    The first alone would not do, since a data set may be sorted by class.
    """
    first = min(count, most // 10)
    rest = np.linspace(first, count - 1, min(count, most) - first).round().astype(int)
    return np.concatenate([np.arange(first), rest])


def as_marks(net: Network, domain: Domain, samples: Any, labels: Any) -> Marks | None:
    """What a plot was given to mark: nothing, ready ``Marks``, or samples with any labels."""
    if samples is None or isinstance(samples, Marks):
        return samples
    return marks_of(net, domain, samples, labels, every=True) if all(np.shape(samples)) else None


def _placed(domain: Domain, rows: Any, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The samples' coordinates, and their distances from there in half-widths of the domain."""
    radius, length = np.linalg.norm(domain.unit_forms()[:-1], axis=1).max(), rows.shape[1]
    coordinates, distances = [], []
    for part in np.array_split(numbers, math.ceil(len(numbers) / batch_length(length))):
        points = np.asarray(rows[part], np.float64)
        is_finite = np.isfinite(points).all(1, keepdims=True)
        places = np.where(is_finite, domain.coordinates(np.where(is_finite, points, 0)), np.nan)
        coordinates.append(places)
        distances.append(np.linalg.norm(points - domain.points(places), axis=1) / radius)
    return np.concatenate(coordinates), np.concatenate(distances)


def _true_classes(
    data: DataSet, numbers: np.ndarray
) -> tuple[np.ndarray | None, dict[int, str], bool]:
    if (tags := data.labels) is None:
        return None, {}, False
    with suppress(DataError):  # Labels that are not the classes still tell samples apart.
        if decision := data.network.decision:
            classes = decision.match(tags)[0][numbers]
            names = {k: shortened(decision.name_of(k)) for k in np.unique(classes).tolist()}
            if decision.names is None and tags.dtype.kind == "U":  # The labels say more.
                words = dict(zip(classes.tolist(), tags[numbers].tolist()))
                names |= {k: shortened(f"{k} ({w})") for k, w in words.items() if w != str(k)}
            return classes, names, True
    values, groups = np.unique(tags, return_inverse=True)
    if len(values) > _MOST_GROUPS:
        return None, {}, False
    names = {k: shortened(show(values[k])) for k in np.unique(groups[numbers]).tolist()}
    return groups[numbers], names, False


def image_shape(net: Network, samples: Any, *layouts: Shape) -> Shape | None:
    """A sample's shape as the network, the data or a layout has it, if that is an image's."""
    given = np.shape(samples.raw if isinstance(samples, LazyRows) else samples)
    for shape in map(squeezed, (net.input_shape, given[1:], given, *layouts)):
        is_colour = len(shape) == 3 and (shape[0] in (3, 4) or shape[-1] in (3, 4))
        is_image = (is_colour or len(shape) == 2) and sorted(shape)[-2] >= _LEAST_SIDE
        if is_image and math.prod(shape) == net.input_size:
            return shape
    return None


def thumbnails_of(rows: np.ndarray, shape: Shape) -> list[np.ndarray]:
    """Whatever the normalisation, the least value of them all is black and the largest white."""
    images = rows.reshape(-1, *shape)
    if len(shape) == 2:
        images = images[..., None].repeat(3, -1)
    elif shape[-1] not in (3, 4):
        images = np.moveaxis(images, 1, -1)
    block = math.ceil(max(images.shape[1:3]) / _THUMBNAIL_SIDE)
    for axis in (1, 2):
        starts = np.arange(0, images.shape[axis], block)
        counts = np.diff(starts, append=images.shape[axis]).reshape(-1, *[1] * (3 - axis))
        images = np.add.reduceat(images[..., :3], starts, axis) / counts
    shares = (images - images.min()) / (np.ptp(images) or 1)
    return list((255 * shares).round().astype(np.uint8))
