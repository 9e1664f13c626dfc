"""The problems that quantize with an offset, a zero point, blocked scales or a search.

The arithmetic is in `numerics/codecs/`. Between the problems lie temporaries with an entry for each block.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

from anyfloat import ir
from anyfloat.core.copies import raw_format
from anyfloat.core.element_functions import ElementFunction, element_function
from anyfloat.core.expressions import Expression, ScalarOp, Signature, cast, leaf, step, stored_as
from anyfloat.formats import BlockFormat, Format, arithmetic_format, float32, float64, int64, uint64
from anyfloat.formats.catalogue import int32
from anyfloat.kernels.problems import Map, Operand, Reduction, Search, Trial
from anyfloat.layout import shape_of
from anyfloat.numerics.codecs import fitting, scale_search, scaling
from anyfloat.numerics.machine import arithmetic_type
from anyfloat.numerics.reducers import Extreme
from anyfloat.ops.quantization.regions import block_counts, regions
from anyfloat.ops.quantization.scales import exact_op, fits_float32, saturated_in_float32
from anyfloat.runtime.plans import Plan


def is_fitted(format: BlockFormat, rule: str) -> bool:
    return format.is_asymmetric or format.scale.is_block or rule == "search"


def add_problems(
    plan: Plan, target: Operand, source: Operand, random: Sequence[Operand], rule: str, rounding: str
) -> None:
    """Add what fills all of a target's planes but its tensor scale, which has been found."""
    format = target.format.as_block
    is_narrow = rule == "minmax" or (arithmetic_format(format) is float32 and fits_float32(source.format))
    wide = float32 if is_narrow and rule in ("search", "minmax") else float64
    counts = block_counts(target.layout)
    names = [name for name in ("scales", "offsets", "zero_points") if name in format.parts]
    parts = [_first_entries(target.part(name), counts) for name in names]
    tensor_scale = [_first_entries(target.part("tensor_scale"), counts)] if format.tensor_scale else []

    def search(trial: Callable[..., Trial], known: Sequence[Operand], outputs: Sequence[Operand]) -> None:
        own = trial(format, arithmetic_type(wide).element)
        for region in regions(target.layout):
            given, found = (tuple(map(region.of_blocks, each)) for each in (known, outputs))
            plan.problems.append(Search(own, region.of_elements(source), given, found, region.within))

    ends = [plan.temporary(float32 if is_narrow else float64, counts) for _ in range(2)]
    for region in regions(target.layout):
        for end, largest in zip(ends, (False, True), strict=True):
            value, kept = _end_functions(source.format, end.format)
            operands = ((region.of_elements(source),), region.of_blocks(end))
            plan.problems.append(
                Reduction("range", value, Extreme(end.format, largest), kept, *operands, region.within)
            )

    proposal = [plan.temporary(wide, counts) for _ in parts]
    if rule == "search":
        search(scale_search.ProposalSearch, [*ends, *tensor_scale], proposal)
    else:
        function = _range_function(format, rule, ends[0].format, wide)
        plan.problems.append(Map(function, (*ends, *tensor_scale), tuple(proposal), is_fresh=True))

    units = [
        _units(plan, rule, *each) for each in zip(parts, proposal, strict=True) if each[0].format.is_block
    ]
    codes = [each.part("codes") if each.format.is_block else each for each in parts]
    if rule == "search":
        search(scale_search.CodeSearch, [*ends, *proposal, *units, *tensor_scale], codes)
    else:
        raw = tuple(replace(each, format=raw_format(each.format)) for each in codes)
        plan.problems.append(Map(_codes_function(format, rule, wide, len(units)), (*proposal, *units), raw))

    shared = [*(proposal if rule == "minmax" else parts), *tensor_scale]
    function = _elements_function(
        format, rule, rounding, source.format, tuple(each.format for each in shared)
    )
    for region in regions(target.layout):
        inputs = (
            region.of_elements(source),
            *map(region.of_blocks, shared),
            *map(region.of_elements, random),
        )
        plan.problems.append(Map(function, inputs, (region.of_elements(target.part("codes")),)))


def _first_entries(operand: Operand, counts: Sequence[int]) -> Operand:
    """A part without the repeats that it has along an axis which lies within one block."""
    for position, count in enumerate(counts):
        operand = operand.sliced(position, 0, count)
    return operand


