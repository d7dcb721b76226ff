"""Every file that a command reads or is to write, checked together before the work starts."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from unrectify.cli.domain_options import NO_DOMAIN, DomainOptions, is_vector_file
from unrectify.cli.options import NO_DATA, DataOptions
from unrectify.support import suffixes
from unrectify.support.files import check_distinct, expanded, writable_file, writable_folder

_FORMATS = {
    "--save": suffixes.PARTITION,
    "--stabilize": suffixes.ONNX,
    "--ids": suffixes.CSV,
    "the report": suffixes.REPORT,
}


@dataclass(frozen=True)
class Files:
    """The options that can name a file to read."""

    model: Path
    data: DataOptions = NO_DATA
    where: DomainOptions = NO_DOMAIN

    def inputs(self) -> list[Path]:
        from unrectify.formats.onnx_import.reading import weight_files

        where, model = self.where, expanded(self.model)
        vectors = (where.lower, where.upper, where.origin, where.u, where.v)
        named = [model, *weight_files(model), self.data.data, self.data.labels, where.vnnlib]
        named += [text for text in vectors if text and is_vector_file(text)]
        return [expanded(name) for name in named if name and os.path.isfile(expanded(name))]

    def check_outputs(self, outputs: Mapping[str, Path | None]) -> None:
        """Refuse any output that cannot be written, or would overwrite an input or an output."""
        given = {role: path for role, path in outputs.items() if path}
        if given:
            check_distinct(self.inputs(), given)
        for role, path in given.items():
            if role == "--stream":
                writable_folder(path)
            elif role == "the picture":
                from unrectify.views.figures import picture_format

                picture_format(path)
            else:
                writable_file(path, _FORMATS[role])
