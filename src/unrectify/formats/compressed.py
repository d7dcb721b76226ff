"""Reading a whole file, which is unpacked first if its name ends in ``.gz``."""

import gzip
import zlib
from pathlib import Path

from unrectify.formats.refusals import refusing
from unrectify.support.errors import LimitError, UnrectifyError

MAX_MODEL_BYTES = 1 << 31  # The most that protobuf can parse.
MAX_TEXT_BYTES = 1 << 29
_FIRST_BYTES = 1 << 24


def format_suffix(path: Path) -> str:
    """The suffix that names the format, in lower case: ".onnx" for ``net.ONNX.gz``."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_bytes(path: Path, limit: int, error: type[UnrectifyError]) -> bytes:
    """The content. One that unpacks to more than ``limit`` bytes is refused before it is held."""
    if path.suffix.lower() != ".gz":
        with refusing(OSError, error, f"Cannot read {path}", "Check the path."):
            return path.read_bytes()
    remedy = "Download it again or, if it is unpacked already, take .gz off its name."
    failures = OSError, EOFError, zlib.error
    cause = f"{path} is not a whole gzip file"
    with refusing(failures, error, cause, remedy), gzip.open(path) as file:
        if len(content := file.read(_FIRST_BYTES)) < _FIRST_BYTES:
            return content
        if file.seek(limit + 1) > limit:
            raise LimitError(
                f"{path} unpacks to more than the limit of {limit >> 20:,} MiB.",
                remedy="Check that it is the file that you meant.",
            )
        file.rewind()
        return file.read()


def read_text(path: Path, error: type[UnrectifyError]) -> str:
    return read_bytes(path, MAX_TEXT_BYTES, error).decode("utf-8-sig", "replace")
