import gc
import json

import ml_dtypes
import numpy as np
import pytest
import safetensors
import safetensors.numpy

import anyfloat as af
from anyfloat.runtime.devices import CPU
from tests.io.support import assert_refused, entry, packed, random_tensor, safetensors_bytes

DTYPES = {
    **{f"{kind[0].upper()}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    "F6_E2M3": "float6_e2m3fn",
    "F6_E3M2": "float6_e3m2fn",
    "F4": "float4_e2m1fn",
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize("name", DTYPES)
def test_each_dtype_is_written_under_its_name(path, name):
    x = random_tensor(DTYPES[name], (2, 6))
    af.save(path, {"x": x})
    ((_, found),) = safetensors.deserialize(path.read_bytes())
    assert (found["dtype"], found["shape"], bytes(found["data"])) == (name, [2, 6], packed(x))
    assert b"anyfloat" not in path.read_bytes()


@pytest.mark.parametrize("name", DTYPES)
def test_each_dtype_is_read_from_an_odd_address(path, name):
    data = packed(random_tensor(DTYPES[name], (2, 6)))
    header = json.dumps({"x": entry(name, [2, 6], [0, len(data)])}).encode().ljust(101)
    path.write_bytes(safetensors_bytes(header, data))
    x = af.load(path)["x"]
    assert (x.dtype.name, x.shape, x.nbytes, packed(x)) == (DTYPES[name], (2, 6), len(data), data)


def test_kernels_read_and_write_unaligned_data(path):
    values = np.arange(100, dtype=np.float32)
    header = json.dumps({"x": entry("F32", [100], [0, 400])}).encode().ljust(101)
    path.write_bytes(safetensors_bytes(header, values.tobytes()))
    x = af.load(path)["x"]
    x += x
    assert x.tolist() == (2 * values).tolist()


def test_packed_formats_are_a_little_endian_bit_stream(path):
    header = {"four": entry("F4", [4], [0, 2]), "six": entry("F6_E2M3", [4], [2, 5])}
    path.write_bytes(safetensors_bytes(header, bytes.fromhex("21f3 813010")))
    loaded = af.load(path)
    assert loaded["four"].tolist() == [0.5, 1, 1.5, -6]
    assert loaded["six"].tolist() == [0.125, 0.25, 0.375, 0.5]


@pytest.mark.parametrize(
    ("format", "shape"), [("e2m1", (3,)), ("e2m1", (2, 3)), ("e2m1", ()), ("e2m3", (6,))]
)
def test_packed_shapes_that_others_refuse_are_written_as_bytes(path, format, shape):
    x = random_tensor(format, shape)
    af.save(path, {"x": x})
    found = safetensors.numpy.load_file(path)["x"]
    assert (found.dtype, found.tobytes()) == (np.uint8, packed(x))


def test_a_file_of_the_safetensors_package(path):
    arrays = {
        "half": np.arange(6).reshape(2, 3).astype(ml_dtypes.bfloat16),
        "scalar": np.array(2.5),
        "empty": np.zeros((0, 2), np.int32),
        "mask": np.array([True, False, True]),
    }
    safetensors.numpy.save_file(arrays, path, metadata={"format": "pt"})
    loaded = af.load(path)
    assert loaded.keys() == arrays.keys()
    for name, array in arrays.items():
        np.testing.assert_array_equal(loaded[name].numpy(), array, strict=True)


def test_unknown_fields_and_null_metadata_are_allowed(path):
    path.write_bytes(safetensors_bytes({"__metadata__": None, "x": entry() | {"note": [1]}}, b"abcd"))
    assert af.load(path)["x"].tolist() == [97, 98, 99, 100]


def test_written_tensors_are_aligned(path):
    sizes = {"uint8": 3, "float16": 3, "float64": 3, "complex128": 1, "float32": 32}
    af.save(path, {name: random_tensor(name, (size,)) for name, size in sizes.items()})
    addresses = {name: x.numpy().ctypes.data for name, x in af.load(path, mmap=True).items()}
    assert [name for name in sizes if addresses[name] % np.dtype(name).itemsize] == []
    assert addresses["float32"] % 64 == 0


def test_mmap_maps_the_file(path):
    af.save(path, {"x": np.ones(1 << 20, np.uint8), "blocks": af.ones(1 << 16).astype(af.mxfp4)})
    gc.collect()
    before = CPU._allocator.in_use()
    loaded = af.load(path, mmap=True)
    assert CPU._allocator.in_use() == before
    assert loaded["blocks"]._fields[0] - loaded["x"]._fields[0] == 1 << 20


@pytest.mark.parametrize("mmap", [False, True])
def test_a_write_changes_neither_the_file_nor_other_tensors(path, mmap):
    af.save(path, {"x": np.ones(3, np.float32), "y": np.ones(3, np.float32)})
    content, first, second = path.read_bytes(), af.load(path, mmap=mmap), af.load(path, mmap=mmap)
    first["x"] += first["x"]
    assert [each.tolist() for each in (first["x"], first["y"], second["x"])] == [[2] * 3, [1] * 3, [1] * 3]
    del first
    assert path.read_bytes() == content


def test_a_view_keeps_the_map_alive(path):
    af.save(path, {"x": np.arange(4, dtype=ml_dtypes.int4), "y": np.arange(4)})
    view, array = af.load(path, mmap=True)["x"][2:], af.load(path, mmap=True)["y"].numpy()
    gc.collect()
    assert (packed(view), array.tolist()) == (b"\x32", [0, 1, 2, 3])


def one(**fields):
    return safetensors_bytes({"x": entry(**fields)}, b"abcd")


GOOD = json.dumps(entry()).encode()
BROKEN = {
    "no length": (b"\0\0\0", "cut short"),
    "huge length": (b"\xff" * 8 + b"{}", "too few for its header"),
    "web page": (b"<!DOCTYPE html><html></html>", "not safetensors"),
    "no header": (bytes(8), "not valid JSON"),
    "bad JSON": (safetensors_bytes(b'{"x": '), "not valid JSON"),
    "two objects": (safetensors_bytes(b"{}{}"), "not valid JSON"),
    "NaN": (safetensors_bytes(b'{"x": NaN}'), "not valid JSON"),
    "long number": (safetensors_bytes(b'{"x": ' + b"9" * 100_000 + b"}"), "not valid JSON"),
    "bad UTF-8": (safetensors_bytes(b'{"\xff": 1}'), "UTF-8"),
    "UTF-16": (safetensors_bytes("{}".encode("utf-16")), "UTF-8"),
    "half a surrogate": (safetensors_bytes(b'{"\\ud800": ' + GOOD + b"}", b"abcd"), "UTF-8"),
    "nesting": (safetensors_bytes(b'{"x":' + b"[" * 1_000_000), "nested too deeply"),
    "list": (safetensors_bytes([]), "not a JSON object"),
    "repeated name": (safetensors_bytes(b'{"x": %s, "x": %s}' % (GOOD, GOOD), b"abcd"), "'x' twice"),
    "repeated field": (safetensors_bytes(b'{"x": {"dtype": "I8", %s}' % GOOD[1:], b"abcd"), "'dtype' twice"),
    "entry type": (safetensors_bytes({"x": 3}), "in tensor 'x', the entry needs"),
    "missing field": (safetensors_bytes({"x": {"dtype": "U8", "shape": []}}), "the entry needs"),
    "metadata type": (safetensors_bytes({"__metadata__": []}), "names to strings"),
    "metadata value": (safetensors_bytes({"__metadata__": {"a": 1}}), "names to strings"),
    "unknown dtype": (one(dtype="I4"), "'I4' is unknown"),
    "long dtype": (one(dtype="U" * 10_000), "is unknown"),
    "dtype type": (one(dtype=["U8"]), "is unknown"),
    "shape type": (one(shape=4), "not a list of sizes"),
    "negative sizes": (one(shape=[-2, -2]), "not a list of sizes"),
    "float size": (one(shape=[4.0]), "not a list of sizes"),
    "bool size": (one(shape=[True, 4]), "not a list of sizes"),
    "rank": (one(shape=[1] * 64 + [4]), "65 axes"),
    "overflow": (one(shape=[2**62 + 1, 4]), "too large"),
    "empty overflow": (safetensors_bytes({"x": entry("U8", [0, 2**40, 2**40], [0, 0])}), "too large"),
    "too few bytes": (one(dtype="F32"), "takes 16 bytes, and it is given 4"),
    "too many bytes": (one(shape=[3]), "takes 3 bytes, and it is given 4"),
    "odd fp4": (one(dtype="F4", shape=[9]), "whole bytes"),
    "ragged fp6": (one(dtype="F6_E3M2", shape=[6]), "whole bytes"),
    "offsets type": (one(offsets="04"), "data_offsets"),
    "three offsets": (one(offsets=[0, 4, 4]), "data_offsets"),
    "negative offset": (one(offsets=[-4, 0]), "data_offsets"),
    "reversed offsets": (one(offsets=[4, 0]), "data_offsets"),
    "huge offsets": (one(offsets=[2**64, 2**64 + 4]), "data_offsets"),
    "hole": (one(shape=[3], offsets=[1, 4]), "leaves a hole"),
    "overlap": (safetensors_bytes({"x": entry(), "y": entry(offsets=[2, 6])}, b"abcdef"), "overlaps"),
    "short data": (one()[:-1], "cut short"),
    "trailing data": (one() + b"e", "bytes after its last tensor"),
}


@pytest.mark.parametrize("case", BROKEN)
def test_broken_files(path, case):
    assert_refused(path, *BROKEN[case])


def test_the_header_limit_holds_both_ways(path, monkeypatch):
    monkeypatch.setattr("anyfloat.io.safetensors.LONGEST_JSON", 100)
    with pytest.raises(af.ArgumentError, match="several files"):
        af.save(path, {"x" * 100: np.ones(1)})
    assert_refused(path, safetensors_bytes(b"{}".ljust(101)), "the format allows 100")
