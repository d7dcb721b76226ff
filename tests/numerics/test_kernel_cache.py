"""A kernel gives its result whatever state its cache is in, and a damaged cache heals."""

import errno
import os
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numba
import pytest
from numba.core import caching, event

from unrectify.cli.streams import notices_shown
from unrectify.numerics.compiling import inlined, kernel
from unrectify.numerics.kernel_cache import SHARED_SOURCES
from unrectify.support import clock
from unrectify.support.budget import Budget


def new_kernel():
    """The same kernel, as a new process would find it."""

    def triple(x):
        return 3 * x

    return kernel(triple)


def is_read_from_disk(x=7):
    triple = new_kernel()
    assert repr(triple(x)) == repr(3 * x)
    return bool(triple.stats.cache_hits)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path


def flipped(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda whole: whole[:-9], lambda whole: whole[::-1], flipped]
)
def test_a_damaged_file_is_replaced(folder, suffix, damage):
    assert not is_read_from_disk()
    (path,) = folder.rglob(f"*.{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    assert not is_read_from_disk()
    assert is_read_from_disk()


def test_the_code_for_other_types_is_not_taken(folder):
    assert not is_read_from_disk(7) and not is_read_from_disk(0.5)
    for_integers, for_floats = sorted(folder.rglob("*.nbc"))
    for_floats.write_bytes(for_integers.read_bytes())
    assert not is_read_from_disk(0.5)
    assert is_read_from_disk(7) and is_read_from_disk(0.5)


def test_an_edit_to_a_shared_formula_outdates_the_cache(folder, monkeypatch):
    assert "relaxation.py" in [path.name for path in SHARED_SOURCES]
    shared = folder / "shared.py"
    monkeypatch.setattr("unrectify.numerics.kernel_cache.SHARED_SOURCES", [shared])
    for text in ("one", "two"):
        shared.write_text(text)
        assert not is_read_from_disk()
        assert is_read_from_disk()


def full(*arguments):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def test_a_full_disk(folder, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", full)
        assert not is_read_from_disk()
    assert not any(path.is_file() for path in folder.rglob("*"))
    assert not is_read_from_disk()
    assert is_read_from_disk()


def test_no_writable_folder(monkeypatch):
    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", full)
    assert not is_read_from_disk() and not is_read_from_disk()


@inlined
def twice(x):
    return 2 * x


def test_the_first_call_from_several_threads():
    compiled, start = kernel(lambda x: twice(x) + twice(1)), threading.Barrier(4)

    def call(x):
        start.wait()
        return compiled(x)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(call, [1, 0.5, 2, 1.5])) == [4, 3, 6, 5]


def test_a_command_says_once_that_it_compiles(capsys, monkeypatch):
    with notices_shown():
        assert not is_read_from_disk(7) and not is_read_from_disk(0.5)
    assert capsys.readouterr().err == "Compiling kernels for this machine. Later runs reuse them.\n"
    with notices_shown():
        assert is_read_from_disk()
    assert not is_read_from_disk(1j)  # The library itself only logs.
    assert not capsys.readouterr().err
    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", full)
    with notices_shown():
        assert not is_read_from_disk()
    assert "NUMBA_CACHE_DIR" in capsys.readouterr().err


class SlowCompiler(event.Listener):
    """A wall clock that moves only while numba runs its passes, by a minute for each."""

    wall = 1000.0

    def on_start(self, _):
        self.wall += 60

    on_end = on_start


def test_compiling_is_not_charged_to_a_budget(monkeypatch):
    compiler = SlowCompiler()
    monkeypatch.setattr(time, "time", lambda: compiler.wall)
    monkeypatch.setattr(clock, "_state", (0.0, None))
    budget = Budget.of(5)
    with event.install_listener("numba:run_pass", compiler):
        assert not is_read_from_disk()
    assert compiler.wall > 1060 and budget.seconds_left == 5
    compiler.wall += 2
    assert budget.seconds_left == 3
    sent = pickle.dumps(budget)
    monkeypatch.setattr(clock, "_state", (0.0, None))  # As in a process that compiled nothing.
    assert pickle.loads(sent).seconds_left == 3
