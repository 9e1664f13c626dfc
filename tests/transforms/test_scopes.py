"""`no_grad` and `autocast` around code that is suspended, or that runs in several threads."""

import asyncio
import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import anyfloat as af


def is_tracking():
    return (af.ones(1, requires_grad=True) * 2).requires_grad


def is_wide():
    x = af.full(1, 1.1)
    return (x @ x).item() != 1.125**2


SCOPES = pytest.mark.parametrize(
    ("scope", "is_outside"),
    [(af.no_grad(), is_tracking), (af.autocast("e4m3"), is_wide)],
    ids=["no_grad", "autocast"],
)


@SCOPES
def test_a_generator_has_the_setting_and_its_caller_does_not(scope, is_outside):
    seen = []

    @scope
    def steps():
        try:
            seen.append((yield is_outside()))
            yield is_outside()
        except KeyError:
            return "caught"
        finally:
            seen.append(is_outside())

    running = steps()
    assert (next(running), is_outside(), running.send("sent")) == (False, True, False)
    with pytest.raises(StopIteration, match="caught"):
        running.throw(KeyError())
    next(running := steps())
    running.close()
    assert seen == ["sent", False, False] and is_outside()


@SCOPES
def test_a_coroutine_has_the_setting(scope, is_outside):
    @scope
    async def step():
        await asyncio.sleep(0)
        return is_outside()

    assert asyncio.run(step()) is False


@SCOPES
def test_an_asynchronous_generator_has_the_setting_and_its_caller_does_not(scope, is_outside):
    seen = []

    @scope
    async def steps():
        try:
            seen.append((yield is_outside()))
            await asyncio.sleep(0)
            yield is_outside()
        finally:
            seen.append(is_outside())

    async def consume():
        running = steps()
        results = [await anext(running), is_outside(), await running.asend("sent")]
        await running.aclose()
        return results, [each async for each in steps()]

    assert asyncio.run(consume()) == ([False, True, False], [False, False])
    assert seen == ["sent", False, None, False]


@SCOPES
def test_threads_share_one_scope(scope, is_outside):
    is_inside, has_left = threading.Event(), threading.Event()

    def other():
        with scope:
            is_inside.set()
            has_left.wait(10)
            inside = is_outside()
        return inside, is_outside()

    with ThreadPoolExecutor(1) as pool:
        with scope:
            job = pool.submit(other)
            is_inside.wait(10)
        has_left.set()
    assert job.result() == (False, True) and is_outside()


@SCOPES
def test_an_exit_stack_calls_by_hand_and_nesting(scope, is_outside):
    with contextlib.ExitStack() as stack:
        stack.enter_context(scope)
        with pytest.raises(KeyError), scope:
            raise KeyError
        assert not is_outside()
    assert is_outside()
    scope.__enter__()
    assert not is_outside()
    scope.__exit__(None, None, None)
    assert is_outside()
