"""Ops that NumPy computes on the host: in float64, rounded once, with the result on the operands' device."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anyfloat.core import arrays, foreign, interception, tape
from anyfloat.core.apply import as_tensor
from anyfloat.core.foreign import Array
from anyfloat.core.host_calls import host_call
from anyfloat.core.symbols import Symbol
from anyfloat.core.tensor import Tensor
from anyfloat.errors import DeviceError, OperandError
from anyfloat.formats import ComplexFormat, Format, float64, promote
from anyfloat.ops.elementwise.casts import astype
from anyfloat.runtime.devices import CPU, Device


def operand(op: str, given: Any) -> Tensor:
    if type(given) is Symbol:
        raise OperandError(f"{op}: only elementwise ops can be fused; call it outside the fused function")
    return as_tensor(op, given)


def check_one_device(op: str, first: Tensor, *others: Tensor) -> None:
    for other in others:
        if other.device is not first.device:
            raise DeviceError(
                f"{op}: got tensors on {first.device} and {other.device}; move them with to_device"
            )


def float_format(*operands: Tensor) -> Format:
    """The operands' common format if it is a plain float or complex one, else float32."""
    return promote([x.dtype for x in operands], [float])


def complex_format(x: Tensor) -> Format:
    return promote([x.dtype], [complex])


def widened(x: Tensor) -> Array:
    """The values as a float64 or complex128 array, which may be the tensor's own memory."""
    wide = ComplexFormat(float64) if x.dtype.kind == "c" else float64
    with tape.recording(False):
        return arrays.to_numpy(astype(x, wide, copy=False, device=CPU))


def computed(
    op: str, function: Callable[..., Any], *operands: Tensor, takes_batches: bool = False
) -> Sequence[Tensor]:
    """Give the array or the tuple of arrays that a function makes of the widened operands, as CPU tensors.

    A replay of `jit` calls it again. As on a device, an overflow or a NaN gives no warning.
    """

    def work(*tensors: Tensor) -> list[Tensor]:
        with np.errstate(all="ignore"):
            values = function(*map(widened, tensors))
        parts = values if isinstance(values, tuple) else (values,)
        return [foreign.from_numpy(np.asarray(each)) for each in parts]

    for each in operands:
        interception.note_escape(each, f"{op}, in float64")
    return host_call(op, work, *operands, takes_batches=takes_batches)


def rounded(values: Any, format: Format, device: Device) -> Tensor:
    """Round a result of `computed`, or numbers that depend on no tensor."""
    x = values if isinstance(values, Tensor) else arrays.from_numbers(np.asarray(values))
    return astype(x, format, device=device)
