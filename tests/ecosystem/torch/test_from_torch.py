"""`from_torch` on small modules, against PyTorch."""

import copy
import gc
import inspect
import logging
import subprocess
import sys
import weakref
from collections import namedtuple

import numpy as np
import pytest

import anyfloat as af
from anyfloat.core import interception
from anyfloat.frontends.torch.importing import imported

pytest.importorskip("torch")
pytest.importorskip("transformers")

from tests.ecosystem.torch.architectures import assert_close, randomized, torch, values

nn = torch.nn
Pair = namedtuple("Pair", ["sum", "rest"])


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def mlp():
    return randomized(nn.Sequential(nn.Linear(64, 32), nn.LayerNorm(32), nn.GELU(), nn.Linear(32, 4)))


def rounded(x, format, axis=-1):
    return torch.from_dlpack(af.quantize(af.asarray(x.detach()), format, axis=axis).astype("float32"))


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(10, 8)
        self.head = nn.Linear(8, 10, bias=False)
        self.head.weight = self.embedding.weight
        self.frozen = nn.Parameter(torch.randn(8), requires_grad=False)
        self.register_buffer("kept", torch.randn(8))
        self.register_buffer("transient", torch.randn(8), persistent=False)
        self.plain = torch.randn(8)

    def forward(self, ids, scale=1.0, *, extra=None):
        x = self.embedding(ids) * self.frozen + self.kept * self.transient + self.plain
        logits = self.head(x if extra is None else x + extra["shift"]) * scale
        return {"logits": logits, "pair": Pair(x.sum(), [None, "text", 3])}


IDS = torch.tensor([[1, 2, 3]])
LAYER = nn.Linear(3, 2)


def test_the_tree_is_the_original_s():
    model = Tied()
    got = af.from_torch(model, IDS)
    assert isinstance(got, af.nn.Module)
    assert list(got.state_dict()) == list(model.state_dict())
    assert [name for name, _ in got.named_buffers()] == ["kept", "transient"]
    assert got.head.weight is got.embedding.weight
    assert [x.requires_grad for x in got.parameters()] == [False, True]


def test_it_is_called_as_the_original_is():
    model = Tied()
    got = af.from_torch(model, IDS)
    shift = torch.randn(8)
    result = got(IDS.numpy(), 2.0, extra={"shift": af.asarray(shift)})
    assert_close(result["logits"], model(IDS, 2.0, extra={"shift": shift})["logits"])
    assert type(result["pair"]) is Pair
    assert result["pair"].rest == [None, "text", 3]
    assert_close(got(scale=3.0, ids=IDS.T[:2])["logits"], model(IDS.T[:2], 3.0)["logits"])


def test_each_name_of_a_tied_weight_can_be_replaced():
    model = Tied()
    got = af.from_torch(model, IDS)
    model.embedding.weight = nn.Parameter(torch.randn(10, 8).half().float())
    got.embedding.weight = af.nn.Parameter(af.asarray(model.embedding.weight.detach()).astype("float16"))
    assert_close(got(IDS)["logits"], model(IDS)["logits"])


@pytest.mark.parametrize("shares", [False, True])
def test_weights_are_copied_or_shared(shares):
    model = mlp()
    x = torch.randn(3, 64)
    before = model(x)
    got = imported(model, (x,), {}, shares=shares)
    model[3].bias.data += 1
    assert_close(got(x), before + shares)


def test_the_original_s_weights_are_let_go():
    model = mlp()
    x = torch.randn(3, 64)
    expected = model(x[:2]).detach()
    got = af.from_torch(model, x)
    storage = weakref.ref(model[0].weight.untyped_storage())
    del model
    gc.collect()
    assert storage() is None
    assert_close(got(x[:2]), expected)


def test_a_deep_copy_has_its_own_weights():
    model = mlp()
    x = torch.randn(3, 64)
    first = af.from_torch(model, x)
    second = copy.deepcopy(first).to("mxfp4")
    assert_close(first(x), model(x))
    assert second[0].weight.nbytes == 32 * 64 * 17 // 32
    assert np.abs(values(second(x)) - values(first(x))).max() > 0.01


