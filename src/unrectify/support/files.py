"""Opening files with clear errors, and writing them whole or not at all."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from unrectify.support.errors import UnrectifyError

PathLike = str | os.PathLike[str]


def existing_file(path: PathLike, error: type[UnrectifyError]) -> Path:
    file = Path(path).expanduser()
    if file.is_dir():
        raise error(f"{file} is a folder. Name a file in it.")
    if not file.exists():
        raise error(f"{file} does not exist. Check the path.")
    return file


def writable_file(path: PathLike, inputs: Iterable[PathLike | None] = ()) -> Path:
    """Refuse an impossible destination, best before the work that would fill it."""
    file = Path(path).expanduser()
    if file.is_dir():
        raise UnrectifyError(f"{file} is a folder. Name a file to write.")
    if any(source and file.resolve() == Path(source).expanduser().resolve() for source in inputs):
        raise UnrectifyError(f"{file} is one of the inputs, and would be lost. Name another file.")
    if not file.parent.is_dir():
        raise UnrectifyError(f"Cannot write {file}: the folder {file.parent} does not exist.")
    return file


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch file, which takes the place of ``path`` once the block has succeeded."""
    file = writable_file(path).resolve()
    scratch = file.with_name(f".{secrets.token_hex(6)}{file.suffix}")
    try:
        yield scratch
        scratch.replace(file)
    except OSError as error:
        raise UnrectifyError(
            f"Cannot write {path}: {error.strerror or error}. Choose another place."
        ) from error
    finally:
        scratch.unlink(missing_ok=True)
