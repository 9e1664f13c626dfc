"""Has other libraries quantize a tiny random Llama: `python tools/quantized_checkpoints.py [NAME ...]`.

Each checkpoint in tests/models/checkpoints/written/ is what its library saved. The `expected.json` beside it
has what that library computed with it on a CPU: some logits, and a digest of each matrix.

The libraries do not fit in one environment, so this writes the checkpoints of those that are installed in the
version below. GPTQModel 7 and bitsandbytes need transformers 5, and the others transformers 4.51. Leave out
the package `kernels`, with which they download code, and set USE_HUB_KERNELS=0.
"""

import hashlib
import json
import os
import shutil
import sys
import tempfile
from functools import partial
from importlib.metadata import distributions, version
from pathlib import Path
from unittest.mock import patch

import tokenizers
import torch
import transformers
from safetensors.torch import save_file

WRITTEN = Path(__file__).parent.parent / "tests/models/checkpoints/written"
KEPT = ("*.safetensors", "config.json", "quantize_config.json")
VOCABULARY = 16
TOKENS = [3, 1, 4, 15, 9]
SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "num_hidden_layers": 1}


def write_original(folder, gpt2=False, **sizes):
    """Some rows are positive, so that their zero points are 0, which GPTQ's first format cannot hold."""
    torch.manual_seed(0)
    options = {"vocab_size": VOCABULARY, "tie_word_embeddings": True, "bos_token_id": 0, "eos_token_id": 0}
    if gpt2:
        options |= {"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0, "n_positions": 16}
        config = transformers.GPT2Config(n_embd=32, n_head=2, n_layer=1, n_inner=32, **options)
    else:
        config = transformers.LlamaConfig(**SIZES | options | sizes)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for name, x in model.state_dict().items():
        is_gain = x.ndim == 1 and name.endswith("weight")
        x.normal_(1 if is_gain else 0, 0.2)
        if "up_proj.weight" in name:
            x[5::13] = x[5::13].abs() / 2
    model.half().save_pretrained(folder)
    words = tokenizers.models.WordLevel({str(n): n for n in range(VOCABULARY)}, "0")
    tokenizer = tokenizers.Tokenizer(words)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    special = {"pad_token": "0", "eos_token": "0", "model_input_names": ["input_ids", "attention_mask"]}
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special).save_pretrained(folder)


def calibration():
    ids = torch.randint(VOCABULARY, (16, 16), generator=torch.manual_seed(1)).tolist()
    return [{"input_ids": each, "attention_mask": [1] * len(each)} for each in ids]


def auto_gptq(original, folder, **options):
    """It quantizes on the first GPU, for which the CPU stands in."""
    from auto_gptq import AutoGPTQForCausalLM, BaseQuantizeConfig
    from auto_gptq.modeling.auto import GPTQ_CAUSAL_LM_MODEL_MAP

    plain = transformers.AutoModelForCausalLM.from_pretrained(original, torch_dtype="auto")
    model = GPTQ_CAUSAL_LM_MODEL_MAP[plain.config.model_type](plain, False, BaseQuantizeConfig(**options))
    with patch("auto_gptq.modeling._base.CUDA_0", torch.device("cpu")), patch("torch.cuda.synchronize"):
        model.quantize(calibration())
    model.quantize_config.model_name_or_path = None
    model.save_quantized(folder)
    return AutoGPTQForCausalLM.from_quantized(folder, device="cpu", use_cuda_fp16=False).model


def gptqmodel(original, folder, **options):
    from gptqmodel import BACKEND, GPTQModel, QuantizeConfig

    dtype = {"torch_dtype": torch.float16}  # or it rounds its scales to bfloat16 as it loads them
    if version("gptqmodel") == GPTQMODEL[1]:
        options |= {"offload_to_disk": False, "act_group_aware": False}
        dtype = {"dtype": torch.float16}
    model = GPTQModel.load(original, QuantizeConfig(device="cpu", **options), **dtype)
    model.quantize(calibration(), backend=BACKEND.TORCH)
    model.save(folder)
    return GPTQModel.load(folder, device="cpu", backend=BACKEND.TORCH, **dtype).model


