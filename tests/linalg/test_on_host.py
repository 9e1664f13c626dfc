"""The decompositions and solvers."""

import numpy as np
import pytest

import anyfloat as af
from anyfloat import linalg
from tests.linalg.support import assert_gradients, assert_rounded_once, exact_values, sample, tupled

SQUARE = ["cholesky", "det", "eig", "eigh", "eigvals", "eigvalsh", "inv", "slogdet"]
ANY_SHAPE = ["qr", "svd", "svdvals"]
SHAPES = [(2, 3, 3), (2, 4, 2), (2, 2, 4)]


def hermitian(x):
    return x + x.conj().mT


def positive(x):
    return x @ x.conj().mT


def projections(vectors):
    """What does not depend on the phase of each column."""
    return vectors[..., :, None, :] * vectors.conj()[..., None, :, :]


def singular_products(x, full_matrices):
    left, sizes, right = linalg.svd(x, full_matrices=full_matrices)
    left, right = left[..., : sizes.shape[-1]], right[..., : sizes.shape[-1], :]
    return sizes, left[..., :, None, :] * right.mT[..., None, :, :], projections(left), projections(right.mT)


@pytest.mark.parametrize(
    ("given", "part"),
    [
        *((name, name) for name in ("float64", "float32", "bf16", "e2m3", "e5m6")),
        *(("complex64", "float32"), ("complex32", "float16"), ("int4", "float32"), ("mxfp8", "float32")),
    ],
)
def test_results_are_numpys_rounded_once(device, given, part):
    values = hermitian(sample((2, 3, 3), af.dtype(given).kind)) / 3 + 5 * np.eye(3)
    x = af.asarray(values).astype(given, device=device).mT
    calls = [(name, (x,), {}) for name in SQUARE + ANY_SHAPE]
    calls += [
        ("cholesky", (x,), {"upper": True}),
        ("solve", (x, x[0, 0]), {}),
        ("solve", (x[0], x[..., :2]), {}),
    ]
    calls += [("qr", (x[..., :2],), {"mode": mode}) for mode in ("reduced", "complete")]
    calls += [("svd", (x[..., :2],), {"full_matrices": full}) for full in (True, False)]
    calls += [("matrix_norm", (x,), {"ord": ord}) for ord in ("nuc", 2, -2)]
    for name, operands, options in calls:
        results = getattr(linalg, name)(*operands, **options)
        expected = getattr(np.linalg, name)(*map(exact_values, operands), **options)
        assert not isinstance(expected, tuple) or results._fields == expected._fields
        for result, exact in zip(tupled(results), tupled(expected), strict=True):
            is_complex = exact.dtype.kind == "c" or name in ("eig", "eigvals")
            assert_rounded_once(
                result, exact, af.ComplexFormat(part) if is_complex else af.dtype(part), device
            )


@pytest.mark.parametrize("shape", [(0, 0), (0, 2, 2), (2, 0, 0), (3, 0), (0, 3)])
def test_empty_operands(shape):
    array = np.zeros(shape)
    for name in [*ANY_SHAPE, "pinv", *(SQUARE if shape[-1] == shape[-2] else [])]:
        results, expected = getattr(linalg, name)(af.asarray(array)), getattr(np.linalg, name)(array)
        for result, exact in zip(tupled(results), tupled(expected), strict=True):
            assert (result.shape, result.tolist()) == (exact.shape, exact.tolist())
    assert linalg.matrix_rank(af.asarray(array)).tolist() == np.zeros(shape[:-2]).tolist()


