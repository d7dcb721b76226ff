"""What every command that studies a model reads, and the check of the files that it writes."""

import os
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cyclopts import Parameter

import unrectify as ur
from unrectify.cli.domain_options import NO_DOMAIN, DomainOptions
from unrectify.cli.options import (
    DataOptions,
    Json,
    Model,
    ModelOptions,
    are_numbers,
    indices,
    names,
)
from unrectify.cli.output import present
from unrectify.cli.vectors import is_vector_file
from unrectify.support import files, suffixes
from unrectify.support.files import check_distinct, expanded, writable_file

if TYPE_CHECKING:
    from unrectify.formats.samples import Samples
    from unrectify.support.summary import Summary

# For each kind of output: what a message calls it, and what refuses an impossible destination.
_OUTPUTS: dict[str, tuple[str, Callable[[Path], object]]] = {
    "save": ("--save", partial(writable_file, kind=suffixes.PARTITION)),
    "stabilize": ("--stabilize", partial(writable_file, kind=suffixes.ONNX)),
    "ids": ("--ids", partial(writable_file, kind=suffixes.CSV)),
    "table": ("--table", partial(writable_file, kind=suffixes.CSV)),
    "export": ("--export", files.table_format),
    "witnesses": ("--witnesses", partial(writable_file, kind=suffixes.ARRAY)),
    "report": ("the report", partial(writable_file, kind=suffixes.REPORT)),
    "mesh": ("--out", writable_file),
    "picture": ("the picture", files.picture_format),
    "stream": ("--stream", files.writable_folder),
}


@Parameter(name="*")
@dataclass(frozen=True)
class Inputs:
    """The arguments that all these commands share. Files are read when they are first needed."""

    model: Model
    _: KW_ONLY
    as_json: Json = False
    loading: ModelOptions = field(default_factory=ModelOptions)
    data: DataOptions = field(default_factory=DataOptions)

    def choosing(self, outputs: str | None) -> "Inputs":
        """The same, with the network pruned to the outputs that --outputs lists."""
        if outputs is None or are_numbers(outputs):
            return replace(self, loading=self.loading.choosing(outputs))
        chosen, known = tuple(self.outputs(outputs) or ()), self.net.output_titles
        return replace(self, loading=replace(self.loading, chosen=chosen, known_outputs=known))

    def outputs(self, text: str | None, option: str = "--outputs") -> list[int] | None:
        """The numbers of the outputs that an option lists by number or name."""
        from unrectify.graph.selection import output_indices

        if text is None or are_numbers(text):
            return indices(text, option)
        return output_indices(self.net, names(text, option)).tolist()

    @cached_property
    def loaded(self) -> "ur.Network":
        return self.loading.load(self.model)

    @cached_property
    def net(self) -> "ur.Network":
        """With the names of the samples' columns, where it has none of its own."""
        if self.samples is None:
            return self.loaded
        if self.loading.node is None and self.loading.chosen is None:
            return self.samples.network
        # The column of labels or targets need not be that of a part's output.
        return self.samples.network.with_names(outputs=self.loaded.output_names or ())

    @cached_property
    def samples(self) -> "Samples | None":
        return self.data.load(self.loaded)

    def require_samples(self) -> None:
        if self.samples is None:
            raise ur.DataError("This command needs samples.", remedy="Name their file with --data.")

    @property
    def values(self) -> Any:
        return self.samples.values if self.samples else None

    @property
    def labels(self) -> Any:
        """The samples' classes."""
        return self.samples.labels if self.samples and not self.samples.are_targets else None

    @property
    def targets(self) -> Any:
        """What the network should give: the samples' classes, or a regressor's targets."""
        return self.samples.labels if self.samples else None

    @property
    def notes(self) -> tuple[str, ...]:
        return *self.net.notes, *(self.samples.notes if self.samples else ())

    def sources(self, where: DomainOptions) -> list[Path]:
        """Every file that the command reads."""
        from unrectify.formats.onnx_import.reading import weight_files

        model, data = expanded(self.model), self.data
        vectors = (where.lower, where.upper, where.origin, where.u, where.v, where.w)
        named = [model, *weight_files(model), data.data, data.labels, where.vnnlib, where.polytope]
        named += [text for text in vectors if text and is_vector_file(text)]
        return [expanded(name) for name in named if name and os.path.isfile(expanded(name))]

    def check_outputs(self, where: DomainOptions = NO_DOMAIN, **outputs: Path | None) -> None:
        """Refuse any output that cannot be written, or would overwrite an input or an output."""
        given = [(*_OUTPUTS[kind], path) for kind, path in outputs.items() if path]
        if given:
            check_distinct(self.sources(where), {name: path for name, _, path in given})
        for _, check, path in given:
            check(path)

    def present(self, summary: "Summary", **further: "Summary | None") -> None:
        """Print a result with the notes from loading."""
        summary.notes = list(dict.fromkeys([*self.notes, *summary.notes]))
        present(summary, self.as_json, **further)
