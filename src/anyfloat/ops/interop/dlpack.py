"""Sharing memory with other libraries through DLPack."""

from typing import Any

from anyfloat.core import capture, copies, foreign, interception
from anyfloat.core.arguments import check_choice
from anyfloat.core.saving import expose
from anyfloat.core.symbols import Symbol
from anyfloat.core.tensor import Tensor, wrap
from anyfloat.core.transfers import moved
from anyfloat.errors import ArgumentError, ExchangeError, OperandError
from anyfloat.formats import FloatFormat, Format, IntegerFormat, catalogue, uint8
from anyfloat.layout import Axis, dense_strides, extent, is_dense, placement_of
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.interop import capsules
from anyfloat.ops.interop.capsules import COPIED, HOST, PADDED, READ_ONLY, Memory
from anyfloat.ops.manipulation.views import reshape
from anyfloat.runtime import loans
from anyfloat.runtime.allocator import Storage
from anyfloat.runtime.devices import CPU, Device, DeviceLike, resolve
from anyfloat.runtime.exposure import ALWAYS
from anyfloat.runtime.views import spec_for

#: Each format's DLDataTypeCode, from dlpack.h.
_CODES: dict[Format, int] = {
    **{IntegerFormat(bits, signed=not code): code for bits in (1, 2, 4, 8, 16, 32, 64) for code in (0, 1)},
    **dict.fromkeys((catalogue.float16, catalogue.float32, catalogue.float64), 2),
    catalogue.bfloat16: 4,
    **dict.fromkeys((catalogue.complex32, catalogue.complex64, catalogue.complex128), 5),
    catalogue.bool: 6,
    FloatFormat(3, 4): 7,
    FloatFormat(4, 3): 8,
    FloatFormat(4, 3, bias=11, specials="fnuz"): 9,
    catalogue.float8_e4m3fn: 10,
    catalogue.float8_e4m3fnuz: 11,
    catalogue.float8_e5m2: 12,
    catalogue.float8_e5m2fnuz: 13,
    catalogue.float8_e8m0fnu: 14,
    catalogue.float6_e2m3fn: 15,
    catalogue.float6_e3m2fn: 16,
    catalogue.float4_e2m1fn: 17,
}
_FORMATS = {(code, format.storage_bits): format for format, code in _CODES.items()}
#: The DLDeviceType of each kind of device.
_DEVICE_TYPES = {"cpu": 1, "cuda": 2, "hip": 10, "webgpu": 15}
#: kDLExtDev, for a device that DLPack has no number for.
_OTHER_TYPE = 12
#: The DLDeviceTypes of plain host memory, and of that which CUDA or HIP has pinned.
_HOST_TYPES = (1, 3, 11)
#: The devices whose memory can be shared, by their DLDeviceType.
_GPUS = {_DEVICE_TYPES[kind]: kind for kind in ("cuda", "hip")}
#: The standard's number for the default stream, which our drivers call 0.
_DEFAULT_STREAMS = {"cuda": 1, "hip": 0}
#: GPU kernels take a buffer to begin at a multiple of so many bytes.
_GPU_ALIGNMENT = 16


class _NoProtocol(OperandError, AttributeError):
    """An object has no `__dlpack__`, for which the standard asks for an AttributeError."""


def dlpack_device(x: Tensor, /) -> tuple[int, int]:
    """`__dlpack_device__`: DLPack's numbers for the kind of device and for the device."""
    return _DEVICE_TYPES.get(x.device._kind, _OTHER_TYPE), x.device._number


