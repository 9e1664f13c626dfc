"""What `load` and `save` do for every kind of file: arguments, damage, replacement and memory."""

import errno
import gc
import os
import pickle
import stat
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import anyfloat as af
from anyfloat.io import contents
from anyfloat.runtime.devices import CPU
from tests.io.support import EXTENSIONS, assert_refused, load_one, packed, random_tensor, save_one

ONES = np.ones(3, np.float32)


@pytest.fixture(params=EXTENSIONS)
def path(request, tmp_path):
    return tmp_path / f"x{request.param}"


def test_paths_may_be_relative_strings_in_any_case(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    af.save("X.NPY", ONES)
    assert os.listdir() == ["X.NPY"]
    assert af.load("X.NPY", device="cpu").tolist() == [1, 1, 1]
    with pytest.raises(af.DeviceError):
        af.load("X.NPY", device="abacus")


@pytest.mark.parametrize("name", ["x.safetensors", "x.npz", "x.npy", "x.safetensors.index.json", "x"])
def test_what_is_not_a_file_of_tensors(tmp_path, name):
    path = tmp_path / name
    with pytest.raises(FileNotFoundError):
        af.load(path)
    assert_refused(path, b"", "it is empty")
    assert_refused(
        path, b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"
    )
    path.unlink()
    path.mkdir()
    with pytest.raises(af.FileFormatError, match=r"^load: .* is a directory"):
        af.load(path)


def test_a_pipe_is_refused_without_waiting(path):
    os.mkfifo(path)
    for call in (lambda: af.load(path), lambda: save_one(path, ONES)):
        with pytest.raises(af.FileFormatError, match="not a regular file"):
            call()


@pytest.mark.parametrize("name", ["x.safetensors", "x.npz", "x.npy", "x.safetensors.index.json", "x.bin"])
def test_a_pickle_is_named(tmp_path, name):
    for protocol in range(2, 6):
        assert_refused(tmp_path / name, pickle.dumps({"x": ONES}, protocol), "it is a pickle")


def test_a_safetensors_file_that_begins_as_a_pickle_does(tmp_path):
    content = b"\x80\x02" + bytes(6) + b"{}".ljust(0x280)
    assert_refused(tmp_path / "x.safetensors", content[:-1], "cut short")
    (tmp_path / "x.safetensors").write_bytes(content)
    assert af.load(tmp_path / "x.safetensors") == {}


def test_names_in_any_script_and_case(tmp_path):
    for name in ("größe 重み.SafeTensors", "größe 重み.NPZ", "größe 重み.SAFETENSORS.INDEX.JSON"):
        af.save(tmp_path / name, {"重み": ONES, "none": ONES[:0], "one": ONES[0]})
        loaded = {key: x.tolist() for key, x in af.load(tmp_path / name).items()}
        assert loaded == {"重み": [1, 1, 1], "none": [], "one": 1}


def test_an_unknown_extension(tmp_path):
    assert_refused(tmp_path / "x.pt", b"data", ".safetensors")
    with pytest.raises(af.FileFormatError, match=r"^save: .*use \.safetensors, \.gguf, \.npz or \.npy"):
        af.save(tmp_path / "x.pt", {"x": ONES})


@pytest.mark.parametrize(
    ("name", "tensors", "error", "words"),
    [
        ("x.npy", {"x": ONES}, af.OperandError, "holds one tensor"),
        ("x.npy", [1.0], af.OperandError, "got list"),
        ("x.npz", ONES, af.OperandError, "expected a dict"),
        ("x.npz", {1: ONES}, af.OperandError, "must be a string"),
        ("x.npz", {"a\0b": ONES}, af.ArgumentError, "cannot hold the name"),
        ("x.npz", {"a" * 70_000: ONES}, af.ArgumentError, "cannot hold the name"),
        ("x.npz", {"x": np.ma.masked_array(ONES)}, af.OperandError, "lose its mask"),
        ("x.safetensors", {"x": {"y": ONES}}, af.OperandError, "'x' must be a tensor"),
        ("x.safetensors", {"x": np.array(["a"])}, af.OperandError, "'x' holds <U1"),
        ("x.safetensors", {"\ud800": ONES}, af.ArgumentError, "not valid Unicode"),
        ("x.safetensors", {"__metadata__": ONES}, af.ArgumentError, "reserves"),
        ("x\0.npy", ONES, af.ArgumentError, "null character"),
    ],
)
def test_what_cannot_be_saved(tmp_path, name, tensors, error, words):
    with pytest.raises(error, match=f"^save: .*{words}"):
        af.save(tmp_path / name, tensors)
    assert os.listdir(tmp_path) == []


def test_the_path_comes_first(path):
    with pytest.raises(af.OperandError, match=r"^save: the first argument .* got dict"):
        af.save({"x": ONES}, path)
    with pytest.raises(af.OperandError, match=r"^load: the first argument .* got int"):
        af.load(0)


def test_a_missing_folder_is_reported_under_the_given_path(path):
    path = path.parent / "missing" / path.name
    with pytest.raises(FileNotFoundError) as caught:
        save_one(path, ONES)
    assert caught.value.filename == str(path)


def test_a_file_cut_anywhere_is_refused(path):
    save_one(path, random_tensor("int4", (3, 5)))
    for length in reversed(range(path.stat().st_size)):
        os.truncate(path, length)
        with pytest.raises(af.FileFormatError):
            af.load(path)


@pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore::DeprecationWarning")  # from NumPy's parser
def test_a_file_with_any_byte_changed_is_refused_or_stays_inside_itself(path):
    save_one(path, af.ones((2, 40)).astype(af.mxfp4))
    content, refused = path.read_bytes(), 0
    with path.open("r+b", buffering=0) as file:
        for place, byte in enumerate(content):
            for changed in (byte ^ 1, byte ^ 0xFF, byte):
                file.seek(place)
                file.write(bytes([changed]))
                try:
                    loaded = af.load(path)
                except af.FileFormatError:
                    refused += 1
                else:
                    tensors = loaded.values() if isinstance(loaded, dict) else [loaded]
                    assert all(len(packed(x)) == 44 for x in tensors)
    assert refused > len(content)


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()], ids=repr)
def test_a_failure_leaves_the_old_file_and_nothing_else(path, monkeypatch, error):
    save_one(path, ONES)
    content = path.read_bytes()

    def fail(write, plane):
        write(b"part")
        raise error

    monkeypatch.setattr(contents, "_write_plane", fail)
    with pytest.raises(type(error)):
        save_one(path, np.zeros(5))
    assert (os.listdir(path.parent), path.read_bytes()) == ([path.name], content)


