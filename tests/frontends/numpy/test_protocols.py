"""How NumPy's calls reach anyfloat: arrays beside tensors, other types, and what is left to NumPy."""

import operator
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import anyfloat as af
from anyfloat.core import interception

IN_PLACE = "iadd isub imul itruediv ifloordiv imod ipow imatmul iand ior ixor ilshift irshift"


def test_the_gradient_flows_through_numpys_functions():
    slope = af.grad(lambda x: (x * np.sin(x)).sum())(af.ones(1))
    assert slope.item() == pytest.approx(np.sin(1) + np.cos(1))


def test_the_format_and_the_device_are_kept(device):
    x = af.asarray([[0.5, 1.5], [3, -2]], "bf16", device=device)
    results = (
        np.float64(2) * x,
        np.where(np.eye(2, dtype=bool), x, 0.1),
        np.append(x, [0.1]),
        np.take(x, np.array([1])),
        np.zeros_like(x, shape=3),
        np.ones(2, x.dtype, like=x),
        np.sum(x, dtype=af.bfloat16, where=[True, False]),
    )
    assert {(each.dtype, each.device) for each in results} == {(af.bfloat16, x.device)}
    assert (np.float64(1) < x).tolist() == [[False, True], [True, False]]


def test_a_number_is_not_rounded_to_a_narrow_format():
    x = af.asarray([0.5], "e2m1")
    assert np.multiply(x, np.float64(12)).tolist() == np.polyval([12, 0], x).tolist() == [6]
    assert (np.float64(0.1) == af.asarray([0.1])).item()


def test_a_composition_rounds_once():
    x = af.arange(256).astype(af.uint8).view(af.float8_e5m2)
    values = np.asarray(x).astype(float)
    for function in (np.cbrt, np.rad2deg, lambda x: np.ldexp(x, -9), lambda x: np.polyval([3, 0.25], x)):
        with np.errstate(all="ignore"):
            expected = function(values).astype(ml_dtypes.float8_e5m2)
        assert_array_equal(np.asarray(function(x)).astype(float), expected.astype(float))


def test_a_block_tensor_is_read():
    x = af.asarray([1.0, 4.0], "mxfp4")
    assert (np.sqrt(x).tolist(), np.dot(x, [0.25, 1]).tolist()) == ([1, 2], 4.25)


def test_they_can_be_fused():
    function = af.fuse(lambda x: np.where(x > 0, np.sqrt(x), np.float64(0.5) * np.minimum(x, -3)))
    assert function(af.asarray([4.0, -1.0])).tolist() == [2, -1.5]


@pytest.mark.parametrize("name", IN_PLACE.split())
def test_an_operator_in_place_writes_into_the_array(name):
    kind = int if name in ("iand", "ior", "ixor", "ilshift", "irshift") else float
    other = np.array([[1, 2], [3, 2]], kind)
    array = np.arange(1, 13, dtype=kind).reshape(3, 4)
    expected = array.copy()
    view = array[::-2, 1::2]
    assert getattr(operator, name)(view, af.asarray(other)) is view
    getattr(operator, name)(expected[::-2, 1::2], other)
    assert_allclose(array, expected, rtol=1e-15, strict=True)


@pytest.mark.parametrize("dtype", [np.float16, ">f4", ml_dtypes.float4_e2m1fn, np.longdouble])
def test_an_array_keeps_its_dtype_when_it_is_written(dtype):
    array = same = np.ones(2, dtype)
    array += af.asarray([0.5, 2.0], "e5m6")
    assert array is same and array.astype(float).tolist() == [1.5, 3]


def test_an_array_as_out():
    x = af.asarray([[1.0, 4.0]])
    array = np.zeros(2)
    assert np.sum(x, 0, out=array) is array and array.tolist() == [1, 4]
    assert np.sqrt(x[0], out=array, where=[False, True]) is array and array.tolist() == [1, 2]
    assert x.max(0, out=array) is array and array.tolist() == [1, 4]
    with pytest.raises(af.OperandError, match="cannot cast float32 to int64"):
        np.add(x, 1, out=np.zeros((1, 2), int))
    with pytest.raises(af.ShapeError, match="out has"):
        np.sum(x, 1, out=array)


def test_a_write_into_an_array_refuses_to_lose_a_gradient():
    x = af.ones(2, requires_grad=True)
    array = np.zeros(2)
    with pytest.raises(af.GradientError, match=r"array \+= x"):
        array += x
    assert not array.any()
    with af.no_grad():
        array += x
    assert array.tolist() == [1, 1]


def test_a_large_temporary_array_gives_a_tensor_too():
    """NumPy may turn an operator on a large temporary into one in place."""
    assert isinstance(np.ones(1 << 16) + af.ones((), "float64"), af.Tensor)


LACKING = {
    "numpy.i0": np.i0,
    "frexp": lambda x: np.frexp(x)[0],
    "hypot.reduce": np.hypot.reduce,
    "add.reduceat": lambda x: np.add.reduceat(x, [0, 1]),
    "numpy.unique with axis=": lambda x: np.unique(x, axis=0),
    "numpy.interp with period=": lambda x: np.interp(x, [0, 1], [0, 1], period=2),
    "numpy.pad with reflect_type=": lambda x: np.pad(x, 1, "reflect", reflect_type="odd"),
    "numpy.ravel with order='K'": lambda x: np.ravel(x.T, "K"),
    "sin with order=": lambda x: np.sin(x, order="F"),
    "numpy.sum with dtype=object": lambda x: np.sum(x, 0, object).astype(float),
    "numpy.clip with complex numbers": lambda x: np.clip(x * 1j, 0, 1),
    "numpy.broadcast_arrays with dtype=object": lambda x: np.broadcast_arrays(x, None)[0],
}


