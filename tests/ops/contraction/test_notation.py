"""NumPy's grammar, paths, gradients and errors."""

import numpy as np
import opt_einsum
import pytest

import anyfloat as af
from tests.support.derivatives import assert_derivatives

GRAMMAR = {
    "ii": [(4, 4)],
    "ii->i": [(4, 4)],
    "iji->ji": [(3, 2, 3)],
    "ba": [(2, 3)],
    "aB,Bc,A": [(2, 3), (3, 4), (5,)],
    " i j , j k -> k i ": [(2, 3), (3, 4)],
    "...ij,...jk": [(5, 1, 2, 3), (4, 3, 2)],
    "i...,i...->...": [(3, 4, 1), (3, 2)],
    "i...i->i...": [(3, 2, 4, 3)],
    "...,...": [(), (3,)],
    "ij,ij->i": [(2, 1), (1, 3)],
    "ij,jk": [(2, 1), (3, 4)],
    "ij,jk->ijk": [(2, 0), (1, 4)],
    "ijk,jkl": [(2, 0, 3), (0, 3, 4)],
    ",ij->": [(), (2, 3)],
    "iij,jkk,l->li": [(2, 2, 3), (3, 4, 4), (2,)],
    "ij,kl->ik": [(3, 4), (5, 2)],
}


def integers(shape, seed=0):
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(np.float32)


@pytest.mark.parametrize("spec", GRAMMAR)
def test_grammar(spec, device):
    arrays = [integers(shape, seed) for seed, shape in enumerate(GRAMMAR[spec])]
    result, expected = (
        af.einsum(spec, *(af.asarray(each, device=device) for each in arrays)),
        np.einsum(spec, *arrays),
    )
    assert result.shape == expected.shape and result.tolist() == expected.tolist()


def test_integer_labels_numbers_and_high_ranks(device):
    a, b = integers((2, 3, 4)), integers((4, 3))
    x, y = (af.asarray(each, "bf16", device=device) for each in (a, b))
    assert af.einsum(x, [..., 700, 9], y, [9, 60]).tolist() == np.einsum("...ck,kb", a, b).tolist()
    assert af.einsum(x, (0, 1, 2), y, (2, 1), (0,)).tolist() == np.einsum("abc,cb", a, b).tolist()
    assert af.einsum("αβ,βα", y, y.T).item() == (b * b).sum()
    scaled = af.einsum(",ij", 0.5, y)
    assert scaled.dtype is af.bfloat16 and scaled.tolist() == (b / 2).tolist()
    shape = (2, 1, 1, 1) * 10
    tall, labels = integers(shape), list(range(40))
    result = af.einsum(
        af.asarray(tall, device=device),
        labels,
        af.asarray(tall.T, device=device),
        [*labels[:20], *range(40, 60)][::-1],
    )
    assert result.shape == shape[20:] * 2
    np.testing.assert_array_equal(
        result.numpy().reshape(32, 32), tall.reshape(32, 32).T @ tall.reshape(32, 32)
    )


NETWORK, SHAPES = "ab,bcd,de,ec,fa->f", [(3, 4), (4, 5, 6), (6, 2), (2, 5), (7, 3)]


@pytest.mark.parametrize(
    "optimize",
    [
        True,
        False,
        "greedy",
        "optimal",
        "dp",
        [(2, 3), (1, 3), (0, 1, 2)],
        ["einsum_path", (0,), (0, 1, 2, 3, 4)],
        opt_einsum.BranchBound(),
    ],
    ids=lambda each: type(each).__name__ if callable(each) else str(each),
)
def test_paths(optimize):
    arrays = [integers(shape) for shape in SHAPES]
    assert af.einsum(NETWORK, *arrays, optimize=optimize).tolist() == np.einsum(NETWORK, *arrays).tolist()


def test_opt_einsum_takes_our_tensors(device):
    for spec, shapes in ((NETWORK, SHAPES), ("zij,zjk,kk->zi", [(2, 3, 4), (2, 4, 5), (5, 5)])):
        arrays = [integers(shape) for shape in shapes]
        result = opt_einsum.contract(spec, *(af.asarray(each, device=device) for each in arrays))
        assert isinstance(result, af.Tensor) and result.tolist() == np.einsum(spec, *arrays).tolist()


