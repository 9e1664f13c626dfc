"""Random programs, run step by step beside a NumPy mirror of every buffer, and then again under `jit`.

Each step is judged on the values that it really got, so its bound is that of one op. `python -m
tests.fuzz.programs FIRST COUNT [DEVICE]` runs many, and prints the seed and the steps of each that fails.
"""

import operator
import random
import sys
import traceback
from functools import reduce
from typing import NamedTuple

import numpy as np

import anyfloat as af
from tests.support import oracle
from tests.support.devices import assert_same_bits, can_hold
from tests.support.grid import FORMATS
from tests.support.values import (
    arithmetic_type,
    assert_equal,
    assert_rounded,
    numpy_einsum,
    ordinary,
    part_of,
    values_of,
)

#: So many seeds in a row share their formats, and so most of their kernels.
FAMILY = 2000
SIZES = (0, 1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 16, 17, 31, 32, 33, 64, 70, 129, 200, 584)
BINARY = {"add": np.add, "subtract": np.subtract, "multiply": np.multiply, "maximum": np.maximum}


class Pair(NamedTuple):
    """A tensor, and an array of its exact values that aliases the others as it does."""

    tensor: af.Tensor
    array: np.ndarray
    is_writable: bool = True


def _wrapped(format, values):
    if format.kind == "b":
        return values != 0
    low = af.iinfo(format).min
    return np.asarray((values.astype(object) - low) % (1 << format.bits) + low)


def _cast(values, format):
    """As `astype` to a format without blocks gives them."""
    if format.kind == "c":
        result = np.empty(values.shape, complex)
        result.real, result.imag = _cast(values.real, format.part), _cast(values.imag, format.part)
        return result
    if format.kind == "f":
        return oracle.rounded(format, values)
    if format.kind in "iu" and values.dtype.kind == "f":
        info = af.iinfo(format)
        whole = [
            0 if each != each else int(min(max(each, info.min), info.max)) for each in values.ravel().tolist()
        ]
        return np.array(whole, object).reshape(values.shape)
    return _wrapped(format, values)


def _longer(values):
    """NumPy adds some axes one term after another, which in float64 is less exact than what it judges."""
    return values.astype(np.result_type(values, np.longdouble)) if values.dtype.kind in "fc" else values


def _is_small(*pairs):
    """Whether float64 holds what can be made of them, and float32 does not overflow."""
    return all(np.all(np.abs(each.array.astype(complex)) < 1 << 20) for each in pairs)


