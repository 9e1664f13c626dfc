"""The arguments of `einsum` over the ranks, and the scaling of its result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from anyfloat.core.arguments import as_integer
from anyfloat.core.tensor import Tensor
from anyfloat.distributed.collectives import checked_axis, collective, meet, operand
from anyfloat.distributed.contraction import Contraction, Request
from anyfloat.distributed.job import World, init
from anyfloat.distributed.shards import Sharded
from anyfloat.errors import ArgumentError, OperandError
from anyfloat.formats import Format, FormatLike, arithmetic_format, promote
from anyfloat.ops.contraction import notation
from anyfloat.ops.contraction.calls import contract
from anyfloat.ops.contraction.einsum import Functions
from anyfloat.ops.contraction.options import Epilogue, Options
from anyfloat.ops.contraction.paths import as_search
from anyfloat.ops.contraction.sources import sources_of
from anyfloat.ops.interop.host import check_one_device
from anyfloat.ops.precision import autocast
from anyfloat.ops.precision.options import Precision
from anyfloat.ops.results import plain_format

_OP = "einsum"


def _formats_as_read(
    equation: notation.Equation, tensors: Sequence[Tensor], options: Options
) -> list[Format]:
    """The operands' formats, after their functions."""
    sources = sources_of(_OP, equation, tensors[0].device, tensors, equation.inputs, options)
    return [each.blocks or each.format for each in sources]


def _formats(formats: list[Format], asked: Precision, epilogue: Epilogue) -> tuple[Format, Precision]:
    """The result's format, and the precision of a slice."""
    if asked.has_block_compute or (
        asked.accumulate and asked.accumulate is not arithmetic_format(asked.accumulate)
    ):
        raise ArgumentError(
            f"{_OP}: a block compute= or a narrow accumulate= would depend on how the labels are cut; "
            "quantize the operands first, and accumulate in float32 or float64"
        )
    others = [each.dtype for each in epilogue.operands if isinstance(each, Tensor)]
    numbers = [type(each) for each in epilogue.operands if not isinstance(each, Tensor)]
    format = asked.result or promote(formats + others, (*numbers, *epilogue.types))
    return format, asked._replace(result=arithmetic_format(asked.accumulator(formats, plain_format(format))))


def _local_part(name: str, x: Any, result_axis: int | None) -> Any:
    """This rank's part of an addend or an `out`, which must be laid out as the result is."""
    axis = x.axis if isinstance(x, Sharded) else None
    if x is not None and axis != result_axis:
        raise OperandError(
            f"{_OP}: with result_axis={result_axis}, {name} must be "
            f"{'a whole tensor' if result_axis is None else 'Sharded along that axis'}; got "
            f"{x if isinstance(x, Sharded) else type(x).__name__}"
        )
    return x if axis is None else x.local


def _apply_epilogue(world: World, accumulator: Tensor, format: Format | None, epilogue: Epilogue) -> Tensor:
    """Apply alpha and beta to the wide accumulator that this rank holds, and only then round it."""
    with world._checking(_OP):
        options = Options(Precision.of(_OP, format, None, None))
        result = contract(_OP, notation.Spec(((...,),), (...,)), [accumulator], options, epilogue)
    meet(world, _OP)
    return result


def einsum(
    *arguments: Any,
    dtype: FormatLike | None = None,
    compute: FormatLike | None = None,
    accumulate: FormatLike | None = None,
    alpha: Any = 1,
    beta: Any = 0,
    addend: Tensor | Sharded | None = None,
    out: Tensor | Sharded | None = None,
    optimize: Any = True,
    unary: Functions = None,
    memory_limit: int | None = None,
    result_axis: int | None = None,
) -> Any:
    """`af.einsum`, with the work cut up among the ranks. Partial sums are wide, and rounded once.

    An operand is a tensor that every rank has, or `Sharded`. The result is a tensor with the same bits on
    every rank; or, with `result_axis`, `Sharded` along that axis, as `addend` and `out` then are too.
    `memory_limit` bounds the bytes of a rank's intermediates and workspace, by slicing further.

    >>> import anyfloat as af
    >>> a = af.ones((40, 40))
    >>> af.distributed.einsum("ij,jk,ki->", af.distributed.shard(a), a, a, memory_limit=1000).item()
    64000.0
    """
    world = init()
    with world._checking(_OP):
        spec, given = notation.read(_OP, arguments)
        if not given or not all(hasattr(each, "shape") or isinstance(each, Sharded) for each in given):
            raise OperandError(
                f"{_OP}: each operand must be a tensor or Sharded, got "
                f"{[type(each).__name__ for each in given]}; see asarray"
            )
        tensors = [operand(_OP, each.local if isinstance(each, Sharded) else each) for each in given]
        check_one_device(_OP, *tensors)
        limit = None if memory_limit is None else as_integer(_OP, "memory_limit", memory_limit)
        if limit is not None and limit < 0:
            raise ArgumentError(f"{_OP}: memory_limit must be a number of bytes or None, got {limit}")
        equation = notation.equation_for(_OP, spec, tuple((1,) * x.ndim for x in tensors))
        if result_axis is not None:
            result_axis = checked_axis(_OP, result_axis, len(equation.output))
        asked = Precision.of(_OP, dtype, compute, accumulate)
        if len(tensors) > 1:
            asked = autocast.applied(asked, tensors)._replace(gradient=None)
        epilogue = Epilogue.of(
            _OP, alpha, beta, _local_part("addend", addend, result_axis), _local_part("out", out, result_axis)
        )
        format, precision = _formats(
            _formats_as_read(equation, tensors, Options(asked, functions=unary)), asked, epilogue
        )
        last = format if epilogue.out is None or epilogue.out.dtype is format else asked.result
        names = [name for name, each in zip(Epilogue._fields, epilogue[:4], strict=False) if each is not None]
        note = f", and {', '.join(names)} for {last or getattr(epilogue.out, 'dtype', None)}" if names else ""
        if unary is not None:
            note += f", unary={[each and getattr(each, '__name__', 'a function') for each in unary]}"
        if names:
            format = precision.result or format
        axes = [each.axis if isinstance(each, Sharded) else None for each in given]
        request = Request(
            spec, axes, format, precision, as_search(_OP, optimize), limit, result_axis, unary, note
        )

    def work(*tensors: Tensor) -> Tensor:
        with autocast.suspended():  # the request has what `autocast` chose, which a replay cannot see
            return Contraction(world, request, tensors).run()

    result = collective("distributed.einsum", work, *tensors)
    if names:
        result = _apply_epilogue(world, result, last, epilogue)
    return result if result_axis is None else Sharded(result, result_axis)
