"""Which value of the graph each tensor holds, followed by its memory.

So no view needs a rule, and a write in place reaches every other view of the same memory.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unrectify.graph.draft import Draft, Value
from unrectify.training.tape import storage_of


@dataclass
class _Contents:
    """``places`` has, for each element of a storage, a flat position in ``value``.

    Where that is -1, the element holds the constant ``fill``.
    """

    value: Value
    places: np.ndarray
    fill: np.ndarray | None
    reads: dict[Any, Value] = field(default_factory=dict)


def _seen_through(tensor: Tensor, elements: np.ndarray) -> np.ndarray:
    """The view that ``tensor`` is of its storage, on an array with an entry for each element."""
    strides = [stride * elements.itemsize for stride in tensor.stride()]
    start = elements[tensor.storage_offset() :]
    return np.lib.stride_tricks.as_strided(start, tuple(tensor.shape), strides)


def _length(tensor: Tensor) -> int:
    return tensor.untyped_storage().nbytes() // tensor.element_size()


class Memory:
    """It holds the tensors that depend on the input. Those without a rule have ``obstacles``."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self._contents: dict[int, _Contents] = {}
        self._obstacles: dict[int, tuple[str, ...]] = {}
        self._tensors: list[Tensor] = []  # A storage's key is unique only while it lives.

    def holds(self, tensor: Tensor) -> bool:
        return storage_of(tensor) in self._contents or storage_of(tensor) in self._obstacles

    def obstacles(self, tensors: list[Tensor]) -> tuple[str, ...]:
        found = (name for t in tensors for name in self._obstacles.get(storage_of(t), ()))
        return tuple(dict.fromkeys(found))

    def block(self, tensor: Tensor, obstacles: tuple[str, ...]) -> None:
        self._obstacles[storage_of(tensor)] = obstacles
        self._tensors.append(tensor)

    def read(self, tensor: Tensor) -> Value:
        contents = self._contents[storage_of(tensor)]
        view = tensor.shape, tensor.stride(), tensor.storage_offset()
        if view not in contents.reads:
            fill = 0.0 if contents.fill is None else _seen_through(tensor, contents.fill)
            places = _seen_through(tensor, contents.places)
            contents.reads[view] = self.draft.gather(contents.value, places, fill)
        return contents.reads[view]

    def is_whole(self, tensor: Tensor) -> bool:
        return tensor.numel() >= _length(tensor)

    def write(self, tensor: Tensor, value: Value) -> None:
        """Where the tensor is part of its storage, the other elements keep what they held."""
        earlier, positions = self._contents.get(storage_of(tensor)), value.positions()
        places, fill = np.full(_length(tensor), -1), None
        if earlier and not self.is_whole(tensor):
            places, fill = earlier.places.copy(), earlier.fill
            positions = positions + earlier.value.size
            value = self.draft.concat([*map(self.draft.flatten, (earlier.value, value))])
        elif not self.is_whole(tensor):
            elements = tensor.detach().as_strided((len(places),), (1,), 0)
            fill = elements.to("cpu", torch.float64, copy=True).numpy()
        _seen_through(tensor, places)[...] = positions.reshape(tensor.shape)
        self._contents[storage_of(tensor)] = _Contents(value, places, fill)
        self._tensors.append(tensor)
