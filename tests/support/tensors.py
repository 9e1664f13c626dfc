"""Tensors with known values, and random views of them that NumPy can mirror."""

import math

import numpy as np

import anyfloat as af
from anyfloat.formats import IntegerFormat
from tests.support import oracle

THREE_BITS = af.FloatFormat(2, 0, specials="finite")
FIVE_BITS = af.FloatFormat(2, 2, specials="finite")
SEVEN_BITS = af.FloatFormat(3, 3, specials="finite")
TILES = af.BlockFormat("e4m3", (4, 8), "e8m0")
PACKED = [af.float4_e2m1fn, af.float6_e2m3fn, af.int4, THREE_BITS, FIVE_BITS, SEVEN_BITS]
COMPLEX = [af.complex64, af.ComplexFormat("e2m1"), af.ComplexFormat("e2m3")]
BLOCKS = [af.mxfp4, af.mxfp6, af.nvfp4, TILES]


def exact_values(format, shape, generator):
    """Random finite values that a plain format holds, as float64 or complex128."""
    if isinstance(format, af.ComplexFormat):
        return exact_values(format.part, shape, generator) + 1j * exact_values(format.part, shape, generator)
    if isinstance(format, IntegerFormat):
        return generator.integers(max(format.min, -99), min(format.max, 99), shape, endpoint=True) * 1.0
    if format.bits > 8:
        return generator.integers(-60, 60, shape) / 4
    values = oracle.decode(format, range(1 << format.bits))
    return generator.choice(values[np.isfinite(values)], shape)


def sample(format, shape, generator, device=None):
    """A tensor and its values. Those of a block tensor are worked out here from its codes and scales."""
    if not isinstance(format, af.BlockFormat):
        values = exact_values(format, shape, generator)
        narrow = values.astype(np.complex64 if format.kind == "c" else np.float32)
        return af.asarray(narrow, format, device=device, copy=True), values
    source = generator.normal(size=shape) * 2.0 ** generator.integers(-4, 5, shape)
    x = af.asarray(source.astype(np.float32), device=device).astype(format)
    return x, block_values(x)


def block_values(x):
    """The values of a block tensor whose blocks lie along its last axes."""
    scales = read(x.scales)
    for axis, length in enumerate(x.dtype.tile, -len(x.dtype.tile)):
        scales = np.repeat(scales, length, axis).take(range(x.shape[axis]), axis)
    values = read(x.codes) * scales * (1 if x.tensor_scale is None else x.tensor_scale.item())
    return values if x.tensor_scale is None else values.astype(np.float32).astype(np.float64)


def read(x):
    return x.numpy().astype(np.complex128 if x.dtype.kind == "c" else np.float64)


def assert_values(x, expected, note=""):
    assert x.shape == np.shape(expected), note
    np.testing.assert_array_equal(read(x), expected, err_msg=str(note))


def random_index(shape, generator):
    entries = []
    for size in shape:
        kind = generator.random()
        if kind < 0.12 and size:
            entries.append(int(generator.integers(-size, size)))
        elif kind < 0.35:
            entries.append(slice(None))
        else:
            low, high = (int(each) for each in generator.integers(0, size // 3 + 1, 2))
            step = int(generator.choice([1, 1, 1, 2, 3, -1, -2]))
            ends = (low, size - high) if step > 0 else (size - high, low - 1 if low else None)
            entries.append(slice(*ends, step))
        if generator.random() < 0.08:
            entries.append(None)
    return (*entries, ...)


def random_shape(size, generator):
    shape = []
    for _ in range(generator.integers(0, 3) if size else 0):
        divisors = [n for n in range(1, math.isqrt(size) + 1) if size % n == 0]
        shape.append(int(generator.choice(divisors)))
        size //= shape[-1]
    return tuple(int(each) for each in generator.permutation([*shape, size]))


def random_view(x, values, generator, *, writable=False):
    """The same few steps on a tensor and on an array, and what the steps were."""
    steps = []
    for _ in range(generator.integers(1, 5)):
        kind = generator.choice(["index", "index", "index", "transpose", "reshape", "broadcast", "part"])
        if kind == "index":
            how = random_index(x.shape, generator)
            x, values = x[how], values[how]
        elif kind == "transpose":
            how = tuple(generator.permutation(x.ndim))
            x, values = x.transpose(how), values.transpose(how)
        elif kind == "reshape":
            how = random_shape(x.size, generator)
            if writable and not np.shares_memory(values.reshape(how), values):
                continue
            x, values = x.reshape(how, copy=False if writable else None), values.reshape(how)
        elif kind == "broadcast" and not writable:
            how = (2, *(3 if size == 1 else size for size in x.shape))
            x, values = af.broadcast_to(x, how), np.broadcast_to(values, how)
        elif kind == "part" and x.dtype.kind == "c":
            how = str(generator.choice(["real", "imag"]))
            x, values = getattr(x, how), getattr(values, how)
        else:
            continue
        steps.append((str(kind), how))
    return x, values, steps
