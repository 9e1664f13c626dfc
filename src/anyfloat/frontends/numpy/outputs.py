"""NumPy's `out=` and `casting=`."""

from collections.abc import Callable
from typing import Any

import numpy as np

import anyfloat as af
from anyfloat.core import tape
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format
from anyfloat.frontends.numpy.operands import Unsupported, as_format

_KINDS = "buifc"


def check_casting(name: str, source: Format, target: Format, casting: str) -> None:
    if casting not in ("same_kind", "unsafe"):
        raise Unsupported(f"casting={casting!r}")
    if casting == "same_kind" and _KINDS.index(source.kind) > _KINDS.index(target.kind):
        raise af.OperandError(
            f"{name}: cannot cast {source} to {target}, which is of another kind; use astype"
        )


def format_of(name: str, out: Any) -> Format:
    if not isinstance(out, Tensor | np.ndarray):
        raise af.OperandError(f"{name}: out must be a tensor or an array, got {type(out).__name__}")
    return as_format(out.dtype)


def store(name: str, result: Tensor, out: Any, casting: str = "same_kind") -> Any:
    """Write a result into a tensor or an array, and give that."""
    format = format_of(name, out)
    check_casting(name, result.dtype, format, casting)
    if result.shape != out.shape:
        raise af.ShapeError(f"{name}: the result has shape {result.shape}, but out has {out.shape}")
    if isinstance(out, Tensor):
        out[...] = result
        return out
    if tape.record_of(name, result):
        raise af.GradientError(
            f"{name}: writing into a NumPy array, as `array += x` does, would lose the gradient; "
            "write `array = array + x`, or detach the tensor"
        )
    out[...] = np.asarray(af.astype(result, format, copy=False))
    return out


def into(name: str, out: Any, compute: Callable[[], Tensor], casting: str) -> Any:
    """Check `out`, and only then compute its values."""
    format_of(name, out)
    return store(name, compute(), out, casting)
