"""Every form of the matrix product, against NumPy in float64 on the operands' exact values."""

import tracemalloc

import numpy as np
import pytest

import anyfloat as af
from tests.ops.contraction.support import assert_contracted, by_every_method, operands_for
from tests.support import oracle

#: (rows, depth, columns), with the kernel that each is meant to reach on a CPU when it is row-major.
SHAPES = {
    "small": [(1, 1, 1), (3, 5, 7), (17, 31, 33), (130, 3, 200)],
    "gemv": [(1, 300, 1), (1, 1031, 203), (3, 9001, 70), (4, 40, 4500), (260, 77, 2), (9, 3000, 10)],
    "blocked": [(170, 45, 301), (101, 1100, 131), (7, 300, 300), (400, 270, 9)],
}
EVERY_SHAPE = [shape for shapes in SHAPES.values() for shape in shapes]
TILED = af.BlockFormat("e4m3", (16, 24), af.float32)


def exact(x):
    return np.array(x.astype(af.complex128 if x.dtype.kind == "c" else af.float64, device="cpu").numpy())


def operand(generator, shape, format, device, *, transposed=False):
    format, stored = af.dtype(format), shape[:-2] + shape[-2:][::-1] if transposed else shape
    values = generator.normal(size=stored) * (3 if format.kind in "iu" else 1)
    values = values + 1j * generator.normal(size=stored) if format.kind == "c" else values
    x = af.asarray(values, format, device=device)
    return x.mT if transposed else x


def check(left, right, **options):
    """The error of a wide sum in blocks, and then of one rounding to the result's format."""
    result, a, b = af.matmul(left, right, **options), exact(left), exact(right)
    expected = a @ b
    assert result.shape == expected.shape
    if result.dtype.kind in "iu":
        assert np.array_equal(exact(result), expected)
        return
    info = af.finfo(result.dtype)
    is_double = (
        max(af.finfo(each.dtype).nmant for each in (left, right, result) if each.dtype.kind in "fc") > 23
    )
    bound = 12 * (2.0**-53 if is_double else 2.0**-24) * (np.abs(a) @ np.abs(b))
    bound = bound + np.abs(expected) * info.eps * 0.71 + info.smallest_subnormal
    limited = np.clip(expected, info.min, info.max) if result.dtype.kind == "f" else expected
    assert np.all(np.abs(exact(result) - limited) <= bound)


@pytest.mark.parametrize("form", SHAPES)
def test_shapes_reach_each_form(form):
    for rows, depth, columns in SHAPES[form]:
        names = {
            kernel.name for kernel in af.explain(af.matmul, af.ones((rows, depth)), af.ones((depth, columns)))
        }
        wanted = {"gemv_dots", "gemv_axpy"} if form == "gemv" else {f"gemm_{form}"}
        assert names & wanted, (rows, depth, columns, names)


@pytest.mark.parametrize("format", ["float32", "complex64", "mxfp4"])
@pytest.mark.parametrize("transposed", [(False, False), (False, True), (True, False), (True, True)])
def test_shapes_and_transposes(format, transposed, device):
    generator = np.random.default_rng(0)
    for rows, depth, columns in EVERY_SHAPE:
        left = operand(generator, (rows, depth), format, device, transposed=transposed[0])
        check(left, operand(generator, (depth, columns), format, device, transposed=transposed[1]))


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        ("float64", "float64", None),
        ("complex128", "complex128", None),
        ("float32", "complex64", None),
        ("complex32", "bfloat16", None),
        ("float16", "float16", None),
        ("bfloat16", "nvfp4", None),
        ("e4m3", "e5m2", None),
        ("e2m3", "e2m1", "e3m2"),
        ("e5m6", TILED, "float64"),
        ("mxint8", "mxfp6", "e2m1"),
        ("int8", "int4", "int32"),
        ("int64", "int16", None),
        ("int8", "float16", None),
    ],
)
def test_formats(left, right, result, device):
    generator = np.random.default_rng(1)
    for number, (rows, depth, columns) in enumerate([(5, 7, 19), (1, 500, 90), (2, 300, 170), (50, 600, 75)]):
        weights = operand(generator, (depth, columns), right, device, transposed=bool(number % 2))
        check(operand(generator, (rows, depth), left, device), weights, dtype=result)


