"""``.vnnlib`` properties: version 1, and version 2 for one network."""

from pathlib import Path
from typing import Any

from unrectify.domains.declaration import Declaration
from unrectify.domains.formulas import Expander, written
from unrectify.domains.inequalities import Assembler
from unrectify.domains.properties import Case, Property
from unrectify.formats.compressed import format_suffix, read_text
from unrectify.formats.refusals import refusing
from unrectify.formats.s_expressions import parse
from unrectify.formats.vnnlib_variables import TensorVariables, Variables
from unrectify.support.errors import DomainError
from unrectify.support.files import PathLike, existing_file
from unrectify.support.spelling import either

_IGNORED = ("set-logic", "set-info", "set-option", "check-sat", "get-model", "get-value", "exit")
_REMEDY = "It needs UTF-8 text with bounds on every input, and linear conditions on real numbers."


def load_property(path: PathLike, which: int | None = None) -> Property:
    """Read the ``.vnnlib`` or ``.vnnlib.gz`` file at ``path``.

    A union of boxes is one property, unless ``which`` picks one of them, counted from 0.
    """
    file = existing_file(path, DomainError)
    if format_suffix(file) in (".onnx", ".nnet"):
        remedy = either("Name a .vnnlib file.", "Name the model first, and then a .vnnlib file.")
        raise DomainError(f"{file} is a network, not a property.", remedy=remedy)
    text = read_text(file, DomainError)
    with refusing(ValueError, DomainError, f"{file} is not a usable .vnnlib file", _REMEDY):
        try:
            prop = _property(parse(text), file)
        except RecursionError as error:
            raise ValueError("its brackets nest too deeply") from error
    count = len(prop.cases)
    if which is None or (which == 0 and count == 1):
        return prop
    if which not in range(count):
        remedy = f"Pick from 0 to {count - 1}." if count else "Its bounds leave no input."
        raise DomainError(f"{file} has no box {which}.", remedy=remedy)
    scope = f"box {which}, one of {count}"
    return Property.of_cases([prop.cases[int(which)]], scope, prop.notes, prop.declaration)


def _property(commands: list[Any], file: Path) -> Property:
    variables, assertions = _contents(commands)
    if not variables.inputs:
        raise ValueError("it declares no inputs")
    expander = Expander(variables.number_of)
    assembler = Assembler(variables.inputs, variables.outputs)
    cases = assembler.cases([*map(expander.choices, assertions)], variables.name_of)
    notes = list(assembler.notes)
    if not variables.reads_outputs:
        if any(clause.inputs is not None for case in cases for clause in case.unsafe):
            notes.append("The domain is the closed box around the inputs that the file allows.")
        cases = [Case(case.domain, ()) for case in cases]
    ports = variables.input_ports, variables.output_ports
    declaration = Declaration(file, variables.inputs, variables.outputs, *ports)
    return Property.of_cases(cases, None, notes, declaration)


def _contents(commands: list[Any]) -> tuple[Variables, list[Any]]:
    """The declared variables, and the formulas that are asserted."""
    scalars, networks, assertions = [], [], []
    for command in commands:
        if isinstance(command, str) or not command:
            raise ValueError(f"{written(command)!r} is no command, and a comment starts with ;")
        if command[0] == "assert":
            assertions += command[1:]
        elif command[0] in ("declare-const", "declare-fun"):
            scalars.append(command)
        elif command[0] == "declare-network":
            networks.append(command)
        elif command[0] == "vnnlib-version" and len(command) == 2:
            if (version := written(command[1]).strip("<>")).split(".")[0] not in ("1", "2"):
                raise ValueError(f"its version is {version}, and only 1 and 2 are supported")
        elif command[0] not in _IGNORED:
            raise ValueError(f"{written(command)} is not understood")
    if len(networks) > 1:
        raise ValueError(f"it declares {len(networks)} networks, and only one is supported")
    if networks and scalars:
        raise ValueError("it mixes declare-const of version 1 with declare-network of version 2")
    return TensorVariables(networks[0]) if networks else Variables(scalars), assertions
