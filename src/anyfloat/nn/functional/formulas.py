"""Elementwise functions that are traced once, and the formats that they compute in."""

from collections.abc import Callable, Hashable

from anyfloat.core.apply import apply
from anyfloat.core.formulas import traced_once
from anyfloat.core.symbols import Symbol
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format, arithmetic_format, promote
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.elementwise.complex import conj
from anyfloat.ops.results import compute


def formula(
    function: Callable[..., Tensor],
    tensors: tuple[Tensor | None, ...],
    *settings: Hashable,
    name: str = "fuse",
    out: Tensor | None = None,
) -> Tensor:
    """`function(*tensors, *settings)` as one kernel, which a graph shows under a name.

    It must depend on nothing else, since it is traced once.
    """
    if Symbol in map(type, tensors):
        return function(*tensors, *settings)
    formats = tuple([None if each is None else each._spec.format for each in tensors])
    found = traced_once(function, formats, settings, name)
    operands = found.operands(tensors)
    return apply(found.primitive, operands) if out is None else compute(found.primitive, operands, out)


def float_format(*tensors: Tensor | None) -> Format:
    """The format of a float function of some tensors."""
    return promote([each.dtype for each in tensors if each is not None], [float])


def widened(x: Tensor, format: Format | None = None) -> Tensor:
    """`x` in the machine format for a result of `format`. Inside a kernel it costs nothing."""
    return astype(x, arithmetic_format(format or float_format(x)), copy=False)


def conjugated(x: Tensor) -> Tensor:
    """The complex conjugate. A real tensor is not copied."""
    return conj(x) if x.dtype.kind == "c" else x
