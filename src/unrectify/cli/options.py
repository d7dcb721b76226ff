"""Options that several commands share."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Group, Parameter

import unrectify as ur
from unrectify.support.errors import DataError, UnrectifyError, first_line

if TYPE_CHECKING:
    from unrectify.formats.samples import Samples

Numbers = Annotated[str | None, Parameter(allow_leading_hyphen=True)]
Json = Annotated[bool, Parameter(name="--json", help="Print one JSON document.")]
Model = Annotated[Path, Parameter(help="An ONNX or .nnet file, which may end in .gz.")]
Seconds = Annotated[float, Parameter(help="About how long to search, in seconds.")]
Outputs = Annotated[str | None, Parameter(help="Use only these outputs, by name or as in 0,3.")]

UNLIMITED = 1e18  # Stands for "inf" where a whole number is needed.


def numbers(text: str, option: str, kind: type = float) -> list[Any]:
    """A list such as "0.5,-1", with or without brackets and spaces."""
    try:
        values = [kind(word) for word in text.strip("[]() ").replace(",", " ").split()]
    except ValueError:
        values = []
    if not (values and all(abs(value) < math.inf for value in values)):
        wanted = "whole numbers" if kind is int else "finite numbers"
        raise UnrectifyError(f"{option} is {text!r}. Give {wanted}, separated by commas.")
    return values


def are_numbers(text: str) -> bool:
    return bool(re.fullmatch(r"[-+0-9.,\s\[\]()]*", text))


def names(text: str | None, option: str) -> list[str] | None:
    """A name that holds a comma stands in double quotes."""
    from unrectify.graph.names import split_names

    if text is None:
        return None
    if not ((listed := split_names(text)) and all(listed)):
        raise UnrectifyError(f"{option} is {text!r}. Give names, separated by commas.")
    return listed


def indices(text: str | None, option: str) -> list[int] | None:
    return None if text is None else numbers(text, option, int)


@Parameter(name="*", group=Group("Model", sort_key=2))
@dataclass(frozen=True)
class ModelOptions:
    node: str | None = None
    "Study only the part of the network that ends at this node."
    input_shape: str | None = None
    "One sample's shape, such as 3,224,224, where the file does not fix it."
    normalize: bool = False
    "Work in the raw units of a .nnet file's header."
    decision: Numbers = None
    "How outputs become a class: largest, smallest, none, or the threshold of a single output."
    class_names: Numbers = None
    "A name for each class, in order, separated by commas."
    input_names: Numbers = None
    "A name for each input. The default is the model's own, or else the header of --data."
    output_names: Numbers = None
    "A name for each output, before --outputs picks some."
    chosen: Annotated[tuple[int, ...] | None, Parameter(parse=False)] = None
    known_outputs: Annotated[tuple[str, ...] | None, Parameter(parse=False)] = None

    def choosing(self, outputs: str | None) -> "ModelOptions":
        """The options that load only the outputs that a command's --outputs lists."""
        chosen = indices(outputs, "--outputs")
        return self if chosen is None else replace(self, chosen=tuple(chosen))

    def load(self, path: Path, outputs: tuple[int, ...] | None = None) -> "ur.Network":
        """``outputs`` picks again among those that the options choose."""
        shape = indices(self.input_shape, "--input-shape")
        titles = names(self.output_names, "--output-names") or self.known_outputs
        choices: list[Any] = [c for c in (self.chosen, outputs) if c is not None]
        # Only outputs that are picked while loading may have unsupported neighbours.
        first = self.node if self.node is not None or titles or not choices else choices.pop(0)
        net = ur.load(path, input_shape=shape, normalize=self.normalize, outputs=first)
        net = net.with_names(names(self.input_names, "--input-names"), titles)
        for numbered in choices:
            net = ur.subgraph(net, outputs=numbered)
        return net.with_decision(self.decision, names(self.class_names, "--class-names"))


@Parameter(name="*", group=Group("Samples", sort_key=3))
@dataclass(frozen=True)
class DataOptions:
    data: Path | None = None
    "Samples: .npy, .npz, MNIST idx, CSV, TSV or Parquet."
    labels: Numbers = None
    "A column's name or number, one for each output of a regressor, an .npz key, or a second file."
    columns: Numbers = None
    "The inputs' columns in order, where their names do not say: such as age,height or 0,2-5."
    key: str | None = None
    "The array of samples in an .npz file."
    scale: float | None = None
    "Divide the samples by this first, such as 255."
    mean: Numbers = None
    "Then subtract this: one number, or one for each channel or input."
    std: Numbers = None
    "Then divide by this."
    header: Annotated[bool | None, Parameter(negative="--no-header")] = None
    "Whether a table's first row holds names, where that is ambiguous."

    def load(self, net: "ur.Network") -> "Samples | None":
        if self.data is None:
            if self != DataOptions():
                raise DataError("The options for samples need a file. Name it with --data.")
            return None
        return ur.load_samples(
            self.data,
            net,
            labels=self.labels,
            columns=names(self.columns, "--columns"),
            key=self.key,
            scale=self.scale,
            mean=numbers(self.mean or "0", "--mean"),
            std=numbers(self.std or "1", "--std"),
            header=self.header,
        )


@Parameter(name="*", group=Group("Resources", sort_key=5))
@dataclass(frozen=True)
class ResourceOptions:
    workers: int | None = None
    "Threads to use. The default is every core."
    scheduler: str | None = None
    "The address of a Dask scheduler to run on."
    device: str = "cpu"
    "Where tensor work runs: cpu, cuda or cuda:N."

    @contextmanager
    def opened(self) -> Iterator[dict[str, Any]]:
        """The keyword arguments of an analysis."""
        settings: dict[str, Any] = {"workers": self.workers, "device": self.device}
        if self.scheduler is None:
            yield settings
            return
        try:
            from distributed import Client
        except ImportError as error:
            raise UnrectifyError('--scheduler needs Dask. Run: pip install ".[dask]"') from error
        try:
            client = Client(self.scheduler, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            cause = f"Cannot reach the scheduler: {first_line(error)}."
            raise UnrectifyError(cause, remedy="Check its address.") from error
        with client:
            yield settings | {"executor": client}


@Parameter(name="*", group=Group("Resources", sort_key=5))
@dataclass(frozen=True)
class SearchOptions:
    workers: int | None = None
    "Threads to use. The default is every core."
    scheduler: str | None = None
    "The address of a Dask scheduler to run on."
    max_memory: float | None = None
    "Keep the open cells of the search within this many GB. The default is 2."

    @contextmanager
    def opened(self) -> Iterator[dict[str, Any]]:
        """The keyword arguments of a search."""
        from unrectify.support.workers import thread_count

        thread_count(self.workers)
        limit = {} if self.max_memory is None else {"max_memory": memory_bytes(self.max_memory)}
        with ResourceOptions(self.workers, self.scheduler).opened() as settings:
            yield {"workers": self.workers, "executor": settings.get("executor"), **limit}


def memory_bytes(gigabytes: float) -> float:
    if not gigabytes > 0:
        raise UnrectifyError(
            f"--max-memory is {gigabytes:g}. Give a positive number of GB, or inf."
        )
    return min(1e9 * gigabytes, UNLIMITED)


NO_LOADING, NO_DATA = ModelOptions(), DataOptions()
NO_RESOURCES, NO_SEARCH = ResourceOptions(), SearchOptions()
