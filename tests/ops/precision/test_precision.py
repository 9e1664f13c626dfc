"""`af.precision`, against NumPy's float64 rounded by ml_dtypes."""

import inspect
import threading
from functools import partial

import ml_dtypes
import numpy as np
import pytest

import anyfloat as af
from anyfloat.core import interception

F = af.nn.functional
X, Y = np.random.default_rng(0).uniform(0.5, 2, (2, 4, 40))


def bf16(x):
    return np.asarray(x).astype(ml_dtypes.bfloat16).astype(np.float64)


def values(x):
    return np.asarray(x.tolist())


@pytest.mark.parametrize(
    ("ours", "numpys"),
    [
        (lambda x, y: x * y + 0.1, lambda x, y: bf16(bf16(x * y) + 0.1)),
        (lambda x, y: af.exp(x) - y, lambda x, y: bf16(bf16(np.exp(x)) - y)),
        (lambda x, y: x @ y.T, lambda x, y: bf16(x @ y.T)),
        (lambda x, y: af.var(x + 100, axis=1), lambda x, y: bf16(np.var(bf16(x + 100), axis=1))),
        (lambda x, y: af.roll(x, 1), lambda x, y: bf16(np.roll(x, 1))),
        (lambda x, y: af.fuse(lambda a, b: a * b - a)(x, y), lambda x, y: bf16(x * y - x)),
        (lambda x, y: np.cumsum(x, axis=1), lambda x, y: bf16(np.cumsum(x, axis=1))),
        (lambda x, y: af.linalg.svdvals(x), lambda x, y: bf16(np.linalg.svdvals(x).astype(np.float32))),
    ],
)
def test_each_op_rounds_once(ours, numpys):
    with af.precision("bf16"):
        result = ours(af.asarray(X), af.asarray(Y))
    assert result.dtype is af.bfloat16
    np.testing.assert_array_equal(values(result), numpys(X, Y))


def test_a_wider_format_widens_narrow_operands_and_integers():
    third = af.asarray([1 / 3], dtype="float32")
    with af.precision("float64"):
        results = (
            third * third,
            af.arange(3) / 7,
            af.sqrt(2.0),
            af.where(third > 0, 0.1, 0.2),
            af.arange(4).mean() / 7,
        )
    expected = [float(np.float32(1 / 3)) ** 2], [0, 1 / 7, 2 / 7], 2**0.5, [0.1], 1.5 / 7
    assert [each.tolist() for each in results] == list(expected)


@pytest.mark.parametrize("format", ["bf16", "float64", "mxfp8"])
def test_floats_made_without_a_dtype_get_it(format):
    with af.precision(format):
        made = [
            af.zeros(3),
            af.full(3, 0.1),
            af.asarray([0.1]),
            af.linspace(0, 1, 3),
            af.eye(2),
            af.arange(2.0),
        ]
        made += [af.random.normal(size=3), af.ones_like(af.ones(2, "f16")), af.nn.Linear(2, 2).weight]
        kept = [af.zeros(3, "f16"), af.arange(3), af.full(2, True), af.asarray(X), made[0].astype("e4m3")]
        kept.append(af.sum(made[0], dtype="float32"))
    assert {each.dtype for each in made} == {af.dtype(format)}
    assert [each.dtype.name for each in kept] == [
        "float16",
        "int64",
        "bool",
        "float64",
        "float8_e4m3fn",
        "float32",
    ]
    assert made[2].tolist() == af.asarray([0.1], dtype=format).tolist()


def test_a_write_is_rounded_and_keeps_the_targets_format():
    x = af.asarray(X.copy())
    with af.precision("bf16"):
        x[1:] += af.asarray(Y[1:])
        other = af.zeros(3, "float64")
        other[0], other[1:] = 0.3, af.asarray(X[0, :2])
        same = af.axpy(2.0, af.asarray(Y[0]), x[0])
    assert other.tolist() == bf16([0.3, *X[0, :2]]).tolist()
    assert x.dtype is same.dtype is af.float64
    np.testing.assert_array_equal(x.numpy(), bf16(np.vstack([X[0] + 2 * Y[0], X[1:] + Y[1:]])))


