"""Python state around a jitted function: what is replayed, what is not, and why."""

import contextlib
import cProfile
import dataclasses
import functools
import gc
import logging
import math
import sys
import threading
import time
import warnings
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import anyfloat as af
from tests.support.replays import counted

SCALE = 1


def scaled(x):
    return x * SCALE


class Scaled(af.nn.Module):
    def forward(self, x):
        return scaled(x)


@dataclasses.dataclass
class Config:
    scale: float

    def apply(self, x):
        return x * self.scale


def holders():
    """Functions that multiply by a number, each with a way to set it."""
    config, table, layer = Config(1), {"scale": 1}, Scaled()
    in_config = lambda value: setattr(config, "scale", value)  # noqa: E731
    in_globals = lambda value: globals().update(SCALE=value)  # noqa: E731
    return {
        "attribute": (lambda x: x * config.scale, in_config),
        "method": (config.apply, in_config),
        "getattr": (lambda x: x * getattr(config, "".join("scale")), in_config),
        "template": (lambda x: x * float("{0.scale}".format(config)), in_config),  # noqa: UP030, UP032
        "dict": (lambda x: x * table["scale"], lambda value: table.update(scale=value)),
        "helper": (lambda x: scaled(x), in_globals),
        "forward": (lambda x: layer(x), in_globals),
        "fused": (af.fuse(scaled), in_globals),
        "checkpoint": (lambda x: af.checkpoint(scaled, x), in_globals),
    }


@pytest.mark.parametrize("name", holders())
def test_a_new_value_is_seen_and_each_is_captured_once(name, monkeypatch):
    monkeypatch.setitem(globals(), "SCALE", 1)
    function, set_scale = holders()[name]
    step, runs = counted(function)
    for value in (1, 2, 3, 2, 1, 3):
        set_scale(value)
        assert step(af.ones(())).item() == value
    assert len(runs) == 3


def test_a_dataclass_as_an_argument():
    step, runs = counted(lambda x, config: x * config.scale)
    config = Config(1)
    for value in (1, 2, 3, 3):
        config.scale = value
        assert step(af.ones(()), config).item() == value
    assert len(runs) == 3


def test_a_dict_argument_is_the_callers_own():
    @af.jit
    def step(params):
        params["w"] = params["w"] + 1

    params = {"w": af.zeros(())}
    assert [(step(params), params["w"].item())[1] for _ in range(4)] == [1, 2, 3, 4]


def test_a_value_that_is_set_to_what_it_was_is_set_again_later():
    state = SimpleNamespace(flag=True)
    step = af.jit(lambda x: (setattr(state, "flag", True), x + 1)[1])
    for _ in range(3):
        step(af.ones(()))
    state.flag = False
    step(af.ones(()))
    assert state.flag


def test_an_argument_that_is_stored_where_it_already_was():
    last = af.ones(())

    def store(x):
        nonlocal last
        last = x

    step = af.jit(store)
    for x in (last, last, af.zeros(())):
        step(x)
        assert last is x


def test_numpys_generator_moves_on():
    generator = np.random.default_rng(0)
    step = af.jit(lambda x: x * generator.random())
    assert [step(af.ones((), "f64")).item() for _ in range(3)] == np.random.default_rng(0).random(3).tolist()


def test_an_array_that_changes_between_two_ops():
    @af.jit
    def step(x):
        array = np.zeros(2, np.float32)
        y = x + array
        array += 1
        return y + array

    assert [step(af.ones(2)).tolist() for _ in range(3)] == [[2, 2]] * 3


def test_an_array_that_shows_what_the_function_writes():
    total = af.zeros(1)
    array = total.numpy()

    @af.jit
    def step(x):
        total[...] = x
        return x * float(array[0])

    assert [step(af.full(1, each)).item() for each in (0.0, 0.0, 3.0)] == [0, 0, 9]


def guarded_by_try(table, index):
    try:
        return table[index]
    except IndexError:
        return table[:1] * 0


def guarded_by_suppress(table, index):
    with contextlib.suppress(IndexError):
        return table[index]
    return table[:1] * 0


@pytest.mark.parametrize("function", [guarded_by_try, guarded_by_suppress])
def test_an_error_that_the_function_catches(function):
    step = af.jit(function)
    assert [step(af.arange(1, 4), af.asarray([each])).item() for each in (1, 2, 7)] == [2, 3, 0]


def test_a_custom_derivative_is_followed():
    class Steep(af.autograd.Function):
        slope = 2

        @staticmethod
        def forward(ctx, x):
            return x + 0

        @staticmethod
        def backward(ctx, gradient):
            return gradient * Steep.slope

    step, runs = counted(af.grad(lambda x: Steep.apply(x).sum()))
    for slope in (2, 2, 5, 5):
        Steep.slope = slope
        assert step(af.ones(())).item() == slope
    assert len(runs) == 2


def test_a_method_of_a_layer_that_is_replaced(monkeypatch):
    step = af.jit(af.nn.Sequential(af.nn.ReLU()))
    assert [step(-af.ones(())).item() for _ in range(2)] == [0, 0]
    monkeypatch.setattr(af.nn.ReLU, "forward", lambda self, x: x * 2)
    assert [step(-af.ones(())).item() for _ in range(2)] == [-2, -2]


