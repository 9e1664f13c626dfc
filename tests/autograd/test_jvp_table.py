"""`jvp` of every op of the table, against finite differences of the op in float64."""

import numpy as np
import pytest

import anyfloat as af
from anyfloat.transforms.pytree import leaves
from tests.support.grid import sampled
from tests.table import ELEMENTWISE, REDUCTIONS
from tests.table.checks import ordinary_operands
from tests.table.others import OTHERS, WRITES

STEP = 2.0**-17
KINDS = [af.float64, af.complex128]
#: These round to a narrower format, or choose the edges of bins, and differences would see only the steps.
STEPPED = ("astype", "quantize", "histogram")


def assert_slopes(function, operands, directions):
    def floats(*given):
        return [x for x in leaves(function(*given)) if isinstance(x, af.Tensor) and x.dtype.kind in "fc"]

    def at(step):
        return [x.numpy() for x in floats(*(x + step * v for x, v in zip(operands, directions, strict=True)))]

    values, slopes = af.jvp(floats, operands, directions)
    for value, slope, here, ahead, behind in zip(values, slopes, at(0), at(STEP), at(-STEP), strict=True):
        assert (slope.dtype, slope.requires_grad) == (value.dtype, False)
        np.testing.assert_array_equal(value.numpy(), here)
        np.testing.assert_allclose(slope.numpy(), (ahead - behind) / (2 * STEP), rtol=1e-6, atol=1e-7)


def noise(shape, format, seed=0):
    real, imag = np.random.default_rng(seed).normal(size=(2, *shape))
    return real + 1j * imag if format.kind == "c" else real


def takes(row, format):
    return format.kind in row.kinds and getattr(row, "is_differentiable", True) and row.name not in STEPPED


@pytest.mark.parametrize(("row", "format"), sampled(ELEMENTWISE, KINDS, 1, where=takes))
def test_elementwise_ops(row, format):
    operands = ordinary_operands(row, [format] * len(row.domains), "cpu", (6,))
    conditions = [x.real > 0 for x in operands[: row.conditions]]
    operands = operands[row.conditions :]
    directions = [af.asarray(noise((6,), format, seed)) for seed in range(len(operands))]
    assert_slopes(lambda *given: row.function(*conditions, *given), operands, directions)


@pytest.mark.parametrize(("row", "format"), sampled(REDUCTIONS, KINDS, 1, where=takes))
def test_reductions(row, format):
    x, direction = (af.asarray(noise((3, 4), format, seed)) for seed in (0, 1))
    assert_slopes(lambda x: row.function(x, axis=0), [x], [direction])


@pytest.mark.parametrize(("call", "format"), sampled(OTHERS + WRITES, KINDS, 1, where=takes))
def test_other_ops(call, format):
    x, direction = (noise((3, 3), format, seed) for seed in (0, 1))
    x = x / 8 + np.diag([4, 2.2, 3])
    if "eigh" in call.name or call.name in ("linalg.cholesky", "linalg.eigvalsh"):
        x, direction = (each + each.conj().T for each in (x, direction))
    function = call.function
    if call.name in ("linalg.svd", "linalg.eig", "linalg.eigh") and format.kind == "c":

        def function(x):  # a complex vector's phase is arbitrary
            return [abs(each) for each in call.function(x)]

    assert_slopes(function, [af.asarray(x)], [af.asarray(direction)])
