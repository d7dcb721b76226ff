"""Opening files with clear errors, and writing them whole or not at all."""

import os
import shutil
import stat
import sys
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from unrectify.support.errors import UnrectifyError
from unrectify.support.scratch import scratch_folder, scratch_name, temporary
from unrectify.support.suffixes import FOLDER, PICTURE, REGION_TABLE, Format

PathLike = str | os.PathLike[str]
_MOST_LINKS = 40


def expanded(path: PathLike) -> Path:
    return Path(os.path.expanduser(path))


def existing_file(path: PathLike, error: type[UnrectifyError]) -> Path:
    file = expanded(path)
    try:
        status = _status(file)
    except OSError as cause:
        raise error(f"Cannot read {file}: {cause.strerror}. Check the path.") from cause
    if status is None:
        raise error(f"{file} does not exist. Check the path.")
    if stat.S_ISDIR(status.st_mode):
        raise error(f"{file} is a folder. Name a file in it.")
    return file


def writable_file(path: PathLike, kind: Format | None = None) -> Path:
    """Refuse an impossible destination, best before the work that would fill it."""
    file = expanded(path)
    with _refusing_failures(file):
        if _status(file) and file.is_dir():
            raise UnrectifyError(f"{file} is a folder. Name a file to write.")
        if kind:
            kind.check(file)
        if _descriptor(file) is None and file.exists() and not os.access(file, os.W_OK):
            raise UnrectifyError(f"{file} is read-only. Name another file, or change its mode.")
        if not is_stream(file):
            if kind:
                kind.check(file.resolve())
            _check_folder(file, file.resolve().parent)
    return file


def picture_format(path: PathLike) -> str:
    """The format to write there, if that is possible. A pipe or device takes PNG by default."""
    file = writable_file(path, PICTURE)
    if file.suffix.lower() in PICTURE.suffixes:
        return file.suffix[1:].lower()
    if not is_stream(file):
        raise UnrectifyError(f"Cannot tell the picture's format from {path}. {PICTURE.remedy}")
    return "png"


def table_format(path: PathLike) -> str:
    """The suffix of a table of regions, if it can be written there."""
    file = writable_file(path, REGION_TABLE)
    if file.suffix.lower() not in REGION_TABLE.suffixes:
        raise UnrectifyError(f"The name {file} tells no format.", remedy=REGION_TABLE.remedy)
    return file.suffix.lower()


def writable_folder(path: PathLike) -> Path:
    """Refuse anything but an empty folder, or a new one in a folder that exists."""
    folder = expanded(path)
    with _refusing_failures(folder):
        if not _status(folder):
            FOLDER.check(folder)
            _check_folder(folder, folder.resolve().parent)
        elif folder.is_dir() and not any(folder.iterdir()):
            _check_folder(folder, folder)
        else:
            raise UnrectifyError(f"{folder} already exists. Name a new or empty folder.")
    return folder


def check_distinct(inputs: Iterable[PathLike], outputs: Mapping[str, PathLike]) -> None:
    """Refuse an output that is also an input or another output, under whatever name.

    The keys of ``outputs`` say what each is, such as the option that named it.
    """
    read = {_identity(file): file for file in map(expanded, inputs) if os.path.isfile(file)}
    written: dict[Hashable, str] = {}
    printed = {_identity(n): name for n, name in ((2, "standard error"), (1, "standard output"))}
    for role, path in outputs.items():
        file = expanded(path)
        key = _identity(file)
        if key in read:
            alias = "" if read[key] == file else f" ({read[key]})"
            raise UnrectifyError(
                f"{file} is one of the inputs{alias}, and would be lost. Name another file."
            )
        other = written.get(key) or (None if is_stream(file) else printed.get(key))
        if other and key != _identity(Path(os.devnull)):
            raise UnrectifyError(
                f"Both {other} and {role} would be written to {file}. Give each its own file."
            )
        written[key] = role


def is_stream(file: Path) -> bool:
    """Whether this is a pipe, a device or an open descriptor, which must not be replaced."""
    is_special = os.path.exists(file) and not (file.is_file() or file.is_dir())
    return is_special or _descriptor(file) is not None


