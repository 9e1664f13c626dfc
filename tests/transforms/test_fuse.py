"""`fuse`."""

import collections
import functools

import numpy as np
import pytest

import anyfloat as af
from anyfloat.runtime import compiler
from tests.support import oracle
from tests.support.tensors import assert_values, block_values, read, sample

Pair = collections.namedtuple("Pair", "left right")


def samples(formats, shape=(3, 37), device=None):
    generator = np.random.default_rng(0)
    return zip(*(sample(af.dtype(each), shape, generator, device) for each in formats), strict=True)


def test_forty_inputs_of_mixed_formats_are_one_kernel():
    tensors, values = samples(["e2m1", "bf16", "int4", "e2m3", "float32"] * 8)
    function = af.fuse(lambda *xs: sum(n * x.astype("float32") for n, x in enumerate(xs)))
    assert_values(function(*tensors), sum(n * x for n, x in enumerate(values)))
    assert len(af.explain(function, *tensors)) == 1


def test_intermediates_stay_wide(device):
    x, y = (af.asarray([value], "bf16", device=device) for value in (256, 0.5))
    result = af.fuse(lambda x, y: (x + y) - x)(x, y)
    assert (result.dtype, result.item(), ((x + y) - x).item()) == (af.bfloat16, 0.5, 0)


def test_dtype_is_rounded_to_once(device):
    (x, y), (a, b) = samples(["mxfp4", "e2m3"], device=device)
    exact = a * b + b
    assert_values(
        af.fuse(lambda x, y: x * y + y, dtype="e4m3")(x, y), oracle.rounded(af.float8_e4m3fn, exact)
    )
    blocks = af.fuse(dtype="mxfp6")(lambda x, y: x * y + y)(x, y)
    assert blocks.dtype is af.mxfp6
    assert_values(blocks, block_values(af.asarray(exact.astype(np.float32)).astype("mxfp6")))


@pytest.mark.parametrize("name", ["bf16", "e4m3", "e5m6"])
def test_compute_rounds_every_step_as_eager_ops_do(name):
    def function(x, y):
        return af.where(x > y, af.tanh(x * y + 0.1), af.sqrt(abs(x)) / (y * y + 1))

    x, y = af.asarray(np.random.default_rng(0).normal(size=(2, 500)).astype(np.float32))
    assert_values(af.fuse(function, compute=name)(x, y), read(function(x.astype(name), y.astype(name))))


def test_out_may_overlap_the_inputs(device):
    (x,), (values,) = samples(["bf16"], (300,), device)
    target = x[1:]
    assert af.fuse(lambda a, b: a - b)(x[1:], x[:-1], out=target) is target
    values[1:] = np.diff(values)
    assert_values(x, values)


def test_several_results():
    (x, y), (a, b) = samples(["float32", "float32"])
    function = af.fuse(lambda x, y: (x + y, x - y, x < y))
    for result, expected in zip(function(x, y), (a + b, a - b, a < b), strict=True):
        assert_values(result, expected)
    assert len(af.explain(function, x, y)) == 1
    assert [each.shape for each in af.fuse(lambda x, y: (x + y, -y, 2))(x, y[0])] == [(3, 37), (37,), ()]
    af.fuse(lambda x, y: (y, x))(x, y, out=(x, y))
    assert_values(x, b)
    assert_values(y, a)


def test_a_result_never_aliases_an_input():
    x = af.ones(3)
    first, second = af.fuse(lambda x: (x, x))(x)
    first += 1
    assert (x.tolist(), first.tolist(), second.tolist()) == ([1] * 3, [2] * 3, [1] * 3)


def test_closures_and_captured_tensors_are_read_at_each_call():
    state = {"shift": af.ones(2), "factor": 2.0, "negate": False}
    function = af.fuse(lambda x: (-x if state["negate"] else x) * state["factor"] + state["shift"])
    assert function(af.ones(2)).tolist() == [3, 3]
    state.update(shift=af.asarray([10.0, 20.0]), factor=3.0, negate=True)
    assert function(af.ones(2)).tolist() == [7, 17]


def test_nested_functions_and_containers_are_one_kernel():
    inner = af.fuse(lambda pair: pair.left * pair.right, dtype="e2m1")
    outer = af.fuse(lambda xs, *, more: inner(Pair(*xs)) + more["z"])
    arguments, more = [af.full(2, 1.1), np.full(2, 2.5, np.float32)], {"z": af.full(2, 0.25)}
    assert outer(arguments, more=more).tolist() == [3.25, 3.25]
    assert len(af.explain(outer, arguments, more=more)) == 1
    assert len(af.explain(af.fuse(lambda p: p.left * p.right + 1), Pair(*af.ones((2, 2))))) == 1


def test_a_deep_expression_with_shared_parts():
    def function(x):
        for _ in range(600):
            x = (x + x) * 0.5 + 1
        return x

    assert af.fuse(function)(af.arange(3.0)).tolist() == [600, 601, 602]