@pytest.mark.parametrize("format", ["float32", "e2m3", "mxfp4"])
def test_sliced_and_reversed_views(format, device):
    generator = np.random.default_rng(2)
    left, right = (operand(generator, (300, 300), format, device) for _ in range(2))
    check(left[3:90, 5:206], right[7:208, 1:100], dtype=af.float32)
    check(left[::-3, ::2], right[150:, ::-4], dtype=af.float32)
    check(left[5, 1:], right[3:, 1:].T, dtype=af.float32)
    check(left[1:8, 3:9], right[1:13:2, 9:0:-1], dtype=af.float32)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((5,), (5,)),
        ((6, 2, 3, 4), (2, 4, 5)),
        ((3, 1, 50, 40), (4, 40, 60)),
        ((700,), (3, 700, 20)),
        ((3, 20, 700), (700,)),
        ((4, 30, 50), (50, 70)),
        ((90, 100, 200), (90, 200, 70)),
    ],
)
@pytest.mark.parametrize("format", ["float32", "bfloat16"])
def test_vectors_and_batches(first, second, format, device):
    generator = np.random.default_rng(3)
    check(operand(generator, first, format, device), operand(generator, second, format, device))


@pytest.mark.parametrize("result", ["float32", "bfloat16"])
@pytest.mark.parametrize("shape", [(2100, 40, 1200), (1000, 2500, 140)])
def test_several_sections(shape, result, device):
    generator, (rows, depth, columns) = np.random.default_rng(4), shape
    left, right = (
        operand(generator, (rows, depth), "mxfp4", device),
        operand(generator, (depth, columns), "float32", device),
    )
    check(left, right, dtype=result)


@pytest.mark.parametrize("shape", [(3, 5, 7), (1, 600, 50), (60, 70, 50)])
@pytest.mark.parametrize("format", ["float32", "e2m1"])
def test_out_through_views_leaves_neighbours(shape, format, device):
    generator, (rows, depth, columns) = np.random.default_rng(5), shape
    a, b = generator.integers(-1, 2, (rows, depth)) / 2, generator.integers(-1, 2, (depth, columns)) / 2
    for key, is_transposed in (
        (np.s_[1 : rows + 1, 3 : columns + 3], False),
        (np.s_[:columns, 1 : 2 * rows : 2], True),
    ):
        base, expected = af.full((125, 125), 1.5, dtype=format, device=device), np.full((125, 125), 1.5)
        out = base[key].T if is_transposed else base[key]
        assert (
            af.matmul(
                af.asarray(a, "float32", device=device), af.asarray(b, "float32", device=device), out=out
            )
            is out
        )
        expected[key] = oracle.rounded(af.dtype(format), (a @ b).T if is_transposed else a @ b)
        assert np.array_equal(exact(base), expected)


def test_out_may_be_an_operand(device):
    values = np.random.default_rng(6).integers(-3, 4, (70, 70)).astype(np.float32)
    x = af.asarray(values, device=device, copy=True)
    x @= x.T
    assert np.array_equal(x.numpy(), values @ values.T)


def test_empty_axes(device):
    out = af.full((1, 2), af.nan, device=device)
    assert af.matmul(af.ones((1, 0), device=device), af.ones((0, 2), device=device), out=out).tolist() == [
        [0, 0]
    ]
    assert (af.ones((0, 3), device=device) @ af.ones((3, 2), device=device)).shape == (0, 2)
    assert (af.ones((0, 4, 3), device=device) @ af.ones((0, 3, 2), device=device)).shape == (0, 4, 2)


