"""Running each public op so that its float results are rounded once to some format.

`af.precision`, a sweep's rows and its mixes are all a `Rounding`. They differ in the format that they choose
for an op, and in what they note on the way.
"""

from __future__ import annotations

import inspect
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from anyfloat.core import interception, tape, writes
from anyfloat.core.foreign import from_numpy
from anyfloat.core.formulas import traced_once
from anyfloat.core.interception import Interceptor, Operation
from anyfloat.core.symbols import Symbol
from anyfloat.core.tensor import Tensor
from anyfloat.errors import OperandError, ShapeError
from anyfloat.formats import (
    ComplexFormat,
    FloatFormat,
    Format,
    arithmetic_format,
    float32,
    float64,
    real_part,
)
from anyfloat.ops.creation import asarray
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.precision import block_writes
from anyfloat.ops.precision.storing import Note, carrier, rounded, stored

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]

#: One wide operand makes the results of these wide, so a large matrix is read as it is stored.
PRODUCTS = frozenset(("matmul", "linear", "einsum", "dot", "tensordot", "vecdot"))
#: Like the elementwise ops, these broadcast their result into `out`.
_BROADCASTING = ("clip", "copysign", "fuse", "pow", "round", "where")


def mapped(function: Callable[[Any], Any], given: Any) -> Any:
    """Apply a function to each tensor and array in some arguments or results."""
    if isinstance(given, Tensor | np.ndarray):
        return function(given)
    if type(given) is dict:
        return {name: mapped(function, each) for name, each in given.items()}
    if isinstance(given, list | tuple) and (type(given) in (list, tuple) or hasattr(given, "_make")):
        return getattr(given, "_make", type(given))([mapped(function, each) for each in given])
    return given


def is_float(x: Tensor | np.ndarray[Any, Any]) -> bool:
    return x.dtype.kind in "fcV"  # "V" is the kind of most of ml_dtypes' floats


@cache
def _dtype_position(function: Callable[..., Any]) -> int:
    parameters = inspect.signature(function).parameters.values()
    positional = [each.name for each in parameters if each.kind < each.VAR_POSITIONAL]
    return positional.index("dtype") if "dtype" in positional else 1 << 30


def has_dtype(op: Operation, arguments: Arguments, keywords: Keywords) -> bool:
    """Whether the caller has chosen the format of the result."""
    if op.name == "fuse":
        return op.result is not None
    position = _dtype_position(op.function)
    return (arguments[position] if position < len(arguments) else keywords.get("dtype")) is not None


def _with_dtype(op: Operation, arguments: Arguments, keywords: Keywords, format: Format) -> Tensor:
    position = _dtype_position(op.function)
    if position < len(arguments):
        arguments = (*arguments[:position], format, *arguments[position + 1 :])
    else:
        keywords = keywords | {"dtype": format}
    result: Tensor = op.function(*arguments, **keywords)
    return result