def _scaled(xp, x):
    if xp is np:
        return x[0, 0] * np.einsum("ij,kj->ik", np.tanh(x), x.conj()) + 0.5 * x[:, 1:]
    return af.einsum("ij,kj->ik", x, x, unary=[af.tanh, af.conj], alpha=x[0, 0], beta=0.5, addend=x[:, 1:])


FIXED = np.arange(8).reshape(2, 4) * (0.1 + 0.2j)
DIFFERENTIABLE = {
    "pair": lambda xp, x: xp.einsum("ij,kj->ki", x, x[:2]),
    "diagonal": lambda xp, x: xp.einsum("ii,ij->j", x[:, :3], x),
    "alone": lambda xp, x: xp.einsum("ij,kl->i", x, x),
    "broadcast": lambda xp, x: xp.einsum("ij,ij,kj->ik", x[:, :1], x, x),
    "one": lambda xp, x: xp.einsum("ij->j", x) + xp.einsum("ij->ji", x)[:, 0],
    "vecdot": lambda xp, x: xp.vecdot(x, x[0] ** 2),
    "scaled": _scaled,
    "fixed": lambda xp, x: (
        2j * np.einsum("ij,kj->ik", x.conj(), np.exp(FIXED * 0.5)) + 0.5j * x[:, :1]
        if xp is np
        else af.einsum(
            "ij,kj->ik",
            x,
            af.asarray(FIXED, device=x.device),
            unary=[af.conj, lambda y: af.exp(y * 0.5)],
            alpha=2j,
            beta=0.5j,
            addend=x[:, :1],
        )
    ),
}


@pytest.mark.needs_float64
@pytest.mark.parametrize("name", DIFFERENTIABLE)
@pytest.mark.parametrize("is_complex", [False, True])
def test_derivatives(name, is_complex, device):
    real, imag = np.random.default_rng(0).normal(size=(2, 3, 4)) / 3
    function = DIFFERENTIABLE[name]
    assert_derivatives(
        lambda x: function(af, x), lambda x: function(np, x), real + 1j * imag if is_complex else real, device
    )


