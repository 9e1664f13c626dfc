"""The only file that touches llvmlite: text in, machine code out."""

from __future__ import annotations

import ctypes
import itertools
import os
import sys
import threading
from functools import cache
from typing import Any

# LLVM's state is not safe to share, nor to copy into a child process half changed.
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)

_library_numbers = itertools.count()


@cache
def _binding() -> Any:
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return binding


def version() -> str:
    with _lock:
        return ".".join(map(str, _binding().llvm_version_info))


@cache
def host_features() -> dict[str, bool]:
    with _lock:
        try:
            return dict(_binding().get_host_cpu_features())
        except RuntimeError:  # some systems do not tell
            return {}


def host_model() -> str:
    with _lock:
        return str(_binding().get_host_cpu_name())


@cache
def host_triple() -> str:
    """This process's, which under emulation is not the machine's."""
    with _lock:
        return str(_binding().get_process_triple())


def host_architecture() -> str:
    return host_triple().partition("-")[0].replace("arm64", "aarch64")


def _has_jit_link(triple: str) -> bool:
    """JITLink keeps a library's sections together, which the small code model needs."""
    return "windows" not in triple


@cache
def _machine(triple: str, model: str, features: str) -> Any:
    target = _binding().Target.from_triple(triple)
    if _has_jit_link(triple):
        return target.create_target_machine(model, features, opt=2, reloc="pic", codemodel="small")
    return target.create_target_machine(model, features, opt=2, jit=True)


def emit(source: str, triple: str, model: str, features: str, *, assembly: bool = False) -> bytes:
    """Compile LLVM IR to an object file, or to assembly text.

    No IR pass is run: the tracer has shared and hoisted, and the printer writes vectors in SSA form.
    """
    with _lock:
        binding, machine = _binding(), _machine(triple, model, features)
        with binding.create_context() as context, binding.parse_assembly(source, context) as module:
            module.triple = machine.triple
            module.data_layout = str(machine.target_data)
            module.verify()
            return bytes(machine.emit_assembly(module).encode() if assembly else machine.emit_object(module))


@cache
def _linker() -> Any:
    return _binding().create_lljit_compiler(use_jit_link=_has_jit_link(host_triple()), suppress_errors=True)


class Library:
    """Machine code in memory, for as long as this object lives. It may call nothing outside itself."""

    def __init__(self, image: bytes, symbol: str) -> None:
        with _lock:
            builder = _binding().JITLibraryBuilder().add_object_img(image).export_symbol(symbol)
            if sys.platform == "win32":  # which has a frame of more than a page touched by this routine
                probe = ctypes.cast(ctypes.WinDLL("ntdll")["__chkstk"], ctypes.c_void_p)
                builder.import_symbol("__chkstk", probe.value)
            self._tracker = builder.link(_linker(), f"library{next(_library_numbers)}")
            self.address = int(self._tracker[symbol])

    def keep_forever(self) -> None:
        """Leave the code mapped even at exit, when a daemon thread may still be running it."""
        self._tracker.detach()
