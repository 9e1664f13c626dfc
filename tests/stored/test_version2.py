"""Files with tables, superblocks and the other formats that came with them. They are never written again."""

import pickle

import pytest

import anyfloat as af
from tests.stored.version2_contents import FOLDER, TENSORS
from tests.support.values import assert_equal


@pytest.mark.parametrize(
    "name", ["tensors.safetensors", "tensors.npz", "shards.safetensors.index.json", "tensors.pickle"]
)
def test_tensors_of_every_format(name):
    path = FOLDER / name
    loaded = pickle.loads(path.read_bytes()) if name.endswith(".pickle") else af.load(path)
    assert list(loaded) == list(TENSORS)
    for key, (format, values) in TENSORS.items():
        assert loaded[key].dtype is format, key
        assert_equal(loaded[key], values)


@pytest.mark.parametrize("name", ["table", "blocks of tables", "cut superblocks"])
def test_one_tensor(name):
    x = af.load(FOLDER / f"{name.replace(' ', '_')}.npy")
    assert x.dtype is TENSORS[name][0]
    assert_equal(x, TENSORS[name][1])
