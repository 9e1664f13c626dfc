"""Writing GGUF. tests/ecosystem has the gguf package read the files."""

import math
import tracemalloc

import numpy as np
import pytest

import anyfloat as af
from anyfloat.io.files import open_tensors
from anyfloat.io.gguf import packing
from anyfloat.io.gguf.layouts import LAYOUTS
from tests.io.test_gguf import F32, gguf, loaded, tensor


@pytest.mark.parametrize("type", LAYOUTS)
def test_any_blocks_are_written_as_they_were_read(tmp_path, monkeypatch, type):
    monkeypatch.setattr(packing, "_CHUNK_VALUES", 512)
    layout = LAYOUTS[type]
    data = np.random.default_rng(0).integers(0, 256, (2 * 768 // layout.length, layout.nbytes), np.uint8)
    if layout.scale_255:  # These have second codes for 0, and codes that are refused.
        data[(data & 15 == 8) | (data >> 4 == 8)] = 0x79
        data[:, : layout.length // 16 if layout.format is af.nvfp4 else 1] &= 0x77
    padding = bytes(-data.size % 32)
    content = gguf([tensor("x", (768, 2), type)], data.tobytes() + padding)
    af.save(tmp_path / "again.gguf", loaded(tmp_path, content))
    assert (tmp_path / "again.gguf").read_bytes() == content


def test_a_tensor_scale_is_a_tensor_of_its_own(tmp_path):
    x = af.asarray([[6.0, -3.0] * 32]).astype(af.nvfp4)
    x.scales[0, 1] = -448
    af.save(tmp_path / "x.gguf", {"up.weight": x})
    blocks = bytes([0x7E] * 4 + [0x77, 0xDD] * 4 + [0xFF, 0x55] * 4 + [0x77, 0xDD] * 8).ljust(64, b"\0")
    table = [tensor("up.weight", (64, 1), 40), tensor("up.scale", (1,), F32, 64)]
    scale = np.float32(1 / 448).tobytes().ljust(32, b"\0")
    assert (tmp_path / "x.gguf").read_bytes() == gguf(table, blocks + scale)
    assert af.load(tmp_path / "x.gguf")["up.weight"].tolist() == x.tolist()


def blocks(name="q8_0", shape=(32, 64), value=1.0, axis=-1):
    return af.quantize(af.full(shape, value), name, axis=axis)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: {"x": af.ones(2, dtype="e4m3")}, "no type for float8_e4m3fn.*q4_k"),
        (lambda: {"x": np.ones(2, np.uint8)}, "no type for uint8"),
        (lambda: {"x": blocks("block[int4:64:float16]")}, "no type for block"),
        (lambda: {"x": blocks(shape=(2, 48))}, "a row of 48 values.*blocks of 32"),
        (lambda: {"x.weight": blocks("nvfp4", (2, 32))}, "blocks of 64"),
        (lambda: {"x": blocks(axis=0)}, "axis=-1"),
        (lambda: {"x": blocks()[:, 16:48]}, "axis=-1"),
        (lambda: {"x": blocks()[:, ::-1]}, "axis=-1"),
        (lambda: {"x": af.ones((1,) * 5)}, "5 axes"),
        (lambda: {"é" * 32: af.ones(1)}, "63 bytes"),
        (lambda: {"x": blocks("nvfp4")}, "only a tensor named <layer>.weight"),
        (lambda: {"x.weight": blocks("nvfp4"), "x.scale": af.ones(7)}, "for the scale of 'x.weight'"),
        (lambda: {"x.weight": blocks(), "x.weight.scale": af.ones(1)}, "for the scale of 'x.weight'"),
        (lambda: {"x": blocks("mxfp4", value=math.inf)}, "scale is NaN"),
        (lambda: {"x.weight": blocks("nvfp4", value=math.nan)}, "scale is NaN"),
    ],
)
def test_what_gguf_cannot_hold_leaves_the_old_file(tmp_path, make, cause):
    (tmp_path / "x.gguf").write_bytes(b"old")
    with pytest.raises(af.FileFormatError, match=f"^save: GGUF cannot hold .*{cause}.*safetensors"):
        af.save(tmp_path / "x.gguf", {"first": af.ones(2)} | make())
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]


def test_one_tensor_is_in_memory_at_a_time(tmp_path):
    x = blocks("q4_0", (512, 512))
    af.save(tmp_path / "in.safetensors", {f"layer{n}": x for n in range(64)})
    af.save(tmp_path / "warm.gguf", {"x": x})
    tracemalloc.start()
    try:
        af.save(tmp_path / "out.gguf", open_tensors(tmp_path / "in.safetensors"))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 16 * x.nbytes < (tmp_path / "out.gguf").stat().st_size / 4
