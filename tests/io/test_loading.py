"""Loaded tensors own their memory, and no change to a file reaches them."""

import gc
import os
import shutil

import numpy as np
import pytest

import anyfloat as af
from anyfloat.io.files import open_tensors
from anyfloat.runtime.devices import CPU
from tests.io.support import assert_same, random_tensor
from tests.io.test_gguf import F32, Q8_0, gguf, tensor

COUNT = 1 << 14
KINDS = (".safetensors", ".safetensors.index.json", ".gguf", ".npz", ".npy")


def write(folder, kind, value):
    """A checkpoint that is filled with one value, and the file that has its tensors."""
    folder.mkdir()
    path, values = folder / f"x{kind}", np.full(COUNT, value, np.float32)
    if kind == ".gguf":
        blocks = (np.float16(1).tobytes() + bytes([value] * 32)) * (COUNT // 32)
        table = [tensor("a", (COUNT,), F32), tensor("b", (COUNT,), Q8_0, 4 * COUNT)]
        path.write_bytes(gguf(table, values.tobytes() + blocks))
    else:
        af.save(path, values if kind == ".npy" else {"a": values, "b": af.asarray(values).astype("mxfp4")})
    for each in folder.iterdir():  # as if it had been there for a while, since a file's clock is coarse
        os.utime(each, (value, value))
    return path, max(folder.iterdir(), key=os.path.getsize)


def tensors_of(loaded):
    return [loaded] if isinstance(loaded, af.Tensor) else list(loaded.values())


def values_in(tensors):
    return {value for x in tensors for value in np.unique(x.numpy()).tolist()}


@pytest.mark.parametrize("kind", KINDS)
def test_no_change_to_a_file_reaches_its_tensors(tmp_path, kind, device):
    path, data = write(tmp_path / "old", kind, 1)
    tensors = tensors_of(af.load(path, device))
    tensors[0] += 1
    shutil.copyfile(write(tmp_path / "new", kind, 4)[1], data)
    assert (values_in(tensors[:1]), values_in(tensors[1:]) <= {1}) == ({2}, True)
    os.truncate(data, 0)
    assert (values_in(tensors[:1]), values_in(tensors[1:]) <= {1}) == ({2}, True)


@pytest.mark.parametrize("kind", KINDS)
def test_mmap_maps_what_can_be_mapped(tmp_path, kind):
    path, _ = write(tmp_path / "old", kind, 1)
    gc.collect()
    before = CPU._allocator.in_use()
    tensors = tensors_of(af.load(path, mmap=True))
    taken = CPU._allocator.in_use() - before
    read = sum(x.nbytes for x in {".npz": tensors, ".gguf": tensors[1:]}.get(kind, []))
    assert read <= taken <= read * 9 / 8  # the allocator rounds sizes up
    tensors[0] += 1
    assert (values_in(tensors[:1]), values_in(tensors_of(af.load(path, mmap=True)))) == ({2}, {1})


def test_mmap_with_fortran_order_and_the_other_byte_order(tmp_path):
    array = np.asfortranarray(np.arange(6, dtype=">i4").reshape(2, 3))
    np.save(tmp_path / "x.npy", array)
    assert af.load(tmp_path / "x.npy", mmap=True).tolist() == array.tolist()
    assert np.array_equal(np.load(tmp_path / "x.npy"), array)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("change", ["truncated", "overwritten"])
def test_a_file_that_is_changed_in_place_before_its_turn_is_refused(tmp_path, kind, change):
    path, data = write(tmp_path / "old", kind, 1)
    tensors = open_tensors(path)
    if change == "truncated":
        os.truncate(data, 1000)
    else:
        shutil.copy2(write(tmp_path / "new", kind, 4)[1], data)
    for name in tensors:
        with pytest.raises(af.FileFormatError, match=r"^load: .*changed while it was read"):
            tensors[name]


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_that_is_replaced_before_its_turn_gives_the_old_values(tmp_path, kind):
    path, data = write(tmp_path / "old", kind, 1)
    tensors = open_tensors(path)
    os.replace(write(tmp_path / "new", kind, 4)[1], data)
    assert values_in(tensors.values()) == {1}


@pytest.mark.parametrize("name", ["y.safetensors", "y.npz", "y.safetensors.index.json"])
def test_tensors_that_have_not_been_read_can_be_saved(tmp_path, name):
    across = af.quantize(random_tensor("int8", (40, 3)).astype("f32"), "mxfp4", axis=0)
    tensors = {"a": random_tensor("e3m4", (3, 5)), "b": across}
    af.save(tmp_path / "x.safetensors", tensors)
    af.save(tmp_path / name, open_tensors(tmp_path / "x.safetensors"))
    for key, x in af.load(tmp_path / name).items():
        assert_same(x, tensors[key])
