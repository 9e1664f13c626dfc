"""A sample of the random programs with Python state, and proof that they would catch an unsound `jit`."""

import pytest

import anyfloat as af
from anyfloat.transforms.jit.state.snapshot import Snapshot
from tests.fuzz.stateful import check


@pytest.fixture(autouse=True)
def _random_state():
    state = af.random.get_state()
    yield
    af.random.set_state(state)


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, 400, 100))
def test_programs_do_the_same_under_jit(first):
    calls, replays = map(sum, zip(*map(check, range(first, first + 100)), strict=True))
    assert replays > calls / 4


def test_they_notice_containers_that_go_unchecked(monkeypatch):
    monkeypatch.setattr(Snapshot, "_containers_hold", lambda self: True)
    with pytest.raises(AssertionError, match="seed"):
        [*map(check, range(100))]
