"""Layers and losses in every format and on every device, against float64, which PyTorch checks in turn."""

from functools import partial

import numpy as np
import pytest

import anyfloat as af
from anyfloat import nn
from anyfloat.formats import arithmetic_format, gradient_format, promote
from anyfloat.nn import functional as F
from tests.support.devices import assert_same_bits
from tests.support.grid import BLOCKS, FLOATS, sampled
from tests.support.tensors import read

ROWS, IMAGES = (5, 12), (3, 4, 2, 5)
ACTIVATIONS = "celu elu gelu glu hardsigmoid hardswish hardtanh leaky_relu logsigmoid mish relu"
ACTIVATIONS += " relu6 selu silu softplus"
DIFFERENCES = "mse_loss rmse_loss l1_loss huber_loss smooth_l1_loss binary_cross_entropy_with_logits"


def labels(x, *numbers):
    return af.asarray(numbers, af.int32, device=x.device)


def running(x, weight, bias):
    mean, variance = (af.full(4, each, arithmetic_format(x.dtype), device=x.device) for each in (0.25, 2))
    return F.batch_norm(x, mean, variance, weight, bias)


def dropped(function, x):
    af.random.seed(0)
    return function(x, 0.4)


#: A function, and the shapes of its operands. Those in lists hold numbers from 0 to 1.
CASES = {
    **{name: (getattr(F, name), ROWS) for name in ACTIVATIONS.split()},
    **{name: (getattr(F, name), ROWS, ROWS) for name in DIFFERENCES.split()},
    "tanh gelu": (partial(F.gelu, approximate="tanh"), ROWS),
    "log_softmax": (partial(F.log_softmax, dim=0), ROWS),
    "prelu": (F.prelu, IMAGES, (4,)),
    "linear": (F.linear, (2, *ROWS), (7, 12), (7,)),
    "embedding": (lambda table: F.embedding(labels(table, 4, 0, 4, 2, 4), table, 2), ROWS),
    "dropout": (partial(dropped, F.dropout), ROWS),
    "dropout2d": (partial(dropped, F.dropout2d), IMAGES),
    "layer_norm": (lambda x, *affine: F.layer_norm(x, 12, *affine), ROWS, (12,), (12,)),
    "rms_norm": (lambda x, weight: F.rms_norm(x, 12, weight, 1e-5), ROWS, (12,)),
    "group_norm": (lambda x, *affine: F.group_norm(x, 2, *affine), IMAGES, (4,), (4,)),
    "batch_norm": (lambda x, *affine: F.batch_norm(x, None, None, *affine, True), IMAGES, (4,), (4,)),
    "instance_norm": (lambda x, *affine: F.instance_norm(x, None, None, *affine), IMAGES, (4,), (4,)),
    "running batch_norm": (running, IMAGES, (4,), (4,)),
    "normalize": (F.normalize, ROWS),
    "cross_entropy": (lambda x: F.cross_entropy(x, labels(x, 0, 11, -100, 3, 3), label_smoothing=0.1), ROWS),
    "nll_loss": (lambda x: F.nll_loss(x, labels(x, 0, 11, -100, 3, 3), reduction="none"), ROWS),
    "soft cross_entropy": (F.cross_entropy, ROWS, list(ROWS)),
    "binary_cross_entropy": (F.binary_cross_entropy, list(ROWS), list(ROWS)),
    "kl_div": (partial(F.kl_div, reduction="batchmean"), ROWS, list(ROWS)),
    "kl_div_with_logits": (F.kl_div_with_logits, ROWS, list(ROWS)),
}
#: More than the roundings on the way to any one number of these cases.
TERMS = 64


def operands_for(name, format):
    generator = np.random.default_rng(0)
    values = [
        generator.uniform(0.3, 0.7, each) if type(each) is list else generator.normal(size=each)
        for each in CASES[name][1:]
    ]
    return [
        af.asarray(each if getattr(format, "signed", True) else abs(each), af.float32).astype(format)
        for each in values
    ]


def results(function, *operands):
    leaves = [each.detach().requires_grad_() for each in operands]
    y = function(*leaves)
    y.backward(af.asarray(np.random.default_rng(1).normal(size=y.shape), af.float32, device=y.device))
    return [y.detach(), *(each.grad for each in leaves)]


def check(name, format, device):
    function, operands = CASES[name][0], operands_for(name, format)
    found = results(function, *(each.to_device(device) for each in operands))
    assert [each.dtype for each in found] == [promote([format]), *[gradient_format(format)] * len(operands)]
    for ours, exact in zip(found, results(function, *(each.astype("f64") for each in operands)), strict=True):
        error = TERMS * af.finfo(arithmetic_format(format)).eps * abs(exact).max()
        low, high = (read(each.astype(ours.dtype).astype("f64")) for each in (exact - error, exact + error))
        got = read(ours.to_device("cpu").astype("f64"))
        # A format without a sign has NaN for what is negative.
        assert (((low <= got) | np.isnan(low)) & ((got <= high) | (np.isnan(got) & np.isnan(low)))).all()


