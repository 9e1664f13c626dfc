"""Running each public op so that its float results are rounded once to some format.

`af.precision`, a sweep's rows and its mixes are all a `Rounding`. They differ in the format that they choose
for an op, and in what they note on the way.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any

from anyfloat.core import interception, tape, writes
from anyfloat.core.foreign import from_numpy
from anyfloat.core.formulas import traced_once
from anyfloat.core.interception import Interceptor, Operation
from anyfloat.core.primitives import check_result_kind
from anyfloat.core.symbols import Symbol
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ShapeError
from anyfloat.formats import (
    ComplexFormat,
    FloatFormat,
    Format,
    arithmetic_format,
    dtype,
    float32,
    float64,
    promote,
    real_part,
)
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.precision import block_writes, modes
from anyfloat.ops.precision.arguments import (
    Arguments,
    Keywords,
    argument,
    as_doubles,
    as_floats,
    dtype_of,
    is_float,
    mapped,
    pop_out,
    with_argument,
)
from anyfloat.ops.precision.storing import Note, carrier, rounded, stored
from anyfloat.runtime.devices import CPU

#: One wide operand makes the results of these wide, so a large matrix is read as it is stored.
PRODUCTS = frozenset(("matmul", "linear", "einsum", "dot", "tensordot", "vecdot"))
#: Like the elementwise ops, these broadcast their result into `out`.
_BROADCASTING = ("clip", "copysign", "fuse", "nan_to_num", "pow", "round", "where")
#: These go to a neighbour in their operand's format, which no mode changes.
_STEPPING = ("nextafter",)
#: What these make needs no rounding.
_WHOLE_NUMBERS = ("empty", "eye", "ones", "zeros")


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
        out = pop_out(op, keywords) if op.role == "computes" and "out" in keywords else None
        if op.is_elementwise and out is None and (result := self._quickly(op, arguments)) is not None:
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
        chosen = dtype_of(op, arguments, keywords)
        choice = self.format_for(op, floats, is_chosen=chosen is not None)
        if op.role in ("makes", "draws"):
            return self._made(op, arguments, keywords, choice)
        steps_rounding: Rounding = self
        if choice is None and self.mode and (own := _own_format(op, floats, chosen, out)):
            choice = own, None
            steps_rounding = Uniform(own, self.mode)
            if chosen is not None and not op.in_mode:
                wide = modes.roomy_carrier(own, modes.device_of(floats or arguments))
                is_complex = dtype(chosen).kind == "c"
                operands, options = with_argument(
                    op, operands, options, "dtype", ComplexFormat(wide) if is_complex else wide
                )
        if choice is None:
            with interception.rounding_steps(self.mode):
                return op.function(*arguments, **keywords, **({} if out is None else {"out": out}))
        if op.steps and choice[0].kind == "f":
            with interception.intercepting(steps_rounding):
                return op.steps(*operands, **options)
        with interception.rounding_steps(self.mode):
            keeps_formats = steps_rounding is not self and out is None and chosen is None
            return self._computed(op, (operands, options), floats, arrays, out, *choice, keeps_formats)

    def _quickly(self, op: Operation, arguments: Arguments) -> Tensor | None:
        """Run an elementwise op on real tensors and numbers as `_computed` would, but quickly."""
        floats = [each for each in arguments if type(each) is not float and type(each) is not int]
        for x in floats:
            if type(x) is not Tensor or x._spec.format.kind != "f" or tape.record_of(op.name, x):
                return None
        if not floats:
            return None
        if (choice := self.format_for(op, floats, is_chosen=False)) is None:
            return None if self.mode else op.function(*arguments)
        format, note = choice
        read = [self.entered(x, format, note, is_array=False) if type(x) is Tensor else x for x in arguments]
        if self.mode:
            function = modes.in_one_kernel(op, format, self.mode, floats[0].device, is_final=note is None)
            return stored(function(*read), format, note, self.mode)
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
        keeps_formats: bool,
    ) -> Any:
        """Run an op on widened operands, round its results, and write them to any `out`.

        `arrays` has the ids of the floats that were NumPy arrays. With `keeps_formats`, a fused function's
        results may each have a format of their own.
        """
        read = {id(x): self.entered(x, format, note, is_array=id(x) in arrays) for x in floats}
        mode = None if op.name in _STEPPING else self.mode
        device = modes.device_of(floats or given[0])
        wide = modes.roomy_carrier(format, device) if mode else carrier(format)
        function = op.function
        is_traced = mode and (op.is_elementwise or op.in_mode)
        keeps_formats &= op.in_mode is not None
        if mode and is_traced:
            function = modes.in_one_kernel(
                op, None if keeps_formats else format, mode, device, is_final=not note
            )
            read = (
                _widened(op, read, float64)
                if op.in_mode and carrier(format) is float64 and not keeps_formats
                else read
            )
        elif op.role == "computes" and (mode or not _runs_natively(list(read.values()), format, note)):
            read = _widened(op, read, wide)
        # An op may write to an operand, which is then a copy.
        versions = {key: (x._storages[0], x._storages[0].version) for key, x in read.items()}
        operands, options = mapped(lambda x: read.get(id(x), x), given)
        results = function(*operands, **options)
        if not floats and not is_traced and op.name != "fuse" and wide is float64 and _is_single(results):
            operands, options = as_doubles(op, operands, options)
            results = op.function(*operands, **options)
        changed = {
            id(read[id(x)]): x
            for x in floats
            if (read[id(x)]._storages[0], read[id(x)]._storages[0].version) != versions[id(x)]
        }

        def finished(x: Tensor) -> Tensor:
            own = real_part(x.dtype) if keeps_formats else format
            is_done = real_part(x.dtype) is own and (note is None or op.role == "moves")
            if x.dtype.kind not in "fc" or (is_done and not _needs_record(x, op)):
                return x
            return rounded(x, own, note, mode)

        for x in floats:
            if changed.get(id(copy := read[id(x)])) is x:
                _assign(op, x, finished(copy) if results is copy else copy, None, mode)
        if id(results) in changed:
            return changed[id(results)]
        results = mapped(finished, results)
        if options.get("stands_for_view"):
            block_writes.link(floats[0], results)
        if out is None:
            return results
        many = isinstance(out, tuple | list)
        for target, result in zip(out if many else (out,), results if many else (results,), strict=True):
            _assign(op, target, result, note, mode)
        return out

    def _written(
        self, op: Operation, arguments: Arguments, keywords: Keywords, floats: Sequence[Tensor]
    ) -> Any:
        """Run an op that writes, with its values rounded first."""
        target = arguments[0]
        values = argument(op, arguments, keywords, "values")
        if not isinstance(target, Tensor) or target.dtype.kind not in "fc" or values is None:
            return op.function(*arguments, **keywords)

        def write(values: Any, into: Tensor) -> None:
            positional, named = with_argument(op, (into, *arguments[1:]), keywords, "values", values)
            op.function(*positional, **named)

        own = real_part(target.dtype)
        if choice := self.format_for(op, floats, is_chosen=False):
            format, note = choice
            if own is not format:
                values = rounded(as_floats(values), format, note, self.mode).to_device(target.device)
            elif note and real_part((unrounded := as_floats(values)).dtype) is not format:
                stored(unrounded.detach(), format, note)  # the target itself does the rounding
        if self.mode and own.is_float and op.name == "add_at":
            wide = modes.at_least(modes.roomy_carrier(own, target.device), target).copy()
            write(values, wide)
            _assign(op, target, wide, None, self.mode)
            return None
        if self.mode and own.is_float:
            values = rounded(as_floats(values), own, None, self.mode).to_device(target.device)
        if target.dtype.is_block:
            block_writes.rewrite(target, partial(write, values))
        else:
            write(values, target)
        block_writes.pass_on(target)
        return None

    def _made(
        self,
        op: Operation,
        arguments: Arguments,
        keywords: Keywords,
        choice: tuple[Format, Note | None] | None,
    ) -> Any:
        """Run an op that makes or draws a tensor. A tensor or an array keeps its format in `asarray`."""
        is_data = op.name == "asarray" and not isinstance(arguments[0], float | complex | list | tuple)
        mode = self.mode if op.role == "makes" and not op.name.startswith(_WHOLE_NUMBERS) else None
        if is_data:
            chosen = dtype_of(op, arguments, keywords)
            choice = None
            mode = (
                mode if chosen is not None and getattr(arguments[0], "dtype", None) != dtype(chosen) else None
            )
        if choice is None and mode is None:
            return _cleared(op, op.function(*arguments, **keywords))

        def made_in(format: Format) -> Tensor:
            positional, named = with_argument(op, arguments, keywords, "dtype", format)
            return op.function(*positional, **named)  # type: ignore[no-any-return]

        if choice and op.role == "draws" and not self.repeats_draws:
            return made_in(choice[0])
        requires_grad = keywords.pop("requires_grad", False)
        x = op.function(*arguments, **keywords)
        if x.dtype.kind in "fc":
            format, note = choice or (real_part(x.dtype), None)
            device = x.device
            double = ComplexFormat(float64) if x.dtype.kind == "c" else float64
            if op.role == "makes" and (mode or device._holds(float64)):
                keywords = keywords if device._holds(float64) else keywords | {"device": CPU}
                keywords.pop("copy", None)
                x = made_in(double)
            x = stored(_cleared(op, x), format, note, mode).to_device(device)
        return tape.make_leaf(x) if requires_grad else x


def _own_format(op: Operation, floats: Sequence[Tensor], chosen: Any, out: Any) -> Format | None:
    """The float format that an op's result would have, for a mode to round to."""
    if op.role != "computes":
        return None
    if chosen is not None:
        format = dtype(chosen)
    elif isinstance(out, Tensor):
        format = out.dtype
    else:
        format = promote([x.dtype for x in floats], [float])
    return real_part(format) if format.kind in "fc" else None


