"""The tensors of a random program, each beside a NumPy array that mirrors its buffer."""

import random
from typing import NamedTuple

import numpy as np

import anyfloat as af
from tests.fuzz.formats import drawn
from tests.support.devices import can_hold
from tests.support.values import (
    arithmetic_type,
    assert_equal,
    assert_rounded,
    ordinary,
    values_of,
    with_either_sign_near_zero,
    wrapped,
)

#: So many seeds in a row share their formats, and so most of their kernels.
FAMILY = 500
EXAMPLES = 3
SIZES = (0, 1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 16, 17, 31, 32, 33, 64, 70, 129, 200, 584)


class Pair(NamedTuple):
    """A tensor, and an array of its exact values that aliases the others as it does."""

    tensor: af.Tensor
    array: np.ndarray
    is_writable: bool = True


def is_small(*pairs):
    """Whether float64 holds what can be made of them, and float32 does not overflow."""
    return all(np.all(np.abs(each.array.astype(complex)) < 1 << 20) for each in pairs)


def _as_an_example(function, axes, place):
    """The same function, run under `vmap` among examples with other values."""

    def batch(x, axis):
        if x.dtype.is_block:  # stacking would decode it
            return af.moveaxis(af.broadcast_to(x, (EXAMPLES, *x.shape)), 0, axis)
        return af.stack([x if n == place else af.flip(x) for n in range(EXAMPLES)], axis=axis)

    def mapped(*tensors):
        batches = [x if axis is None else batch(x, axis) for x, axis in zip(tensors, axes, strict=True)]
        return af.vmap(function, in_axes=axes)(*batches)[place, ...].copy()

    return mapped


class Mirror:
    def __init__(self, seed, device):
        self.random, self.generator, self.device = random.Random(seed), np.random.default_rng(seed), device
        self.formats = drawn(seed // FAMILY, device)
        self.formats.append(self.formats[0])
        self.pairs, self.inputs, self.steps, self.story = [], [], [], []

    def _shape(self):
        while True:
            shape = tuple(self.random.choices(SIZES, k=self.random.choice((0, 1, 1, 2, 2, 2, 3, 4))))
            if np.prod([max(size, 1) for size in shape]) <= 3000:
                return shape

    def _made(self, text, function, operands, array=None, is_writable=True):
        """`function` takes the tensors that are numbered `operands`."""
        if array is None and self.random.random() < 0.2:
            axes = tuple(map(self._mapped_axis, operands))
            if any(axis is not None for axis in axes):
                text += f" under vmap {axes}"
                function = _as_an_example(function, axes, self.random.randrange(EXAMPLES))
        self.story.append(f"{len(self.pairs)} = {text} of {operands}")
        self.steps.append(lambda known: function(*[known[n] for n in operands]))
        x = self.steps[-1]([each.tensor for each in self.pairs])
        self.story[-1] += f": {x.dtype} {x.shape}"
        self.pairs.append(Pair(x, values_of(x) if array is None else array, is_writable))
        return x

    def _mapped_axis(self, n):
        x = self.pairs[n].tensor
        return None if self.random.random() < 0.3 else self.random.randint(0, x.ndim)

    def operand(self, shape=None):
        """The number of a tensor: an earlier one if one has the shape, or a view of a new one."""
        fitting = [n for n, each in enumerate(self.pairs) if shape in (None, each.array.shape)]
        if fitting and self.random.random() < 0.75:
            return self.random.choice(fitting)
        return self.fresh(self._shape() if shape is None else shape, self.random.choice(self.formats))

    def fresh(self, shape, format, draw=ordinary):
        is_plain = self.random.random() < 0.5
        order = list(range(len(shape))) if is_plain else self.random.sample(range(len(shape)), len(shape))
        cuts = [
            (0, 1) if is_plain else self.random.choice(((0, 1), (0, 1), (3, 1), (0, 2), (1, -1)))
            for _ in order
        ]
        stored = [shape[axis] * abs(step) + skip for axis, (skip, step) in zip(order, cuts, strict=True)]
        x = af.asarray(np.asarray(draw(format, self.generator, stored)), format, device=self.device)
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
            assert_equal(x, wrapped(x.dtype, np.asarray(exact)))
            return
        wide = arithmetic_type(x.dtype, *(self.pairs[n].tensor.dtype for n in operands))
        loose = arithmetic_type(x.dtype)
        error = terms * max(np.finfo(wide).eps, np.finfo(loose).eps) * np.asarray(size, np.float64)
        exact = np.asarray(exact, complex if x.dtype.kind == "c" else float)
        assert_rounded(x, with_either_sign_near_zero(x, exact, error), error, wide)

    def _numbers(self, *operands):
        """As floats if any is. None if they are too large for the bounds."""
        pairs = [self.pairs[n] for n in operands]
        if not is_small(*pairs):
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

    def _is_float32_exact(self, n):
        """A block tensor's values come out in float32, which may not hold an element times its scale."""
        x, array, _ = self.pairs[n]
        return not x.dtype.is_block or np.array_equal(array.astype(np.float32), array, equal_nan=True)
