import itertools
import json
import os
import resource
import shutil
from contextlib import suppress

import numpy as np
import pytest
from safetensors.numpy import save_file

import anyfloat as af
from anyfloat.io.lazy import LazyTensors
from tests.io.support import assert_refused, assert_same, random_tensor
from tests.support.failures import in_child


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


INDEX = "model.safetensors.index.json"


def save_version(folder, version, count=3):
    af.save(folder / INDEX, {f"t{n}": np.full(2, version) for n in range(count)}, max_shard_bytes=16)


def versions(folder):
    return [x.tolist()[0] for x in af.load(folder / INDEX).values()]


def usual_names(count):
    return [*(f"model-0000{n + 1}-of-0000{count}.safetensors" for n in range(count)), INDEX]


def test_saved_shards_have_the_hugging_face_layout(tmp_path):
    tensors = {
        "z": random_tensor("int4", (7,)),
        "fits": af.ones(32).astype(af.mxfp4),
        "large": random_tensor("float32", (9,)),
        "last": random_tensor("bf16", (2, 2)).T,
    }
    af.save(tmp_path / INDEX, tensors, max_shard_bytes=21)
    one, two, three, _ = usual_names(3)
    assert sorted(os.listdir(tmp_path)) == usual_names(3)
    assert json.loads((tmp_path / INDEX).read_text()) == {
        "metadata": {"total_size": 4 + 17 + 36 + 8},
        "weight_map": {"z": one, "fits": one, "large": two, "last": three},
    }
    loaded = af.load(tmp_path / INDEX)
    assert list(loaded) == list(tensors)
    for name, x in tensors.items():
        assert_same(loaded[name], x)


def test_saving_over_shards_in_use_leaves_only_the_new_ones(tmp_path):
    kept = []
    for version, count in enumerate((3, 3, 2, 0)):
        save_version(tmp_path, version, count)
        assert (sorted(os.listdir(tmp_path)), versions(tmp_path)) == (usual_names(count), [version] * count)
        kept += af.load(tmp_path / INDEX).values()
    assert [x.tolist()[0] for x in kept] == [0, 0, 0, 1, 1, 1, 2, 2]


def test_files_of_other_checkpoints_stay(index, tmp_path):
    index.write_bytes(index_bytes(a="one.safetensors"))
    index.symlink_to(index.rename(tmp_path / "blob"))
    save_version(index.parent, 7)
    assert versions(index.parent) == [7, 7, 7]
    assert (tmp_path / "blob").read_bytes() == index_bytes(a="one.safetensors")
    assert index.with_name("one.safetensors").exists()


def watch_steps(monkeypatch, watcher):
    """Call it before and after each change to a folder."""

    def watched(function):
        return lambda *arguments: (watcher(), function(*arguments), watcher())

    for name in ("replace", "link", "unlink"):
        monkeypatch.setattr(os, name, watched(getattr(os, name)))


@pytest.mark.parametrize("count", [2, 3])
def test_a_kill_at_any_step_would_leave_a_whole_checkpoint(tmp_path, monkeypatch, count):
    save_version(tmp_path, 0)
    seen = []
    watch_steps(monkeypatch, lambda: seen.append(versions(tmp_path)))
    save_version(tmp_path, 1, count)
    assert [state for state, _ in itertools.groupby(seen)] == [[0, 0, 0], [1] * count]


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
@pytest.mark.slow
def test_a_failure_at_any_step_leaves_a_whole_checkpoint(tmp_path, monkeypatch, error):
    outcomes = set()
    for failing in range(40):
        save_version(tmp_path, 0)
        steps = itertools.count()

        def fail(failing=failing, steps=steps):
            if next(steps) == failing:
                raise error

        with monkeypatch.context() as patch, suppress(error):
            watch_steps(patch, fail)
            save_version(tmp_path, 1)
        outcomes.add(tuple(versions(tmp_path)))
        if versions(tmp_path) == [0, 0, 0]:
            assert sorted(os.listdir(tmp_path)) == usual_names(3)
        shutil.rmtree(tmp_path)
        tmp_path.mkdir()
    assert outcomes == {(0, 0, 0), (1, 1, 1)}


def test_without_hard_links(tmp_path, monkeypatch):
    def refuse(*paths):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)
    for version in range(4):
        save_version(tmp_path, version)
        assert (len(os.listdir(tmp_path)), versions(tmp_path)) == (4, [version] * 3)


@pytest.mark.parametrize(
    ("name", "limit", "words"),
    [
        (INDEX, 0, "positive"),
        (INDEX, "5GB", "integer"),
        ("x.npz", 9, "path of an index"),
        ("a:b.index.json", 9, "plainer"),
    ],
)
def test_what_cannot_be_sharded(tmp_path, name, limit, words):
    with pytest.raises(af.Error, match=f"^save: .*{words}"):
        af.save(tmp_path / name, {"x": np.ones(1)}, max_shard_bytes=limit)
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("name", ["best.index", "index.json.bak", "best", "best.safetensors"])
def test_a_copy_of_an_index_keeps_its_shards_under_any_name(tmp_path, name):
    save_version(tmp_path, 0)
    shutil.copyfile(tmp_path / INDEX, tmp_path / name)
    save_version(tmp_path, 1)
    assert versions(tmp_path) == [1, 1, 1]
    os.replace(tmp_path / name, tmp_path / INDEX)
    assert versions(tmp_path) == [0, 0, 0]


def test_what_is_no_file_does_not_stop_a_save(tmp_path):
    (tmp_path / "x.json").symlink_to("x.json")
    (tmp_path / "y.index.json").symlink_to(f"{INDEX}/below")
    os.mkfifo(tmp_path / "pipe")
    for version in range(2):
        save_version(tmp_path, version)
        assert versions(tmp_path) == [version] * 3


def test_more_shards_than_may_be_open(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    limit = max(map(int, os.listdir("/dev/fd"))) + 40
    count = limit + 1
    take = LazyTensors.take

    def take_after_a_save(tensors, name, device):
        if name == "t5":
            LazyTensors.take = take
            save_version(tmp_path, 1, count)
        return take(tensors, name, device)

    def check():
        resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
        save_version(tmp_path, 0, count)
        assert versions(tmp_path) == [0] * count
        LazyTensors.take = take_after_a_save
        assert versions(tmp_path) == [1] * count

    assert in_child(check) == 0
