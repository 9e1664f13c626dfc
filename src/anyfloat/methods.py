"""Binds Tensor's operators and methods to the ops."""

import inspect
from collections.abc import Callable
from functools import cache, wraps
from types import MethodType
from typing import Any

import numpy as np

from anyfloat.autograd import engine, leaves
from anyfloat.core import copies
from anyfloat.core.apply import UnknownOperand
from anyfloat.core.tensor import Tensor
from anyfloat.errors import OperandError
from anyfloat.formats import dtype as resolve_format
from anyfloat.formats import float32, promote, real_part
from anyfloat.ops import creation, pickling
from anyfloat.ops.contraction import dots, matmul
from anyfloat.ops.elementwise import arithmetic, bitwise, casts, comparisons, exp_log, rounding
from anyfloat.ops.elementwise import complex as parts
from anyfloat.ops.indexing import getitem, take
from anyfloat.ops.interop import array_api, dlpack, printing, to_host
from anyfloat.ops.manipulation import diagonals, views
from anyfloat.ops.reduction import basic as reductions
from anyfloat.ops.reduction import products, scans, variance
from anyfloat.ops.sorting import searching, sort

_OPERATORS: dict[str, Callable[..., Tensor]] = {
    "add": arithmetic.add,
    "sub": arithmetic.subtract,
    "mul": arithmetic.multiply,
    "truediv": arithmetic.divide,
    "floordiv": arithmetic.floor_divide,
    "mod": arithmetic.remainder,
    "pow": exp_log.pow,
    "matmul": matmul.matmul,
    "and": bitwise.bitwise_and,
    "or": bitwise.bitwise_or,
    "xor": bitwise.bitwise_xor,
    "lshift": bitwise.bitwise_left_shift,
    "rshift": bitwise.bitwise_right_shift,
}
_REDUCTIONS = ("sum", "mean", "max", "min", "argmax", "argmin", "any", "all")
_WITH_NUMPY_KEYWORDS = ("argsort", "clip", "cumprod", "cumsum", "dot", "prod", "round", "take", "trace")
_COMPARISONS: dict[str, Callable[..., Tensor]] = {
    "eq": comparisons.equal,
    "ne": comparisons.not_equal,
    "lt": comparisons.less,
    "le": comparisons.less_equal,
    "gt": comparisons.greater,
    "ge": comparisons.greater_equal,
}


def _operators(op: Callable[..., Tensor]) -> tuple[Callable[[Tensor, Any], Any], ...]:
    """`x + y`, `y + x` and `x += y`."""

    def forward(x: Tensor, other: Any) -> Any:
        try:
            return op(x, other)
        except UnknownOperand:
            if isinstance(other, list | tuple):  # Python would compare identities, or repeat the list
                raise
            return NotImplemented

    def reflected(x: Tensor, other: Any) -> Any:
        return op(other, x)

    def in_place(x: Tensor, other: Any) -> Any:
        return op(x, other, out=x)

    return forward, reflected, in_place


def _in_order(function: Callable[..., Any], x: Tensor, *arguments: Any, **keywords: Any) -> Tensor:
    """Leave an `order=` to NumPy's function, which `frontends/numpy` runs on tensors."""
    result = function(x, *arguments, **keywords)
    return result if isinstance(result, Tensor) else creation.asarray(result, x.dtype)


def _reshape(x: Tensor, *shape: Any, order: str = "C", copy: bool | None = None) -> Tensor:
    """`reshape`, with the shape as one argument or several."""
    sizes = shape[0] if len(shape) == 1 else shape
    if order != "C":
        return _in_order(np.reshape, x, sizes, order=order, copy=copy)
    return views.reshape(x, sizes, copy=copy)


def _ravel(x: Tensor, order: str = "C") -> Tensor:
    """The elements along one axis, as a view if that is possible."""
    return views.reshape(x, -1) if order == "C" else _in_order(np.ravel, x, order)


def _copy(x: Tensor, order: str = "C") -> Tensor:
    """A copy with the same bits, row-major, or column-major with `order="F"`."""
    return copies.copy(x) if order == "C" else _in_order(np.copy, x, order)


def _flatten(x: Tensor, order: str = "C", *others: Any) -> Tensor:
    """A copy with one axis, in row-major order, or column-major with `order="F"`."""
    if order not in ("C", "F", "A", "K") or others:
        raise OperandError(
            f"flatten: it joins all axes, in one of NumPy's orders; got {order!r}. To join some, use reshape "
            "or nn.Flatten"
        )
    return views.reshape(x, -1, copy=True) if order == "C" else copies.copy(_ravel(x, order))


def _transpose(x: Tensor, *axes: Any) -> Tensor:
    """`transpose`, with the axes as one argument or several."""
    return views.transpose(x, axes[0] if len(axes) == 1 else axes or None)


