"""`torch.compile(backend="anyfloat")` on small modules, against eager PyTorch."""

import copy

import pytest

import anyfloat as af

pytest.importorskip("torch")
pytest.importorskip("transformers")

from tests.ecosystem.torch.architectures import assert_close, randomized, torch

nn = torch.nn


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()
    torch.manual_seed(0)


def compiled(model, *, dynamic=None, **options):
    return torch.compile(model, backend="anyfloat", dynamic=dynamic, options=options)


def rounded(x, format):
    """Give the rounded values, with a gradient that passes straight through."""
    return x + (torch.from_dlpack(af.asarray(x.detach()).astype(format).astype("float32")) - x).detach()


def test_training_follows_eager():
    model = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(16, 3))
    twin = copy.deepcopy(model)
    x = torch.randn(5, 2, 4, 4)
    labels = torch.randint(3, (5,))
    for module in (model, compiled(twin)):
        optimizer = torch.optim.SGD(module.parameters(), lr=0.1, momentum=0.9)
        for _ in range(5):
            optimizer.zero_grad()
            nn.functional.cross_entropy(module(x), labels).backward()
            optimizer.step()
    for name, expected in model.state_dict().items():
        assert_close(twin.state_dict()[name], expected)


def test_a_graph_with_a_factorization_that_checks_for_errors_trains():
    def function(a):
        return torch.linalg.inv(a).sum() + torch.linalg.cholesky(a @ a.T).sum()

    a = torch.tensor([[2.0, 1], [0.5, 3]], requires_grad=True)
    expected = function(a)
    (gradient,) = torch.autograd.grad(expected, a)
    ours = compiled(function)
    for _ in range(3):  # the last call is a replay
        result = ours(a)
        assert_close(result, expected)
        assert_close(torch.autograd.grad(result, a)[0], gradient)


def test_no_arithmetic_is_left_to_pytorch():
    model = compiled(randomized(nn.Sequential(nn.Linear(8, 8), nn.Tanh())))
    x = torch.randn(3, 8)
    model(x).backward(x)
    with torch.profiler.profile() as profile:
        model(x).backward(x)
    names = {event.name for event in profile.events()}
    assert "CompiledFunctionBackward" in names
    assert not names & {"aten::addmm", "aten::mm", "aten::tanh", "aten::tanh_backward", "aten::sum"}


@pytest.mark.parametrize("dynamic", [False, True])
def test_outputs_have_eager_s_strides_and_aliases(dynamic):
    def function(x, count):
        y = x.T * 2
        count.add_(1)
        return y, y[1:, ::2], x[1], x.clone(), x.sum(0).expand(2, -1), x.T.contiguous(), (x > 0).half(), y[:0]

    x = torch.randn(4, 6)
    count = torch.zeros(())
    got = compiled(function, dynamic=dynamic)(x, count)
    assert count.item() == 1
    expected = function(x, count)
    x += 1
    for outputs in (got, expected):
        outputs[0].neg_()
    for own, other in zip(got, expected, strict=True):
        assert (own.dtype, own.stride(), own.tolist()) == (other.dtype, other.stride(), other.tolist())


def test_graph_breaks_and_dynamic_shapes():
    def function(x):
        y = nn.functional.adaptive_avg_pool1d(x.sin().transpose(1, 2), 1).view(x.shape[0], -1)
        if y.sum() > 0:
            return y * x.shape[1] ** 0.5
        return y[y < 0] - x.shape[0] // 2

    model = compiled(function)
    for size in range(2, 8):
        x = torch.rand(size, size + 1, 3) * (-1) ** size
        assert_close(model(x), function(x))


@pytest.mark.parametrize("is_norm_first", [False, True])
def test_the_fused_ops_of_pytorch_s_transformer(is_norm_first):
    activation = "gelu" if is_norm_first else "relu"
    layer = nn.TransformerEncoderLayer(
        8, 2, 16, activation=activation, batch_first=True, norm_first=is_norm_first
    )
    attention = randomized(layer).self_attn
    weights = (attention.in_proj_weight, attention.in_proj_bias, *attention.out_proj.parameters())
    padding = torch.arange(5) > torch.tensor([[4], [2]])
    causal = torch.ones(5, 5, dtype=torch.bool).triu(1)

    def function(x):
        fused = torch._native_multi_head_attention(x, x, x, 8, 2, *weights, padding, True, is_norm_first, 1)
        return layer(x), layer(x, src_key_padding_mask=padding), layer(x, causal, padding), *fused

    x = torch.randn(2, 5, 8)
    with torch.no_grad():
        for got, expected in zip(compiled(function)(x), function(x), strict=True):
            assert_close(got, expected)


