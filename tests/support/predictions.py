"""A tiny GPT-2 that reads bytes, and NumPy's account of what a sweep should find in it."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from anyfloat.errors import ModelError
from tests.support.models import gpt2_logits

CONTEXT, WIDTH, DEPTH, WORDS = 48, 32, 2, 128
TEXT = (
    "The ferry leaves twice a day in winter,\nand only if the wind allows it. Most of the passengers know "
    "one "
    "another, and sit in the same seats."
)
_SHAPES = {"attn.c_attn": (1, 3), "attn.c_proj": (1, 1), "mlp.c_fc": (1, 4), "mlp.c_proj": (4, 1)}
MATRICES = ["transformer.wte", *(f"transformer.h.{n}.{name}" for n in range(DEPTH) for name in _SHAPES)]


class Bytes:
    """A tokenizer that needs no package."""

    def __init__(self, opening=()):
        self._opening = list(opening)

    def encode(self, text, special=True):
        return self._opening * special + [each % WORDS for each in text.encode()]

    def decode(self, ids):
        return bytes(ids).decode()

    def chat(self, messages):
        raise ModelError("it has no template")


def random_weights():
    normal = np.random.default_rng(0).normal
    weights = {"wte.weight": normal(0, 0.3, (WORDS, WIDTH)), "wpe.weight": normal(0, 0.3, (CONTEXT, WIDTH))}
    for name in ("ln_f", *(f"h.{n}.ln_{place}" for n in range(DEPTH) for place in (1, 2))):
        weights |= {f"{name}.weight": normal(1, 0.1, WIDTH), f"{name}.bias": normal(0, 0.1, WIDTH)}
    for n in range(DEPTH):
        for name, (inputs, outputs) in _SHAPES.items():
            weights[f"h.{n}.{name}.weight"] = normal(0, 0.1, (inputs * WIDTH, outputs * WIDTH))
            weights[f"h.{n}.{name}.bias"] = normal(0, 0.1, outputs * WIDTH)
    return {f"transformer.{name}": x.astype(np.float32) for name, x in weights.items()}


def write(folder, weights, **options):
    sizes = {"n_embd": WIDTH, "n_head": 4, "n_layer": DEPTH, "n_positions": CONTEXT, "vocab_size": WORDS}
    folder = Path(folder)
    folder.mkdir(exist_ok=True)
    config = {"model_type": "gpt2"} | sizes | options
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text("{}")
    save_file(weights, folder / "model.safetensors")
    return folder


def rounded(weights, format, names=MATRICES):
    return weights | {f"{name}.weight": weights[f"{name}.weight"].astype(format) for name in names}


def _log_softmax(x):
    return x - np.logaddexp.reduce(x, axis=-1, keepdims=True)


def expected(reference, weights, windows, opening=(), logits=gpt2_logits):
    """Perplexity, divergence and agreement, for windows of bytes."""
    wanted, got = (
        np.concatenate([_log_softmax(logits(w, [*opening, *each[:-1]]))[len(opening) :] for each in windows])
        for w in (reference, weights)
    )
    targets = [token for each in windows for token in each[1:]]
    return (
        np.exp(-got[np.arange(len(got)), targets].mean()),
        (np.exp(wanted) * (wanted - got)).sum(-1).mean(),
        (wanted.argmax(-1) == got.argmax(-1)).mean(),
    )