def autoawq(original, folder, **options):
    """It loads nothing on a CPU, and runs only its GEMM layout there, which gets the same codes."""
    from awq import AutoAWQForCausalLM

    model = AutoAWQForCausalLM.from_pretrained(original, device_map="cpu")
    tokenizer = transformers.AutoTokenizer.from_pretrained(original)
    texts = [each["input_ids"] for each in calibration()]
    model.quantize(
        tokenizer, {"w_bit": 4} | options, calib_data=texts, max_calib_seq_len=16, apply_clip=False
    )
    model.save_quantized(folder)
    if options["version"] == "gemm":
        return model.model
    with tempfile.TemporaryDirectory() as other:
        return autoawq(original, other, **options | {"version": "gemm"})


def bitsandbytes(original, folder, **options):
    options = {f"bnb_4bit_{name}": value for name, value in options.items()}
    config = transformers.BitsAndBytesConfig(load_in_4bit=True, **options)
    load = partial(transformers.AutoModelForCausalLM.from_pretrained, device_map="cpu")
    load(original, quantization_config=config).save_pretrained(folder)
    return load(folder).train()  # in evaluation, some CPUs take only rows of whole blocks


def bitsandbytes_layers(original, folder):
    """These are the block sizes and shapes that transformers does not ask for."""
    from bitsandbytes.nn import Linear4bit, Params4bit

    layers = torch.nn.ModuleDict()
    for name, (shape, options) in BITSANDBYTES_LAYERS.items():
        layers[name] = Linear4bit(*shape[::-1], bias=False)
        options = {"quant_type": "nf4", "compress_statistics": False} | options
        layers[name].weight = Params4bit(torch.randn(shape), requires_grad=False, **options).to("cpu")
    save_file(layers.state_dict(), Path(folder, "model.safetensors"))
    return layers


def llmcompressor(original, folder, **weights):
    import datasets
    from llmcompressor import oneshot
    from llmcompressor.modifiers.quantization import GPTQModifier

    groups = {"group_0": {"targets": ["Linear"], "weights": {"type": "int", "strategy": "group"} | weights}}
    model = transformers.AutoModelForCausalLM.from_pretrained(original, torch_dtype="auto")
    oneshot(
        model=model,
        tokenizer=transformers.AutoTokenizer.from_pretrained(original),
        dataset=datasets.Dataset.from_list(calibration()),
        recipe=GPTQModifier(config_groups=groups, ignore=["lm_head"]),
        num_calibration_samples=16,
    )
    model.save_pretrained(folder, save_compressed=True)
    config = transformers.CompressedTensorsConfig(run_compressed=False)
    return transformers.AutoModelForCausalLM.from_pretrained(
        folder, torch_dtype="auto", quantization_config=config
    )


def dequantized(layer, in_features):
    """A quantized layer's weight as (out_features, in_features), or None for any other module."""
    if state := getattr(getattr(layer, "weight", None), "quant_state", None):
        from bitsandbytes.functional import dequantize_4bit

        return dequantize_4bit(layer.weight.data, state)
    if hasattr(layer, "weight_scale"):
        return layer.weight
    if not hasattr(layer, "qweight"):
        return None
    bias = layer.bias
    layer.bias = None
    weight = layer(torch.eye(in_features, dtype=layer.scales.dtype)[None])[0].T
    layer.bias = bias
    return weight


@torch.no_grad()
def expected_of(model):
    """A digest is of the values as float32, with no negative zeros."""
    digests = {}
    for name, layer in model.named_modules():
        in_features = getattr(layer, "in_features", None) or getattr(layer, "infeatures", None)
        if (weight := dequantized(layer, in_features)) is not None:
            values = (weight.float() + 0.0).contiguous().numpy()
            digests[name] = hashlib.sha256(values.tobytes()).hexdigest()[:16]
            rounded_to = str(weight.dtype).removeprefix("torch.")
    expected = {"dtype": rounded_to, "digests": digests}
    if hasattr(model, "config"):
        logits = model(torch.tensor([TOKENS])).logits[0, -1].tolist()
        expected |= {"tokens": TOKENS, "logits": [round(x, 4) for x in logits]}
    return expected