@pytest.mark.parametrize("values", [[257.0, 257.0], 257, np.float32(257), np.full(2, 257), af.full(2, 257)])
def test_whatever_is_assigned_is_rounded(values):
    x = af.zeros(2, "float32")
    with af.precision("bf16"):
        x[:] = values
    assert x.tolist() == bf16([257.0, 257.0]).tolist() == [256, 256]


def test_a_result_is_broadcast_into_out_or_refused():
    with af.precision("bf16"):
        out = af.sin(af.asarray(X[0]), out=af.zeros(X.shape, "float32"))
        with pytest.raises(af.ShapeError):
            af.sin(af.ones(3), out=out)
        with pytest.raises(af.OperandError, match="cannot write a result"):
            af.sin(af.ones(3), out=af.arange(3))
    np.testing.assert_array_equal(out.numpy(), np.broadcast_to(bf16(np.sin(X[0])), X.shape))


def test_a_layer_that_writes_to_its_operands_still_does():
    norm = af.nn.BatchNorm1d(40).to("f16")
    x = af.asarray(X - 1, dtype="f16")
    with af.precision("bf16"):
        norm(x)
        assert F.relu(x, inplace=True) is x
    np.testing.assert_allclose(values(norm.running_mean), 0.1 * (X - 1).mean(axis=0), atol=2e-4)
    np.testing.assert_array_equal(values(x), bf16(np.maximum((X - 1).astype(np.float16), 0)))


def test_any_part_of_a_block_tensor_can_be_written_through_views_and_reshapes():
    def blocks(x):
        return values(af.quantize(af.asarray(x), "mxint8"))

    with af.precision("mxint8"):
        x = af.asarray(X.tolist())
        x[1:, 3:-1:2] = 50.0
        flat = x.reshape(-1)
        flat[0] = 0.0
    expected = blocks(X)
    expected[1:, 3:-1:2] = 50
    expected = blocks(blocks(expected).ravel())
    expected[0] = 0
    assert x.dtype is af.mxint8
    np.testing.assert_array_equal(values(x), blocks(expected.reshape(X.shape)))


def test_gradients_are_rounded_at_each_op():
    x = af.asarray(X, requires_grad=True)
    with af.precision("bf16"):
        ((x * 0.3) * 0.7).sum().backward()
    np.testing.assert_array_equal(x.grad.numpy(), np.full(X.shape, bf16(0.7) * 0.3))


@pytest.mark.parametrize("wrap", [af.jit, lambda f: lambda x: af.checkpoint(f, x)])
def test_jit_and_checkpoint_follow_it(wrap):
    def plain(x):
        return af.tanh(x * 1.1) * x

    wrapped = wrap(plain)
    x = af.asarray(X, dtype="float32")
    for format in ("bf16", None, "e4m3", "mxfp4", "bf16", "e4m3", "mxfp4", None):
        with af.precision(format):
            assert wrapped(x).tolist() == plain(x).tolist()
            gradients = [af.grad(lambda x, f=f: f(x).sum())(x).tolist() for f in (wrapped, plain)]
        assert gradients[0] == gradients[1]


def test_it_nests_decorates_and_stays_in_its_thread():
    @af.precision("e4m3")
    def inner():
        thread = threading.Thread(target=lambda: seen.append(af.ones(1).dtype))
        thread.start()
        thread.join()
        return af.ones(1).dtype

    seen = []
    with af.precision("f16"):
        seen += [inner(), af.ones(1).dtype]
    assert seen == [af.float32, af.float8_e4m3fn, af.float16] and af.ones(1).dtype is af.float32


def test_files_and_optimizers_are_not_rounded(tmp_path):
    weight = af.nn.Parameter(af.asarray(X.copy()))
    weight.grad = af.asarray(Y)
    with af.precision("e2m1"):
        af.optim.SGD([weight], lr=0.5).step()
        af.save(tmp_path / "x.safetensors", {"x": weight})
        loaded = af.load(tmp_path / "x.safetensors")["x"]
    np.testing.assert_array_equal(loaded.numpy(), X - 0.5 * Y)


