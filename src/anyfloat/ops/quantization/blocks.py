"""Making block tensors: a reduction finds each block's scale, and a map encodes its elements."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from anyfloat.core import tape, writes
from anyfloat.core.apply import apply, as_tensor
from anyfloat.core.arguments import as_integers, check_choice
from anyfloat.core.copies import copy, copy_planes, straight_through
from anyfloat.core.dispatch import run
from anyfloat.core.elementwise import single
from anyfloat.core.expressions import cast
from anyfloat.core.primitives import KernelPrimitive, Kind, Vjp, Wanted, composite
from anyfloat.core.tensor import Tensor, allocate
from anyfloat.errors import AxisError, FormatError, OperandError
from anyfloat.formats import (
    ROUNDING_MODES,
    SCALE_RULES,
    UNROUNDED_RULES,
    BlockFormat,
    FormatLike,
    arithmetic_format,
)
from anyfloat.formats import dtype as resolve_format
from anyfloat.kernels.problems import Operand
from anyfloat.layout import (
    AT_START,
    Axis,
    Layout,
    Shape,
    broadcast,
    dense_blocks,
    normalize_axes,
    placement_of,
    shape_of,
    split,
)
from anyfloat.ops import streams
from anyfloat.ops.quantization.scales import quantizer_for
from anyfloat.runtime.devices import Device
from anyfloat.runtime.plans import Plan
from anyfloat.runtime.views import Spec, spec_for


def quantize(
    x: Tensor,
    dtype: FormatLike,
    *,
    axis: int | tuple[int, ...] = -1,
    scale_rule: str | None = None,
    rounding: str | None = None,
) -> Tensor:
    """`x` in a block format, with blocks along `axis`. The last block may be short.

    A format with tiles takes one axis for each of a tile's, or the last of as many in a row. `scale_rule`
    and `rounding` default to the format's own. With m a block's largest magnitude and E the largest element:

    - `"floor"`: 2^(floor(log2 m) - floor(log2 E)), the OCP rule, under which m itself may be clipped
    - `"ceil"`: 2^(ceil(log2 m) - floor(log2 E))
    - `"rceil"`: 2^ceil(log2(m / E)), the least power of two that clips nothing
    - `"even"`: as `"floor"`, after m is rounded to the element's precision
    - `"nearest"`: m / E, rounded to the scale's format
    - `"absmax"`: the same, but elements are multiplied by its reciprocal from before it was rounded (q8_0)
    - `"signed"`: as `"absmax"`, where the first value of magnitude m becomes the least element (q4_0)

    Finite values stay finite in the format's arithmetic type. A block with an infinity or a NaN gets a NaN
    scale. Gradients pass straight through.

    >>> import anyfloat as af
    >>> w = af.quantize(af.asarray([7.0, 1.0, -0.3]), af.mxfp4)
    >>> w.tolist(), w.codes.tolist(), w.scales.tolist()
    ([6.0, 1.0, -0.5], [6.0, 1.0, -0.5], [1.0])
    >>> af.quantize(af.asarray([7.0, 1.0, -0.3]), af.mxfp4, scale_rule="rceil").tolist()
    [8.0, 1.0, -0.0]
    """
    x = as_tensor("quantize", x)
    format = resolve_format(dtype)
    if not isinstance(format, BlockFormat):
        raise FormatError(f"quantize: {format} is not a block format; use astype")
    check_choice("quantize", "scale_rule", scale_rule, (None, *SCALE_RULES, *UNROUNDED_RULES))
    format.check_rule("quantize", scale_rule or format.scale_rule)
    check_choice("quantize", "rounding", rounding, (None, *ROUNDING_MODES))
    spec = block_spec(format, x.shape, as_integers("quantize", "axis", axis), x.device)
    return apply(_quantized, (x,), (spec, scale_rule or format.scale_rule, rounding or format.rounding))


@composite("quantize")
def _quantized(wanted: Wanted, x: Tensor, spec: Spec, scale_rule: str, rounding: str) -> tuple[Tensor, Vjp]:
    result = allocate(spec)
    _encode(result, x, scale_rule, rounding)
    return result, Vjp(straight_through)


@lru_cache(maxsize=1 << 10)
def block_spec(format: BlockFormat, shape: Shape, axes: tuple[int, ...], device: Device) -> Spec:
    """The spec of a row-major block tensor.

    One of too few axes is blocked as if it had more of size 1 in front.
    """
    tile = format.tile
    if len(axes) == 1:
        last = normalize_axes("quantize", axes, max(len(shape), 1))[0] - (not shape)
        axes = tuple(range(max(last + 1 - len(tile), 0), last + 1))
    elif len(axes) != len(tile):
        raise AxisError(f"quantize: the blocks of {format} span {len(tile)} axes, got axis={axes}")
    sizes = dict(zip(reversed(normalize_axes("quantize", axes, len(shape))), reversed(tile), strict=False))
    layout = tuple(
        Axis(size, 0, 0, (sizes[n] or max(size, 1)) if n in sizes else 0) for n, size in enumerate(shape)
    )
    return spec_for(format, dense_blocks(layout), device, AT_START, True)


def assign(target: Tensor, source: Tensor) -> None:
    """Write whole blocks, by the format's own rule."""
    format = target.dtype
    assert isinstance(format, BlockFormat)
    writes.check_writable("assignment", target)
    tracked = writes.is_tracked_write("assignment", (source,), target)
    source = copy(source) if writes.overlaps(source, target) else source
    if source.dtype is format and _blocking(source._spec.layout) == _blocking(target._spec.layout):
        copy_planes(target, source)
    else:
        _encode(target, source, format.scale_rule, format.rounding)
    parent = tape.record_of("assignment", source)
    writes.mark_written(target, tracked=tracked)
    if tracked and parent:
        tape.record("assignment", target, (parent,), Vjp(straight_through))


