"""A replay stops for a host call, and goes on with what that gives."""

import pytest

import anyfloat as af
from anyfloat.core.host_calls import host_call
from tests.support.replays import run_log


def test_each_replay_calls_the_host_between_its_launches(device):
    seen, (note, captures), total = [], run_log(), af.zeros(2, device=device)

    def work(x):
        seen.append(x.tolist())
        return [af.asarray([value + len(seen) for value in seen[-1]], device=device)]

    @af.jit
    def step(x):
        note()
        early = x + x
        (first,) = host_call("work", work, x)
        total[...] += first
        host_call("work", work, total)  # nothing reads its result
        (last,) = host_call("work", work, total + early)
        return last + early, first

    rows, expected = af.asarray([[1.0, 2, 0, 0], [3, 4, 0, 0], [5, 6, 0, 0]], device=device), 0
    for number, row in enumerate(rows):
        x = row[:2].numpy()
        expected = expected + x + 3 * number + 1
        last, first = step(row[:2])
        assert first.tolist() == (x + 3 * number + 1).tolist()
        assert last.tolist() == (expected + 4 * x + 3 * number + 3).tolist()
        assert seen[-2] == expected.tolist()
    assert (len(captures), len(seen)) == (1, 9)


def test_a_result_of_another_shape_is_refused():
    step = af.jit(lambda length: host_call("work", lambda x: [af.ones(x.item())], length)[0] + 1)
    step(af.asarray(2))
    with pytest.raises(af.CaptureError, match=r"work: gave float32 of shape \(2,\).*\(3,\)"):
        step(af.asarray(3))