@pytest.mark.parametrize("make", [Scaled, af.nn.Identity])
def test_a_forward_that_is_set_on_one_module(make):
    layer = make()
    step = af.jit(af.nn.Sequential(layer))
    assert [step(af.ones(())).item() for _ in range(2)] == [1, 1]
    layer.forward = lambda x: x * 3
    assert [step(af.ones(())).item() for _ in range(2)] == [3, 3]


@pytest.mark.parametrize("decorate", [af.jit, lambda function: af.jit(af.no_grad()(function))])
def test_an_attribute_of_a_decorated_function(decorate):
    @decorate
    def step(x):
        step.calls += 1
        return x * step.calls

    step.calls = 0
    assert [step(af.ones(())).item() for _ in range(3)] == [1, 2, 3]


def test_a_class_that_a_library_has_made():
    made = dataclasses.make_dataclass("Made", ["a"], namespace={"scale": 1})
    step = af.jit(lambda x: x * made.scale)
    for scale in (1, 1, 2):
        made.scale = scale
        assert step(af.ones(())).item() == scale


def test_a_dispatcher_and_a_loggers_level():
    logger = logging.getLogger("test.levels")
    logger.setLevel(logging.INFO)
    factor = functools.singledispatch(lambda given: 2)
    steps = af.jit(lambda x: x * factor(1)), af.jit(lambda x: x * logger.isEnabledFor(logging.DEBUG))
    assert [step(af.ones(())).item() for step in steps * 2] == [2, 0, 2, 0]
    factor.register(int, lambda given: 3)
    logger.setLevel(logging.DEBUG)
    assert [step(af.ones(())).item() for step in steps] == [3, 1]


def test_a_warning_is_given_in_each_call():
    step = af.jit(lambda x: (warnings.warn("mind", stacklevel=1), x + 1)[1])
    for _ in range(3):
        with pytest.warns(UserWarning, match="mind"):
            step(af.ones(()))


def test_the_collector_is_no_part_of_a_function():
    step, runs = counted(lambda x: sum([x + len([[]] * n) for n in range(300)]))
    gc.callbacks.append(callback := lambda phase, info: None)
    try:
        step(af.ones(())), step(af.ones(()))
    finally:
        gc.callbacks.remove(callback)
    assert len(runs) == 1 and gc.isenabled()


PURE = {
    "math": lambda x: x * math.sqrt(4),
    "NumPy": lambda x: x * float(np.sqrt(np.full(2, 4.0)).max()),
    "printing": lambda x: (print(end="", file=sys.stderr), logging.getLogger("test").warning("x"), x * 2)[2],
    "scope": af.no_grad()(af.autocast("bf16")(lambda x: sum(each for each in [x, x]))),
}


@pytest.mark.parametrize("function", PURE.values(), ids=PURE)
def test_what_is_harmless_is_replayed(function):
    step, runs = counted(function)
    assert [step(af.ones(())).item() for _ in range(3)] == [2] * 3 and len(runs) == 1


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x * time.time(), "may call time.time"),
        (lambda x: x * np.random.rand(), "may call numpy.random"),
        (lambda x, notes=[]: notes.append(x), "changes a variable"),
        (lambda x: x * af.get_num_threads(), "calls anyfloat.runtime.threads"),
        (lambda x: af.random.default_rng().random(2), "no seed"),
        (lambda x: Config(x), "returns a Config"),
        (lambda x: af.asarray(np.zeros(2)), "returns a NumPy array's memory"),
        (lambda x: x.requires_grad_(), "changes its arguments"),
        (lambda x, many=[0] * 50_000: x * len(many), "more state than is worth comparing"),
    ],
)
def test_the_log_says_why_a_call_is_not_replayed(function, reason, caplog):
    step, runs = counted(function)
    with caplog.at_level(logging.INFO, "anyfloat.jit"):
        for _ in range(3):
            step(af.ones(2))
    assert len(runs) == 3 and reason in caplog.messages[0]


def test_a_profiler_keeps_its_hook():
    step = af.jit(scaled)
    with cProfile.Profile() as profile:
        results = [step(af.ones(())).item() for _ in range(3)]
    assert results == [1] * 3 and any(each.code is af.Tensor.item.__code__ for each in profile.getstats())


def test_the_hook_is_gone_after_a_capture_that_fails():
    with pytest.raises(ZeroDivisionError):
        af.jit(lambda: 1 / 0)()
    assert sys.getprofile() is None


def test_threads_share_a_function():
    step = af.jit(lambda x: af.cumsum(x * 2)[::-1] + 1)
    found = {}

    def work(number):
        found[number] = {step(af.full(5000, float(number)))[0].item() for _ in range(200)}

    threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    for each in threads:
        each.start()
    for each in threads:
        each.join()
    assert found == {number: {10_000 * number + 1} for number in range(4)} and gc.isenabled()


def test_neither_arguments_nor_results_nor_replaced_state_are_kept():
    box = [af.ones(2)]
    step = af.jit(lambda x: x * box[0])
    gc.disable()
    try:
        x = af.ones(2)
        references = [weakref.ref(each._storages[0]) for each in (x, step(x), step(x), box[0])]
        del x
        assert [each() is None for each in references] == [True, True, True, False]
        box[0] = af.zeros(2)
        step(af.ones(2))
        assert references[-1]() is None
    finally:
        gc.enable()
