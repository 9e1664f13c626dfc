"""Every op of the table under `vmap`, against a loop."""

import numpy as np
import pytest

import anyfloat as af
from tests.support.grid import FORMATS, sampled
from tests.support.mapping import assert_maps
from tests.support.values import ordinary
from tests.table import ELEMENTWISE, REDUCTIONS
from tests.table.checks import ordinary_operands
from tests.table.others import OTHERS, WRITES

#: One format for each way of storing elements.
STORAGES = [af.float32, af.float6_e2m3fn, af.int4, af.complex32, af.mxfp4, af.nvfp4, af.q4_k]
#: The shapes of their results depend on values, or the results are Python's.
READING = """
allclose argwhere array_equal bincount flatnonzero histogram nonzero unique unique_all unique_counts
unique_inverse unique_values x[mask]
"""


def takes(row, format):
    return format.kind in row.kinds and not (row in WRITES and format.is_block)


@pytest.mark.parametrize(("row", "format"), sampled(ELEMENTWISE, FORMATS, 1, where=takes))
def test_elementwise_ops(row, format, device):
    operands = ordinary_operands(row, [format] * len(row.domains), device, (3, 3, 5))
    assert_maps(row.function, *operands, in_axes=(1, None, 0)[: len(operands)])


@pytest.mark.parametrize(("row", "format"), sampled(REDUCTIONS, STORAGES, 2, where=takes))
def test_reductions(row, format, device):
    x = af.asarray(ordinary(format, np.random.default_rng(0), (3, 5, 7)), format, device=device)
    assert_maps(lambda x: (row.function(x), row.function(x, axis=0)), x, tolerance=1e-6 * row.adds)


def matrices(format, device):
    """Symmetric and positive definite, and exact in 4 bits."""
    values = [[[4, 1, 1], [1, 2, 1], [1, 1, 2]], [[2, 0, 1], [0, 3, 1], [1, 1, 4]]]
    return af.asarray(np.float32(values), format, device=device)


@pytest.mark.parametrize(("call", "format"), sampled(OTHERS + WRITES, STORAGES, 1, where=takes))
def test_other_ops(call, format, device):
    x = matrices(format, device)
    if call.name in READING.split():
        with pytest.raises(af.MappingError, match="on the host"):
            af.vmap(call.function)(x)
    else:
        assert_maps(call.function, x, tolerance=1e-6)
