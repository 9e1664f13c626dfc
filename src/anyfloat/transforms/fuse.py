"""`fuse`: an elementwise function as one kernel.

The function runs on symbols at every call, which costs less than its ops would. So it always sees today's
closures and globals, and only the plan is looked up.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ParamSpec, Protocol, TypeVar, overload

import numpy as np

from anyfloat.core import interception, writes
from anyfloat.core.apply import as_operand
from anyfloat.core.elementwise import apply_fused, fused
from anyfloat.core.expressions import Expression, stored_as
from anyfloat.core.symbols import Symbol, Trace
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, FormatError, OperandError
from anyfloat.formats import Format, FormatLike, promote
from anyfloat.formats import dtype as resolve_format
from anyfloat.ops import streams
from anyfloat.ops.results import compute_as, plain_format
from anyfloat.transforms.pytree import NODES, leaves, map_leaves

Function = Callable[..., Any]
Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
Result_co = TypeVar("Result_co", covariant=True)


class FusedFunction(Protocol[Parameters, Result_co]):
    """To a type checker, a fused function takes what the plain one takes, or anything together with `out`."""

    @overload
    def __call__(self, *arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result_co: ...
    @overload
    def __call__(
        self, *arguments: Any, out: Tensor | Sequence[Tensor] | None, **keywords: Any
    ) -> Result_co: ...


@overload
def fuse(
    fn: Callable[Parameters, Result], /, *, dtype: FormatLike | None = None, compute: FormatLike | None = None
) -> FusedFunction[Parameters, Result]: ...
@overload
def fuse(
    *, dtype: FormatLike | None = None, compute: FormatLike | None = None
) -> Callable[[Callable[Parameters, Result]], FusedFunction[Parameters, Result]]: ...
def fuse(
    fn: Function | None = None, /, *, dtype: FormatLike | None = None, compute: FormatLike | None = None
) -> Any:
    """Turn a function of elementwise ops into one kernel, for any formats, with a gradient.

    Intermediate values stay in the arithmetic type, unless `compute` names a format to round the inputs and
    every step to. `dtype` is the result's format; by default, what the ops would give one by one. The new
    function takes `out=`. It may return a tuple, and then `out` is one too. Arguments that are not tensors
    reach `fn` as they are, and a new value of a Python number compiles nothing.

    >>> import anyfloat as af
    >>> @af.fuse
    ... def swish(x, beta):
    ...     return x / (1 + af.exp(-beta * x))
    >>> swish(af.asarray([-1.0, 2.0], dtype="e4m3"), 1.5)
    Tensor([-0.19,  1.9 ], dtype=float8_e4m3fn)
    """
    if fn is None:
        return functools.partial(fuse, dtype=dtype, compute=compute)
    if not callable(fn):
        raise OperandError(f"fuse: expected a function, got {type(fn).__name__}")
    format = None if dtype is None else resolve_format(dtype)
    steps = None if compute is None else resolve_format(compute)
    if steps and (steps.kind not in "fc" or steps.is_block):
        raise FormatError(f"fuse: compute must be a float or complex format without blocks, got {steps}")

    def in_mode(mode: str, finish: Callable[[Tensor], Tensor]) -> Function:
        return lambda *arguments, **keywords: _call(fn, arguments, keywords, None, None, steps, mode, finish)

    @functools.wraps(fn)
    def call(*arguments: Any, out: Any = None, **keywords: Any) -> Any:
        if interception.current() is not None:
            op = interception.Operation("fuse", call, result=format, in_mode=in_mode)
            return interception.intercepted(op, arguments, {"out": out, **keywords})
        return _call(fn, arguments, keywords, out, format, steps)

    return call


def _call(
    fn: Function,
    arguments: Sequence[Any],
    keywords: dict[str, Any],
    out: Any,
    format: Format | None,
    steps: Format | None,
    mode: str | None = None,
    finish: Callable[[Tensor], Tensor] | None = None,
) -> Any:
    outer = _outer_trace((*arguments, *keywords.values()))
    trace = outer or Trace()
    before = trace.compute
    trace.compute = steps or trace.compute
    if mode:
        trace.mode = mode
        trace.draw = lambda device: streams.for_rounding().key(device)
    try:
        named = {name: _stand_in(trace, value) for name, value in keywords.items()}
        returned = fn(*[_stand_in(trace, each) for each in arguments], **named)
        is_many = isinstance(returned, tuple | list)
        results = [_result(trace, each, format) for each in (returned if is_many else (returned,))]
    finally:
        trace.compute = before
    if finish:
        results = [trace.expression(finish(trace.symbol(each))) for each in results]
    outs = _outs(out, len(results))
    if outer and (out is not None or (format and format.is_block)):
        raise OperandError("fuse: inside another fused function, out= and a block dtype cannot be used")
    tensors = [trace.symbol(each) for each in results] if outer else _run(trace, results, format, outs)
    return getattr(returned, "_make", tuple)(tensors) if is_many else tensors[0]


def _outer_trace(arguments: Iterable[Any]) -> Trace | None:
    """The trace of the fused function that this call is part of, if it is given any value of one."""
    for each in arguments:
        if type(each) is Symbol:
            return each._trace
        if isinstance(each, NODES) and (trace := _outer_trace(leaves(each))):
            return trace
    return None


def _stand_in(trace: Trace, argument: Any) -> Any:
    if type(argument) is Tensor or isinstance(argument, np.ndarray):
        return trace.symbol(trace.expression(as_operand("fuse", argument)))
    if isinstance(argument, NODES):
        return map_leaves(functools.partial(_stand_in, trace), argument)
    return argument


def _result(trace: Trace, returned: Any, format: Format | None) -> Expression:
    expression = trace.rounded(trace.expression(as_operand("fuse's result", returned)))
    if format is None and not expression.python_type:
        return expression
    return stored_as(
        expression, plain_format(format, expression.format) if format else promote([expression.format])
    )


def _outs(out: Any, count: int) -> Sequence[Tensor | None]:
    if out is None:
        return (None,) * count
    outs = tuple(out) if isinstance(out, tuple | list) else (out,)
    if len(outs) != count:
        raise ArgumentError(f"fuse: the function gives {count} results, and out has {len(outs)} tensors")
    for each in outs:
        writes.check_writable("fuse", each)
    return outs


def _run(
    trace: Trace, results: Sequence[Expression], format: Format | None, outs: Sequence[Any]
) -> list[Tensor]:
    if len(results) == 1:
        primitive = fused((results[0],))
        return [compute_as(primitive, primitive.operands(trace), format, outs[0])]
    shapes = [trace.symbol(each).shape for each in results]
    if outs and outs[0] is not None and _can_write_at_once(outs, format):
        primitive = fused(tuple(results))
        writes.write(primitive, primitive.operands(trace), outs)
        return list(outs)
    tensors: dict[int, Tensor] = {}
    for shape in dict.fromkeys(shapes):  # one kernel for each shape
        numbers = [number for number, each in enumerate(shapes) if each == shape]
        primitive = fused(tuple(results[number] for number in numbers))
        tensors.update(zip(numbers, apply_fused(primitive, primitive.operands(trace)), strict=True))
    for number, out in enumerate(outs):
        if out is not None:
            tensors[number] = fuse(_same, dtype=format)(tensors[number], out=out)
        elif format and format.is_block:
            tensors[number] = tensors[number].astype(format)
    return [tensors[number] for number in range(len(results))]


def _same(x: Tensor) -> Tensor:
    return x


def _can_write_at_once(outs: Sequence[Tensor], format: Format | None) -> bool:
    formats = (format, *(out.dtype for out in outs))
    is_shared = any(writes.overlaps(out, other) for n, out in enumerate(outs) for other in outs[:n])
    has_blocks = any(each and each.is_block for each in formats)
    return not is_shared and not has_blocks and len({out.shape for out in outs}) == 1
