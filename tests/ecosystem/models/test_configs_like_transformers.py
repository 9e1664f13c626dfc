"""Configs that people have edited, against what transformers makes of the same folder."""

import json

import numpy as np
import pytest

import anyfloat as af
from tests.ecosystem.models.support import LLAMA, LLAMA3, SIZES, assert_close, randomised

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

ROPE = {"rope_type": "llama3", "rope_theta": 500.0, **LLAMA3}


def edit(folder, changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("llama", {"logit_cap": 3, "trained_by": {"run": 7}, "chunk_size_feed_forward": 0}),
        ("llama", {"sliding_window": 4, "use_sliding_window": True, "max_window_layers": 0}),
        ("llama", {"rope_interleaved": True, "use_mrope": True, "partial_rotary_factor": 0.5}),
        ("llama", {"auto_map": {"AutoTokenizer": ["own.Tokenizer", None]}, "add_cross_attention": False}),
        ("llama", {"rope_scaling": {"rope_type": "linear", "type": "yarn", "factor": 2.0, "beta": 1}}),
        ("llama", {"rope_parameters": ROPE, "original_max_position_embeddings": 16}),
        ("mistral", {"attention_bias": True, "mlp_bias": True, "final_logit_softcapping": 1.0}),
        ("qwen2", {"sliding_window": 4, "attention_bias": False, "seq_length": 8}),
        ("qwen3", {"mlp_bias": True, "query_pre_attn_scalar": 3}),
        ("gpt2", {"rope_theta": 5.0, "hidden_act": "relu", "n_vocab": 3}),
        ("gpt2", {"num_attention_heads": 2}),
    ],
)
def test_language_models(tmp_path, family, changes):
    kind = transformers.AutoModelForCausalLM
    randomised(
        kind, transformers.AutoConfig.for_model(family, **SIZES if family == "gpt2" else LLAMA), tmp_path
    )
    edit(tmp_path, changes)
    tokens = np.random.default_rng(0).integers(0, 64, (1, 40))
    assert_close(
        af.models.load(tmp_path)(tokens), kind.from_pretrained(tmp_path)(torch.tensor(tokens)).logits
    )


def test_a_resnet(tmp_path):
    kind = transformers.AutoModelForImageClassification
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1], num_labels=5)
    randomised(kind, config, tmp_path)
    edit(tmp_path, {"id2label": None, "label2id": None, "num_labels": 5, "image_size": 19})
    images = np.random.default_rng(0).normal(size=(1, 3, 19, 19)).astype("f4")
    assert_close(
        af.models.load(tmp_path)(images), kind.from_pretrained(tmp_path)(torch.tensor(images)).logits
    )
