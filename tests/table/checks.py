"""Sample operands for a row, and the comparison of an op's result with the row's reference."""

from fractions import Fraction

import numpy as np

import anyfloat as af
from tests.support import exact, oracle
from tests.support.devices import assert_loosely_computed, capabilities
from tests.support.values import (
    anywhere,
    arithmetic_type,
    assert_equal,
    assert_rounded,
    edges,
    error_of,
    ordinary,
    values_of,
)

#: Ways to view a tensor of shape (6, 70), and an array alike.
LAYOUTS = {
    "whole": lambda x: x,
    "transposed": lambda x: x.T,
    "stepped": lambda x: x[::2, 1::3],
    "reversed": lambda x: x[::-1, ::-1],
    "ragged": lambda x: x[1:, 3:40],
    "column": lambda x: x[:, 33],
    "element": lambda x: x[3, 5, ...],
    "repeated": lambda x: (af if isinstance(x, af.Tensor) else np).broadcast_to(x[:, 2:3], (6, 19)),
    "empty": lambda x: x[:, 4:4],
}


def ordinary_operands(row, formats, device, shape):
    generator = np.random.default_rng(1)
    return [
        af.asarray(ordinary(format, generator, shape, *domain), format, device=device)
        for format, domain in zip(formats, row.domains, strict=True)
    ]


def hard_operands(row, formats, device):
    """Ordinary numbers; and in real formats every pairing of their edges, and numbers from anywhere."""
    generator, count = np.random.default_rng(2), 131
    columns = [
        [ordinary(each, generator, count, *ends)] for each, ends in zip(formats, row.domains, strict=True)
    ]
    if not any(each.kind == "c" or isinstance(each, af.BlockFormat) for each in formats):
        for column, format, grid in zip(columns, formats, np.meshgrid(*map(edges, formats)), strict=True):
            column += [grid.ravel(), anywhere(format, generator, 2 * count)]
    return [
        af.asarray(np.concatenate(column), format, device=device)
        for column, format in zip(columns, formats, strict=True)
    ]


def check_elementwise(row, result, operands):
    formats = [x.dtype for x in operands]
    if result is operands[0]:  # a real tensor is its own real part, in blocks too
        result = result.astype(af.result_type(result))
    assert result.dtype is row.result_format(*formats)
    inputs = np.broadcast_arrays(*map(values_of, operands))
    promoted = formats[row.conditions :]
    if result.dtype.kind in "biu" and all(each.kind in "biu" for each in promoted):
        numbers = zip(*(each.ravel().tolist() for each in inputs), strict=True)
        expected = [exact.wrapped(result.dtype, row.integer(*each)) for each in numbers]
        assert_equal(result, np.array(expected, object).reshape(inputs[0].shape))
        return
    wide = arithmetic_type(*promoted, result.dtype)
    with np.errstate(all="ignore"):
        if result.dtype.kind == "b":
            assert_equal(result, row.reference(*(_compared(x, wide) for x in inputs)))
        elif (
            row.is_arithmetic
            and not row.least_size
            and all(each.kind != "c" for each in formats)
            and not capabilities(result.device).exact_arithmetic
        ):
            precise = np.longdouble if row.ulps else wide
            assert_loosely_computed(
                result, row.reference, [x.astype(wide).astype(precise) for x in inputs], wide
            )
        elif row.fraction and set(formats) == {result.dtype} and result.dtype.kind == "f":
            assert_equal(result, _correctly_rounded(row, result.dtype, inputs))
        else:
            _check_inexact(row, result, inputs, wide)


def _compared(x, wide):
    """Integers keep their value in a comparison."""
    return x if x.dtype.kind in "biu" else x.astype(np.result_type(wide, 1j) if x.dtype.kind == "c" else wide)


def _correctly_rounded(row, format, inputs):
    """float64 decides only zeros, infinities and NaN."""
    rough = np.asarray(row.reference(*inputs))
    numbers = [
        row.fraction(*map(Fraction, each)) if np.isfinite([near, *each]).all() and near else near
        for near, *each in zip(*(x.ravel().tolist() for x in (rough, *inputs)), strict=True)
    ]
    return exact.rounded(format, numbers).reshape(rough.shape)


_WITHOUT_POLES = ("exp", "exp2", "exp10", "expm1", "sinh", "cosh", "pow", "sigmoid")


def _within_range(format, true, inputs):
    """A posit neither overflows nor underflows, even where a long double does."""
    is_ordinary = np.all([np.isfinite(x) & (x != 0) for x in inputs], 0)
    return np.where(is_ordinary, np.copysign(np.clip(np.abs(true), 1 / format.max, format.max), true), true)


def _check_inexact(row, result, inputs, wide):
    conditions, inputs = inputs[: row.conditions], inputs[row.conditions :]
    is_complex = any(x.dtype.kind == "c" for x in inputs)
    ulps, unit = (row.complex_ulps, 1j) if is_complex else (row.ulps, 1.0)
    entered = [x.astype(np.result_type(wide, unit)) for x in inputs]
    computed = [x.astype(np.result_type(np.longdouble, unit)) for x in entered] if ulps else entered
    true = np.asarray(row.reference(*conditions, *computed))
    if is_complex:  # at a pole, which NumPy and C treat differently, there is no norm to measure by
        result = af.where(af.asarray(np.isfinite(true), device=result.device), result, 0)
        true = np.where(np.isfinite(true), true, 0)
    if isinstance(result.dtype, af.PositFormat) and row.name in _WITHOUT_POLES:
        true = _within_range(result.dtype, true, entered)
    size = np.maximum(np.abs(true), row.least_size) if row.least_size else true
    assert_rounded(result, true, error_of(ulps, size, wide), wide, inputs)
    if row.signs_zeros and not is_complex:
        zeros = true == 0
        oracle.assert_same(values_of(result)[zeros], oracle.rounded(result.dtype, true[zeros]))


def check_reduction(row, result, x, **options):
    assert result.dtype is row.result_format(x.dtype)
    values, wide = values_of(x), arithmetic_type(x.dtype)
    with np.errstate(all="ignore"):
        if isinstance(x.dtype, af.BlockFormat):
            values = values.astype(wide)
        if row.adds and result.dtype.kind in "fc":
            values = values.astype(np.result_type(values, np.longdouble))
            sizes = np.abs(np.where(np.isfinite(values), values, 0))
            count = values.size // max(result.size, 1)
            error = (count + 1) * np.finfo(wide).eps / 2 * row.reference(sizes, **options)
            assert_rounded(result, row.reference(values, **options), error, wide)
        else:
            np.testing.assert_array_equal(values_of(result), row.reference(values, **options), verbose=True)
            assert result.shape == np.shape(row.reference(values, **options))