def test_tolerances(device):
    array = np.array([np.diag([4, 1, 1e-3]), np.diag([2, 1e-9, 0])], np.float32)[:, ::-1]
    x, each = af.asarray(array, device=device), np.array([0.5, 1e-12], np.float32)
    for rtol, plain, ranks in [(None, 4e-7, [3, 1]), (0.01, 0.01, [2, 1]), (af.asarray(each), each, [1, 2])]:
        assert_rounded_once(linalg.matrix_rank(x, rtol=rtol), ranks, af.int64, device)
        assert_rounded_once(
            linalg.pinv(x, rtol=rtol), np.linalg.pinv(array.astype(float), plain), af.float32, device
        )
    assert linalg.matrix_rank(af.eye(16, dtype="e4m3", device=device)).item() == 16
    tall = sample((4, 2), "c")
    np.testing.assert_allclose(linalg.pinv(tall).numpy(), np.linalg.pinv(tall), rtol=1e-13)


OF_SQUARES = {
    "cholesky": lambda x: (linalg.cholesky(positive(x)), linalg.cholesky(positive(x), upper=True)),
    "det": linalg.det,
    "eig": lambda x: (linalg.eig(x).eigenvalues, projections(linalg.eig(x).eigenvectors)),
    "eigh": lambda x: (
        linalg.eigh(hermitian(x)).eigenvalues,
        projections(linalg.eigh(hermitian(x)).eigenvectors),
    ),
    "eigvals": linalg.eigvals,
    "eigvalsh": lambda x: linalg.eigvalsh(hermitian(x)),
    "inv": linalg.inv,
    "slogdet": linalg.slogdet,
}
OF_ANY_SHAPE = {
    "pinv": linalg.pinv,
    "qr": linalg.qr,
    "svd": lambda x: (*singular_products(x, False), *singular_products(x, True)),
    "svdvals": linalg.svdvals,
    "norms": lambda x: tuple(linalg.matrix_norm(x, ord=ord) for ord in ("nuc", 2, -2)),
}


@pytest.mark.parametrize("kind", "fc")
@pytest.mark.parametrize("name", [*OF_SQUARES, *OF_ANY_SHAPE])
def test_gradients(name, kind):
    for shape in SHAPES[:1] if name in OF_SQUARES else SHAPES:
        assert_gradients({**OF_SQUARES, **OF_ANY_SHAPE}[name], sample(shape, kind) + 2 * np.eye(*shape[1:]))


@pytest.mark.parametrize(("left", "right", "kinds"), [((2, 3, 3), (3,), "cf"), ((3, 3), (2, 3, 2), "fc")])
def test_gradients_of_solve(left, right, kinds):
    assert_gradients(linalg.solve, sample(left, kinds[0]) + 3 * np.eye(3), sample(right, kinds[1], 1))


def test_the_gradient_of_a_singular_determinant_is_its_cofactors():
    x = af.asarray(np.array([[[1, 2j], [2, 4j]], [[1, 2], [3, 4]], [[0, 0], [0, 0]]]), requires_grad=True)
    linalg.det(x).real.sum().backward()
    np.testing.assert_allclose(
        x.grad.numpy(), [[[-4j, -2], [2j, 1]], [[4, -3], [-2, 1]], [[0, 0]] * 2], atol=1e-14
    )


def test_a_narrow_gradient_uses_factors_that_were_not_rounded(device):
    x = af.asarray([[3, 0], [0, 7]], dtype="e4m3", device=device, requires_grad=True)
    linalg.inv(x)[0, 0].backward()
    assert (x.grad.dtype, x.grad.device) == (af.float32, device)
    np.testing.assert_allclose(x.grad.numpy(), [[-1 / 9, 0], [0, 0]], rtol=1e-6)


@pytest.mark.parametrize(
    "a",
    [
        np.diag([1, 1.0001, 0.5]),
        np.diag([1, 1e-9, 1e-10]),
        sample((4, 3), "c") * [1, 1e-9, 1e-10],
        sample((3, 4), "c") * 1e-3 * np.array([[1], [1], [1e-6]]),
    ],
    ids=["tie", "zeros", "tall", "wide"],
)
def test_the_svds_gradient_is_finite_where_complex32_makes_values_equal_or_zero(a):
    weights = af.asarray(sample(a.shape, "c", 1), dtype="complex64")

    def loss(x, rank):
        left, sizes, right = linalg.svd(x, full_matrices=False)
        roots = af.sqrt(sizes[:rank])
        return (((left[:, :rank] * roots) @ (roots[:, None] * right[:rank])) * weights).real.sum()

    for format in ("complex64", "complex32"):
        for rank in (1, 2, 3):
            assert af.isfinite(af.grad(loss)(af.asarray(a + 0j, dtype=format), rank)).all()