class Program:
    def __init__(self, seed, device):
        self.random, self.generator, self.device = random.Random(seed), np.random.default_rng(seed), device
        usable = [each for each in FORMATS if can_hold(device, each)]
        self.formats = random.Random(seed // FAMILY).sample(usable, 2)
        self.formats.append(self.formats[0])
        self.pairs, self.inputs, self.steps, self.story = [], [], [], []

    def _shape(self):
        while True:
            shape = tuple(self.random.choices(SIZES, k=self.random.choice((0, 1, 1, 2, 2, 2, 3, 4))))
            if np.prod([max(size, 1) for size in shape]) <= 3000:
                return shape

    def _made(self, text, function, operands, array=None, is_writable=True):
        """`function` takes the tensors that are numbered `operands`."""
        self.story.append(f"{len(self.pairs)} = {text} of {operands}")
        self.steps.append(lambda known: function(*[known[n] for n in operands]))
        x = self.steps[-1]([each.tensor for each in self.pairs])
        self.story[-1] += f": {x.dtype} {x.shape}"
        self.pairs.append(Pair(x, values_of(x) if array is None else array, is_writable))
        return x

    def operand(self, shape=None):
        """The number of a tensor: an earlier one if one has the shape, or a view of a new one."""
        fitting = [n for n, each in enumerate(self.pairs) if shape in (None, each.array.shape)]
        if fitting and self.random.random() < 0.75:
            return self.random.choice(fitting)
        shape, format = self._shape() if shape is None else shape, self.random.choice(self.formats)
        is_plain = self.random.random() < 0.5
        order = list(range(len(shape))) if is_plain else self.random.sample(range(len(shape)), len(shape))
        cuts = [
            (0, 1) if is_plain else self.random.choice(((0, 1), (0, 1), (3, 1), (0, 2), (1, -1)))
            for _ in order
        ]
        stored = [shape[axis] * abs(step) + skip for axis, (skip, step) in zip(order, cuts, strict=True)]
        x = af.asarray(np.asarray(ordinary(format, self.generator, stored)), format, device=self.device)
        self.steps.append(len(self.inputs))
        self.inputs.append(x.copy())
        self.story.append(f"{len(self.pairs)} = {format} {x.shape}")
        self.pairs.append(Pair(x, values_of(x)))
        if not is_plain and shape:
            first, second = (
                tuple(slice(skip, None) for skip, _ in cuts),
                tuple(slice(None, None, step) for _, step in cuts),
            )
            back = tuple(np.argsort(order).tolist())
            self._view(f"{cuts}, {back}", lambda x: x[first][second].transpose(back), len(self.pairs) - 1)
        return len(self.pairs) - 1

    def _view(self, text, function, n, is_writable=True):
        pair = self.pairs[n]
        x = self._made(f"view {text}", function, [n], function(pair.array), pair.is_writable and is_writable)
        assert_equal(x, self.pairs[-1].array)

    def _like(self, n):
        """An operand that broadcasts to another."""
        shape = self.pairs[n].array.shape
        if self.random.random() < 0.3:
            shape = tuple(
                self.random.choice((1, size)) for size in shape[self.random.randint(0, len(shape)) :]
            )
        return self.operand(shape)

    def _axis(self, n):
        rank = self.pairs[n].array.ndim
        return self.random.randrange(-rank, rank) if rank else None

    def _judge(self, x, exact, size, terms, *operands):
        """`size` bounds the numbers that were rounded on the way, so many times."""
        if x.dtype.kind not in "fc":
            assert_equal(x, _wrapped(x.dtype, np.asarray(exact)))
            return
        wide = arithmetic_type(x.dtype, *(self.pairs[n].tensor.dtype for n in operands))
        loose = arithmetic_type(x.dtype)
        error = terms * max(np.finfo(wide).eps, np.finfo(loose).eps) * np.asarray(size, np.float64)
        exact, got = np.asarray(exact, complex if x.dtype.kind == "c" else float), values_of(x)
        if af.finfo(part_of(x.dtype)).min >= 0:  # a tiny negative error has no value there
            exact = np.where(np.abs(exact) <= error, np.where(np.isnan(got), -1, exact), exact)
        assert_rounded(x, exact, error, wide)

    def _numbers(self, *operands):
        """As floats if any is. None if they are too large for the bounds."""
        pairs = [self.pairs[n] for n in operands]
        if not _is_small(*pairs):
            return None
        is_exact = all(each.array.dtype.kind in "biu" for each in pairs)
        return [
            each.array.astype(np.int64 if is_exact else np.result_type(each.array, float)) for each in pairs
        ]

    def _promotes(self, *operands):
        try:
            return can_hold(self.device, af.result_type(*(self.pairs[n].tensor for n in operands)))
        except af.Error:  # uint64 with a signed integer
            return False

    def view(self):
        n = self.operand()
        shape, choose = self.pairs[n].array.shape, self.random.choice
        index = tuple(
            choose(
                (
                    slice(None),
                    slice(self.random.randint(0, size), None),
                    slice(None, None, -1),
                    slice(1, -1, 3),
                    slice(size // 2),
                )
            )
            if not size or self.random.random() < 0.85
            else self.random.randrange(size)
            for size in shape
        )
        if self.random.random() < 0.15:
            self._view(
                "broadcast",
                lambda x: x.__array_namespace__().broadcast_to(x, (2, *shape)),
                n,
                is_writable=False,
            )
        else:
            self._view(str(index), lambda x: x[(*index, ...)].T, n)

    def copy(self):
        n, format = self.operand(), self.random.choice(self.formats)
        source = self.pairs[n]
        if not self._is_float32_exact(n):
            return
        if (
            isinstance(format, af.BlockFormat)
            or source.tensor.dtype.kind == "c" != format.kind
            or not _is_small(source)
        ):
            assert_equal(self._made("flat copy", lambda x: x.reshape(-1).copy(), [n]), source.array.ravel())
        else:
            assert_equal(self._made("astype", lambda x: x.astype(format), [n]), _cast(source.array, format))

    def binary(self):
        name, first = self.random.choice(list(BINARY)), self.operand()
        operands = self.random.sample([first, self._like(first)], 2)
        kinds, numbers = {self.pairs[n].tensor.dtype.kind for n in operands}, self._numbers(*operands)
        if (
            numbers
            and self._promotes(*operands)
            and kinds != {"b"}
            and not (name == "maximum" and "c" in kinds)
        ):
            size = reduce(np.multiply if name == "multiply" else np.add, map(np.abs, numbers))
            self._judge(
                self._made(name, getattr(af, name), operands), BINARY[name](*numbers), size, 3, *operands
            )

    def fused(self):
        first = self.operand()
        operands = [first, self._like(first), self._like(first)]
        if (
            (numbers := self._numbers(*operands))
            and self.pairs[first].tensor.dtype.kind in "fc"
            and self._promotes(*operands)
        ):
            a, b, c = numbers
            x = self._made(
                "fuse", af.fuse(lambda a, b, c: (a * b - c) * 0.5 + a, dtype=af.complex64), operands
            )
            self._judge(x, (a * b - c) * 0.5 + a, np.abs(a * b) + np.abs(c) + np.abs(a), 8, *operands)

    def total(self):
        n, name = self.operand(), self.random.choice(("sum", "sum", "cumsum"))
        axis = self._axis(n) if name == "cumsum" or self.random.random() < 0.8 else None
        if numbers := self._numbers(n):
            x = self._made(f"{name} {axis}", lambda x: getattr(af, name)(x, axis), [n])
            exact, size = (
                getattr(np, name)(each, axis) for each in (_longer(numbers[0]), np.abs(numbers[0]))
            )
            self._judge(x, exact, size, 40, n)

    def order(self):
        n, name = self.operand(), self.random.choice(("max", "argmin", "sort", "argsort"))
        axis, array = self._axis(n), self.pairs[n].array
        if array.dtype.kind != "c" and axis is not None and array.shape[axis] and self._is_float32_exact(n):
            x = self._made(f"{name} {axis}", lambda x: getattr(af, name)(x, axis), [n])
            options = {"kind": "stable"} if "sort" in name else {}
            np.testing.assert_array_equal(values_of(x), getattr(np, name)(array, axis, **options))

    def _is_float32_exact(self, n):
        """A block tensor's values come out in float32, which a scale of that format may not fit."""
        format = self.pairs[n].tensor.dtype
        return not isinstance(format, af.BlockFormat) or format.scale.bits <= 16

    def take(self):
        n = self.operand()
        axis, array = self._axis(n), self.pairs[n].array
        if axis is not None and array.shape[axis] and self._is_float32_exact(n):
            indices = self.generator.integers(
                -array.shape[axis], array.shape[axis], self.random.choice((0, 1, 5))
            )
            given = af.asarray(indices, device=self.device)
            assert_equal(
                self._made(f"take {axis}", lambda x: af.take(x, given, axis), [n]),
                np.take(array, indices, axis),
            )

    def take_along(self):
        n = self.operand()
        axis, array = self._axis(n), self.pairs[n].array
        if axis is not None and array.shape[axis] and self._is_float32_exact(n):
            indices = self.generator.integers(-array.shape[axis], array.shape[axis], array.shape)
            given = af.asarray(indices, self.random.choice(("int16", "int64")), device=self.device)
            x = self._made(f"take along {axis}", lambda x: af.take_along_axis(x, given, axis), [n])
            assert_equal(x, np.take_along_axis(array, indices, axis))

    def mask(self):
        """Its size depends on values, so it is no part of the captured program."""
        x, array, _ = self.pairs[n := self.operand()]
        if array.ndim and self._is_float32_exact(n):
            mask = (
                self.generator.random(array.shape[: self.random.randint(1, array.ndim)])
                < self.random.random()
            )
            self.story.append(f"mask {mask.shape} of {n}")
            assert_equal(x[af.asarray(mask, device=self.device)], array[mask])

    def softmax(self):
        n = self.operand()
        axis, numbers = self._axis(n), self._numbers(n)
        if axis is not None and self.pairs[n].tensor.dtype.kind == "f" and numbers and numbers[0].size:
            powers = np.exp(numbers[0] - numbers[0].max(axis, keepdims=True))
            x = self._made(f"softmax {axis}", lambda x: af.softmax(x, axis), [n])
            self._judge(x, powers / powers.sum(axis, keepdims=True), np.ones(x.shape), 40, n)

    def join(self):
        n = self.operand()
        if (axis := self._axis(n)) is not None:
            operands = [n, self.operand(self.pairs[n].array.shape)]
            if (numbers := self._numbers(*operands)) and self._promotes(*operands):
                x = self._made(f"concat {axis}", lambda *each: af.concat(each, axis=axis), operands)
                exact = np.concatenate(numbers, axis)
                self._judge(x, exact, np.abs(exact), 1, *operands)

    def contract(self):
        first = self.operand()
        sizes = dict(zip("abcdefgh", self.pairs[first].array.shape, strict=False))
        left = "".join(sizes)
        sizes |= dict(zip("xy", self.random.choices((1, 2, 5, 8, 19), k=2), strict=True))
        right = "".join(self.random.sample(list(sizes), self.random.randint(1, min(len(sizes), 3))))
        labels = [
            each
            for each in sizes
            if (each in left) != (each in right) or (each in left and self.random.random() < 0.2)
        ]
        spec = f"{left},{right}->{''.join(self.random.sample(labels, len(labels)))}"
        if np.prod([max(sizes[each], 1) for each in {*left, *right}]) > 30_000:
            return
        operands = [first, self.operand(tuple(sizes[each] for each in right))]
        if (numbers := self._numbers(*operands)) and self._promotes(*operands):
            x = self._made(spec, lambda *each: af.einsum(spec, *each), operands)
            self._judge(
                x,
                numpy_einsum(spec, *map(_longer, numbers)),
                numpy_einsum(spec, *map(np.abs, numbers)),
                40,
                *operands,
            )

    def write(self):
        """To a view, often from another of the same buffer."""
        n = self.operand()
        target, array, is_writable = self.pairs[n]
        if not is_writable or isinstance(target.dtype, af.BlockFormat):
            return
        if array.ndim and self.random.random() < 0.5:
            self._view("reversed", lambda x: x[::-1], n)
            source = len(self.pairs) - 1
        else:
            source = self._like(n)
        other = self.pairs[source]
        adds = other.tensor.dtype is target.dtype and target.dtype.kind != "b" and self.random.random() < 0.5
        if other.tensor.dtype.kind == "c" != target.dtype.kind or not (numbers := self._numbers(n, source)):
            return

        def assign(x, y):
            x[...] = y
            return x

        old = other.array.copy()
        self._made("+=" if adds else "assign", operator.iadd if adds else assign, [n, source], array)
        if adds:
            self._judge(target, numbers[0] + numbers[1], np.abs(numbers[0]) + np.abs(numbers[1]), 1, n)
        elif self._is_float32_exact(source):
            assert_equal(target, _cast(np.broadcast_to(old, array.shape), target.dtype))
        array[...] = values_of(target)

    def run(self):
        kinds = (
            self.view,
            self.copy,
            self.binary,
            self.fused,
            self.total,
            self.order,
            self.take,
            self.take_along,
            self.mask,
            self.softmax,
            self.join,
            self.contract,
        )
        for step in self.random.choices((*kinds, self.write, self.write), k=self.random.randint(1, 6)):
            step()
        for each in self.pairs:  # no write went astray
            assert_equal(each.tensor, each.array)

        @af.jit
        def again(inputs):
            known = []
            for step in self.steps:
                known.append(inputs[step] if type(step) is int else step(known))
            return known

        self.story.append("jit")
        again([each.copy() for each in self.inputs])
        for x, pair in zip(again([each.copy() for each in self.inputs]), self.pairs, strict=True):
            assert_same_bits(x, pair.tensor)


def failure(seed, device):
    """What went wrong, or None."""
    program = Program(seed, device)
    try:
        with np.errstate(all="ignore"):
            program.run()
    except Exception:
        return "\n".join([f"seed {seed}:", *program.story, traceback.format_exc(-3)])
    return None


if __name__ == "__main__":
    start, count = map(int, sys.argv[1:3])
    failed = 0
    for each in range(start, start + count):
        if text := failure(each, (*sys.argv, "cpu")[3]):
            failed += 1
            print(text, flush=True)
    sys.exit(f"{failed} of {count} failed" if failed else 0)
