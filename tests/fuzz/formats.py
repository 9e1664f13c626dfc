"""The formats of a family of programs: those of the grid, and new ones such as users define."""

import random

import anyfloat as af
from tests.support import oracle
from tests.support.devices import can_hold
from tests.support.grid import FORMATS


def _table(rng):
    """In any order, with a zero, and exact in float32 or not."""
    steps = rng.choice((8, 7))
    values = [0, *(n / steps for n in rng.sample(range(-40, 41), rng.choice((2, 7, 15, 40))) if n)]
    return af.TableFormat(rng.sample([*values, -5.5, 6], len(values) + 2))


def _scalar(rng):
    bits = rng.randint(3, 20)
    makers = (
        lambda: oracle.random_formats(1, rng.getrandbits(32))[0],
        lambda: af.PositFormat(bits, es=rng.randint(0, 2)),
        lambda: af.FixedFormat(bits, rng.randint(0, bits - 2)),
        lambda: _table(rng),
        lambda: af.dtype(f"{rng.choice(('int', 'uint'))}{rng.randint(4, 63)}"),
    )
    return rng.choice(makers)()


def _block(rng):
    size = rng.choice((4, 16, 24, 32, 128, None))
    scale = rng.choice((af.float16, af.bfloat16, af.float8_e4m3fn))
    bits = rng.randint(2, 8)
    makers = (
        lambda: af.BlockFormat(
            rng.choice((_table(rng), af.PositFormat(bits + 1), af.dtype(f"int{bits}"))), size, scale
        ),
        lambda: af.BlockFormat(f"uint{bits}", size, scale, offset=af.float16),
        lambda: af.BlockFormat(f"uint{bits}", size, scale, zero_point=f"uint{bits}"),
    )
    return rng.choice(makers)()


def drawn(family, device):
    """Two formats that the device holds."""
    rng = random.Random(family)
    formats = []
    while len(formats) < 2:
        format = rng.choice(FORMATS) if rng.random() < 0.65 else rng.choice((_scalar, _scalar, _block))(rng)
        if can_hold(device, format):
            formats.append(format)
    return formats
