"""PyTorch's dtypes and tensors as anyfloat's, and back."""

from typing import Any

import torch

from anyfloat.core.tensor import Tensor
from anyfloat.errors import ExchangeError, FormatError
from anyfloat.formats import Format
from anyfloat.formats import dtype as resolve_format
from anyfloat.ops.interop.dlpack import from_dlpack
from anyfloat.runtime.devices import Device, resolve

_NAMES = """
    bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex32
    complex64 complex128 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu
""".split()  # noqa: SIM905
_FORMATS: dict[torch.dtype, Format] = {getattr(torch, name): resolve_format(name) for name in _NAMES}
#: PyTorch's dtype for each format that has one.
DTYPES = {format: dtype for dtype, format in _FORMATS.items()}


def format_of(dtype: torch.dtype) -> Format:
    if dtype not in _FORMATS:
        raise FormatError(f"anyfloat has no format for {dtype}; convert the tensor to a plain dtype first")
    return _FORMATS[dtype]


def device_of(device: torch.device) -> Device:
    """PyTorch calls an AMD GPU "cuda" too."""
    return resolve(str(device).replace("cuda", "hip") if torch.version.hip else str(device))


def place_of(x: torch.Tensor) -> tuple[Any, ...]:
    """Give what two tensors have in common if they are the same view of the same memory."""
    return x.const_data_ptr(), x.dtype, x.shape, x.stride()  # type: ignore[attr-defined]


def borrowed(x: torch.Tensor) -> Tensor:
    """Give a tensor on the memory of one of PyTorch's. No gradient flows between the two."""
    format_of(x.dtype)
    if torch.nn.parameter.is_lazy(x):
        raise ExchangeError("anyfloat takes tensors that hold values, got a lazy one; call its module first")
    if x.is_meta or x.is_nested or x.layout is not torch.strided:
        kind = "meta" if x.is_meta else "nested" if x.is_nested else x.layout
        raise ExchangeError(f"anyfloat takes dense tensors that hold values, got a {kind} tensor")
    return from_dlpack(x.detach().resolve_conj().resolve_neg())


def lent(x: Tensor, device: torch.device) -> torch.Tensor:
    """Give a tensor of PyTorch's on a device, which shares the memory if it is there already."""
    if not x.size:
        return torch.empty(x.shape, dtype=DTYPES[x.dtype], device=device)
    if x.device._kind not in ("cuda", "hip") or device.type == "cpu":
        x = x.to_device("cpu")
    return torch.utils.dlpack.from_dlpack(x.detach()).to(device)
