"""Files that the gguf package writes, against what it decodes from them."""

import numpy as np
import pytest

import anyfloat as af

gguf = pytest.importorskip("gguf")
TYPES = gguf.GGMLQuantizationType
PLAIN = ["float32", "float16", "float64", "int8", "int16", "int32", "int64"]
PACKED = {"BF16": af.bfloat16, "Q8_0": af.q8_0, "Q4_0": af.q4_0, "MXFP4": af.mxfp4, "NVFP4": af.nvfp4}
DECODED = ["Q4_1", "Q5_0", "Q2_K", "Q4_K", "Q6_K", "IQ4_NL", "TQ2_0"]


def write(path, tensors, **options):
    writer = gguf.GGUFWriter(path, "llama", **options)
    writer.add_token_list([f"token {n}" for n in range(1000)])
    writer.add_token_scores([0.5] * 1000)
    writer.add_add_bos_token(True)
    for name, array in tensors.items():
        writer.add_tensor(name, array, raw_dtype=TYPES.__members__.get(name.removesuffix(".weight")))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def any_bytes(name):
    length, nbytes = gguf.GGML_QUANT_SIZES[TYPES[name]]
    return np.random.default_rng(0).integers(0, 255, (3, 11, 256 // length * nbytes), np.uint8)


def test_every_kind_of_tensor(tmp_path):
    plain = {name: np.arange(-15, 15).reshape(2, 3, 5).astype(name) for name in PLAIN}
    stored = {name: any_bytes(name) for name in [*PACKED, *DECODED]}
    stored["MXFP4"][0, :3, 0] = 0, 1, 254
    tensors = af.load(write(tmp_path / "x.gguf", plain | stored))
    assert list(tensors) == [*plain, *stored]
    for name, array in plain.items():
        np.testing.assert_array_equal(tensors[name].numpy(), array, strict=True)
    for name, data in stored.items():
        x = tensors[name]
        assert x.dtype is PACKED.get(name, af.float32) and (
            name in DECODED or x.nbytes == data.nbytes + 4 * (name == "NVFP4")
        )
        with np.errstate(all="ignore"):
            expected = gguf.dequantize(data, TYPES[name])
        np.testing.assert_array_equal(x.astype(af.float32).numpy(), expected, name, strict=True)


@pytest.mark.parametrize("scales", [[3e-5], [3e-5, 2, 0.7]], ids=["one", "experts"])
@pytest.mark.parametrize("type", ["NVFP4", "Q8_0", "Q4_0", "Q5_0"])
def test_a_layer_is_multiplied_by_its_scale(tmp_path, type, scales):
    data, scales = any_bytes(type), np.float32(scales)
    if type != "NVFP4":  # whose scales are all finite
        data = gguf.quantize(np.random.default_rng(0).normal(0, 500, (3, 11, 256)).astype("f4"), TYPES[type])
    stored = {f"{type}.weight": data, f"{type}.scale": scales, f"{type}.input_scale": scales}
    tensors = af.load(write(tmp_path / "x.gguf", stored))
    assert list(tensors) == [f"{type}.weight", f"{type}.input_scale"]
    x = tensors[f"{type}.weight"]
    assert isinstance(x.dtype, af.BlockFormat) == (type != "Q5_0")
    # With a scale for each expert, that is rounded into the blocks' scales, and so there are two roundings.
    expected = gguf.dequantize(data, TYPES[type]).astype(float) * scales[:, None, None]
    np.testing.assert_allclose(x.astype(af.float32).numpy(), expected, rtol=2**-24 * min(len(scales), 2))


def test_a_type_that_the_package_cannot_decode(tmp_path):
    with pytest.raises(af.FileFormatError, match="cannot decode the type Q8_K"):
        af.load(write(tmp_path / "x.gguf", {"Q8_K": any_bytes("Q8_K")}))


def test_a_big_endian_file(tmp_path):
    with pytest.raises(af.FileFormatError, match="big-endian"):
        af.load(write(tmp_path / "x.gguf", {"x": np.ones(4, np.float32)}, endianess=gguf.GGUFEndian.BIG))
