"""The cases on WebGPU.

No peer runs there, so float32 is raced with plain shaders, and the rest with it.
"""

import math
from functools import partial

import anyfloat as af
from anyfloat.runtime.devices import resolve
from benchmarks.results import Result, normal
from benchmarks.timing import race

FORMATS = ("float32", "float16", "bfloat16", "e4m3", "e2m3", "mxfp4", "e5m6")
#: Sizes that fit the smallest buffer limit, and one axis of a plain shader's groups.
ELEMENTS = 1 << 23
MATRIX = (4096, 4096)


class AdapterCases:
    def __init__(self, name):
        self._device = resolve(name)
        record = self._device._driver.capabilities
        warning = ", a SOFTWARE adapter: these times say nothing of a GPU's" if record.is_software else ""
        self.label = f"{self._device}: {record.description}{warning}"
        from benchmarks.shaders import Shaders

        self._shaders = Shaders(self._device._number)

    def _normal(self, shape, format, seed=0):
        return normal(shape, format, seed, self._device)

    def _each_format(self, case, function, operands, rate, rounds, plain=None, target=None):
        """`operands(format)` makes the inputs, and `rate(inputs, seconds)` says how fast a time is."""

        def run(inputs):
            function(*inputs)
            af.synchronize(self._device)

        wide = operands("float32")
        for format in FORMATS:
            inputs = operands(format)
            if format != "float32":
                others = {"our float32": partial(run, wide)}
            else:
                others = {"plain shader": plain(*map(_same_order, wide))} if plain else {}
            times = race({"anyfloat": partial(run, inputs)}, others, rounds=rounds)
            name = next(iter(others), "none")
            seconds = times["anyfloat"]
            aim = target if format == "float32" else None
            yield Result(case, format, seconds, name, times.get(name, math.nan), aim, rate(inputs, seconds))

    def matmul(self, rounds):
        for size in (512, 777, 1024):

            def operands(format, shape=(size, size)):
                return self._normal(shape, format), self._normal(shape, format, 1)

            yield from self._each_format(
                f"matmul {size}", af.matmul, operands, _flops, rounds, self._shaders.matmul, 2
            )

    def matvec(self, rounds):
        for case, turn in (("vector @ W", lambda w: w), ("vector @ W.T", af.matrix_transpose)):

            def operands(format, turn=turn):
                return self._normal((1, MATRIX[0]), "float32", 1), turn(self._normal(MATRIX, format))

            yield from self._each_format(case, af.matmul, operands, _bandwidth, rounds, self._shaders.matmul)

    def elementwise(self, rounds):
        yield from self._each_format(
            "add 2^23", af.add, partial(self._vectors, 2), _bandwidth, rounds, self._shaders.add
        )
        yield from self._each_format("exp 2^23", af.exp, partial(self._vectors, 1), _bandwidth, rounds)

    def total(self, rounds):
        yield from self._each_format("sum 2^23", af.sum, partial(self._vectors, 1), _bandwidth, rounds)

    def _vectors(self, count, format):
        return [self._normal(ELEMENTS, format, seed) for seed in range(count)]


def _same_order(x):
    """An array that is column-major if the tensor is."""
    return x.T.numpy().T if x._spec.layout[-1].stride != 1 else x.numpy()


def _flops(inputs, seconds):
    return f"{2 * inputs[0].size * inputs[1].shape[1] / seconds / 1e9:.3g} GFLOP/s"


def _bandwidth(inputs, seconds):
    return f"{sum(each.nbytes for each in inputs) / seconds / 1e9:.3g} GB/s read"
