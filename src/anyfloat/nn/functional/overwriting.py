"""`inplace=True`: an elementwise layer's input takes its result."""

from collections.abc import Callable, Hashable

from anyfloat.core import tape, writes
from anyfloat.core.expressions import Leaf
from anyfloat.core.symbols import Symbol
from anyfloat.core.tensor import Tensor
from anyfloat.nn.functional.formulas import float_format, formula
from anyfloat.ops.elementwise.casts import astype


def overwritten(
    op: str, function: Callable[..., Tensor], tensors: tuple[Tensor, ...], *settings: Hashable
) -> Tensor:
    """`formula`, whose result also becomes the first tensor's value, if that may change."""
    x = tensors[0]
    if isinstance(x, Symbol):
        result = formula(function, tensors, *settings)
        assert isinstance(result, Symbol)
        if not isinstance(x._expression, Leaf):
            x._expression = result._expression
        return result
    record = tape.record_of(op, x)
    if not _may_change(x, record):
        return formula(function, tensors, *settings)
    if record is None and x.dtype is float_format(x):
        return formula(function, tensors, *settings, out=x)
    result = formula(function, tensors, *settings)
    if record is not None:
        _rebind(x, astype(result, x.dtype, copy=False))
    elif x.dtype.kind == "f" or result.dtype is x.dtype:  # integers would lose a fraction
        x[...] = result
    return x if result.dtype is x.dtype else result


def _may_change(x: Tensor, record: tape.Record | None) -> bool:
    if record is not None:
        return bool(record.parents) or record.name == "grad"  # an argument of `af.grad` is its own copy
    return x._storages[0].writable and x._spec.whole_blocks and not x._spec.repeats


def _rebind(x: Tensor, result: Tensor) -> None:
    """`x` takes the result's memory. Its old values stay for the derivatives that saved them."""
    if x._rewrites is not None:
        writes.supersede_base(x)
    elif x._record and x._record.parents:
        writes.forget_history(x)
    names = ("_spec", "_storages", "_fields", "_record", "_rewrites")
    tape.remember(x, *names)
    for name in names:
        setattr(x, name, getattr(result, name))
