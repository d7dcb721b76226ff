"""Deciding the properties in files: one pair of a network and a property, or a list of them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from unrectify.domains.properties import Property
from unrectify.formats.competition import Instance, assignment, result_word
from unrectify.formats.loading import load
from unrectify.formats.onnx_import.obstacles import UnsupportedModelError
from unrectify.formats.vnnlib import load_property
from unrectify.graph.network import Network
from unrectify.support import clock
from unrectify.support.errors import UnrectifyError, first_line
from unrectify.support.summary import Field, Summary, Table
from unrectify.verification.verdicts import Verdict
from unrectify.workflows.verifying import verify

DEFAULT_SECONDS = 60.0
# Loads a file's network, or only some of its flat outputs.
Loader = Callable[[Path, tuple[int, ...] | None], Network]

_VERDICTS = {"unsat": "holds", "sat": "violated", "error": "failed"}
_TOTALS = {"holds": "Hold", "violated": "Violated", "undecided": "Undecided", "failed": "Failed"}


@dataclass(frozen=True, eq=False)
class Pair:
    """A network and its property. With ``outputs``, both are cut down to those of the file."""

    net: Network
    prop: Property
    outputs: tuple[int, ...] | None = None

    @classmethod
    def load(cls, loader: Loader, model: Path, prop: Property) -> "Pair":
        """If the whole model is unsupported, the outputs that the property reads may not be."""
        try:
            return cls(loader(model, None), prop)
        except UnsupportedModelError:
            if not (outputs := prop.outputs_read):
                raise
        return cls(loader(model, outputs), prop.on_outputs(outputs), outputs)

    def counterexample(self, verdict: Verdict) -> str:
        """As the competition writes it. A trend has two inputs, which follow one another."""
        if verdict.counterexample is None or verdict.outputs is None:
            return ""
        rows = zip(np.atleast_2d(verdict.counterexample), np.atleast_2d(verdict.outputs))
        return "\n".join(assignment(point, outputs, self.outputs) for point, outputs in rows)


@dataclass(frozen=True, eq=False)
class Outcome:
    """What became of an instance. ``result`` is the competition's word for it, or "error".

    ``seconds`` includes loading, but not compiling. ``details`` is the verdict as JSON.
    """

    instance: Instance
    result: str
    seconds: float
    counterexample: str = ""
    notes: tuple[str, ...] = ()
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def verdict(self) -> str:
        return _VERDICTS.get(self.result, "undecided")

    def to_json(self) -> dict[str, Any]:
        row = {key: getattr(self.instance, key) for key in ("line", "network", "property")}
        own = {key: getattr(self, key) for key in ("verdict", "result", "seconds", "notes")}
        return row | {"holds": None} | self.details | own


class _Shelf:
    """Keeps what was read from a file, or its refusal, until the last row that names the file."""

    def __init__(self, read: Callable[..., Any], uses: Sequence[Path]) -> None:
        self.read, self.uses = read, Counter(uses)
        self.kept: dict[Path, dict[tuple, Any]] = {}

    def __call__(self, path: Path, *options: Any) -> Any:
        kept = self.kept.setdefault(path, {})
        if options not in kept:
            try:
                kept[options] = self.read(path, *options)
            except UnrectifyError as error:
                kept[options] = error
        if isinstance(kept[options], UnrectifyError):
            raise kept[options]
        return kept[options]

    def release(self, path: Path) -> None:
        self.uses[path] -= 1
        if not self.uses[path]:
            self.kept.pop(path, None)


def run_instances(
    instances: Sequence[Instance],
    loader: Loader = lambda path, outputs: load(path, outputs=outputs),
    seconds: float | None = None,
    **options: Any,
) -> Iterator[Outcome]:
    """Decide each in turn, in its own time or in ``seconds``. The ``options`` go to ``verify``."""
    files = [instance.files() for instance in instances]
    networks = _Shelf(loader, [model for model, _ in files])
    properties = _Shelf(load_property, [prop for _, prop in files])
    for instance, (model, prop) in zip(instances, files):
        start = clock.now()
        try:
            if instance.problem:
                raise UnrectifyError(instance.problem)
            pair = Pair.load(networks, model, properties(prop))
            limit = seconds or instance.seconds or DEFAULT_SECONDS
            outcome = _outcome(
                instance, start, pair, verify(pair.net, pair.prop, seconds=limit, **options)
            )
        except Exception as error:  # Whatever ends one row must not cost the others their answers.
            is_ours = isinstance(error, UnrectifyError)
            cause = f"It failed unexpectedly, with {type(error).__name__}: {first_line(error)}."
            notes = (" ".join(str(error).split()) if is_ours else cause,)
            outcome = Outcome(instance, "error", clock.now() - start, notes=notes)
        networks.release(model)
        properties.release(prop)
        yield outcome


def _outcome(instance: Instance, start: float, pair: Pair, verdict: Verdict) -> Outcome:
    result, details = result_word(verdict.holds, verdict.timed_out), verdict.summary().to_json()
    text = pair.counterexample(verdict)
    return Outcome(instance, result, clock.now() - start, text, verdict.notes, details)


def tally(outcomes: Sequence[Outcome]) -> Counter[str]:
    return Counter(outcome.verdict for outcome in outcomes)


def rows_summary(outcomes: Sequence[Outcome]) -> Summary:
    """A line for each instance. A note that several share is given once."""
    rows, lines = [], defaultdict(list)
    for one in outcomes:
        names = PurePath(one.instance.network).name, PurePath(one.instance.property).name
        rows.append((one.instance.line, *names, one.verdict, round(one.seconds, 3)))
        for note in one.notes:
            lines[note].append(str(one.instance.line))
    labels = "Line", "Network", "Property", "Verdict", "Seconds"
    table = Table("instances", [Field(label.lower(), label) for label in labels], rows)
    notes = [f"Line{'s' * (len(on) > 1)} {', '.join(on)}: {note}" for note, on in lines.items()]
    return Summary("Instances", tables=[table], notes=notes)


def totals_summary(outcomes: Sequence[Outcome], listed: int) -> Summary:
    """The counts. Its JSON also has each instance, with the whole of its verdict."""
    summary, counts = Summary("In all"), tally(outcomes)
    summary.add("listed", "Instances", listed)
    for key, label in _TOTALS.items():
        summary.add(label.lower(), label, counts[key])
    if len(outcomes) < listed:
        summary.add("not_run", "Not run", listed - len(outcomes))
    summary.add("seconds", "Seconds", round(sum(outcome.seconds for outcome in outcomes), 3))
    summary.details["instances"] = [outcome.to_json() for outcome in outcomes]
    return summary
