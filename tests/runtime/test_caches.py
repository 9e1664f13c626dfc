"""The caches of plans and of compiled code."""

import gc

import pytest

import anyfloat as af
from anyfloat.core import apply, dispatch
from anyfloat.runtime import compiler, disk_cache
from anyfloat.runtime.caches import BoundedCache
from tests.support.processes import run_python

PROGRAM = """
    import logging, sys
    logging.basicConfig(stream=sys.stdout, level=logging.DEBUG, format="%(message)s")
    x = af.asarray(np.float32([1, 2]))
    assert [each.tolist() for each in (x + x, -x, x * x, x.sum())] == [[2, 4], [-1, -2], [1, 4], 3]
"""


def compilations(folder):
    return sum(
        line.startswith("compiled") for line in run_python(PROGRAM, ANYFLOAT_CACHE_DIR=folder).splitlines()
    )


@pytest.mark.slow
def test_a_second_process_compiles_only_what_is_damaged(tmp_path):
    folder = tmp_path / "new" / "cache"
    assert [compilations(folder), compilations(folder)] == [4, 0]
    flipped, truncated, swapped, other = sorted(folder.iterdir())
    contents = bytearray(flipped.read_bytes())
    contents[len(contents) // 2] ^= 1
    flipped.write_bytes(contents)
    truncated.write_bytes(truncated.read_bytes()[:100])
    swapped.write_bytes(other.read_bytes())
    assert [compilations(folder), compilations(folder)] == [3, 0]


def test_a_cache_that_is_not_a_folder_is_survived(tmp_path):
    (tmp_path / "file").write_text("mine")
    assert compilations(tmp_path / "file") == 4
    assert (tmp_path / "file").read_text() == "mine"


def test_a_write_that_fails_leaves_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.setenv("ANYFLOAT_CACHE_DIR", str(tmp_path))
    (tmp_path / "key.kernel").mkdir()  # unlike permission bits, this stops root too
    disk_cache.write("key", b"code")
    assert disk_cache.read("key") is None
    assert [each.name for each in tmp_path.iterdir()] == ["key.kernel"]


def test_the_disk_cache_is_pruned_of_its_own_files_only(tmp_path, monkeypatch):
    monkeypatch.setenv("ANYFLOAT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(disk_cache, "_MAX_FILES", 10)
    (tmp_path / "notes.txt").touch()
    for key in (*(f"ff{number}" for number in range(11)), "00"):
        disk_cache.write(key, b"code")
    assert (len(list(tmp_path.glob("*.kernel"))), (tmp_path / "notes.txt").exists()) == (6, True)


def test_a_full_cache_forgets_its_older_half():
    cache = BoundedCache(4)
    for number in range(5):
        cache.add(number, number)
    assert list(cache) == [2, 3, 4]


def test_plans_are_bounded_and_outlive_the_kernel_caches(monkeypatch):
    monkeypatch.setattr(dispatch, "plans", BoundedCache(16))
    monkeypatch.setattr(apply, "plans", dispatch.plans)
    for name in ("_compiled", "_programs"):
        monkeypatch.setattr(compiler, name, BoundedCache(2))
    for size in range(1, 40):
        assert af.ones(size).sum().item() == size
    assert len(dispatch.plans) <= 16
    compiler._compiled.clear()
    compiler._programs.clear()
    gc.collect()
    assert af.ones(39).sum().item() == 39
