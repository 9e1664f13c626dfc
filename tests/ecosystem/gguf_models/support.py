"""Tiny models of each family, with tokenizers that are trained here. It can be imported without extras."""

import json
import os

import numpy as np
import pytest
from safetensors.numpy import save_file

import anyfloat as af

needs_llama_cpp = pytest.mark.skipif("GGML_LIBRARY" not in os.environ, reason="needs GGML_LIBRARY")

TEXTS = [
    "Hello, world! It's 2024, and we've 1234567 reasons; I'LL go. DON'T",
    "two  spaces,   three\tand a tab\n\n\nlines \r\n end  ",
    "emoji 🦙🦙 and 😶‍🌫️, naïve café, 日本語のテキスト, Привет, ½ ٣٤",
    "def camelCase(x):\n    return x[0] += 3.14159 / HTTPServer // ok/\n",
    "<|im_start|>user\nWhy?<|im_end|>\n<|im_start|>assistant\n<think>so</think>",
    "   leading spaces",
    "",
]
TEMPLATE = (
    "{% for each in messages %}<|im_start|>{{ each.role }}\n{{ each.content }}{{ eos_token }}\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
SPECIAL = ["<unk>", "<s>", "</s>", "<|im_start|>", "<|im_end|>", "<|turn|>"]
#: It is padded beyond each tokenizer's.
VOCAB_SIZE = 640
ROW = np.random.default_rng(0).integers(0, VOCAB_SIZE, 48).tolist()
#: These are in the tokenizer.json of Llama 3, of Qwen and of Mistral Nemo.
PATTERNS = {
    "llama3": r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+",
    "qwen": r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+",
    "tekken": r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
}
_LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
_LINEAR = {"rope_type": "linear", "factor": 4.0}
#: Each has its tokenizer and its config.
FAMILIES = {
    "smollm": ("digits", {"model_type": "llama", "tie_word_embeddings": True, "rope_theta": 1e5}),
    "llama2": (
        "prepend",
        {"model_type": "llama", "attention_bias": True, "mlp_bias": True, "rope_scaling": _LINEAR},
    ),
    "llama3": ("llama3", {"model_type": "llama", "rope_scaling": _LLAMA3, "rms_norm_eps": 1e-2}),
    "mistral": ("tekken", {"model_type": "mistral", "head_dim": 32, "sliding_window": 64}),
    "qwen2": ("qwen", {"model_type": "qwen2", "tie_word_embeddings": True, "rope_scaling": _LINEAR}),
    "qwen3": ("qwen", {"model_type": "qwen3", "head_dim": 32, "rope_theta": 1e6}),
    "gpt2": ("gpt2", {"model_type": "gpt2", "tie_word_embeddings": True}),
    "untied gpt2": ("gpt2", {"model_type": "gpt2", "tie_word_embeddings": False}),
}


def _byte_level(kind):
    from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

    tokenizer = Tokenizer(models.BPE(ignore_merges=kind in ("llama3", "tekken")))
    # It is trained without splitting, so that its merges cross the ends of words and a wrong split shows.
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=560,
        special_tokens=SPECIAL,
        initial_alphabet=alphabet,
        show_progress=False,
        max_token_length=5,
    )
    tokenizer.train_from_iterator(TEXTS, trainer)
    steps = [pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=kind not in PATTERNS)]
    if kind in PATTERNS:
        steps.insert(0, pre_tokenizers.Split(Regex(PATTERNS[kind]), "isolated"))
    if kind == "digits":
        steps.insert(0, pre_tokenizers.Digits(individual_digits=True))
    if kind == "qwen":
        tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def _sentencepiece(kind):
    from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

    trained = Tokenizer(models.BPE())
    trained.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    trained.train_from_iterator(
        TEXTS[:2] + TEXTS[3:4], trainers.BpeTrainer(vocab_size=200, show_progress=False, max_token_length=6)
    )
    learnt = json.loads(trained.to_str())["model"]
    texts = [*SPECIAL, *(f"<0x{byte:02X}>" for byte in range(256)), *learnt["vocab"]]
    vocabulary = {text: number for number, text in enumerate(texts)}
    merges = [*map(tuple, learnt["merges"])]
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=True))
    tokenizer.add_special_tokens(SPECIAL)
    if kind == "prepend":
        tokenizer.normalizer = trained.normalizer
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=kind, split=False)
    steps = [
        decoders.Replace("▁", " "),
        decoders.ByteFallback(),
        decoders.Fuse(),
        decoders.Strip(" ", left=1),
    ]
    tokenizer.decoder = decoders.Sequence(steps)
    return tokenizer


