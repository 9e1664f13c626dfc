"""Tiny checkpoints in the layout of transformers, and plain NumPy models in float64 that read them."""

import json

import numpy as np
from safetensors.numpy import save_file

#: The ids below 256 are the bytes of UTF-8.
START, END, VOCABULARY = 256, 257, 258
TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}{{ message.role }}: {{ message.content }}{{ eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"
)


def write_tokenizer(folder, template=None):
    """A token for each byte. It puts START before a text."""
    printable = {*range(33, 127), *range(161, 173), *range(174, 256)}
    others = iter(range(256, 512))
    vocabulary = {chr(byte if byte in printable else next(others)): byte for byte in range(256)}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False) | {"special": True}
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    parts = [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": START, "content": "<s>", **flags}, {"id": END, "content": "</s>", **flags}],
        "pre_tokenizer": level,
        "decoder": level,
        "post_processor": {
            "type": "TemplateProcessing",
            "single": parts,
            "pair": [*parts, {"Sequence": {"id": "B", "type_id": 1}}],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [START], "tokens": ["<s>"]}},
        },
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }
    config = {"bos_token": "<s>", "eos_token": "</s>"} | ({"chat_template": template} if template else {})
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def _write(folder, config, shapes, template):
    generator, tensors = np.random.default_rng(0), {}
    for name, shape in shapes.items():
        is_gain = len(shape) == 1 and name.endswith("weight")
        tensors[name] = generator.normal(is_gain, 0.2, shape).astype(np.float32)
    folder.mkdir(parents=True, exist_ok=True)
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config, indent=1))
    write_tokenizer(folder, template)
    return folder


def write_llama(folder, *, template=None, **options):
    """A folder with a random Llama of two layers and a tokenizer. `options` go into its config."""
    config = {
        "model_type": "llama",
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "num_hidden_layers": 2,
        "vocab_size": VOCABULARY,
        "max_position_embeddings": 1024,
        "tie_word_embeddings": True,
    } | options
    width, inner = config["hidden_size"], config["intermediate_size"]
    shared = width // config["num_attention_heads"] * config["num_key_value_heads"]
    layer = {
        "self_attn.q_proj": (width, width),
        "self_attn.k_proj": (shared, width),
        "self_attn.v_proj": (shared, width),
        "self_attn.o_proj": (width, width),
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
        "input_layernorm": (width,),
        "post_attention_layernorm": (width,),
    }
    shapes = {"model.embed_tokens.weight": (config["vocab_size"], width), "model.norm.weight": (width,)}
    for n in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{n}.{name}.weight": shape for name, shape in layer.items()}
    if not config["tie_word_embeddings"]:
        shapes["lm_head.weight"] = (config["vocab_size"], width)
    return _write(folder, config, shapes, template)


def write_gpt2(folder):
    config = {"model_type": "gpt2", "n_embd": 32, "n_head": 4, "n_layer": 2, "vocab_size": VOCABULARY}
    layer = {"attn.c_attn": (32, 96), "attn.c_proj": (32, 32), "mlp.c_fc": (32, 128), "mlp.c_proj": (128, 32)}
    layer |= {"ln_1": (32,), "ln_2": (32,)}
    layers = {f"h.{n}.{name}": shape for n in range(2) for name, shape in layer.items()} | {"ln_f": (32,)}
    shapes = {"transformer.wte.weight": (VOCABULARY, 32), "transformer.wpe.weight": (1024, 32)}
    for name, shape in layers.items():
        shapes |= {f"transformer.{name}.weight": shape, f"transformer.{name}.bias": shape[-1:]}
    return _write(folder, config, shapes, None)


def _attention(query, key, value):
    """Each is (tokens, heads, features)."""
    key, value = (np.repeat(each, query.shape[1] // key.shape[1], 1) for each in (key, value))
    scores = query.transpose(1, 0, 2) @ key.transpose(1, 2, 0) / np.sqrt(query.shape[2])
    chances = np.tril(np.exp(scores - scores.max(-1, keepdims=True)))
    mixed = chances / chances.sum(-1, keepdims=True) @ value.transpose(1, 0, 2)
    return mixed.transpose(1, 0, 2).reshape(len(query), -1)


def llama_logits(tensors, tokens, rounded=lambda x: x):
    """For the default sizes of `write_llama`. `rounded` is applied to what meets a matrix."""

    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * tensors[f"{name}.weight"]

    def project(x, name):
        return rounded(x) @ tensors[f"{name}.weight"].T

    def turned(x):
        angles = np.arange(len(x))[:, None, None] * 10000.0 ** -(np.arange(4) / 4)
        pairs = (x[..., :4] + 1j * x[..., 4:]) * np.exp(1j * angles)
        return np.concatenate([pairs.real, pairs.imag], -1)

    x = tensors["model.embed_tokens.weight"][tokens].astype(np.float64)
    for layer in ("model.layers.0", "model.layers.1"):
        y = norm(x, f"{layer}.input_layernorm")
        query, key, value = (project(y, f"{layer}.self_attn.{n}_proj").reshape(len(x), -1, 8) for n in "qkv")
        x = x + project(_attention(turned(query), turned(key), value), f"{layer}.self_attn.o_proj")
        y = norm(x, f"{layer}.post_attention_layernorm")
        gate, up = project(y, f"{layer}.mlp.gate_proj"), project(y, f"{layer}.mlp.up_proj")
        x = x + project(gate / (1 + np.exp(-gate)) * up, f"{layer}.mlp.down_proj")
    return project(norm(x, "model.norm"), "lm_head" if "lm_head.weight" in tensors else "model.embed_tokens")


def gpt2_logits(tensors, tokens):
    tensors = {name.removeprefix("transformer."): each.astype(np.float64) for name, each in tensors.items()}

    def norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return x * tensors[f"{name}.weight"] + tensors[f"{name}.bias"]

    def project(x, name):
        return x @ tensors[f"{name}.weight"] + tensors[f"{name}.bias"]

    x = tensors["wte.weight"][tokens] + tensors["wpe.weight"][: len(tokens)]
    for layer in ("h.0", "h.1"):
        heads = project(norm(x, f"{layer}.ln_1"), f"{layer}.attn.c_attn").reshape(len(x), 12, 8)
        x = x + project(_attention(*np.split(heads, 3, 1)), f"{layer}.attn.c_proj")
        y = project(norm(x, f"{layer}.ln_2"), f"{layer}.mlp.c_fc")
        y = y / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (y + 0.044715 * y**3)))
        x = x + project(y, f"{layer}.mlp.c_proj")
    return norm(x, "ln_f") @ tensors["wte.weight"].T