AUTO_GPTQ = ("auto_gptq", "0.7.1", auto_gptq)
GPTQMODEL_2 = ("gptqmodel", "2.2.0", gptqmodel)
GPTQMODEL = ("gptqmodel", "7.7.0", gptqmodel)
AUTOAWQ = ("autoawq", "0.2.9", autoawq)
BITSANDBYTES = ("bitsandbytes", "0.51.0", bitsandbytes)
LLMCOMPRESSOR = ("llmcompressor", "0.6.0.1", llmcompressor)
BY_LAYER = {
    r".*q_proj": {"bits": 8, "group_size": -1, "sym": True},
    r".*k_proj": {"bits": 2},
    r"-:.*o_proj": {},
}
BITSANDBYTES_LAYERS = {
    "usual": ((4, 128), {}),
    "nested": ((72, 128), {"blocksize": 32, "compress_statistics": True}),
    "long": ((3, 256), {"blocksize": 128, "quant_type": "fp4"}),
    "odd": ((5, 27), {}),
    "sharded": ((4, 64), {"quant_storage": torch.bfloat16}),
}
#: Each checkpoint's library, the options for that, and those for the model.
CHECKPOINTS = {
    "auto_gptq_4bit": (AUTO_GPTQ, {"bits": 4, "group_size": 16, "sym": False, "desc_act": False}, {}),
    "auto_gptq_3bit_act_order": (AUTO_GPTQ, {"bits": 3, "group_size": 24, "desc_act": True}, {}),
    "auto_gptq_gpt2": (AUTO_GPTQ, {"bits": 4, "group_size": 16, "desc_act": True}, {"gpt2": True}),
    "gptqmodel2_3bit": (GPTQMODEL_2, {"bits": 3, "group_size": 16, "sym": False, "desc_act": False}, {}),
    "gptqmodel_3bit": (GPTQMODEL, {"bits": 3, "group_size": -1, "sym": False}, {}),
    "gptqmodel_by_layer": (GPTQMODEL, {"bits": 4, "group_size": 16, "sym": False, "dynamic": BY_LAYER}, {}),
    "gptqmodel_v2_act_order": (
        GPTQMODEL,
        {"bits": 4, "group_size": 16, "sym": False, "desc_act": True, "format": "gptq_v2"},
        {},
    ),
    "autoawq_gemm": (AUTOAWQ, {"q_group_size": 16, "version": "gemm"}, {}),
    "autoawq_gemv": (AUTOAWQ, {"q_group_size": 32, "version": "gemv"}, {}),
    "bitsandbytes_nf4": (BITSANDBYTES, {"quant_type": "nf4"}, {"intermediate_size": 40}),
    "bitsandbytes_gpt2": (BITSANDBYTES, {"quant_type": "fp4", "use_double_quant": True}, {"gpt2": True}),
    "bitsandbytes_layers": ((*BITSANDBYTES[:2], bitsandbytes_layers), {}, {}),
    "llmcompressor_act_order": (
        LLMCOMPRESSOR,
        {"num_bits": 4, "group_size": 16, "symmetric": True, "actorder": "group"},
        {},
    ),
}


def write(name):
    (library, _, quantize), options, sizes = CHECKPOINTS[name]
    target = WRITTEN / name
    with tempfile.TemporaryDirectory() as original, tempfile.TemporaryDirectory() as folder:
        write_original(original, **sizes)
        expected = expected_of(quantize(original, folder, **options))
        shutil.rmtree(target, ignore_errors=True)
        target.mkdir(parents=True)
        for path in (each for pattern in KEPT for each in Path(folder).glob(pattern)):
            (target / path.name).write_bytes(path.read_bytes())
    versions = {each: version(each) for each in (library, "transformers", "torch")}
    (target / "expected.json").write_text(json.dumps({"versions": versions} | expected) + "\n")


if __name__ == "__main__":
    os.environ.setdefault("GPTQMODEL_CPU_WORKERS", "2")  # it fails with fewer
    installed = {
        (each.name.lower().replace("-", "_"), each.version.split("+")[0]) for each in distributions()
    }
    for name in sys.argv[1:] or [name for name, each in CHECKPOINTS.items() if each[0][:2] in installed]:
        write(name)
