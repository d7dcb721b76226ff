"""How a module computes its weights from its parameters, as calls that can be made again."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree


@dataclass(frozen=True)
class Slot:
    """Stands for a tensor that does not depend on the input."""

    number: int


class _Call(NamedTuple):
    function: Any
    arguments: tuple[Any, ...]
    options: dict[str, Any]
    results: list[Slot]
    has_gradient: bool


def tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, Tensor)]


def storage_of(tensor: Tensor) -> int:
    """A key that a tensor shares with all its views, for as long as one of them lives."""
    return tensor.untyped_storage()._cdata


def own_tensors(layer: nn.Module) -> Iterator[tuple[str, Tensor]]:
    """The layer's parameters, buffers and plain tensor attributes, without its children's."""
    for table in (layer._parameters, layer._buffers, vars(layer)):
        yield from ((name, value) for name, value in table.items() if isinstance(value, Tensor))


class Tape:
    """Sources are read afresh at each replay, so the tape follows training and ``load_state_dict``.

    A value is *pinned* where the trace itself depends on it, as on an index or on ``item()``.
    """

    def __init__(self) -> None:
        self.sources: dict[Slot, Callable[[], Tensor]] = {}
        self.calls: list[_Call] = []
        self.pins: dict[Slot, Tensor] = {}

    def keep_only(self, wanted: set[Slot]) -> None:
        needed, kept = wanted | set(self.pins), []
        for call in reversed(self.calls):
            # A write may reach a needed tensor through any view of it.
            if call.function._schema.is_mutable or needed.intersection(call.results):
                leaves = pytree.tree_leaves((call.arguments, call.options))
                needed.update(leaf for leaf in leaves if isinstance(leaf, Slot))
                kept.append(call)
        self.calls = kept[::-1]
        self.sources = {slot: read for slot, read in self.sources.items() if slot in needed}

    def replay(self) -> dict[Slot, Tensor] | None:
        """Each slot's present value, or None if a pinned one has changed."""
        values = {slot: read() for slot, read in self.sources.items()}

        def filled(value: Any) -> Any:
            if isinstance(value, list | tuple):
                return [filled(item) for item in value]
            return values[value] if isinstance(value, Slot) else value

        for call in self.calls:
            options = {name: filled(value) for name, value in call.options.items()}
            with torch.set_grad_enabled(call.has_gradient and torch.is_grad_enabled()):
                results = call.function(*filled(call.arguments), **options)
            values.update(zip(call.results, tensors_in(results)))
        is_current = all(values[slot].equal(value) for slot, value in self.pins.items())
        return values if is_current else None


class TapeWriter:
    """Writes a tape while the module runs. It keeps each tensor alive, so that ids stay unique."""

    def __init__(self, module: nn.Module) -> None:
        self.tape = Tape()
        self._slots: dict[int, Slot] = {}
        self._tensors: list[Tensor] = []
        self._made: set[int] = set()  # The storages that recorded calls have allocated.
        self._live: set[int] = set()  # Those whose values depend on a source.
        self._owners: dict[int, tuple[Slot, str]] = {}
        for prefix, layer in module.named_modules():
            for name, tensor in own_tensors(layer):
                if id(tensor) not in self._slots:
                    read = functools.partial(getattr, layer, name)
                    self._add_source(tensor, read, f"{prefix}.{name}".lstrip("."))

    def _add(self, tensor: Tensor) -> Slot:
        self._slots[id(tensor)] = slot = Slot(len(self._tensors))
        self._tensors.append(tensor)
        return slot

    def _add_source(self, tensor: Tensor, read: Callable[[], Tensor], name: str) -> None:
        slot = self._add(tensor)
        self.tape.sources[slot] = read
        self._live.add(storage_of(tensor))
        self._owners.setdefault(storage_of(tensor), (slot, name))

    def slot(self, tensor: Tensor) -> Slot:
        """A tensor that was not seen before, such as a global one, becomes a source."""
        if id(tensor) not in self._slots:
            self._add_source(tensor, lambda: tensor, "a tensor outside it")
        return self._slots[id(tensor)]

    def record(self, function: Any, arguments: Any, options: Any, results: Any) -> None:
        given, made = tensors_in((arguments, options)), tensors_in(results)
        arguments, options = pytree.tree_map_only(Tensor, self.slot, (arguments, options))
        slots = [self._add(tensor) for tensor in made]
        self.tape.calls.append(_Call(function, arguments, options, slots, torch.is_grad_enabled()))
        storages = set(map(storage_of, made))
        self._made |= storages - self._owners.keys()
        if any(map(self.is_live, given)):
            self._live |= storages

    def record_literal(self, tensor: Tensor) -> None:
        """A tensor that is the same at each call. A replay copies it, since it may be written."""
        clone = torch.ops.aten.clone.default
        self.tape.calls.append(_Call(clone, (tensor.clone(),), {}, [self._add(tensor)], False))
        self._made.add(storage_of(tensor))

    def pin(self, tensor: Tensor) -> None:
        slot = self.slot(tensor)
        if self.is_live(tensor):
            self.tape.pins[slot] = tensor.detach().clone()

    def is_live(self, tensor: Tensor) -> bool:
        return storage_of(tensor) in self._live

    def outlasting_name(self, tensor: Tensor) -> str | None:
        """What to call a tensor whose memory was there before the module ran."""
        if storage_of(tensor) in self._made:
            return None
        self.slot(tensor)
        return self._owners[storage_of(tensor)][1]

    def source_behind(self, tensor: Tensor) -> Callable[[], Tensor] | None:
        """Reads the parameter that a tensor is, but for a transpose or a reshape."""
        if storage_of(tensor) not in self._owners:
            return None
        read = self.tape.sources[self._owners[storage_of(tensor)][0]]
        return (
            read if isinstance(read(), nn.Parameter) and read().numel() <= tensor.numel() else None
        )
