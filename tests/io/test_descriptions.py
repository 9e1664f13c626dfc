"""The stored form of the formats that a kind of file lacks.

Users hold files with the bytes that are spelled out here. Add cases, and never change one.
"""

import io
import itertools
import json
import zipfile

import numpy as np
import pytest

import anyfloat as af
from tests.io.support import assert_refused, assert_same, entry, load_one, npy_bytes, safetensors_bytes

SAFETENSORS = (
    b"\xf8\x01\0\0\0\0\0\0"
    + (
        rb'{"__metadata__":{'
        rb'"anyfloat:own":"{\"anyfloat\":1,\"format\":\"float12_e5m6\",\"shape\":[2]}",'
        rb'"anyfloat:odd":"{\"anyfloat\":1,\"format\":\"int4\",\"shape\":[3]}",'
        rb'"anyfloat:cut":"{\"anyfloat\":1,\"format\":\"nvfp4\",\"shape\":[1,3],'
        rb'\"blocks\":[null,[16,15,1]]}"},'
        rb'"own":{"dtype":"U16","shape":[2],"data_offsets":[8,12]},'
        rb'"odd":{"dtype":"U8","shape":[2],"data_offsets":[12,14]},'
        rb'"cut":{"dtype":"U8","shape":[8],"data_offsets":[0,8]},'
        rb'"plain":{"dtype":"F4","shape":[2],"data_offsets":[14,15]}}'
    ).ljust(0x1F8)
    # Codes 1, -2, 6; scales 1, 2; tensor scale 0.5. Then 1, -2.5. Then 1, -2, 7. Then 0.5, -6.
    + bytes.fromhex("c207 3840 0000003f" + "c003 100c" + "e107" + "f1")
)
BFLOAT16_NPY = (
    b"\x93NUMPY\x01\x00\xb6\x00"
    + (
        b"""{'descr': [(('{"anyfloat":1,"format":"bfloat16","shape":[1,2]}', 'bits'), '<u2')], """
        b"""'fortran_order': False, 'shape': (1, 2), }"""
    ).ljust(0xB5)
    + b"\n"
    + bytes.fromhex("803f 20c0")
)
MXFP6_NPY = (
    b"\x93NUMPY\x01\x00\xb6\x00"
    + (
        b"""{'descr': [(('{"anyfloat":1,"format":"mxfp6","shape":[3],"blocks":[[32,0,1]]}', 'bits'), """
        b"""'|u1')], 'fortran_order': False, 'shape': (4,), }"""
    ).ljust(0xB5)
    + b"\n"
    + bytes.fromhex("813000 82")
)


def test_a_safetensors_file_of_version_1(tmp_path):
    path = tmp_path / "x.safetensors"
    path.write_bytes(SAFETENSORS)
    loaded = af.load(path)
    assert {name: (x.dtype, x.tolist()) for name, x in loaded.items()} == {
        "own": (af.FloatFormat(5, 6), [1, -2.5]),
        "odd": (af.int4, [1, -2, 7]),
        "cut": (af.nvfp4, [[0.5, -2, 6]]),
        "plain": (af.float4_e2m1fn, [0.5, -6]),
    }
    af.save(path, loaded)
    assert path.read_bytes() == SAFETENSORS


@pytest.mark.parametrize(
    ("content", "format", "values"),
    [(BFLOAT16_NPY, af.bfloat16, [[1, -2.5]]), (MXFP6_NPY, af.mxfp6, [1, 2, 3])],
    ids=["bfloat16", "mxfp6"],
)
def test_numpy_files_of_version_1(tmp_path, content, format, values):
    (tmp_path / "x.npy").write_bytes(content)
    x = af.load(tmp_path / "x.npy")
    assert (x.dtype, x.tolist()) == (format, values)
    af.save(tmp_path / "x.npy", x)
    assert (tmp_path / "x.npy").read_bytes() == content
    af.save(tmp_path / "x.npz", {"x": x})
    with zipfile.ZipFile(io.BytesIO((tmp_path / "x.npz").read_bytes())) as archive:
        assert archive.read("x.npy") == content
        assert archive.getinfo("x.npy").date_time == (1980, 1, 1, 0, 0, 0)
    assert_same(af.load(tmp_path / "x.npz")["x"], x)


def test_superblocks_in_version_2(tmp_path):
    """The last value of one superblock, and the first two of the next."""
    text = (
        '{"anyfloat":2,"format":"q2_k","shape":[3],"blocks":[[16,15,1]],"superblocks":[[256,255,1]],'
        '"tables":[]}'
    )
    # Codes 1, 2, 3; scales 5, 7 times 1, 2; offsets 1, 2 times -1, -0.5.
    files = described(text, bytes.fromhex("39" + "75" + "003c 0040" + "21" + "00bc 00b8"))
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
        x = load_one(tmp_path / name)
        assert (x.dtype, x.tolist()) == (af.q2_k, [4, 27, 41])
    af.save(tmp_path / "x.npy", x)
    assert (tmp_path / "x.npy").read_bytes() == files["x.npy"]