def _cleared(op: Operation, x: Tensor) -> Tensor:
    """Zero the result of `empty`, whose old bytes would give a block its scale, or count as an overflow."""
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


def _widely(*given: Any) -> Tensor:
    """An elementwise op on widened symbols, and any rounding of its result."""
    *operands, function, wide, format = given
    result: Tensor = function(
        *(x if x._expression.python_type else modes.at_least(wide, x) for x in operands)
    )
    return result if format is None else astype(result, format)


def _widened(op: Operation, floats: dict[int, Tensor], wide: Format) -> dict[int, Tensor]:
    widened = partial(modes.at_least, wide)
    if op.name in PRODUCTS and floats:
        smallest = min(floats, key=lambda key: floats[key].size)
        return floats | {smallest: widened(floats[smallest])}
    return {key: widened(x) for key, x in floats.items()}


def _is_single(results: Any) -> bool:
    return isinstance(results, Tensor) and real_part(results.dtype) is float32


def _assign(op: Operation, target: Any, values: Tensor, note: Note | None, mode: str | None) -> None:
    """Write a result as `out=` does."""
    if not isinstance(target, Tensor) or not target.dtype.is_block:
        writes.check_writable(op.name, target)
    if target is values:
        return
    check_result_kind(op.name, values.dtype, target.dtype)
    if values.shape != target.shape and not op.is_elementwise and op.name not in _BROADCASTING:
        raise ShapeError(f"{op.name}: the result has shape {values.shape}, and out has {target.shape}")
    if note and target.dtype is not values.dtype and target.dtype.kind == values.dtype.kind == "f":
        stored(values.detach(), target.dtype, note)
    if mode and target.dtype.kind in "fc" and real_part(target.dtype).is_float:
        values = stored(values, real_part(target.dtype), None, mode)
    block_writes.assign(target, values)
    block_writes.pass_on(target)


class Uniform(Rounding):
    """What `af.precision` sets: a format for every op that is not given another, a mode, or both."""

    def __init__(self, format: Format | None, mode: str | None = None) -> None:
        self.key = (format, mode)
        self.default = format
        self.mode = mode

    def format_for(
        self, op: Operation, floats: Sequence[Tensor], *, is_chosen: bool
    ) -> tuple[Format, Note | None] | None:
        return None if is_chosen or self.default is None else (self.default, None)