@pytest.mark.parametrize("shape", [(3, 5, 7), (1, 1001, 37), (2, 301, 203), (50, 45, 43)])
@pytest.mark.parametrize("transposed", [False, True])
def test_an_infinity_at_the_edge_stays_in_its_line(shape, transposed):
    rows, depth, columns = shape
    a, b = (
        np.ones((rows, depth), np.float32),
        np.ones((depth, columns), np.float32, order="F" if transposed else "C"),
    )
    b[-1, -1] = a[-1, -1] = np.inf
    assert np.array_equal((af.asarray(a) @ af.asarray(b)).numpy(), (a[:, :, None] * b).sum(1))


@pytest.mark.parametrize("shape", [(3, 5, 7), (1, 300, 40), (50, 70, 60)])
def test_compute_rounds_the_operands(shape, device):
    generator, (rows, depth, columns) = np.random.default_rng(7), shape
    left, right = (
        operand(generator, (rows, depth), "float32", device),
        operand(generator, (depth, columns), "float32", device),
    )
    a, b = (oracle.rounded(af.float4_e2m1fn, exact(each)) for each in (left, right))
    result = af.matmul(left, right, compute="e2m1")
    assert result.dtype is af.float32
    assert np.array_equal(result.numpy(), a @ b)
    a, b = exact(af.quantize(left, af.mxfp4)), exact(af.quantize(right, af.mxfp4, axis=0))
    assert np.array_equal(af.matmul(left, right, compute=af.mxfp4).numpy(), a @ b)


@pytest.mark.parametrize("format", ["bfloat16", "e4m3"])
def test_a_narrow_total_is_rounded_after_every_addition(format, device):
    generator = np.random.default_rng(8)
    left, right = operand(generator, (9, 300), "e2m3", device), operand(generator, (300, 21), "e2m3", device)
    expected = np.zeros((9, 21))
    for column, row in zip(exact(left).T, exact(right), strict=True):
        expected = oracle.rounded(af.dtype(format), expected + np.outer(column, row))
    assert np.array_equal(af.matmul(left, right, accumulate=format, dtype=af.float32).numpy(), expected)


def test_long_totals_do_not_stall(device):
    ones = af.broadcast_to(af.ones((), af.bfloat16, device=device), (1 << 25,))
    assert af.matmul(ones, ones, dtype=af.float32).item() == 1 << 25


def test_integers_wrap_and_bools_are_logical(device):
    a, b = np.random.default_rng(9).integers(-128, 128, (2, 40, 40), dtype=np.int8)
    assert np.array_equal((af.asarray(a, device=device) @ af.asarray(b, device=device)).numpy(), a @ b)
    assert np.array_equal(
        (af.asarray(a > 90, device=device) @ af.asarray(b > 90, device=device)).numpy(), (a > 90) @ (b > 90)
    )


def test_results_do_not_depend_on_threads():
    generator, before, results = np.random.default_rng(10), af.get_num_threads(), []
    pairs = [
        (operand(generator, (m, k), "float32", "cpu"), operand(generator, (k, n), "float32", "cpu"))
        for m, k, n in EVERY_SHAPE
    ]
    try:
        for threads in (1, 2, 5):
            af.set_num_threads(threads)
            results.append([(left @ right).numpy().tobytes() for left, right in pairs])
    finally:
        af.set_num_threads(before)
    assert results[0] == results[1] == results[2]


@pytest.mark.parametrize("rows", [1, 64])
@pytest.mark.parametrize("weights_first", [False, True])
def test_no_operand_is_widened(rows, weights_first):
    weights, x = af.ones((4096, 4096), af.mxfp4), af.ones((rows, 4096))
    af.memory.empty_cache()
    before = af.memory.info().allocated
    tracemalloc.start()
    weights @ x.T if weights_first else x @ weights.T
    on_heap = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    after = af.memory.info()
    assert after.allocated + after.cached - before + on_heap < 2 * weights.nbytes


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((3, 4), (4, 5)),
        ((4,), (2, 4, 5)),
        ((2, 3, 4), (4,)),
        ((4,), (4,)),
        ((2, 1, 3, 4), (3, 4, 2)),
        ((2, 3, 4), (4, 5)),
    ],
)
@pytest.mark.parametrize("format", ["float64", "complex128"])
def test_gradients(first, second, format):
    """The loss is linear in each operand, so a unit step in one element gives that element's gradient."""
    generator = np.random.default_rng(11)
    left, right = (operand(generator, shape, format, "cpu").requires_grad_() for shape in (first, second))
    a, b = exact(left), exact(right)
    weights = exact(operand(generator, (a @ b).shape, format, "cpu"))
    ((left @ right) * weights).sum().real.backward()
    for x, loss in ((left, lambda unit: unit @ b), (right, lambda unit: a @ unit)):
        expected = [np.conj(np.sum(loss(unit.reshape(x.shape)) * weights)) for unit in np.eye(x.size)]
        np.testing.assert_allclose(x.grad.numpy().ravel(), expected, rtol=1e-12, atol=1e-14)


