import io
import struct
import warnings
import zipfile

import ml_dtypes
import numpy as np
import pytest

import anyfloat as af
from tests.io.support import assert_refused, npy_bytes

CODES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]
GOOD = npy_bytes(np.arange(4, dtype="<i2"))


def sample(code):
    values = np.arange(24).reshape(2, 3, 4)
    return (values + 0.5j if "c" in code else values).astype(code)


def assert_equal(x, array):
    np.testing.assert_array_equal(x.numpy(), array.astype(array.dtype.newbyteorder("=")), strict=True)


@pytest.mark.parametrize("code", CODES)
def test_numpy_formats_are_written_as_numpy_writes_them(tmp_path, code):
    af.save(tmp_path / "x.npy", af.asarray(sample(code)))
    assert (tmp_path / "x.npy").read_bytes() == npy_bytes(sample(code))


@pytest.mark.parametrize("code", CODES)
def test_numpy_files_in_any_order(tmp_path, code):
    arrays = [np.asarray(sample(end + code), order=order) for end in "<>" for order in "CF"]
    arrays += [np.array(1, ">" + code), np.zeros((2, 0), ">" + code)]
    for array in arrays:
        np.save(tmp_path / "x.npy", array)
        assert_equal(af.load(tmp_path / "x.npy"), array)
    for save in (np.savez, np.savez_compressed):
        save(tmp_path / "x.npz", *arrays)
        loaded = af.load(tmp_path / "x.npz")
        assert len(loaded) == len(arrays)
        for number, array in enumerate(arrays):
            assert_equal(loaded[f"arr_{number}"], array)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_each_version_of_npy(tmp_path, version):
    (tmp_path / "x.npy").write_bytes(npy_bytes(sample("f4"), version=version))
    assert_equal(af.load(tmp_path / "x.npy"), sample("f4"))


def test_large_and_highly_compressed_members(tmp_path):
    arrays = {"zeros": np.zeros(1 << 24, np.uint8), "count": np.arange(300_001, dtype=">i4")}
    np.savez_compressed(tmp_path / "x.npz", **arrays)
    for name, x in af.load(tmp_path / "x.npz").items():
        assert np.array_equal(x.numpy(), arrays[name])


def test_a_loaded_tensor_survives_numpy_overwriting_the_file(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(3))
    x = af.load(tmp_path / "x.npy")
    np.save(tmp_path / "x.npy", np.zeros(3, int))
    assert x.tolist() == [0, 1, 2]


def test_numpy_can_index_and_save_again_what_it_has_no_format_for(tmp_path):
    array, path = sample("f4").astype(ml_dtypes.bfloat16), tmp_path / "x.npy"
    af.save(path, array)
    assert np.load(path)["bits"].view(ml_dtypes.bfloat16).tolist() == array.tolist()
    np.save(path, np.asfortranarray(np.load(path)))
    assert_equal(af.load(path), array)


def with_header(text, data=bytes(8)):
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(text)) + text.encode() + data


def with_fields(descr="<i2", fortran_order=False, shape=(4,)):
    return with_header(repr({"descr": descr, "fortran_order": fortran_order, "shape": shape}))


def zipped(*members, method=zipfile.ZIP_STORED, **claims):
    stream = io.BytesIO()
    with warnings.catch_warnings(action="ignore"), zipfile.ZipFile(stream, "w", method) as archive:
        for name, content in members:
            archive.writestr(name, content)
        for field, value in claims.items():
            setattr(archive.infolist()[-1], field, value)
    return stream.getvalue()


BROKEN_ARRAYS = {
    "objects": (npy_bytes(np.array([{}, 1], object)), "pickled"),
    "objects in a record": (npy_bytes(np.zeros(1, [("a", object)])), "pickled"),
    "void": (with_fields("<V2"), "unknown type"),
    "e5m2 of ml_dtypes": (with_fields("<f1", shape=(8,)), "unknown type"),
    "strings": (npy_bytes(np.array(["a"])), "not a number format"),
    "dates": (npy_bytes(np.zeros(1, "M8[s]")), "not a number format"),
    "record": (npy_bytes(np.zeros(1, [("bits", "u2")])), "not a number format"),
    "not npy": (b"a,b\n1,2\n", "does not begin as"),
    "version": (GOOD[:6] + b"\x04" + GOOD[7:], "version 4.0"),
    "huge header": (b"\x93NUMPY\x02\x00\xff\xff\xff\xff{}", "NumPy allows"),
    "short header": (GOOD[:30], "cut short"),
    "open bracket": (with_header("{'descr': ("), "not valid"),
    "nesting": (with_header("[" * 9000), "not valid"),
    "code": (with_header("{'descr': str(1)}"), "not valid"),
    "missing key": (with_header("{'descr': '<i2'}"), "not valid"),
    "unknown type": (with_fields("<q9"), "not valid"),
    "order type": (with_fields(fortran_order="no"), "not valid"),
    "negative sizes": (with_fields(shape=(-2, -2)), "not a list of sizes"),
    "overflow": (with_fields(shape=(2**62 + 1, 4)), "too large"),
    "huge shape": (with_fields(shape=(2**50,)), "cut short"),
    "short data": (GOOD[:-1], "cut short"),
    "trailing data": (GOOD + b"\0", "goes on after"),
}
HUGE = with_fields(shape=(2**50,))
BROKEN_ARCHIVES = {
    "not zip": (GOOD, "zip file is broken"),
    "cut short": (zipped(("x.npy", GOOD))[:-30], "zip file is broken"),
    "checksum": (zipped(("x.npy", GOOD), CRC=1), "CRC"),
    "bad stream": (zipped(("x.npy", b"\xff" * 99), compress_type=zipfile.ZIP_DEFLATED), "zip file is broken"),
    "other member": (zipped(("notes.txt", b"a")), "not a .npy file"),
    "repeated name": (zipped(("x.npy", GOOD), ("x.npy", GOOD)), "'x' twice"),
    "method": (zipped(("x.npy", GOOD), compress_type=zipfile.ZIP_BZIP2), "method"),
    "encrypted": (zipped(("x.npy", GOOD), flag_bits=1), "encrypted"),
    "false size": (zipped(("x.npy", HUGE), file_size=len(HUGE) - 8 + 2**51), "claims bytes"),
    "false sizes": (zipped(("x.npy", HUGE), file_size=2**51, compress_size=2**51), "claims bytes"),
    "false place": (zipped(("x.npy", GOOD), header_offset=2**63), "claims bytes"),
    "short stream": (zipped(("x.npy", GOOD[:-2]), method=zipfile.ZIP_DEFLATED, file_size=len(GOOD)), "short"),
}


@pytest.mark.parametrize("case", BROKEN_ARRAYS)
def test_broken_arrays(tmp_path, case):
    content, words = BROKEN_ARRAYS[case]
    assert_refused(tmp_path / "x.npy", content, words)
    assert_refused(tmp_path / "x.npz", zipped(("x.npy", content)), words)


@pytest.mark.parametrize("case", BROKEN_ARCHIVES)
def test_broken_archives(tmp_path, case):
    assert_refused(tmp_path / "x.npz", *BROKEN_ARCHIVES[case])