def test_what_has_a_derivative_at_equal_singular_values_keeps_it():
    """At the identity, the polar factor moves by a change's skew part, and a leading term by its cross."""
    weights = sample((3, 3), "c")

    def gradient(function, a):
        def loss(x):
            return (function(*linalg.svd(x)) * af.asarray(weights.conj())).real.sum()

        return exact_values(af.grad(loss)(af.asarray(a + 0j, dtype="complex32")))

    polar = gradient(lambda left, _, right: left @ right, np.eye(3))
    np.testing.assert_allclose(polar, (weights - weights.conj().T) / 2, atol=2**-9)
    leading = gradient(lambda left, sizes, right: left[:, :1] * sizes[0] * right[0], np.diag([1, 1e-9, 0]))
    np.testing.assert_allclose(leading, weights * (np.outer(range(3), range(3)) == 0), atol=2**-9)


@pytest.mark.parametrize("format", ["float32", "float64", "complex64"])
@pytest.mark.parametrize("values", [(1, 1, 1), (2, 0, 0), (3, 2, 1)])
def test_a_wide_svds_gradient_is_right_or_not_finite(format, values):
    weights = np.arange(9.0).reshape(3, 3)

    def loss(x):
        left, sizes, right = linalg.svd(x)
        return ((left * sizes) @ right * af.asarray(weights)).real.sum()

    gradient = exact_values(af.grad(loss)(af.asarray(np.diag(values), dtype=format)))
    is_finite = np.isfinite(gradient)
    assert is_finite.all() == (len(set(values)) == 3)
    np.testing.assert_allclose(gradient[is_finite], weights[is_finite], atol=1e-5)


def test_gradients_that_do_not_exist():
    x = af.asarray(sample((3, 2)), requires_grad=True)
    with pytest.raises(af.GradientError, match=r"^qr: .*reduced"):
        linalg.qr(x, mode="complete").R.sum().backward()
    total = linalg.svdvals(x).sum()
    with af.no_grad():
        x += 1
    with pytest.raises(af.GradientError, match="svdvals"):
        total.backward()


@pytest.mark.parametrize(
    ("name", "operands", "options", "error"),
    [
        *((name, [np.ones((2, 3))], {}, af.ShapeError) for name in SQUARE),
        *((name, [np.ones(2)], {}, af.ShapeError) for name in [*ANY_SHAPE, "pinv", "matrix_rank"]),
        *((name, [np.zeros((2, 2))], {}, np.linalg.LinAlgError) for name in ("inv", "cholesky")),
        *((name, [np.diag([1, 1, np.inf])], {}, np.linalg.LinAlgError) for name in ("svd", "pinv", "eig")),
        ("solve", [np.zeros((2, 2)), np.ones(2)], {}, np.linalg.LinAlgError),
        ("solve", [np.eye(2), np.ones(3)], {}, af.ShapeError),
        ("solve", [np.ones((2, 1, 1)), np.ones((3, 1, 1))], {}, af.ShapeError),
        ("qr", [np.eye(2)], {"mode": "r"}, af.ArgumentError),
        ("pinv", [np.eye(2)], {"rtol": 1j}, af.OperandError),
        ("inv", [[[1.0]]], {}, af.OperandError),
    ],
)
def test_bad_input(name, operands, options, error):
    with pytest.raises(error, match=f"^{name}: ") as caught:
        getattr(linalg, name)(*operands, **options)
    assert isinstance(caught.value, af.Error)