def test_training_follows_pytorch_s():
    model = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(16, 3))
    x = torch.randn(5, 2, 4, 4)
    got = af.from_torch(model, x)
    for module, optim in ((model, torch.optim), (got, af.optim)):
        optimizer = optim.SGD(module.parameters(), lr=0.1, momentum=0.9)
        for _ in range(3):
            optimizer.zero_grad()
            (module(x) ** 2).mean().backward()
            optimizer.step()
    for name, expected in model.state_dict().items():
        assert_close(got.state_dict()[name], expected)
    assert_close(got.eval()(x), model.eval()(x))


def test_dropout_follows_the_mode():
    x = torch.ones(1000)
    got = af.from_torch(nn.Dropout(0.5).eval(), x)
    assert got(x).tolist() == x.tolist()
    draws = [tuple(got.train()(x).tolist()) for _ in range(4)]
    assert len(set(draws)) == 4
    assert all(set(each) == {0, 2} for each in draws)


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor, weight):
        ctx.factor = factor
        ctx.save_for_backward(weight)
        return x.round(), x.argmax()

    @staticmethod
    def backward(ctx, gradient, _):
        return -ctx.factor * gradient * ctx.saved_tensors[0], None, None


reverse = Reversal.apply


def stopped(x):
    with torch.no_grad():
        scale = x.abs().max()
    return x / scale + x.detach() * x


@pytest.mark.parametrize(
    "function",
    [
        stopped,
        lambda x: reverse(x * x, 3.0, x.sin())[0],
        lambda x: torch.utils.checkpoint.checkpoint(torch.tanh, x, use_reentrant=True),
        lambda x: torch.utils.checkpoint.checkpoint(torch.tanh, x, use_reentrant=False),
        lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)),
        lambda x: x[x > 0] * x.max().item(),
    ],
    ids=["no_grad", "backward", "reentrant", "checkpoint", "cond", "reading"],
)
def test_gradients_take_the_original_s_way(function):
    got = af.from_torch(function, torch.zeros(4))
    for x in (torch.tensor([0.5, -1.0, 2.0, 0.3]), torch.tensor([0.5, -1.0, -2.0, -0.3])):
        own = af.asarray(x, copy=True).requires_grad_()
        expected = function(x.requires_grad_())
        expected.sum().backward()
        got(own).sum().backward()
        assert_close(own.grad, x.grad)
        for _ in range(3):
            assert_close(got(own.detach()), expected)


def test_a_while_loop_runs_as_long_as_the_values_say():
    def doubled(x):
        return torch.while_loop(lambda x: x.sum() < 100, lambda x: (x * 2,), (x,))[0]

    got = af.from_torch(doubled, torch.ones(2))
    assert [got(torch.full((2,), start)).tolist() for start in (1.0, 30.0)] == [[64, 64], [60, 60]]


def test_autocast_in_the_model_is_kept():
    def product(x):
        with torch.autocast("cpu", torch.bfloat16):
            return x @ x.T

    x = torch.randn(3, 4)
    got = af.from_torch(product, x)(x)
    assert got.dtype is af.bfloat16
    assert_close(got, product(x), 2**-7)


def test_writes_reach_the_arguments_and_copies_stay_apart():
    def step(x):
        old = x.clone()
        x.add_(1)
        return old, old.clone()

    x = torch.zeros(2)
    first, second = af.from_torch(step, x)(x)
    second[...] = 5
    assert (x.tolist(), first.tolist()) == ([1, 1], [0, 0])


def test_a_function_s_tensors_become_parameters():
    layer = nn.Linear(64, 32)
    weight = torch.randn(32, 4)
    hidden = {"shift": torch.randn(4)}

    def function(x):
        return layer(x) @ weight + hidden["shift"] * torch.tensor(2.0)

    x = torch.randn(3, 64)
    got = af.from_torch(function, x)
    assert sorted(got.state_dict()) == ["layer.bias", "layer.weight", "tensor_0", "weight"]
    got.to("mxfp4")
    expected = (x @ rounded(layer.weight, "mxfp4").T + layer.bias) @ rounded(weight, "mxfp4", 0)
    assert_close(got(x[:2]), expected[:2] + 2 * hidden["shift"])


