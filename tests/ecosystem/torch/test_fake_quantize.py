"""`fake_quantize` against PyTorch's own casts and gfloat, in eager mode and through each tracer."""

import gfloat
import gfloat.formats
import numpy as np
import pytest

import anyfloat as af

torch = pytest.importorskip("torch")
fake_quantize = pytest.importorskip("anyfloat.torch").fake_quantize


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()
    torch.manual_seed(0)


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


#: Each gives a function of PyTorch's tensors for a function and an example.
TRACERS = {
    "eager": lambda function, x: function,
    "aot_eager": lambda function, x: torch.compile(function, backend="aot_eager", fullgraph=True),
    "anyfloat": lambda function, x: torch.compile(function, backend="anyfloat", fullgraph=True),
    "export": lambda function, x: torch.export.export(Calling(function), (x,)).module(),
}


def through(x, dtype):
    return x.to(dtype).to(x.dtype)


def rounding_both_ways(x):
    return fake_quantize(x.T, af.FloatFormat(5, 2), gradient="e4m3")


@pytest.mark.parametrize("tracer", TRACERS)
def test_values_and_gradients_are_rounded(tracer):
    x = torch.randn(4, 8, requires_grad=True)
    seed = torch.randn(8, 4)
    function = TRACERS[tracer](lambda x: fake_quantize(x.T, af.float8_e5m2, gradient="e4m3"), x)
    result = function(x)
    result.backward(seed)
    assert torch.equal(result, through(x.T, torch.float8_e5m2))
    assert torch.equal(x.grad.T, through(seed, torch.float8_e4m3fn))


def test_it_survives_from_torch():
    x = torch.randn(4, 8)
    seed = torch.randn(8, 4)
    own = af.asarray(x, copy=True).requires_grad_()
    result = af.from_torch(rounding_both_ways, x)(own)
    result.backward(af.asarray(seed))
    assert result.tolist() == through(x.T, torch.float8_e5m2).tolist()
    assert own.grad.T.tolist() == through(seed, torch.float8_e4m3fn).tolist()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_blocks_run_along_the_last_axis(dtype):
    x = torch.randn(2, 32, dtype=dtype, requires_grad=True)
    result = fake_quantize(x, "mxfp4")
    format = gfloat.formats.format_info_mxfp4_e2m1
    rows = x.detach().double().numpy()
    expected = [gfloat.quantize_block(format, row, gfloat.compute_scale_amax) for row in rows]
    assert result.dtype is dtype
    assert result.tolist() == np.array(expected).tolist()
    result.backward(x)
    assert torch.equal(x.grad, x)


def test_a_compiled_function_follows_its_format():
    function = torch.compile(fake_quantize, backend="aot_eager", fullgraph=True)
    x = torch.tensor([1.3])
    formats = [af.FloatFormat(4, 1), af.FloatFormat(4, 2), af.FloatFormat(4, 4), "int4", "e3m1"]
    assert [function(x, each).item() for each in formats] == [1.5, 1.25, 1.3125, 1, 1.5]
    assert [function(x, "e3m1", rounding=each).item() for each in ("down", "up")] == [1, 1.5]


@pytest.mark.parametrize("tracer", [*TRACERS, "from_torch"])
def test_stochastic_rounding_draws_anew_each_time(tracer):
    def twice(x):
        return torch.stack([fake_quantize(x, "e2m1", rounding="stochastic") for _ in range(2)])

    x = torch.full((4000,), 1.125)
    function = TRACERS.get(tracer, af.from_torch)(twice, x)
    draws = [row for _ in range(4) for row in function(x).tolist()]
    assert len(set(map(tuple, draws))) == 8
    assert set(np.ravel(draws)) == {1, 1.5}
    assert abs(np.mean(draws) - 1.125) < 0.006  # 5 standard errors


def test_stochastic_rounding_follows_pytorch_s_seed():
    draws = []
    for _ in range(2):
        torch.manual_seed(3)
        draws.append(fake_quantize(torch.full((100,), 1.25), "mxfp4", rounding="stochastic").tolist())
    assert draws[0] == draws[1]


@pytest.mark.parametrize(
    "options", [("mxfp4",), ("float32",), ("e4m3", "stochastic", "e5m2", torch.tensor(7))]
)
def test_it_is_a_well_formed_op(options):
    x = torch.randn(40, 3).T.requires_grad_()
    outcomes = torch.library.opcheck(torch.ops.anyfloat.fake_quantize.default, (x, *options))
    assert set(outcomes.values()) == {"SUCCESS"}


@pytest.mark.parametrize(
    ("x", "format", "options", "message"),
    [
        (torch.ones(2, dtype=torch.int64), "e4m3", {}, "expected a float tensor"),
        (np.ones(2), "e4m3", {}, "got ndarray"),
        (torch.ones(2), "complex64", {}, "needs a real"),
        (torch.ones(2), "e4m3", {"gradient": "e99"}, "unknown format"),
        (torch.ones(2), "e4m3", {"rounding": "near"}, "rounding"),
    ],
)
def test_bad_arguments_raise(x, format, options, message):
    with pytest.raises(af.Error, match=message):
        fake_quantize(x, format, **options)


def test_it_passes_straight_through_in_forward_mode_and_under_torch_func():
    x, tangent = torch.tensor([0.3, 1.2]), torch.tensor([1.1, 2.0])
    value, passed = torch.func.jvp(lambda x: fake_quantize(x, "e2m1"), (x,), (tangent,))
    gradient = torch.func.grad(lambda x: fake_quantize(x, "e2m1", gradient="e5m2") @ tangent)(x)
    assert (value.tolist(), passed.tolist(), gradient.tolist()) == ([0.5, 1], tangent.tolist(), [1, 2])
