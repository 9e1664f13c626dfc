"""`anyfloat.random`, with autoray's `random.array`."""

from typing import Any

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.formats import FormatLike
from anyfloat.runtime.devices import DeviceLike


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(af.random, name)


def array(
    shape: Any,
    dist: str = "normal",
    loc: Any = 0.0,
    scale: Any = 1.0,
    dtype: FormatLike | None = None,
    device: DeviceLike = None,
    rng: Any = None,
) -> Tensor:
    """`loc + scale * samples`, rounded once. Normal and Rademacher samples have a mean square of 1."""
    source: Any = af.random if rng is None else af.random.default_rng(rng)
    format = af.float32 if dtype is None else af.dtype(dtype)
    if format.kind not in "fc":
        raise af.OperandError(f"random.array: dtype must be a float or complex format, got {format}")
    wide = af.result_type(format, af.float32)
    is_complex = format.kind == "c"
    if dist == "normal":
        samples = source.standard_normal(shape, wide, device=device)
    elif dist == "uniform":
        samples = source.random(shape, format, device=device).astype(wide)  # they stay below 1
    elif dist == "rademacher":
        roots = af.asarray([1, -1, 1j, -1j] if is_complex else [1, -1], wide, device=device)
        samples = roots[source.integers(len(roots), size=shape, device=device)]
    else:
        raise af.ArgumentError(f"random.array: dist must be normal, uniform or rademacher; got {dist!r}")
    return af.astype(loc + scale * samples, format)
