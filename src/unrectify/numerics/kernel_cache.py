"""numba's cache on disk, made safe against damage. Whatever fails, the kernel is compiled again.

numba trusts its files. An empty one raises an error on every run, and a changed byte of machine
code would be executed.
"""

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys

_CHECKSUM_BYTES = hashlib.sha256().digest_size
# Kernels take formulas, types and constants from these, so an edit must outdate the cache.
SHARED_SOURCES = [
    Path(__file__).parents[1] / name
    for name in (
        "numerics/rounding.py",
        "propagation/relaxation.py",
        "propagation/zeros.py",
        "search/inputs/blocks.py",
        "lipschitz_bounds/branching/units.py",
    )
]


class KernelCache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp(), [f.read_bytes() for f in SHARED_SOURCES]
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """numba would first import all that it can compile, which takes longer than the loading."""
        rtsys.initialize(target_context)
        return self._load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # The disk or the quota is full, or the folder has gone.
            super().save_overload(sig, data)


class _CheckedFiles(IndexDataCacheFile):
    """Each file starts with a checksum. One that fails it counts as absent, and is written anew."""

    def save(self, key: Any, data: Any) -> None:
        super().save(key, (key, data))

    def load(self, key: Any) -> Any:
        # After a failed write, or a race of two processes, the index can name the wrong file.
        stored_key, data = super().load(key) or (None, None)
        return data if stored_key == key else None

    def _load_index(self) -> dict[Any, str]:
        return self._read(self._index_path) or {}

    def _save_index(self, overloads: dict[Any, str]) -> None:
        self._write(self._index_path, overloads)

    def _load_data(self, name: str) -> Any:
        return self._read(self._data_path(name))

    def _save_data(self, name: str, data: Any) -> None:
        self._write(self._data_path(name), data)

    def _checksum(self, content: bytes) -> bytes:
        """A file of another numba, or of another version of the source, fails it too."""
        return hashlib.sha256(repr((self._version, self._source_stamp)).encode() + content).digest()

    def _read(self, path: str) -> Any:
        with suppress(OSError):
            stored = Path(path).read_bytes()
            if stored[:_CHECKSUM_BYTES] == self._checksum(content := stored[_CHECKSUM_BYTES:]):
                return pickle.loads(content)
        return None

    def _write(self, path: str, value: Any) -> None:
        content = self._dump(value)
        with self._open_for_write(path) as file:
            file.write(self._checksum(content) + content)