def test_every_public_op_that_gives_new_floats_has_a_boundary():
    """One that had none would run its steps in the format, or leave it."""
    views_and_others = """
        __array_namespace_info__ all allclose any argmax argmin argsort argwhere array_equal array_split
        ascontiguousarray astype bitwise_invert broadcast_arrays broadcast_shapes broadcast_to can_cast
        checkpoint count_nonzero devices diagonal digitize dtype expand_dims explain finfo flatnonzero flip
        from_dlpack from_torch fuse get_num_threads grad iinfo imag isclose isdtype isin jit make_graph
        matrix_transpose meshgrid moveaxis nanargmax nanargmin nonzero one_hot permute_dims plan_einsum
        quantize real reshape result_type searchsorted set_num_threads signbit sliding_window_view split
        calibrate squeeze swapaxes sweep synchronize transpose unstack value_and_grad
        hessian jacobian jvp scan vjp vmap
    """.split()  # noqa: SIM905
    unmarked = set()
    for module in (af, af.linalg, af.fft, F):
        for name in module.__all__:
            function = getattr(module, name)
            if inspect.isfunction(function):
                general = inspect.getclosurevars(function).nonlocals.get("general", function)
                code = getattr(general, "__func__", general).__code__
                if code.co_filename != interception.__file__ and "intercepted" not in code.co_names:
                    unmarked.add(name)
    assert unmarked == {*views_and_others, "pow"}  # it only chooses between two ops that have one


def test_a_format_that_holds_no_floats_is_refused():
    with pytest.raises(af.FormatError, match="precision: needs a real float"):
        af.precision("int8")


@pytest.mark.parametrize(("format", "rounding"), [("bf16", None), ("bf16", "down"), (None, "down")])
def test_a_write_finds_its_values_among_other_arguments(format, rounding):
    x = af.zeros((2, 2), "f32" if format else "bf16")
    with af.precision(format, rounding=rounding):
        af.put_along_axis(x, [[1], [0]], 257.0, 1)
        af.put_along_axis(x, [[0], [1]], values=513.0, axis=1)
    assert x.tolist() == [[512, 256], [256, 512]]


def test_nan_to_num_is_broadcast_into_out():
    with af.precision("bf16"):
        out = af.nan_to_num(af.asarray(X[0]), out=af.zeros(X.shape, "float32"))
    np.testing.assert_array_equal(out.numpy(), np.broadcast_to(bf16(X[0]), X.shape))


@pytest.mark.parametrize("is_planned", [False, True])
def test_einsum_adds_to_out(is_planned):
    x, y, out = (af.asarray(each.copy()) for each in (X, Y, X[:, 0]))
    call = af.plan_einsum("ij,ij->i", x, y) if is_planned else partial(af.einsum, "ij,ij->i")
    with af.precision("bf16"):
        assert call(x, y, beta=2, out=out) is out
    np.testing.assert_array_equal(out.numpy(), bf16((X * Y).sum(1) + 2 * X[:, 0]))


def test_an_einsum_plan_takes_the_format_and_the_mode_unless_it_has_a_dtype():
    x = af.asarray([257.0, 2.0], dtype="f16")
    plain = af.plan_einsum("i->", x)
    narrow = af.plan_einsum("i->", x, dtype="bf16")
    with af.precision("bf16"):
        nearest = plain(x)
    with af.precision("e5m2"):
        own = narrow(x)
    with af.precision(rounding="down"):
        lower = narrow(x)
    assert [(each.dtype, each.item()) for each in (nearest, own, lower)] == [
        (af.bfloat16, 260),
        (af.bfloat16, 260),
        (af.bfloat16, 258),
    ]


def test_bincount_widens_its_weights_and_not_its_indices():
    with af.precision("float64"):
        sums = af.bincount(af.asarray([1, 0, 1]), [0.1, 0.3, 0.2])
    assert sums.tolist() == np.bincount([1, 0, 1], [0.1, 0.3, 0.2]).tolist()
