"""The cards that code can be printed for."""

from dataclasses import dataclass

from anyfloat.ir import Target

#: Older cards lack arithmetic that every kernel may use.
OLDEST_CAPABILITY = 60
_EVERYWHERE = frozenset({"fma", "round", "half", "half_arithmetic", "int64", "float64"})
#: Further instructions, by the compute capability that brought them.
_SINCE = {75: {"half_matrices"}, 80: {"bfloat", "bfloat_arithmetic", "bfloat_matrices"}, 89: {"bytes"}}


@dataclass(frozen=True)
class CudaTarget(Target):
    """`architecture` is the compiler's name for the card. `capability` is 0 on HIP."""

    architecture: str = ""
    capability: int = 0
    most_argument_bytes: int = 4096


def _target(kind: str, architecture: str, capability: int) -> CudaTarget:
    return CudaTarget(
        f"{kind}:{architecture}",
        "gpu",
        128,
        0,
        _EVERYWHERE.union(*(names for since, names in _SINCE.items() if capability >= since)),
        shared_bytes=48 << 10,
        subgroup_size=32,  # a wavefront of 64 holds two
        most_unrolled=1200,
        architecture=architecture,
        capability=capability,
        most_argument_bytes=32764 if capability >= 70 else 4096,
    )


def nvidia_target(capability: int) -> CudaTarget:
    return _target("cuda", f"sm_{capability}", capability)


def amd_target(architecture: str) -> CudaTarget:
    return _target("hip", architecture, 0)
