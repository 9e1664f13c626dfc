"""GGUF files made by hand. tests/ecosystem has those that the gguf package writes."""

import io
import random
import struct
import sys
import tracemalloc

import numpy as np
import pytest

import anyfloat as af
from anyfloat.io.files import open_tensors
from anyfloat.io.gguf.layouts import LAYOUTS
from tests.io.support import assert_refused
from tests.support.values import values_of

F32, Q4_0, Q5_1, Q8_0, Q4_K, IQ2_XXS, I8, MXFP4 = 0, 2, 7, 8, 12, 16, 24, 39
UINT32, STRING, ARRAY, UINT64 = 4, 8, 9, 10


def text(value):
    data = value if isinstance(value, bytes) else value.encode()
    return struct.pack("<Q", len(data)) + data


def key(name, type, value):
    return text(name) + struct.pack("<I", type) + value


def array(type, count, data=b""):
    return struct.pack("<IQ", type, count) + data


def tensor(name="x", sizes=(4,), type=I8, offset=0):
    return text(name) + struct.pack(f"<I{len(sizes)}QIQ", len(sizes), *sizes, type, offset)


def gguf(tensors=(), data=b"", keys=(), *, version=3, counts=None, alignment=32, order="<"):
    head = struct.pack(order + "4sIQQ", b"GGUF", version, *(counts or (len(tensors), len(keys))))
    head += b"".join([*keys, *tensors])
    return head + bytes(-len(head) % alignment) + data


def loaded(folder, content, **options):
    (folder / "x.gguf").write_bytes(content)
    return af.load(folder / "x.gguf", **options)


NIBBLES = bytes(n | (15 - n) << 4 for n in range(16))
WHOLE = gguf(
    [tensor("b", (3, 2), F32), tensor("é", (32,), Q4_0, 64), tensor("a", (32, 1), MXFP4, 128)],
    np.arange(16, dtype="<f4").tobytes() + (struct.pack("<e", -0.5) + NIBBLES).ljust(64) + b"\x80" + NIBBLES,
    [
        key("general.alignment", UINT32, struct.pack("<I", 64)),
        key("tokens", ARRAY, array(STRING, 3, text("") + text(b"\xff") + text("word"))),
        key("nested", ARRAY, array(ARRAY, 2, array(UINT32, 1, bytes(4)) + array(STRING, 0))),
    ],
    alignment=64,
)


def test_axes_order_nibbles_and_offsets(tmp_path, device):
    tensors, codes = loaded(tmp_path, WHOLE, device=device), np.r_[0:16, 15:-1:-1]
    assert [(name, x.dtype) for name, x in tensors.items()] == [
        ("b", af.float32),
        ("é", af.q4_0),
        ("a", af.mxfp4),
    ]
    assert {x.device for x in tensors.values()} == {af.zeros(1, device=device).device}
    assert tensors["b"].tolist() == [[0, 1, 2], [3, 4, 5]]
    np.testing.assert_array_equal(values_of(tensors["é"]), -0.5 * (codes - 8))
    magnitudes = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    np.testing.assert_array_equal(values_of(tensors["a"]), [2 * np.r_[magnitudes, -magnitudes][codes]])


def test_fifth_bits_and_superblocks_without_the_package(tmp_path, device, monkeypatch):
    monkeypatch.setitem(sys.modules, "gguf", None)
    q5_1 = struct.pack("<eeI", 0.5, -3, 0x8001_0002) + NIBBLES
    # The scales are 1, 2, 3, 4, 21, 38, 55, 8, and the minima 9, 10, 11, 12, 61, 14, 15, 16.
    q4_k = struct.pack("<ee", 2, 0.25) + bytes.fromhex("4182c304 c90a0b4c d5e6f708") + NIBBLES * 8
    entries = [tensor("q5_1", (32,), Q5_1), tensor("q4_k", (256,), Q4_K, 32)]
    tensors = loaded(tmp_path, gguf(entries, q5_1.ljust(32) + q4_k), device=device)
    assert [(x.dtype, x.nbytes) for x in tensors.values()] == [(af.q5_1, 24), (af.q4_k, 144)]
    codes = np.r_[0:16, 15:-1:-1] + 16 * np.isin(range(32), [1, 16, 31])
    np.testing.assert_array_equal(values_of(tensors["q5_1"]), 0.5 * codes - 3)
    codes = np.tile([np.r_[0:16], np.r_[15:-1:-1]], (4, 2))
    scales, minima = np.array([[1, 2, 3, 4, 21, 38, 55, 8], [9, 10, 11, 12, 61, 14, 15, 16]])[..., None]
    np.testing.assert_array_equal(values_of(tensors["q4_k"]), (2 * scales * codes - minima / 4).ravel())


