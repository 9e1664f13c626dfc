import json

import numpy as np
import pytest
from safetensors.numpy import save_file

import anyfloat as af
from tests.io.support import assert_refused, assert_same, random_tensor


@pytest.fixture
def index(tmp_path):
    (tmp_path / "model" / "more").mkdir(parents=True)
    save_file({"a": np.arange(2), "c": np.arange(3)}, tmp_path / "model" / "one.safetensors")
    save_file({"a": np.arange(1)}, tmp_path / "outside.safetensors")
    return tmp_path / "model" / "model.safetensors.index.json"


def index_bytes(**places):
    return json.dumps({"metadata": {"total_size": 0}, "weight_map": places}).encode()


def test_tensors_come_from_their_shards_in_the_order_of_the_index(index):
    b = random_tensor("int4", (3,))
    af.save(index.parent / "more" / "two.safetensors", {"b": b, "a": np.zeros(9)})
    index.write_bytes(index_bytes(c="one.safetensors", b="more/two.safetensors", a="one.safetensors"))
    loaded = af.load(index)
    assert list(loaded) == ["c", "b", "a"]
    assert (loaded["a"].tolist(), loaded["c"].tolist()) == ([0, 1], [0, 1, 2])
    assert_same(loaded["b"], b)


def test_a_folder_of_links_to_files_without_extensions(index, tmp_path):
    index.write_bytes(index_bytes(a="one.safetensors"))
    for number, link in enumerate((index, index.with_name("one.safetensors"))):
        link.symlink_to(link.rename(tmp_path / f"blob{number}"))
    assert af.load(index)["a"].tolist() == [0, 1]


def test_shards_outside_the_folder_are_refused(index, tmp_path):
    outside = "outside.safetensors"
    places = [str(tmp_path / outside), f"../{outside}", f"more/../../{outside}", f"..\\{outside}"]
    for place in [*places, f"C:{outside}", f"\\\\{outside}"]:
        assert_refused(index, index_bytes(a=place), "in or below the index's folder")


@pytest.mark.parametrize(
    "place", ["one.bin", "", 3, None, ["one"], "\0.safetensors", "x" * 300 + ".safetensors"]
)
def test_other_bad_shard_names(index, place):
    assert_refused(index, index_bytes(a=place), "it names the shard")


def test_broken_indexes(index, monkeypatch):
    assert_refused(index, b'{"weight_map": ', "not valid JSON")
    assert_refused(index, b"{}", "weight_map must map")
    assert_refused(index, b'{"weight_map": []}', "weight_map must map")
    assert_refused(index, index_bytes(b="one.safetensors"), "does not have it")
    monkeypatch.setattr("anyfloat.io.shards.LONGEST_JSON", 10)
    assert_refused(index, index_bytes(a="one.safetensors"), "an index has at most 10")


def test_a_missing_or_broken_shard_is_named(index):
    index.write_bytes(index_bytes(a="two.safetensors"))
    with pytest.raises(FileNotFoundError, match=r"two\.safetensors"):
        af.load(index)
    index.with_name("two.safetensors").write_bytes(b"junk")
    with pytest.raises(af.FileFormatError, match=r"^load: .*two\.safetensors.*cut short"):
        af.load(index)
