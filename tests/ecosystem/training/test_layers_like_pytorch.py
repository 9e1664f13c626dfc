"""The basic layers and the losses against PyTorch, in float64."""

import numpy as np
import pytest

import anyfloat as af

torch = pytest.importorskip("torch")

IMAGE = (3, 4, 2, 2)
PLAIN = "ReLU ReLU6 Hardtanh LeakyReLU ELU SELU CELU GELU SiLU Mish Sigmoid Tanh Hardswish"
MORE = "Softplus LogSigmoid GLU PReLU Flatten Identity"
LAYERS = [(name, (), IMAGE) for name in [*PLAIN.split(), *MORE.split()]] + [
    ("GELU", ("tanh",), IMAGE),
    ("Softmax", (1,), IMAGE),
    ("LogSoftmax", (1,), IMAGE),
    ("PReLU", (4,), IMAGE),
    ("Unflatten", (1, (2, 2)), IMAGE),
    ("PixelShuffle", (2,), IMAGE),
    ("PixelUnshuffle", (2,), IMAGE),
    ("Linear", (2, 3), IMAGE),
    ("LayerNorm", ((2, 2),), IMAGE),
    ("RMSNorm", (2, 1e-5), IMAGE),
    ("GroupNorm", (2, 4), IMAGE),
    ("BatchNorm1d", (4,), (5, 4)),
    ("BatchNorm2d", (4, 1e-3, None), IMAGE),
    ("BatchNorm3d", (4, 1e-3, 0.3, False), (*IMAGE, 2)),
    ("InstanceNorm1d", (4,), (4, 5)),
    ("InstanceNorm1d", (4, 1e-3, 0.3, True, True), (3, 4, 5)),
    ("InstanceNorm2d", (4, 1e-3, None, True, True), IMAGE),
    ("InstanceNorm2d", (3, 1e-3, 0.3, True, True), (3, 2, 2)),
    ("InstanceNorm3d", (4,), (*IMAGE, 2)),
]
generator = np.random.default_rng(0)
X, CHANCES, WEIGHT = generator.normal(size=(3, 4, 2)), generator.random((3, 4, 2)), generator.random(4)
LABELS = np.array([[0, 3], [1, 2], [2, 1]])
LOSSES = [
    *[(name, X, CHANCES, {}) for name in ("MSELoss", "L1Loss", "KLDivLoss", "CrossEntropyLoss")],
    ("HuberLoss", X, CHANCES, {"delta": 0.5}),
    ("SmoothL1Loss", X, CHANCES, {"beta": 0.5}),
    ("KLDivLoss", X, CHANCES, {"log_target": True}),
    ("BCELoss", CHANCES**2, CHANCES, {"weight": WEIGHT[:2]}),
    ("BCEWithLogitsLoss", X, CHANCES, {"weight": WEIGHT[:2], "pos_weight": WEIGHT[2:]}),
    ("CrossEntropyLoss", X[..., 0], LABELS[:, 0], {}),
    ("CrossEntropyLoss", X, LABELS, {"weight": WEIGHT, "ignore_index": 1, "label_smoothing": 0.25}),
    ("CrossEntropyLoss", X, CHANCES, {"weight": WEIGHT, "label_smoothing": 0.25}),
    ("NLLLoss", X, LABELS, {"weight": WEIGHT, "ignore_index": 1}),
]


def results(layer, tensor, x, *others):
    x = tensor(x).requires_grad_()
    y = layer(x, *map(tensor, others))
    (y * tensor(np.random.default_rng(1).normal(size=tuple(y.shape)))).sum().backward()
    return [y, x.grad, *(each.grad for each in layer.parameters()), *layer.state_dict().values()]