class Rounding(Interceptor):
    #: Whether random floats are drawn as they would be without it and then rounded, so that each format gets
    #: the same numbers.
    repeats_draws = False

    @abstractmethod
    def format_for(
        self, op: Operation, floats: Sequence[Tensor], *, is_chosen: bool
    ) -> tuple[Format, Note | None] | None:
        """Give the format of an op's results and any note to take, or None to let the op run as it is.

        `floats` are its float operands. `is_chosen` says that its caller has given a `dtype=`.
        """

    def entered(self, x: Tensor, format: Format, note: Note | None, *, is_array: bool) -> Tensor:
        """Give a float operand as the op is to read it."""
        return x

    def run(self, op: Operation, arguments: Arguments, keywords: Keywords) -> Any:
        if op.role == "tests" or Symbol in map(type, arguments):
            return op.function(*arguments, **keywords)
        out = keywords.pop("out") if op.role == "computes" and "out" in keywords else None
        if op.is_elementwise and out is None and (result := self._in_one_kernel(op, arguments)) is not None:
            return result
        arrays = set[int]()
        floats = list[Tensor]()

        def found(given: Any) -> Any:
            if not is_float(given):
                return given
            x = given if isinstance(given, Tensor) else from_numpy(given)
            if x.dtype.kind in "fc":
                floats.append(x)
                arrays.update(() if x is given else (id(x),))
            return x

        operands, options = mapped(found, (arguments, keywords))
        if op.role == "writes":
            return self._written(op, (arguments[0], *operands[1:]), options, floats)
        choice = self.format_for(op, floats, is_chosen=has_dtype(op, arguments, keywords))
        if op.role in ("makes", "draws"):
            return self._made(op, arguments, keywords, choice)
        if choice is None:
            return op.function(*arguments, **keywords, **({} if out is None else {"out": out}))
        if op.steps and choice[0].kind == "f":
            with interception.intercepting(self):
                return op.steps(*operands, **options)
        return self._computed(op, (operands, options), floats, arrays, out, *choice)

    def _in_one_kernel(self, op: Operation, arguments: Arguments) -> Tensor | None:
        """Run an elementwise op on real tensors and numbers as `_computed` would, but quickly."""
        floats = [each for each in arguments if type(each) is not float and type(each) is not int]
        for x in floats:
            if type(x) is not Tensor or x._spec.format.kind != "f" or tape.record_of(op.name, x):
                return None
        if not floats:
            return None
        if (choice := self.format_for(op, floats, is_chosen=False)) is None:
            return op.function(*arguments)  # type: ignore[no-any-return]
        format, note = choice
        read = [self.entered(x, format, note, is_array=False) if type(x) is Tensor else x for x in arguments]
        kinds: Any = tuple([x._spec.format if type(x) is Tensor else type(x) for x in read])
        if note is None and type(format) is FloatFormat:
            if all(kind is format or kind in (float, int) for kind in kinds):
                return op.function(*read)  # type: ignore[no-any-return]
            return traced_once(_widely, kinds, (op.function, carrier(format), format), op.name)(*read)
        wide = traced_once(_widely, kinds, (op.function, carrier(format), None), op.name)(*read)
        return stored(wide, format, note)

    def _computed(
        self,
        op: Operation,
        given: tuple[Arguments, Keywords],
        floats: Sequence[Tensor],
        arrays: set[int],
        out: Any,
        format: Format,
        note: Note | None,
    ) -> Any:
        read = {id(x): self.entered(x, format, note, is_array=id(x) in arrays) for x in floats}
        if op.role == "computes" and not _runs_natively(list(read.values()), format, note):
            read = _widened(op, read, carrier(format))
        # An op may write to an operand, which is then a copy.
        versions = {key: (x._storages[0], x._storages[0].version) for key, x in read.items()}
        operands, options = mapped(lambda x: read.get(id(x), x), given)
        results = op.function(*operands, **options)
        if not floats and op.name != "fuse" and carrier(format) is float64 and _is_single(results):
            results = op.function(*_as_doubles(operands), **options)
        changed = {
            id(read[id(x)]): x
            for x in floats
            if (read[id(x)]._storages[0], read[id(x)]._storages[0].version) != versions[id(x)]
        }

        def finished(x: Tensor) -> Tensor:
            is_done = real_part(x.dtype) is format and (note is None or op.role == "moves")
            return (
                x
                if x.dtype.kind not in "fc" or (is_done and not _needs_record(x, op))
                else rounded(x, format, note)
            )

        for x in floats:
            if changed.get(id(copy := read[id(x)])) is x:
                _assign(op, x, finished(copy) if results is copy else copy)
        if id(results) in changed:
            return changed[id(results)]
        results = mapped(finished, results)
        if options.get("stands_for_view"):
            block_writes.link(floats[0], results)
        if out is None:
            return results
        many = isinstance(out, tuple | list)
        for target, result in zip(out if many else (out,), results if many else (results,), strict=True):
            _assign(op, target, result, note)
        return out

    def _written(
        self, op: Operation, arguments: Arguments, keywords: Keywords, floats: Sequence[Tensor]
    ) -> Any:
        target, *rest = arguments
        if not isinstance(target, Tensor) or target.dtype.kind not in "fc":
            return op.function(*arguments, **keywords)
        choice = self.format_for(op, floats, is_chosen=False)
        if choice and rest:
            format, note = choice
            if real_part(target.dtype) is not format:
                rest[-1] = rounded(_as_floats(rest[-1]), format, note).to_device(target.device)
            elif note and real_part((values := _as_floats(rest[-1])).dtype) is not format:
                stored(values.detach(), format, note)  # the target itself does the rounding
        if target.dtype.is_block:
            block_writes.rewrite(target, lambda wide: op.function(wide, *rest, **keywords))
        else:
            op.function(target, *rest, **keywords)
        block_writes.pass_on(target)
        return None

    def _made(
        self,
        op: Operation,
        arguments: Arguments,
        keywords: Keywords,
        choice: tuple[Format, Note | None] | None,
    ) -> Any:
        is_data = op.name == "asarray" and not isinstance(arguments[0], float | complex | list | tuple)
        if choice is None or is_data:
            return _cleared(op, op.function(*arguments, **keywords))
        format, note = choice
        if op.role == "draws" and not self.repeats_draws:
            return _with_dtype(op, arguments, keywords, format)
        requires_grad = keywords.pop("requires_grad", False)
        x = op.function(*arguments, **keywords)
        if x.dtype.kind in "fc":
            if op.role == "makes" and x.device._holds(float64):
                x = _with_dtype(
                    op, arguments, keywords, ComplexFormat(float64) if x.dtype.kind == "c" else float64
                )
            x = stored(_cleared(op, x), format, note)
        return tape.make_leaf(x) if requires_grad else x


