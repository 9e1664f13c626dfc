"""array-api-extra on tensors."""

import pytest

import anyfloat as af
from tests.ecosystem.support import FLOATS, assert_agrees

extra = pytest.importorskip("array_api_extra")

CALLS = {
    "at a slice": lambda a: (extra.at(a.x)[1:3].add(2, copy=True), extra.at(a.x)[0].min(0, copy=True), a.x),
    "at a mask": lambda a: (extra.at(a.x, a.chances > 0.5).multiply(2), a.x),
    "at indices": lambda a: extra.at(a.line, a.labels[:3]).set(a.weights[:3]),
    "apply_where": lambda a: extra.apply_where(a.x > 0, (a.x,), a.xp.sqrt, fill_value=0),
    "shapes": lambda a: (extra.atleast_nd(a.line, ndim=3), extra.create_diagonal(a.line, offset=1)),
    "cov": lambda a: extra.cov(a.x.T),
    "isclose": lambda a: extra.isclose(a.x, a.y, atol=0.5),
    "kron": lambda a: extra.kron(a.x, a.y),
    "nan_to_num": lambda a: extra.nan_to_num(a.holes),
    "one_hot": lambda a: extra.one_hot(a.labels, 3, dtype=a.x.dtype),
    "pad": lambda a: extra.pad(a.x, 2, constant_values=1),
    "partition": lambda a: (extra.partition(a.line, 3)[3], extra.argpartition(a.line, 3)[3]),
    "sets": lambda a: (
        extra.nunique(a.labels),
        extra.isin(a.labels, a.labels[:2]),
        extra.setdiff1d(a.line, a.line[:4]),
        extra.union1d(a.line, a.weights),
    ),
    "sinc": lambda a: extra.sinc(a.x),
}


@pytest.mark.parametrize("format", FLOATS)
@pytest.mark.parametrize("name", CALLS)
def test_it_agrees_with_numpy(name, format):
    assert_agrees(CALLS[name], format)


@pytest.mark.parametrize("name", ["at a mask", "at indices", "kron", "pad"])
def test_e4m3(name):
    assert_agrees(CALLS[name], "e4m3", tolerance=af.finfo("e4m3").eps / 2)
