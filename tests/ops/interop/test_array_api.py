"""The Array API's questions about formats and devices."""

import itertools

import numpy as np
import pytest

import anyfloat as af
from anyfloat.ops.interop.array_api import array_namespace
from tests.support import oracle
from tests.support.devices import can_hold
from tests.support.grid import FLOATS

INFO = af.__array_namespace_info__()
KINDS = [
    "bool",
    "signed integer",
    "unsigned integer",
    "integral",
    "real floating",
    "complex floating",
    "numeric",
]


def test_can_cast_agrees_with_numpy():
    for source, target in itertools.product([*INFO.dtypes(), "float16"], repeat=2):
        assert af.can_cast(source, target) == np.can_cast(source, target), (source, target)


@pytest.mark.parametrize("target", [each for each in FLOATS if each.bits <= 16], ids=str)
def test_an_integer_format_can_be_cast_if_each_value_is_held(target):
    held = set(oracle.decode(target, range(1 << target.bits)).tolist())
    for source in (af.int4, af.uint4, af.int8, af.uint8):
        assert af.can_cast(source, target) == held.issuperset(range(source.min, source.max + 1))


def test_block_formats_are_cast_by_way_of_float32():
    targets = (af.mxfp4, af.float32, af.complex64, af.float16, af.mxfp8)
    assert [af.can_cast(af.zeros(2, af.mxfp4), each) for each in targets] == [True, True, True, False, False]


def test_kinds_agree_with_numpy():
    for kind in [*KINDS, ("bool", "real floating"), ()]:
        expected = [name for name in INFO.dtypes() if np.isdtype(np.dtype(name), kind)]
        assert [name for name in INFO.dtypes() if af.isdtype(name, kind)] == expected
        assert list(INFO.dtypes(kind=kind)) == expected
    assert af.isdtype(af.int4, (af.int8, af.int4)) and not af.isdtype(af.int4, af.int8)
    with pytest.raises(af.ArgumentError, match=r"^isdtype: .*'whole'"):
        af.isdtype(af.int4, ("integral", "whole"))


def test_what_a_device_has(device):
    assert len(INFO.dtypes(device=device)) == (13 if can_hold(device, af.float64) else 11)
    made = [af.asarray(each, device=device) for each in (1.0, 1j, 1)]
    assert list(INFO.default_dtypes(device=device).values()) == [x.dtype for x in (*made, made[0].argmax())]


def test_the_namespace():
    x = af.zeros((1,) * INFO.capabilities()["max dimensions"])
    assert x.device is INFO.default_device()
    assert array_namespace(x) is array_namespace(x, api_version="2023.12") is af
    with pytest.raises(af.ArgumentError, match=af.__array_api_version__):
        array_namespace(x, api_version="2020.01")


def test_bytes_are_a_buffer():
    assert af.asarray(b"ab").tolist() == [97, 98]


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda x: x.flatten(1), "nn.Flatten"),
        (lambda x: x.view(-1), "reshape"),
        (lambda x: af.zeros(2, 3), "one tuple"),
    ],
)
def test_a_spelling_of_pytorch_gets_the_way_out(call, text):
    with pytest.raises(af.Error, match=text):
        call(af.ones((2, 3)))


def test_one_number_rounds_as_a_python_number():
    assert (round(af.asarray(2.5)), round(af.asarray([0.125]), 2)) == (2, 0.12)
