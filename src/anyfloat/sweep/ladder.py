"""The formats of a sweep, and what each one makes of a tensor."""

from collections.abc import Iterable

from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, FormatError
from anyfloat.formats import ComplexFormat, Format, FormatLike, dtype, real_part
from anyfloat.ops.elementwise.casts import astype
from anyfloat.runtime.devices import DeviceLike
from anyfloat.sweep.entries import read_format, split_outside_brackets

Formats = Iterable[FormatLike] | FormatLike | None

_LADDER = "float32 float16 bfloat16 e4m3 e5m2 mxfp8 mxint8 q8_0 e2m3 e3m2 mxfp6 e2m1 mxfp4 nvfp4 q4_0"


def chosen_formats(given: Formats, *, for_complex: bool = False) -> list[Format]:
    """The formats to sweep, each once. The default is a ladder from float32 to fp4."""
    if given is None:
        ladder = map(dtype, _LADDER.split())
        return [format for format in ladder if not (for_complex and format.is_block)]
    if isinstance(given, str):
        given = filter(None, split_outside_brackets(given, ","))
    formats = list(dict.fromkeys(map(read_format, given if isinstance(given, Iterable) else [given])))
    if not formats:
        raise ArgumentError("sweep: the list of formats is empty; name some, or leave it out for the default")
    return formats


def cast(x: Tensor, format: Format, device: DeviceLike = None, mode: str | None = None) -> Tensor:
    """A copy in the format. A real tensor stays real, and a complex one complex."""
    part = real_part(format)
    if x.dtype.kind != "c":
        return astype(
            x, part, device=device, rounding=mode or ("nearest_even" if part.kind in "iu" else None)
        )
    if not part.is_float:
        raise FormatError(f"sweep: {format} cannot hold complex numbers; use a plain float format")
    return astype(x, ComplexFormat(part), device=device, rounding=mode)
