"""Reductions, broadcasts, scans, gathers, joins, sorts and a fused chain, beside NumPy, PyTorch and JAX."""

import warnings
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import torch

import anyfloat as af
from benchmarks.results import Result, geometric_mean, normal
from benchmarks.timing import race

FORMATS = ("float32", "bfloat16", "e4m3")
MATRIX = (2048, 3000)
CUBE = (96, 250, 256)


class _Torch:
    """PyTorch in NumPy's spelling."""

    sum, mean, argmax, softmax, cumsum, concat, exp, where, einsum = (
        staticmethod(getattr(torch, name))
        for name in ("sum", "mean", "argmax", "softmax", "cumsum", "concat", "exp", "where", "einsum")
    )
    max = staticmethod(torch.amax)
    take_along_axis = staticmethod(torch.take_along_dim)
    var = staticmethod(lambda x, axis: torch.var(x, axis, correction=0))
    take = staticmethod(lambda x, indices, axis: torch.index_select(x, axis, indices))
    sort = staticmethod(lambda x, axis: torch.sort(x, axis).values)
    argsort = staticmethod(lambda x, axis, stable: torch.argsort(x, dim=axis, stable=stable))


def softmax(xp, x):
    return (jax.nn if xp is jnp else xp).softmax(x, -1)


def _indices(shape, size):
    return af.random.default_rng(3).integers(size, size=shape)


def _cases(format):
    """A name, a function of a module and some operands, and the operands."""
    x = normal(MATRIX, format)
    y = normal(MATRIX, format, 1)
    cube = normal(CUBE, format)
    for axis in (0, 1):
        for name in ("sum", "max", "argmax", "var", "cumsum"):
            yield f"{name}, axis {axis}", lambda xp, x, name=name, axis=axis: getattr(xp, name)(x, axis), (x,)
        yield f"concat, axis {axis}", lambda xp, x, y, axis=axis: xp.concat([x, y], axis=axis), (x, y)
        yield (
            f"take, axis {axis}",
            lambda xp, x, i, axis=axis: xp.take(x, i, axis),
            (x, _indices(2500, MATRIX[axis])),
        )
        yield f"sort, axis {axis}", lambda xp, x, axis=axis: xp.sort(x, axis), (x,)
    yield "mean, middle axis", lambda xp, x: xp.mean(x, 1), (cube,)
    yield "softmax", softmax, (x,)
    yield "add a row", lambda xp, x, y: x + y, (x, y[0].copy())
    yield "add a column", lambda xp, x, y: x + y, (x, y[:, :1].copy())
    yield "add a transpose", lambda xp, x, y: x + y.T, (x, y.T.copy())
    yield "take_along_axis", lambda xp, x, i: xp.take_along_axis(x, i, 1), (x, _indices(MATRIX, MATRIX[1]))
    flat = x.reshape(-1)
    yield "cumsum, one axis", lambda xp, x: xp.cumsum(x, 0), (flat,)
    yield "take, one axis", lambda xp, x, i: xp.take(x, i, 0), (flat, _indices(1 << 21, flat.size))
    yield "sort, one axis", lambda xp, x: xp.sort(x, 0), (flat,)
    yield "sort, rows of 30", lambda xp, x: xp.sort(x, 1), (x.reshape(-1, 30),)
    yield "argsort, axis 1", lambda xp, x: xp.argsort(x, 1, stable=True), (x,)


def working_peers(function, operands):
    """Those that have the op in the format, and give more than NaN."""
    arrays = [each.numpy() for each in operands]
    compiled = jax.jit(partial(function, jnp))
    placed = [jnp.array(each) for each in arrays]
    peers = {
        "NumPy": partial(function, np, *arrays),
        "PyTorch": partial(function, _Torch, *(torch.from_dlpack(each).clone() for each in operands)),
        "JAX": lambda: compiled(*placed).block_until_ready(),
    }
    for name, peer in list(peers.items()):
        try:
            result = peer()
        except (AttributeError, IndexError, NotImplementedError, RuntimeError, TypeError, ValueError):
            del peers[name]
            continue
        if (result != result).all():  # JAX's variance in e4m3, which it finds without reading anything
            del peers[name]
    return peers


def ops(rounds, formats=FORMATS, only=""):
    results = []
    with warnings.catch_warnings(action="ignore"):
        for format in formats:
            for case, function, operands in (each for each in _cases(format) if only in each[0]):
                if not (peers := working_peers(function, operands)):
                    continue
                times = race(
                    {"ours": partial(function, af, *operands)},
                    peers,
                    rounds=rounds,
                    seconds=0.05,
                    warms_peers=False,
                )
                fastest = min(peers, key=times.get)
                results.append(Result(case, format, times["ours"], fastest, times[fastest], 0.5))
                yield results[-1]
            yield geometric_mean([each for each in results if each.format == format], format, 1.3)


def _chain(xp, x, y):
    return xp.tanh(x * y + 0.5) / (1 + xp.exp(-x)) - y


def fused(rounds):
    for format in FORMATS:
        for size in (1 << 18, 1 << 24):
            x, y = (normal(size, format, seed) for seed in (0, 1))
            compiled = jax.jit(partial(_chain, jnp))
            placed = [jnp.array(each.numpy()) for each in (x, y)]
            peer = {"JAX": lambda compiled=compiled, placed=placed: compiled(*placed).block_until_ready()}
            times = race({"ours": partial(af.fuse(partial(_chain, af)), x, y)}, peer, rounds=rounds)
            yield Result(
                f"8 ops on 2^{size.bit_length() - 1}", format, times["ours"], "jax.jit", times["JAX"], 1 / 1.1
            )
