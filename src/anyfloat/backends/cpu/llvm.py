"""The only file that touches llvmlite: text in, machine code out."""

from __future__ import annotations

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
# JITLink keeps a library's sections together, which the small code model needs. It lacks Windows support.
_WINDOWS = sys.platform == "win32"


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
def triple(architecture: str) -> str:
    with _lock:
        own = str(_binding().get_process_triple())
    is_own = own.replace("arm64", "aarch64").startswith(architecture)
    return own if is_own else f"{architecture}-unknown-linux-gnu"


@cache
def _machine(architecture: str, model: str, features: str) -> Any:
    target = _binding().Target.from_triple(triple(architecture))
    if _WINDOWS:
        return target.create_target_machine(model, features, opt=2, jit=True)
    return target.create_target_machine(model, features, opt=2, reloc="pic", codemodel="small")


def emit(source: str, architecture: str, model: str, features: str, *, assembly: bool = False) -> bytes:
    """Compile LLVM IR to an object file, or to assembly text.

    No IR pass is run: the tracer has shared and hoisted, and the printer writes vectors in SSA form.
    """
    with _lock:
        binding, machine = _binding(), _machine(architecture, model, features)
        with binding.create_context() as context, binding.parse_assembly(source, context) as module:
            module.triple = machine.triple
            module.data_layout = str(machine.target_data)
            module.verify()
            return bytes(machine.emit_assembly(module).encode() if assembly else machine.emit_object(module))


@cache
def _linker() -> Any:
    return _binding().create_lljit_compiler(use_jit_link=not _WINDOWS, suppress_errors=True)


class Library:
    """Machine code in memory, for as long as this object lives. It may call nothing outside itself."""

    def __init__(self, image: bytes, symbol: str) -> None:
        with _lock:
            builder = _binding().JITLibraryBuilder().add_object_img(image).export_symbol(symbol)
            self._tracker = builder.link(_linker(), f"library{next(_library_numbers)}")
            self.address = int(self._tracker[symbol])

    def keep_forever(self) -> None:
        """Leave the code mapped even at exit, when a daemon thread may still be running it."""
        self._tracker.detach()