@pytest.mark.parametrize(("name", "format"), sampled(CASES, FLOATS + BLOCKS, 1))
def test_results_and_gradients_are_rounded_once(name, format, device):
    check(name, format, device)


@pytest.mark.parametrize("name", ["linear", "embedding", "layer_norm", "batch_norm", "cross_entropy"])
def test_a_replay_has_the_same_bits(name, device):
    operands, step = (
        [each.to_device(device) for each in operands_for(name, af.bfloat16)],
        partial(results, CASES[name][0]),
    )
    jitted = af.jit(step)
    for factor in (1, 2, 3):
        scaled = [each * factor for each in operands]
        for ours, plain in zip(jitted(*scaled), step(*scaled), strict=True):
            assert_same_bits(ours, plain)


@pytest.mark.parametrize(
    "layer", [partial(nn.Linear, 5, 3), partial(nn.Conv2d, 4, 3, 2)], ids=["linear", "conv"]
)
def test_autocast_rounds_a_layers_operands_and_its_gradient_apart(layer, device):
    layer, x = layer(device=device), af.random.default_rng(0).standard_normal(IMAGES, device=device)
    with af.autocast("e4m3", gradient="e5m2"):
        y = layer(x)
    seed = af.random.default_rng(1).standard_normal(y.shape, device=device)
    y.backward(seed)
    function = F.linear if isinstance(layer, nn.Linear) else F.conv2d
    narrow_x, weight = (
        each.detach().astype("e4m3").to_device("cpu").astype("f64") for each in (x, layer.weight)
    )
    expected = function(narrow_x, weight.requires_grad_(), layer.bias.detach().to_device("cpu"))
    expected.backward(seed.astype("e5m2").to_device("cpu").astype("f64"))
    for ours, exact in ((y, expected), (layer.weight.grad, weight.grad)):
        assert ours.dtype is af.float32
        np.testing.assert_allclose(ours.tolist(), exact.tolist(), atol=TERMS * 2.0**-23)


def test_dropout_keeps_its_share_and_whole_channels():
    af.random.seed(0)
    kept = nn.Dropout(0.25)(af.ones(40_000)).numpy()
    assert set(kept) == {0, np.float32(4 / 3)} and abs(np.mean(kept > 0) - 0.75) < 5 * 0.0022
    channels = nn.Dropout2d(0.5)(af.ones((20, 20, 3, 3))).numpy()
    assert (channels == channels[..., :1, :1]).all() and 100 < np.count_nonzero(channels[..., 0, 0]) < 300
    assert (
        nn.Dropout(1.0)(af.ones(3)).tolist() == [0] * 3
        and nn.Dropout().eval()(af.ones(3)).tolist() == [1] * 3
    )


def test_masked_logits_and_ignored_rows_give_no_nan_gradient():
    x = af.asarray([[0.0, -np.inf, 0.0], [1.0, 2.0, 3.0]], requires_grad=True)
    F.cross_entropy(x, af.asarray([0, -100])).backward()
    assert x.grad.tolist() == [[-0.5, 0, 0.5], [0, 0, 0]]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (
            lambda x: F.mse_loss(x[:, :1], x[:, 0]),
            af.ShapeError,
            r"mse_loss: the target must have .*\(2, 1\)",
        ),
        (lambda x: F.l1_loss(x, x, reduction="avg"), af.ArgumentError, "l1_loss: reduction"),
        (
            lambda x: F.cross_entropy(x, af.zeros(3, "int64")),
            af.ShapeError,
            r"labels of shape \(2,\), got \(3,\)",
        ),
        (lambda x: F.cross_entropy(x, af.zeros(2)), af.OperandError, "a label must be an integer"),
        (lambda x: F.binary_cross_entropy(x * 2, x), af.ArgumentError, "must be from 0 to 1"),
        (lambda x: nn.Linear(4, 2)(x), af.ShapeError, r"linear: .*\(2, 3\) and \(2, 4\)"),
        (lambda x: nn.Embedding(2, 2)(af.asarray([2])), af.IndexingError, "from 0 to 1"),
        (lambda x: nn.BatchNorm1d(3)(x[:1]), af.ShapeError, "more than one value"),
        (lambda x: F.instance_norm(x), af.ShapeError, "instance_norm: .*more than one value"),
        (lambda x: nn.InstanceNorm1d(3)(x), af.ShapeError, "with 3 channels"),
        (lambda x: nn.Embedding.from_pretrained(x[0]), af.ShapeError, "must be a matrix"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call(af.ones((2, 3)))
