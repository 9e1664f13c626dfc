"""A tensor as text. NumPy lays it out, from an array of the shortest decimals that read back."""

import math
import re
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from anyfloat.core import arrays, tape
from anyfloat.core.foreign import Array
from anyfloat.core.interception import uninfluenced
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format, float32, float64, real_part
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.interop.digits import rounds_to, shortest
from anyfloat.runtime.devices import CPU

#: NumPy's own limit on the digits after the point. It is lifted, or wide formats would not read back.
_DEFAULT_PRECISION = 8


@uninfluenced
def representation(x: Tensor) -> str:
    """The values, each with the fewest digits that read back in the format, and what else tells `x` apart.

    >>> import anyfloat as af
    >>> af.asarray([0.1, 3.14159], dtype="bf16")
    Tensor([0.1 , 3.14], dtype=bfloat16)
    """
    is_plain = 0 < x.size <= np.get_printoptions()["threshold"] or x.shape == (0,)
    details = [_text(x)]
    if not is_plain:
        details.append(f"shape={x.shape}")
    details.append(f"dtype={x.dtype}")
    if x.device != "cpu":
        details.append(f"device={x.device}")
    if x.requires_grad:
        details.append("requires_grad=True")
    return f"Tensor({', '.join(details)})"


def _text(x: Tensor) -> str:
    """A tensor's values as text, by NumPy's print options. Only what is shown is decoded."""
    options = np.get_printoptions()
    is_long = x.size > options["threshold"]
    with tape.recording(False):
        shown = _edges(x, options["edgeitems"], 0) if is_long else _values(x)
    lay_out = partial(
        np.array2string, separator=", ", prefix="Tensor(", threshold=0 if is_long else sys.maxsize
    )
    if shown.dtype.kind not in "fc" or options["floatmode"] == "fixed" or options["formatter"]:
        return lay_out(shown)
    mode = options["floatmode"]
    is_unlimited = mode == "unique" or (mode == "maxprec" and options["precision"] == _DEFAULT_PRECISION)
    if is_unlimited:
        lay_out = partial(lay_out, floatmode="unique")
    limit = None if is_unlimited else options["precision"]
    shorten = partial(_shortened, format=real_part(x.dtype), limit=limit, lay_out=lay_out)
    if shown.dtype.kind == "f":
        return lay_out(shorten(shown))
    parts = [shorten(shown.real), shorten(shown.imag)]
    if parts[0].dtype != parts[1].dtype:
        parts = [_as_written(part) for part in parts]
    joined = parts[0].astype(np.result_type(parts[0], np.complex64))
    joined.imag = parts[1]
    return lay_out(joined)


def _values(x: Tensor) -> Array:
    return arrays.to_plain_numpy(astype(x, float64, device=CPU) if x.dtype.is_block else x)


def _edges(x: Tensor, count: int, axis: int) -> Array:
    """The ends of each long axis, with one element between them for NumPy to elide."""
    if axis == x.ndim:
        return _values(x)
    if x.shape[axis] <= 2 * count + 1:
        return _edges(x, count, axis + 1)
    ends = (slice(count + 1), slice(x.shape[axis] - count, None))
    return np.concatenate([_edges(x[(slice(None),) * axis + (end,)], count, axis + 1) for end in ends], axis)


def _shortened(values: Array, format: Format, limit: int | None, lay_out: Callable[[Array], str]) -> Array:
    """Real numbers that NumPy writes with the digits that the values need in their format."""
    if format is float64 or (format is float32 and _is_read_back(values)):
        return values

    def is_scientific(numbers: Array) -> bool:
        return re.search(r"[\d.]e[+-]\d", lay_out(numbers)) is not None

    positional = _decimals(values, format, limit, is_positional=True)
    if not is_scientific(positional):
        return positional
    scientific = _decimals(values, format, limit, is_positional=False)
    return scientific if is_scientific(scientific) else positional


def _decimals(values: Array, format: Format, limit: int | None, *, is_positional: bool) -> Array:
    """Each value's decimal, in float32 if that keeps them all, since NumPy then turns to exponents sooner.

    A value that needs more digits after the point than the limit stays, so that NumPy rounds it only once.
    """
    reads_back = _reads_back_in_block if format.is_block else partial(rounds_to, format)
    write: Any = np.format_float_positional if is_positional else np.format_float_scientific

    def decimal(value: float) -> float:
        if not value or not math.isfinite(value):
            return value
        found = shortest(value, partial(reads_back, value), is_positional=is_positional)
        is_cut = limit is not None and len(write(found).partition(".")[2].partition("e")[0]) > limit
        return value if is_cut else found

    numbers = values.ravel().tolist()
    known = {value: decimal(value) for value in set(numbers) if value}
    wide = np.array([known.get(value, value) for value in numbers], np.float64).reshape(values.shape)
    if values.dtype == np.float64:
        return wide
    with np.errstate(all="ignore"):
        narrow = wide.astype(np.float32)
    is_kept = (_as_written(narrow) == wide) | (narrow == wide) | np.isnan(wide)
    return narrow if is_kept.all() and format is not float32 else wide


def _reads_back_in_block(value: float, number: float) -> bool:
    """Whether a number is the value in float32, and in the same binade, which may decide a block's scale."""
    is_float32 = abs(value) <= float32.max and float32.nearest(value) == value
    return is_float32 and math.frexp(number)[1] == math.frexp(value)[1] and rounds_to(float32, value, number)


def _as_written(numbers: Array) -> Array:
    """What Python reads from the digits that NumPy gives each number."""
    written = [float(np.format_float_scientific(number)) for number in numbers.flat]
    return np.array(written, np.float64).reshape(numbers.shape)


def _is_read_back(values: Array) -> bool:
    """Whether NumPy's digits for float32 survive being read as float64 first. 7.038531e-26 does not."""
    with np.errstate(all="ignore"):
        return np.array_equal(_as_written(values).astype(np.float32), values, equal_nan=True)
