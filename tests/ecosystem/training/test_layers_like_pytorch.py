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
