"""The only file that touches llvmlite: text in, machine code out."""

from __future__ import annotations

import ctypes
import itertools
import sys
from collections import deque
from collections.abc import Callable
from functools import cache, partial, wraps
from typing import Any, ParamSpec, TypeVar

from anyfloat.process.interrupts import Finalized, uninterrupted
from anyfloat.process.locks import Lock

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")
_lock = Lock()
#: The code of each library, by its number. It is held here, so that llvmlite's finalizers never run on it.
_trackers: dict[int, Any] = {}
_unused: deque[int] = deque()
_library_numbers = itertools.count()


def _exclusive(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Make a function run under the lock, and uninterrupted.

    LLVM's state is not safe to share, and llvmlite frees objects twice if it is interrupted.
    """

    def locked(work: Callable[[], _Result]) -> _Result:
        with _lock:
            return work()

    @wraps(function)
    def call(*arguments: _Parameters.args, **keywords: _Parameters.kwargs) -> _Result:
        return uninterrupted(locked, partial(function, *arguments, **keywords))

    return call


@cache
def _binding() -> Any:
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return binding


@cache
@_exclusive
def version() -> str:
    return ".".join(map(str, _binding().llvm_version_info))


@cache
@_exclusive
def host_features() -> dict[str, bool]:
    try:
        return dict(_binding().get_host_cpu_features())
    except RuntimeError:  # some systems do not tell
        return {}


@_exclusive
def host_model() -> str:
    return str(_binding().get_host_cpu_name())


@cache
@_exclusive
def host_triple() -> str:
    """This process's target triple, which under emulation is not the machine's."""
    return str(_binding().get_process_triple())


def host_architecture() -> str:
    return host_triple().partition("-")[0].replace("arm64", "aarch64")


def _has_jit_link(triple: str) -> bool:
    """Whether JITLink is used. It keeps a library's sections together, as the small code model needs."""
    return "windows" not in triple


@cache
def _machine(triple: str, model: str, features: str) -> Any:
    target = _binding().Target.from_triple(triple)
    if _has_jit_link(triple):
        return target.create_target_machine(model, features, opt=2, reloc="pic", codemodel="small")
    return target.create_target_machine(model, features, opt=2, jit=True)


@_exclusive
def emit(source: str, triple: str, model: str, features: str, *, assembly: bool = False) -> bytes:
    """Compile LLVM IR to an object file, or to assembly text.

    No IR pass is run: the tracer has shared and hoisted, and the printer writes vectors in SSA form.
    """
    binding = _binding()
    machine = _machine(triple, model, features)
    with binding.create_context() as context, binding.parse_assembly(source, context) as module:
        module.triple = machine.triple
        module.data_layout = str(machine.target_data)
        module.verify()
        return bytes(machine.emit_assembly(module).encode() if assembly else machine.emit_object(module))


@cache
def _linker() -> Any:
    return _binding().create_lljit_compiler(use_jit_link=_has_jit_link(host_triple()), suppress_errors=True)


class Library(Finalized):
    """Machine code in memory, for as long as this object lives. It may call nothing outside itself."""

    @_exclusive
    def __init__(self, image: bytes, symbol: str) -> None:
        while _unused:
            _trackers.pop(_unused.pop()).close()
        builder = _binding().JITLibraryBuilder().add_object_img(image).export_symbol(symbol)
        if sys.platform == "win32":  # which has a frame of more than a page touched by this routine
            probe = ctypes.cast(ctypes.WinDLL("ntdll")["__chkstk"], ctypes.c_void_p)
            builder.import_symbol("__chkstk", probe.value)
        self._number = next(_library_numbers)
        _trackers[self._number] = builder.link(_linker(), f"library{self._number}")
        self.address = int(_trackers[self._number][symbol])
        self._finalizer = partial(_unused.append, self._number)

    @_exclusive
    def keep_forever(self) -> None:
        """Leave the code mapped even at exit, when a daemon thread may still be running it."""
        _trackers[self._number].detach()
