"""To and from NumPy, ml_dtypes, Python numbers, text and pickles."""

import copy
import gc
import operator
import pickle
import weakref

import ml_dtypes
import numpy as np
import pytest

import anyfloat as af
from tests.support.processes import run_python
from tests.support.tensors import BLOCKS, COMPLEX, PACKED, assert_values, sample

ML_TYPES = [
    each for each in vars(ml_dtypes).values() if isinstance(each, type) and issubclass(each, np.generic)
]


@pytest.mark.parametrize("scalar", ML_TYPES, ids=lambda each: each.__name__)
def test_every_ml_dtypes_type_goes_both_ways(scalar):
    format, size = af.dtype(scalar), np.dtype(scalar).itemsize
    codes = np.random.default_rng(0).permutation(1 << min(format.bits, 16))
    array = (codes * (1 if size <= 2 else 40503)).astype(f"u{size}").view(scalar)[::-1]
    x = af.asarray(array)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(x.tolist(), array.astype(complex if format.kind == "c" else float))
    assert (x.numpy().dtype, x.numpy().tobytes()) == (array.dtype, array.tobytes())
    assert np.shares_memory(np.asarray(x), array) == (format.bits >= 8)
    assert (af.zeros(1) + scalar(1)).item() == scalar(1).item()


@pytest.mark.parametrize(
    "name", ["bool", "int8", "uint16", "int32", "uint64", "float16", "float64", "complex128"]
)
def test_numpy_memory_is_shared_with_any_strides(name):
    array = np.arange(60).reshape(3, 4, 5).astype(name)
    for view in (
        array,
        array[::-1, 1:, ::-2].T,
        array[1, 2, 3, ...],
        array[:0],
        np.broadcast_to(array, (2, 3, 4, 5)),
    ):
        back = af.asarray(view).numpy()
        assert (back.dtype, back.flags.writeable) == (view.dtype, view.flags.writeable)
        assert np.shares_memory(back, array) == bool(view.size)
        np.testing.assert_array_equal(back, view)
    assert af.asarray(array[::-1, 1:, ::-2]).copy().tolist() == array[::-1, 1:, ::-2].tolist()


def test_odd_arrays():
    values = np.arange(100, dtype=np.float32)
    records = np.zeros(100, [("flag", "u1"), ("value", "f4")])
    records["value"] = values
    unaligned = np.frombuffer(b"\0" + values.tobytes(), np.float32, offset=1)
    for array in (values.astype(">f4"), records["value"], unaligned):
        assert_values(af.asarray(array) + 1, values + 1)
    assert_values(af.asarray((values * 1j).astype(">c8")), values * 1j)
    with pytest.raises(af.ArgumentError, match="without a copy"):
        af.asarray(values.astype(">f4"), copy=False)


def test_each_side_keeps_the_others_memory_alive():
    exported = af.full(1000, 7.0)[10:].numpy()
    array = np.full(1000, 5.0)
    imported, watcher = af.asarray(array)[10:], weakref.ref(array)
    del array
    gc.collect()
    others = [af.zeros(1000) for _ in range(10)]
    assert (exported == 7).all() and not any(np.shares_memory(exported, each.numpy()) for each in others)
    assert watcher() is not None and imported.tolist() == [5] * 990
    del imported
    assert watcher() is None


def test_formats_without_a_dtype_give_the_smallest_exact_one():
    names = {
        "e5m6": "float16",
        "tf32": "float32",
        "e9m4": "float64",
        "complex[e2m1]": "complex64",
        "int3": "int8",
    }
    for name, expected in {**names, "mxfp4": "float32"}.items():
        array = np.asarray(af.ones(2, name))
        assert (array.dtype, array.tolist()) == (expected, [1, 1])
        with pytest.raises(ValueError, match="without a copy"):
            np.asarray(af.ones(2, name), copy=False)


def test_arrays_and_scalars_mix_with_tensors_on_either_side():
    array, x = np.array([1, 2], np.float32), af.asarray([4.0, 2.0])
    for function in (operator.add, operator.sub, operator.truediv, operator.lt, operator.eq):
        for other in (array, np.float32(2), np.int64(2), np.float64(2), ml_dtypes.bfloat16(2), np.True_):
            plain = np.asarray(other, np.float32)
            assert_values(function(other, x), function(plain, x.numpy()))
            assert_values(function(x, other), function(x.numpy(), plain))
    assert operator.eq(x, None) is False
    with pytest.raises(af.OperandError, match="asarray"):
        x * [1, 2]


