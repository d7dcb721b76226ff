"""The rule that turns a network's outputs into a class."""

import dataclasses
import math
import numbers
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from unrectify.graph.decisions.spellings import Name as Name
from unrectify.graph.decisions.spellings import label_key, respelled, stray_rows
from unrectify.graph.names import some_names
from unrectify.support.errors import DataError, ModelError
from unrectify.support.spelling import either, option

NO_CLASSES = "The network has no classes"


@dataclass(frozen=True)
class Decision:
    """Which flat ``outputs`` compete, and how. Classes are numbered from 0.

    Among several outputs, class k is chosen where ``outputs[k]`` is the largest, or the smallest.
    A single output has two classes: class 1 is where it is above ``threshold`` or, in the
    direction "smallest", below it. ``ties`` says whether the first or the last of equal classes
    wins. ``names`` has one label for each class. ``assumed`` is set where neither the file nor
    the user stated the rule.
    """

    outputs: tuple[int, ...]
    direction: Literal["largest", "smallest"] = "largest"
    threshold: float | None = None
    names: tuple[Name, ...] | None = None
    ties: Literal["first", "last"] = "first"
    assumed: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "outputs", _checked_outputs(self.outputs))
        object.__setattr__(self, "threshold", _checked_threshold(self.threshold, self.outputs))
        object.__setattr__(self, "names", _checked_names(self.names, self.count))
        for field, options in (("direction", ("largest", "smallest")), ("ties", ("first", "last"))):
            if not isinstance(value := getattr(self, field), str) or value not in options:
                raise ModelError(
                    f"A decision's {field} cannot be {value!r:.40}.",
                    remedy=f"Use {options[0]!r} or {options[1]!r}.",
                )
        if not isinstance(self.assumed, bool):
            raise ModelError("A decision is assumed or it is not.", remedy="Give True or False.")

    def replace(self, **changes: Any) -> "Decision":
        """The same decision, but for the fields in ``changes``."""
        return dataclasses.replace(self, **changes)

    @property
    def count(self) -> int:
        """The number of classes."""
        return max(2, len(self.outputs))

    @property
    def sign(self) -> float:
        """The factor by which the winning output becomes the largest."""
        return 1.0 if self.direction == "largest" else -1.0

    @property
    def score_outputs(self) -> np.ndarray:
        """For each class the flat output that its score reads, or -1 for the threshold."""
        return np.array(self.outputs if self.threshold is None else (-1, *self.outputs), np.int64)

    @property
    def precedence(self) -> np.ndarray:
        """The classes in the order in which they win ties."""
        return np.arange(self.count)[:: 1 if self.ties == "first" else -1]

    def scores(self, values: Any) -> np.ndarray:
        """From ``values``, rows of outputs, one score for each class. The largest wins."""
        scores = np.asarray(values, np.float64)[..., self.score_outputs]
        if self.threshold is not None:
            scores[..., 0] = self.threshold
        return self.sign * scores

    def classes_of(self, values: Any) -> np.ndarray:
        """The class of each row of ``values``, the network's outputs."""
        order = self.precedence
        return order[self.scores(values)[..., order].argmax(-1)]

    def score_forms(self, maps: np.ndarray) -> np.ndarray:
        """From affine ``maps`` shaped (n, outputs, d + 1), constant last, a form for each class.

        The class is the first largest, in the order of ``precedence``. That is the classes' own
        order unless ``ties`` is "last", as it is for ``select_last_index`` and for ``>=``.
        """
        forms = maps[:, self.score_outputs]
        if self.threshold is not None:
            forms[:, 0, :-1], forms[:, 0, -1] = 0.0, self.threshold
        forms *= self.sign
        return forms

    def output_of(self, number: int) -> int:
        """The flat output that makes the class ``number`` win."""
        return self.outputs[number if self.threshold is None else 0]

    def name_of(self, number: int) -> str:
        """The name of the class ``number`` as text, or else the number."""
        return str(number if self.names is None else self.names[number])

    def match(self, labels: np.ndarray) -> tuple[np.ndarray, list[str]]:
        """``labels`` as class numbers, with a note where the match took more than a look-up."""
        labels = np.asarray(labels)
        labels = labels.astype(str) if labels.dtype.kind in "OS" else labels
        labels, slips = respelled(labels, self.names, self.count)
        values, places = np.unique(labels, return_inverse=True)
        found, notes = self._classes_named(values.tolist(), labels)
        return np.array(found, np.int64)[places], [*slips, *notes]

    def _classes_named(self, labels: list[Name], column: np.ndarray) -> tuple[list[int], list[str]]:
        """``labels`` are the distinct values of the ``column``, in order."""
        named: dict[Name, int] = {name: number for number, name in enumerate(self.names or ())}
        if all(label in named for label in labels):
            return [named[label] for label in labels], []
        keys = [label_key(label) for label in labels]
        uses = Counter(map(label_key, named))
        named = {label_key(name): n for name, n in named.items() if uses[label_key(name)] == 1}
        if all(key in named for key in keys):
            return [named[key] for key in keys], []
        are_numbers = all(isinstance(key, int) and 0 <= key < self.count for key in keys)
        if are_numbers and uses.keys().isdisjoint(keys):
            return [int(key) for key in keys], []
        if are_numbers and len(set(keys)) == self.count:
            names = some_names(self.names or ())
            note = f"The labels were read as class numbers, not as the names {names}."
            return [int(key) for key in keys], [note]
        if self.names not in (None, tuple(range(self.count))):
            stray = next(label for label, key in zip(labels, keys) if key not in named)
            raise DataError(
                f"The label {stray!r} of sample {np.argmax(column == stray)} is none of the "
                f"network's classes, {some_names(self.names or ())}. "
                f"Use these labels, or name the classes with {option('class_names')}."
            )
        if len(labels) != self.count:
            odd = stray_rows(column, self.names, self.count)[:1].tolist()
            cell = "".join(f"Sample {row} has {column[row].item()!r:.40}. " for row in odd)
            raise DataError(
                f"The labels take {len(labels):,} values, from {labels[0]!r} to {labels[-1]!r}, "
                f"but the network has {self.count} classes. {cell}Number them from 0 to "
                f"{self.count - 1}, name the classes with {option('class_names')}, or leave out "
                "labels that are not classes."
            )
        note = f"The labels were matched to the classes in sorted order, from {labels[0]!r}."
        return list(range(self.count)), [note]

    @property
    def rule(self) -> str:
        """The rule in words, such as "the smallest of outputs 0 to 4"."""
        return self.rule_with(None)

    def rule_with(self, output_names: Sequence[str] | None) -> str:
        """The rule in words, with the outputs' names if they have any."""
        names = [output_names[output] for output in self.outputs] if output_names else None
        if self.threshold is not None:
            side = "above" if self.direction == "largest" else "below"
            side = side if self.ties == "first" else f"at or {side}"
            output = names[0] if names else f"output {self.outputs[0]}"
            return (
                f"class {self.name_of(1)} where {output} is {side} "
                f"{self.threshold + 0.0:.12g}, and otherwise class {self.name_of(0)}"
            )
        first, last = self.outputs[0], self.outputs[-1]
        is_run = self.count == last - first + 1 > 2 and (np.diff(self.outputs) == 1).all()
        listed = f"{first} to {last}" if is_run and not names else some_names(names or self.outputs)
        return f"the {self.direction} of outputs {listed}"

    @property
    def notes(self) -> tuple[str, ...]:
        """What a result that shows classes must say about them."""
        if not self.assumed:
            return ()
        return (
            f"The decision is assumed to be {self.rule}. If it is not, set {option('decision')} "
            "to largest, smallest, a threshold or none.",
        )

    def check_fits(self, output_size: int) -> None:
        """Refuse a network of ``output_size`` outputs that lacks one which competes."""
        if (last := max(self.outputs)) >= output_size:
            raise ModelError(
                f"The decision reads output {last}, but the network has {output_size}.",
                remedy=f"Give numbers from 0 to {output_size - 1}.",
            )


