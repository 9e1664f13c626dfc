"""All cases by their names, such as `gemv/q4_0`, and the choice among them."""

from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase

from anyfloat.check.families import (
    attention,
    blocks,
    convolution,
    formats,
    indexing,
    maps,
    products,
    random,
    reductions,
    rounding,
    runtime,
)
from anyfloat.check.probe import Probe
from anyfloat.check.timings import TIMINGS
from anyfloat.errors import ArgumentError

SPEED = "speed"
VENDOR_GEMM = "vendor-gemm"
FAMILIES = {
    "transfers": runtime.TRANSFERS,
    "formats": formats.CASES,
    "blocks": blocks.CASES,
    "rounding": rounding.CASES,
    "maps": maps.CASES,
    "reductions": reductions.REDUCTIONS,
    "rows": reductions.ROWS,
    "scans": reductions.SCANS,
    "indexing": indexing.INDEXING,
    "sorts": indexing.SORTS,
    "gemm": products.GEMM,
    "narrow-gemm": products.NARROW_GEMM,
    "gemv": products.GEMV,
    VENDOR_GEMM: products.VENDOR_GEMM,
    "attention": attention.CASES,
    "convolution": convolution.CASES,
    "random": random.CASES,
    "transforms": runtime.TRANSFORMS,
}
#: A timing is a case that gives a rate.
CASES: dict[str, Callable[[Probe], float | None]] = {
    **{f"{family}/{name}": case for family, cases in FAMILIES.items() for name, case in cases.items()},
    **{f"{SPEED}/{name}": timing.measure for name, timing in TIMINGS.items()},
}


def family_of(name: str) -> str:
    return name.partition("/")[0]


def bars_vendor(name: str) -> bool:
    """Whether a case is about anyfloat's own products, which a vendor's library would take over."""
    return name.startswith(("gemm/", "narrow-gemm/", "gemv/", f"{SPEED}/gemm-"))


def selected(patterns: Sequence[str], *, with_timing: bool) -> list[str]:
    """The cases that some families, names or shell patterns stand for. With none, that is all."""
    names = [name for name in CASES if with_timing or family_of(name) != SPEED]
    chosen = set() if patterns else set(names)
    for pattern in patterns:
        matches = {name for name in names if fnmatchcase(name, pattern) or family_of(name) == pattern}
        if not matches:
            families = ", ".join(dict.fromkeys(map(family_of, names)))
            raise ArgumentError(
                f"check: no case matches {pattern!r}; see --list. The families are {families}"
            )
        chosen |= matches
    return [name for name in names if name in chosen]
