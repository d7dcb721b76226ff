"""From an example input to the arguments of a module's call, and the names that their keys give."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from unrectify.graph.network import Port
from unrectify.support.errors import ModelError

# Beyond this, the values are an image's or a signal's, and names would only repeat their places.
_MOST_NAMES = 4096

# The dict keys, field names and list positions that lead to a tensor.
Path = tuple[str | int, ...]


class Arguments(NamedTuple):
    """Tensors in any nesting, and settings such as None or a number, which stay as they are."""

    positional: tuple[Any, ...]
    keywords: dict[str, Any]


def tensors_in(tree: Any) -> list[Tensor]:
    return [x for x in pytree.tree_leaves(tree) if isinstance(x, Tensor)]


def is_mask(x: Tensor) -> bool:
    """Such an argument cannot vary continuously, so it is no input of the network."""
    return x.dtype == torch.bool or bool(x.isinf().any())


def mapped(function: Callable[[Tensor], Tensor], arguments: Arguments) -> Arguments:
    return pytree.tree_map_only(Tensor, function, arguments)


def as_arguments(module: torch.nn.Module, example: Any) -> Arguments:
    """The example as copies on the CPU, in the module's float type."""
    weights = (*module.parameters(), *module.buffers())
    dtype = next((w.dtype for w in weights if w.is_floating_point()), None)

    def converted(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: converted(part) for key, part in value.items()}
        if not hasattr(value, "shape"):
            if not isinstance(value, tuple | list):
                return value
            parts = map(converted, value)
            return type(value)(*parts) if hasattr(value, "_fields") else type(value)(parts)
        x = value.detach().cpu() if isinstance(value, Tensor) else torch.tensor(np.array(value))
        return x.to(dtype if x.is_floating_point() else None, copy=True).contiguous()

    with suppress(TypeError, ValueError):
        if tensors_in(given := converted(example)):
            return _bound(module, given)
        array = np.asarray(example)  # torch would give a list the default dtype.
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        return Arguments((converted(array),), {})
    raise ModelError(
        f"The example input, a {type(example).__name__}, does not hold arrays of numbers.",
        remedy="Give a tensor or an array, or a tuple, list or dict of them.",
    )


def _bound(module: torch.nn.Module, example: Any) -> Arguments:
    """The first reading of the example that the signature of ``forward`` admits."""
    whole = Arguments((example,), {})
    if isinstance(example, dict):
        readings = [Arguments((), example), whole]
    elif not isinstance(example, tuple | list):
        return whole
    elif hasattr(example, "_fields"):
        readings = [whole, Arguments(tuple(example), {})]
    else:
        readings = [Arguments(tuple(example), {}), whole]
        if isinstance(example[-1], dict):
            readings.insert(0, Arguments(tuple(example[:-1]), example[-1]))
    for reading in readings:
        with suppress(TypeError, ValueError):
            inspect.signature(module.forward).bind(*reading.positional, **reading.keywords)
            return reading
    return readings[0]  # The call will say what is missing.


def leaves_with_paths(tree: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """What dicts, dataclasses, named tuples, tuples and lists hold, in order."""
    parts: Any
    if isinstance(tree, Mapping):
        parts = ((str(key), part) for key, part in tree.items())
    elif fields := getattr(tree, "_fields", None) or getattr(tree, "__dataclass_fields__", None):
        parts = ((field, getattr(tree, field, None)) for field in fields)
    elif isinstance(tree, tuple | list):
        parts = enumerate(tree)
    else:
        yield path, tree
        return
    for key, part in parts:
        yield from leaves_with_paths(part, (*path, key))


def input_keys(module: torch.nn.Module, arguments: Arguments) -> list[str]:
    """The key of each of the network's inputs. Beside keys, an argument's own name counts too."""
    positional, keywords = (
        [path for path, x in leaves_with_paths(tree) if isinstance(x, Tensor) and not is_mask(x)]
        for tree in arguments
    )
    keys = [key_of(path) for path in (*positional, *keywords)]
    if not any(keys) or (len(keys) == 1 and keywords and len(keywords[0]) == 1):
        return [""] * len(keys)  # The name of a sole argument, such as x, tells nothing.
    parameters = inspect.signature(module.forward).parameters.values()
    names = dict(enumerate(p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD))
    for place, (number, *rest) in enumerate(positional):
        keys[place] = keys[place] or key_of((names.get(int(number), number), *rest))
    return keys


def key_of(path: Path) -> str:
    """The keys in a path, as in "arm.joints.0". Positions before the first key are left out."""
    first = next((place for place, key in enumerate(path) if isinstance(key, str)), len(path))
    return ".".join(map(str, path[first:]))


def value_names(keys: Sequence[str], ports: Sequence[Port]) -> list[str]:
    """A name such as "speed" or "position[1]" for each flat value, if every port has a key."""
    if not all(key.strip() for key in keys) or sum(port.size for port in ports) > _MOST_NAMES:
        return []
    names = []
    for key, port in zip(keys, ports, strict=True):
        shape = port.shape[1:] if port.is_batched else port.shape
        places = (", ".join(map(str, place)) for place in np.ndindex(shape))
        names += [key] if math.prod(shape) == 1 else [f"{key}[{place}]" for place in places]
    return names if len(set(names)) == len(names) else []
