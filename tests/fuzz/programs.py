"""Random programs, run step by step beside a NumPy mirror of every buffer, and then again under `jit`.

Each step is judged on the values that it really got, so its bound is that of one op. `python -m
tests.fuzz.programs FIRST COUNT` runs many, and prints the seed and the steps of each that fails.
"""

import argparse
import operator
import sys
import traceback
from functools import partial, reduce

import numpy as np

import anyfloat as af
from tests.fuzz.mirror import Mirror, is_small
from tests.support import blocks, guards, oracle
from tests.support.devices import assert_same_bits
from tests.support.values import assert_equal, numpy_einsum, ordinary, values_of, wrapped

attend = af.nn.functional.scaled_dot_product_attention
BINARY = {"add": np.add, "subtract": np.subtract, "multiply": np.multiply, "maximum": np.maximum}
ROUNDINGS = ("nearest_even", "nearest_away", "toward_zero", "up", "down", "odd", "stochastic")
#: M, N and K.
GEMM_SIZES = ((1, 2, 5, 9, 17, 33, 70), (1, 7, 16, 33, 70), (5, 32, 64, 100, 256, 328, 584))
#: Heads of keys, queries' heads for each, queries, keys, and the sizes of a key and of a value.
ATTENTION_SIZES = ((1, 2), (1, 1, 3), (1, 2, 9, 33, 70), (1, 5, 64, 65, 200), (1, 8, 20, 64), (3, 32))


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
    return wrapped(format, values)


def _longer(values):
    """NumPy adds some axes one term after another, which in float64 is less exact than what it judges."""
    return values.astype(np.result_type(values, np.longdouble)) if values.dtype.kind in "fc" else values


def _whole_range(format, generator, shape):
    return generator.integers(format.min, format.max, shape, endpoint=True)


