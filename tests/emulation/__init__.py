"""CUDA and HIP without a GPU: stand-ins for the vendors' libraries, on which the generated code really runs.

All of anyfloat's own code runs unchanged, down to its calls of those libraries. Every kernel is first
compiled by the real NVRTC or hiprtc, and then for this CPU. The GPUs are:

    cuda      compute capability 9.0
    cuda:1    7.5
    cuda:2    9.0, with cuBLASLt
    hip, hip:1    gfx942
"""

import ctypes
import hashlib
import os
import re
import subprocess
import sysconfig
from functools import cache
from pathlib import Path

from anyfloat.backends.cuda import amd, cublas, hiprtc, nvidia
from anyfloat.runtime import disk_cache

_HERE = Path(__file__).parent
# A misaligned access or a division by zero ends the process.
_KERNEL_FLAGS = (
    "-O1 -std=c++17 -w -shared -fPIC -nostdlib -pipe -fno-strict-aliasing -ffp-contract=off -fno-math-errno"
)
_KERNEL_FLAGS += (
    " -fsanitize=alignment,bounds,integer-divide-by-zero -fsanitize-undefined-trap-on-error -DIN_KERNEL"
)
_WITH_PTX = re.compile(
    r"^static __device__ [^\n]*\{\n(?:    [^\n]*\n)*?    asm[^\n]*\n(?:    [^\n]*\n)*\}\n", re.MULTILINE
)


def _built(identity, *arguments, source=None):
    """The path of what g++ makes. Several processes may build it at once."""
    folder = disk_cache.folder() / "emulation"
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{hashlib.sha256(identity.encode()).hexdigest()[:32]}.so"
    if not path.exists():
        partial = path.with_suffix(f".{os.urandom(8).hex()}")
        subprocess.run(["g++", *map(str, arguments), "-o", partial], input=source, text=True, check=True)
        partial.replace(path)
    return str(path)


@cache
def _sources():
    return "".join(file.read_text() for file in sorted([*_HERE.glob("*.cpp"), *_HERE.glob("*.h")]))


@cache
def _library():
    headers = Path(sysconfig.get_path("purelib"), "nvidia/cu13/include")
    flags = "-O2 -std=c++17 -shared -fPIC -U_FORTIFY_SOURCE -fcf-protection=none -Wl,-soname,libcuda.so.1"
    path = _built(_sources(), *flags.split(), f"-I{headers}", f"-I{headers}/cccl", *_HERE.glob("*.cpp"))
    for name in ("m", "gcc_s"):  # for the kernels, which link to nothing
        ctypes.CDLL(f"lib{name}.so.{6 if name == 'm' else 1}", ctypes.RTLD_GLOBAL)
    return ctypes.CDLL(path, ctypes.RTLD_GLOBAL)


def counter(name):
    """One of the stand-ins' `emulated_` variables."""
    return ctypes.c_size_t.in_dll(_library(), f"emulated_{name}")


def _for_this_processor(source, *flags):
    name = re.search(r"^(\w+)\(const Arguments arguments\)", source, re.MULTILINE)[1]
    waits = bool(re.search(r"__syncthreads|__shfl_xor|_matrices", source))
    run = f"[](const void *given) {{ {name}(*(const Arguments *)given); }}"
    entry = f'extern "C" const Entry emulated_entry = {{sizeof(Arguments), WAVE, {waits:d}, {run}}};'
    text = _WITH_PTX.sub("", source) + entry
    arguments = (*_KERNEL_FLAGS.split(), *flags, "-include", _HERE / "kernel.h", "-xc++", "-")
    return _built(_sources() + text, *arguments, source=text).encode() + b"\0"


def _emulate(gpu_class, *flags):
    start, compile_for_the_gpu = gpu_class.__init__, gpu_class.compile

    def initialise(self, number):
        start(self, number)
        self.compiler += f" emulated by {hashlib.sha256(_sources().encode()).hexdigest()}"

    def compile(self, source):
        assert compile_for_the_gpu(self, source)[:4] in (b"\x7fELF", b"__CL")
        return _for_this_processor(source, *flags)

    gpu_class.__init__, gpu_class.compile = initialise, compile


@cache
def install():
    """Call this before a CUDA or HIP device is first used."""
    library, find = _library(), hiprtc.find_library
    hiprtc.find_library = lambda name: library if name == "amdhip64" else find(name)
    cublas._path = lambda: library._name
    _emulate(nvidia.NvidiaGpu)
    _emulate(amd.AmdGpu, "-DIS_HIP")
