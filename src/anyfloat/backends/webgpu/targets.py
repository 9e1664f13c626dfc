"""The WebGPU adapters that code can be printed for."""

from dataclasses import dataclass, replace

from anyfloat.backends.webgpu import subgroups
from anyfloat.ir import Target


@dataclass(frozen=True)
class WebTarget(Target):
    max_buffers: int = 8


#: What every adapter has: the standard's default limits, and no optional feature.
BASELINE = WebTarget("webgpu", "gpu", 128, 0, frozenset({"loose_fma"}), shared_bytes=16 << 10, is_exact=False)


def with_subgroups(target: WebTarget) -> WebTarget:
    return replace(
        target, instructions=target.instructions | {"loose_subgroups"}, subgroup_size=subgroups.LARGEST
    )
