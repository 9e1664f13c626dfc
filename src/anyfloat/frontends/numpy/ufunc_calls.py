"""Calling a ufunc or one of its methods, with NumPy's keywords."""

from collections.abc import Callable
from typing import Any

import numpy as np

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.frontends.numpy.operands import Call, Unsupported, as_exact, as_format, as_operand, as_tensor
from anyfloat.frontends.numpy.outputs import check_casting, format_of, store
from anyfloat.frontends.numpy.ufuncs import COMPOSITIONS, OPS, full_name

_COMPARISONS = frozenset((np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal))
_DEFAULTS = {"order": "K", "subok": True, "signature": None, "keepdims": False}


def run(name: str, ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    key = full_name(ufunc)
    if key in OPS:
        op = getattr(af, OPS[key])
    elif key in COMPOSITIONS:
        op = COMPOSITIONS[key]
    else:
        raise Unsupported
    call = (inputs, kwargs)
    if method != "__call__":
        raise Unsupported
    operands = _operands(ufunc, inputs, call)
    if not kwargs:
        return op(*operands)
    if key in OPS and kwargs.keys() == {"out"} and isinstance(kwargs["out"][0], Tensor):
        return op(*operands, out=kwargs["out"][0])
    return _with_keywords(name, ufunc, op, operands, call, **kwargs)


def _operands(ufunc: np.ufunc, inputs: tuple[Any, ...], call: Call) -> list[Any]:
    if ufunc not in _COMPARISONS:
        return [as_operand(each, call) for each in inputs]
    first, second = inputs
    if type(first) is np.ndarray and not first.ndim:  # how a NumPy scalar on the left of `<` arrives
        first = first[()]
    return [as_exact(first, call), as_exact(second, call)]


def _with_keywords(
    name: str,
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
    options = {"axis": others.pop("axis")} if ufunc is np.vecdot and "axis" in others else {}
    for keyword, value in others.items():
        if keyword not in _DEFAULTS or value != _DEFAULTS[keyword]:
            raise Unsupported(f"{keyword}=")
    check_casting(name, af.bool, af.bool, casting)
    outs = out or (None,) * ufunc.nout
    formats = [None if each is None else format_of(name, each) for each in outs]
    if dtype is not None:
        if (
            ufunc.types[0].endswith("?")
            and ufunc.types[-1][-1] in "?O"
            and "f->f" not in "".join(ufunc.types)
        ):
            raise Unsupported("dtype=")
        format = as_format(dtype)
        for each in operands:
            if isinstance(each, Tensor):
                check_casting(name, each.dtype, format, casting)
        operands = [af.astype(x, format, copy=False) if isinstance(x, Tensor) else x for x in operands]
    if not any(isinstance(each, Tensor) for each in operands):
        operands = [as_tensor(each, call) for each in operands]
    mask = None if where is True else as_tensor(where, call)
    if mask is not None:
        # What is masked out must not put NaN into the gradients, as a division by zero would.
        operands = [_masked(each, mask) for each in operands]
    results = op(*operands, **options)
    stored = []
    for result, target, target_format in zip(
        results if ufunc.nout > 1 else (results,), outs, formats, strict=True
    ):
        if target_format is not None:
            check_casting(name, result.dtype, target_format, casting)
            result = af.broadcast_to(result, target.shape)
            if mask is not None:
                result = af.where(mask, af.astype(result, target_format), as_tensor(target, call))
            result = store(name, result, target, casting)
        elif mask is not None:
            result = af.where(mask, result, af.zeros_like(result))
        stored.append(result)
    return tuple(stored) if ufunc.nout > 1 else stored[0]


def _masked(operand: Any, mask: Tensor) -> Any:
    return af.where(mask, operand, 1) if isinstance(operand, Tensor) and operand.requires_grad else operand
