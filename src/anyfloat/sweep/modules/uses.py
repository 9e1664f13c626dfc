"""What happens to the ops that use a module's weights."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from anyfloat.core.interception import Operation
from anyfloat.core.symbols import Symbol
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ModelError
from anyfloat.formats import Format, real_part
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.precision.arguments import Arguments, Keywords
from anyfloat.ops.precision.rounding import Rounding
from anyfloat.ops.precision.storing import Note
from anyfloat.ops.quantization.blocks import quantize
from anyfloat.quantization.products import factors_by_position, summed_axes
from anyfloat.sweep.ledger import Ledger
from anyfloat.sweep.ranges import Range
from anyfloat.transforms import pytree


def _written_by(op: Operation, arguments: Arguments, keywords: Keywords) -> list[Tensor]:
    return pytree.tensors_in(arguments[0] if op.role == "writes" else keywords.get("out"))


def rounded_along(x: Tensor, format: Format, axis: int, mode: str | None) -> Tensor:
    """Give a weight or an activation in a format, with any blocks along its summed axis."""
    if format.is_block:
        return quantize(x, format, axis=axis, rounding=mode)
    return astype(x, format, rounding=mode)


class Uses(Rounding):
    """Keeps the activations wide, and rounds those that meet a weight to `compute`.

    Without it, what is taken from a narrow embedding would stay narrow only if the format is a plain one.
    """

    repeats_draws = True

    def __init__(
        self,
        weights: Mapping[str, Tensor],
        wide: Format,
        compute: Format | None,
        ledger: Ledger | None = None,
        others: Iterable[Tensor] = (),
        compute_mode: str | None = None,
    ) -> None:
        """`others` are the module's further parameters and its buffers."""
        self._compute_mode = compute_mode
        self._names = {x._storages[0]: name for name, x in weights.items()}
        #: What depends on no input, each with any weight that it was made from, as a pruned one is.
        self._constants = WeakKeyDictionary({x._storages[0]: "" for x in others} | self._names)
        self._wide = wide
        self._compute = compute
        self._ledger = ledger
        self.rounds_inputs = compute is not None
        #: Whether it has widened a result that would have stayed narrow.
        self.has_widened = False

    def format_for(
        self, op: Operation, floats: Sequence[Tensor], *, is_chosen: bool
    ) -> tuple[Format, Note | None] | None:
        is_narrow = floats and all(
            x._storages[0] in self._names and x.dtype is not self._wide for x in floats
        )
        if is_narrow and not is_chosen and op.role in ("computes", "moves"):
            self.has_widened |= not all(x.dtype.is_block for x in floats)
            return self._wide, None
        return None

    def run(self, op: Operation, arguments: Arguments, keywords: Keywords) -> Any:
        tensors = pytree.tensors_in((arguments, keywords))
        if Symbol in map(type, tensors):
            return op.function(*arguments, **keywords)
        sources = [self._constants.get(x._storages[0]) for x in tensors]
        if None in sources:
            return self._run_on_activations(op, arguments, keywords)
        results = super().run(op, arguments, keywords)
        if op.role != "draws":
            for x in pytree.tensors_in(results):
                self._constants.setdefault(x._storages[0], next(filter(None, sources), ""))
        return results

    def _run_on_activations(self, op: Operation, arguments: Arguments, keywords: Keywords) -> Any:
        for x in _written_by(op, arguments, keywords):
            self._constants.pop(x._storages[0], None)
        arguments, keywords = factors_by_position(op, arguments, keywords)
        axes = summed_axes(op, arguments, keywords)
        names = {position: self._name_of(arguments[position]) for position in axes}
        if (name := next(filter(None, names.values()), None)) is None:
            return super().run(op, arguments, keywords)
        operands = list(arguments)
        for position, axis in axes.items():
            if own := names[position]:
                self.met_weight(own, operands[position], axis)
            elif isinstance(operands[position], Tensor) and operands[position].dtype.kind == "f":
                operands[position] = self.met_input(name, operands[position], axis)
        return self.met_output(name, super().run(op, tuple(operands), keywords))

    def _name_of(self, operand: Any) -> str | None:
        return self._constants.get(operand._storages[0]) if isinstance(operand, Tensor) else None

    def met_weight(self, name: str, view: Tensor, axis: int) -> None:
        """Take note of a weight that a product sums over an axis of."""

    def met_input(self, name: str, x: Tensor, axis: int) -> Tensor:
        if self._compute is None:
            return x
        narrow = rounded_along(x, self._compute, axis, self._compute_mode)
        if self._ledger:
            self._ledger.add(name, x, narrow)
        return astype(narrow, self._wide)  # so that the result is wide, whatever the weight's format

    def met_output(self, name: str, result: Any) -> Any:
        return result


class Survey(Uses):
    """Notes, in a run that rounds nothing, how each weight is used and what activations it meets."""

    def __init__(self, weights: Mapping[str, Tensor], wide: Format, others: Iterable[Tensor] = ()) -> None:
        super().__init__(weights, wide, None, None, others)
        self._weights = weights
        #: These have the weights that a product has read, in the order of their first use.
        self.axes: dict[str, int] = {}
        self.inputs: dict[str, Range] = {}
        self.largest_output: dict[str, float] = {}

    def run(self, op: Operation, arguments: Arguments, keywords: Keywords) -> Any:
        """Refuse a write to a weight before it is made, since the weights are on the original's memory."""
        for x in _written_by(op, arguments, keywords):
            if type(x) is Tensor and (name := self._names.get(x._storages[0])):
                raise ModelError(
                    f"sweep: the module writes to the weight of {name} as it runs, so no two rows would have "
                    "the same one; do that before the sweep, or sweep a function that calls the module"
                )
        return super().run(op, arguments, keywords)

    def met_weight(self, name: str, view: Tensor, axis: int) -> None:
        if view._storages[0] not in self._names:
            return
        stride = abs(view._spec.layout[axis].stride)
        layout = self._weights[name]._spec.layout
        alike = [number for number, each in enumerate(layout) if abs(each.stride) == stride and each.size > 1]
        self.axes.setdefault(name, alike[-1] if alike else len(layout) - 1)

    def met_input(self, name: str, x: Tensor, axis: int) -> Tensor:
        self.inputs.setdefault(name, Range()).add(x, axis)
        return x

    def met_output(self, name: str, result: Any) -> Any:
        if isinstance(result, Tensor) and result.size and real_part(result.dtype).kind == "f":
            largest = float(abs(result.detach()).max())
            self.largest_output[name] = max(self.largest_output.get(name, 0.0), largest)
        return result

    def first_beyond(self, limit: float) -> str | None:
        """The first weight whose activations pass a magnitude, on their way in or out."""
        for name, each in self.inputs.items():
            if max(each.largest, self.largest_output.get(name, 0.0)) > limit:
                return name
        return None