def test_dtype_and_compute_round_both_passes():
    layer = randomized(nn.Linear(64, 32))
    x = torch.randn(2, 3, 64, requires_grad=True)
    expected = nn.functional.linear(rounded(x.tanh(), "mxfp8"), rounded(layer.weight, "mxfp4"), layer.bias)
    model = compiled(nn.Sequential(nn.Tanh(), layer), dtype="mxfp4", compute=af.mxfp8)
    with torch.no_grad():
        assert_close(model(x), expected)
    seed = torch.randn_like(expected)
    leaves = (x, layer.weight, layer.bias)
    gradients = [torch.autograd.grad(each, leaves, seed) for each in (model(x), expected)]
    for got, wanted in zip(*gradients, strict=True):
        assert_close(got, wanted)


@pytest.mark.parametrize("memory", ["own", "numpy"])
def test_weights_are_packed_again_after_any_write_and_only_then(memory, monkeypatch):
    from anyfloat.frontends.torch import weights

    packings = []
    packed = weights.packed
    monkeypatch.setattr(weights, "packed", lambda *given: packings.append(1) or packed(*given))
    layer = nn.Linear(64, 8, bias=False)
    if memory == "numpy":
        layer.weight.data = torch.from_numpy(layer.weight.detach().numpy().copy())
    model = compiled(layer, dtype="q8_0")
    x = torch.randn(3, 64)
    writes = [
        lambda: None,
        lambda: layer.weight.mul_(2),
        lambda: layer.weight.data[3, 5].add_(1),
        lambda: layer.load_state_dict({"weight": torch.randn(8, 64)}),
        lambda: setattr(layer.weight, "data", torch.randn(8, 64)),
    ]
    with torch.no_grad():
        for count, write in enumerate(writes, 1):
            write()
            expected = x @ rounded(layer.weight.clone(), "q8_0").T
            for _ in range(3):
                assert_close(model(x), expected)
            assert len(packings) == count


def test_a_weight_that_the_graph_updates_is_not_rounded():
    weight = nn.Parameter(torch.randn(4, 32))
    expected = weight.detach() + 0.001
    with torch.no_grad():
        compiled(lambda: weight.add_(0.001), dtype="mxfp4")()
    assert_close(weight, expected, 1e-6)


def test_random_ops_follow_pytorch_s_seed():
    model = compiled(nn.Dropout(0.5))
    x = torch.ones(1000)
    runs = []
    for _ in range(2):
        torch.manual_seed(1)
        runs.append([tuple(model(x).tolist()) for _ in range(4)])
    assert runs[0] == runs[1]
    assert len(set(runs[0])) == 4


def test_a_checkpoint_repeats_its_dropout():
    def function(x):
        return torch.utils.checkpoint.checkpoint(
            lambda x: nn.functional.dropout(x) * x, x, use_reentrant=False
        )

    model = compiled(function)
    for _ in range(3):
        x = torch.ones(1000, requires_grad=True)
        result = model(x)
        result.sum().backward()
        assert set(result.tolist()) == {0, 2}
        assert x.grad.tolist() == (2 * result).tolist()


def test_it_runs_on_a_device(device):
    layer = randomized(nn.Linear(8, 4))
    x = torch.randn(3, 8)
    model = compiled(layer, device=device)
    with torch.inference_mode():
        for _ in range(2):
            assert_close(model(x), layer(x))
            layer.weight.data += 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "mxfp4"}, "the options are dtype, compute and device, got 'format'"),
        ({"dtype": "mxfp5"}, "unknown format"),
        ({"compute": "int8"}, "compute must be a real float or block format"),
        ({"device": "abacus"}, "abacus"),
    ],
)
def test_a_bad_option_raises(options, message):
    with pytest.raises(af.Error, match=message):
        compiled(nn.Linear(2, 2), **options)(torch.ones(2))


@torch.library.custom_op("anyfloat_tests::riddle", mutates_args=())
def riddle(x: torch.Tensor) -> torch.Tensor:
    return x + 1


riddle.register_fake(torch.empty_like)


def test_a_missing_op_raises_with_its_name_and_line():
    def function(x):
        return riddle(x)

    line = function.__code__.co_firstlineno + 1
    with (
        torch._dynamo.config.patch(suppress_errors=True),
        pytest.raises(af.ModelError, match=rf"no op anyfloat_tests\.riddle.*test_backend\.py:{line}"),
    ):
        compiled(function)(torch.ones(2))