def how_to_decide() -> str:
    return f"Set the rule with {option('decision')}: largest, smallest or a threshold."


def required(decision: Decision | None, what: str) -> Decision:
    """The decision, for something that means nothing without one."""
    if decision is None:
        raise ModelError(f"{NO_CLASSES}, so it has no {what}.", remedy=how_to_decide())
    return decision


def describe_decision(decision: Decision | None) -> dict[str, Any] | None:
    """The decision as JSON data. The names of its fields are part of the file formats."""
    return None if decision is None else dict(vars(decision))


def restore_decision(description: Any, output_size: int) -> Decision | None:
    """Read what ``describe_decision`` gave, from a file that may hold anything."""
    if description is None:
        return None
    fields = {field.name for field in dataclasses.fields(Decision)}
    if not isinstance(description, Mapping) or set(description) != fields:
        raise ModelError("The stored decision has the wrong fields.", remedy="Save it again.")
    decision = Decision(**description)
    decision.check_fits(output_size)
    return decision


def _checked_outputs(outputs: Any) -> tuple[int, ...]:
    try:
        indices = np.atleast_1d(outputs)
    except ValueError:
        indices = np.empty(0)
    if indices.dtype.kind not in "iu" or indices.ndim != 1 or not indices.size or indices.min() < 0:
        raise ModelError(
            f"A decision's outputs cannot be {outputs!r:.60}.",
            remedy="Give the numbers of the flat outputs that compete, counted from 0.",
        )
    return tuple(indices.tolist())


def _checked_threshold(threshold: Any, outputs: tuple[int, ...]) -> float | None:
    if len(outputs) > 1:
        if threshold is not None:
            naming = "Name that output, as in Decision(outputs=[0], threshold=0.5)"
            raise ModelError(
                f"A threshold applies to one output, not to {len(outputs)}.",
                remedy=either(f"{naming}, or use largest or smallest.", "Use largest or smallest."),
            )
        return None
    if threshold is None:
        return 0.0
    is_number = isinstance(threshold, numbers.Real) and not isinstance(threshold, bool)
    if not (is_number and -1e308 < threshold < 1e308):
        raise ModelError(
            f"A threshold cannot be {threshold!r:.40}.", remedy="Give a finite number."
        )
    return float(threshold)


def _checked_names(names: Any, count: int) -> tuple[Name, ...] | None:
    if names is None:
        return None
    listed = names.tolist() if hasattr(names, "tolist") else names
    if isinstance(listed, str | bytes) or not isinstance(listed, Sequence):
        raise ModelError("The class names must be a list.", remedy="Give one for each, in order.")
    plain = tuple(name.item() if isinstance(name, np.generic) else name for name in listed)
    if len(plain) != count:
        raise ModelError(
            f"There are {count} classes but {len(plain)} names.", remedy="Give one each."
        )
    if not all(map(_is_name, plain)):
        raise ModelError("A class name must be text or a finite number.", remedy="Convert them.")
    if min(len(set(plain)), len(set(map(str, plain)))) < count:
        raise ModelError("Two classes have the same name.", remedy="Give each a name of its own.")
    return plain


def _is_name(name: Any) -> bool:
    if isinstance(name, str):
        return not any("\ud800" <= character <= "\udfff" for character in name)
    return isinstance(name, int) or (isinstance(name, float) and math.isfinite(name))