def test_bad_input():
    for first, second in [((2, 3), (2, 3)), ((3,), (4,)), ((), (3,)), ((2, 2, 3), (3, 3, 2))]:
        with pytest.raises(af.ShapeError, match="matmul"):
            af.ones(first) @ af.ones(second)
    with pytest.raises(af.FormatError, match="an accumulator"):
        af.matmul(af.eye(2), af.eye(2), accumulate=af.mxfp4)
    with pytest.raises(af.ShapeError, match="out has"):
        af.matmul(af.eye(2), af.eye(2), out=af.eye(3))
    with pytest.raises(af.OperandError, match="matmul"):
        af.matmul(af.eye(2), 2)


@pytest.mark.parametrize("format", ["bfloat16", "e5m2"])
@pytest.mark.parametrize("transposed", [(False, False), (False, True), (True, False), (True, True)])
def test_an_odd_depth_takes_nothing_from_beyond_it(format, transposed):
    """Some machines multiply these formats two steps of depth at a time."""
    generator = np.random.default_rng(7)
    left = operand(generator, (50, 1102), format, "cpu", transposed=transposed[0])
    right = operand(generator, (1102, 70), format, "cpu", transposed=transposed[1])
    for depth in (1101, 65):
        left[:, depth:] = right[depth:] = np.nan
        check(left[:, :depth], right[:depth], dtype=af.float32)
    left[0, 64], right[64] = np.inf, 1
    assert af.matmul(left[:, :65], right[:65])[0].tolist() == [np.inf] * 70


@pytest.mark.parametrize(
    ("spec", "formats", "sizes"),
    [
        ("fbea,cedf->dcba", ("f32", "f32"), (24, 11, 47, 45, 9, 72)),
        ("dfae,cebf->dbca", ("complex64", "bf16"), (17, 19, 15, 16, 8, 37)),
        ("cdef,eabf->adbc", ("mxfp4", "e2m3"), (17, 16, 20, 13, 3, 96)),
    ],
)
def test_large_contractions_fold_their_axes_into_matrices(spec, formats, sizes):
    generator, extents = np.random.default_rng(0), dict(zip("abcdef", sizes, strict=True))
    operands = operands_for(generator, spec, extents, formats, "cpu", strided=False)
    result, values = (
        next(x for name, x in by_every_method(spec, operands) if name == "folded"),
        [*map(exact, operands)],
    )
    expected, size = (np.einsum(spec, *each, optimize=True) for each in (values, map(np.abs, values)))
    assert np.all(np.abs(exact(result) - expected) <= 12 * 2.0**-24 * size)


@pytest.mark.parametrize("formats", [("f32", "f32"), ("complex64", "bf16"), ("mxfp4", "e2m3")], ids=str)
def test_few_outputs_of_a_long_depth_are_found_in_segments(formats):
    generator, spec = np.random.default_rng(0), "nacx,nbx->cba"
    operands = operands_for(generator, spec, {"n": 45, "a": 5, "b": 17, "c": 3, "x": 100}, formats, "cpu")
    addend = operand(generator, (3, 17, 5), "bf16", "cpu")
    results = dict(by_every_method(spec, operands, alpha=2, beta=-1, addend=addend))
    assert_contracted(results["gett split-k"], spec, operands, 2, -exact(addend))
