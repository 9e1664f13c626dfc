"""The table in docs/ops.md is true: every op takes every format for which it has a meaning."""

import inspect
from pathlib import Path

import numpy as np
import pytest

import anyfloat as af
from tests.support.devices import widest
from tests.support.grid import FORMATS, sampled
from tests.support.values import values_of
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
def test_an_op_gives_what_it_does_on_the_same_values_held_wide(call, format, device):
    matrix = np.eye(3) if format.kind == "b" else np.array([[4, 1, 1], [1, 2, 1], [1, 1, 2]])
    x = af.asarray(matrix.astype(np.float32), format, device=device)
    if format.kind not in call.kinds:
        with pytest.raises(TypeError, match=r"real|imaginary") as caught:
            call.function(x)
        assert isinstance(caught.value, af.Error)
        return
    wide = {"b": af.bool, "i": af.int64, "u": af.uint64}.get(format.kind) or widest(device, format.kind)
    results = (call.function(each) for each in (x, x.astype(wide)))
    for got, expected in zip(
        *(each if isinstance(each, tuple | list) else [each] for each in results), strict=True
    ):
        if not isinstance(got, af.Tensor):
            assert got == expected
            continue
        assert got.device == device
        rounded = values_of(expected.astype(got.dtype))
        # One step of the result's format apart, or float32's rounding errors beside the largest result.
        step = 0 if got.dtype.kind in "biu" else af.finfo(got.dtype).eps
        np.testing.assert_allclose(
            values_of(got),
            rounded,
            rtol=step,
            atol=step and 2.0**-19 * np.max(np.abs(rounded[np.isfinite(rounded)]), initial=1),
        )