@pytest.mark.parametrize(
    "name",
    [
        "posit16",
        "fixed8_4",
        "int12",
        "binary8p3",
        "q4_1",
        "nf4",
        "iq4_nl",
        "block[uint4:8:f16:zero_point=uint4]",
    ],
)
def test_version_1_is_written_wherever_it_will_do(tmp_path, name):
    x = af.empty(0, name)
    af.save(tmp_path / "x.npy", x)
    title = np.load(tmp_path / "x.npy").dtype.fields["bits"][2]
    blocks = f',"blocks":[[{x.dtype.block_size},0,1]]' if x.dtype.is_block else ""
    assert title == f'{{"anyfloat":1,"format":"{x.dtype}","shape":[0]{blocks}}}'


Float, Block = af.FloatFormat, af.BlockFormat
E8M0 = Float(8, 0, bias=127, specials="fn", subnormals=False, signed=False)
E4M3, E2M1 = Float(4, 3, bias=7, specials="fn"), Float(2, 1, bias=1, specials="finite")
E2M3, E3M2 = Float(2, 3, bias=1, specials="finite"), Float(3, 2, bias=3, specials="finite")
E5M2, SINGLE = Float(5, 2, bias=15), Float(8, 23, bias=127)
MX = {"scale_rule": "floor", "rounding": "nearest_even"}
STORED_NAMES = {
    "tfloat32": Float(8, 10, bias=127),
    "bfloat16": Float(8, 7, bias=127),
    "float8_e4m3fn": E4M3,
    "float8_e5m2": E5M2,
    "float8_e4m3fnuz": Float(4, 3, bias=8, specials="fnuz"),
    "float8_e5m2fnuz": Float(5, 2, bias=16, specials="fnuz"),
    "float8_e8m0fnu": E8M0,
    "float6_e2m3fn": E2M3,
    "float6_e3m2fn": E3M2,
    "float4_e2m1fn": E2M1,
    "float4_e2m1b1fn": Float(2, 1, bias=1, specials="fn"),
    "float8_e4m3": Float(4, 3, bias=7),
    "float5_e2m2finite": Float(2, 2, bias=1, specials="finite"),
    "float8_e4m3_p3109": Float(4, 3, bias=8, specials="p3109"),
    "float7_e4m3b-3_unsigned_nosubnormals": Float(4, 3, bias=-3, subnormals=False, signed=False),
    "complex32": af.ComplexFormat(Float(5, 10, bias=15)),
    "complex128": af.ComplexFormat(Float(11, 52, bias=1023)),
    "complex[float8_e5m2]": af.ComplexFormat(E5M2),
    "mxfp8": Block(E4M3, 32, E8M0, **MX),
    "mxfp8_e5m2": Block(E5M2, 32, E8M0, **MX),
    "mxfp6": Block(E2M3, 32, E8M0, **MX),
    "mxfp6_e3m2": Block(E3M2, 32, E8M0, **MX),
    "mxfp4": Block(E2M1, 32, E8M0, **MX),
    "mxint8": Block(af.int8, 32, E8M0, element_scale=1 / 64, **MX),
    "nvfp4": Block(E2M1, 16, E4M3, tensor_scale=SINGLE, scale_rule="nearest"),
    "block[int8:allx8:float32]": Block(af.int8, (None, 8), SINGLE, scale_rule="nearest"),
    "block[uint4:5:float8_e8m0fnu:tensor_scale=float32:element_scale=0.5:scale_rule=ceil:rounding=up]": Block(
        af.uint4, 5, E8M0, tensor_scale=SINGLE, element_scale=0.5, scale_rule="ceil", rounding="up"
    ),
}


@pytest.mark.parametrize("name", STORED_NAMES)
def test_stored_names_keep_their_meaning(name):
    assert af.dtype(name) is STORED_NAMES[name]


def described(description, data):
    """The same claim about some bytes, in a file of each kind."""
    text = description if isinstance(description, str) else json.dumps(description)
    header = {"__metadata__": {"anyfloat:x": text}, "x": entry("U8", [len(data)], [0, len(data)])}
    array = np.frombuffer(data, [((text, "bits"), "u1")])
    return {"x.safetensors": safetensors_bytes(header, data), "x.npy": npy_bytes(array)}


