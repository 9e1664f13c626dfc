"""The records of tables, posits, fixed point and blocks with further parts: names, limits and refusals."""

import ast
import itertools
import pickle
from pathlib import Path

import gfloat.formats
import numpy as np
import pytest

import anyfloat as af
from tests.support import oracle
from tests.support.grid import FORMATS

SMALL = [
    *(each for each in FORMATS if (each.is_float or each.is_integer) and each.bits <= 12),
    af.PositFormat(10, 1),
    af.FixedFormat(4, 1),
    af.FixedFormat(5, 2, signed=False),
    af.TableFormat(range(-8, 8)),
    af.TableFormat([0, 1, np.inf]),
    af.TableFormat([-np.inf, 0, 1]),
    af.FloatFormat(3, 2, signed=False),
]


def values(format):
    if format.is_integer:
        return set(map(float, range(format.min, format.max + 1)))
    return {
        each if each == each else "nan" for each in oracle.decode(format, range(1 << format.bits)).tolist()
    }


def test_a_format_holds_another_if_it_has_all_its_values():
    sets = {format: values(format) for format in SMALL}
    for first, second in itertools.product(SMALL, repeat=2):
        assert first.holds(second) == (sets[first] >= sets[second]), (first, second)


@pytest.mark.parametrize(
    ("names", "expected"),
    {
        "posit8 posit16": "posit16",
        "posit16 posit32": "posit32",
        "posit8 e4m3": "bfloat16",
        "posit16 f16": "float32",
        "posit32 f32": "float64",
        "posit8 int32": "posit8",
        "fixed8_4 fixed16_8": "fixed16_8",
        "fixed8_4 f16": "float16",
        "table[-1,0,1] e2m1": "float4_e2m1fn",
        "table[0.1,1] f32": "float64",
        "table[-inf,0,1] e5m10_unsigned": "float32",
        "nf4_table f32": "float32",
        "q4_k bf16": "bfloat16",
        "int12 uint8": "int12",
        "int12 uint12": "int16",
        "posit8 complex[posit16]": "complex[posit16]",
    }.items(),
)
def test_promotion(names, expected):
    assert af.result_type(*names.split()).name == expected


@pytest.mark.parametrize(
    "format",
    [
        af.TableFormat(np.arange(1 << 16) / 7),
        af.TableFormat([1e-300, -0.0, np.nan]),
        af.BlockFormat(af.TableFormat([-1, 0, 1]), 4, af.posit8, zero_point=af.FixedFormat(8, -2)),
        af.BlockFormat("uint3", (2, None), af.BlockFormat("int5", (4, 1), "bf16"), offset="f16"),
        af.ComplexFormat(af.TableFormat([-1, 0, 1])),
        af.dtype("e4m3_ftz"),
        af.dtype("q4_0_search"),
        af.uint63,
    ],
    ids=str,
)
def test_names_and_pickles_give_the_same_object(format):
    assert af.dtype(format.name) is format is pickle.loads(pickle.dumps(format))
    assert len(format.name) < 100


def test_a_table_takes_any_sequence_of_numbers():
    given = (
        [0, 0.5, 1],
        np.array([0, 0.5, 1], np.float16),
        af.asarray([0, 0.5, 1], "e2m1"),
        iter((0, 0.5, 1)),
    )
    assert {af.TableFormat(each) for each in given} == {af.dtype("table[0, .5, 1]")}
    assert [af.TableFormat(range(count)).bits for count in (1, 2, 3, 16, 17, 65536)] == [1, 1, 2, 4, 5, 16]


@pytest.mark.parametrize(
    "name", ["binary8p1", "binary8p4", "binary8p7", "binary8p3sf", "binary6p2ue", "binary4p2uf"]
)
def test_the_names_of_p3109(name):
    format = af.dtype(name)
    signedness = gfloat.Signedness.Unsigned if "u" in name else gfloat.Signedness.Signed
    domain = gfloat.Domain.Finite if name.endswith("f") else gfloat.Domain.Extended
    info = gfloat.formats.format_info_p3109(int(name[6]), int(name[8]), signedness, domain)
    codes = range(1 << format.bits)
    expected = [gfloat.decode_float(info, code).fval for code in codes]
    oracle.assert_same(af.asarray(list(codes), f"uint{format.bits}").view(format).tolist(), expected)


def test_an_element_scale_may_be_a_numpy_scalar():
    assert af.mxint8.replace(element_scale=np.float16(2**-6)) is af.mxint8


