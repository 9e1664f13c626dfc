"""Any byte but 0 is True in every op, as it may arrive from a view, NumPy, DLPack or a file."""

import numpy as np
import pytest

import anyfloat as af
from tests.support.values import values_of


def as_bools(codes, device):
    return af.asarray(np.asarray(codes, np.uint8), device=device).view(af.bool)


def assigned(x, mask, value):
    x[mask] = value
    return x


def test_a_stable_sort_keeps_the_order_of_true_elements(device):
    x = as_bools([255, 0, 2, 1], device)
    assert af.argsort(x).tolist() == [1, 0, 2, 3]
    assert af.argsort(x, descending=True).tolist() == [0, 2, 3, 1]
    assert af.top_k(as_bools([1, 0, 2, 255], device), 2).indices.tolist() == [0, 2]
    assert af.unique_all(x).indices.tolist() == [1, 0]


#: Each is a function of the namespace and two matrices, which means the same in NumPy.
CALLS = {
    "sort": lambda xp, x, y: xp.sort(x, axis=0),
    "argsort": lambda xp, x, y: xp.argsort(x, axis=-1, stable=True),
    "long argsort": lambda xp, x, y: xp.argsort(x.reshape(-1), stable=True),
    "unique": lambda xp, x, y: xp.concat([each.astype("int64") for each in xp.unique(x, True, False, True)]),
    "searchsorted": lambda xp, x, y: xp.searchsorted(xp.sort(x[0]), y, side="right"),
    "isin": lambda xp, x, y: xp.isin(x, y[y]),
    "comparisons": lambda xp, x, y: xp.stack([x == y, x != y, x < y, x >= y, x == 1]),
    "bitwise": lambda xp, x, y: xp.stack([x & y, x | y, x ^ y, ~x, xp.logical_xor(x, y)]),
    "arithmetic": lambda xp, x, y: xp.stack([x + y, x * y, xp.maximum(x, y), xp.minimum(x, y)]),
    "casts": lambda xp, x, y: x.astype("uint8") + x.T.astype("float16").T + x.astype("int64"),
    "totals": lambda xp, x, y: xp.stack([x.sum(0), x.prod(0), xp.count_nonzero(x, axis=0), x.argmax(0)]),
    "truth": lambda xp, x, y: xp.stack([x[:2].all(0), x[:2].any(0), x[:2].min(0), x[:2].max(0)]),
    "scan": lambda xp, x, y: xp.cumsum(x, 1),
    "median": lambda xp, x, y: xp.median(x[:3], axis=0),
    "mask": lambda xp, x, y: x[y].astype("int8"),
    "masked write": lambda xp, x, y: assigned(x.astype("int32"), y, 7),
    "where": lambda xp, x, y: xp.where(x, y, 5),
    "nonzero": lambda xp, x, y: xp.stack(xp.nonzero(x)),
    "bincount": lambda xp, x, y: xp.bincount(x[0]),
    "matmul": lambda xp, x, y: x[:, :3] @ y[:3],
    "counting product": lambda xp, x, y: x @ y.T.astype("int32"),
    "float product": lambda xp, x, y: x[0].astype("float32") @ y.T,
    "einsum": lambda xp, x, y: xp.einsum("ij,ij->j", x[:2], y[:2]),
    "diff": lambda xp, x, y: xp.diff(x),
}


@pytest.mark.parametrize("name", CALLS)
def test_every_op_takes_them_as_true(name, device):
    codes = np.random.default_rng(0).choice([0, 0, 0, 1, 2, 127, 128, 254, 255], (2, 40, 70))
    result = CALLS[name](af, *(as_bools(each, device) for each in codes))
    np.testing.assert_array_equal(values_of(result), CALLS[name](np, *(codes != 0)))


def test_they_are_true_from_every_source(tmp_path):
    array = np.array([255, 0, 2, 1], np.uint8).view(bool)
    np.save(tmp_path / "mask.npy", array)
    af.save(tmp_path / "mask.safetensors", {"mask": af.asarray(array)})
    files = [af.load(tmp_path / "mask.npy"), af.load(tmp_path / "mask.safetensors")["mask"]]
    for x in (af.asarray(array), af.from_dlpack(array), *files):
        assert af.argsort(x).tolist() == [1, 0, 2, 3]
        assert x.tolist() == [True, False, True, True]
        assert (x.sum().item(), int(x[0]), float(x[2])) == (3, 1, 1.0)
