"""One run of a module, in which each call of torch's either joins the graph or goes on the tape."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from unrectify.graph.draft import Draft, Value
from unrectify.support.errors import ModelError
from unrectify.training.lowering import RULES
from unrectify.training.lowering.site import Maker, Site, UnsupportedError
from unrectify.training.memory import Memory
from unrectify.training.tape import TapeWriter, storage_of, tensors_in

# These take only a shape and a type from their first tensor.
_LIKE = {f"{fill}_like" for fill in ("empty", "zeros", "ones", "full")}
_LIKE |= {f"new_{fill}" for fill in ("empty", "zeros", "ones", "full")}
_OVERWRITING = {"copy", "fill", "zero"}


class Recorder(TorchDispatchMode):
    """``makers`` has, by name, the nodes whose constants come from the tape."""

    def __init__(self, module: nn.Module, draft: Draft) -> None:
        super().__init__()
        self.module, self.draft = module, draft
        self.memory, self.writer = Memory(draft), TapeWriter(module)
        self.makers: dict[str, Maker] = {}
        self._layers: list[tuple[str, nn.Module]] = [("", module)]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise the first trace would import torch's compiler, which takes seconds."""
        return False

    @contextmanager
    def running(self) -> Iterator[None]:
        with ExitStack() as stack:
            for name, layer in self.module.named_modules():
                if name and not isinstance(layer, torch.jit.ScriptModule):

                    def enter(layer: nn.Module, _: Any, name: str = name) -> None:
                        self._layers.append((name, layer))

                    stack.enter_context(layer.register_forward_pre_hook(enter, prepend=True))
                    stack.enter_context(layer.register_forward_hook(self._leave))
            # Attention is spelled out in products and a softmax only by this backend.
            with sdpa_kernel(SDPBackend.MATH), _Escapes(self), self:
                yield

    def _leave(self, *_: Any) -> None:
        self._layers.pop()

    @property
    def place(self) -> str:
        name, layer = self._layers[-1]
        return f"{name!r} ({type(layer).__name__})" if name else type(layer).__name__

    def leaves_torch(self, tensors: list[Tensor]) -> None:
        """The module has read these values as Python numbers, and may do anything with them."""
        if any(map(self.memory.holds, tensors)):
            raise ModelError(
                f"{self.place} reads a value that depends on the input as a Python number, so one "
                "trace does not hold for all inputs.",
                remedy="Remove the item(), numpy() or `if` on it, or limit that to training.",
            )
        for tensor in tensors:
            self.writer.pin(tensor)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        named = {argument.name: argument.default_value for argument in func._schema.arguments}
        named |= dict(zip(named, args)) | kwargs
        given, written = tensors_in((args, kwargs)), _written(func, named)
        self._check_leaves_no_mark(func, named, written)
        results = func(*args, **kwargs)
        made = tensors_in(results)
        if "empty" in name.split("_"):  # Until it is filled, its memory could hold a NaN.
            results.zero_()
        if name in _LIKE or name == "lift_fresh":
            self.writer.record_literal(results)
        elif not made and not written:
            self.leaves_torch(given)
        elif not any(map(self.memory.holds, given)):
            self.writer.record(func, args, kwargs, results)
        elif written or not set(map(storage_of, made)) <= set(map(storage_of, given)):
            self._lower(func, args, kwargs, made)
        return results

    def _check_leaves_no_mark(
        self, func: Any, named: dict[str, Any], written: list[Tensor]
    ) -> None:
        name, is_training = func.overloadpacket.__name__, named.get("training", named.get("train"))
        is_random = torch.Tag.nondeterministic_seeded in func.tags
        if is_random and is_training is not False:
            raise ModelError(
                f"{self.place} draws random numbers in evaluation mode, with {name}.",
                remedy="Draw them only in training, as F.dropout(x, training=self.training) does.",
            )
        if is_training and named.get("running_mean") is not None:
            written = [named["running_mean"]]
        for tensor in written:
            if not self.memory.holds(tensor) and (what := self.writer.outlasting_name(tensor)):
                raise ModelError(
                    f"{self.place} changes {what} in evaluation mode, so it is no fixed function.",
                    remedy="Change it only if self.training is set.",
                )

    def _lower(self, func: Any, args: Any, kwargs: Any, made: list[Tensor]) -> None:
        name, memory = func.overloadpacket.__name__.rstrip("_"), self.memory
        kwargs = {key: value for key, value in kwargs.items() if key != "out"}
        args = args[1:] if name in _OVERWRITING else args
        obstacles, (first, *others) = memory.obstacles(tensors_in((args, kwargs))), made
        if name not in RULES or not first.is_floating_point():
            obstacles = (*obstacles, f"{name} in {self.place}")
        elif self.writer.is_live(first) and not memory.is_whole(first):
            obstacles = (*obstacles, f"a write into part of a weight in {self.place}")
        if not obstacles:
            args, kwargs = pytree.tree_map_only(Tensor, self._operand, (args, kwargs))
            site = Site(self.draft, self.writer, self.makers, *self._layers[-1], func, first)
            try:
                memory.write(first, RULES[name](site, *args, **kwargs))
            except UnsupportedError as error:
                obstacles = (f"{error} in {self.place}",)
        if obstacles:
            memory.block(first, obstacles)
        for other in others:
            memory.block(other, obstacles or (f"the second result of {name} in {self.place}",))

    def _operand(self, tensor: Tensor) -> Value | Tensor:
        return self.memory.read(tensor) if self.memory.holds(tensor) else tensor


def _written(func: Any, named: dict[str, Any]) -> list[Tensor]:
    """The tensors whose values a call changes."""
    if torch.Tag.inplace_view in func.tags:
        return []
    marked = (a.name for a in func._schema.arguments if a.alias_info and a.alias_info.is_write)
    return tensors_in([named.get(name) for name in marked])


class _Escapes(TorchFunctionMode):
    """Watches the ways out of torch that its dispatcher does not see."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (Tensor.numpy, Tensor.tolist, Tensor.__array__):
            self.recorder.leaves_torch([args[0]])
        if func == Tensor.data.__set__:  # type: ignore[attr-defined]
            raise ModelError(
                f"{self.recorder.place} assigns to a tensor's data in evaluation mode, which a "
                "trace cannot follow.",
                remedy="Assign only if self.training is set, or compute with a new tensor.",
            )
        return func(*args, **(kwargs or {}))