class Program(Mirror):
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
            or not is_small(source)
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

    def masked(self):
        """With tensors that follow from Python numbers alone, which `jit` makes once."""
        n = self.operand()
        x, array, _ = self.pairs[n]
        if array.ndim and x.dtype.kind != "b" and self._is_float32_exact(n):
            size = array.shape[-1]
            step = self.random.randint(1, 3)
            result = self._made(
                f"where {step}",
                lambda x: af.where(af.arange(size, device=x.device) % step == 0, x, x[..., ::-1]),
                [n],
            )
            assert_equal(result, np.where(np.arange(size) % step == 0, array, array[..., ::-1]))

    def _gemm_operands(self, formats, draw=ordinary):
        m, n, k = map(self.random.choice, GEMM_SIZES)
        return [self.fresh((lines, k), format, draw) for lines, format in zip((m, n), formats, strict=True)]

    def integer_gemm(self):
        operands = self._gemm_operands(
            self.random.choices((af.int8, af.int8, af.uint8, af.int4), k=2), _whole_range
        )
        left, right = (self.pairs[n].array.astype(np.int64) for n in operands)
        x = self._made("gemm", lambda x, w: af.matmul(x, w.T, dtype=af.int32), operands)
        assert_equal(x, left @ right.T)

    def block_gemm(self):
        """Float32 rows are rounded to 8 bits, and meet weights in a block format."""
        weights = self.formats[0] if self.formats[0].is_block else af.q4_0
        operands = self._gemm_operands((af.float32, weights))
        if numbers := self._numbers(*operands):
            left = blocks.quantized(numbers[0], af.q8_0)[2].astype(float)
            x = self._made("gemm", lambda x, w: af.matmul(x, w.T, compute=af.q8_0), operands)
            self._judge(x, left @ numbers[1].T, np.abs(left) @ np.abs(numbers[1]).T, 40, *operands)

    def attention(self):
        kv_heads, group, queries, keys, head_dim, value_dim = map(self.random.choice, ATTENTION_SIZES)
        shapes = [
            (kv_heads * group, queries, head_dim),
            (kv_heads, keys, head_dim),
            (kv_heads, keys, value_dim),
        ]
        floats = [each for each in self.formats if each.kind not in "biuc"] or [af.float32]
        operands = [self.fresh(shape, self.random.choice(floats)) for shape in shapes]
        if not (self._promotes(*operands) and (numbers := self._numbers(*operands))):
            return
        offset = self.random.choice((None, 0, max(keys - queries, 0)))
        is_seen = np.tri(queries, keys, keys if offset is None else offset, bool)
        masks = []
        if self.random.random() < 0.4:
            masks.append(self.fresh(self.random.choice(((queries, keys), (1, keys))), af.bool))
            is_seen &= self.pairs[masks[0]].array
        options = {"is_causal": offset is not None, "query_offset": offset or 0, "enable_gqa": True}
        x = self._made(f"attention {options}", partial(attend, **options), operands + masks)
        query, key, value = numbers[0], *(each.repeat(group, 0) for each in numbers[1:])
        scores = np.where(is_seen, query @ key.mT * head_dim**-0.5, -np.inf)
        powers = np.exp(scores - np.maximum(scores.max(-1, keepdims=True), -1e300))
        weights = powers / np.maximum(powers.sum(-1, keepdims=True), 1e-300)
        # A score's absolute error is its weight's relative one.
        spread = 1 + (np.abs(query) @ np.abs(key).mT * head_dim**-0.5).max(-1, keepdims=True)
        self._judge(x, weights @ value, weights @ np.abs(value) * spread, 16, *operands)

    def run(self):
        kinds = (
            *(
                self.view,
                self.copy,
                self.binary,
                self.binary,
                self.fused,
                self.masked,
                self.total,
                self.order,
            ),
            *(
                self.take,
                self.take_along,
                self.mask,
                self.softmax,
                self.join,
                self.contract,
                self.write,
                self.write,
            ),
        )
        large = (self.integer_gemm, self.block_gemm, self.attention)
        weights = [1] * len(kinds) + [0.3] * len(large)
        for step in self.random.choices(kinds + large, weights, k=self.random.randint(1, 6)):
            step()
        for each in self.pairs:  # no write went astray
            assert_equal(each.tensor, each.array)
        # What is not returned may be fused away, dropped, or given a buffer that others use too.
        share = self.random.choice((0.1, 0.4, 1))
        kept = [n for n in range(len(self.pairs)) if n + 1 == len(self.pairs) or self.random.random() < share]
        self._replay(kept, [self.pairs[n].tensor for n in kept])
        format = self.formats[0]
        if format.is_float and self.random.random() < 0.15:
            rounding = self.random.choice(ROUNDINGS)
            self.story.append(f"under precision {format}, {rounding}")
            with af.precision(format, rounding=rounding):
                af.random.seed(0)
                self._replay(kept, self._again([each.copy() for each in self.inputs], kept))

    def _again(self, inputs, kept):
        known = []
        for step in self.steps:
            known.append(inputs[step] if type(step) is int else step(known))
        return [known[n] for n in kept]

    def _replay(self, kept, expected):
        self.story.append(f"jit, giving {kept}")
        again = af.jit(partial(self._again, kept=kept))
        for _ in range(2):
            af.random.seed(0)
            for x, own in zip(again([each.copy() for each in self.inputs]), expected, strict=True):
                assert_same_bits(x, own)


def failure(seed, device):
    """What went wrong, or None."""
    program = Program(seed, device)
    try:
        with np.errstate(all="ignore"):
            program.run()
    except Exception:
        return "\n".join([f"seed {seed}:", *program.story, traceback.format_exc(-3)])
    return None


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz.programs")
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--guard-pages", choices=("start", "end"))
    options = parser.parse_args()
    if options.guard_pages:
        guards.install(options.guard_pages)
    failed = 0
    for seed in range(options.first, options.first + options.count):
        if text := failure(seed, options.device):
            failed += 1
            print(text, flush=True)
    print(f"{failed} of {options.count} failed")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
