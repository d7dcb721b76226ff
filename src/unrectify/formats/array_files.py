"""Samples in ``.npy``, ``.npz`` and MNIST idx files."""

import gzip
import math
import zipfile
import zlib
from pathlib import Path

import numpy as np

from unrectify.support.errors import DataError, first_line
from unrectify.support.sizes import BATCH_VALUES

_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """The file's arrays by name. A file of one array calls it ""."""
    try:
        if path.suffix.lower() not in (".npy", ".npz"):
            return {"": _read_idx(path)}
        content = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(content, np.ndarray):
            return {"": content}
        with content:
            arrays = {name: a for name, a in content.items() if isinstance(a, np.ndarray)}
        if not arrays:
            raise ValueError("it holds no arrays")
        return arrays
    except (OSError, EOFError, ValueError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(
            f"{path} cannot be read: {first_line(error).split('. ')[0]}. Give a whole .npy, .npz, "
            "idx, CSV, TSV or Parquet file of plain numbers or strings, not of Python objects."
        ) from error


def _read_idx(path: Path) -> np.ndarray:
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        magic = file.read(4)
        if len(magic) < 4 or any(magic[:2]) or magic[2] not in _IDX_TYPES:
            raise ValueError("its format is unknown")
        shape = np.frombuffer(file.read(4 * magic[3]), ">u4", magic[3]).tolist()
        dtype, content = np.dtype(_IDX_TYPES[magic[2]]), bytearray()
        # Read in pieces, so that a header that lies about the size allocates nothing.
        while (missing := math.prod(shape) * dtype.itemsize - len(content)) > 0:
            if not (piece := file.read(min(missing, BATCH_VALUES))):
                raise ValueError("it is truncated")
            content += piece
        if file.read(1):  # Reaching the end also makes gzip check its checksum.
            raise ValueError("it is longer than its header says")
    return np.frombuffer(content, dtype).reshape(shape)
