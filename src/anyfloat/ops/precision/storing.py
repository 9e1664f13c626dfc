"""Rounding a value to any format, of any kind, and letting the caller see what that did."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from anyfloat.core import tape
from anyfloat.core.apply import apply
from anyfloat.core.primitives import Composite, Vjp
from anyfloat.core.tensor import Tensor
from anyfloat.formats import (
    ComplexFormat,
    Format,
    arithmetic_format,
    float32,
    float64,
)
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.quantization.blocks import quantize

#: A note is given a value before it was rounded, and after.
Note = Callable[[Tensor, Tensor], None]


def carrier(format: Format) -> Format:
    """The machine format that an op computes in, on its way to a format."""
    if format.kind == "f":
        return arithmetic_format(format)
    return float32 if format.bits <= 16 else float64


def stored(x: Tensor, format: Format, note: Note | None = None, mode: str | None = None) -> Tensor:
    """Round to a real format. Where it has no float or complex tensors, the values stay in its carrier."""
    if x.dtype.kind == "c" and not format.is_float:
        real, imag = (astype(stored(each, format, note, mode), carrier(format)) for each in (x.real, x.imag))
        return real + 1j * imag
    if format.kind != "f":
        narrow = astype(x, format, rounding=mode or "nearest_even")
    elif format.is_float and x.dtype.kind == "c":
        narrow = astype(x, ComplexFormat(format), copy=False, rounding=mode)
    elif format.is_block:
        narrow = quantize(x, format, rounding=mode)
    else:
        narrow = astype(x, format, copy=False, rounding=mode)
    if note:
        note(x, narrow)
    return narrow if format.kind == "f" else astype(narrow, carrier(format))


def rounded(x: Tensor, format: Format, note: Note | None = None, mode: str | None = None) -> Tensor:
    """`stored`, with a gradient that is rounded too."""
    if tape.record_of("precision", x) is None:
        return stored(x, format, note, mode)

    def derivative(gradient: Tensor) -> tuple[Tensor]:
        return (rounded(gradient, format, note, mode),)

    def rule(wanted: Sequence[bool], x: Tensor) -> tuple[Tensor, Vjp]:
        return stored(x, format, note, mode), Vjp(derivative)

    return apply(Composite("precision", rule), (x,))
