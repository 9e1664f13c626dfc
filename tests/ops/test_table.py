"""Every op of the table in every format and layout, eager and fused, and with bad inputs."""

import inspect
import random

import numpy as np
import pytest

import anyfloat as af
from tests.support.devices import widest
from tests.support.grid import FLOATS, FORMATS, sampled
from tests.support.values import anywhere, assert_equal, ordinary, values_of
from tests.table import BY_NAME, ELEMENTWISE, REDUCTIONS
from tests.table.checks import LAYOUTS, check_elementwise, check_reduction, hard_operands, ordinary_operands

#: One format for each way of storing elements.
STORAGES = [af.float32, af.bfloat16, af.float6_e2m3fn, af.int4, af.complex32, af.mxfp4, af.nvfp4]
WITH_SEVERAL_OPERANDS = [row for row in ELEMENTWISE if len(row.domains) > 1]
WITH_OUT = [row for row in ELEMENTWISE if "out" in inspect.signature(row.function).parameters]


def takes(row, format):
    return format.kind in row.kinds


def takes_both(row, pair):
    return takes(row, af.result_type(*pair))


@pytest.mark.parametrize(("row", "format"), sampled(ELEMENTWISE, FORMATS, 5, where=takes))
def test_elementwise_ops_in_one_format(row, format, device):
    operands = hard_operands(row, [format] * len(row.domains), device)
    result = row.function(*operands)
    check_elementwise(row, result, operands)
    fused = af.fuse(row.function)(*operands)
    assert af.result_type(fused) is af.result_type(result)
    assert_equal(fused, values_of(result.astype(fused.dtype, copy=False)))


def mixed_pairs():
    """Each format on both sides, and the pairs for which promotion has a rule of its own."""
    partners = random.Random(0).sample(FORMATS, len(FORMATS))
    chosen = ["uint64 int8", "int64 uint64", "uint32 int4", "uint8 int8", "bool uint4", "int16 uint32"]
    chosen += ["e4m3 e5m2", "f16 bf16", "int64 f16", "mxfp4 bf16", "e8m0 complex32", "f64 nvfp4"]
    return [*zip(FORMATS, partners, strict=True), *(tuple(map(af.dtype, each.split())) for each in chosen)]


@pytest.mark.parametrize(("row", "pair"), sampled(WITH_SEVERAL_OPERANDS, mixed_pairs(), 2, where=takes_both))
def test_elementwise_ops_in_mixed_formats(row, pair, device):
    operands = hard_operands(row, [af.bool] * row.conditions + list(pair), device)
    check_elementwise(row, row.function(*operands), operands)


@pytest.mark.parametrize(("row", "layout"), sampled(ELEMENTWISE, LAYOUTS, 1))
def test_every_op_on_a_view(row, layout, device):
    format = af.float16 if "f" in row.kinds else af.int16
    wholes = ordinary_operands(row, [format] * len(row.domains), device, (6, 70))
    operands = [LAYOUTS[layout](x) for x in wholes]
    check_elementwise(row, row.function(*operands), operands)


@pytest.mark.parametrize(("format", "layout"), sampled(STORAGES, LAYOUTS, 3))
def test_every_view_of_every_storage(format, layout, device):
    row, view = BY_NAME["subtract"], LAYOUTS[layout]
    first, second = ordinary_operands(row, [format] * 2, device, (6, 70))
    assert_equal(view(first), view(values_of(first)))
    check_elementwise(row, view(first) - view(second), [view(first), view(second)])
    if view(first).size:
        check_reduction(BY_NAME["sum"], af.sum(view(first)), view(first))


@pytest.mark.parametrize(("row", "format"), sampled(WITH_SEVERAL_OPERANDS, STORAGES, 1, where=takes))
def test_operands_broadcast(row, format, device):
    operands = ordinary_operands(row, [format] * len(row.domains), device, (5, 37))
    operands[-2:] = operands[-2][:, None, :1], operands[-1][:3] if not row.conditions else operands[-1]
    check_elementwise(row, row.function(*operands), operands)


@pytest.mark.parametrize("row", ELEMENTWISE, ids=str)
def test_a_fused_op_passes_on_its_value_unrounded(row, device):
    narrow, wide = (af.float8_e5m2, af.float32) if "f" in row.kinds else (af.int32, af.int32)
    operands = hard_operands(row, [narrow] * len(row.domains), device)
    fused = af.fuse(lambda *xs: af.where(True, row.function(*xs), False), dtype=widest(device))(*operands)
    assert_equal(fused, values_of(row.function(*(x.astype(wide) for x in operands))).astype(fused.dtype.name))


#: Formats in which a result rounded to the arithmetic type first can land on a tie.
ROUNDED_TWICE = [
    af.tfloat32,
    af.bfloat16,
    af.FloatFormat(8, 11),
    *(af.FloatFormat(8, mantissa_bits) for mantissa_bits in (24, 25, 26, 35, 50, 51)),
    *(af.FloatFormat(11, mantissa_bits) for mantissa_bits in (10, 30, 51)),
    af.FloatFormat(10, 52),
]