@pytest.mark.parametrize("name", LACKING)
def test_what_is_lacking_runs_in_numpy_unless_a_gradient_would_be_lost(name):
    array = np.array([[0.5, 3], [-1.5, 2]])
    x = af.asarray(array, requires_grad=True)
    with af.no_grad():
        result = LACKING[name](x)
    assert type(result) is np.ndarray
    assert_array_equal(result, LACKING[name](array), strict=True)
    with pytest.raises(af.GradientError, match=f"^{name}: "):
        LACKING[name](x)


@pytest.mark.parametrize("format", ["float32", "e3m4b2"])
def test_numpys_writes_reach_the_tensor(format):
    x = af.asarray([[1.0, 2.0], [3.0, 1.0]], format)
    assert np.multiply.at(x, ([0, 0], [0, 0]), 2) is None
    assert x.tolist() == [[4, 2], [3, 1]]
    np.fill_diagonal(x, 6, wrap=True)
    assert x.tolist() == [[6, 2], [3, 6]]
    row = x[0]
    assert np.subtract.reduce(x, out=row) is row and x.tolist() == [[3, -4], [3, 6]]
    assert np.nanmax(x, 1, row, initial=4) is row and x.tolist() == [[4, 6], [3, 6]]


def test_values_that_go_to_numpy_are_noted():
    x = af.ones(2)
    escapes = []
    with af.precision("fp16"), interception.watching(lambda x, taker: escapes.append(x)):
        assert np.sinc(np.gradient(np.cumsum(x))).dtype is af.float16
        assert not escapes
        np.i0(x)
    assert len(escapes) == 1 and escapes[0] is x


def test_numpy_cannot_read_another_device(gpu):
    with pytest.raises(af.OperandError, match="NumPy cannot read"):
        np.i0(af.ones(2, device=gpu))


class Wrapper:
    def __array_ufunc__(self, ufunc, method, *inputs, **keywords):
        return "its ufunc"

    def __array_function__(self, function, types, arguments, keywords):
        return "its function"


def test_other_types_get_their_turn():
    x = af.ones(2)
    assert (np.add(x, Wrapper()), np.concatenate([x, Wrapper()])) == ("its ufunc", "its function")
    masked = np.ma.masked_array([1.0, 2.0], [True, False])
    for function in (np.add, np.dot, operator.add):
        with pytest.raises(TypeError):
            function(x, masked)
    assert (masked + x).tolist() == [None, 3]


@pytest.mark.parametrize(
    "check",
    [
        np.testing.assert_equal,
        np.testing.assert_allclose,
        np.testing.assert_array_equal,
        np.testing.assert_array_almost_equal,
    ],
)
def test_numpys_assertions_pass_and_fail(check):
    x = af.asarray([1.0, 0.5], requires_grad=True)
    check(x, np.array([1, 0.5]))
    with pytest.raises(AssertionError):
        check(x, np.array([1, 0.6]))


def test_a_list_is_compared_without_being_rounded():
    x = af.asarray([0.1], "bf16")
    assert not (np.array_equal(x, [0.1]) or np.allclose(x, [0.1]) or np.equal(x, [0.1]))
    assert np.array_equal(x, x.tolist()) is True


def test_a_format_that_numpy_has_is_a_dtype():
    if np.lib.NumpyVersion(np.__version__) < "2.4.0":
        with pytest.raises(TypeError):
            np.dtype(af.float16)
        return
    x = af.ones(2, "fp16")
    assert np.zeros(2, x.dtype).dtype == np.float16
    assert np.finfo(x.dtype).eps == 2**-10 and np.issubdtype(x.dtype, np.floating)


def test_only_such_a_format_has_a_scalar_type():
    assert (af.float16.type, af.float16.char) == (np.float16, "e")
    assert not hasattr(af.bfloat16, "type")


def test_pythons_float_never_narrows_in_a_method():
    formats = [af.ones(1, each).astype(float).dtype for each in ("int64", "bf16", "float64")]
    assert formats == [af.float32, af.float32, af.float64]


def test_only_whole_bytes_are_an_item_size():
    assert af.ones(2, "e5m6").itemsize == 2
    assert not any(hasattr(af.ones(2, each), "itemsize") for each in ("int4", "mxfp8"))


def test_the_tables_are_imported_on_first_use():
    code = "import sys, anyfloat; assert 'anyfloat.frontends.numpy.protocols' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda x: np.max(x, where=x > 0), "needs initial"),
        (lambda x: np.gradient(x, [0, 1]), "as many coordinates"),
        (lambda x: np.select([x > 0], [x, x]), "a choice for each"),
        (lambda x: np.choose([0, 2], [x[0], x[1]]), "from 0 to 1"),
        (lambda x: np.put(x, 3, 0), "out of range"),
        (lambda x: np.block([[x], x]), "equally deep"),
        (lambda x: np.concatenate([x, x], dtype=int), "cannot cast"),
        (lambda x: np.geomspace(x, 0), "not zero"),
        (lambda x: np.ldexp(x, 0.5), "integers"),
    ],
)
def test_bad_input_gets_the_way_out(call, text):
    with pytest.raises(af.Error, match=text):
        call(af.ones(3))