def test_numpy_functions_take_tensors():
    array = np.array([[1, 5], [3, 2]], np.float32)
    for function in (
        np.sum,
        np.mean,
        np.max,
        np.min,
        np.argmax,
        np.any,
        np.all,
        np.sqrt,
        np.transpose,
        np.std,
    ):
        np.testing.assert_array_equal(function(af.asarray(array)), function(array))
    np.testing.assert_array_max_ulp(
        np.exp(af.asarray(array)).numpy(), np.exp(array, dtype=float).astype("f4"), 2
    )
    assert np.var(af.asarray([0, 2**24 + 1]), ddof=1, dtype=np.float64).item() == (2**24 + 1) ** 2 / 2
    np.testing.assert_array_equal(np.reshape(af.asarray(array), -1), array.ravel())
    x = af.asarray(array)
    assert not np.shares_memory(np.array(x), array)
    assert np.asarray(x, np.int8).tolist() == array.tolist()


def test_python_numbers():
    for name, kind in {
        "bool": bool,
        "uint4": int,
        "e2m1": float,
        "mxfp4": float,
        "complex32": complex,
    }.items():
        value = af.ones((1, 1), name).item()
        assert (type(value), value) == (kind, 1)
    x = af.asarray(2.75, "bf16")
    assert (float(x), int(x), complex(x), bool(x), f"{x:.1f}") == (2.75, 2, 2.75, True, "2.8")
    assert "abc"[af.asarray(1, "int4")] == "b"
    for call in (lambda: bool(af.ones(2)), af.ones(0).item, lambda: float(af.asarray(1j)), lambda: range(x)):
        with pytest.raises(af.Error):
            call()


def test_text():
    assert repr(af.asarray(True)) == "Tensor(True, dtype=bool)"
    assert str(af.asarray([1.5, -6], "e2m1")) == "Tensor([ 1.5, -6. ], dtype=float4_e2m1fn)"
    assert repr(af.ones(1, requires_grad=True)) == "Tensor([1.], dtype=float32, requires_grad=True)"
    assert repr(af.zeros((0, 3), "mxfp4")) == "Tensor([], shape=(0, 3), dtype=mxfp4)"
    array = np.arange(6000).reshape(2, 60, 50)
    assert np.array2string(array, separator=", ", prefix="Tensor(") in repr(af.asarray(array))
    assert "..." in repr(af.broadcast_to(af.ones((), "e2m1"), (1 << 30, 1 << 30)))


@pytest.mark.parametrize("format", [af.bool, af.bfloat16, *PACKED[1:4], COMPLEX[2], *BLOCKS[2:]], ids=str)
def test_pickles_and_copies_keep_the_format_and_the_values(format):
    x, values = sample(af.int4 if format is af.bool else format, (5, 43), np.random.default_rng(0))
    x, values = (x != 0, values != 0) if format is af.bool else (x, values)
    for index in (np.s_[...], np.s_[1:, 3:], np.s_[:0]):
        for duplicate in (lambda a: pickle.loads(pickle.dumps(a)), copy.copy, copy.deepcopy):
            other = duplicate(x[index])
            assert other.dtype is format
            assert_values(other, values[index])
    pickle.loads(pickle.dumps(x)).fill(0)
    copy.deepcopy(x).fill(0)
    assert_values(x, values)
    assert len(pickle.dumps(x)) < x.nbytes + 700


def test_a_pickle_loads_in_another_process():
    data = pickle.dumps([af.asarray([1.5, -6], "mxfp4"), af.ones(1, requires_grad=True) * 2])
    printed = run_python(f"import pickle; print(*pickle.loads({data!r}))")
    assert printed == "Tensor([ 1.5, -6. ], dtype=mxfp4) Tensor([2.], dtype=float32, requires_grad=True)"


def test_numpy_takes_its_own_formats_as_dtypes():
    if np.lib.NumpyVersion(np.__version__) >= "2.4.0":
        assert np.zeros(1, af.float16).dtype == np.float16 and np.issubdtype(af.uint8, np.integer)
    assert af.complex64.__numpy_dtype__ == np.complex64
    for format in (af.bfloat16, af.int4, af.mxfp4):
        with pytest.raises(TypeError):
            np.dtype(format)


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_a_container_keeps_its_ties_and_its_bits(protocol):
    codes = np.arange(256, dtype=np.uint8).reshape(8, 32)
    x = af.asarray(codes).view("e5m2").T  # every NaN and both zeros
    for duplicate in (lambda a: pickle.loads(pickle.dumps(a, protocol)), copy.deepcopy):
        first, second, single = duplicate([x, x, x[1, 2]])
        assert first is second and first is not x
        assert (first.view("uint8").tolist(), single.view("uint8").tolist()) == (codes.T.tolist(), 65)
