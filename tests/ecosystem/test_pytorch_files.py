"""PyTorch and anyfloat read each other's safetensors files."""

import json

import pytest

import anyfloat as af
from tests.io.support import assert_refused, assert_same, packed, random_tensor

FORMATS = [
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    *("bool", "float64", "float32", "float16", "bfloat16", "complex64", "float4_e2m1fn"),
    *(f"float8_{name}" for name in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu")),
]


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_goes_there_and_back(torch, tmp_path, name):
    from safetensors.torch import load_file, save_file

    x, is_paired = random_tensor(name, (3, 4)), name == "float4_e2m1fn"
    af.save(tmp_path / "ours.safetensors", {"x": x, "odd": random_tensor("int4", (5,))})
    theirs = load_file(tmp_path / "ours.safetensors")["x"]
    assert theirs.dtype == getattr(torch, name + "_x2" * is_paired)
    assert (theirs.shape, theirs.view(torch.uint8).numpy().tobytes()) == (
        (3, 2 if is_paired else 4),
        packed(x),
    )
    save_file({"x": theirs}, tmp_path / "theirs.safetensors")
    assert_same(af.load(tmp_path / "theirs.safetensors")["x"], x)


def test_a_model_loads_our_shards(torch, tmp_path):
    from safetensors.torch import load_file

    path, layer = tmp_path / "model.safetensors.index.json", torch.nn.Linear(2, 2, dtype=torch.bfloat16)
    weights = {"weight": af.asarray([[1, 2], [3, 4]], dtype="bf16").T, "bias": af.ones(2, dtype="bf16")}
    af.save(path, weights, max_shard_bytes=8)
    places = json.loads(path.read_text())["weight_map"]
    layer.load_state_dict({name: load_file(tmp_path / place)[name] for name, place in places.items()})
    assert layer(torch.tensor([1, 10], dtype=torch.bfloat16)).tolist() == [32, 43]


@pytest.mark.parametrize("is_zip", [True, False])
def test_its_own_files_are_named_as_pickles(torch, tmp_path, is_zip):
    torch.save({"x": torch.ones(1)}, tmp_path / "model.pt", _use_new_zipfile_serialization=is_zip)
    content = (tmp_path / "model.pt").read_bytes()
    for name in ("model.pt", "model.safetensors", "model.npz"):
        assert_refused(tmp_path / name, content, "it is a pickle")