def _units(plan: Plan, rule: str, part: Operand, proposal: Operand) -> Operand:
    """Store the scales of a blocked part, and give them again with an entry for each block."""
    units = plan.temporary(proposal.format, shape_of(proposal.layout))
    key, unit, spread = _unit_functions(part.format.as_block, rule, proposal.format)
    reducer = Extreme(raw_format(proposal.format), largest=True)
    for region in regions(part.layout):
        stored = region.of_blocks(part.part("scales"))
        plan.problems += (
            Reduction("units", key, reducer, unit, (region.of_elements(proposal),), stored, region.within),
            Map(spread, (stored,), (region.of_elements(units),)),
        )
    return units


def _op(
    name: str, function: Callable[..., ir.Value], wide: Format, result: Format, *operands: Expression
) -> Expression:
    """A step that takes its operands in one machine format, and gives another."""
    signature = Signature((wide,) * len(operands), result, arithmetic_format(result))
    return step(ScalarOp(name, lambda *_: signature, function, cost=30, is_exact=True), *operands)


@cache
def _end_functions(source: Format, wide: Format) -> tuple[ElementFunction, ElementFunction]:
    x = leaf(0, source)
    end = leaf(0, wide)
    value = saturated_in_float32(x) if wide is float32 else exact_op("value", wide, lambda x: x, x)
    unsigned_zero = exact_op("end", wide, lambda x: x + 0.0, end)  # which zero wins depends on the device
    kept = element_function((stored_as(unsigned_zero, wide),), (end, leaf(1, int64)))
    return element_function((value,), (x,)), kept


@cache
def _range_function(format: BlockFormat, rule: str, ends: Format, wide: Format) -> ElementFunction:
    known = (leaf(0, ends), leaf(1, ends), *([leaf(2, format.tensor_scale)] if format.tensor_scale else []))

    def proposed(number: int, *values: ir.Value) -> ir.Value:
        return fitting.by_range(format, rule, *values)[number]

    count = 2 if format.is_asymmetric else 1
    steps = (_op("range", partial(proposed, n), wide, wide, *known) for n in range(count))
    return element_function(tuple(stored_as(each, wide) for each in steps), known)


@cache
def _unit_functions(part: BlockFormat, rule: str, wide: Format) -> tuple[ElementFunction, ...]:
    """From a proposal to its key, from the largest key to the stored unit, and from that to `wide`."""
    proposal = leaf(0, wide)
    key = leaf(0, raw_format(wide))
    stored = leaf(0, part.scale)
    unit = _op("unit", partial(fitting.unit_of, part, rule), key.format, wide, key)
    return (
        element_function((_op("key", fitting.extreme_key, wide, key.format, proposal),), (proposal,)),
        element_function((stored_as(unit, part.scale),), (key, leaf(1, int64))),
        element_function((stored_as(stored, wide),), (stored,)),
    )


@cache
def _codes_function(format: BlockFormat, rule: str, wide: Format, units: int) -> ElementFunction:
    parts = [each for each in (format.scale, fitting.shift_format(format)) if each]
    known = tuple(leaf(n, wide) for n in range(len(parts) + units))

    def code(number: int, *values: ir.Value) -> ir.Value:
        return fitting.chosen(format, rule, *fitting.unpacked(format, values)[:2])[0][number]

    raws = [raw_format(each.code_format) for each in parts]
    steps = (stored_as(_op("scale", partial(code, n), wide, raw, *known), raw) for n, raw in enumerate(raws))
    return element_function(tuple(steps), known)


@cache
def _elements_function(
    format: BlockFormat, rule: str, rounding: str, source: Format, formats: tuple[Format, ...]
) -> ElementFunction:
    x, *shared = (leaf(n, each) for n, each in enumerate((source, *formats)))
    random = (leaf(4, uint64), leaf(5, int64)) if rounding == "stochastic" else ()

    def unrounded(x: ir.Value, scale: ir.Value, offset: ir.Value) -> ir.Value:
        return scaling.by_reciprocal(format, x - offset, scale, from_least=rounding == "nearest_away")

    if rule == "minmax":
        quotient = exact_op("quantize", float32, unrounded, saturated_in_float32(x), *shared, cost=8)
    else:
        quotient = exact_op("quantize", float64, partial(fitting.element, format), x, *shared, cost=8)
    if fitting.adds_zero_point_last(format):
        whole = step(cast(int64 if format.element.bits > 30 else int32, rounding, True), quotient, *random)
        element = step(
            cast(format.element, None, True), exact_op("shift", float64, operator.add, whole, shared[1])
        )
    else:
        element = step(cast(format.element, rounding, True), quotient, *random)
    return element_function((element,), (x, *shared, *random))
