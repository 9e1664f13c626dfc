"""NVRTC: CUDA C++ in, machine code out. It needs no driver."""

from functools import cache
from typing import Any

from anyfloat.backends.cuda.targets import OLDEST_CAPABILITY
from anyfloat.errors import DeviceError, KernelError

#: These options give IEEE 754 as a CPU has it. Above all, there is no FMA unless the kernel asks for one.
_STRICT = ("--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true", "--std=c++17")
_OLDER = 'pip install "anyfloat[cuda12]"'


@cache
def _library() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError):
        raise DeviceError('cuda: NVRTC is missing; add the extra with pip install "anyfloat[cuda]"') from None
    return nvrtc


def _call(name: str, *arguments: Any) -> Any:
    status, *results = getattr(_library(), name)(*arguments)
    if status:
        raise DeviceError(f"cuda: {name} failed with {getattr(status, 'name', status)}")
    return results[0] if len(results) == 1 else results


def name() -> str:
    return "NVRTC {}.{}".format(*_call("nvrtcVersion"))


def options_for(gpu: str, capability: int, driver_version: int) -> tuple[tuple[str, ...], int]:
    """The options for a GPU, and the capability that its code may use."""
    known = sorted(_call("nvrtcGetSupportedArchs"))
    described = f"cuda: the {gpu} has compute capability {capability / 10}"
    if capability < OLDEST_CAPABILITY:
        raise DeviceError(
            f'{described}, and anyfloat needs {OLDEST_CAPABILITY / 10}; use device="webgpu" or "cpu"'
        )
    if capability < known[0]:
        raise DeviceError(
            f"{described}, and {name()} begins at {known[0] / 10}; get an older one with {_OLDER}"
        )
    if driver_version // 1000 < _call("nvrtcVersion")[0]:
        raise DeviceError(
            f"cuda: the driver runs CUDA {driver_version // 1000}, which cannot load the code of {name()}; "
            f"update the driver, or use {_OLDER}"
        )
    # Machine code runs on later GPUs of its generation. For a later generation, the driver compiles PTX.
    best = max(each for each in known if each <= capability)
    kind = "sm" if best // 10 == capability // 10 else "compute"
    return (f"--gpu-architecture={kind}_{best}", *_STRICT), best


def compile(source: str, options: tuple[str, ...]) -> bytes:
    program = _call("nvrtcCreateProgram", source.encode(), b"kernel.cu", 0, [], [])
    try:
        (status,) = _library().nvrtcCompileProgram(program, len(options), [each.encode() for each in options])
        if status:
            raise KernelError(
                f"{name()} refused a kernel: {_read(program, 'ProgramLog').decode().strip(chr(0))[:2000]}"
            )
        return _read(program, "PTX" if "compute_" in options[0] else "CUBIN")
    finally:
        _call("nvrtcDestroyProgram", program)


def _read(program: Any, what: str) -> bytes:
    size = _call(f"nvrtcGet{what}Size", program)
    # The bindings fill a bytes object in place, and Python shares those of one byte.
    contents = bytes(size + 2)
    _call(f"nvrtcGet{what}", program, contents)
    return contents[:size]
