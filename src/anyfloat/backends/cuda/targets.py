"""The GPUs that code can be printed for."""

from dataclasses import dataclass

from anyfloat.ir import Target

#: Older GPUs lack arithmetic that every kernel may use.
OLDEST_CAPABILITY = 60
_BASE_INSTRUCTIONS = frozenset({"fma", "round", "half", "half_arithmetic", "int64", "float64", "rough_exp2"})
#: Further instructions, by the compute capability that brought them.
_INSTRUCTIONS_SINCE = {
    OLDEST_CAPABILITY: {"library", "masked_flip", "look_up"},
    75: {"half_matrices"},
    80: {"bfloat", "bfloat_arithmetic", "bfloat_matrices", "byte_matrices", "async_copy"},
    89: {"bytes"},
}
#: AMD's GPUs whose matrix cores are used. Those of gfx90a flush subnormals.
_WITH_MATRIX_CORES = ("gfx94", "gfx95")
_MATRIX_CORES = {"half_matrices", "bfloat_matrices", "byte_matrices"}


@dataclass(frozen=True)
class CudaTarget(Target):
    """An NVIDIA or AMD GPU, with what its compiler must be told."""

    #: The compiler's name for the GPU.
    architecture: str = ""
    #: NVIDIA's compute capability, as in 90 for 9.0. It is 0 on HIP.
    capability: int = 0
    max_argument_bytes: int = 4096


def _target(kind: str, architecture: str, capability: int) -> CudaTarget:
    has_matrix_cores = architecture.startswith(_WITH_MATRIX_CORES)
    return CudaTarget(
        f"{kind}:{architecture}",
        "gpu",
        128,
        0,
        _BASE_INSTRUCTIONS.union(
            *(names for since, names in _INSTRUCTIONS_SINCE.items() if capability >= since),
            _MATRIX_CORES if has_matrix_cores else (),
        ),
        shared_bytes=48 << 10,
        subgroup_size=64 if has_matrix_cores else 32,  # any other wavefront of 64 holds two warps of 32
        max_unrolled=1200,
        architecture=architecture,
        capability=capability,
        max_argument_bytes=32764 if capability >= 70 else 4096,
    )


def nvidia_target(capability: int) -> CudaTarget:
    return _target("cuda", f"sm_{capability}", capability)


def amd_target(architecture: str) -> CudaTarget:
    return _target("hip", architecture, 0)