def write_tokenizer(folder, kind):
    from tokenizers import AddedToken, processors

    tokenizer = _sentencepiece(kind) if kind in ("prepend", "first", "never") else _byte_level(kind)
    tokenizer.add_tokens([AddedToken(each, normalized=False) for each in ("<think>", "</think>")])
    if kind not in ("digits", "qwen", "gpt2"):
        tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.save(str(folder / "tokenizer.json"))
    roles = {"bos_token": "<s>", "eos_token": "<|im_end|>", "unk_token": "<unk>", "pad_token": "<unk>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(roles | {"chat_template": TEMPLATE}))


def _layers(config):
    """Each layer's shape of weight, and its size of bias or None."""
    width = config["hidden_size"]
    family = config["model_type"]
    layers = {} if config.get("tie_word_embeddings") else {"lm_head": ((VOCAB_SIZE, width), None)}
    if family == "gpt2":
        sizes = {"attn.c_attn": (1, 3), "attn.c_proj": (1, 1), "mlp.c_fc": (1, 4), "mlp.c_proj": (4, 1)}
        block = {name: ((a * width, b * width), b * width) for name, (a, b) in sizes.items()}
        block |= dict.fromkeys(("ln_1", "ln_2"), ((width,), width))
        layers |= {f"h.{n}.{name}": each for n in range(2) for name, each in block.items()}
        tables = {"wte": ((VOCAB_SIZE, width), None), "wpe": ((256, width), None)}
        return layers | tables | {"ln_f": ((width,), width)}
    head = config.get("head_dim", width // 4)
    inner = config["intermediate_size"]
    shapes = {"self_attn.q_proj": (4 * head, width), "self_attn.o_proj": (width, 4 * head)}
    shapes |= dict.fromkeys(("self_attn.k_proj", "self_attn.v_proj"), (2 * head, width))
    shapes |= {
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
    }
    block = {}
    for name, shape in shapes.items():
        has_bias = config.get("mlp_bias" if "mlp" in name else "attention_bias")
        has_bias = has_bias or (family == "qwen2" and name[-6] in "qkv")
        block[name] = (shape, shape[0] if has_bias else None)
    block |= dict.fromkeys(("input_layernorm", "post_attention_layernorm"), ((width,), None))
    if family == "qwen3":
        block |= dict.fromkeys(("self_attn.q_norm", "self_attn.k_norm"), ((head,), None))
    layers |= {f"model.layers.{n}.{name}": each for n in range(2) for name, each in block.items()}
    return layers | {"model.embed_tokens": ((VOCAB_SIZE, width), None), "model.norm": ((width,), None)}


def write_model(folder, family, *, width=64, tokenizer=None, **options):
    kind, own = FAMILIES[family]
    config = {
        "hidden_size": width,
        "num_attention_heads": 4,
        "num_hidden_layers": 2,
        "vocab_size": VOCAB_SIZE,
    }
    config |= {"max_position_embeddings": 256, "eos_token_id": [2, 5]}
    if own["model_type"] != "gpt2":
        config |= {"intermediate_size": 2 * width, "num_key_value_heads": 2}
    config |= own | options
    generator = np.random.default_rng(0)
    tensors = {}
    for name, (shape, bias) in _layers(config).items():
        mean, deviation = (1, 0.2) if len(shape) == 1 else (0, width**-0.5)
        tensors[f"{name}.weight"] = generator.normal(mean, deviation, shape).astype(np.float32)
        if bias:
            tensors[f"{name}.bias"] = generator.normal(0, 0.2, bias).astype(np.float32)
    folder.mkdir(parents=True, exist_ok=True)
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    write_tokenizer(folder, tokenizer or kind)
    return folder


def edit(path, change):
    """Call `change` on the contents of a JSON file."""
    contents = json.loads(path.read_text(encoding="utf-8"))
    change(contents)
    path.write_text(json.dumps(contents))


def exported(model, path):
    from anyfloat.models.export.gguf.target import GgufTarget

    GgufTarget(model).write(path, model)
    return path


def error_of(logits, expected):
    """The root of the mean squared difference, as a share of that of the logits."""
    logits, expected = (each.numpy() if isinstance(each, af.Tensor) else each for each in (logits, expected))
    return np.linalg.norm(logits - expected) / np.linalg.norm(expected)