def test_a_killed_process_leaves_the_old_file(tmp_path):
    path = tmp_path / "x.safetensors"
    save_one(path, ONES)
    program = (
        "import os, sys, numpy, anyfloat\n"
        "anyfloat.io.contents._write_plane = lambda write, plane: (write(bytes(1 << 16)), os._exit(9))\n"
        "anyfloat.save(sys.argv[1], {'x': numpy.zeros(5)})"
    )
    assert subprocess.run([sys.executable, "-c", program, path], check=False).returncode == 9
    assert load_one(path).tolist() == [1, 1, 1]


def test_saving_over_a_file_that_is_in_use(path):
    values = np.arange(100_000)
    save_one(path, values)
    old = load_one(path)
    save_one(path, old[-2:])
    assert load_one(path).tolist() == [99_998, 99_999]
    assert np.array_equal(old.numpy(), values)


def test_permissions_are_those_of_a_plain_write(path):
    previous = os.umask(0o027)
    try:
        save_one(path, ONES)
        assert stat.S_IMODE(path.stat().st_mode) == 0o640
        for mode in (0o600, 0o664):
            path.chmod(mode)
            save_one(path, ONES)
            assert stat.S_IMODE(path.stat().st_mode) == mode
    finally:
        os.umask(previous)


def test_a_read_only_file_is_not_replaced(path, monkeypatch):
    path.write_bytes(b"old")
    monkeypatch.setattr(os, "access", lambda *_: False)  # a mode would not stop an administrator
    with pytest.raises(PermissionError):
        save_one(path, ONES)
    assert path.read_bytes() == b"old"


def test_saving_follows_a_link(path):
    target = path.with_name("y" * 250)
    path.symlink_to(target)
    save_one(path, ONES)
    assert path.is_symlink()
    assert ONES.tobytes() in target.read_bytes()


@pytest.mark.parametrize("extension", [".safetensors", ".npz"])
def test_saving_copies_only_what_it_must_and_one_at_a_time(tmp_path, monkeypatch, extension):
    dense, allocator = random_tensor("e2m1", (256, 512)), CPU._allocator
    array = np.zeros(dense.shape, ml_dtypes.float4_e2m1fn)
    tensors = {"a": dense, "b": dense.T, "c": array, "d": dense[::-1], "e": array, "f": dense[1:]}
    bytes_of, extra = contents.bytes_of, []
    monkeypatch.setattr(contents, "bytes_of", lambda x: (extra.append(allocator.in_use()), bytes_of(x))[1])
    gc.collect()
    before = allocator.in_use()
    af.save(tmp_path / f"x{extension}", tensors)
    assert [(each - before) / dense.nbytes for each in extra] == [0, 1, 1, 1, 1, 0]


def test_importing_the_package_loads_nothing_heavy():
    program = (
        "import sys, numpy; before = set(sys.modules); import anyfloat\n"
        "heavy = {'rich', 'matplotlib', 'ml_dtypes', 'llvmlite', 'zipfile', 'safetensors'}\n"
        "print(sorted(heavy & (set(sys.modules) - before)), type(anyfloat.sweep).__name__)"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert result.stdout == "[] function\n"
