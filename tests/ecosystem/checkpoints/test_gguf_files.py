"""Files that the gguf package writes, against what it decodes from them."""

import numpy as np
import pytest

import anyfloat as af
from anyfloat.core.tensor import planes
from tests.support.devices import capabilities
from tests.support.oracle import assert_same

gguf = pytest.importorskip("gguf")
TYPES = gguf.GGMLQuantizationType
PLAIN = ["float32", "float16", "float64", "int8", "int16", "int32", "int64"]
K_QUANTS = ["Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_XS"]
PACKED = ["Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "IQ4_NL", "MXFP4", "NVFP4", *K_QUANTS]
DECODED = ["IQ2_XXS", "IQ3_S", "TQ2_0"]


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


def any_bytes(name, shape=(3, 11, 256)):
    """Random bytes. MXFP4 and NVFP4 get none of 255, which is refused as a scale."""
    length, nbytes = gguf.GGML_QUANT_SIZES[TYPES[name]]
    size = (*shape[:-1], shape[-1] // length * nbytes)
    return np.random.default_rng(0).integers(0, 256 - name.endswith("FP4"), size, np.uint8)


def decoded(data, name):
    with np.errstate(all="ignore"):
        return gguf.dequantize(data, TYPES[name])


def assert_decodes_to(x, expected):
    """The values are equal, and so are the signs of zeros."""
    values = x.astype(af.float32).to_device("cpu").numpy()
    assert values.shape == expected.shape
    with np.errstate(invalid="ignore"):  # for signalling NaNs
        assert_same(values, expected)


def test_plain_types_and_those_that_the_package_decodes(tmp_path):
    plain = {name: np.arange(-15, 15).reshape(2, 3, 5).astype(name) for name in PLAIN}
    stored = {name: any_bytes(name) for name in ["BF16", *DECODED]}
    tensors = af.load(write(tmp_path / "x.gguf", plain | stored))
    assert list(tensors) == [*plain, *stored]
    for name, array in plain.items():
        np.testing.assert_array_equal(tensors[name].numpy(), array, strict=True)
    for name, data in stored.items():
        assert tensors[name].dtype is (af.float32 if name in DECODED else af.bfloat16)
        assert_decodes_to(tensors[name], decoded(data, name))


@pytest.mark.parametrize("name", PACKED)
def test_packed_types_decode_bit_for_bit(tmp_path, device, name):
    """Half of the blocks have only bytes that make zeros of both signs, subnormals, infinities and NaN."""
    data = any_bytes(name, (2, 75, 512))
    edges = np.uint8([0, 0, 0x80, 0x7C, 0xFC, 0x7F, 0x01, 0x88, 0xFE])
    data[0] = edges[data[0] % len(edges)]
    if not capabilities(device).exact_arithmetic:  # its float arithmetic need not keep those
        data = ordinary_blocks(name, data.shape)
    path = write(tmp_path / "x.gguf", {name: data})
    for mmap in (False, True):
        x = af.load(path, device=device, mmap=mmap)[name]
        assert x.dtype is af.dtype(name) and x.device == device
        assert x.nbytes == data.nbytes + 4 * (name == "NVFP4")
        assert_decodes_to(x, decoded(data, name))


def ordinary_blocks(name, shape):
    """Random blocks whose values are all finite, and far from the ends of float32."""
    length, nbytes = gguf.GGML_QUANT_SIZES[TYPES[name]]
    blocks = any_bytes(name, (4096, length))
    sizes = abs(decoded(blocks, name))
    is_ordinary = ((sizes == 0) | ((sizes > 1e-20) & (sizes < 1e20))).all(axis=1)
    return np.resize(blocks[is_ordinary], (np.prod(shape) // nbytes, nbytes)).reshape(shape)


@pytest.mark.parametrize("name", ["Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "MXFP4"])
def test_what_the_package_quantizes(tmp_path, name):
    data = gguf.quantize(np.random.default_rng(0).normal(size=96).astype("f4"), TYPES[name])
    assert_decodes_to(af.load(write(tmp_path / "x.gguf", {name: data}))[name], decoded(data, name))


@pytest.mark.parametrize("name", ["Q5_0", "Q4_K", "IQ4_XS"])
def test_a_tensor_of_several_chunks_and_one_of_one_block(tmp_path, monkeypatch, name):
    monkeypatch.setattr("anyfloat.io.gguf.unpacking._CHUNK_BYTES", 1000)
    for data in (any_bytes(name), any_bytes(name, (gguf.GGML_QUANT_SIZES[TYPES[name]][0],))):
        assert_decodes_to(af.load(write(tmp_path / "x.gguf", {name: data}))[name], decoded(data, name))


def load_scaled(folder, name, scales):
    data = ordinary_blocks(name, any_bytes(name).shape)
    stored = {f"{name}.weight": data, f"{name}.scale": scales, f"{name}.input_scale": scales}
    tensors = af.load(write(folder / "x.gguf", stored))
    assert list(tensors) == [f"{name}.weight", f"{name}.input_scale"]
    return tensors[f"{name}.weight"], data


@pytest.mark.parametrize("name", [*PACKED, "TQ2_0"])
def test_one_scale_becomes_the_tensor_scale(tmp_path, name):
    x, data = load_scaled(tmp_path, name, np.float32([3e-5]))
    assert x.nbytes == (data.nbytes + 4 if name in PACKED else 4 * x.size)
    assert_decodes_to(x, decoded(data, name) * np.float32(3e-5))


@pytest.mark.parametrize("name", [*PACKED, "TQ2_0"])
def test_each_expert_is_multiplied_by_its_scale(tmp_path, name):
    """Powers of two round nothing."""
    scales = np.float32([2**-15, 2, 0.25])
    x, data = load_scaled(tmp_path, name, scales)
    assert planes(x)[0].dtype is (af.dtype(name).element if name in PACKED else af.float32)
    assert_decodes_to(x, decoded(data, name) * scales[:, None, None])


@pytest.mark.parametrize("name", ["NVFP4", "Q8_0", "Q6_K"])
def test_the_scales_of_experts_add_one_rounding(tmp_path, name):
    scales = np.float32([3e-5, 2, 0.7])
    x, data = load_scaled(tmp_path, name, scales)
    expected = decoded(data, name).astype(float) * scales[:, None, None]
    np.testing.assert_allclose(x.astype(af.float32).numpy(), expected, rtol=2**-23)


def test_a_type_that_the_package_cannot_decode(tmp_path):
    with pytest.raises(af.FileFormatError, match="cannot decode the type Q8_K"):
        af.load(write(tmp_path / "x.gguf", {"Q8_K": any_bytes("Q8_K")}))


def test_a_big_endian_file(tmp_path):
    with pytest.raises(af.FileFormatError, match="big-endian"):
        af.load(write(tmp_path / "x.gguf", {"x": np.ones(4, np.float32)}, endianess=gguf.GGUFEndian.BIG))
