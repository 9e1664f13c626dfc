"""The CPUs that code can be generated for, and which of them this machine is."""

import os
from dataclasses import dataclass, replace
from functools import cache

from anyfloat.backends.cpu import llvm, system
from anyfloat.errors import DeviceError
from anyfloat.ir import Target


@dataclass(frozen=True)
class CpuTarget(Target):
    """A target, with what LLVM must be told about it."""

    architecture: str = "x86_64"
    model: str = "generic"
    features: str = ""


_AVX2 = frozenset({"fma", "round", "half", "lookup", "stream", "masked32", "maddubs", "word_lookup"})
CLASSES = {
    "avx512": CpuTarget(
        "cpu:avx512",
        "cpu",
        512,
        32,
        _AVX2 | {"masked8"},
        level2_bytes=1 << 20,
        model="x86-64-v4",
    ),
    "avx2": CpuTarget("cpu:avx2", "cpu", 256, 16, _AVX2, model="x86-64-v3"),
    "x86-64": CpuTarget("cpu:x86-64", "cpu", 128, 16, frozenset({"stream"}), model="x86-64"),
    "neon": CpuTarget(
        "cpu:neon",
        "cpu",
        128,
        32,
        frozenset({"fma", "round", "half", "lookup"}),
        level1_bytes=64 << 10,
        level2_bytes=1 << 20,
        architecture="aarch64",
        features="+neon",
    ),
}
_OPTIONAL = ("amx", "bf16_dot", "lookup128", "sdot", "vnni")
_NEEDS = {
    "avx512": {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"},
    "avx2": {"avx2", "fma", "f16c", "bmi2"},
    "x86-64": set(),
}


def runnable_classes() -> list[str]:
    """The classes that this machine can run, best first."""
    architecture = llvm.host_architecture()
    if architecture == "aarch64":
        return ["neon"]
    if architecture != "x86_64":
        raise DeviceError(
            f"cpu: code can be generated for x86-64 and 64-bit Arm, and this Python is for {architecture}"
        )
    present = {name for name, enabled in llvm.host_features().items() if enabled}
    return [name for name, needed in _NEEDS.items() if needed <= present]


@cache
def host() -> CpuTarget:
    """This machine, or the lesser class that the variable ANYFLOAT_CPU names."""
    runnable = runnable_classes()
    name = os.environ.get("ANYFLOAT_CPU", "").lower() or runnable[0]
    if name not in runnable:
        raise DeviceError(f"ANYFLOAT_CPU is {name!r}, and this machine runs {', '.join(runnable)}")
    base = CLASSES[name]
    caches = system.cache_sizes()
    sized = replace(
        base,
        cores=system.usable_cores(),
        level1_bytes=caches.get(1, base.level1_bytes),
        level2_bytes=caches.get(2, base.level2_bytes),
    )
    if name != runnable[0]:
        return sized
    flags = sorted(llvm.host_features().items())
    features = ",".join(("+" if enabled else "-") + flag for flag, enabled in flags)
    model = llvm.host_model()
    instructions = base.instructions | _optional_instructions(name, model)
    features = features or base.features
    if "sdot" in instructions:
        features += ",+dotprod"
    return replace(sized, model=model, features=features, instructions=instructions)


def _optional_instructions(name: str, model: str) -> set[str]:
    """The instructions that only some CPUs of a class have. Intel's `bf16_dot` is slower than its `fma`."""
    present = llvm.host_features()
    if name == "avx512":
        offered = {
            "lookup128": present.get("avx512vbmi"),
            "bf16_dot": present.get("avx512bf16") and model.startswith("znver"),
            "vnni": present.get("avx512vnni"),
            "amx": present.get("amx-int8") and present.get("amx-bf16"),
        }
    else:
        offered = {
            "vnni": name == "avx2" and present.get("avxvnni"),
            "sdot": name == "neon" and system.has_arm_dot_products(),
        }
    unwanted = {each.strip() for each in os.environ.get("ANYFLOAT_CPU_WITHOUT", "").lower().split(",")}
    if unknown := unwanted - {"", *_OPTIONAL}:
        raise DeviceError(f"ANYFLOAT_CPU_WITHOUT names {unknown.pop()!r}; it may name {', '.join(_OPTIONAL)}")
    found = {each for each, has in offered.items() if has and each not in unwanted}
    return found if "amx" not in found or system.obtain_tiles() else found - {"amx"}
