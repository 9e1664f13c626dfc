"""The table in docs/ops.md is true: every op takes every format for which it has a meaning."""

import inspect
from pathlib import Path

import numpy as np
import pytest

import anyfloat as af
from tests.support.grid import FORMATS, sampled
from tests.support.values import (
    arithmetic_type,
    assert_equal,
    assert_rounded,
    values_of,
    with_either_sign_near_zero,
    wrapped,
)
from tests.table import BY_NAME
from tests.table.others import OTHERS, WRITES
from tools.support_table import with_ops

#: Public functions that take no tensor to compute on, or that other tests put every format through.
NOT_OPS = """
arange empty eye full linspace ones zeros fft.fftfreq fft.rfftfreq from_dlpack load save broadcast_shapes
can_cast dtype finfo iinfo isdtype result_type __array_namespace_info__ devices synchronize get_num_threads
set_num_threads explain fuse grad value_and_grad no_grad sweep jit checkpoint make_graph from_torch
calibrate vmap jvp vjp jacobian hessian scan
"""

#: These quantize new values to a block format, which costs a rounding of a float16 scale or a step of q6_k.
QUANTIZED = {"ones_like": 2.0**-10, "full_like": 2.0**-10, "axpy": 2.0**-6}


def test_no_op_is_left_out():
    modules = {"": af, "linalg.": af.linalg, "fft.": af.fft}
    public = {
        prefix + name
        for prefix, module in modules.items()
        for name in module.__all__
        if inspect.isfunction(getattr(module, name))
    }
    assert public - {*BY_NAME, *map(str, OTHERS + WRITES), *NOT_OPS.split()} == set()


def test_the_manual_has_the_generated_table():
    text = Path(__file__).parents[2].joinpath("docs/ops.md").read_text("utf-8")
    assert with_ops(text) == text, "run python -m tools.support_table"


def takes(call, format):
    return call not in WRITES or not isinstance(format, af.BlockFormat)


@pytest.mark.parametrize(("call", "format"), sampled(OTHERS + WRITES, FORMATS, 1, where=takes))
def test_an_op_gives_what_numpy_does_rounded_once(call, format, device):
    matrix = np.eye(3) if format.kind == "b" else np.array([[4, 1, 1], [1, 2, 1], [1, 1, 2]])
    if format.is_float and af.finfo(format).max < 4:
        matrix = matrix / 4
    x = af.asarray(matrix.astype(np.float32), format, device=device)
    if format.kind not in call.kinds:
        with pytest.raises(TypeError, match=r"real|imaginary") as caught:
            call.function(x)
        assert isinstance(caught.value, af.Error)
        return
    results = _parts(call.function(x))
    values = values_of(x)
    is_logical = format.kind == "b" and getattr(results[0], "dtype", None) is af.bool
    if format.kind in "biu" and not is_logical:
        values = values.astype(np.int64)
    with np.errstate(all="ignore"):
        references = _parts(call.function(values))
    for got, expected in zip(results, references, strict=True):
        if not isinstance(got, af.Tensor):
            assert got == expected
            continue
        assert got.device == device
        expected = np.asarray(expected)
        if got.dtype.kind in "biu":
            assert_equal(got, wrapped(got.dtype, expected))
            continue
        expected = expected.astype(complex if got.dtype.kind == "c" else float)
        wide = arithmetic_type(format, got.dtype)
        error = 16 * np.finfo(wide).eps * np.max(np.abs(expected[np.isfinite(expected)]), initial=1)
        if got.dtype.is_block:
            error += QUANTIZED.get(call.name, 0) * np.abs(expected).max()
            np.testing.assert_allclose(values_of(got), expected, rtol=0, atol=error)
        else:
            assert_rounded(got, with_either_sign_near_zero(got, expected, error), error, wide)


def _parts(result):
    return result if isinstance(result, tuple | list) else [result]
