"""Making block tensors: a reduction finds each block's scale, and a map encodes its elements."""

from collections.abc import Sequence
from dataclasses import dataclass

from anyfloat.core import tape, writes
from anyfloat.core.apply import apply, as_tensor
from anyfloat.core.arguments import as_integers, check_choice
from anyfloat.core.copies import copy, copy_planes, straight_through
from anyfloat.core.dispatch import run
from anyfloat.core.elementwise import single
from anyfloat.core.expressions import cast
from anyfloat.core.primitives import KernelPrimitive, Kind, Vjp, Wanted, composite
from anyfloat.core.tensor import Tensor, allocate
from anyfloat.errors import FormatError, OperandError
from anyfloat.formats import (
    ROUNDING_MODES,
    SCALE_RULES,
    FormatLike,
    arithmetic_format,
)
from anyfloat.formats import dtype as resolve_format
from anyfloat.layout import (
    Shape,
    broadcast,
    shape_of,
    split,
)
from anyfloat.ops import streams
from anyfloat.ops.quantization import fits
from anyfloat.ops.quantization.regions import block_length, regions
from anyfloat.ops.quantization.scales import quantizer_for, tensor_scale_problem
from anyfloat.runtime.block_specs import block_spec
from anyfloat.runtime.plans import Plan
from anyfloat.runtime.views import Spec


def quantize(
    x: Tensor,
    dtype: FormatLike,
    *,
    axis: int | tuple[int, ...] = -1,
    scale_rule: str | None = None,
    rounding: str | None = None,
) -> Tensor:
    """Round each value by itself, as the public `quantize` says."""
    x = as_tensor("quantize", x)
    if not (resolved := resolve_format(dtype)).is_block:
        raise FormatError(f"quantize: {resolved} is not a block format; use astype")
    format = resolved.as_block
    check_choice("quantize", "scale_rule", scale_rule, (None, *SCALE_RULES))
    format.check_rule("quantize", scale_rule or format.scale_rule)
    check_choice("quantize", "rounding", rounding, (None, *ROUNDING_MODES))
    spec = block_spec(format, x.shape, as_integers("quantize", "axis", axis), x.device)
    return apply(_quantized, (x,), (spec, scale_rule or format.scale_rule, rounding or format.rounding))


@composite("quantize")
def _quantized(wanted: Wanted, x: Tensor, spec: Spec, scale_rule: str, rounding: str) -> tuple[Tensor, Vjp]:
    result = allocate(spec)
    _encode(result, x, scale_rule, rounding)
    return result, Vjp(straight_through)


def assign(target: Tensor, source: Tensor) -> None:
    """Write whole blocks, by the format's own rule."""
    format = target.dtype.as_block
    writes.check_writable("assignment", target)
    tracked = writes.is_tracked_write("assignment", (source,), target)
    source = copy(source) if writes.overlaps(source, target) else source
    if is_blocked_as(source, target._spec):
        copy_planes(target, source)
    else:
        _encode(target, source, format.scale_rule, format.rounding)
    parent = tape.record_of("assignment", source)
    writes.mark_written(target, tracked=tracked)
    if tracked and parent:
        tape.record("assignment", target, (parent,), Vjp(straight_through))


def is_blocked_as(x: Tensor, spec: Spec) -> bool:
    """Whether a tensor has a spec's format and blocks, so that its planes can be copied as they are."""
    return x.dtype is spec.format and _blocking(x._spec) == _blocking(spec)


def _blocking(spec: Spec) -> list[tuple[int, ...]]:
    axes = (axis.at(level) for axis in spec.layout for level in range(1, spec.format.levels))
    return [(axis.size, block_length(axis), axis.start, axis.step) for axis in axes]


def _encode(target: Tensor, source: Tensor, rule: str, rounding: str) -> None:
    format = target.dtype.as_block
    if source.dtype.kind == "c":
        raise OperandError(
            f"quantize: {source.dtype} to {format} would drop the imaginary part; take .real first"
        )
    lengths = [block_length(axis) for axis in target._spec.layout]
    is_regular = all(axis.starts_blocks for axis in target._spec.layout)
    if source.dtype.is_block and not (is_regular and _can_split(source, target.shape, lengths)):
        with tape.recording(False):
            source = apply(single(cast(arithmetic_format(source.dtype))), (source,))
    random = streams.for_rounding().draw(target.shape, target.device) if rounding == "stochastic" else ()
    run(_Quantize(rule, rounding), (source, *random), (target,))


def _can_split(source: Tensor, shape: Shape, lengths: Sequence[int]) -> bool:
    """Whether one block tensor's axes can be split at another's blocks."""
    pairs = zip(broadcast("quantize", source._spec.layout, shape), lengths, strict=True)
    return all(not axis.size or split(axis.sliced(0, axis.size - axis.size % n)[0], n) for axis, n in pairs)


@dataclass(frozen=True)
class _Quantize(KernelPrimitive):
    rule: str
    rounding: str
    name = "quantize"

    def plan(self, plan: Plan, kinds: Sequence[Kind]) -> None:
        (target,) = plan.outputs
        format = target.format.as_block
        inputs = [
            each.arranged(broadcast(self.name, each.layout, shape_of(target.layout))) for each in plan.inputs
        ]
        for position, axis in enumerate(target.layout):
            if axis.step < 0 or axis.at(2).step < 0:
                target, *inputs = (
                    each.sliced(position, axis.size - 1, axis.size, -1) for each in (target, *inputs)
                )
        source, *random = inputs
        if format.tensor_scale:
            plan.problems.append(tensor_scale_problem(target, source, self.rule))
        if fits.is_fitted(format, self.rule):
            fits.add_problems(plan, target, source, random, self.rule, self.rounding)
            return
        quantizer = quantizer_for(format, source.format, self.rule, self.rounding)
        for region in regions(target.layout):
            problem = quantizer.block_problem(
                region.of_elements(source),
                [*map(region.of_elements, random)],
                [region.of_elements(target.part("tensor_scale"))] if format.tensor_scale else [],
                region.of_elements(target.part("codes")),
                region.of_blocks(target.part("scales")),
            )
            plan.problems.append(problem)