def to_dlpack(
    x: Tensor,
    /,
    *,
    stream: Any = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    """`__dlpack__`: a capsule on the tensor's memory, or on a copy where a consumer could not use that."""
    _check_export(x, copy)
    target = _destination(x, dl_device)
    capture.refuse_reading(x)
    interception.note_reading(x, "another library")
    handle = _stream_handle(target, stream)
    format = x.dtype
    is_versioned = max_version is not None and max_version[0] >= 1
    # PyTorch's only 4-bit float is a pair.
    lanes = 2 if format is catalogue.float4_e2m1fn and x.shape and x.shape[-1] % 2 == 0 else 1
    reason = _reason_to_copy(x, lanes, is_versioned) if target is x.device else f"the tensor is on {x.device}"
    if reason and copy is False:
        raise ExchangeError(f"__dlpack__: {reason}, so it needs a copy; leave out copy=False")
    is_copied = bool(copy or reason)
    if is_copied:
        x = copies.copy(x.detach()) if target is x.device else moved(x, target)
    shape = (*x.shape[:-1], x.shape[-1] // lanes) if x.shape else ()
    strides = dense_strides(shape)
    if not is_dense(x._spec.layout):
        strides = tuple(abs(axis.stride) // lanes for axis in x._spec.layout)
        strides = strides if lanes == 1 else (*strides[:-1], 1)
    flags = COPIED if is_copied else 0
    if _is_read_only(x):
        flags |= READ_ONLY
    element = (_CODES[format], format.storage_bits, lanes)
    key = expose(x._storages[0])  # first, so that the consumer's stream waits for any fingerprint
    owner = (key, loans.lend(target._queues, x._storages[0], handle) if target._queues else x._storages)
    memory = Memory(_first_bit(x) // 8, dlpack_device(x), element, shape, strides, flags, owner)
    return capsules.pack(memory, is_versioned=is_versioned)


def _check_export(x: Tensor, copy: bool | None) -> None:
    check_choice("__dlpack__", "copy", copy, (None, True, False))
    if type(x) is Symbol:
        raise OperandError("__dlpack__: a value in a fused function has no memory; export the result")
    if x.dtype not in _CODES:
        parts = "its .codes and .scales" if x.dtype.is_block else "its bits with view"
        raise ExchangeError(f"__dlpack__: DLPack has no {x.dtype}; use astype first, or export {parts}")


def _destination(x: Tensor, dl_device: tuple[int, int] | None) -> Device:
    wanted = dlpack_device(x) if dl_device is None else tuple(dl_device)
    if wanted == HOST:
        return CPU
    if wanted != dlpack_device(x) or wanted[0] not in _GPUS:
        raise ExchangeError(
            f"__dlpack__: a tensor on {x.device} cannot go out on DLPack device {wanted}; "
            "ask the consumer for the CPU, or move the tensor with to_device"
        )
    return x.device


def _stream_handle(target: Device, stream: Any) -> int | None:
    """The consumer's stream as the driver knows it, or None if nothing is to wait."""
    if stream == -1 or (target is CPU and stream is None):
        return None
    if target is CPU:
        raise ArgumentError(f"__dlpack__: host memory has no streams, so stream must be None; got {stream!r}")
    default = _DEFAULT_STREAMS[target._kind]
    if stream is None or stream == default:
        return 0
    if not isinstance(stream, int) or stream < (2 if target._kind == "cuda" else 3):  # 2 is CUDA's per thread
        raise ArgumentError(
            f"__dlpack__: on {target}, stream must be a stream's handle, {default} or None for the default "
            f"one, or -1; got {stream!r}"
        )
    return stream


def _first_bit(x: Tensor) -> int:
    return 8 * x._fields[0] + x._fields[1] * x.dtype.storage_bits


def _is_read_only(x: Tensor) -> bool:
    return x._spec.repeats or not x._storages[0].writable


def _reason_to_copy(x: Tensor, lanes: int, is_versioned: bool) -> str | None:
    """Why a tensor's own memory cannot be exported, or None if it can."""
    layout = x._spec.layout
    bits = x.dtype.storage_bits
    if not x.size:
        return None
    if any(axis.stride < 0 and axis.size > 1 for axis in layout):
        return "the tensor has a negative stride, on which PyTorch aborts"
    if _first_bit(x) % max(bits, 8):
        return f"the tensor does not begin at an address that suits {x.dtype}"
    if bits < 8 and not is_dense(layout):
        has_whole_rows = all(axis.stride % 2 == 0 or axis.size == 1 for axis in layout[:-1])
        if not (lanes == 2 and layout[-1].stride == 1 and has_whole_rows):
            return f"the strides of this {x.dtype} cut into bytes"
    if _is_read_only(x) and not is_versioned:
        return "the tensor is read-only, which a consumer from before DLPack 1.0 cannot be told"
    return None


def from_dlpack(x: Any, /, *, device: DeviceLike = None, copy: bool | None = None) -> Tensor:
    """A tensor on the memory of another library's array, such as NumPy's, PyTorch's or JAX's.

    It copies only if it must or `copy` is True; with `copy=False` it raises instead. Memory on the host,
    on CUDA and on HIP is shared. No gradient flows through the exchange.

    >>> import anyfloat as af, numpy as np
    >>> array = np.zeros(2, np.float16)
    >>> af.from_dlpack(array)[0] = 3
    >>> array.tolist()
    [3.0, 0.0]
    """
    check_choice("from_dlpack", "copy", copy, (None, True, False))
    wanted = None if device is None else resolve(device)
    if isinstance(x, Tensor):
        result = x.detach()
        is_copied = False
    else:
        memory = capsules.unpack(_request(x, wanted, copy))
        result, is_converted = _tensor_on(memory)
        is_copied = is_converted or bool(memory.flags & COPIED)
    if wanted not in (None, result.device):
        result = moved(result, resolve(wanted))
        is_copied = True
    if is_copied and copy is False:
        raise ExchangeError(
            f"from_dlpack: this {type(x).__name__} cannot become {result.dtype} on {result.device} without a "
            "copy; leave out copy=False"
        )
    return copies.copy(result) if copy and not (is_copied and result._storages[0].writable) else result


def _request(x: Any, wanted: Device | None, copy: bool | None) -> Any:
    if not (hasattr(x, "__dlpack__") and hasattr(x, "__dlpack_device__")):
        raise _NoProtocol(
            f"from_dlpack: expected an array with __dlpack__, got {type(x).__name__}; see asarray"
        )
    options: dict[str, Any] = {"copy": False} if copy is False else {}
    kind, number = map(int, x.__dlpack_device__())
    order = {}
    if wanted is not None and kind not in _HOST_TYPES and (wanted is CPU or kind not in _GPUS):
        options["dl_device"] = HOST
    elif queues := (target := _device(kind, number))._queues:
        order["stream"] = queues.current().handle or _DEFAULT_STREAMS[target._kind]
    try:
        return x.__dlpack__(max_version=capsules.VERSION, **options, **order)
    except TypeError:  # a producer from before DLPack 1.0 has no such keywords
        return x.__dlpack__(**order)


def _device(kind: int, number: int) -> Device:
    if kind in _HOST_TYPES:
        return CPU
    if kind not in _GPUS:
        raise ExchangeError(
            f"from_dlpack: memory on a device of DLPack type {kind} cannot be shared; give device= for a "
            "copy through the host, or move the array to the CPU with its own library"
        )
    return resolve(f"{_GPUS[kind]}:{number}")


def _tensor_on(memory: Memory) -> tuple[Tensor, bool]:
    """The tensor for a capsule's memory, and whether it is a copy."""
    code, bits, lanes = memory.element
    shape = memory.shape
    if (code, bits) not in _FORMATS or not lanes:
        raise ExchangeError(
            f"from_dlpack: anyfloat has no format for DLPack's code {code} with {bits} bits and {lanes} "
            "lanes; convert the array with its own library"
        )
    if min(shape, default=0) < 0 or not (memory.address or 0 in shape):
        raise ExchangeError(
            f"from_dlpack: got the shape {shape} at address {memory.address}, which is no array"
        )
    format = _FORMATS[code, bits]
    is_padded = bits < 8 and bool(memory.flags & PADDED)
    shared = _view(memory, uint8 if is_padded else format)
    result = shared
    if is_padded:
        result = foreign.relabelled(astype(shared, copies.raw_format(format)), format)
    if lanes > 1:  # they lengthen the last axis
        result = reshape(result, (*shape[:-1], shape[-1] * lanes if shape else lanes))
    return result.detach(), result._storages is not shared._storages


def _view(memory: Memory, format: Format) -> Tensor:
    """A view of a capsule's memory, in which any lanes are a further axis."""
    lanes = memory.element[2]
    bits = format.storage_bits
    layout = tuple(Axis(size, step * lanes) for size, step in zip(memory.shape, memory.strides, strict=True))
    if lanes > 1:
        layout += (Axis(lanes, 1),)
    low, high = (0, -1) if 0 in memory.shape else extent(layout)
    lead = -low if bits >= 8 else -(low // 8) * 8  # 8 packed elements fill whole bytes
    start = memory.address - lead * bits // 8
    nbytes = ((lead + high + 1) * bits + 7) // 8
    device = _device(*memory.device)
    writable = not memory.flags & READ_ONLY
    if device._queues:
        storage = loans.borrow(device._queues, start, nbytes, memory.owner, writable=writable)
        skipped = _bytes_from_boundary(start, format)
    else:
        storage = Storage(start, nbytes, memory.owner, writable=writable, exposure=ALWAYS)
        skipped = 0
    offset = lead + 8 * skipped // bits
    spec = spec_for(format, layout, device, placement_of(offset, bits), True)
    return wrap(spec, (storage,), (start - skipped, offset))


def _bytes_from_boundary(address: int, format: Format) -> int:
    """How far back, by whole elements, a GPU kernel's buffer must begin.

    A kernel touches only the aligned words that hold elements, and keeps their other bits.
    """
    for count in range(3):  # 6-bit elements meet a byte boundary every 3 bytes
        distance = address % _GPU_ALIGNMENT + count * _GPU_ALIGNMENT
        if 8 * distance % format.storage_bits == 0:
            return distance
    raise ExchangeError(
        f"from_dlpack: a GPU cannot read {format} at the address {address:#x}; copy it with its own library"
    )