@contextmanager
def replacing(path: PathLike, kind: Format | None = None) -> Iterator[Path]:
    """Yield a scratch file, whose content goes to ``path`` once the block has succeeded."""
    file = writable_file(path, kind)
    with _refusing_failures(file):
        if is_stream(file):
            with scratch_folder() as folder:
                yield folder / "content"
                _send(folder / "content", file)
            return
        file = file.resolve()
        scratch, old = scratch_name(file.parent), _status(file)
        with temporary(scratch):
            scratch.touch(0o600 if old else 0o666, exist_ok=False)
            yield scratch
            if old:
                _copy_permissions(file, old, scratch)
            scratch.replace(file)


@contextmanager
def writing_as_it_comes(path: PathLike, kind: Format | None = None) -> Iterator[TextIO]:
    """Yield an emptied text file, for a record whose lines must outlast a run that is killed."""
    file = writable_file(path, kind)
    descriptor = _descriptor(file)
    with _refusing_failures(file):
        target = file if descriptor is None else os.dup(descriptor)
        with open(target, "w", buffering=1, encoding="utf-8", newline="") as stream:
            yield stream


@contextmanager
def filling(path: PathLike, last: str) -> Iterator[Path]:
    """Yield a scratch folder, whose files go to the folder ``path`` once the block has succeeded.

    A folder that exists is kept, since it may be a mount point or a working folder. The file
    named ``last`` then arrives after all the others.
    """
    folder = writable_folder(path).resolve()
    exists = folder.exists()
    with _refusing_failures(path), scratch_folder(folder if exists else folder.parent) as scratch:
        work = scratch / "files"
        work.mkdir()
        yield work
        if not exists:
            work.rename(folder)
            return
        with temporary() as moved:
            for file in sorted(work.iterdir(), key=lambda file: file.name == last):
                if os.path.lexists(folder / file.name):
                    raise FileExistsError(f"another program has put {file.name} there")
                moved.append(folder / file.name)
                file.rename(moved[-1])
            moved.clear()


@contextmanager
def _refusing_failures(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnrectifyError(
            f"Cannot write {path}: {error.strerror or error}. Choose another place."
        ) from error


def _status(file: Path) -> os.stat_result | None:
    try:
        return file.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None


def _check_folder(file: Path, folder: Path) -> None:
    if not folder.is_dir():
        raise UnrectifyError(f"Cannot write {file}: the folder {folder} does not exist. Make it.")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise UnrectifyError(f"Cannot write {file}: the folder {folder} is read-only. Use another.")


def _identity(file: Path | int) -> Hashable:
    """Equal for all the names of one file, whether or not it exists yet."""
    with suppress(OSError):
        if (status := os.stat(file)).st_ino:
            return status.st_dev, status.st_ino
    return file if isinstance(file, int) else os.path.normcase(os.path.realpath(file))


def _descriptor(file: Path) -> int | None:
    """The open descriptor that a name such as /dev/stdout stands for."""
    for _ in range(_MOST_LINKS):
        if file.name.isdecimal() and os.path.realpath(file.parent) == os.path.realpath("/dev/fd"):
            return int(file.name)
        if not os.path.islink(file):
            break
        file = file.parent / file.readlink()
    return None


def _send(content: Path, file: Path) -> None:
    """A descriptor is not opened again, which would truncate a file that it appends to."""
    descriptor = _descriptor(file)
    if descriptor == 1 and sys.stdout:
        sys.stdout.flush()
    with (
        content.open("rb") as source,
        open(file if descriptor is None else os.dup(descriptor), "wb") as target,
    ):
        shutil.copyfileobj(source, target)


def _copy_permissions(file: Path, old: os.stat_result, scratch: Path) -> None:
    if hasattr(os, "chown"):
        for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
            with suppress(OSError):  # Not everyone may give a file away.
                os.chown(scratch, owner, group)
    with suppress(PermissionError):  # Some file systems have no modes.
        shutil.copystat(file, scratch)  # This also copies an access control list.
        os.utime(scratch)
        if scratch.stat().st_gid != old.st_gid:  # A new group gets only what everyone had.
            scratch.chmod(stat.S_IMODE(old.st_mode) & ~stat.S_IRWXG | (old.st_mode & 0o7) << 3)
