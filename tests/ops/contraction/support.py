"""Random contractions, and the bound that their results must keep to."""

import numpy as np

import anyfloat as af
from anyfloat.kernels.contraction.methods import methods_for
from anyfloat.ops.contraction import notation, outlines
from anyfloat.ops.contraction.calls import Call
from anyfloat.ops.contraction.options import Epilogue, Options
from anyfloat.ops.precision.options import Precision
from tests.support.values import arithmetic_type, assert_rounded, numpy_einsum, ordinary, values_of


def operand(generator, shape, format, device, *, strided=True):
    """A view with its axes in any order, some of them stepped, reversed or cut."""
    format, rank = af.dtype(format), len(shape)
    order = generator.permutation(rank) if strided else np.arange(rank)
    steps = generator.choice([1, 1, 1, 1, 1, 2, -1] if strided else [1], rank)
    skipped = generator.choice([0, 0, 0, 3] if strided else [0], rank)
    stored = [shape[axis] * abs(step) + skip for axis, step, skip in zip(order, steps, skipped, strict=True)]
    tile = len(format.tile) if isinstance(format, af.BlockFormat) else 0
    values = np.asarray(ordinary(format, generator, [1] * (tile - rank) + stored))
    x = af.asarray(values, format, device=device)[(0,) * (tile - rank)]
    x = x[tuple(slice(skip, None) for skip in skipped)][tuple(slice(None, None, step) for step in steps)]
    return x.transpose(tuple(np.argsort(order))) if rank else x


def operands_for(generator, spec, sizes, formats, device, **options):
    terms = spec.partition("->")[0].split(",")
    return [
        operand(generator, [sizes[label] for label in term], format, device, **options)
        for term, format in zip(terms, formats, strict=True)
    ]


def wide(x):
    values = values_of(x)
    return values.astype(np.clongdouble if x.dtype.kind == "c" else np.longdouble)


def assert_contracted(result, spec, operands, alpha=1, added=0, total=None):
    """Within (K + 4) eps einsum(|A|, |B|) of the exact result, before it is rounded to its format."""
    values = [wide(each) for each in operands]
    exact, size = (
        numpy_einsum(spec, *each, optimize=len(values) > 2) for each in (values, map(np.abs, values))
    )
    terms = numpy_einsum(spec, *map(np.ones_like, map(np.abs, values)), optimize=len(values) > 2)
    total = total or arithmetic_type(result.dtype, *(each.dtype for each in operands))
    error = (terms + 4) * np.finfo(total).eps * (abs(alpha) * size + np.abs(added))
    assert_rounded(result, alpha * exact + added, error, arithmetic_type(result.dtype))


def by_every_method(spec, operands, *, dtype=None, alpha=1, beta=0, addend=None, out=None, unary=None):
    """The result of each method that the device has for a contraction of two operands, by its name."""
    options = Options(Precision.of("einsum", dtype, None, None), functions=unary)
    call = Call(
        "einsum",
        notation.read("einsum", [spec])[0],
        operands,
        options,
        Epilogue.of("einsum", alpha, beta, addend, out),
    )
    problem = outlines.outline(
        call.steps[0], outlines.kinds_of(call.operands_of(0, {})), getattr(out, "_spec", None)
    ).problem
    for method in methods_for(call.device._driver.target, problem):
        yield method.name, call.run([method.name])
