"""Factorizations whose every operation is rounded."""

import gfloat
import numpy as np
import pytest
from gfloat.formats import format_info_bfloat16

import anyfloat as af
from anyfloat import linalg
from tests.linalg.support import assert_gradients, eliminated, exact_values, sample, slow, tupled


def definite(size, kind="f"):
    a = sample((size, size), kind)
    return a @ a.conj().T / size + np.eye(size)


def substituted(lu, pivots, b):
    x = b.copy()
    for k, pivot in enumerate(pivots):
        x[[k, pivot]] = x[[pivot, k]]
    for k in range(len(x)):
        x[k + 1 :] -= lu[k + 1 :, k, None] * x[k]
    for k in reversed(range(len(x))):
        x[k] /= lu[k, k]
        x[:k] -= lu[:k, k, None] * x[k]
    return x


@pytest.mark.parametrize("shape", [(70, 70), (40, 33), (33, 40), (1, 1)])
def test_float16_lu_is_numpys_elimination_bit_for_bit(shape, device):
    a = (np.round(4 * sample(shape)) / 3 + np.eye(*shape)).astype(np.float16)  # many candidates tie
    expected, pivots = eliminated(a)
    x = af.asarray(a, device=device)
    with af.precision("f16"):
        tracked = linalg.lu_factor(x.copy().requires_grad_())
    for lu, piv in (linalg.lu_factor(x, compute="f16"), tracked):
        assert (lu.device, piv.tolist()) == (device, pivots)
        np.testing.assert_array_equal(lu.detach().numpy().view(np.uint16), expected.view(np.uint16))


def test_float16_systems_are_numpys_substitutions():
    a, b = sample((2, 2, 35, 35)).astype(np.float16)
    with af.precision("f16"):
        solved = linalg.solve(a.astype(float), b[0, 0])
        inverse = linalg.inv(a[0])
        again = linalg.lu_solve(linalg.lu_factor(a), b[0, 0])
    expected = [substituted(*eliminated(each), b[0, 0, :, None])[:, 0] for each in a]
    np.testing.assert_array_equal(solved.numpy(), expected, strict=True)
    np.testing.assert_array_equal(again.numpy(), expected)
    np.testing.assert_array_equal(
        inverse.numpy(), substituted(*eliminated(a[0]), np.eye(35, dtype=np.float16))
    )


def test_float16_cholesky_is_numpys_elimination():
    a = definite(35).astype(np.float16)
    found = linalg.cholesky(np.tril(a) + np.triu(np.full_like(a, np.nan), 1), compute="f16")
    for k in range(len(a)):
        a[k, k] = np.sqrt(a[k, k])
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= a[k + 1 :, k, None] * a[k + 1 :, k]
    np.testing.assert_array_equal(found.numpy(), np.tril(a))


TABLE = af.TableFormat(np.sinh(np.arange(-128, 128) / 40).astype(np.float32).tolist())


@pytest.mark.parametrize(
    "format", [slow("e4m3"), "posit16", slow(af.FixedFormat(16, 10)), slow(TABLE)], ids=str
)
def test_any_format_rounds_each_operation(format):
    a = sample((6, 6))
    expected, pivots = eliminated(a, lambda x: exact_values(af.asarray(x).astype(format)))
    for tracks in (False, True):
        lu, piv = linalg.lu_factor(af.asarray(a, requires_grad=tracks), compute=format)
        assert (lu.dtype, lu.tolist(), piv.tolist()) == (af.float64, expected.tolist(), pivots)


@pytest.mark.parametrize(("name", "mode"), [("up", "TowardPositive"), ("toward_zero", "TowardZero")])
def test_steps_take_the_rounding_mode(name, mode):
    def rounded(x):
        return gfloat.round_ndarray(format_info_bfloat16, x, gfloat.RoundMode[mode])

    a = sample((6, 6))
    expected = eliminated(a, rounded)[0].tolist()
    with af.precision("bf16", rounding=name):
        assert linalg.lu_factor(a).lu.tolist() == expected
    narrow = af.asarray(rounded(a)).astype("bf16")
    with af.precision(rounding=name):
        assert linalg.lu_factor(a, compute="bf16").lu.tolist() == expected
        assert linalg.lu_factor(narrow).lu.tolist() == expected


CALLS = {
    "cholesky": lambda xp, a, **options: (xp.cholesky(a, **options), xp.cholesky(a, upper=True, **options)),
    "qr": lambda xp, a, **options: (
        *xp.qr(a[..., :2], **options),
        *xp.qr(a[..., 1:3, :], **options),
        *xp.qr(a, **options),
    ),
    "solve": lambda xp, a, **options: xp.solve(a[..., ::-1, :], a[..., :2] * a[..., :2], **options),
    "inv": lambda xp, a, **options: xp.inv(a[..., ::-1], **options),
    "det": lambda xp, a, **options: xp.det(a[..., ::-1, :], **options),
    "slogdet": lambda xp, a, **options: xp.slogdet(a[..., ::-1, :], **options),
    "lstsq": lambda xp, a, **options: (
        *xp.lstsq(a[:, 1:], a[0], **options)[:2],
        xp.lstsq(a[1:], a[1:, :2], **options)[0],
    ),
}


