"""How kernels are compiled and cached.

A kernel is compiled on its first call, so a run pays only for those that it uses. Budgets stand
still meanwhile, and the logger of this module says what is going on. Callers prepare nothing.
"""

import functools
import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite import binding
from numba import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import is_jitted

from unrectify.numerics.kernel_cache import KernelCache
from unrectify.support import clock

Function = TypeVar("Function", bound=Callable[..., Any])

_log = logging.getLogger(__name__)
_ONCE = "Compiling kernels for this machine. Later runs reuse them."
_EVERY_TIME = (
    "Compiling kernels. No folder for them is writable, so set NUMBA_CACHE_DIR to one if later "
    "runs should reuse them."
)

# Kernels allocate nothing, so they need no reference counting. None uses fastmath: it would let
# the compiler change the outcome of a sign test.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


class _HelperLibrary(JITCodeLibrary):
    """A helper's code, which is only ever linked into kernels and optimised there.

    numba would also optimise it, and make machine code of it, at every level of the calls.
    """

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        # numba stores a pointer in each function's environment variable, so that has to exist.
        variables = [v for v in self._final_module.global_variables if "NumbaEnv" in v.name]
        code, self._finalized = self._final_module, True
        self._get_module_for_linking()
        self._final_module: Any = binding.parse_assembly("\n".join(map(str, variables)))
        self._final_module.data_layout, self._final_module.triple = code.data_layout, code.triple
        super()._finalize_final_module()


class _CompactLibrary(_HelperLibrary):
    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if not (function.is_declaration or "alwaysinline" in function.attributes):
                function.attributes.add("noinline")
                function.attributes.add("optsize")
        super().add_ir_module(module)


class _HelperCompiler(Compiler):
    library = _HelperLibrary

    def define_pipelines(self) -> Any:
        self.state.library = self.library(self.state.targetctx.codegen(), "helper")
        return super().define_pipelines()


class _CompactCompiler(_HelperCompiler):
    library = _CompactLibrary


@functools.cache
def _digest(folders: frozenset[Path]) -> str:
    """numba's cache misses edits to a callee in another file, so its names carry whole folders."""
    files = sorted(file for folder in folders for file in folder.glob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:10]


def _folders_behind(function: Callable[..., Any]) -> frozenset[Path]:
    """The folder of a function, and of all compiled ones that its module imports, and so on."""
    files, waiting = set(), [function]
    while waiting:
        if (file := (one := waiting.pop()).__code__.co_filename) not in files:
            files.add(file)
            waiting += [x.py_func for x in one.__globals__.values() if is_jitted(x)]
    return frozenset(Path(file).parent for file in files)


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    function.__qualname__ += f"_{_digest(_folders_behind(function))}"
    compiled: Any = numba.njit(function, nogil=True, **_OPTIONS)
    notice, compile_for = _EVERY_TIME, compiled._compiler.compile
    with suppress(RuntimeError, OSError):  # No cache folder is writable.
        compiled._cache, notice = KernelCache(function), _ONCE

    def compile_off_the_clock(*signature: Any) -> Any:
        with clock.stopped():  # numba's lock lets only one thread compile at a time.
            _log.info(notice)
            return compile_for(*signature)

    compiled._compiler.compile = compile_off_the_clock
    return cast(Function, compiled)


def inlined(function: Function) -> Function:
    """Compile a function that only kernels call."""
    return _helper(function, forceinline=True)


def outlined(function: Function) -> Function:
    """The same for a large function, which is not worth compiling again inside each caller."""
    return _helper(function)


def compact(function: Function) -> Function:
    """The same for one whose loops are too short to be worth unrolling or vectorising."""
    return _helper(function, _CompactCompiler)


def _helper(function: Function, compiler: Any = _HelperCompiler, **options: Any) -> Function:
    options |= _OPTIONS | {"no_cpython_wrapper": True, "pipeline_class": compiler}
    compiled: Any = numba.njit(function, **options)
    template_for = compiled.get_call_template
    # numba would otherwise compile it anew for every constant that a variable starts from.
    compiled.get_call_template = lambda given, named: template_for(tuple(map(_plain, given)), named)
    return cast(Function, compiled)


def _plain(kind: Any) -> Any:
    if isinstance(kind, types.NamedTuple | types.NamedUniTuple):
        return types.BaseTuple.from_types(list(map(_plain, kind.types)), kind.instance_class)
    return types.unliteral(kind)