def _spread(op: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The methods `var` and `std` have NumPy's `dtype` and `out`, which the ops lack."""

    def method(x: Tensor, axis: Any = None, dtype: Any = None, out: Any = None, **options: Any) -> Any:
        if dtype is None and out is None and "where" not in options:
            return op(x, axis, **options)
        return getattr(np, op.__name__)(
            x, axis, None if dtype is None else resolve_format(_format_for(x, dtype)), out, **options
        )

    method.__doc__ = op.__doc__
    return method


class _Extended(staticmethod):  # type: ignore[type-arg]
    """A method that takes more than its op does. On the class it is the op, which is how pickles name it."""

    def __init__(self, op: Callable[..., Any], method: Callable[..., Any]) -> None:
        super().__init__(op)
        self._method = wraps(op)(method)

    def __get__(self, x: Any, owner: Any = None) -> Any:
        return self.__func__ if x is None else MethodType(self._method, x)


def _format_for(x: Tensor, dtype: Any) -> Any:
    """`float` and `complex` mean 32-bit parts in anyfloat and 64 in NumPy. In a method they never narrow."""
    if dtype is float or dtype is complex:
        return promote([real_part(x.dtype), float32], [dtype])
    return dtype


def _astype(x: Tensor, /, dtype: Any, order: str = "K", **options: Any) -> Tensor:
    result = casts.astype(x, _format_for(x, dtype), **options)
    return result if order == "K" else _copy(result, order)


def _with_numpy_keywords(name: str, op: Callable[..., Any]) -> Callable[..., Any]:
    """A method that leaves the keywords which its op lacks, such as `where=`, to NumPy's function."""

    def method(x: Tensor, /, *arguments: Any, **options: Any) -> Any:
        if not options:
            return op(x, *arguments)
        if "dtype" in options:
            options["dtype"] = _format_for(x, options["dtype"])
        is_own = options.keys() <= _keywords(op) and not isinstance(options.get("out"), np.ndarray)
        return (op if is_own else getattr(np, name))(x, *arguments, **options)

    return method


@cache
def _keywords(op: Callable[..., Any]) -> frozenset[str]:
    return frozenset(inspect.signature(op).parameters)


def _set_part(part: Callable[[Tensor], Tensor]) -> Callable[[Tensor, Any], None]:
    return lambda x, value: getitem.set_item(part(x), ..., value)


def _set_imag(x: Tensor, value: Any) -> None:
    if x.dtype.kind != "c":
        raise OperandError(f"imag: a tensor of {x.dtype} has no imaginary parts to set; use astype first")
    _set_part(parts.imag)(x, value)


def _set_requires_grad(x: Tensor, value: bool) -> None:
    leaves.requires_grad_(x, value)


_MEMBERS: dict[str, Any] = {
    "__neg__": arithmetic.negative,
    "__pos__": arithmetic.positive,
    "__abs__": arithmetic.abs,
    "__invert__": bitwise.bitwise_invert,
    "__divmod__": lambda x, other: (x // other, x % other),
    "__rdivmod__": lambda x, other: (other // x, other % x),
    "__getitem__": getitem.get_item,
    "__setitem__": getitem.set_item,
    "__array__": to_host.array,
    "__repr__": printing.representation,
    "__copy__": copies.copy,
    "__deepcopy__": leaves.duplicate,
    "__reduce__": pickling.reduce,
    "__array_namespace__": array_api.array_namespace,
    "__dlpack__": dlpack.to_dlpack,
    "__dlpack_device__": dlpack.dlpack_device,
    "numpy": to_host.numpy,
    "item": to_host.item,
    "tolist": to_host.tolist,
    "astype": _Extended(casts.astype, _astype),
    "copy": _Extended(copies.copy, _copy),
    "to_device": casts.to_device,
    "view": casts.view,
    "fill": _set_part(lambda x: x),
    "reshape": _reshape,
    "ravel": _ravel,
    "flatten": _flatten,
    "transpose": _transpose,
    "swapaxes": views.swapaxes,
    "squeeze": views.squeeze,
    "conj": parts.conj,
    "diagonal": diagonals.diagonal,
    "trace": diagonals.trace,
    "dot": dots.dot,
    "clip": rounding.clip,
    "round": rounding.round,
    "prod": products.prod,
    "var": _spread(variance.var),
    "std": _spread(variance.std),
    "cumsum": scans.cumsum,
    "cumprod": scans.cumprod,
    "take": take.take,
    "repeat": take.repeat,
    "argsort": sort.argsort,
    "nonzero": searching.nonzero,
    "searchsorted": searching.searchsorted,
    "detach": leaves.detach,
    "requires_grad_": leaves.requires_grad_,
    "backward": engine.backward,
    "T": property(views.transpose),
    "mT": property(views.matrix_transpose),
    "real": property(parts.real, _set_part(parts.real)),
    "imag": property(parts.imag, _set_imag),
    "grad": property(leaves.get_grad, leaves.set_grad),
    "requires_grad": property(lambda x: x._record is not None, _set_requires_grad),
}


def bind() -> None:
    members = dict(_MEMBERS)
    for name in _REDUCTIONS:
        members[name] = getattr(reductions, name)
    for name in (*_REDUCTIONS, *_WITH_NUMPY_KEYWORDS):
        members[name] = _Extended(members[name], _with_numpy_keywords(name, members[name]))
    for name, op in _OPERATORS.items():
        members.update(zip((f"__{name}__", f"__r{name}__", f"__i{name}__"), _operators(op), strict=True))
    for name, op in _COMPARISONS.items():
        members[f"__{name}__"] = _operators(op)[0]
    for name, member in members.items():
        setattr(Tensor, name, member)
    vars(arithmetic.add)["at"] = take.add_at
