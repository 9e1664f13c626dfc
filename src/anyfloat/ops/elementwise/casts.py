"""Changing a tensor's format or device."""

from anyfloat.core import copies, interception
from anyfloat.core.apply import apply, as_tensor
from anyfloat.core.arguments import check_choice
from anyfloat.core.elementwise import single
from anyfloat.core.expressions import cast
from anyfloat.core.primitives import Vjp, Wanted, composite
from anyfloat.core.symbols import Symbol
from anyfloat.core.tensor import Tensor, view_of
from anyfloat.core.transfers import moved
from anyfloat.errors import ArgumentError, OperandError, ShapeError
from anyfloat.formats import ROUNDING_MODES, Format, FormatLike, float32, float64
from anyfloat.formats import dtype as resolve_format
from anyfloat.layout import Axis, is_dense
from anyfloat.ops import streams
from anyfloat.ops.quantization import blocks
from anyfloat.runtime.devices import CPU, Device, DeviceLike, resolve
from anyfloat.runtime.streams import Stream


def astype(
    x: Tensor,
    dtype: FormatLike,
    /,
    *,
    copy: bool = True,
    device: DeviceLike = None,
    rounding: str | None = None,
    saturate: bool | None = None,
) -> Tensor:
    """`x` correctly rounded to another format. With `copy=False`, `x` itself if nothing is to change.

    `rounding` is `"nearest_even"` (the default into floats), `"nearest_away"`, `"toward_zero"` (the default
    into integers), `"up"`, `"down"`, `"odd"` or `"stochastic"`. `af.precision` can change the default into
    floats.

    By default a format with an infinity overflows to it and one without saturates. `saturate=True` always
    clamps, and `saturate=False` gives infinity, else NaN. Float to integer saturates, with NaN giving 0;
    integer to integer wraps unless `saturate=True`. Gradients pass straight through.

    >>> import anyfloat as af
    >>> x = af.asarray([0.3, 600.0])
    >>> x.astype("e4m3").tolist(), x.astype("e4m3", rounding="down", saturate=True).tolist()
    ([0.3125, 448.0], [0.28125, 448.0])
    """
    x = as_tensor("astype", x)
    format = resolve_format(dtype)
    if rounding is not None or saturate is not None:
        check_choice("astype", "rounding", rounding, (None, *ROUNDING_MODES))
        check_choice("astype", "saturate", saturate, (None, True, False))
    if rounding is None and format.kind in "fc" and (mode := _mode_around(x)):
        rounding = None if x.dtype.kind == format.kind and format.holds(x.dtype) else mode
    if device is not None and (destination := resolve(device)) is not x.device:
        # Every device casts alike, so the narrower format can be the one that travels.
        if x.device._holds(format) and (format.bits < x.dtype.bits or not destination._holds(x.dtype)):
            destination._check_holds(format)
            return to_device(astype(x, format, copy=False, rounding=rounding, saturate=saturate), destination)
        x = to_device(x, destination)
        copy = False
    if x.dtype is format and not saturate and type(x) is not Symbol:
        return copies.copy(x) if copy else x
    if format.is_block:
        if type(x) is Symbol:
            raise OperandError(f"astype: {format} is not elementwise; give it to fuse as dtype= instead")
        if saturate is False:
            raise ArgumentError(f"astype: the elements of {format} always saturate; leave saturate out")
        return blocks.quantize(x, format, rounding=rounding)
    random = streams.for_rounding().draw(x.shape, x.device) if rounding == "stochastic" else ()
    return apply(single(cast(format, rounding, saturate)), (x, *random))


def _mode_around(x: Tensor) -> str | None:
    """The mode of `af.precision`, for a cast that is no step of another op."""
    if type(x) is Symbol:
        return x._trace.mode
    interceptor = interception.current()
    return interceptor.mode if interceptor else None


def widest_float(device: Device) -> Format:
    return float64 if device._holds(float64) else float32


def precise_on(device: Device, x: Tensor) -> Tensor:
    """`x` on a device, to be rounded again there.

    If the device has no float64, `x` is rounded to odd, which keeps the second rounding correct.
    """
    if device._holds(x.dtype):
        return to_device(x, device)
    return astype(x, float32, device=device, rounding="odd")


def to_device(x: Tensor, device: DeviceLike, /, *, stream: Stream | None = None) -> Tensor:
    """`x` on a device: itself if it is there already, else a copy with the same bits. Gradients flow back.

    With a `stream` of either device, the copy is made as it would be inside `with stream:`.

    >>> import anyfloat as af
    >>> af.ones(2).to_device("cpu").device
    cpu
    """
    source = x.device
    destination = resolve(device)
    if stream is not None:
        if not isinstance(stream, Stream) or stream.device not in (source, destination):
            raise ArgumentError(
                f"to_device: stream must be a Stream of {source} or {destination}, or None; got {stream!r}"
            )
        with stream:
            return to_device(x, destination)
    if destination is source:
        return x
    if type(x) is Symbol:
        raise OperandError("to_device: a fused function runs on one device; move its operands first")
    return apply(_to_device, (x,), (destination,))


@composite("to_device")
def _to_device(wanted: Wanted, x: Tensor, destination: Device) -> tuple[Tensor, Vjp]:
    source = x.device
    return moved(x, destination), Vjp(lambda gradient: (to_device(gradient, source),))


def ascontiguousarray(x: Tensor, /, dtype: FormatLike | None = None) -> Tensor:
    """`x` in row-major order without gaps: itself if it is so already, else a copy with the same bits.

    >>> import anyfloat as af
    >>> af.ascontiguousarray(af.eye(2).T).numpy().flags.c_contiguous
    True
    """
    x = as_tensor("ascontiguousarray", x)
    x = x if dtype is None else astype(x, dtype, copy=False)
    return x if is_dense(x._spec.layout) else copies.copy(x)


def view(x: Tensor, dtype: FormatLike, /) -> Tensor:
    """The same bits as another format. If the widths differ, the last axis grows or shrinks to fit.

    >>> import anyfloat as af
    >>> af.asarray([0.5, 1.0, 1.5, -6.0], dtype="e2m1").view(af.uint8).tolist()
    [33, 243]
    """
    format = resolve_format(dtype)
    layout = x._spec.layout
    if format.is_block or x.dtype.is_block:
        raise OperandError(f"view: a block tensor has several buffers, got {x.dtype} to {format}; see .codes")
    address, offset = x._fields
    old = x.dtype.storage_bits
    new = format.storage_bits
    if old != new:
        if not layout or (layout[-1].stride != 1 and layout[-1].size > 1 and x.size):
            raise ShapeError(f"view: from {x.dtype} to {format}, the last axis must exist and be contiguous")
        lengths = (layout[-1].size, *(axis.stride for axis in layout[:-1] if axis.size > 1))
        if any(length * old % new for length in lengths) or (offset * old % new and offset * old % 8):
            raise ShapeError(f"view: rows of {layout[-1].size} {x.dtype} do not divide into whole {format}")
        if offset * old % new and x.device is not CPU:
            raise ShapeError(
                f"view: on {x.device}, a view as {format} must begin at a multiple of its width; copy first"
            )
        outer = (Axis(axis.size, axis.stride * old // new) for axis in layout[:-1])
        layout = (*outer, Axis(layout[-1].size * old // new, 1))
        if offset * old % new:
            address += offset * old // 8
            offset = 0
        else:
            offset = offset * old // new
    return view_of(format, layout, x.device, x._storages, (address, offset))
