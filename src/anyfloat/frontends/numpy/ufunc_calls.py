"""Calling a ufunc, with NumPy's keywords."""

from collections.abc import Callable
from typing import Any

import numpy as np

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format
from anyfloat.frontends.numpy.operands import (
    Call,
    Unsupported,
    as_exact,
    as_format,
    as_indices,
    as_operand,
    as_tensor,
)
from anyfloat.frontends.numpy.outputs import check_casting, format_of, store
from anyfloat.frontends.numpy.ufuncs import COMPOSITIONS, OPS, full_name

_COMPARISONS = frozenset((np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal))
#: The keywords that are supported only with these values.
_DEFAULTS = {"order": "K", "subok": True, "signature": None, "keepdims": False}


def op_for(ufunc: np.ufunc) -> Callable[..., Any]:
    key = full_name(ufunc)
    if key in OPS:
        op: Callable[..., Any] = getattr(af, OPS[key])
        return op
    if key in COMPOSITIONS:
        return COMPOSITIONS[key]
    raise Unsupported


def call_ufunc(ufunc: np.ufunc, call: Call, /, *inputs: Any, **kwargs: Any) -> Any:
    op = op_for(ufunc)
    operands = _operands(ufunc, inputs, call)
    if not kwargs:
        return op(*operands)
    if kwargs.keys() == {"out"} and isinstance(kwargs["out"][0], Tensor) and full_name(ufunc) in OPS:
        return op(*operands, out=kwargs["out"][0])
    return _with_keywords(ufunc, op, operands, call, **kwargs)


def _operands(ufunc: np.ufunc, inputs: tuple[Any, ...], call: Call) -> list[Any]:
    if ufunc in _COMPARISONS:
        first, second = inputs
        if type(first) is np.ndarray and not first.ndim:  # how a NumPy scalar on the left of `<` arrives
            first = first[()]
        operands = [as_exact(first, call), as_exact(second, call)]
    else:
        operands = [as_operand(each, call) for each in inputs]
    if not (isinstance(operands[0], Tensor) or isinstance(operands[-1], Tensor)):
        return [as_tensor(each, call) for each in operands]
    return operands


def _with_keywords(
    ufunc: np.ufunc,
    op: Callable[..., Any],
    operands: list[Any],
    call: Call,
    *,
    out: tuple[Any, ...] | None = None,
    where: Any = True,
    dtype: Any = None,
    casting: str = "same_kind",
    **others: Any,
) -> Any:
    name = ufunc.__name__
    options = {"axis": others.pop("axis")} if ufunc is np.vecdot and "axis" in others else {}
    for keyword, value in others.items():
        if keyword not in _DEFAULTS or value != _DEFAULTS[keyword]:
            raise Unsupported(f"{keyword}=")
    if casting not in ("same_kind", "unsafe"):
        raise Unsupported(f"casting={casting!r}")
    targets = out or (None,) * ufunc.nout
    for target in targets:
        if target is not None:
            format_of(name, target)
    format = None if dtype is None else as_format(dtype)
    if format is not None:
        operands = _cast(ufunc, operands, format, casting)
    mask = None if where is True else as_indices(where, call)
    if mask is not None:
        # A division by zero that is masked out must reach neither the gradients nor a block's scale.
        operands = [af.where(mask, x, True) if isinstance(x, Tensor) else x for x in operands]
    results = op(*operands, **options)
    results = results if ufunc.nout > 1 else (results,)
    if format is not None and results[0].dtype is not format:
        raise Unsupported(f"dtype={format}")
    stored = [
        _stored(name, each, target, mask, casting) for each, target in zip(results, targets, strict=True)
    ]
    return tuple(stored) if ufunc.nout > 1 else stored[0]


def _cast(ufunc: np.ufunc, operands: list[Any], format: Format, casting: str) -> list[Any]:
    """`dtype=` is the format of the computation, unless the results are truth values or lengths."""
    if format is af.bool or ufunc is np.ldexp or (ufunc is np.absolute and operands[0].dtype.kind == "c"):
        return operands
    for each in operands:
        if isinstance(each, Tensor):
            check_casting(ufunc.__name__, each.dtype, format, casting)
    return [af.astype(x, format, copy=False) if isinstance(x, Tensor) else x for x in operands]


def _stored(name: str, result: Tensor, target: Any, mask: Tensor | None, casting: str) -> Any:
    if target is None:
        return result if mask is None else af.where(mask, result, af.zeros_like(result))
    format = format_of(name, target)
    check_casting(name, result.dtype, format, casting)
    result = af.broadcast_to(result, target.shape)
    if mask is not None:
        result = af.where(mask, af.astype(result, format, copy=False), af.asarray(target))
    return store(name, result, target, casting)