def test_new_scalars_and_shapes_compile_nothing(monkeypatch):
    function = af.fuse(lambda x, beta: x * beta + 1)
    inputs = [af.asarray(np.ones(shape, np.float32)) for shape in [(100,), (7,), (300, 301), (2, 3, 4)]]
    function(inputs[0], 0.5)
    monkeypatch.setattr(compiler, "trace", lambda spec, target: pytest.fail(f"compiled {spec.name}"))
    for beta, x in enumerate(inputs):
        assert (function(x, beta + 0.25).numpy() == beta + 1.25).all()


def with_detach(x, y):
    return x * (x * y).detach()


def with_no_grad(x, y):
    with af.no_grad():
        weight = x * y
    return x * weight + y


def with_update(x, y):
    z = x * y
    z *= af.tanh(x)
    return z


@pytest.mark.parametrize(
    "function", [lambda x, y: x / (1 + af.exp(-y * x)), with_detach, with_no_grad, with_update]
)
def test_gradients_equal_the_unfused_forms(function):
    generator = np.random.default_rng(0)
    x, y = af.asarray(generator.normal(size=(4, 5))), af.asarray(generator.normal(size=5))
    found = [af.grad(lambda x, y, f=f: f(x, y).sum(), (0, 1))(x, y) for f in (af.fuse(function), function)]
    for fused, plain in zip(*found, strict=True):
        np.testing.assert_allclose(fused.numpy(), plain.numpy(), rtol=1e-13, atol=1e-15)


def test_gradients_reach_captured_tensors_from_each_result():
    w, x = af.asarray([2.0, 3.0], requires_grad=True), af.asarray([5.0, 7.0], requires_grad=True)
    first, second = af.fuse(lambda x: (x * w, x + w))(x)
    (first + 10 * second).sum().backward()
    assert (w.grad.tolist(), x.grad.tolist()) == ([15, 17], [12, 13])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.sum(),
        lambda x: x[0],
        lambda x: x.reshape(1, 2),
        lambda x: x @ x,
        lambda x: x.numpy(),
        lambda x: x if x > 0 else -x,
        lambda x: x.astype("mxfp4"),
        lambda x: x.__iadd__(1),
        lambda x: af.ones(2).fill(x),
        lambda x: None,
    ],
)
def test_what_cannot_be_fused_says_so(function):
    with pytest.raises(af.Error):
        af.fuse(function)(af.ones(2))


def test_bad_options():
    x, leaked = af.ones(2), []
    af.fuse(lambda x: leaked.append(x) or x)(x)
    for call in (
        lambda: af.fuse(3),
        lambda: af.fuse(abs, compute="int8"),
        lambda: af.fuse(abs, compute="mxfp4"),
        lambda: af.fuse(abs)(x, out=(x, x)),
        lambda: af.fuse(abs)(x, out=af.ones(3)),
        lambda: af.fuse(lambda y: y + leaked[0])(x),
    ):
        with pytest.raises(af.Error, match=r"^fuse: "):
            call()


@pytest.mark.parametrize("length", [2, 3], ids=["one kernel", "two"])
def test_no_out_truncates_a_float(length):
    outs = af.zeros(2, af.int32), af.zeros(length)
    with pytest.raises(af.OperandError, match="cannot write a result of float32 into a tensor of int32"):
        af.fuse(lambda x, y: (x + 0.5, y + 1))(af.ones(2), af.ones(length), out=outs)


def test_a_named_tuple_keeps_its_names():
    Both = collections.namedtuple("Both", "total product")
    both = af.fuse(lambda x, y: Both(x + y, x * y))(af.full((), 2.0), af.full((), 3.0))
    assert (both.total.item(), both.product.item()) == (5, 6)


def test_a_kernel_beyond_the_limit_is_refused_before_it_is_compiled():
    def chain(x, steps):
        return functools.reduce(lambda y, _: y + x, range(steps), x)

    assert af.fuse(functools.partial(chain, steps=2000))(af.ones(3)).tolist() == [2001] * 3
    with pytest.raises(af.ArgumentError, match="at most 20,000 arithmetic steps"):
        af.fuse(functools.partial(chain, steps=20_001))(af.ones(3))


def test_a_gradient_needs_no_float64_tensor_where_a_function_widens_inside(device):
    x = af.asarray([1.5, -2.0], device=device, requires_grad=True)
    af.fuse(lambda x: (x.astype("float64") * x).astype("float32"))(x).sum().backward()
    assert x.grad.tolist() == [3, -4]


def test_a_branch_on_a_fused_value_points_to_where():
    with pytest.raises(af.OperandError, match="use `where` in place of `if`"):
        af.fuse(lambda x: x if x > 0 else -x)(af.ones(3))
