"""Reading an ONNX file safely."""

from collections.abc import Iterator
from pathlib import Path

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError, Message

from unrectify.formats.compressed import MAX_MODEL_BYTES, format_suffix, read_bytes
from unrectify.formats.refusals import refusing
from unrectify.graph.draft import check_size
from unrectify.support.errors import ModelError, UnrectifyError


def _parsed(path: Path) -> onnx.ModelProto:
    try:
        return onnx.load_model_from_string(read_bytes(path, MAX_MODEL_BYTES, ModelError))
    except DecodeError as error:
        raise ModelError(
            f"{path} is not a readable ONNX file: it is truncated, compressed or in another "
            "format. Unpack it, unless its name ends in .onnx.gz, or download or export it again."
        ) from error


def read_model(path: Path) -> onnx.ModelProto:
    model = _parsed(path)
    if not (model.graph.output and model.opset_import):
        raise ModelError(f"{path} is empty, truncated or not ONNX. Download or export it again.")
    for weight in model.graph.initializer:
        check_size(weight.dims, f"The weight {weight.name!r}")
    failures = onnx.checker.ValidationError, OSError, ValueError, TypeError
    remedy = "They must be whole, ordinary files inside the model's folder."
    with refusing(failures, ModelError, f"The external weights of {path} cannot be read", remedy):
        # This call keeps external data inside the model's folder.
        onnx.load_external_data_for_model(model, str(path.absolute().parent))
    return inlined(model)


def inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    failures = onnx.checker.ValidationError, RuntimeError, ValueError
    cause = "The model's functions cannot be expanded"
    with refusing(failures, ModelError, cause, "Export it again."):
        return onnx.inliner.inline_local_functions(model) if model.functions else model


def weight_files(path: Path) -> list[Path]:
    """The files that hold a model's external weights. A file that is not ONNX has none."""
    if format_suffix(path) == ".nnet" or not path.is_file():
        return []
    try:
        model = _parsed(path)
    except UnrectifyError:
        return []
    entries = (entry for tensor in _tensors(model) for entry in tensor.external_data)
    names = {entry.value for entry in entries if entry.key == "location"}
    return [path.parent / name for name in sorted(names)]


def _tensors(message: Message) -> Iterator[onnx.TensorProto]:
    """Initializers, dense or sparse, and attributes, in the graph, its branches and functions."""
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for part in [value] if isinstance(value, Message) else value:
                yield from _tensors(part)
