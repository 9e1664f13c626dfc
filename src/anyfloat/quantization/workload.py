"""The calls that a model is calibrated on, and how their ops meet its weights."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import anyfloat as af
from anyfloat.core.interception import Interceptor, Operation
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format
from anyfloat.ops.precision.arguments import Arguments, Keywords
from anyfloat.quantization.products import factors_by_position, summed_axes

#: A progress callback is told how much is done, out of how much, and what comes next.
Progress = Callable[[int, int, str], None]


class Workload(NamedTuple):
    """A model with its original weights, which calibration never changes.

    - `weights`, `axes`: its matrices, and the axis of each that is summed over
    - `calls`: each runs it on one batch
    - `probe`: a random projection of a call's result, or None. The mean square of its change is the error
    - `wide`: the format of its activations
    - `interceptor`: it makes what the model's ops must run under, if anything
    """

    weights: Mapping[str, Tensor]
    axes: Mapping[str, int]
    calls: Sequence[Callable[[], Any]]
    probe: Callable[[Any], Tensor | None]
    wide: Format
    interceptor: Callable[[], Interceptor | None] = lambda: None


class Use(NamedTuple):
    """The operand at a `position` among an op's arguments is a whole weight, with its axes in `order`.

    In a product over the weight's summed axis, `input` is the other factor's position, and `axis` is that
    factor's summed axis.
    """

    name: str
    position: int
    order: tuple[int, ...]
    input: int | None = None
    axis: int = -1
    is_embedding: bool = False


class WeightWatcher(Interceptor):
    """Finds the weights among each op's operands, and tells `read` and `used` of them."""

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self._names = {x._storages[0]: name for name, x in workload.weights.items()}
        self._inner = workload.interceptor()

    def run(self, op: Operation, arguments: Arguments, keywords: Keywords) -> Any:
        arguments, keywords = factors_by_position(op, arguments, keywords)
        for position, operand in enumerate(arguments):
            if type(operand) is Tensor and (name := self._names.get(operand._storages[0])):
                self.read(name)
                if use := self._use(op, arguments, keywords, name, position):
                    return self.used(use, op, arguments, keywords)
        return self.plainly(op, arguments, keywords)

    def plainly(self, op: Operation, arguments: Arguments, keywords: Keywords) -> Any:
        if self._inner is None:
            return op.function(*arguments, **keywords)
        return self._inner.run(op, arguments, keywords)

    def read(self, name: str) -> None:
        """Take note of an op that reads any part of a weight."""

    def used(self, use: Use, op: Operation, arguments: Arguments, keywords: Keywords) -> Any:
        return self.plainly(op, arguments, keywords)

    def _use(
        self, op: Operation, arguments: Arguments, keywords: Keywords, name: str, position: int
    ) -> Use | None:
        weight = self.workload.weights[name]
        if (order := _permutation(arguments[position], weight)) is None:
            return None
        use = Use(name, position, order)
        own = self.workload.axes[name]
        if op.name == "embedding":
            return use._replace(is_embedding=order[-1] == own)
        axes = summed_axes(op, arguments, keywords)
        if len(axes) != 2 or position not in axes or order[axes.pop(position)] != own:
            return use
        ((other, axis),) = axes.items()
        x = arguments[other]
        is_input = isinstance(x, Tensor) and x.dtype.kind == "f" and x._storages[0] not in self._names
        fits = is_input and x.ndim >= -axis and x.shape[axis] == weight.shape[own]
        # A stack of matrices has an input for each, as experts have.
        is_one_layer = weight.ndim == 2 or op.name.startswith("convolve")
        return use._replace(input=other, axis=axis) if fits and is_one_layer else use


def _permutation(view: Tensor, weight: Tensor) -> tuple[int, ...] | None:
    free = list(enumerate(weight._spec.layout))
    order = []
    for axis in view._spec.layout:
        alike = [each for each in free if each[1] == axis or each[1].size == axis.size == 1]
        if not alike:
            return None
        free.remove(alike[0])
        order.append(alike[0][0])
    return None if free else tuple(order)


def as_tokens(x: Tensor, axis: int, wide: Format) -> Tensor:
    """An activation with a row for each token or pixel, and a column for each feature."""
    return af.moveaxis(x.detach().astype(wide, copy=False), axis, -1).reshape(-1, x.shape[axis])
