"""A save that fails or dies at any step leaves the old checkpoint or the new one, and the next clears up."""

import errno
import json
import os
import shutil
import threading

import numpy as np
import pytest
from safetensors.numpy import load_file

import anyfloat as af
from anyfloat.io import staging
from anyfloat.io.atomic import replacing
from tests.support.failures import FAILURES, after_each_failure, fail_at, in_child, tree, watch_steps

INDEX = "model.safetensors.index.json"
BEST = "best.safetensors.index.json"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    (tmp_path / "run").mkdir()
    (tmp_path / "run/notes.json").write_text("{}")
    return tmp_path / "run"


def save(path, version, count=2):
    tensors = {f"t{n}": np.full(2, version) for n in range(count)}
    if path.name.endswith(".json"):
        af.save(path, tensors, max_shard_bytes=16)
    else:
        af.save(path, np.full((count, 2), version) if path.suffix == ".npy" else tensors)


def versions(path):
    """As NumPy and the safetensors package read them. `af.load` must agree."""
    if not path.exists():
        return None
    if path.suffix == ".npy":
        theirs, ours = np.load(path), af.load(path)
    else:
        ours = af.load(path).values()
        if path.suffix == ".json":
            places = json.loads(path.read_bytes())["weight_map"]
            theirs = [load_file(path.parent / place)[name] for name, place in places.items()]
        elif path.suffix == ".npz":
            with np.load(path) as archive:
                theirs = list(archive.values())
        else:
            theirs = list(load_file(path).values())
    assert [x.tolist() for x in theirs] == [x.tolist() for x in ours]
    return tuple(int(x[0]) for x in theirs)


@pytest.mark.parametrize("failure", FAILURES)
@pytest.mark.parametrize(
    ("name", "old_count"),
    [("x.safetensors", 2), ("x.npz", 2), ("x.npy", 2), ("x.npy", 0), (INDEX, 2), (INDEX, 3), (INDEX, 0)],
)
@pytest.mark.slow
def test_every_step_of_a_save(folder, name, old_count, failure):
    path, seen = folder / name, set()
    save(path, 2)
    expected = tree(folder)
    for each in set(expected) - {"notes.json"}:
        (folder / each).unlink()
    if old_count:
        save(path, 0, old_count)
    old = versions(path)
    for _ in after_each_failure(folder, failure, lambda: save(path, 1)):
        seen.add(versions(path))
        save(path, 2)
        assert tree(folder) == expected
    assert seen == {old, (1, 1)}


@pytest.mark.parametrize("failure", FAILURES)
@pytest.mark.slow
def test_no_step_touches_the_shards_of_a_copied_index(folder, failure):
    save(folder / INDEX, 0)
    shutil.copyfile(folder / INDEX, folder / BEST)
    others = {name: content for name, content in tree(folder).items() if name != INDEX}
    for _ in after_each_failure(folder, failure, lambda: save(folder / INDEX, 1)):
        assert versions(folder / INDEX) in ((0, 0), (1, 1))
        save(folder / INDEX, 2)
        assert others.items() <= tree(folder).items()
        assert (versions(folder / INDEX), len(tree(folder))) == ((2, 2), len(others) + 3)


@pytest.mark.slow
def test_an_index_that_is_renamed_after_a_death_keeps_its_shards(folder):
    save(folder / INDEX, 0)
    for _ in after_each_failure(folder, "death", lambda: save(folder / INDEX, 1)):
        best = versions((folder / INDEX).rename(folder / BEST))
        save(folder / INDEX, 2)
        assert (versions(folder / BEST), versions(folder / INDEX), len(tree(folder))) == (best, (2, 2), 7)


@pytest.mark.parametrize("keep", [os.rename, shutil.copyfile, os.link])
@pytest.mark.parametrize("name", [BEST, INDEX + ".bak", "best.json", "model.index.json"])
def test_a_kept_index_keeps_its_values(folder, keep, name):
    save(folder / INDEX, 0)
    keep(folder / INDEX, folder / name)
    for version in (1, 2, 3):
        save(folder / INDEX, version)
    assert (versions(folder / INDEX), len(tree(folder))) == ((3, 3), 7)
    assert versions((folder / name).rename(folder / "back.index.json")) == (0, 0)


def test_shards_that_no_index_here_lists_are_not_taken(folder):
    save(folder / INDEX, 0)
    away = (folder / INDEX).rename(folder.parent / BEST)
    for version in (1, 2):
        save(folder / INDEX, version)
    assert versions(away.rename(folder / BEST)) == (0, 0)


