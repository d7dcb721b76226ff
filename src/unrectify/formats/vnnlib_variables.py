"""The variables that a ``.vnnlib`` file declares, in version 1 or 2, numbered inputs first."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from unrectify.domains.formulas import written
from unrectify.formats.s_expressions import text_of
from unrectify.graph.draft import check_size
from unrectify.graph.network import Port

_SCALAR = re.compile(r"[XY]_(0|[1-9][0-9]*)")
_INDEXED = re.compile(r"([A-Za-z]\w*)(?:\[([0-9,]*)\])?")
_REAL_TYPES = re.compile(r"real|b?float[0-9]\w*|float|double", re.IGNORECASE)


class Variables:
    """The scalars ``X_i`` and ``Y_j`` of version 1."""

    def __init__(self, declarations: Sequence[tuple]) -> None:
        names = {_scalar_name(*declaration[1:]) for declaration in declarations}
        self.inputs = sum(name[0] == "X" for name in names)
        self.outputs = len(names) - self.inputs
        self.input_ports: tuple[Port, ...] = ()
        self.output_ports: tuple[Port, ...] = ()
        self.reads_outputs = False
        self._numbers = {self.name_of(number): number for number in range(len(names))}
        if missing := self._numbers.keys() - names:
            raise ValueError(f"it does not declare {min(missing)}, but a later variable")

    def number_of(self, name: str) -> int:
        number = self._find(name)
        self.reads_outputs |= number >= self.inputs
        return number

    def name_of(self, number: int) -> str:
        return f"X_{number}" if number < self.inputs else f"Y_{number - self.inputs}"

    def _find(self, name: str) -> int:
        if name not in self._numbers:
            raise ValueError(f"{written(name)} is not among the declared variables")
        return self._numbers[name]


class TensorVariables(Variables):
    """The elements of the tensors that version 2 declares for a network, laid end to end."""

    def __init__(self, network: tuple) -> None:
        ports: dict[str, dict[str, Port]] = {"input": {}, "output": {}, "hidden": {}}
        for declaration in network[2:]:
            role, name, port = _tensor(declaration)
            if any(name in named for named in ports.values()):
                raise ValueError(f"it declares {name} twice")
            ports[role][name] = port
        self.input_ports = tuple(ports["input"].values())
        self.output_ports = tuple(ports["output"].values())
        self.inputs = sum(port.size for port in self.input_ports)
        self.outputs = sum(port.size for port in self.output_ports)
        check_size([self.inputs + self.outputs], "The list of the property's variables")
        self.reads_outputs, self._hidden = False, ports["hidden"].keys()
        self._tensors, start = {}, 0
        for name, port in (ports["input"] | ports["output"]).items():
            self._tensors[name] = start, port.shape
            start += port.size

    def name_of(self, number: int) -> str:
        for name, (start, shape) in self._tensors.items():
            if number < start + math.prod(shape):
                return f"{name}[{','.join(map(str, np.unravel_index(number - start, shape)))}]"
        raise IndexError(number)

    def _find(self, name: str) -> int:
        found = _INDEXED.fullmatch(name)
        if found and found[1] in self._hidden:
            raise ValueError(f"it has a condition on the hidden tensor {found[1]}")
        if not found or found[1] not in self._tensors:
            raise ValueError(f"{written(name)} is not among the declared variables")
        start, shape = self._tensors[found[1]]
        indices, position = _whole_numbers(found[2]), 0
        if not shape and indices == (0,):  # The standard's own examples write a scalar so.
            return start
        if len(indices) != len(shape) or any(map(int.__ge__, indices, shape)):
            raise ValueError(f"{written(name)} is no element of the shape {list(shape)}")
        for index, length in zip(indices, shape):
            position = position * length + index
        return start + position


def _scalar_name(name: Any = "", *sort: Any) -> str:
    """Read as a real number, an Int would get counterexamples that it cannot take."""
    if not (isinstance(name, str) and _SCALAR.fullmatch(name)):
        raise ValueError(f"it declares {written(name)}, which is neither an X_i nor a Y_j")
    if sort not in (("Real",), ((), "Real")):
        declared = " ".join(map(written, sort)) or "without a sort"
        raise ValueError(f"{name} is declared {declared}, and only Real variables are supported")
    return name


def _tensor(declaration: Any) -> tuple[str, str, Port]:
    """Its role, its variable, and its shape with any name that it has in the ONNX file."""
    match declaration:
        case (
            "declare-input" | "declare-output" | "declare-hidden" as head,
            str(name),
            str(kind),
            *rest,
        ) if (found := _INDEXED.fullmatch(kind)) and found[2] is not None:
            if not _REAL_TYPES.fullmatch(found[1]) and head != "declare-hidden":
                raise ValueError(f"{name} is declared {found[1]}, and only reals are supported")
            if not rest or (len(rest) == 1 and rest[0][:1] == '"'):
                port = Port(text_of(rest[0]) if rest else "", _whole_numbers(found[2]))
                return head.removeprefix("declare-"), name, port
    raise ValueError(f"{written(declaration)} is not understood")


def _whole_numbers(text: str | None) -> tuple[int, ...]:
    return tuple(map(int, text.split(","))) if text else ()