@pytest.mark.parametrize("type", LAYOUTS)
def test_a_layout_gives_each_bit_of_a_block_to_one_plane(tmp_path, type):
    """So it can be run backwards. Only the scales of NVFP4 have bits that mean nothing."""
    layout = LAYOUTS[type]
    x = loaded(tmp_path, gguf([tensor(sizes=(layout.length,), type=type)], bytes(layout.nbytes)))["x"]
    sizes = {plane.name: size for plane, size in zip(x.dtype.planes, x._spec.plane_sizes, strict=True)}
    taken = []
    for codes in layout.codes:
        count = sizes[codes.plane] // sum(each.plane == codes.plane for each in layout.codes)
        for byte, width, run, bit in codes.fields:
            places = [bit + n * width for n in range(max((8 - bit) // width, 1))]
            groups = range(0, count * max(width // 8, 1), run * max(width // 8, 1))
            firsts = [
                8 * (byte + group + n) + place for group in groups for place in places for n in range(run)
            ]
            taken += [first + n for first in firsts[:count] for n in range(width)]
    unused = [7, 15, 23, 31] if x.dtype is af.nvfp4 else []
    assert sorted(taken + unused) == list(range(8 * layout.nbytes))
    assert x.nbytes == layout.nbytes + 4 * (x.dtype is af.nvfp4)
    empty = loaded(tmp_path, gguf([tensor(sizes=(layout.length, 0), type=type)]))["x"]
    assert (empty.dtype, empty.shape) == (x.dtype, (0, layout.length))


def test_writing_to_a_tensor_leaves_the_file(tmp_path):
    tensors = loaded(tmp_path, WHOLE)
    tensors["b"][...], tensors["a"][...] = 7, 3
    assert tensors["b"].sum().item() == 42 and (tmp_path / "x.gguf").read_bytes() == WHOLE


def test_no_tensors_and_tensors_of_one_element_or_none(tmp_path):
    assert loaded(tmp_path, gguf(version=2)[:24]) == {}
    tensors = loaded(tmp_path, gguf([tensor("one", ()), tensor("none", (32, 0), Q8_0)], b"\x05"))
    assert (tensors["one"].tolist(), tensors["none"].shape, tensors["none"].dtype) == (5, (0, 32), af.q8_0)


BROKEN = {
    "does not begin with GGUF": b"GGML" + WHOLE[4:],
    "git-lfs pointer": b"version https://git-lfs.github.com/spec/v1\n",
    "big-endian": gguf(order=">"),
    "version 1 of GGUF": gguf(version=1),
    "version 4 of GGUF": gguf(version=4),
    f"too few for {2**60} tensors": gguf(counts=(2**60, 0)),
    f"and {2**63} keys": gguf(counts=(0, 2**63)),
    f"a name of {2**40} bytes": gguf(keys=[struct.pack("<QQ", 2**40, 0)]),
    f"an array of {2**62} values": gguf(keys=[key("k", ARRAY, array(UINT64, 2**62))]),
    f"an array of {2**30} values": gguf(keys=[key("k", ARRAY, array(STRING, 2**30))]),
    "the strings of its metadata": gguf(keys=[key("k", ARRAY, array(STRING, 2, b"\xff" * 16))]),
    "nested too deeply": gguf(keys=[key("k", ARRAY, array(ARRAY, 1) * 5000)]),
    "unknown type 13": gguf(keys=[key("k", 13, b"")]),
    "key 'k' twice": gguf(keys=[key("k", 0, b"1")] * 2),
    "not a power of two": gguf(keys=[key("general.alignment", UINT32, bytes(4))]),
    "of type uint32": gguf(keys=[key("general.alignment", UINT64, struct.pack("<Q", 32))]),
    "not valid UTF-8": gguf([tensor(b"\xff")], bytes(4)),
    "tensor 'x' twice": gguf([tensor(), tensor(offset=32)], bytes(36)),
    f"{2**31} axes": gguf([text("x") + struct.pack("<I", 2**31)]),
    "too large": gguf([tensor(sizes=(2**32, 2**32))]),
    "too large for any": gguf([tensor(sizes=(0, 2**63))]),
    f"take {17 * 2**45} bytes": gguf([tensor(sizes=(2**50,), type=MXFP4)]),
    f"take {2**63 + 4} bytes": gguf([tensor(offset=2**63)]),
    "the type 999 is unknown": gguf([tensor(type=999)]),
    "blocks of 32": gguf([tensor(sizes=(16, 2), type=Q8_0)], bytes(34)),
    "no multiple of the alignment": gguf([tensor(offset=4)], bytes(8)),
    "'y' overlaps": gguf([tensor(), tensor("y")], bytes(4)),
    "in tensor 'x', a scale has the code 255": gguf(
        [tensor(sizes=(64,), type=MXFP4)], bytes(17) + b"\xff" * 17
    ),
}


@pytest.mark.parametrize("words", BROKEN)
def test_a_broken_file_is_refused(words, tmp_path):
    assert_refused(tmp_path / "x.gguf", BROKEN[words], words)


def test_a_file_that_is_cut_anywhere_is_refused(tmp_path):
    for length in range(1, len(WHOLE)):
        assert_refused(tmp_path / "x.gguf", WHOLE[:length], "cut short")


def test_a_header_is_bounded_however_long_the_file_is(tmp_path):
    with open(tmp_path / "x.gguf", "wb") as file:
        file.write(gguf(keys=[key("k", ARRAY, array(STRING, 2**24))]))
        file.truncate(2**27 + 4096)
    with pytest.raises(af.FileFormatError, match="its header has more than"):
        af.load(tmp_path / "x.gguf")


def test_a_vocabulary_takes_no_memory(tmp_path):
    (tmp_path / "x.gguf").write_bytes(
        gguf(keys=[key("k", ARRAY, array(STRING, 20000, text("word") * 20000))])
    )
    tracemalloc.start()
    try:
        assert af.load(tmp_path / "x.gguf") == {}
        assert tracemalloc.get_traced_memory()[1] < io.DEFAULT_BUFFER_SIZE + 90_000
    finally:
        tracemalloc.stop()


def test_a_tensor_is_unpacked_and_scaled_without_a_second_copy(tmp_path, monkeypatch):
    """NumPy's memory holds the result and all that passes through, and is traced."""
    monkeypatch.setattr("anyfloat.io.gguf.unpacking._CHUNK_BYTES", 1 << 16)
    nbytes = 144 << 13
    entries = [tensor("up.weight", (256, 1 << 13), Q4_K), tensor("up.scale", (1,), F32, nbytes)]
    (tmp_path / "x.gguf").write_bytes(gguf(entries, bytes(nbytes + 4)))
    tensors = open_tensors(tmp_path / "x.gguf")
    assert tensors["up.weight"].nbytes == nbytes + 4  # which compiles the kernels
    tracemalloc.start()
    try:
        tensors["up.weight"]
        assert nbytes < tracemalloc.get_traced_memory()[1] < 1.25 * nbytes
    finally:
        tracemalloc.stop()


def test_any_changed_byte_gives_tensors_or_our_error(tmp_path):
    generator, refused = random.Random(0), 0
    for position in range(len(WHOLE) - 145):
        content = bytearray(WHOLE)
        content[position] = generator.randrange(256)
        try:
            (tmp_path / f"{position}.gguf").write_bytes(content)
            af.load(tmp_path / f"{position}.gguf")
        except af.FileFormatError:
            refused += 1
    assert refused > 100


def test_other_types_name_the_extra_that_they_need(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "gguf", None)
    assert len(loaded(tmp_path, WHOLE)) == 3
    assert_refused(
        tmp_path / "k.gguf", gguf([tensor(sizes=(256,), type=IQ2_XXS)], bytes(66)), "anyfloat[models]"
    )


NVFP4 = 40
#: Block scales of 448, 1, 2^-9 and llama.cpp's second zero. In a block, byte j holds the codes j and j + 8.
NVFP4_BLOCK = bytes([0x7E, 0x38, 0x01, 0x7F]) + bytes(n | (n + 8) << 4 for n in range(8)) * 4
NVFP4_VALUES = np.outer([448, 1, 2**-9, 0], np.outer([1, -1], [0, 0.5, 1, 1.5, 2, 3, 4, 6])).reshape(1, 64)


def nvfp4_file(scale_name="up.scale", scales=(2**-15,), keys=()):
    entries = [tensor("up.weight", (64, 1), NVFP4), tensor(scale_name, (len(scales),), F32, 64)]
    return gguf(entries, NVFP4_BLOCK.ljust(64) + np.array(scales, "<f4").tobytes(), keys)


@pytest.mark.parametrize(("name", "scale"), [("up.scale", 2**-15), ("up.weight.scale", 2**-15), ("other", 1)])
def test_nvfp4_has_its_tensor_scale(tmp_path, device, monkeypatch, name, scale):
    monkeypatch.setitem(sys.modules, "gguf", None)
    tensors = loaded(tmp_path, nvfp4_file(name), device=device)
    assert list(tensors) == ["up.weight", *[name] * (name == "other")]
    x = tensors["up.weight"]
    assert x.dtype is af.nvfp4 and x.tensor_scale.item() == scale
    np.testing.assert_array_equal(values_of(x), NVFP4_VALUES * scale)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (nvfp4_file(scales=(1, 2)), "neither one float nor one for each expert"),
        (nvfp4_file("other", keys=[key("split.count", 2, struct.pack("<H", 2))]), "in another file"),
        (nvfp4_file().replace(NVFP4_BLOCK[:4], b"\xff" * 4), "the code 255"),
    ],
    ids=["shape", "split", "code"],
)
def test_nvfp4_whose_scale_is_in_doubt(tmp_path, content, words):
    with pytest.raises(af.FileFormatError, match=words):
        loaded(tmp_path, content)
