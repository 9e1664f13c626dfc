"""`Tensor.__array_ufunc__` and `Tensor.__array_function__`."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import numpy as np

from anyfloat.core.tensor import Tensor
from anyfloat.errors import OperandError
from anyfloat.frontends.numpy import functions  # noqa: F401 (it fills the table)
from anyfloat.frontends.numpy.fallback import in_numpy
from anyfloat.frontends.numpy.operands import NUMBERS, Unsupported
from anyfloat.frontends.numpy.outputs import into
from anyfloat.frontends.numpy.table import FUNCTIONS, signature_of
from anyfloat.frontends.numpy.ufunc_methods import METHODS
from anyfloat.transforms.pytree import tensors_in

_PLAIN = frozenset((Tensor, np.ndarray, *NUMBERS))
#: These write into their first argument.
_IN_PLACE = (np.copyto, np.fill_diagonal, np.place, np.put, np.put_along_axis, np.putmask)


def _is_foreign(kind: type, protocol: str) -> bool:
    """Whether a type has a meaning of its own for NumPy's functions, which converting it would lose."""
    if kind in _PLAIN or issubclass(kind, Tensor):
        return False
    plain = getattr(np.ndarray, protocol)
    is_masked = issubclass(kind, np.ndarray) and issubclass(kind, np.ma.MaskedArray)
    return is_masked or getattr(kind, protocol, plain) is not plain


def _lack(error: Exception, call: Any) -> str:
    """What a call needs NumPy for. Unlike NumPy, anyfloat gives complex numbers no order, nor an `erf`."""
    if isinstance(error, Unsupported):
        return str(error)
    if any(x.dtype.kind == "c" for x in tensors_in(call)):
        return "complex numbers"
    raise error


def _with_reason(name: str, reason: str) -> str:
    return f"{name} with {reason}" if reason else name


def array_ufunc(x: Tensor, ufunc: np.ufunc, method: str, /, *inputs: Any, **kwargs: Any) -> Any:
    outs = kwargs.get("out", ())
    for each in (*inputs, *outs, kwargs.get("where", True)):
        if _is_foreign(type(each), "__array_ufunc__"):
            return NotImplemented
    reason = ""
    if method in METHODS:
        try:
            return METHODS[method](ufunc, (inputs, kwargs), *inputs, **kwargs)
        except (Unsupported, OperandError) as error:
            reason = _lack(error, inputs)
    name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
    written = inputs[:1] if method == "at" else outs
    return in_numpy(_with_reason(name, reason), getattr(ufunc, method), inputs, kwargs, written)


def array_function(
    x: Tensor,
    function: Callable[..., Any],
    types: Collection[type],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    if any(_is_foreign(kind, "__array_function__") for kind in types):
        return NotImplemented
    name = f"{function.__module__}.{function.__name__}"
    entry = FUNCTIONS.get(function)
    signature = entry.signature if entry else signature_of(function)
    named = signature.named(args, kwargs) if signature else kwargs
    out = named.get("out")
    reason = ""
    if entry:
        # NumPy takes `like=` out of the arguments, and calls the hook of that tensor.
        options = kwargs | {"like": x} if "like" in entry.parameters else kwargs
        run = partial(entry.run, args, options, (args, options))
        try:
            return run() if out is None else into(name, out, run, named.get("casting", "same_kind"))
        except (Unsupported, OperandError) as error:
            reason = _lack(error, args)
    written = [out]
    if function in _IN_PLACE or (function is np.nan_to_num and not named.get("copy", True)):
        written.append(args[0] if args else named.get(signature.positional[0]) if signature else None)
    # The undispatched function cannot come back here for a tensor in a container that is not searched.
    plain = getattr(function, "_implementation", function)
    return in_numpy(_with_reason(name, reason), plain, args, kwargs, written)
