"""What a result says about itself, as plain data that every view can render."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

import numpy as np

from unrectify.support.late import late


class Status(StrEnum):
    """What a figure is."""

    EXACT = "exact"
    PROVEN = "proven bound"
    SAMPLED = "sampled"


@dataclass(frozen=True)
class Field:
    """The name of a figure or a column: ``key`` in JSON, ``label`` for people.

    ``side`` is +1 on an upper bound and -1 on a lower one, which are rounded outwards for display.
    ``every_digit`` is for an input that the reader may try: a vector is shown whole, and each
    number reads back exactly. ``names`` has a name for each of its numbers.
    """

    key: str
    label: str
    status: Status | None = None
    side: int = 0
    every_digit: bool = False
    names: Sequence[str] | None = None


@dataclass(frozen=True)
class Table:
    key: str
    columns: Sequence[Field]
    rows: Sequence[Sequence[Any]]

    @classmethod
    def of(cls, key: str, columns: Sequence[Field], records: Sequence[Any]) -> "Table":
        """One row for each record, from the attributes that the columns' keys name."""
        return cls(key, columns, [[getattr(r, c.key) for c in columns] for r in records])

    def with_names(self, key: str, names: Sequence[str] | Mapping[int, str] | None) -> "Table":
        """With a column after the numbers in ``key`` that has their ``names``, if there are any."""
        if not names:
            return self
        at = [column.key for column in self.columns].index(key) + 1
        columns = [*self.columns[:at], Field(f"{key}_name", "Name"), *self.columns[at:]]
        rows = [[*row[:at], names[row[at - 1]], *row[at:]] for row in self.rows]
        return Table(self.key, columns, rows)


@dataclass
class Summary:
    """``details`` holds what is too long for people, such as whole inputs, and goes to JSON."""

    title: str
    facts: list[tuple[Field, Any]] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)

    def add(
        self,
        key: str,
        label: str,
        value: Any,
        status: Status | None = None,
        side: int = 0,
        *,
        every_digit: bool = False,
        names: Sequence[str] | None = None,
    ) -> None:
        mark = None if value is None else status
        self.facts.append((Field(key, label, mark, side, every_digit, names), value))

    def name(self, inputs: Sequence[str] | None, outputs: Sequence[str] | None = None) -> None:
        """Put the names of the flat ``inputs`` and ``outputs`` into the JSON, if there are any."""
        sides = {"input_names": inputs, "output_names": outputs}
        self.details |= {key: names for key, names in sides.items() if names}

    def to_json(self) -> dict[str, Any]:
        document = {fact.key: value for fact, value in self.facts} | self.details
        marks = {fact.key: fact.status for fact, _ in self.facts if fact.status}
        for table in self.tables:
            keys = [column.key for column in table.columns]
            document[table.key] = [dict(zip(keys, row)) for row in table.rows]
            marks |= {f"{table.key}.{c.key}": c.status for c in table.columns if c.status}
        return strict_json(document | {"status": marks, "notes": self.notes})


def strict_json(value: Any) -> Any:
    """Plain containers only, with "inf", "-inf" and "nan" as strings, since JSON lacks them."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): strict_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value


class Presentable:
    """Gives a result with a ``summary`` its table in terminals and notebooks."""

    def summary(self) -> Summary:
        raise NotImplementedError

    __str__ = late("views.terminal:result_as_text", "The result as a table.")
    _repr_html_ = late("views.markup:result_as_html", "The result as a table, for notebooks.")
