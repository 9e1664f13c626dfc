"""The check that a sweep fits in memory."""

import pytest

import anyfloat as af
from anyfloat.backends.cpu import system
from anyfloat.sweep import room


def test_more_than_the_machine_has_is_refused():
    room.check_fits(1, "a byte")
    with pytest.raises(MemoryError, match=r"the work needs about 1000 TB of memory on cpu, and .*B is"):
        room.check_fits(10**15, "the work")


@pytest.mark.parametrize(
    ("limit", "usage", "prefix"),
    [("memory.max", "memory.current", ""), ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_")],
)
def test_what_a_cgroup_has_used_is_not_available_but_for_its_page_cache(
    tmp_path, monkeypatch, limit, usage, prefix
):
    inner = tmp_path / "inner"
    inner.mkdir()
    (inner / limit).write_text("max\n")
    (tmp_path / limit).write_text("9000000\n")
    (tmp_path / usage).write_text("8000000\n")
    (tmp_path / "memory.stat").write_text(f"anon 5\n{prefix}active_file 200\n{prefix}inactive_file 30\n")
    monkeypatch.setattr(system, "_cgroups", lambda controller: [inner, tmp_path])
    assert room.available_bytes("cpu") == 1_000_230 + af.memory.info("cpu").cached
