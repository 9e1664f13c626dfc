"""Formats as values: their names, limits and parameters."""

import copy
import pickle

import ml_dtypes
import numpy as np
import pytest

import anyfloat as af
from anyfloat.formats import BUILT_IN, numpy_dtype
from tests.support import oracle
from tests.support.grid import FLOATS, FORMATS, INTEGERS

EVERY_FLOAT = [*FLOATS, *oracle.random_formats(60, seed=1), af.FloatFormat(2, 1, specials="fn")]
EVERY_FORMAT = [
    *dict.fromkeys([*FORMATS, *EVERY_FLOAT]),
    af.BlockFormat("int8", (None, 4), "e4m3", tensor_scale="bf16", element_scale=2**-20, rounding="up"),
    af.BlockFormat("e2m1", None, "e8m0", scale_rule="even"),
]
ML_DTYPES = [name for name in dir(ml_dtypes) if "float" in name]


@pytest.mark.parametrize("format", EVERY_FORMAT, ids=str)
def test_a_name_a_pickle_and_a_copy_give_the_same_format(format):
    assert af.dtype(format.name) is af.dtype(format.name.upper()) is format
    assert pickle.loads(pickle.dumps(format)) is copy.deepcopy(format) is format


def test_built_in_formats_are_exported_under_their_names():
    assert all(getattr(af, name) is format and str(format) == name for name, format in BUILT_IN.items())


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("BF16", af.bfloat16),
        ("fp16", af.float16),
        ("f32", af.float32),
        ("E4M3", af.float8_e4m3fn),
        ("e5m2", af.float8_e5m2),
        ("e8m0", af.float8_e8m0fnu),
        ("e2m3", af.float6_e2m3fn),
        ("e3m2", af.float6_e3m2fn),
        ("e2m1", af.float4_e2m1fn),
        ("e3m4", af.FloatFormat(3, 4)),
        ("e8m7", af.bfloat16),
        (np.float16, af.float16),
        (np.dtype(">i2"), af.int16),
        (np.bool_, af.bool),
        (ml_dtypes.int4, af.int4),
        (float, af.float32),
        (int, af.int64),
        (af.FloatFormat(np.int64(5), 10, bias=15), af.float16),
        (af.ComplexFormat("f16"), af.complex32),
        (af.BlockFormat("e2m1", [32], "e8m0", scale_rule="floor"), af.mxfp4),
    ],
    ids=str,
)
def test_spellings(given, expected):
    assert af.dtype(given) is expected


@pytest.mark.parametrize(
    "given",
    [
        "",
        "float",
        "fp8",
        "float9_e4m3",
        "block[e2m1]",
        "block[e2m1:32:e8m0:size=3]",
        "e" * 999,
        None,
        3,
        str,
        np.dtype("U3"),
        np.floating,
    ],
    ids=lambda given: repr(given)[:30],
)
def test_unknown_formats_are_refused(given):
    with pytest.raises(af.FormatError, match=r"^dtype: "):
        af.dtype(given)


@pytest.mark.parametrize(
    ("kind", "arguments", "options"),
    [
        *(
            (af.FloatFormat, bits, {})
            for bits in [(0, 3), (12, 3), (5, -1), (5, 53), (5.0, 2), (True, 2), (1, 0)]
        ),
        (af.FloatFormat, (11, 52), {"specials": "fn"}),
        (af.FloatFormat, (5, 2), {"bias": 2000}),
        (af.FloatFormat, (5, 2), {"bias": -(10**30)}),
        (af.FloatFormat, (5, 2), {"specials": "none"}),
        (af.FloatFormat, (5, 2), {"signed": "yes"}),
        (af.FloatFormat, (5, 0), {"specials": "fnuz", "subnormals": False}),
        *((af.ComplexFormat, (part,), {}) for part in ("int8", "e8m0", "complex64", "mxfp4")),
        *((af.BlockFormat, ("e2m1", size, "e8m0"), {}) for size in (0, -1, (), (2, 0), 1.5, "32")),
        (af.BlockFormat, ("mxfp4", 32, "e8m0"), {}),
        (af.BlockFormat, ("int1", 32, "e8m0"), {}),
        (af.BlockFormat, ("e2m1", 32, "int8"), {}),
        (af.BlockFormat, ("e2m1", 32, "e8m0"), {"element_scale": 3}),
        (af.BlockFormat, ("e2m1", 32, "e8m0"), {"scale_rule": "max"}),
        (af.BlockFormat, ("e2m1", 32, "e8m0"), {"rounding": None}),
    ],
)
def test_impossible_parameters_are_refused(kind, arguments, options):
    with pytest.raises(af.FormatError, match=f"^{kind.__name__}"):
        kind(*arguments, **options)


def test_a_format_cannot_be_changed():
    with pytest.raises(AttributeError):
        af.float16.bias = 3


@pytest.mark.parametrize("name", [*ML_DTYPES, "float16", "float32", "float64", "complex64", "complex128"])
def test_finfo_equals_that_of_ml_dtypes(name):
    theirs = np.dtype(getattr(ml_dtypes, name, name))
    ours, expected = af.finfo(theirs), ml_dtypes.finfo(theirs)
    for field in ("bits", "eps", "max", "min", "smallest_normal", "smallest_subnormal", "nmant", "nexp"):
        assert getattr(ours, field) == float(getattr(expected, field)), field
    assert numpy_dtype(af.dtype(theirs)) == theirs


@pytest.mark.parametrize("format", EVERY_FLOAT, ids=str)
def test_finfo_equals_that_of_gfloat(format):
    ours, expected = af.finfo(format), oracle.gfloat_format(format)
    assert (ours.bits, ours.eps, ours.max, ours.dtype) == (expected.k, expected.eps, expected.max, format)
    assert ours.min == (-expected.max if format.signed else oracle.decode(format, [0])[0])
    least_code = 1 << format.mantissa_bits if format.flush_subnormals else int(expected.has_zero)
    assert ours.smallest_subnormal == oracle.decode(format, [least_code])[0]


def test_iinfo_of_other_widths():
    assert (af.iinfo(af.int12).min, af.iinfo(af.int12).max, af.iinfo(af.uint40).max) == (
        -2048,
        2047,
        2**40 - 1,
    )


@pytest.mark.parametrize("format", [each for each in INTEGERS if each.bits in (4, 8, 16, 32, 64)], ids=str)
def test_iinfo_equals_that_of_ml_dtypes(format):
    ours, expected = af.iinfo(format), ml_dtypes.iinfo(getattr(ml_dtypes, format.name, format.name))
    assert (ours.bits, ours.min, ours.max, ours.dtype) == (expected.bits, expected.min, expected.max, format)


def test_finfo_of_a_block_format_spans_its_scales():
    info = af.finfo(af.mxfp4)
    assert (info.eps, info.max, info.smallest_subnormal) == (0.5, 6 * 2.0**127, 2.0**-128)
    assert af.finfo(af.mxint8).min == -(2.0**128)


@pytest.mark.parametrize(("name", "format"), [("finfo", "int8"), ("iinfo", "f32"), ("iinfo", "bool")])
def test_limits_of_the_wrong_kind_are_refused(name, format):
    with pytest.raises(af.FormatError, match=f"^{name}: "):
        getattr(af, name)(format)
