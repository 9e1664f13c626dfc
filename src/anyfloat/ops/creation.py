"""New tensors."""

import math
import sys
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from anyfloat.core import arrays, foreign
from anyfloat.core.apply import as_operand
from anyfloat.core.arguments import as_integer, as_shape
from anyfloat.core.dispatch import run
from anyfloat.core.elementwise import single
from anyfloat.core.expressions import cast
from anyfloat.core.formulas import evaluate
from anyfloat.core.interception import creation
from anyfloat.core.primitives import KernelPrimitive
from anyfloat.core.saving import is_deferring
from anyfloat.core.scalars import converter
from anyfloat.core.tape import make_leaf, refuse_gradient
from anyfloat.core.tensor import Tensor, allocate, positions
from anyfloat.errors import ArgumentError, DeviceError, OperandError, RangeError, ShapeError
from anyfloat.formats import (
    DEFAULTS,
    ComplexFormat,
    Format,
    FormatLike,
    arithmetic_format,
    float32,
    float64,
    int64,
    promote,
)
from anyfloat.formats import dtype as resolve_format
from anyfloat.layout import Shape
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.elementwise.comparisons import where
from anyfloat.ops.interop.dlpack import from_dlpack
from anyfloat.ops.interop.nested import from_python, survey
from anyfloat.ops.manipulation.concat_split import stack
from anyfloat.ops.manipulation.views import broadcast_to
from anyfloat.ops.quantization import blocks
from anyfloat.runtime.block_specs import block_spec
from anyfloat.runtime.devices import DeviceLike, resolve
from anyfloat.runtime.views import dense_spec, dense_spec_like

ShapeLike = int | Sequence[int]


def _format(dtype: FormatLike | None, default: Format) -> Format:
    return default if dtype is None else resolve_format(dtype)


def _maybe_leaf(x: Tensor, requires_grad: bool) -> Tensor:
    return make_leaf(x) if requires_grad else x


def _fill(new: Tensor, value: Any) -> None:
    """Give a new tensor its first values. That is not a change to it, which `explain` would undo."""
    new[...] = value
    for storage in new._storages:
        storage.version = 0


def _allocated(shape: Shape, format: Format, device: DeviceLike) -> Tensor:
    if format.is_block:
        return allocate(block_spec(format.as_block, shape, (-1,), resolve(device)))
    return allocate(dense_spec(format, shape, resolve(device)))


def _allocated_like(x: Tensor, dtype: FormatLike | None, device: DeviceLike) -> Tensor:
    format = _format(dtype, x.dtype)
    target_device = resolve(device or x.device)
    if format.is_block and format is x.dtype and x._spec.whole_blocks:
        return allocate(dense_spec_like(format, x._spec.layout, target_device))
    return _allocated(x.shape, format, target_device)


def _repeatable(new: Tensor) -> Tensor:
    """Clear new memory inside a checkpoint, whose two runs must agree on every element."""
    if is_deferring():
        _fill(new, 0)
    return new


def _from_foreign(obj: Any) -> tuple[Tensor, bool]:
    """A tensor from another library's array or a buffer, and whether its memory is shared."""
    try:
        if isinstance(obj, np.ndarray):
            array = obj
        else:
            array = np.asarray(memoryview(obj) if isinstance(obj, bytes) else obj)
    except (TypeError, RuntimeError):
        if not hasattr(obj, "__dlpack__"):
            raise
        return from_dlpack(obj), True  # PyTorch hands NumPy no narrow format, and nothing on a GPU
    if array.dtype.kind in "OSU":
        raise OperandError(f"asarray: expected numbers, got {type(obj).__name__} of {array.dtype}")
    return foreign.from_numpy(array), foreign.can_share(array)


def _assembled(items: Any, format: Format, device: DeviceLike) -> Tensor:
    """Stack on the device, so that gradients flow, and `jit`, `scan` and `vmap` have nothing read."""
    parts = [asarray(each, format, device=device) for each in items]
    if len({each.shape for each in parts}) > 1:
        raise ShapeError("asarray: the nested sequences are ragged")
    return stack(parts)


