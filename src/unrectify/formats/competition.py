"""The files of the verification competition VNN-COMP: lists of instances, and results."""

import csv
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from unrectify.formats.compressed import read_text
from unrectify.formats.refusals import refusing
from unrectify.formats.table_head import Dialect, Row, find_dialect
from unrectify.support.errors import DataError
from unrectify.support.files import PathLike, existing_file, expanded

_REMEDY = "Save it as UTF-8 CSV, with a network, a property and the seconds in each row."
_HEAD_LINES = 100


@dataclass(frozen=True)
class Instance:
    """One row of a list, with its files as it names them. A ``problem`` says why it is unusable."""

    line: int
    folder: Path
    network: str
    property: str
    seconds: float | None
    problem: str | None = None

    def files(self) -> tuple[Path, Path]:
        return _located(self.folder, self.network), _located(self.folder, self.property)


def read_instances(path: PathLike) -> list[Instance]:
    """The rows of a list. Comments, and titles or a header above the first row, are left out."""
    file = existing_file(path, DataError)
    lines = re.split(r"\r\n|\r|\n", read_text(file, DataError))
    lines = ["" if line.lstrip().startswith("#") else line for line in lines]
    with refusing(csv.Error, DataError, f"{file} is no list of instances", _REMEDY):
        dialect = find_dialect(lines[:_HEAD_LINES])
        rows = list(dialect.rows(lines))
    first = next((place for place, row in enumerate(rows) if _names_files(row, dialect)), None)
    if first is None or any("\0" in line for line in lines):
        raise DataError(f"{file} lists no instances.", remedy=_REMEDY)
    return [_instance(row, dialect, file.parent) for row in rows[first:]]


def _names_files(row: Row, dialect: Dialect) -> bool:
    has_suffix = any(re.search(r"\.(onnx|nnet|vnnlib)\b", cell.lower()) for cell in row.cells)
    return has_suffix or (all(row.cells[:2]) and dialect.count(row.cells[2:3]) == 1)


def _instance(row: Row, dialect: Dialect, folder: Path) -> Instance:
    network, prop, limit = [*filter(None, map(str.strip, row.cells)), "", ""][:3]
    seconds, problem = dialect.number(limit), None
    if not prop:
        problem = "The row needs a network and a property."
    elif limit and not (seconds and seconds > 0):
        problem = f"The time limit is {limit!r:.40}. Give a positive number of seconds."
    return Instance(row.line, folder, network, prop, seconds, problem)


def _located(folder: Path, name: str) -> Path:
    """The competition lists plain names but publishes ``.gz`` files, which users may unpack."""
    named = folder / expanded(name.replace("\\", "/"))
    text = str(named)
    other = text[:-3] if text.lower().endswith(".gz") else f"{text}.gz"
    return Path(other) if os.path.exists(other) and not os.path.exists(named) else named


def result_word(holds: bool | None, timed_out: bool) -> str:
    """A property describes what is unsafe, so it holds if that is unsatisfiable."""
    if holds is None:
        return "timeout" if timed_out else "unknown"
    return "unsat" if holds else "sat"


def assignment(inputs: np.ndarray, outputs: np.ndarray, numbers: Sequence[int] | None) -> str:
    """A counterexample with every digit. ``numbers`` are those of the outputs, if only some."""
    pairs = [f"(X_{index} {_decimal(value)})" for index, value in enumerate(inputs)]
    indices = numbers or range(len(outputs))
    pairs += [f"(Y_{index} {_decimal(value)})" for index, value in zip(indices, outputs)]
    return "(" + "\n ".join(pairs) + ")"


def _decimal(value: float) -> str:
    """SMT-LIB has no exponents."""
    return np.format_float_positional(value, trim="0")