def _blocking(layout: Layout) -> list[tuple[int, ...]]:
    return [(axis.size, _block_length(axis), axis.start, axis.step) for axis in layout]


def _block_length(axis: Axis) -> int:
    """How many elements in a row share a scale."""
    return max(min(axis.block or (1 if axis.scale_stride else axis.size), axis.size), 1)


def _encode(target: Tensor, source: Tensor, rule: str, rounding: str) -> None:
    format = target.dtype
    assert isinstance(format, BlockFormat)
    if source.dtype.kind == "c":
        raise OperandError(
            f"quantize: {source.dtype} to {format} would drop the imaginary part; take .real first"
        )
    lengths = [_block_length(axis) for axis in target._spec.layout]
    is_regular = all(axis.starts_blocks for axis in target._spec.layout)
    if isinstance(source.dtype, BlockFormat) and not (
        is_regular and _can_split(source, target.shape, lengths)
    ):
        with tape.recording(False):
            source = apply(single(cast(arithmetic_format(source.dtype))), (source,))
    random = streams.shared().draw(target.shape, target.device) if rounding == "stochastic" else ()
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
        format = target.format
        shape = shape_of(target.layout)
        assert isinstance(format, BlockFormat)
        inputs = [each.arranged(broadcast(self.name, each.layout, shape)) for each in plan.inputs]
        quantizer = quantizer_for(format, inputs[0].format, self.rule, self.rounding)
        tensor_scale = []
        if format.tensor_scale:
            tensor_scale = [
                Operand(format.tensor_scale, tuple(Axis(size, 0) for size in shape), target.field + 4)
            ]
            plan.problems.append(quantizer.tensor_scale_problem(inputs[0], tensor_scale[0]))
        for region, (source, *others) in _regions(target, [*inputs, *tensor_scale]):
            elements = tuple(Axis(axis.size, axis.stride) for axis in region.layout)
            codes = Operand(format.element, elements, region.field, region.placement, region.origin)
            shared = tuple(Axis(axis.size, axis.scale_stride) for axis in region.layout)
            placement = placement_of(1, format.scale.storage_bits)._replace(is_far=region.placement.is_far)
            scales = Operand(format.scale, shared, region.field + 2, placement, region.scale_origin)
            count = len(inputs) - 1
            plan.problems += quantizer.block_problems(source, others[:count], others[count:], codes, scales)


def _regions(target: Operand, others: Sequence[Operand]) -> Iterator[tuple[Operand, list[Operand]]]:
    """The parts in which all blocks have one shape, with each axis split into blocks and elements."""
    for position, axis in enumerate(target.layout):
        if axis.step < 0:
            target, *others = (
                each.sliced(position, axis.size - 1, axis.size, -1) for each in (target, *others)
            )
    choices = []
    for axis in target.layout:
        length = _block_length(axis)
        head = min(-axis.start % (axis.block or 1), axis.size)
        tail = (axis.size - head) % length
        runs = ((0, head, head), (head, axis.size - head - tail, length), (axis.size - tail, tail, tail))
        choices.append([each for each in runs if each[1]])
    for runs_by_axis in itertools.product(*choices):
        cut = []
        for operand in (target, *others):
            layout: list[Axis] = []
            for position, (first, size, length) in enumerate(runs_by_axis):
                operand = operand.sliced(position, first, size)
                halves = split(operand.layout[position].simplified(), length)
                assert halves is not None
                layout += (half.simplified() for half in halves)
            cut.append(operand.arranged(tuple(layout)))
        yield cut[0], cut[1:]
