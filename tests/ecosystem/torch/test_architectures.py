"""Small random models of transformers' architectures, imported and compiled, against PyTorch."""

import copy

import pytest

import anyfloat as af

pytest.importorskip("torch._dynamo.testing")
pytest.importorskip("transformers")

from tests.ecosystem.torch.architectures import ARCHITECTURES, assert_close, built, tokens, torch


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_an_imported_model_matches(name):
    model, inputs = built(name)
    imported = af.from_torch(model, **inputs)
    assert list(imported.state_dict()) == list(model.state_dict())
    with torch.no_grad(), af.no_grad():
        expected = model(**inputs)
        got = imported(**inputs)
    assert type(got) is type(expected)
    assert list(got) == list(expected)
    for key, value in expected.items():
        if isinstance(value, torch.Tensor):
            assert_close(got[key], value)


@pytest.mark.parametrize("name", ["bert", "convnext", "t5", "mixtral"])
def test_the_gradients_of_an_imported_model_match(name):
    model, inputs = built(name)
    imported = af.from_torch(model, **inputs)
    expected = model(**inputs)[0]
    seed = torch.randn_like(expected)
    expected.backward(seed)
    imported(**inputs)[0].backward(af.asarray(seed))
    own = dict(imported.named_parameters())
    assert list(own) == [name for name, _ in model.named_parameters()]
    for key, x in model.named_parameters():
        if x.grad is not None:
            assert_close(own[key].grad, x.grad)


@pytest.mark.parametrize("name", ["bert", "vit", "phi3"])
def test_a_compiled_model_and_its_gradients_match(name):
    model, inputs = built(name)
    twin = copy.deepcopy(model)
    compiled = torch.compile(twin, backend="anyfloat", fullgraph=True)
    expected = model(**inputs)[0]
    with torch.no_grad():
        assert_close(compiled(**inputs)[0], expected)
    seed = torch.randn_like(expected)
    expected.backward(seed)
    compiled(**inputs)[0].backward(seed)
    for got, x in zip(twin.parameters(), model.parameters(), strict=True):
        assert_close(got.grad, x.grad)


@pytest.mark.parametrize("name", ["gpt2", "mixtral"])
def test_mxfp4_gives_what_pytorch_does_with_the_rounded_weights(name):
    model, inputs = built(name)
    rounded = copy.deepcopy(model)
    with torch.no_grad(), af.no_grad():
        for key, x in rounded.named_parameters():
            if x.ndim >= 2:
                axis = 0 if ".c_" in key else -1  # GPT-2's matrices are (in, out)
                x.copy_(
                    torch.from_dlpack(af.quantize(af.asarray(x.detach()), "mxfp4", axis=axis).astype("f32"))
                )
        expected = rounded(**inputs).logits
        assert (model(**inputs).logits - expected).abs().max() > 0.1
        imported = af.from_torch(model, **inputs).to("mxfp4")
        assert_close(imported(**inputs).logits, expected)
        compiled = torch.compile(model, backend="anyfloat", options={"dtype": "mxfp4"})
        assert_close(compiled(**inputs).logits, expected)
    assert all(x.dtype is af.mxfp4 for x in imported.parameters() if x.ndim >= 2)


def test_an_imported_model_continues_from_its_cache():
    model, _ = built("gpt2")
    ids = tokens(6)
    imported = af.from_torch(model, ids[:, :5])
    cache = imported(ids[:, :5]).past_key_values
    assert_close(imported(ids[:, 5:], past_key_values=cache).logits, model(ids).logits[:, 5:])
    assert cache.layers[0].keys.shape[2] == 6


def test_bfloat16_keeps_what_the_code_computes_in_float32():
    """Rotary angles in bfloat16 would be off by radians at these positions."""
    model, _ = built("phi3")
    inputs = {"input_ids": tokens(), "position_ids": torch.arange(3001, 3009)[None], "use_cache": False}
    got = af.from_torch(model, **inputs).to("bfloat16")(**inputs).logits
    assert got.dtype is af.bfloat16
    assert_close(got, model.bfloat16()(**inputs).logits, 0.06)


def test_generate_gives_eager_s_tokens_from_a_few_graphs():
    model, inputs = built("phi3")
    settings = inputs | {"max_new_tokens": 12, "min_new_tokens": 12, "do_sample": False}
    settings["attention_mask"] = inputs["attention_mask"].flip(1)
    expected = model.generate(**settings)
    counter = torch._dynamo.testing.CompileCounterWithBackend("anyfloat")
    model.forward = torch.compile(model.forward, backend=counter)
    assert model.generate(**settings).tolist() == expected.tolist()
    assert 1 <= counter.frame_count <= 3
