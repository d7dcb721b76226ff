"""What a property's file says about the network that it is for."""

from dataclasses import dataclass
from pathlib import Path

from unrectify.graph.arrays import squeezed
from unrectify.graph.network import Network, Port
from unrectify.support.errors import DomainError
from unrectify.support.spelling import either

_REMEDY = "Check that the two files belong together."


@dataclass(frozen=True)
class Declaration:
    """A file's numbers of inputs and outputs and, in version 2, its tensors.

    A tensor's name is that in the ONNX file, and is empty where the property gives none.
    """

    path: Path
    inputs: int
    outputs: int
    input_ports: tuple[Port, ...] = ()
    output_ports: tuple[Port, ...] = ()

    def check_fits(self, net: Network, with_outputs: bool) -> None:
        self._check_side("input", self.inputs, self.input_ports, net.input_ports)
        if with_outputs:
            self._check_side("output", self.outputs, self.output_ports, net.output_ports)
        if net.in_raw_units:
            remedy = either("Load without normalize=True.", "Leave out --normalize.")
            raise DomainError("A .vnnlib file is in normalised units.", remedy=remedy)

    def _check_side(
        self, side: str, count: int, declared: tuple[Port, ...], actual: tuple[Port, ...]
    ) -> None:
        if count != (size := sum(port.size for port in actual)):
            cause = f"{self.path} declares {count} {side}s, but the network has {size}."
            raise DomainError(cause, remedy=_REMEDY)
        if len(declared) != len(actual):  # One side has its tensors laid end to end already.
            return
        for ours, theirs in zip(declared, actual):
            shapes = squeezed(ours.shape), squeezed(theirs.shape)
            is_reordered = min(map(len, shapes)) > 1 and shapes[0] != shapes[1]
            is_another = len(actual) > 1 and ours.name not in ("", theirs.name)
            if ours.size != theirs.size or is_reordered or is_another:
                raise DomainError(
                    f"{self.path} declares the {side} {_described(ours)} where the network has "
                    f"{_described(theirs)}.",
                    remedy=f"Declare the {side}s with the shapes and in the order of the network.",
                )


def _described(port: Port) -> str:
    return f"{port.name!r} {list(port.shape)}" if port.name else str(list(port.shape))
