"""Ops that run on the host by default, and in a format with `compute=`, under `af.precision` and in a sweep.

Their algorithms are written once. They compute through an `Arithmetic`, which rounds every operation, and
move values with plain ops, which round nothing.
"""

import copy
from collections.abc import Callable, Sequence
from typing import Any

from anyfloat.core import arrays, interception, tape
from anyfloat.core.foreign import Array
from anyfloat.core.formulas import traced_once
from anyfloat.core.interception import Function, Operation
from anyfloat.core.symbols import Symbol
from anyfloat.core.tensor import Tensor
from anyfloat.errors import FormatError
from anyfloat.formats import Format, FormatLike, promote, real_part
from anyfloat.formats import dtype as resolve_format
from anyfloat.ops.elementwise.casts import astype, widest_float
from anyfloat.ops.elementwise.comparisons import where
from anyfloat.ops.interop import host
from anyfloat.ops.manipulation.concat_split import concat
from anyfloat.ops.precision.arguments import mapped
from anyfloat.ops.precision.rounding import Rounding, Uniform
from anyfloat.ops.precision.storing import Note, carrier, stored
from anyfloat.runtime.devices import Device


def operation(function: Function) -> Function:
    """Mark a public op that asks `is_wanted`, and then calls `run`."""
    return interception.operation_with_steps(function)(function)


def is_wanted(compute: FormatLike | None) -> bool:
    """Whether the op is to run in a format. An interceptor stays in place only if it wants the steps."""
    return compute is not None or interception.current() is not None


class _Steps(Uniform):
    """One format for all the steps of an op, with any note that a sweep takes of them."""

    def __init__(self, format: Format, mode: str | None, note: Note | None) -> None:
        super().__init__(format, mode)
        self._choice = (format, note)

    def format_for(
        self, op: Operation, floats: Sequence[Tensor], *, is_chosen: bool
    ) -> tuple[Format, Note | None] | None:
        return self._choice


class Arithmetic:
    """The arithmetic of a format. `op` is the public op that errors name.

    Values of a block format are held decoded, so that moving them changes nothing.
    """

    def __init__(
        self, op: str, format: Format, mode: str | None, note: Note | None, *, is_tracked: bool
    ) -> None:
        self.op = op
        self.format = format
        self._steps = _Steps(format, mode, note)
        # A note, and the rounding of a gradient, need each step's result.
        self._fuses = format.is_float and not (mode or note or is_tracked)

    def __call__(self, formula: Callable[..., Tensor], *operands: Tensor | float) -> Tensor:
        """Give an elementwise formula of values in the format. It may depend on nothing but its operands."""
        if not self._fuses:
            return self.apply(formula, *operands)
        kinds = tuple([x._spec.format if isinstance(x, Tensor) else float for x in operands])
        return traced_once(_rounding_steps, kinds, (formula, self.format), self.op)(*operands)

    def apply(self, function: Callable[..., Tensor], *operands: Tensor | float) -> Tensor:
        """Call any function of public ops, and round the result of each."""
        return _decoded(self._intercepted(function, *operands))

    def _intercepted(self, function: Callable[..., Tensor], *operands: Tensor | float) -> Tensor:
        with interception.intercepting(self._steps):
            return function(*operands)

    def rounded(self, x: Tensor) -> Tensor:
        """Bring an operand into the format."""
        return x if real_part(x.dtype) is self.format and not x.dtype.is_block else _decoded(self.result(x))

    def result(self, x: Tensor) -> Tensor:
        """Give a new tensor, as an op's result in the format."""
        if x.dtype.kind not in "fc":
            x = astype(x, widest_float(x.device))
        return self._intercepted(Tensor.__pos__, x)

    def constant(self, values: Array, device: Device) -> Tensor:
        """Round a new array of float64 or complex128 numbers once."""
        x = _decoded(stored(arrays.from_numbers(values), self.format))
        return astype(x, x.dtype, copy=False, device=device)

    def folded(self, formula: Callable[[Tensor, Tensor], Tensor], x: Tensor) -> Tensor:
        """Reduce the last axis but one to length 1, pairwise. It must not be empty."""
        while half := x.shape[-2] // 2:
            pairs = self(formula, x[..., :half, :], x[..., half : 2 * half, :])
            x = concat([pairs, x[..., -1:, :]], axis=-2) if x.shape[-2] % 2 else pairs
        return x


def selected(condition: Tensor, x1: Tensor | float, x2: Tensor | float) -> Tensor:
    """`where` in a formula. It only moves values, and so nothing is rounded or noted."""
    if not isinstance(condition, Symbol):
        with interception.suspended():
            return where(condition, x1, x2)
    trace = condition._trace
    format = trace.compute
    trace.compute = None
    chosen = copy.copy(trace.expression(where(condition, x1, x2)))  # the original is shared with other traces
    chosen.exact_in = chosen.format
    trace.compute = format
    return trace.symbol(chosen)


def _decoded(x: Tensor) -> Tensor:
    return astype(x, carrier(x.dtype)) if x.dtype.is_block else x


def _rounding_steps(*given: Any) -> Tensor:
    *symbols, formula, format = given
    symbols[0]._trace.compute = format
    result: Tensor = formula(*symbols)
    return result


def run(op: str, compute: FormatLike | None, algorithm: Callable[..., Any], *operands: Tensor) -> Any:
    """Give `algorithm(arithmetic, *operands)`, which must round its operands first.

    Float results get the interceptor's format, or else the one that the host's results have.
    """
    is_tracked = any(tape.record_of(op, x) for x in operands)
    interceptor = interception.current()
    mode = interception.rounding_mode()
    outer = None
    if isinstance(interceptor, Rounding):
        floats = [x for x in operands if x.dtype.kind in "fc"]
        choice = interceptor.format_for(Operation(op, algorithm), floats, is_chosen=False)
        assert choice is not None
        mode = interceptor.mode
        outer = Arithmetic(op, choice[0], mode, choice[1], is_tracked=is_tracked)
    inner = (
        outer if compute is None else Arithmetic(op, _checked(op, compute), mode, None, is_tracked=is_tracked)
    )
    assert inner is not None
    part = real_part(host.float_format(*operands))

    def finished(x: Tensor) -> Tensor:
        if x.dtype.kind not in "fc":
            return x
        if outer:
            return outer.result(x)
        return astype(x, promote([part], [complex]) if x.dtype.kind == "c" else part, rounding=mode)

    with interception.suspended():
        return mapped(finished, algorithm(inner, *operands))


def _checked(op: str, compute: FormatLike) -> Format:
    format = resolve_format(compute)
    if format.kind not in "fc":
        raise FormatError(f"{op}: compute must be a float, complex or block format, got {format}")
    return real_part(format)