def test_a_state_dict_is_rounded_once_along_the_summed_axis():
    weight = torch.randn(64, 32)
    got = af.from_torch(lambda x: x @ weight, torch.ones(64)).to("mxfp4")
    new = torch.randn(64, 32)
    got.load_state_dict({"weight": new})
    assert_close(got.weight, rounded(new, "mxfp4", 0), 0)


@pytest.mark.parametrize(
    ("format", "activations"),
    [
        ("float64", "float64"),
        ("float16", "float16"),
        ("e5m10b20", "e5m10b20"),
        ("e4m3", "f32"),
        ("q4_0", "f32"),
    ],
)
def test_to_sets_the_activations(format, activations):
    model = mlp()
    x = torch.randn(3, 64)
    got = af.from_torch(model, x).to(format)
    assert got.activations is got(x).dtype is af.dtype(activations)
    model.double().load_state_dict({name: torch.tensor(values(w)) for name, w in got.state_dict().items()})
    assert_close(got(x), model(x.double()), 0.01 if got.activations.bits == 16 else 1e-5)


def test_wide_activations_are_not_rounded_to_narrow_weights():
    class Gain(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Embedding(4, 8)
            self.weight = nn.Parameter(torch.randn(8) / 100)

        def forward(self, ids):
            return (self.table(ids) + self.table(ids - 1)) * (1 + self.weight)

    model = Gain().bfloat16()
    got = af.from_torch(model, IDS)
    got.activations = "float32"
    assert got.weight.dtype is af.bfloat16
    assert_close(got(IDS), model.float()(IDS), 1e-6)


@pytest.mark.parametrize("format", ["float16", "bfloat16", "e5m10b20"])
def test_a_mask_s_least_value_stays_finite(format):
    def masked(x, mask):
        least = torch.finfo(torch.float32).min
        fills = [
            (1 - mask) * least,
            torch.where(mask > 0, 0, torch.tensor(least)),
            x.masked_fill(mask < 1, -1e9),
        ]
        return torch.stack(fills).softmax(-1)

    x = torch.zeros(2, 2)
    mask = torch.tensor([[1.0, 0.0], [0.0, 0.0]])
    assert af.from_torch(masked, x, mask).to(format)(x, mask).tolist() == [[[1, 0], [0.5, 0.5]]] * 3


@pytest.mark.parametrize("approximate", ["none", "tanh"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_tail_of_gelu_is_zero_as_in_pytorch(approximate, dtype):
    model = nn.GELU(approximate)
    x = torch.tensor([-13.5, -9.5, -3, 0.5, torch.nan], dtype=dtype)
    got = af.from_torch(model, x)(x)
    assert_close(got, model(x), 1e-6)
    assert got[:2].tolist() == model(x)[:2].tolist() == [0, 0]


def test_bits_are_those_of_the_original_s_dtype():
    x = torch.randn(3)
    got = af.from_torch(lambda x: (x * 2).view(torch.int32), x).to("float64")
    assert got(x).tolist() == (x * 2).view(torch.int32).tolist()


@pytest.mark.parametrize("kind", ["lstm", "transformer"])
def test_pytorch_s_own_layers_match(kind):
    x = torch.randn(4, 2, 8)
    if kind == "lstm":
        model = nn.LSTM(8, 4, bidirectional=True)
        inputs = {"input": x}
    else:
        model = nn.Transformer(8, 2, 1, 1, 16, batch_first=True).eval()
        inputs = {"src": x, "tgt": x + 1, "tgt_mask": model.generate_square_subsequent_mask(2)}
    assert_close(af.from_torch(model, **inputs)(**inputs)[0], model(**inputs)[0])


def test_it_runs_on_a_device(device):
    model = mlp()
    x = torch.randn(3, 64)
    got = af.from_torch(model, x).to(device)(x)
    assert got.device is af.zeros((), device=device).device
    assert_close(got, model(x))


def test_repeated_calls_are_replayed(caplog):
    model = mlp()
    x = torch.randn(3, 64)
    got = af.from_torch(model, x)
    with af.no_grad(), caplog.at_level(logging.DEBUG, "anyfloat.jit"):
        for _ in range(4):
            x = torch.randn(3, 64)
            assert_close(got(x), model(x))
        steps = []
        sys.setprofile(lambda frame, event, _: steps.append(frame.f_code.co_name))
        try:
            got(x)
        finally:
            sys.setprofile(None)
    assert not [each for each in caplog.records if each.name == "anyfloat.jit"]
    assert "linear" not in steps


def test_a_whole_training_step_can_be_jitted(caplog):
    model = mlp()
    x = torch.randn(3, 64)
    got = af.from_torch(model, x)
    optimizer = af.optim.SGD(got.parameters(), lr=0.1)

    @af.jit
    def step(x):
        optimizer.zero_grad()
        (got(x) ** 2).mean().backward()
        optimizer.step()

    reference = torch.optim.SGD(model.parameters(), lr=0.1)
    with caplog.at_level(logging.INFO, "anyfloat.jit"):
        for _ in range(4):
            step(af.asarray(x, copy=True))
            reference.zero_grad()
            (model(x) ** 2).mean().backward()
            reference.step()
    assert_close(got(x), model(x))
    assert not [each for each in caplog.records if each.name == "anyfloat.jit"]


def test_an_interceptor_is_told_each_op_s_layer_and_line():
    class Noting(interception.Interceptor):
        def run(self, op, arguments, keywords):
            origins.append((op.name, *interception.origin()))
            return op.function(*arguments, **keywords)

    origins = []
    got = af.from_torch(Tied(), IDS)
    with interception.intercepting(Noting()):
        got(IDS)
    line = inspect.getsourcelines(Tied.forward)[1] + 2
    assert ("linear", "head", f"{__file__}:{line}") in origins


@torch.library.custom_op("anyfloat_tests::mystery", mutates_args=())
def mystery(x: torch.Tensor) -> torch.Tensor:
    return x + 1


mystery.register_fake(torch.empty_like)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x if x.sum() > 0 else -x, "depends on a tensor's values"),
        (lambda x: torch.from_numpy(x.numpy()), "hands a tensor's memory"),
        (lambda x: x @ torch.ones(5, 5), r"fails at .* float32\[3\]"),
        (lambda x: mystery(x), "no op anyfloat_tests.mystery"),
        (lambda x: IDS.add_(1) * x, "writes at .* no argument or buffer"),
        (lambda x: LAYER(x.long()), "multiplies int64 by float weights in LAYER"),
    ],
    ids=["branch", "numpy", "shape", "op", "write", "integers"],
)
def test_a_failure_is_one_short_error_with_the_line(function, cause, capfd):
    with pytest.raises(af.Error, match=cause) as caught:
        af.from_torch(function, torch.ones(3))
    assert f"{__file__}:{function.__code__.co_firstlineno}" in str(caught.value)
    assert len(str(caught.value).splitlines()) == 1
    assert caught.value.__context__ is None
    assert capfd.readouterr() == ("", "")


def test_later_calls_are_checked_too():
    got = af.from_torch(Tied(), IDS)
    with pytest.raises(af.ArgumentError, match="unexpected keyword argument 'size'"):
        got(IDS, size=3)
    with pytest.raises(af.Error, match="embedding") as caught:
        got(IDS + 100)
    assert __file__ in caught.value.__notes__[0]
    got.frozen = af.nn.Parameter(af.ones(1))
    with pytest.raises(af.ShapeError, match=r"frozen must keep the shape \(8,\)"):
        got(IDS)


def test_pytorch_is_imported_only_when_needed():
    code = """
import sys, anyfloat as af
assert "torch" not in sys.modules
sys.modules["torch"] = None
for call in (lambda: af.from_torch(abs), lambda: __import__("anyfloat.torch")):
    try:
        call()
    except af.Error as error:
        print(error)
"""
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert printed.count("pip install 'anyfloat[torch]'") == 2
