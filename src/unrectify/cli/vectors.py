"""One input, as it is written in an option."""

import math
import re
from typing import TYPE_CHECKING

import unrectify as ur
from unrectify.cli.options import numbers
from unrectify.support.errors import DomainError
from unrectify.support.files import existing_file

if TYPE_CHECKING:
    import numpy as np

# A name may hold commas and equals signs, so an entry ends with the first number after one.
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_ENTRY = re.compile(rf"\s*(.+?)\s*=\s*({_NUMBER})\s*(?:,|$)", re.DOTALL)
_FOR_THE_REST = re.compile(rf"\s*({_NUMBER})\s*,")


def is_vector_file(text: str) -> bool:
    return text.lower().endswith(".npy")


def vector(text: str, option: str, net: "ur.Network", rest: float = math.nan) -> "np.ndarray":
    """A list of numbers, one number for all, names with numbers as in age=30, or a .npy file.

    Inputs that are not named take the number that comes before the names, or else ``rest``.
    """
    import numpy as np

    from unrectify.formats.array_files import read_arrays
    from unrectify.graph.arrays import as_point

    if is_vector_file(text):
        return as_point(read_arrays(existing_file(text, DomainError))[""], net.input_shape)
    if "=" in text:
        return _by_name(text, option, net, rest)
    values = numbers(text, option)
    if len(values) not in (1, net.input_size):
        raise DomainError(
            f"{option} has {len(values)} values, but the network takes {net.input_size}. "
            "Give one for each input, or one for all."
        )
    return np.resize(values, net.input_size)


def _by_name(text: str, option: str, net: "ur.Network", rest: float) -> "np.ndarray":
    import numpy as np

    from unrectify.graph.columns import index_of
    from unrectify.graph.names import some_names

    names = [*map(net.input_name, range(net.input_size))]
    start = _FOR_THE_REST.match(text)
    values = np.full(net.input_size, numbers(start[1], option)[0] if start else rest)
    at, seen = start.end() if start else 0, set()
    while text[at:].strip():
        if not (entry := _ENTRY.match(text, at)):
            raise DomainError(
                f"{option} cannot be read from {text[at:].strip()!r:.60} on.",
                remedy=f"Write names with numbers, as in {names[0]}=0.5, separated by commas.",
            )
        name = entry[1] if entry[1] in names else entry[1].strip("\"'")
        if (index := index_of(name, names, "input")) in seen or not 0 <= index < len(names):
            raise DomainError(f"{option} cannot set {name!r:.80}.", remedy="Name each input once.")
        values[index], at = numbers(entry[2], option)[0], entry.end()
        seen.add(index)
    if missing := [names[index] for index in np.flatnonzero(np.isnan(values))]:
        raise DomainError(
            f"{option} has no value for {some_names(missing)}.",
            remedy=f"Name every input, or start with a number for the rest, as in 0,{names[0]}=1.",
        )
    return values
