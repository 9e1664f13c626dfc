"""hiprtc: HIP C++ in, a code object out. It needs no GPU."""

import os
import sys
from contextlib import suppress
from ctypes import CDLL, byref, c_char_p, c_int, c_size_t, c_void_p, create_string_buffer
from functools import cache
from pathlib import Path
from typing import Any

from anyfloat.backends.cuda.targets import CudaTarget
from anyfloat.errors import DeviceError, KernelError

#: These options give IEEE 754 as a CPU has it. Above all, there is no FMA unless the kernel asks for one.
_STRICT = (
    "-O3",
    "-ffp-contract=off",
    "-fno-gpu-flush-denormals-to-zero",
    "-fhip-fp32-correctly-rounded-divide-sqrt",
)
_P = c_void_p
#: The arguments of each function, from hiprtc.h.
_SIGNATURES = {
    "hiprtcVersion": (_P, _P),
    "hiprtcCreateProgram": (_P, _P, _P, c_int, _P, _P),
    "hiprtcCompileProgram": (_P, c_int, _P),
    "hiprtcGetProgramLogSize": (_P, _P),
    "hiprtcGetProgramLog": (_P, _P),
    "hiprtcGetCodeSize": (_P, _P),
    "hiprtcGetCode": (_P, _P),
    "hiprtcDestroyProgram": (_P,),
}


def find_library(name: str) -> CDLL | None:
    """One of ROCm's libraries: under ROCM_PATH or HIP_PATH, where the system looks, or in the usual place.

    One that is loaded already comes first. PyTorch brings its own, and two would share no streams.
    """
    roots = [Path(root) for key in ("ROCM_PATH", "HIP_PATH") if (root := os.environ.get(key))]
    if sys.platform == "win32":
        found = [
            str(file) for root in roots for file in sorted(root.glob(f"bin/{name}[0-9_]*.dll"), reverse=True)
        ]
        candidates = [*found, f"{name}_7.dll", f"{name}_6.dll"]
    else:
        files = [f"lib{name}.so{version}" for version in ("", ".7", ".6")]
        for file in files:
            with suppress(OSError):
                return CDLL(file, os.RTLD_NOLOAD)
        folders = [*(f"{root}/lib/" for root in roots), "", "/opt/rocm/lib/"]
        candidates = [folder + file for folder in folders for file in files]
    for candidate in candidates:
        with suppress(OSError):
            return CDLL(candidate)
    return None


@cache
def _library() -> CDLL:
    library = find_library("hiprtc")
    if library is None:
        raise DeviceError(
            "hip: hiprtc was not found; install ROCm 6 or later, and set ROCM_PATH to its folder"
        )
    for name, arguments in _SIGNATURES.items():
        getattr(library, name).argtypes = arguments
    return library


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_library(), name)(*arguments):
        raise DeviceError(f"hip: {name} failed with code {status}")


def name() -> str:
    major = c_int()
    minor = c_int()
    _call("hiprtcVersion", byref(major), byref(minor))
    return f"hiprtc {major.value}.{minor.value}"


def options_for(target: CudaTarget) -> tuple[str, ...]:
    return (f"--offload-arch={target.architecture}", *_STRICT)


def compile(source: str, options: tuple[str, ...]) -> bytes:
    program = _P()
    _call("hiprtcCreateProgram", byref(program), source.encode(), b"kernel.hip", 0, None, None)
    try:
        given = (c_char_p * len(options))(*(each.encode() for each in options))
        if _library().hiprtcCompileProgram(program, len(options), given):
            raise KernelError(
                f"{name()} refused a kernel: {_read(program, 'ProgramLog').decode(errors='replace')[:2000]}"
            )
        return _read(program, "Code")
    finally:
        _call("hiprtcDestroyProgram", byref(program))


def _read(program: c_void_p, what: str) -> bytes:
    size = c_size_t()
    _call(f"hiprtcGet{what}Size", program, byref(size))
    contents = create_string_buffer(size.value + 1)
    _call(f"hiprtcGet{what}", program, contents)
    return contents.raw[: size.value]
