"""What `af.save` writes as GGUF, as the gguf package reads and decodes it."""

import numpy as np
import pytest

import anyfloat as af
from anyfloat.io.gguf.layouts import LAYOUTS

gguf = pytest.importorskip("gguf")


def decoded(path):
    return {each.name: gguf.dequantize(each.data, each.tensor_type) for each in gguf.GGUFReader(path).tensors}


@pytest.mark.parametrize(
    "name", [*(each.format.name for each in LAYOUTS.values()), "q4_0_search", "mxfp4_rceil", "nvfp4_search"]
)
def test_values_have_the_same_bits(tmp_path, name, device):
    values = np.random.default_rng(0).standard_t(3, (2, 3, 512)).astype(np.float32)
    x = af.asarray(values, device=device).astype(name)
    tensors = {"whole.weight": x, "part.weight": x[1, ::-2, 256:], "line.weight": x[0, 1]}
    af.save(tmp_path / "x.gguf", tensors)
    stored = gguf.GGUFReader(tmp_path / "x.gguf").tensors[0]
    assert stored.tensor_type.name.lower() == name.removesuffix("_search").removesuffix("_rceil")
    theirs = decoded(tmp_path / "x.gguf")
    for key, each in tensors.items():
        expected = each.astype(af.float32).numpy()
        scale = theirs.pop(key.replace("weight", "scale")) if "nvfp4" in name else np.float32(1)
        if "fp4" in name:  # llama.cpp's e2m1 has no -0
            expected = expected + np.float32(0)
        np.testing.assert_array_equal((theirs.pop(key) * scale).view("u4"), expected.view("u4"))
    assert not theirs


def test_plain_types_and_shapes(tmp_path):
    arrays = {
        kind: np.arange(-3, 3).astype(kind).reshape(2, 3).T
        for kind in ("f2", "f4", "f8", "i1", "i2", "i4", "i8")
    }
    arrays |= {"big-endian": np.arange(3, dtype=">f4"), "empty": np.zeros((0, 2), "f4"), "é": np.float32(3)}
    af.save(tmp_path / "x.gguf", arrays | {"bf16": af.asarray([1.5, -2], dtype="bf16")})
    *tensors, last = gguf.GGUFReader(tmp_path / "x.gguf").tensors
    assert gguf.dequantize(last.data, last.tensor_type).tolist() == [1.5, -2]
    for stored, (name, x) in zip(tensors, arrays.items(), strict=True):
        assert stored.name == name
        np.testing.assert_array_equal(stored.data, x.astype(x.dtype.newbyteorder("=")), strict=True)