def test_a_gradient_flows_through_an_update_in_place():
    w = af.asarray([1.0, 2.0], requires_grad=True)
    total = w * 3
    af.einsum("i,i->i", w, w, alpha=2, beta=10, out=total).sum().backward()
    assert w.grad.tolist() == [34, 38]


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (
            lambda x: af.einsum("ij,jk", x, x),
            ValueError,
            "label 'j' has size 3 in operand 0 and 2 in operand 1",
        ),
        (lambda x: af.einsum(x, [0, 77], x, [77, 1]), ValueError, "label '77' has size 3 in operand 0 and 2"),
        (
            lambda x: af.einsum("...,...", x, x.T),
            ValueError,
            r"label '...\[-2\]' has size 2 in operand 0 and 3",
        ),
        (lambda x: af.einsum("ii", x), ValueError, "label 'i' has sizes 2 and 3"),
        (
            lambda x: af.einsum("ij->ji", x, out=x),
            ValueError,
            "label 'i' has size 2 in the operands and 3 in out",
        ),
        (lambda x: af.einsum("ij->i", x, beta=1, addend=x), ValueError, r"addend has \(2, 3\)"),
        (lambda x: af.einsum("ijk", x), ValueError, "operand 0 has 2 axes, and 'ijk' names 3"),
        (lambda x: af.einsum("i", x), ValueError, "operand 0 has 2 axes"),
        (lambda x: af.einsum("ij,jk", x), ValueError, "2 operands, and 1 were given"),
        (lambda x: af.einsum("ij->k", x), ValueError, "label 'k' is in no operand"),
        (lambda x: af.einsum("ij->ii", x), ValueError, "label 'i' is repeated"),
        (lambda x: af.einsum("i2", x), ValueError, "'2' in 'i2' is no label"),
        (lambda x: af.einsum("i..", x), ValueError, r"'\.' in"),
        (lambda x: af.einsum("ij->i->j", x), ValueError, "'-' in"),
        (lambda x: af.einsum("...i...", x), ValueError, "more than one ellipsis"),
        (lambda x: af.einsum("...i->i", x), ValueError, "needs one too"),
        (lambda x: af.einsum(x, [0, -1]), ValueError, "negative"),
        (lambda x: af.einsum(x, "ij"), TypeError, "list of integers"),
        (lambda x: af.einsum(x), TypeError, "expected a spec"),
        (lambda x: af.einsum("i", [1, 2]), TypeError, "expected a tensor"),
        (lambda x: af.einsum("ij", x, beta=1), ValueError, "addend= or out="),
        (lambda x: af.einsum("ij", x, alpha=x), ValueError, "one number"),
        (lambda x: af.einsum("ij", x, alpha=1j, out=x), TypeError, "cannot write a result of complex64"),
        (lambda x: af.einsum("ij", x, alpha=1j, dtype="f32"), TypeError, "imaginary"),
        (lambda x: af.einsum("ij", x, unary=af.exp), ValueError, "a list of 1"),
        (lambda x: af.einsum("ij", x, unary=[lambda y: y + af.ones(1)]), TypeError, "no other tensor"),
        (lambda x: af.einsum("ij,ij,ij", x, x, x, optimize="best"), ValueError, "no search 'best'"),
        (lambda x: af.einsum("ij,ij,ij", x, x, x, optimize=[(0, 3)]), ValueError, "among the 3"),
        (lambda x: af.einsum("ij,ij,ij", x, x, x, optimize=[(0, 1)]), ValueError, "leaves 2 operands"),
        (lambda x: af.einsum("ij", x, optimize=3), ValueError, "optimize must be"),
        (lambda x: af.fuse(lambda y: af.einsum("ij", y))(x), TypeError, "cannot be fused"),
    ],
)
def test_bad_input(call, error, text):
    with pytest.raises(error, match=f"einsum: .*{text}") as caught:
        call(af.ones((2, 3)))
    assert isinstance(caught.value, af.Error)


@pytest.mark.parametrize("spec", ["ij,jk", "ij,jk,kl", "ij,kl->ik"])
@pytest.mark.parametrize("is_tracked", [False, True])
def test_gradients_pass_an_integer_compute(spec, is_tracked):
    operands = [af.full((4, 4), 2.0, requires_grad=True) for _ in spec.split(",")]
    af.einsum(spec, *operands, compute="int8", alpha=af.ones((), requires_grad=is_tracked)).sum().backward()
    expected = {"ij,jk": 8, "ij,jk,kl": 64, "ij,kl->ik": 32}[spec]
    assert [each.grad.tolist() for each in operands] == [[[expected] * 4] * 4] * len(operands)


@pytest.mark.parametrize("alpha", [2, af.asarray(2, "f16", requires_grad=True)])
def test_a_gradient_changes_no_value(alpha):
    x = af.asarray([300], "f16", requires_grad=True)
    assert af.einsum("i,i", x, x, alpha=alpha, out=af.zeros(())).item() == 180_000


def test_numbers_count_by_their_type_and_keep_their_digits():
    x = af.full(2, 100, af.int8)
    assert af.einsum("i,i", x, x, alpha=1.0).item() == 20_000 and af.einsum("i,i", x, x).dtype is af.int8
    assert af.einsum("i,->i", af.ones(1), 0.1, dtype="f64").item() == 0.1
    assert af.einsum("i,->", x, 2**40, dtype="int64").item() == 200 * 2**40
    assert af.einsum("i,i", x, x, alpha=af.ones((), "f64")).dtype is af.float64
    a, b = integers((2, 3)), integers((4, 3, 5))
    assert [af.dot(*each).tolist() for each in ((a, b), (a, a[0]), (a[0, 0], b))] == [
        np.dot(*each).tolist() for each in ((a, b), (a, a[0]), (a[0, 0], b))
    ]