def _as_floats(values: Any) -> Tensor:
    """Give what is being written as a float or complex tensor, with nothing rounded yet."""
    x = asarray(values)
    if isinstance(values, Tensor) and x.dtype.kind in "fc":
        return x
    wide = float64 if x.device._holds(float64) else float32
    return asarray(values, ComplexFormat(wide) if x.dtype.kind == "c" else wide)


def _cleared(op: Operation, x: Tensor) -> Tensor:
    """What the memory of `empty` held would give a block its scale, and count as an overflow."""
    if op.name.startswith("empty") and x.dtype.kind in "fc":
        with tape.recording(False):
            x[...] = 0
    return x


def _needs_record(x: Tensor, op: Operation) -> bool:
    """Whether a result that has its format already must be put on the tape, to round its gradient."""
    return op.role == "computes" and x.requires_grad and x.dtype is not arithmetic_format(x.dtype)


def _runs_natively(floats: Sequence[Tensor], format: Format, note: Note | None) -> bool:
    """Whether the op's own kernel rounds to the format. A note needs the values before they are rounded."""
    return note is None and format.is_float and all(real_part(x.dtype) is format for x in floats)


def _at_least(wide: Format, x: Tensor) -> Tensor:
    part = float64 if float64 in (wide, real_part(arithmetic_format(x.dtype))) else float32
    return astype(x, ComplexFormat(part) if x.dtype.kind == "c" else part, copy=False)


def _widely(*given: Any) -> Tensor:
    """An elementwise op on widened symbols, and any rounding of its result."""
    *operands, function, wide, format = given
    result: Tensor = function(*(x if x._expression.python_type else _at_least(wide, x) for x in operands))
    return result if format is None else astype(result, format)


def _widened(op: Operation, floats: dict[int, Tensor], wide: Format) -> dict[int, Tensor]:
    widened = partial(_at_least, wide)
    if op.name in PRODUCTS and floats:
        smallest = min(floats, key=lambda key: floats[key].size)
        return floats | {smallest: widened(floats[smallest])}
    return {key: widened(x) for key, x in floats.items()}


def _is_single(results: Any) -> bool:
    return isinstance(results, Tensor) and real_part(results.dtype) is float32


def _as_doubles(operands: Arguments) -> list[Any]:
    """Make float64 tensors of the operands from which an op with no float tensor has made float32."""
    device = next((each.device for each in operands if isinstance(each, Tensor)), None)
    tests: list[Callable[[Any], bool]] = [
        lambda each: isinstance(each, Tensor | np.ndarray) and each.dtype.kind in "iu",
        lambda each: isinstance(each, float | complex),
        lambda each: each is operands[0],
    ]
    is_chosen = next(test for test in tests if any(map(test, operands)))
    return [
        asarray(each, ComplexFormat(float64) if isinstance(each, complex) else float64, device=device)
        if is_chosen(each)
        else each
        for each in operands
    ]


def _assign(op: Operation, target: Any, values: Tensor, note: Note | None = None) -> None:
    """Write a result as `out=` does."""
    if not isinstance(target, Tensor) or not target.dtype.is_block:
        writes.check_writable(op.name, target)
    if target is values:
        return
    if "bifc".find(target.dtype.kind.replace("u", "i")) < "bifc".find(values.dtype.kind.replace("u", "i")):
        raise OperandError(
            f"{op.name}: cannot write a result of {values.dtype} into a tensor of {target.dtype}; "
            "compute it apart and use astype"
        )
    if values.shape != target.shape and not op.is_elementwise and op.name not in _BROADCASTING:
        raise ShapeError(f"{op.name}: the result has shape {values.shape}, and out has {target.shape}")
    if note and target.dtype is not values.dtype and target.dtype.kind == values.dtype.kind == "f":
        stored(values.detach(), target.dtype, note)
    block_writes.assign(target, values)
    block_writes.pass_on(target)


class Uniform(Rounding):
    """What `af.precision` sets: one format for every op that is not given another."""

    def __init__(self, format: Format) -> None:
        self.key = self.default = self._format = format

    def format_for(
        self, op: Operation, floats: Sequence[Tensor], *, is_chosen: bool
    ) -> tuple[Format, Note | None] | None:
        return None if is_chosen else (self._format, None)