TRUE = {"anyfloat": 1, "format": "mxfp4", "shape": [40], "blocks": [[32, 0, 1]]}
NESTED = TRUE | {"anyfloat": 2, "format": "iq4_xs", "superblocks": [[256, 0, 1]], "tables": []}
LIES = {
    "newer": ({"anyfloat": 3, "anything": []}, "version 3, and this anyfloat reads up to 2. Upgrade"),
    "version 0": (TRUE | {"anyfloat": 0}, "for its version"),
    "version type": (TRUE | {"anyfloat": True}, "for its version"),
    "no version": ({"format": "int4", "shape": [44]}, "for its version"),
    "not JSON": ("mxfp4", "not valid JSON"),
    "not an object": ([1], "not a JSON object"),
    "format type": (TRUE | {"format": 4}, "for its format"),
    "unknown format": (TRUE | {"format": "mxfp3"}, "'mxfp3' is unknown"),
    "impossible format": (TRUE | {"format": "block[int4:0:e8m0]"}, "is unknown"),
    "other format": (TRUE | {"format": "mxfp8"}, "stored as uint8 of shape (42,)"),
    "tensor scale": (TRUE | {"format": "nvfp4"}, "stored as uint8 of shape (26,)"),
    "wider elements": ({"anyfloat": 1, "format": "bfloat16", "shape": [22]}, "stored as uint16"),
    "more elements": ({"anyfloat": 1, "format": "int4", "shape": [45]}, "stored as uint8 of shape (23,)"),
    "unknown key": (TRUE | {"order": "F"}, "needs the keys"),
    "tables in version 1": (TRUE | {"tables": []}, "needs the keys"),
    "no tables in version 2": (TRUE | {"anyfloat": 2}, "needs the keys"),
    "superblocks in version 1": (TRUE | {"format": "q4_k"}, "cannot hold the superblocks of q4_k"),
    "no superblocks": (NESTED | {"superblocks": None}, "the superblocks None do not have one entry"),
    "superblocks of none": (NESTED | {"format": "mxfp4"}, "needs the keys"),
    "more superblocks": (NESTED | {"superblocks": [[32, 0, 1]]}, "stored as uint8 of shape (26,)"),
    "false superblocks": (NESTED | {"superblocks": [[256, 256, 1]]}, "is no [length, start, step]"),
    **{
        f"superblocks {entry}": (NESTED | {"superblocks": [entry]}, "do not lie within the superblocks")
        for entry in (None, [16, 0, 1], [48, 0, 1], [256, 1, 1], [256, 0, 2])
    },
    **{
        f"tables {names}": (NESTED | {"tables": names}, "for the names of its tables")
        for names in (None, "table2_0123456789ab", [4], ["x"], {})
    },
    "no blocks": ({"anyfloat": 1, "format": "mxfp4", "shape": [40]}, "needs the keys"),
    "plain with blocks": (TRUE | {"format": "int4"}, "needs the keys"),
    "negative size": (TRUE | {"shape": [-40]}, "not a list of sizes"),
    "overflow": (TRUE | {"shape": [2**64 + 40]}, "too large"),
    "blocks type": (TRUE | {"blocks": 32}, "one entry for each"),
    "blocks count": (TRUE | {"blocks": [None, [32, 0, 1]]}, "one entry for each"),
    "more scales": (TRUE | {"blocks": [[8, 0, 1]]}, "stored as uint8 of shape (25,)"),
    "scales overflow": (TRUE | {"shape": [2, 2], "blocks": [[1, 0, 2**40]] * 2}, "too large"),
    **{
        f"blocks {blocks}": (TRUE | {"blocks": [blocks]}, "is no [length, start, step]")
        for blocks in (
            *(32, [32], [32, 0, 1.0], [0, 0, 1], [-32, 0, 1], [2**64, 0, 1]),
            *([32, -1, 1], [32, 32, 1], [32, 0, 0], [32, 38, -1], [2**61, 0, 2**55]),
        )
    },
}


@pytest.mark.parametrize("case", LIES)
def test_false_descriptions(tmp_path, case):
    description, words = LIES[case]
    for name, content in described(description, bytes(22)).items():
        assert_refused(tmp_path / name, content, words)


def test_a_description_without_its_tensor(tmp_path):
    content = safetensors_bytes({"__metadata__": {"anyfloat:x": json.dumps(TRUE)}})
    assert_refused(tmp_path / "x.safetensors", content, "'x' that is not there")


def test_all_blocks_that_are_accepted_find_their_scales_in_the_file(tmp_path):
    path, accepted = tmp_path / "x.safetensors", 0
    for block, start, step in itertools.product((1, 3, 4), range(-1, 10), range(-3, 4)):
        fields = {"anyfloat": 1, "format": "mxfp8", "shape": [4], "blocks": [[block, start, step]]}
        # Four ones, and the scales 1, 2, 4 and 8.
        path.write_bytes(described(fields, b"\x38" * 4 + bytes(range(127, 131)))[path.name])
        numbers = [(start + index * step) // block for index in range(4)]
        if (min(numbers), max(numbers)) == (0, 3):
            assert af.load(path)["x"].tolist() == [2**number for number in numbers]
            accepted += 1
        else:
            with pytest.raises(af.FileFormatError):
                af.load(path)
    assert accepted == 7


def test_what_could_not_be_loaded_is_not_saved(tmp_path):
    with pytest.raises(af.FormatError, match=r"^save: .*could not be loaded again"):
        af.save(tmp_path / "x.npy", af.empty((0, 2**57), af.int4))
    with pytest.raises(af.FormatError, match=r"^save: .*NumPy allows 10000; use .safetensors"):
        af.save(tmp_path / "x.npy", af.empty(1, Block(af.int8, (10**9,) * 1000, af.float32)))
