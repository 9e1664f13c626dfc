"""Real and tiny models against transformers, and ResNet-18 against plain PyTorch."""

import numpy as np
import pytest

import anyfloat as af
from tests.ecosystem.models.support import LLAMA, LLAMA3, SIZES, assert_close, randomised

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
hub = pytest.importorskip("huggingface_hub")

SMOL, DISTIL = "HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"


@pytest.mark.parametrize("name", [SMOL, DISTIL])
def test_real_language_models(name):
    prompt = af.models.load_tokenizer(name).encode("Once upon a time, in a small village by the sea,")
    model = af.models.load(name, dtype="float32")
    tokens = model.generate(prompt, max_new_tokens=32, end_tokens=()).tolist()
    with torch.no_grad():
        reference = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        logits = reference(torch.tensor([tokens])).logits[0]
    assert_close(model(tokens), logits)
    # If each token is the likeliest after those before it, the whole text is the greedy one.
    assert tokens[-32:] == logits[len(prompt) - 1 : -1].argmax(-1).tolist()


def test_resnet18():
    name, functional = "timm/resnet18.a1_in1k", torch.nn.functional
    tensors = pytest.importorskip("safetensors.torch").load_file(
        hub.hf_hub_download(name, "model.safetensors")
    )

    def layer(x, convolution, norm, stride=1):
        weight = tensors[f"{convolution}.weight"]
        statistics = (tensors[f"{norm}.{each}"] for each in ("running_mean", "running_var", "weight", "bias"))
        return functional.batch_norm(
            functional.conv2d(x, weight, None, stride, weight.shape[2] // 2), *statistics
        )

    images = np.random.default_rng(0).normal(size=(1, 3, 224, 224)).astype("f4")
    x = functional.max_pool2d(layer(torch.tensor(images), "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in (f"layer{stage}.{n}" for stage in range(1, 5) for n in range(2)):
        shrinks = f"{block}.downsample.0.weight" in tensors
        y = layer(x, f"{block}.conv1", f"{block}.bn1", 1 + shrinks).relu()
        x = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if shrinks else x
        x = (x + layer(y, f"{block}.conv2", f"{block}.bn2")).relu()
    expected = functional.linear(x.mean((2, 3)), tensors["fc.weight"], tensors["fc.bias"])
    assert_close(af.models.load(name, dtype="float32")(images), expected)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", LLAMA | {"rope_parameters": {"rope_type": "llama3", "rope_theta": 500.0, **LLAMA3}}),
        ("llama", LLAMA | {"rope_parameters": {"rope_type": "linear", "rope_theta": 1e4, "factor": 4.0}}),
        ("llama", LLAMA | {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True}),
        ("mistral", LLAMA),
        ("qwen2", LLAMA),
        ("qwen3", LLAMA | {"head_dim": 16}),
        ("gpt2", SIZES),
        ("gpt2", SIZES | {"scale_attn_by_inverse_layer_idx": True, "tie_word_embeddings": False}),
    ],
)
def test_tiny_language_models(tmp_path, family, options):
    config = transformers.AutoConfig.for_model(family, **options)
    reference = randomised(transformers.AutoModelForCausalLM, config, tmp_path)
    tokens = np.random.default_rng(0).integers(0, 64, (2, 40))
    assert_close(af.models.load(tmp_path)(tokens), reference(torch.tensor(tokens)).logits)


@pytest.mark.parametrize("kind", ["basic", "bottleneck"])
def test_tiny_resnets(tmp_path, kind):
    config = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[16, 32], depths=[2, 1], layer_type=kind, num_labels=5
    )
    reference = randomised(transformers.AutoModelForImageClassification, config, tmp_path)
    images = np.random.default_rng(0).normal(size=(2, 3, 19, 23)).astype("f4")
    assert_close(af.models.load(tmp_path)(images), reference(torch.tensor(images)).logits)


@pytest.mark.parametrize("name", [SMOL, DISTIL])
def test_tokenizers(name):
    ours, theirs = af.models.load_tokenizer(name), transformers.AutoTokenizer.from_pretrained(name)
    text = "Naïve  café, 12345 🦙 日本語 <|endoftext|>\n\tdon't ."
    assert ours.encode(text) == theirs.encode(text)
    assert ours.decode(ours.encode(text)) == "".join(ours.decode_stream(ours.encode(text))) == text
    assert ours.has_chat_template == (name == SMOL)
    for roles in (["user"], ["system", "user", "assistant", "user"]) if name == SMOL else ():
        messages = [{"role": role, "content": text} for role in roles]
        expected = theirs.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
        assert ours.chat(messages) == expected