@pytest.mark.parametrize("kind", [slow("f"), "c"])
@pytest.mark.parametrize("name", CALLS)
def test_float64_steps_agree_with_lapack(name, kind):
    a = definite(34, kind)
    a = a if name == "lstsq" else np.stack([a, np.diag(np.arange(1, 35))])
    results = tupled(CALLS[name](linalg, a, compute="float64"))
    for result, exact in zip(results, tupled(CALLS[name](np.linalg, a)), strict=True):
        np.testing.assert_allclose(result.numpy(), exact, rtol=1e-11, atol=1e-12, strict=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("format", "kind", "unit"),
    [slow("bf16", "f", 2**-8), slow("f16", "c", 2**-11), ("q8_0", "f", 2**-8), slow("q8_0", "c", 2**-8)],
)
def test_errors_are_those_of_the_format(format, kind, unit):
    a = af.asarray(definite(4, kind) + np.eye(4))
    for name, call in CALLS.items():
        with af.precision(format):
            results = tupled(call(linalg, a))
        for result, exact in zip(results, tupled(call(np.linalg, a.numpy())), strict=True):
            assert np.linalg.norm(exact_values(result) - exact) < 12 * unit * np.linalg.norm(exact), name
            assert kind == "c" or result.dtype is af.dtype(format)


@pytest.mark.parametrize("name", CALLS)
def test_steps_run_on_the_operands_device(name, device):
    a = (definite(3) + np.eye(3)).astype(np.float16)
    results = tupled(CALLS[name](linalg, af.asarray(a, device=device), compute="f16"))
    for result, exact in zip(results, tupled(CALLS[name](np.linalg, a.astype(float))), strict=True):
        assert (result.dtype, result.device) == (af.float16, device)
        assert np.linalg.norm(exact_values(result) - exact) < 12 * 2**-11 * np.linalg.norm(exact)


@pytest.mark.parametrize("name", CALLS)
def test_gradients_flow_through_the_steps(name):
    def function(x):
        return CALLS[name](linalg, x + x.conj().mT if name == "cholesky" else x, compute="float64")

    assert_gradients(function, definite(3, "c") + 0.2 * sample((3, 3), "c"))


def test_gradients_are_the_hosts_where_an_algorithm_could_lose_them():
    """At a reduced column, in the triangle that is not read, and at a last pivot of zero."""
    weights = af.asarray(sample((2, 2)))
    cases = [
        (lambda x, **options: linalg.qr(x, **options).Q, [[2.0, 1], [0, -3]]),
        (linalg.cholesky, [[2.0, 1], [1, 3]]),
        (linalg.det, [[1.0, 2], [2, 4]]),
    ]
    for function, values in cases:
        gradient = af.grad(lambda x, compute: (function(x, compute=compute) * weights).sum())  # noqa: B023
        x = af.asarray(np.array(values))
        np.testing.assert_allclose(gradient(x, "float64").numpy(), gradient(x, None).numpy(), atol=1e-14)
    with pytest.raises(af.LinAlgError, match="det: a pivot is zero in float16"):
        af.grad(lambda x: linalg.det(x, compute="f16"))(af.asarray([[0.0, 1], [0, 2]]))


@pytest.mark.parametrize("shape", [(6, 4), (4, 6), (4, 4)])
def test_least_squares_of_low_rank_are_the_shortest(shape):
    a = sample((shape[0], 2), "c") @ sample((2, shape[1]), "c", 1)
    b = sample((shape[0], 2), "f", 2)
    found = linalg.lstsq(a, b, 1e-10, compute="float64")
    solution, _, rank, singular_values = np.linalg.lstsq(a, b, 1e-10)
    squares = (abs(b - a @ solution) ** 2).sum(0)
    assert found.rank.item() == rank == 2
    np.testing.assert_allclose(found.solution.numpy(), solution, atol=1e-12)
    np.testing.assert_allclose(found.residuals.numpy(), squares if shape[0] > shape[1] else [])
    np.testing.assert_allclose(found.singular_values.numpy(), singular_values, atol=1e-14)


