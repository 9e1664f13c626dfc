"""Elementwise kernels: their layouts, and the math functions."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

import anyfloat as af
from anyfloat.check.comparing import close, same, within
from anyfloat.check.probe import Cases, Probe
from anyfloat.check.reference import Array, ulp
from anyfloat.formats import Format

#: Each function's reference, its bound in ulp, and the range of its arguments' magnitudes.
_FUNCTIONS: dict[str, tuple[Callable[[Array], Array], int, tuple[float, float]]] = {
    "exp": (np.exp, 2, (1e-4, 80)),
    "log": (np.log, 2, (1e-30, 1e30)),
    "sin": (np.sin, 2, (1e-4, 1e9)),
    "cos": (np.cos, 2, (1e-4, 1e9)),
    "tanh": (np.tanh, 2, (1e-4, 20)),
    "expm1": (np.expm1, 4, (1e-9, 80)),
    "atan": (np.arctan, 4, (1e-4, 1e4)),
    "erf": (np.vectorize(math.erf), 4, (1e-4, 6)),
}
_WITH_ZEROS = ("log", "sin", "cos")


def _broadcast(probe: Probe) -> None:
    x, left = probe.normal((5, 67, 41), af.float32)
    y, right = probe.normal((67, 1), af.bfloat16)
    exact = left[::2, :, ::-3] * right
    close("x * y", x[::2, :, ::-3] * y, exact, np.abs(exact), _roundoffs(probe))


def _roundoffs(probe: Probe) -> int:
    """The error of one arithmetic op before it is rounded."""
    return 0 if probe.capabilities.exact_arithmetic else 16


def _long(probe: Probe) -> None:
    x, values = probe.normal((200_003,), af.float16)
    exact = values[1:] + values[:-1]
    close("x + y", x[1:] + x[:-1], exact, np.abs(exact), _roundoffs(probe))


def _transposed(probe: Probe, format: str) -> None:
    x, values = probe.normal((2, 131, 150), format)
    same("copy", x.mT.copy(), values.mT)


def _transposed_operand(probe: Probe) -> None:
    x, left = probe.normal((131, 150), af.bfloat16)
    y, right = probe.normal((150, 131), af.float32)
    same("maximum", af.maximum(x, y.T), np.maximum(left, right.T))


def _packed_write(probe: Probe, format: str) -> None:
    """Neighbouring threads share the bytes of a packed format."""
    x, values = probe.normal((37, 91), format)
    y, written = probe.normal((35, 30), format)
    x[1:-1, 1::3] = y
    values[1:-1, 1::3] = written
    same("x", x, values)


def _joined(probe: Probe) -> None:
    x, values = probe.normal((19, 45), af.float8_e4m3fn)
    same("concat", af.concat([x, x[:, 3:10]], axis=1), np.concatenate([values, values[:, 3:10]], axis=1))
    same("arange", af.arange(5, 3000, 7, device=probe.device), np.arange(5, 3000, 7))


def _functions(probe: Probe, format: Format) -> None:
    is_exact = probe.capabilities.exact_arithmetic
    operands = {}
    for name, (_, _, (least, most)) in _FUNCTIONS.items():
        sizes = np.geomspace(max(least, format.min_positive), min(most, format.max), 2001)
        values = sizes * (1 if name == "log" else probe.random.choice([-1, 1], sizes.size))
        if is_exact:
            values[:5] = (np.nan, np.inf, -np.inf, 0, format.min_positive)
        operands[name] = probe.put(values, format)
    apply_all = af.fuse(lambda *xs: tuple(getattr(af, name)(x) for name, x in zip(operands, xs, strict=True)))
    for name, result in zip(operands, apply_all(*(x for x, _ in operands.values())), strict=True):
        reference, ulps, _ = _FUNCTIONS[name]
        values = operands[name][1]
        exact = reference(values)
        exact = np.where(np.abs(exact) > format.unclamped_range[1], exact * np.inf, exact)
        if format.bits < 32:
            ulps = 1
        elif not is_exact:
            ulps = 8
        elif format is af.float64:
            ulps += 2 if name == "erf" else 1  # the reference's own error
        size = np.maximum(np.abs(exact), 1) if name in _WITH_ZEROS and not is_exact else exact
        within(name, result, exact, ulps * ulp(size, format), values)


CASES: Cases = {
    "broadcast": _broadcast,
    "long": _long,
    **{f"transposed-{name}": partial(_transposed, format=name) for name in ("f32", "bf16", "e2m1")},
    "transposed-operand": _transposed_operand,
    **{f"packed-write-{name}": partial(_packed_write, format=name) for name in ("int4", "e2m3")},
    "concat-arange": _joined,
    **{f"functions-{name}": partial(_functions, format=af.dtype(name)) for name in ("f32", "f64", "bf16")},
}
