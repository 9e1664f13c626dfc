"""The GPUs that code can be printed for."""

from dataclasses import dataclass

from anyfloat.ir import Target

#: Older GPUs lack arithmetic that every kernel may use.
OLDEST_CAPABILITY = 60
_BASE_INSTRUCTIONS = frozenset({"fma", "round", "half", "half_arithmetic", "int64", "float64"})
#: Further instructions, by the compute capability that brought them.
_INSTRUCTIONS_SINCE = {
    OLDEST_CAPABILITY: {"library"},
    75: {"half_matrices"},
    80: {"bfloat", "bfloat_arithmetic", "bfloat_matrices"},
    89: {"bytes"},
}


@dataclass(frozen=True)
class CudaTarget(Target):
    """An NVIDIA or AMD GPU, with what its compiler must be told."""

    #: The compiler's name for the GPU.
    architecture: str = ""
    #: NVIDIA's compute capability, as in 90 for 9.0. It is 0 on HIP.
    capability: int = 0
    max_argument_bytes: int = 4096


def _target(kind: str, architecture: str, capability: int) -> CudaTarget:
    return CudaTarget(
        f"{kind}:{architecture}",
        "gpu",
        128,
        0,
        _BASE_INSTRUCTIONS.union(
            *(names for since, names in _INSTRUCTIONS_SINCE.items() if capability >= since)
        ),
        shared_bytes=48 << 10,
        subgroup_size=32,  # a wavefront of 64 holds two warps of 32
        max_unrolled=1200,
        architecture=architecture,
        capability=capability,
        max_argument_bytes=32764 if capability >= 70 else 4096,
    )


def nvidia_target(capability: int) -> CudaTarget:
    return _target("cuda", f"sm_{capability}", capability)


def amd_target(architecture: str) -> CudaTarget:
    return _target("hip", architecture, 0)