def test_limits():
    def limits(format):
        info = af.finfo(format)
        return info.min, info.max, info.eps, info.smallest_subnormal

    assert limits(af.posit16) == (-(2.0**56), 2.0**56, 2.0**-11, 2.0**-56)
    assert limits(af.FixedFormat(8, 4)) == (-8, 7.9375, 0.0625, 0.0625)
    assert limits(af.TableFormat([4, -3, 1, 0.5, 1.25])) == (-3, 4, 0.25, 0.5)
    assert limits("f16_ftz")[-1] == 2.0**-14


@pytest.mark.parametrize(
    ("make", "text"),
    [
        (lambda: af.TableFormat([]), "1 to 65,536 values, and this has 0"),
        (lambda: af.TableFormat(np.zeros(65537)), "this has 65,537"),
        (lambda: af.TableFormat([np.nan, np.nan]), "needs a finite value"),
        (lambda: af.TableFormat([np.inf]), "needs a finite value"),
        (lambda: af.TableFormat([[1, 2]]), "flat sequence"),
        (lambda: af.TableFormat([1j]), "real numbers"),
        (lambda: af.TableFormat("123"), "real numbers"),
        (lambda: af.TableFormat(4), "flat sequence"),
        (lambda: af.dtype("table[1,x]"), "list numbers"),
        (lambda: af.dtype("table4_0123456789ab"), "has not made that table"),
        (lambda: af.PositFormat(33), "2 to 32"),
        (lambda: af.PositFormat(1), "2 to 32"),
        (lambda: af.PositFormat(8, es=-1), "es 0 to 5"),
        (lambda: af.PositFormat(32, es=5), "smaller es"),
        (lambda: af.PositFormat(8.0), "must be an integer"),
        (lambda: af.FixedFormat(64, 32), "2 to 53"),
        (lambda: af.FixedFormat(0, 0, signed=False), "1 to 53"),
        (lambda: af.FixedFormat(8, 4, signed=1), "signed must be"),
        (lambda: af.BlockFormat("int4", np.array([2, 2]), "f16"), "block_size must be an integer"),
        (lambda: af.BlockFormat("int4", 8, "f16", element_scale=2.0**65), r"2\^-64 to 2\^64"),
        (lambda: af.dtype("float7_e5m2"), "take 8 bits; write float8_e5m2"),
        (lambda: af.dtype("int65"), "1 to 64 bits"),
        (lambda: af.dtype("binary8p8"), "precision of 1 to 7"),
        (lambda: af.ComplexFormat(af.iq4_nl.element), "a sign and a zero"),
        (lambda: af.BlockFormat("uint4", 8, "f16", offset="f16", zero_point="uint4"), "only one"),
        (lambda: af.BlockFormat("uint4", 8, "f16", offset="e8m0"), "negative values"),
        (lambda: af.BlockFormat("uint4", 8, "f16", zero_point="q8_0"), "zero_point must be"),
        (lambda: af.BlockFormat("int4", 8, af.q4_k), "one signed, plain scale"),
        (lambda: af.BlockFormat("int4", (2, 2), af.q8_0), "an entry for each axis"),
        (lambda: af.BlockFormat("uint4", 8, af.q8_0, offset="block[int8:4:f16]"), "one block size"),
        (lambda: af.BlockFormat("uint4", 8, "f16", scale_rule="minmax"), "with an offset"),
        (lambda: af.q6_k.replace(scale_rule="floor"), "not for blocked scales"),
        (lambda: af.Format(), "TableFormat"),
        (lambda: type("Mine", (af.Format,), {}), "cannot be subclassed.*TableFormat"),
        (lambda: type("Mine", (af.FloatFormat,), {}), "cannot be subclassed"),
    ],
)
def test_what_is_no_format_is_refused(make, text):
    with pytest.raises(af.FormatError, match=text):
        make()


@pytest.mark.slow
def test_no_code_above_the_codecs_asks_for_a_format_s_class():
    root = Path(af.__file__).parent
    asking = [
        f"{path.relative_to(root)}:{node.lineno}"
        for path in root.rglob("*.py")
        if path.relative_to(root).parts[0] not in ("formats", "numerics")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "isinstance"
        if any(f"{kind}Format" in ast.unparse(node.args[1]) for kind in KINDS)
    ]
    assert not asking


KINDS = ("Block", "Float", "Integer", "Complex", "Table", "Posit", "Fixed", "Real", "Bool")
