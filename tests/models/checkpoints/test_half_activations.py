"""On CUDA and HIP, a quantized language model keeps its checkpoint's 16-bit activations."""

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import anyfloat as af
from anyfloat.models.architectures import decoding
from tests.models.architectures.test_language_models import TOKENS, mxfp4
from tests.models.checkpoints.test_gguf_models import written
from tests.support.models import llama_logits, write_llama

HALVES = {"bfloat16": ml_dtypes.bfloat16, "float16": np.float16}


def checkpoint(folder, format, **options):
    """Write a Llama whose tensors are in a 16-bit format, and give their values."""
    path = write_llama(folder, **options) / "model.safetensors"
    tensors = {name: x.astype(HALVES[format]) for name, x in load_file(path).items()}
    save_file(tensors, path)
    return {name: x.astype(np.float64) for name, x in tensors.items()}


def on(device, format):
    """The activations that a checkpoint in `format` is to have on a device."""
    return af.dtype(format) if device.startswith(("cuda", "hip")) else af.float32


def test_logits_and_the_kv_cache(tmp_path, device):
    tensors = checkpoint(tmp_path, "bfloat16", torch_dtype="bfloat16")
    model = af.models.load(tmp_path, dtype="mxfp4", device=device)
    half = on(device, "bfloat16")
    logits = model(TOKENS)
    assert logits.dtype is model.dtype is half and set(model.formats.values()) == {af.mxfp4}
    wanted = llama_logits({name: mxfp4(x) if x.ndim == 2 else x for name, x in tensors.items()}, TOKENS)
    # Each of about 25 roundings on the way is off by up to half an ulp, and they add up at random.
    bound = max(5 * af.finfo(half).eps / 2 * abs(wanted).max(), 1e-4)
    np.testing.assert_allclose(logits.numpy().astype(float), wanted, atol=bound)
    (token,) = model.stream(TOKENS, 1)
    assert wanted[-1, token] >= wanted[-1].max() - 2 * bound
    assert {x.dtype for each in decoding._idle[model].caches for x in each._stores} == {half}


def test_which_models_keep_them(tmp_path, device):
    def activations(folder="named", dtype=None):
        return af.models.load(tmp_path / folder, dtype=dtype, device=device).dtype

    checkpoint(tmp_path / "named", "bfloat16", dtype="bfloat16")
    checkpoint(tmp_path / "unnamed", "float16")
    checkpoint(tmp_path / "wide", "float16", torch_dtype="float32")
    for dtype in ("q4_0", "e4m3", {"mlp": "mxfp4"}):
        assert activations(dtype=dtype) is on(device, "bfloat16")
    assert activations("unnamed", "q4_0") is on(device, "float16")
    assert activations("wide", "q4_0") is activations() is activations(dtype={"*": "float16"}) is af.float32

    af.models.save(tmp_path / "saved", af.models.load(tmp_path / "named", dtype="q4_0", device="cpu"))
    assert activations("saved") is activations("saved", {"mlp": "float32"}) is on(device, "bfloat16")
    assert activations("saved", "float32") is activations("saved", {"*": "float32"}) is af.float32
    assert activations("saved", "float16") is af.float16
    assert af.models.load(tmp_path / "saved", device="cpu").to(device).dtype is af.float32

    af.models.save(tmp_path / "again", af.models.load(tmp_path / "unnamed", dtype="q4_0", device=device))
    assert activations("again") is activations("again", "q8_0") is on(device, "float16")


@pytest.mark.parametrize(
    ("gain", "format"), [(1 + 2**-7, "bfloat16"), (1 + 2**-10, "float16"), (1 + 2**-20, "float32")]
)
def test_the_norms_of_a_gguf_file_tell(tmp_path, device, gain, format):
    path = written(tmp_path / "model.gguf", tensors={"output_norm.weight": np.full(16, gain, np.float32)})
    assert af.models.load(path, dtype="e4m3", device=device).dtype is on(device, format)
