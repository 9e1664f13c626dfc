"""ATen's conventions for arguments, and the helpers that several families of ops share."""

from collections.abc import Callable, Sequence
from typing import Any

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format, arithmetic_format
from anyfloat.linalg.common import conjugate

Scalar = bool | int | float | complex
Ints = Sequence[int]
Thunk = Callable[[], Tensor]
#: An elementwise function that runs as one kernel.
Fused = Callable[..., Tensor]


def axis_of(x: Tensor, dim: int) -> int:
    """A dim counted from 0. ATen lets a 0-d tensor have the dims 0 and -1."""
    rank = max(x.ndim, 1)
    if not -rank <= dim < rank:
        raise af.AxisError(f"dim must be from {-rank} to {rank - 1} for shape {x.shape}, got {dim}")
    return dim % rank


def axes_of(x: Tensor, dim: int | Ints | None) -> tuple[int, ...]:
    """The axes of a reduction, which are all of them if none is named."""
    dims = [dim] if isinstance(dim, int) else dim
    return tuple(axis_of(x, each) for each in dims) if dims and x.ndim else tuple(range(x.ndim))


def ranked(x: Tensor) -> Tensor:
    """`x`, with one axis if it has none."""
    return x if x.ndim else x[None]


def key_along(x: Tensor, dim: int, entry: Any) -> tuple[Any, ...]:
    """The key that indexes one axis. Its ellipsis makes even a single element a view."""
    return (*[slice(None)] * axis_of(x, dim), entry, ...)


def per_axis(sizes: int | Ints, rank: int) -> tuple[int, ...]:
    """A size for each spatial axis, where one size stands for all."""
    given = (sizes,) if isinstance(sizes, int) else tuple(sizes)
    return given * rank if len(given) == 1 else given


def working_format(x: Tensor) -> Format:
    """The format of a new tensor like `x`. A packed weight stands for a wider one, so it gives float32."""
    return arithmetic_format(x.dtype) if x.dtype.kind == "f" and x.dtype.bits < 16 else x.dtype


def writable_copy(x: Tensor) -> Tensor:
    return af.astype(x, working_format(x))


def cast(x: Tensor, dtype: Format | None) -> Tensor:
    return x if dtype is None or dtype is x.dtype else af.astype(x, dtype)


def widened(x: Tensor) -> Tensor:
    """`x` as floats of at least 32 bits. Inside a fused function it costs nothing."""
    return cast(x, arithmetic_format(x.dtype) if x.dtype.kind in "fc" else af.float32)


def positions(count: int, like: Tensor, trailing: int = 0) -> Tensor:
    """The integers below `count`, with some axes of size 1 after them."""
    return af.arange(count, device=like.device).reshape(count, *[1] * trailing)


def pull_back(function: Callable[..., Tensor], gradient: Tensor, *operands: Tensor) -> tuple[Tensor, ...]:
    """The VJP of a function. `jit` drops the part of the forward pass that the gradients do not read."""

    def weighted_sum(*given: Tensor) -> Tensor:
        return af.real(af.sum(function(*given) * conjugate(gradient)))

    return tuple(af.grad(weighted_sum, tuple(range(len(operands))))(*operands))


def wanted_only(thunks: Sequence[Thunk], output_mask: Sequence[bool]) -> tuple[Thunk | None, ...]:
    """The results of a backward op, with None for those that its mask leaves out."""
    return tuple(thunk if is_wanted else None for thunk, is_wanted in zip(thunks, output_mask, strict=True))
