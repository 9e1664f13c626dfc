"""Matrix products: GEMM and GEMV, batched or not."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

from anyfloat.core import writes
from anyfloat.core.apply import apply, as_tensor
from anyfloat.core.element_functions import element_function
from anyfloat.core.expressions import leaf
from anyfloat.core.interception import operation
from anyfloat.core.primitives import Derivative, KernelPrimitive, Kind
from anyfloat.core.symbols import Symbol
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ShapeError
from anyfloat.formats import Format, FormatLike, arithmetic_format, promote
from anyfloat.formats import dtype as resolve_format
from anyfloat.kernels.problems import Contraction
from anyfloat.layout import Axis, Shape, broadcast, broadcast_shapes, shape_of
from anyfloat.ops.contraction import logs, outlines
from anyfloat.ops.contraction.steps import StepInput, product_derivative
from anyfloat.ops.precision import autocast
from anyfloat.ops.precision.accumulating import in_mode
from anyfloat.ops.precision.options import Precision, sum_of
from anyfloat.ops.results import compute_as
from anyfloat.runtime import log
from anyfloat.runtime.plans import Plan
from anyfloat.runtime.views import Spec


@dataclass(frozen=True)
class _Matmul(KernelPrimitive):
    precision: Precision
    name = "matmul"

    def plan(self, plan: Plan, kinds: Sequence[Kind]) -> None:
        left, right = plan.inputs
        first = left.layout
        second = right.layout
        if not first or not second or first[-1].size != second[max(len(second) - 2, 0)].size:
            raise ShapeError(
                f"matmul: cannot multiply shapes {shape_of(first)} and {shape_of(second)}; the first one's "
                "last axis must match the second one's last but one (or its only one)"
            )
        # Both become (batch..., M, N, K), and a vector becomes a matrix of one row or column.
        one = Axis(1, 0)
        first = (*first[:-1], one, first[-1]) if len(first) > 1 else (one, one, *first)
        second = (*second[:-2], one, second[-1], second[-2]) if len(second) > 1 else (one, one, *second)
        batch = broadcast_shapes("matmul", [shape_of(first[:-3]), shape_of(second[:-3])])
        shape = (*batch, first[-3].size, second[-2].size, first[-1].size)
        present = (*(True for _ in batch), len(left.layout) > 1, len(right.layout) > 1, False)

        precision = self.precision
        formats = (left.format, right.format)
        format = precision.output(promote(formats))
        output = self.output(
            plan, format, tuple(size for size, has in zip(shape, present, strict=True) if has)
        )
        axes = iter(output.layout)
        spread = tuple(next(axes) if has else Axis(size, 0) for size, has in zip(shape, present, strict=True))
        accumulator = precision.accumulator(formats, format)
        sources = [leaf(0, each) for each in formats]
        factors = [precision.operand(source, accumulator) for source in sources]
        prologues = [
            element_function((factor,), (source,)) for factor, source in zip(factors, sources, strict=True)
        ]
        result = leaf(0, arithmetic_format(accumulator))
        plan.problems.append(
            Contraction(
                left.arranged(broadcast("matmul", first, shape)),
                right.arranged(broadcast("matmul", second, shape)),
                output.arranged(spread),
                prologues[0],
                prologues[1],
                sum_of(accumulator, factors),
                precision.finish(result, (result,), output.format),
                is_fresh=not plan.outputs,
            )
        )

    def derivative(self, kinds: Sequence[Kind], wanted: Sequence[bool], result: int) -> Derivative:
        """That of the contraction which it is."""
        first, second = (kind.shape for kind in kinds if isinstance(kind, Spec))
        batch = broadcast_shapes("matmul", [first[:-2], second[:-2]])
        labels = itertools.count(len(batch))
        rows, columns = ((next(labels),) if len(each) > 1 else () for each in (first, second))
        depth = next(labels)

        def batch_labels(shape: Shape) -> list[int]:
            """An axis that broadcasts has a label of its own."""
            numbered = enumerate(shape[:-2], len(batch) - len(shape[:-2]))
            return [axis if size == batch[axis] else next(labels) for axis, size in numbered]

        compute = self.precision.step_format
        entries = (
            StepInput((*batch_labels(first), *rows, depth), compute=compute),
            StepInput((*batch_labels(second), depth, *columns), compute=compute),
        )
        kept = (*range(len(batch)), *rows, *columns)
        return product_derivative("matmul", entries, kept, kinds, wanted, self.precision.gradient)


_PLAIN = _Matmul(Precision())


@lru_cache(maxsize=64)
def _giving(format: Format) -> _Matmul:
    return _Matmul(Precision.of("matmul", format, None, None))


@operation
def matmul(
    x1: Tensor,
    x2: Tensor,
    /,
    *,
    dtype: FormatLike | None = None,
    compute: FormatLike | None = None,
    accumulate: FormatLike | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`x1 @ x2`, with NumPy's rules for vectors and batches, in any formats and with any strides.

    Operands are decoded as they are used, the accumulator is at least float32, and each result is rounded
    once. `dtype` is the result's format. `compute` is a format that both operands are rounded to first; a
    block format blocks along K, the summed axis, and leaves block operands as they are. `accumulate` is the
    accumulator's format; one under 32 bits is rounded once for each term, as by a fused multiply-add, in
    index order.

    >>> import anyfloat as af
    >>> weights = af.full((3, 64), 0.5).astype(af.mxfp4)
    >>> af.ones(64, dtype="bf16") @ weights.T
    Tensor([32., 32., 32.], dtype=bfloat16)
    >>> af.matmul(af.full(2, 100, dtype=af.int8), af.full(2, 2, dtype=af.int8), dtype=af.int32).item()
    400
    """
    operands: Any = as_tensor("matmul", x1), as_tensor("matmul", x2)
    if compute is None and accumulate is None and out is None and not log.is_on() and not autocast.chosen():
        if dtype is None:
            return apply(_PLAIN, operands)
        if not (format := resolve_format(dtype)).is_block:
            return apply(_giving(format), operands)
    precision = autocast.applied(Precision.of("matmul", dtype, compute, accumulate), operands)
    if precision.has_block_compute:
        left, right = operands
        precision = precision._replace(result=precision.result or promote([left.dtype, right.dtype]))
        operands = precision.blocked(left, -1), precision.blocked(right, -2 if right.ndim > 1 else -1)
    call = in_mode(_Matmul(precision), operands, precision.accumulate)
    work = partial(compute_as, *call, precision.result, out)
    if not log.is_on() or Symbol in map(type, operands):
        return work()
    logs.log_call("matmul", (x1, x2), dtype=dtype, compute=compute, accumulate=accumulate, out=out)
    if out is not None:
        writes.check_writable("matmul", out)
    size = outlines.outline(_Matmul(precision), outlines.kinds_of(operands), None).result.size
    flops = outlines.flops_of(size * operands[0].shape[-1], [each.dtype for each in operands])
    return logs.logged("matmul", _Matmul(precision), operands, out, flops, work)