@pytest.mark.parametrize(
    ("row", "format"), sampled([row for row in ELEMENTWISE if row.fraction], ROUNDED_TWICE, 2)
)
def test_arithmetic_is_rounded_once(row, format, device):
    """Significands a few steps from a power of two put results just beside ties."""
    generator, count, info = np.random.default_rng(3), 600, af.finfo(format)

    def near_ties(exponents):
        steps = generator.integers(-6, 7, count) * 2.0 ** generator.choice([0, 0, info.nmant // 2], count)
        return np.ldexp(generator.choice([1, 1, 1.5], count) + steps * info.eps / 2, exponents)

    def full(exponents):
        return np.ldexp(generator.uniform(1, 2, count), exponents)

    lowest = np.frexp(info.smallest_subnormal)[1] + generator.integers(0, info.nmant, count)
    first = [near_ties(generator.integers(0, 2, count)), near_ties(0), full(0), full(lowest // 2)]
    second = [near_ties(0), near_ties(-info.nmant - 1), full(0), full(lowest - lowest // 2)]
    operands = [af.asarray(np.concatenate(each), format, device=device) for each in (first, second)]
    operands = operands[: len(row.domains)]
    check_elementwise(row, row.function(*operands), operands)


@pytest.mark.parametrize(("row", "format"), sampled(REDUCTIONS, FORMATS, 1))
def test_reductions_in_every_format(row, format, device):
    x = af.asarray(ordinary(format, np.random.default_rng(4), (11, 37)), format, device=device)
    for axis in (0, 1):
        check_reduction(row, row.function(x, axis=axis), x, axis=axis)


@pytest.mark.parametrize(
    ("row", "format"),
    sampled(REDUCTIONS, [*FLOATS[:8], af.int64, af.uint64, af.int4], 1, where=lambda row, _: not row.adds),
)
def test_exact_reductions_over_the_whole_range(row, format, device):
    x = af.asarray(anywhere(format, np.random.default_rng(5), 60 * 9).reshape(60, 9), format, device=device)
    check_reduction(row, row.function(x, axis=1), x, axis=1)


@pytest.mark.parametrize(("row", "layout"), sampled(REDUCTIONS, [*LAYOUTS][:-1], 2))
def test_reductions_of_views(row, layout, device):
    whole = af.asarray(ordinary(af.float32, np.random.default_rng(6), (6, 70)), af.float32, device=device)
    x = LAYOUTS[layout](whole)
    for options in ({}, {"axis": -1, "keepdims": True})[: 1 + bool(x.ndim)]:
        check_reduction(row, getattr(x, row.name)(**options), x, **options)


@pytest.mark.parametrize("row", REDUCTIONS, ids=str)
def test_reductions_of_nothing(row, device):
    x = af.zeros((3, 0), device=device)
    assert row.function(x, axis=0).shape == (0,)
    if row.of_nothing is None:
        with pytest.raises(af.ShapeError, match=f"^{row.name}: .*size 0"):
            row.function(x, axis=1)
    else:
        assert_equal(row.function(x, axis=1), [row.of_nothing] * 3)


@pytest.mark.parametrize(
    ("row", "format"), sampled(ELEMENTWISE, STORAGES, 7, where=lambda *case: not takes(*case))
)
def test_a_kind_that_an_op_lacks_is_refused(row, format, device):
    with pytest.raises(af.OperandError, match=f"^{row.name}: .*{format}"):
        row.function(*[af.zeros(2, format, device=device)] * len(row.domains))


@pytest.mark.parametrize("row", BY_NAME.values(), ids=str)
@pytest.mark.parametrize("bad", ["one", None, [1, 2]], ids=repr)
def test_what_is_not_a_number_is_refused(row, bad, device):
    others = [af.zeros(2, af.int32, device=device)] * (len(getattr(row, "domains", "x")) - 1)
    for operands in ([*others, bad], [bad, *others]):
        with pytest.raises(af.OperandError, match=f"^{row.name}: .*{type(bad).__name__}"):
            row.function(*operands)


@pytest.mark.parametrize("row", WITH_SEVERAL_OPERANDS, ids=str)
def test_shapes_that_do_not_broadcast_are_refused(row, device):
    operands = [af.zeros(2 + number, af.int32, device=device) for number in range(len(row.domains))]
    with pytest.raises(af.ShapeError, match=rf"^{row.name}: .*\(2,\).*\(3,\)"):
        row.function(*operands)


@pytest.mark.parametrize("row", WITH_OUT, ids=str)
@pytest.mark.parametrize("format", [af.bool, af.int32], ids=str)
def test_an_out_of_another_shape_is_refused(row, format, device):
    operands = [af.zeros(3, format, device=device)] * len(row.domains)
    with pytest.raises(af.ShapeError, match=f"^{row.name}: "):
        row.function(*operands, out=af.zeros(2, device=device))


@pytest.mark.parametrize("row", REDUCTIONS, ids=str)
def test_bad_axes_are_refused(row, device):
    x, repeated = af.zeros((2, 3), device=device), af.AxisError if row.takes_several_axes else af.OperandError
    for axis, error in ((2, af.AxisError), (-3, af.AxisError), ((0, -2), repeated), (0.5, af.OperandError)):
        with pytest.raises(error, match=f"^{row.name}: "):
            row.function(x, axis=axis)
