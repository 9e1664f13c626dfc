"""What `jit` gains and costs, beside the plain function and `fuse`."""

import itertools
from functools import partial

import anyfloat as af
from benchmarks.results import Result
from benchmarks.timing import race


def _chain(x):
    return af.tanh(x * 2 + 1) * x - 0.5


def _three_ops(x):
    return af.exp(x * 2 + 1)


def _layer(x, weight, bias):
    return x + af.nn.functional.relu(af.nn.functional.linear(x, weight, bias))


def _counting(count, x):
    count[0] += 1
    return _three_ops(x)


def _cycling(function, count):
    """A call for each of so many shapes."""
    tensors = [af.ones(size) for size in range(1, count + 1)]
    return lambda: [*map(function, tensors)]


def _normal(*shape, format="float32"):
    return af.random.default_rng(0).normal(size=shape, dtype=format)


def _cases():
    """Each has a name, a format, a way to make its call from a wrapper, the other wrapper, and an aim."""
    plain = ("no jit", lambda function: function)
    for format in ("float32", "bfloat16"):
        x = _normal(2048, 2048, format=format)
        aim = 1 / 1.2 if format == "float32" else None
        yield "5 ops on 2^22", format, lambda wrap, x=x: partial(wrap(_chain), x), ("`fuse`", af.fuse), aim
    small = af.ones(16)
    yield "3 ops on 16 values", "float32", lambda wrap: partial(wrap(_three_ops), small), plain, 1
    for count in (8, 200):
        yield (
            f"The same on {count} shapes in turn",
            "float32",
            lambda wrap, n=count: _cycling(wrap(_three_ops), n),
            plain,
            0.7,
        )
    yield (
        "The same with a counter",
        "float32",
        lambda wrap: partial(wrap(partial(_counting, [0])), small),
        plain,
        0.7,
    )
    for rows, format in itertools.product((1, 4096), ("float32", "bfloat16")):
        operands = (
            _normal(rows, 256, format=format),
            _normal(256, 256, format=format),
            _normal(256, format=format),
        )
        yield (
            f"A residual layer on {rows} x 256",
            format,
            lambda wrap, xs=operands: partial(wrap(_layer), *xs),
            plain,
            1,
        )


def jit(rounds):
    for name, format, make, (against, other), aim in _cases():
        ours = make(af.jit)
        ours(), ours()
        times = race({"ours": ours}, {against: make(other)}, rounds=rounds)
        yield Result(name, format, times["ours"], against, times[against], aim)
