"""A ufunc's `reduce`, `accumulate`, `outer` and `at`."""

from collections.abc import Callable
from typing import Any

import numpy as np

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.frontends.numpy.operands import (
    Call,
    Unsupported,
    as_format,
    as_indices,
    as_operand,
    as_tensor,
    is_inexact,
    widened,
)
from anyfloat.frontends.numpy.outputs import into
from anyfloat.frontends.numpy.table import FUNCTIONS, entry_for
from anyfloat.frontends.numpy.ufunc_calls import call_ufunc, op_for
from anyfloat.frontends.scans import doubling_scan


def _logsumexp(a: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    return af.logsumexp(a, axis, keepdims=keepdims)


_REDUCTIONS: dict[np.ufunc, Callable[..., Any]] = {
    np.add: np.sum,
    np.multiply: np.prod,
    np.maximum: np.max,
    np.minimum: np.min,
    np.fmax: np.nanmax,
    np.fmin: np.nanmin,
    np.logical_and: np.all,
    np.logical_or: np.any,
}
#: These are associative and never round, so the order of a scan's steps cannot show.
_EXACT = (np.maximum, np.minimum, np.fmax, np.fmin, np.bitwise_and, np.bitwise_or, np.bitwise_xor)


def _into(name: str, out: tuple[Any] | None, compute: Callable[[], Tensor]) -> Any:
    return compute() if out is None else into(name, out[0], compute, "unsafe")


def reduce(ufunc: np.ufunc, call: Call, /, a: Any, out: tuple[Any] | None = None, **options: Any) -> Any:
    if ufunc is np.logaddexp:
        entry = entry_for(_logsumexp)
    elif ufunc in _REDUCTIONS:
        entry = FUNCTIONS[_REDUCTIONS[ufunc]]
    else:
        raise Unsupported
    x = as_tensor(a, call)
    options.setdefault("axis", 0 if x.ndim else None)
    if options.get("dtype") is None:
        options.pop("dtype", None)
    return _into(f"{ufunc.__name__}.reduce", out, lambda: entry.run((x,), options, call))


def accumulate(
    ufunc: np.ufunc, call: Call, /, a: Any, axis: int = 0, dtype: Any = None, out: tuple[Any] | None = None
) -> Any:
    x = as_tensor(a, call)
    name = f"{ufunc.__name__}.accumulate"
    format = None if dtype is None else as_format(dtype)
    if ufunc in (np.add, np.multiply):
        scan = af.cumulative_sum if ufunc is np.add else af.cumulative_prod
        return _into(name, out, lambda: scan(x, axis=axis, dtype=format))
    if ufunc in _EXACT:
        return _into(name, out, lambda: doubling_scan(op_for(ufunc), af.astype(x, format or x.dtype), axis))
    raise Unsupported


def outer(ufunc: np.ufunc, call: Call, /, a: Any, b: Any, **kwargs: Any) -> Any:
    left = as_tensor(a, call)
    right = as_tensor(b, call)
    return call_ufunc(ufunc, call, af.reshape(left, left.shape + (1,) * right.ndim), right, **kwargs)


def at(ufunc: np.ufunc, call: Call, /, a: Any, indices: Any, b: Any = None) -> None:
    if not isinstance(a, Tensor):
        raise Unsupported("an array to write into")
    if ufunc not in (np.add, np.subtract):
        raise Unsupported
    values = as_operand(b, call)
    key = as_indices(indices, call) if isinstance(indices, list) else indices
    vars(af.add)["at"](a, key, values if ufunc is np.add else _negated(values, a))


def _negated(values: Any, target: Tensor) -> Any:
    """Negate what is to be subtracted from a tensor. Its own format may be unsigned, or lack that value."""
    if target.dtype is af.bool:
        raise Unsupported("bools")
    if not isinstance(values, Tensor):
        return -values
    if is_inexact(values):
        return -widened(values)
    return -af.astype(values, af.result_type(target, af.float32) if is_inexact(target) else target.dtype)


METHODS: dict[str, Callable[..., Any]] = {
    "__call__": call_ufunc,
    "reduce": reduce,
    "accumulate": accumulate,
    "outer": outer,
    "at": at,
}
