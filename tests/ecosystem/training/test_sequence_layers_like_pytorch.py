"""Attention layers, transformers and recurrent layers against PyTorch's, in float64."""

import numpy as np
import pytest

import anyfloat as af

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:enable_nested_tensor", "ignore:Support for mismatched")


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def hidden(*shape):
    """The first key is always seen, since PyTorch's layers can give NaN otherwise."""
    return (normal(*shape) > 0.3) & (np.arange(shape[-1]) > 0)


def flat(tree):
    if isinstance(tree, tuple | list):
        return [leaf for each in tree for leaf in flat(each)]
    return [] if tree is None else [tree]


def called(layer, convert, arguments, keywords):
    """The results, and the inputs that have gradients. An array that is given twice becomes one tensor."""
    made = {}

    def converted(x):
        if isinstance(x, tuple):
            return tuple(map(converted, x))
        if not isinstance(x, np.ndarray):
            return x
        return made.setdefault(id(x), convert(x).requires_grad_(x.dtype != bool))

    results = layer(*converted(arguments), **{name: converted(x) for name, x in keywords.items()})
    return flat(results), [each for each in made.values() if each.requires_grad]


def compare(name, settings, *arguments, **keywords):
    af.random.seed(0)
    ours = getattr(af.nn, name)(**settings, dtype=af.float64, device="cpu")
    theirs = getattr(torch.nn, name)(**settings, dtype=torch.float64)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    theirs.load_state_dict({key: torch.tensor(x.numpy()) for key, x in ours.state_dict().items()})
    generator = np.random.default_rng(0)
    with torch.no_grad():
        for each in theirs.parameters():  # so that no bias is 0
            each += torch.tensor(generator.normal(0, 0.2, each.shape))
    ours.load_state_dict({key: x.numpy() for key, x in theirs.state_dict().items()})

    found = []
    for layer, convert in ((ours, lambda x: af.asarray(x, device="cpu")), (theirs, torch.tensor)):
        results, inputs = called(layer, convert, arguments, keywords)
        sum((each * convert(normal(*each.shape))).sum() for each in results).backward()
        found.append([*results, *(each.grad for each in (*inputs, *layer.parameters()))])
    for x, y in zip(*found, strict=True):
        np.testing.assert_allclose(
            x.detach().numpy(), y.detach().numpy(), rtol=1e-10, atol=1e-11, strict=True
        )


X, MEMORY, ALONE = normal(3, 2, 8), normal(5, 2, 8), normal(3, 8)
LATER = ~np.tri(3, dtype=bool)
HEADS = {
    "self": ({}, (X, X, X), {"attn_mask": LATER, "is_causal": True}),
    "memory": ({}, (X, MEMORY, MEMORY), {"key_padding_mask": hidden(2, 5), "attn_mask": hidden(4, 3, 5)}),
    "apart": ({"bias": False, "batch_first": True}, (X, X + 1, X * 2), {"attn_mask": normal(2, 2)}),
    "other widths": ({"kdim": 3, "vdim": 4}, (X, normal(5, 2, 3), normal(5, 2, 4)), {}),
    "added keys": (
        {"add_bias_kv": True, "add_zero_attn": True},
        (X, X, X),
        {
            "key_padding_mask": hidden(2, 3),
            "attn_mask": LATER,
            "is_causal": True,
            "average_attn_weights": False,
        },
    ),
    "no batch": ({}, (ALONE, ALONE, ALONE), {"key_padding_mask": normal(3), "attn_mask": normal(2, 3, 3)}),
}


@pytest.mark.parametrize("need_weights", [True, False])
@pytest.mark.parametrize(("settings", "arguments", "keywords"), HEADS.values(), ids=HEADS)
def test_multihead_attention(settings, arguments, keywords, need_weights):
    settings = {"embed_dim": 8, "num_heads": 2, **settings}
    compare("MultiheadAttention", settings, *arguments, **keywords, need_weights=need_weights)


@pytest.mark.parametrize("options", [{}, {"norm_first": True, "activation": "gelu", "bias": False}], ids=str)
def test_transformer(options):
    sizes = {"d_model": 8, "nhead": 2, "num_encoder_layers": 2, "num_decoder_layers": 2, "dim_feedforward": 6}
    masks = {"src_mask": hidden(5, 5), "tgt_mask": LATER, "memory_mask": hidden(3, 5)}
    paddings = {
        "src_key_padding_mask": hidden(2, 5),
        "tgt_key_padding_mask": hidden(2, 3),
        "memory_key_padding_mask": hidden(2, 5)[::-1].copy(),
    }
    compare("Transformer", {**sizes, "dropout": 0.0, **options}, MEMORY, X, **masks, **paddings)


def test_the_causal_mask():
    masks = [each.Transformer.generate_square_subsequent_mask(3).tolist() for each in (af.nn, torch.nn)]
    assert masks[0] == masks[1]


RECURRENT = [
    ("LSTM", {}, (X,)),
    (
        "LSTM",
        {"num_layers": 2, "bidirectional": True, "proj_size": 3},
        (X, (normal(4, 2, 3), normal(4, 2, 4))),
    ),
    ("LSTM", {"bias": False, "batch_first": True}, (ALONE, (normal(1, 4), normal(1, 4) + 1))),
    ("GRU", {"num_layers": 2, "bidirectional": True, "batch_first": True}, (X, normal(4, 3, 4))),
    ("GRU", {"bias": False, "num_layers": 2, "dropout": 1.0}, (ALONE,)),
    ("LSTMCell", {}, (ALONE, (normal(3, 4), normal(3, 4) + 1))),
    ("LSTMCell", {"bias": False}, (normal(8),)),
    ("GRUCell", {}, (normal(8), normal(4))),
]


@pytest.mark.parametrize(("name", "settings", "arguments"), RECURRENT)
def test_recurrent_layers(name, settings, arguments):
    compare(name, {"input_size": 8, "hidden_size": 4, **settings}, *arguments)