def assert_alike(ours, theirs, *inputs):
    pairs = zip(results(ours, af.asarray, *inputs), results(theirs, torch.tensor, *inputs), strict=True)
    for found, expected in pairs:
        assert found.shape == tuple(expected.shape)
        np.testing.assert_allclose(found.tolist(), expected.tolist(), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(("name", "arguments", "shape"), LAYERS)
def test_layers(name, arguments, shape):
    ours, theirs = getattr(af.nn, name)(*arguments).to("f64"), getattr(torch.nn, name)(*arguments).double()
    for each in theirs.parameters():
        torch.nn.init.normal_(each, generator=torch.Generator().manual_seed(0))
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict({key: value.numpy().copy() for key, value in theirs.state_dict().items()})
    for seed, mode in enumerate((True, True, False)):
        assert_alike(ours.train(mode), theirs.train(mode), np.random.default_rng(seed).normal(0, 3, shape))


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize(("name", "x", "target", "options"), LOSSES)
@pytest.mark.filterwarnings("ignore:reduction. 'mean' divides")
def test_losses(name, x, target, options, reduction):
    def made(library, tensor):
        given = {key: tensor(value) if key.endswith("weight") else value for key, value in options.items()}
        return getattr(library.nn, name)(reduction=reduction, **given)

    assert_alike(made(af, af.asarray), made(torch, torch.tensor), x, target)


def test_layers_and_losses_that_need_a_word_more():
    table = torch.nn.Embedding(4, 3, padding_idx=1).double()
    ours = af.nn.Embedding(4, 3, padding_idx=1, dtype="f64")
    ours.load_state_dict({"weight": table.weight.detach().numpy()})
    for layer, tensor in ((ours, af.asarray), (table, torch.tensor)):
        (layer(tensor(LABELS)) ** 3).sum().backward()
    np.testing.assert_allclose(ours.weight.grad.numpy(), table.weight.grad, rtol=1e-12)

    class Written(torch.nn.Module):
        def __init__(self, forward):
            super().__init__()
            self.forward = forward

    theirs = torch.nn.functional
    # PyTorch's own hardsigmoid has float32's sixth in its gradient.
    assert_alike(af.nn.Hardsigmoid(), Written(lambda x: theirs.relu6(x + 3) / 6), X * 3)
    assert_alike(af.nn.RMSELoss(), Written(lambda x, y: theirs.mse_loss(x, y).sqrt()), X, CHANCES)
    assert_alike(*(each.nn.KLDivLoss(reduction="batchmean") for each in (af, torch)), X, CHANCES)
    found = af.nn.functional.kl_div_with_logits(af.asarray(X[0]), af.asarray(CHANCES[0]))
    expected = theirs.kl_div(
        torch.tensor(X[0]).log_softmax(-1), torch.tensor(CHANCES[0]), reduction="batchmean"
    )
    assert found.item() == pytest.approx(expected.item(), rel=1e-12)


@pytest.mark.parametrize(
    "function",
    [
        lambda F, x, y: F.layer_norm(x, (2,), x[0, 0], x[0, 1]),
        lambda F, x, y: F.rms_norm(x, (2,), x[0, 0], 1e-3),
        lambda F, x, y: F.group_norm(x, 2),
        lambda F, x, y: F.batch_norm(x, None, None, x[0, :, 0], x[1, :, 0], True),
        lambda F, x, y: F.instance_norm(x.swapaxes(1, 2), weight=x[0, 0], bias=x[0, 1]),
        lambda F, x, y: F.gelu(F.linear(x, x[0], x[1, :, 0])),
        lambda F, x, y: F.cross_entropy(x, y, ignore_index=1, label_smoothing=0.1),
        lambda F, x, y: F.nll_loss(x, y),
        lambda F, x, y: F.binary_cross_entropy_with_logits(x, x[0] + 0 * x),
        lambda F, x, y: F.embedding(y, x[0]),
    ],
)
def test_second_derivatives(function):
    first = af.grad(lambda x: (function(af.nn.functional, x, af.asarray(LABELS)) ** 3).sum())
    found, x = (
        af.grad(lambda x: (first(x) * af.asarray(CHANCES)).sum())(af.asarray(X)),
        torch.tensor(X).requires_grad_(),
    )
    (slope,) = torch.autograd.grad(
        (function(torch.nn.functional, x, torch.tensor(LABELS)) ** 3).sum(), x, create_graph=True
    )
    (slope * torch.tensor(CHANCES)).sum().backward()
    np.testing.assert_allclose(found.numpy(), x.grad, rtol=1e-8, atol=1e-10)


def test_initial_values_are_spread_as_pytorchs():
    def samples(nn, empty):
        layers = (
            nn.Linear(200, 100),
            nn.Conv2d(30, 70, 3),
            nn.ConvTranspose2d(30, 70, 3),
            nn.Embedding(200, 100),
        )
        names = (
            "xavier_uniform_",
            "xavier_normal_",
            "kaiming_uniform_",
            "kaiming_normal_",
            "orthogonal_",
            "trunc_normal_",
        )
        drawn = [getattr(nn.init, name)(empty((100, 50, 4))) for name in names]
        return [np.abs(each.detach().numpy()) for each in (*(layer.weight for layer in layers), *drawn)]

    af.random.seed(0), torch.manual_seed(0)
    for pair in zip(samples(af.nn, af.empty), samples(torch.nn, torch.empty), strict=True):
        # Of 20,000 samples, these quantiles vary by under 1.5% between draws.
        np.testing.assert_allclose(*(np.quantile(each, [0.5, 0.9, 0.99]) for each in pair), rtol=0.06)


def test_a_checkpoint_goes_to_pytorch_and_back(tmp_path):
    from safetensors.torch import load_file, save_file

    def model(nn, tensor):
        parts = {
            "list": nn.ModuleList([nn.Linear(2, 3), nn.BatchNorm1d(3)]),
            "free": nn.ParameterList([tensor(2)]),
        }
        return nn.ModuleDict(parts | {"named": nn.ParameterDict({"gain": tensor(3)})})

    ours, theirs = model(af.nn, af.ones).to("bf16"), model(torch.nn, torch.zeros).bfloat16()
    af.save(tmp_path / "ours.safetensors", ours.state_dict())
    theirs.load_state_dict(load_file(tmp_path / "ours.safetensors"))
    save_file(theirs.state_dict(), tmp_path / "theirs.safetensors")
    again = model(af.nn, af.zeros)
    again.load_state_dict(af.load(tmp_path / "theirs.safetensors"))
    assert list(again.state_dict()) == list(theirs.state_dict())
    assert [x.tolist() for x in again.state_dict().values()] == [
        x.tolist() for x in ours.state_dict().values()
    ]


@pytest.mark.parametrize("format", ["float32", "bfloat16", "float8_e4m3fn"])
def test_a_state_of_pytorch_tensors_loads(format):
    theirs, ours = torch.nn.Linear(2, 3).to(getattr(torch, format)), af.nn.Linear(2, 3)
    ours.load_state_dict(theirs.state_dict(keep_vars=True))
    assert ours.weight.tolist() == theirs.weight.float().tolist()


def test_an_optimizer_state_of_bfloat16_pytorch_tensors_loads():
    weight, own = torch.ones(2, dtype=torch.bfloat16), af.ones(2, dtype="bf16", requires_grad=True)
    weight.grad = torch.ones_like(weight)
    theirs, ours = (
        torch.optim.AdamW([weight], foreach=False),
        af.optim.AdamW([own], foreach=False, fused=True),
    )
    theirs.step()
    ours.load_state_dict(theirs.state_dict())
    assert ours.state[own]["exp_avg"].tolist() == theirs.state[weight]["exp_avg"].tolist()


@pytest.mark.parametrize("freeze", [True, False])
def test_a_pretrained_table(freeze):
    def observed(nn, tensor):
        matrix = tensor(X[0].copy())
        layer = nn.Embedding.from_pretrained(matrix, freeze, padding_idx=-1)
        matrix[0] = 7
        rows = layer(tensor(LABELS))
        if not freeze:
            rows.sum().backward()
        return (
            rows.tolist(),
            rows.requires_grad,
            freeze or layer.weight.grad.tolist(),
            list(layer.state_dict()),
        )

    assert observed(af.nn, af.asarray) == observed(torch.nn, torch.tensor)


def test_an_assigned_state_brings_its_memory_and_format():
    def observed(nn, tensor):
        model = nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1d(4))
        old = model[0].weight
        model[0].bias.requires_grad_(False)
        state = {"0.weight": tensor(X[0].copy()), "0.bias": tensor(WEIGHT), "1.running_var": tensor(WEIGHT)}
        keys = model.load_state_dict(state, strict=False, assign=True)
        state["0.weight"][0] = 7
        return (
            set(keys.missing_keys) - {"1.num_batches_tracked"},
            model[0].weight is old,
            [(name, each.requires_grad) for name, each in model.named_parameters()],
            [(name, str(x.dtype).split(".")[-1], x.tolist()) for name, x in model.state_dict().items()],
        )

    assert observed(af.nn, af.asarray) == observed(torch.nn, torch.tensor)
