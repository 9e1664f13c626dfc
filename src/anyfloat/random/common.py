"""What the families of distributions share."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from anyfloat import ir
from anyfloat.core.apply import apply
from anyfloat.core.arguments import as_shape
from anyfloat.core.elementwise import single
from anyfloat.core.expressions import ScalarOp, Signature
from anyfloat.core.formulas import evaluate, traced
from anyfloat.core.primitives import KernelPrimitive
from anyfloat.core.tape import refuse_gradient
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, OperandError
from anyfloat.formats import Format, arithmetic_format, float32, float64, uint64
from anyfloat.layout import Shape, broadcast, broadcast_shapes
from anyfloat.ops import streams
from anyfloat.ops.creation import asarray
from anyfloat.ops.elementwise.casts import astype
from anyfloat.runtime import batches
from anyfloat.runtime.devices import CPU, DeviceLike

Size = int | Sequence[int] | None


class Source:
    """The base of each family of a generator's methods."""

    _stream: streams.Stream


@cache
def _sampler(function: Callable[..., ir.Value], wide: Format) -> KernelPrimitive:
    type = ir.f32 if wide is float32 else ir.f64 if wide is float64 else ir.u64
    return single(
        ScalarOp(
            function.__name__,
            lambda name, operands: Signature((uint64, uint64, *(wide for _ in operands[2:])), wide, wide),
            lambda *operands: function(type, *operands),
            cost=120,
        )
    )


def sample(function: Callable[..., ir.Value], wide: Format, *operands: Any) -> Tensor:
    """A function of `numerics`' samplers, on a key, a position and any further operands in `wide`."""
    return apply(_sampler(function, wide), operands)


def traced_draw(function: Callable[..., Tensor], kinds: Sequence[Format | type]) -> Callable[..., Tensor]:
    """Trace an elementwise function of a key, a position and operands of those kinds."""
    return traced(function, (uint64, uint64, *kinds), name="random")


def numbers(op: str, name: str, given: Any, format: Format = float64) -> Tensor:
    """A tensor as it is and where it is; anything else on the host, in `format`."""
    try:
        x = given if isinstance(given, Tensor) else asarray(given, format, device=CPU)
    except OperandError as error:
        raise OperandError(f"{op}: {name} must be a number or an array of them ({error})") from None
    if x.dtype.kind == "c" and format.kind != "c":
        raise OperandError(f"{op}: {name} must be real, got {x.dtype}; take its real part")
    return x


def parameter(op: str, name: str, given: Any, format: Format = float64) -> Tensor:
    """A distribution's parameter as a tensor.

    Parameters are checked and prepared on the host, which has float64.
    """
    refuse_gradient(op, given, "scale and shift standard samples")
    return asarray(numbers(op, name, given, format), format, device=CPU).detach()


def is_true(condition: Tensor) -> bool:
    """Whether it holds everywhere, and under `vmap` in every example."""
    return bool(batches.underlying(condition)[0].all())


def require(op: str, need: str, holds: Callable[..., Tensor], *parameters: Tensor) -> None:
    broadcast_shapes(op, [each.shape for each in parameters])
    if not is_true(evaluate(holds, *parameters)):
        got = " and ".join(
            str(each if each.ndim else each.item()) for each in batches.underlying(*parameters)
        )
        raise ArgumentError(f"{op}: needs {need}, got {got}")


def widened(x: Tensor) -> Tensor:
    """Within an elementwise function, a real operand in the float type that it is computed in."""
    return astype(x, arithmetic_format(x.dtype) if x.dtype.kind == "f" else float32, copy=False)


def device_of(given: DeviceLike, *parameters: Any) -> DeviceLike:
    return given or next((each.device for each in parameters if isinstance(each, Tensor)), None)


def shape_of(op: str, size: Size, parameters: Sequence[Tensor]) -> Shape:
    if size is None:
        return broadcast_shapes(op, [each.shape for each in parameters])
    shape = as_shape(op, size)
    for each in parameters:
        broadcast(op, each._spec.layout, shape)
    return shape