def test_a_pivot_that_fails_in_the_format_is_named():
    a = af.asarray([[[2, 1], [1, 2]], [[1, 1], [1, 1.0001]]])
    for name in ("lu_factor", "inv", "cholesky"):
        getattr(linalg, name)(a, compute="float32")
        with pytest.raises(af.LinAlgError, match=f"^{name}: a pivot is .* in float16, .* wider format"):
            getattr(linalg, name)(a, compute="f16")
    singular = af.asarray(np.diag([0, 300, 300, 300]))
    assert linalg.det(singular, compute="f16").item() == 0
    assert [each.item() for each in linalg.slogdet(singular, compute="f16")] == [0, -np.inf]
    with pytest.raises(af.FormatError, match=r"^inv: compute must be a float"):
        linalg.inv(a, compute="int8")


@pytest.mark.parametrize("shape", [(0, 0), (0, 2, 2), (2, 0, 0), (3, 0), (0, 3)])
def test_empty_operands(shape):
    a = np.zeros(shape)
    calls = [
        (name, a) for name in ("qr", *(("cholesky", "inv", "det", "slogdet") * (shape[-1] == shape[-2])))
    ]
    calls += [("lstsq", a, np.ones(shape[0]))] * (len(shape) == 2)
    for name, *operands in calls:
        results = tupled(getattr(linalg, name)(*operands, compute="f16"))
        for result, exact in zip(results, tupled(getattr(np.linalg, name)(*operands)), strict=True):
            assert (result.shape, result.tolist()) == (np.shape(exact), np.asarray(exact).tolist())


@pytest.mark.slow
def test_replays_give_the_same_bits_and_errors():
    def everything(a):
        factors = linalg.lu_factor(a, compute="f16")
        on_host = linalg.lu_solve(linalg.lu_factor(a), a)
        results = [each for call in CALLS.values() for each in tupled(call(linalg, a, compute="f16"))]
        return *factors, on_host, af.fft.rfft(a, 37, compute="f16"), *results

    jitted = af.jit(everything)
    for shift in range(3):
        a = af.asarray(definite(3) + shift * np.eye(3)).astype("f16")
        assert [each.tolist() for each in jitted(a)] == [each.tolist() for each in everything(a)]
    with pytest.raises(af.LinAlgError, match="lu_factor: a pivot is zero"):
        jitted(af.ones((3, 3), dtype="f16"))


def test_the_gradient_of_narrow_steps_is_replayed():
    gradient = af.grad(lambda a: linalg.solve(a, a[0] ** 2, compute="f16").sum())
    exact = af.grad(lambda a: linalg.solve(a, a[0] ** 2).sum())
    jitted = af.jit(gradient)
    for shift in range(3):
        a = af.asarray(definite(3) + shift * np.eye(3)).astype("float32")
        assert jitted(a).tolist() == gradient(a).tolist()
        np.testing.assert_allclose(gradient(a).numpy(), exact(a).numpy(), atol=2**-8)


@pytest.mark.slow
def test_a_sweep_names_only_what_stays_on_the_host():
    def stays(a):
        factors = linalg.lu_factor(a)
        solved = linalg.lu_solve(factors, a), linalg.cho_solve((a, True), a), linalg.solve_triangular(a, a)
        return *solved, [call(np.linalg, a) for call in CALLS.values()], np.fft.irfft2(np.fft.rfft2(a))

    def leaves(a):
        values = np.linalg.eigvalsh(a)
        sizes = np.linalg.svd(a).S
        return values, sizes, np.linalg.pinv(a)

    (row,) = af.sweep(stays, definite(4), formats="f16").rows
    assert row.escapes == () and 2**-13 < row.error < 2**-6
    assert len(af.sweep(leaves, definite(4), formats="f16").rows[0].escapes) == 3


def test_a_sweep_takes_lists_and_integers_from_numpy():
    def inverse():
        return np.linalg.inv(np.array([[1, 2], [3, 7]]))

    def values():
        return np.linalg.eigvalsh([[1.5, 2], [2, 7]])

    exact = np.array([[7, -2], [-3, 1]])
    narrow = substituted(*eliminated(np.float16([[1, 2], [3, 7]])), np.eye(2, dtype=np.float16))
    (row,) = af.sweep(inverse, formats="f16").rows
    assert row.escapes == ()
    assert row.error == pytest.approx(np.linalg.norm(narrow - exact) / np.linalg.norm(exact))
    assert len(af.sweep(values, formats="f16").rows[0].escapes) == 1


@pytest.mark.parametrize("compute", [None, "float64"])
def test_the_singular_values_of_least_squares_have_a_gradient(compute):
    a = sample((3, 2))
    left, _, right = np.linalg.svd(a, full_matrices=False)
    gradient = af.grad(lambda x: linalg.lstsq(x, np.ones(3), compute=compute).singular_values.sum())
    np.testing.assert_allclose(gradient(af.asarray(a)).numpy(), left @ right, atol=1e-14)
