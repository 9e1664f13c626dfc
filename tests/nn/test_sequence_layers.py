"""Attention layers, transformers and recurrent layers, in every format."""

import copy

import numpy as np
import pytest

import anyfloat as af
from anyfloat import nn
from tests.support.grid import BLOCKS, FLOATS
from tests.support.values import arithmetic_type, assert_rounded, values_of


def formats(*common):
    """Each costs dozens of kernels, so the default run takes only a few."""
    every = [each for each in FLOATS if each.signed] + BLOCKS
    return [
        pytest.param(each, id=str(each), marks=() if each in common else pytest.mark.whole_grid)
        for each in every
    ]


def outcomes(layer, run, format, device):
    """A result and the gradients, each with what the same rounded numbers give in float64."""
    generator = np.random.default_rng(0)
    x = af.asarray(generator.normal(size=(4, 2, 8)), format, device=device)
    twin, found = copy.deepcopy(layer).to("cpu").to("f64"), []
    for module, given in ((layer, x), (twin, x.to_device("cpu").astype("f64"))):
        result = run(module, given.requires_grad_())
        seed = np.random.default_rng(1).integers(-1, 2, result.shape)
        result.backward(af.asarray(seed, af.float32, device=result.device))
        found.append([result.detach(), given.grad, *(each.grad for each in module.parameters())])
    assert found[0][0].dtype is (af.float32 if format in BLOCKS else format)
    return [(x, values_of(exact)) for x, exact in zip(*found, strict=True)]


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
@pytest.mark.parametrize("format", formats(af.float8_e4m3fn))
def test_a_recurrent_layer_is_rounded_once(kind, format, device):
    af.random.seed(0)
    layer, wide = kind(8, 8, num_layers=2, dtype=format, device=device), arithmetic_type(format)
    for x, exact in outcomes(layer, lambda layer, x: layer(x)[0], format, device):
        assert_rounded(x, exact, np.full(exact.shape, 64 * np.finfo(wide).eps), wide)


@pytest.mark.parametrize("format", formats(af.bfloat16))
def test_a_transformer_layer_is_as_near_as_its_format_allows(format, device):
    af.random.seed(0)
    layer = nn.TransformerEncoderLayer(8, 2, 8, 0.0, "gelu", dtype=format, device=device)
    # Ten results are stored on the way. Each is off by half a step, and by a few steps of the arithmetic.
    step = float(af.finfo(af.float32 if format in BLOCKS else format).eps)
    bound = 10 * (step / 2 + 4 * np.finfo(arithmetic_type(format)).eps)
    for x, exact in outcomes(layer, lambda layer, x: layer(x, is_causal=True), format, device):
        assert np.linalg.norm(values_of(x) - exact) <= bound * np.linalg.norm(exact)


def test_a_wide_state_stays_wide_from_one_call_to_the_next():
    layer, x = nn.LSTM(2, 3, dtype="bf16"), af.random.normal(size=(4, 2), dtype="bf16")
    start = (af.zeros((1, 3)), af.zeros((1, 3)))
    whole, parts = layer(x, start), layer(x[2:], layer(x[:2], start)[1])
    assert (parts[0].dtype, parts[1][1].dtype, layer(x)[1][1].dtype) == (af.bfloat16, af.float32, af.bfloat16)
    np.testing.assert_allclose(parts[1][1].tolist(), whole[1][1].tolist(), atol=1e-6)


def test_a_recurrent_layer_has_second_derivatives():
    layer, x = nn.LSTM(1, 2, dtype="f64", device="cpu"), af.asarray(0.3, "f64", device="cpu")
    slope = af.grad(lambda x: layer(af.broadcast_to(x, (3, 1)))[0].sum())
    assert af.grad(slope)(x).item() == pytest.approx(
        ((slope(x + 1e-5) - slope(x - 1e-5)) / 2e-5).item(), abs=1e-8
    )


def test_causality_needs_no_mask_and_dropout_ends_with_training():
    layer, x = nn.TransformerEncoderLayer(8, 2, 8, dropout=0.5), af.random.normal(size=(5, 8))
    assert not af.allclose(layer.self_attn(x, x, x)[1], layer.self_attn(x, x, x)[1])
    layer.eval()
    masked = layer(x, nn.Transformer.generate_square_subsequent_mask(5))
    assert af.allclose(layer(x, is_causal=True), masked, atol=1e-5)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: nn.MultiheadAttention(4, 3), af.ArgumentError, "multiple of num_heads"),
        (lambda x: nn.MultiheadAttention(4, 2)(x, x[:, :1], x[:, :1]), af.ShapeError, r"\(S, batch, 4\)"),
        (
            lambda x: nn.MultiheadAttention(4, 2)(x, x, x, x[..., 0]),
            af.ShapeError,
            r"padding_mask .* \(2, 3\)",
        ),
        (lambda x: nn.TransformerEncoderLayer(4, 2, 4, activation="tanh"), af.ArgumentError, "'gelu'"),
        (lambda x: nn.LSTM(5, 4)(x), af.ShapeError, r"\(steps, batch, 5\)"),
        (lambda x: nn.LSTM(4, 4)(x, x), af.OperandError, "a pair"),
        (lambda x: nn.LSTM(4, 4)(x[:0]), af.ShapeError, "one step"),
        (lambda x: nn.GRU(4, 4)(x, x), af.ShapeError, r"\(1, 2, 4\)"),
        (lambda x: nn.GRU(4, 4, proj_size=2), af.ArgumentError, "proj_size"),
    ],
)
def test_bad_input_is_explained(call, error, words):
    with pytest.raises(error, match=words):
        call(af.ones((3, 2, 4)))


@pytest.mark.parametrize("name", ["posit16", "q4_k"])
def test_the_causal_mask_serves_formats_that_have_no_infinity(name):
    layer = nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True)
    x = af.random.normal(size=(1, 3, 8))
    with af.precision(name):
        mask = nn.Transformer.generate_square_subsequent_mask(3)
        assert layer(x, mask).tolist() == layer(x, mask != 0).tolist()
    mask = nn.Transformer.generate_square_subsequent_mask(2, dtype="posit16")
    assert mask.tolist() == [[0, -(2.0**56)], [0, 0]]


def test_a_transformer_layer_takes_an_array_with_a_padding_mask():
    layer = nn.TransformerEncoderLayer(4, 2, 4, dropout=0.0)
    x = np.arange(8, dtype=np.float32).reshape(2, 4)
    padding = af.asarray([False, True])
    alone = layer(af.asarray(x[:1]))
    np.testing.assert_allclose(
        values_of(layer(x, src_key_padding_mask=padding)[:1]), values_of(alone), atol=1e-5
    )