def test_an_index_that_reaches_a_shard_by_a_link(folder):
    save(folder / INDEX, 0, 1)
    (folder / "best.safetensors").symlink_to("model-00001-of-00001.safetensors")
    (folder / BEST).write_text(json.dumps({"weight_map": {"t0": "best.safetensors"}}))
    save(folder / INDEX, 1, 1)
    assert (versions(folder / BEST), versions(folder / INDEX)) == ((0,), (1,))


@pytest.mark.parametrize("name", [INDEX, "model.safetensors"])
def test_the_blobs_of_a_cache_and_hard_links_keep_their_bytes(folder, name):
    save(folder / name, 0)
    (folder.parent / "blobs").mkdir()
    for number, path in enumerate(list(folder.iterdir())):
        path.rename(folder.parent / "blobs" / str(number))
        path.symlink_to(f"../blobs/{number}")
    blobs = tree(folder.parent / "blobs")
    save(folder / name, 1)
    backup = shutil.copytree(folder, folder.parent / "backup", copy_function=os.link)
    save(folder / name, 2)
    assert tree(folder.parent / "blobs") == blobs
    assert (versions(backup / name), versions(folder / name)) == ((1, 1), (2, 2))


def test_a_save_that_is_running_is_left_alone(folder):
    with replacing(str(folder / "slow.bin")) as file:
        file.write(b"whole")
        save(folder / INDEX, 0)
        assert in_child(lambda: save(folder / "x.npy", 0)) == 0
    assert (folder / "slow.bin").read_bytes() == b"whole"
    assert not list(folder.glob(".*"))


def test_a_save_at_any_step_of_another(folder):
    """The one that comes between takes nothing from the other, not even a stage that is not locked yet."""
    path, steps = folder / INDEX, []

    def between(name):
        if not steps or steps[-1]:
            steps.append(False)
            save(folder / BEST, len(steps))
            assert versions(folder / BEST) == (len(steps),) * 2
            steps[-1] = True

    def between_some(name):
        if name != "open" or len(steps) % 3:  # or no stage would ever come to be locked
            between(name)

    save(path, 0)
    with pytest.MonkeyPatch.context() as patch:
        watch_steps(patch, between_some)
        save(path, 1)
    assert (versions(path), len(tree(folder))) == ((1, 1), 7)


def test_loading_and_saving_at_the_same_time(folder):
    path, failures = folder / INDEX, []

    def saver(first):
        try:
            for version in range(first, first + 15):
                save(path, version, 3)
        except Exception as error:
            failures.append(error)

    save(path, 0, 3)
    threads = [threading.Thread(target=saver, args=(first,)) for first in (100, 200)]
    for each in threads:
        each.start()
    while any(each.is_alive() for each in threads):
        assert len({x.tolist()[0] for x in af.load(path).values()}) == 1
    assert (failures, len(tree(folder))) == ([], 5)
    assert versions(path) in ((114,) * 3, (214,) * 3)


@pytest.mark.parametrize("count", [2, 3])
def test_a_save_between_the_shards_of_a_load(folder, monkeypatch, count):
    save(folder / INDEX, 0)
    stat = os.stat

    def saving_stat(path, **options):
        if str(path).endswith("00002-of-00002.safetensors"):
            monkeypatch.setattr(os, "stat", stat)
            save(folder / INDEX, 1, count)
        return stat(path, **options)

    monkeypatch.setattr(os, "stat", saving_stat)
    assert [x.tolist()[0] for x in af.load(folder / INDEX).values()] == [1] * count


@pytest.mark.parametrize("doubt", ["another machine", "no locks"])
def test_a_stage_that_may_be_alive_stays_until_it_has_long_been_still(folder, monkeypatch, doubt):
    def refuse(descriptor):
        raise OSError(errno.ENOLCK, "No locks")

    assert fail_at(5, "death", lambda: save(folder / "x.npy", 0))
    (stage,) = folder.glob(".*")
    if doubt == "no locks":
        monkeypatch.setattr("anyfloat.io.locks._lock", refuse)
    else:
        monkeypatch.setattr(staging, "_machine", lambda: "0" * 8)
    save(folder / "x.npy", 1)
    assert list(folder.glob(".*")) == [stage]
    for each in (stage, *stage.rglob("*")):
        os.utime(each, (0, 0))
    save(folder / "x.npy", 1)
    assert not list(folder.glob(".*"))


def test_a_large_folder_is_not_listed_for_each_save(folder, monkeypatch):
    monkeypatch.setattr(staging, "_FILES_PER_SAVE", 2)
    listdir, listed = os.listdir, []

    def counting(path):
        names = listdir(path)
        listed.append(len(names) if path == folder else 0)
        return names

    monkeypatch.setattr(os, "listdir", counting)
    for number in range(100):
        save(folder / f"{number}.npy", number)
    assert sum(listed) < 100 * 4