@creation
def asarray(
    obj: Any,
    /,
    dtype: FormatLike | None = None,
    *,
    device: DeviceLike = None,
    copy: bool | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor from a tensor, an array, a number or nested sequences of those.

    Python floats default to float32 and ints to int64; arrays keep their format, and share their memory
    unless that is impossible or `copy` is True. With `copy=False` it raises where it would have to copy.

    >>> import anyfloat as af
    >>> af.asarray([[1, 2.5]], dtype="bf16")
    Tensor([[1. , 2.5]], dtype=bfloat16)
    """
    format = None if dtype is None else resolve_format(dtype)
    if isinstance(obj, Tensor):
        x = obj
        is_shared = True
    elif isinstance(obj, bool | int | float | complex | list | tuple | range) and not isinstance(
        obj, np.generic
    ):
        contents = survey(obj)
        format = format or contents.format
        devices = contents.devices
        if device is None and len(devices) > 1:
            raise DeviceError(
                f"asarray: got tensors on {' and '.join(sorted(map(str, devices)))}; give device="
            )
        device = device or next(iter(devices), None)
        if contents.has_tensors:
            x = _assembled(obj, promote([contents.format]) if format.is_block else format, device)
        else:
            x = arrays.from_numbers(from_python(obj, contents, format))
        is_shared = False
    else:
        x, is_shared = _from_foreign(obj)
    result = astype(x, format or x.dtype, copy=bool(copy) and is_shared, device=device)
    if copy is False and not (is_shared and result is x):
        raise ArgumentError(f"asarray: this {type(obj).__name__} cannot become {result.dtype} without a copy")
    if requires_grad and not result.requires_grad:
        return make_leaf(result.detach() if result is obj else result)
    return result


@creation
def empty(
    shape: ShapeLike,
    dtype: FormatLike | None = None,
    *,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor whose values are whatever its memory held.

    >>> import anyfloat as af
    >>> af.empty((4, 6), dtype="e2m3").nbytes
    18
    """
    new = _allocated(as_shape("empty", shape), _format(dtype, float32), device)
    return _maybe_leaf(_repeatable(new), requires_grad)


@creation
def full(
    shape: ShapeLike,
    fill_value: complex,
    dtype: FormatLike | None = None,
    *,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor of one number, correctly rounded to the format.

    >>> import anyfloat as af
    >>> af.full(2, 0.1, dtype="e4m3").tolist()
    [0.1015625, 0.1015625]
    """
    value = as_operand("full", fill_value)
    sizes = as_shape("full", shape)
    format = resolve_format(getattr(fill_value, "dtype", type(value)) if dtype is None else dtype)
    if isinstance(value, Tensor):
        return asarray(
            broadcast_to(value, sizes), format, device=device, copy=True, requires_grad=requires_grad
        )
    return _filled(sizes, value, format, device, requires_grad)


def _filled(shape: Shape, value: complex, format: Format, device: DeviceLike, requires_grad: bool) -> Tensor:
    result = _allocated(shape, format, device)
    if format.is_block:
        _fill(result, value)
    else:
        run(_filling(format), (value,), (result,))
    return make_leaf(result) if requires_grad else result


@cache
def _filling(format: Format) -> KernelPrimitive:
    return single(cast(format, name="full"))


@creation
def zeros(
    shape: ShapeLike,
    dtype: FormatLike | None = None,
    *,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor of zeros, float32 by default.

    >>> import anyfloat as af
    >>> af.zeros(2, dtype=af.mxfp4).tolist()
    [0.0, 0.0]
    """
    return _filled(as_shape("zeros", shape), 0.0, _format(dtype, float32), device, requires_grad)


@creation
def ones(
    shape: ShapeLike,
    dtype: FormatLike | None = None,
    *,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor of ones, float32 by default.

    >>> import anyfloat as af
    >>> af.ones(2, dtype=af.int4).tolist()
    [1, 1]
    """
    return _filled(as_shape("ones", shape), 1, _format(dtype, float32), device, requires_grad)


@creation
def empty_like(
    x: Tensor, /, dtype: FormatLike | None = None, *, device: DeviceLike = None, requires_grad: bool = False
) -> Tensor:
    """`empty` with the shape of `x`, and by default its format, blocks and device.

    >>> import anyfloat as af
    >>> af.empty_like(af.eye(2)).shape
    (2, 2)
    """
    return _maybe_leaf(_repeatable(_allocated_like(asarray(x), dtype, device)), requires_grad)


@creation
def full_like(
    x: Tensor,
    /,
    fill_value: complex,
    dtype: FormatLike | None = None,
    *,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """`full` with the shape of `x`, and by default its format, blocks and device.

    >>> import anyfloat as af
    >>> af.full_like(af.arange(2), 7).tolist()
    [7, 7]
    """
    result = _allocated_like(asarray(x), dtype, device)
    _fill(result, fill_value)
    return _maybe_leaf(result, requires_grad)


@creation
def zeros_like(
    x: Tensor, /, dtype: FormatLike | None = None, *, device: DeviceLike = None, requires_grad: bool = False
) -> Tensor:
    """`full_like(x, 0)`.

    >>> import anyfloat as af
    >>> af.zeros_like(af.arange(2)).tolist()
    [0, 0]
    """
    return full_like(x, 0.0, dtype, device=device, requires_grad=requires_grad)


@creation
def ones_like(
    x: Tensor, /, dtype: FormatLike | None = None, *, device: DeviceLike = None, requires_grad: bool = False
) -> Tensor:
    """`full_like(x, 1)`.

    >>> import anyfloat as af
    >>> af.ones_like(af.arange(2)).tolist()
    [1, 1]
    """
    return full_like(x, 1.0, dtype, device=device, requires_grad=requires_grad)


def _from_positions(function: Any, shape: tuple[int, ...], format: Format, device: DeviceLike) -> Tensor:
    """An elementwise function of each position, rounded once."""
    indices = positions(shape, resolve(device))
    if format.is_block:

        def precise(index: Tensor) -> Tensor:
            """Where the device has no float64, rounding to odd keeps the second rounding correct."""
            x: Tensor = function(index)
            return x if indices.device._holds(x.dtype) else astype(x, float32, rounding="odd")

        values = evaluate(precise, indices)
        return blocks.quantize(values, format)
    return evaluate(lambda index: astype(function(index), format), indices)


def _number(op: str, given: Any) -> Any:
    value = as_operand(op, given)
    refuse_gradient(op, value, "scale and shift a plain range")
    if isinstance(value, int) and abs(value) > sys.float_info.max:
        raise RangeError(f"{op}: got an integer of {value.bit_length()} bits, and bounds must fit float64")
    return value.item() if isinstance(value, Tensor) else value


@creation
def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    dtype: FormatLike | None = None,
    *,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """start, start + step, ... up to but not including `stop`. Each is computed in float64, or exactly.

    >>> import anyfloat as af
    >>> af.arange(3).tolist(), af.arange(0, 1, 0.25, dtype="e4m3").tolist()
    ([0, 1, 2], [0.0, 0.25, 0.5, 0.75])
    """
    first, end, stride = (
        _number("arange", each) for each in ((0, start, step) if stop is None else (start, stop, step))
    )
    bounds = (first, end, stride)
    if stride == 0 or any(isinstance(each, complex) or not abs(each) < math.inf for each in bounds):
        raise ArgumentError(f"arange: needs finite real bounds and a step other than 0, got {bounds}")
    is_exact = all(isinstance(each, int) for each in bounds)
    format = _format(dtype, int64 if is_exact else float32)
    if is_exact:
        count = max(-((first - end) // stride), 0)
    else:
        count = max(math.ceil(min((end - first) / stride, 2.0**64)), 0)
    if is_exact and format.is_integer:
        for number in (first, first + (count - 1) * stride) if count else ():
            converter("arange", format, arithmetic_format(format))(number)
        first, stride = ((each + (1 << 63)) % (1 << 64) - (1 << 63) for each in (first, stride))
        result = _from_positions(
            lambda index: astype(index, int64) * stride + first, (count,), format, device
        )
    else:
        result = _from_positions(
            lambda index: astype(index, float64) * stride + first, (count,), format, device
        )
    return _maybe_leaf(result, requires_grad)


@creation
def linspace(
    start: complex,
    stop: complex,
    /,
    num: int = 50,
    *,
    dtype: FormatLike | None = None,
    device: DeviceLike = None,
    endpoint: bool = True,
    requires_grad: bool = False,
) -> Tensor:
    """`num` evenly spaced numbers from `start`, computed in float64. With `endpoint`, the last is `stop`.

    Into an integer format they are truncated, as by a cast.

    >>> import anyfloat as af
    >>> af.linspace(0, 1, 5, dtype="bf16").tolist()
    [0.0, 0.25, 0.5, 0.75, 1.0]
    """
    first = _number("linspace", start)
    last = _number("linspace", stop)
    (count,) = as_shape("linspace", (num,))
    is_complex = isinstance(first + last, complex)
    steps = max(count - 1 if endpoint else count, 1)
    format = _format(dtype, DEFAULTS[complex if is_complex else float])
    wide = ComplexFormat(float64) if is_complex else float64
    # Halving first keeps the span between the ends of float64's range finite.
    shrink = 1 if abs(last - first) < math.inf else 2
    stride = (last / shrink - first / shrink) / steps

    def value(index: Tensor) -> Tensor:
        return where(index == steps, last, (astype(index, wide) * stride + first / shrink) * shrink)

    return _maybe_leaf(_from_positions(value, (count,), format, device), requires_grad)


@creation
def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: FormatLike | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """A matrix with ones on diagonal `k`, counted upwards from the main one, and zeros elsewhere.

    >>> import anyfloat as af
    >>> af.eye(2, 3, k=1, dtype=af.int8).tolist()
    [[0, 1, 0], [0, 0, 1]]
    """
    rows, columns = as_shape("eye", (n_rows, n_rows if n_cols is None else n_cols))
    shift = max(-rows, min(as_integer("eye", "k", k), columns))
    target_device = resolve(device)
    format = _format(dtype, float32)
    if format.is_integer and format.max < 1:
        raise RangeError(f"eye: {format} does not hold 1; use a wider format")
    mask = positions((rows, 1), target_device) == arange(-shift, columns - shift, device=target_device)
    return _maybe_leaf(astype(mask, format, copy=False), requires_grad)
