"""Running a program on anyfloat's ops."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from anyfloat.core import capture, interception, tape
from anyfloat.core.tensor import Tensor
from anyfloat.errors import CaptureError, Error
from anyfloat.formats import Format, promote
from anyfloat.frontends.torch import seeds
from anyfloat.frontends.torch.programs.origins import described
from anyfloat.frontends.torch.programs.program import (
    Fill,
    Instruction,
    Program,
    Recorded,
    Slot,
    ThisDevice,
    slots_in,
)
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.elementwise.comparisons import isinf, where
from anyfloat.runtime.devices import Device
from anyfloat.runtime.plans import current_listener
from anyfloat.transforms.jit.function import jit

#: A capture costs several plain runs, so it waits for inputs like those of one of so many runs before it.
_RECENT_RUNS = 3


class Setting(NamedTuple):
    """Where a program runs, and the format of the results that it records in the model's own."""

    device: Device
    own: Format | None = None
    activations: Format | None = None

    def format_for(self, recorded: Format) -> Format:
        if self.own is None or self.activations is None or not recorded.is_float:
            return recorded
        # What a model computes more precisely than the rest does not become the less precise part.
        is_overtaken = recorded.bits > self.own.bits and self.activations.holds(recorded)
        return self.activations if recorded is self.own or is_overtaken else recorded


class _Call(NamedTuple):
    """An instruction under a setting. `reads` has the place of each argument that holds slots."""

    function: Callable[..., Any]
    arguments: list[Any]
    reads: list[int]
    keywords: dict[str, Any]
    keyword_reads: list[str]
    format: Format | None
    widens: bool
    instruction: Instruction


class Interpreter:
    """A program under one setting, as a function from its inputs to the list of its outputs.

    If it `is_keyed`, one more input is the key that its random ops draw from.
    """

    def __init__(self, program: Program, setting: Setting, *, is_keyed: bool = False) -> None:
        self._is_keyed = is_keyed
        self._program = program
        self._setting = setting
        self._calls = [self._bound(instruction) for instruction in program.instructions]
        self._formats = [each and setting.format_for(each) for each in program.output_formats]
        self._slots: list[Any] = [None] * program.slot_count
        with capture.paused(), interception.suspended():
            for number, x in program.constants.items():
                self._slots[number] = _fitted(x, setting.format_for(x.dtype)).to_device(setting.device)
        self._recent = deque[list[Any]](maxlen=_RECENT_RUNS)
        self._jitted: Callable[..., list[Any]] | None = jit(self.run)

    def __call__(self, *inputs: Any) -> list[Any]:
        """Run the program, as a replay where one is possible and pays."""
        if self._jitted is None or interception.current() is not None:
            return self.run(*inputs)
        if tape.is_recording() and any(type(x) is Tensor and x.requires_grad for x in inputs):
            return self.run(*inputs)
        if current_listener() is None:
            specs = [x._spec if type(x) is Tensor else x for x in inputs]
            is_repeated = specs in self._recent
            self._recent.append(specs)
            if not is_repeated:
                return self.run(*inputs)
        try:
            return self._jitted(*inputs)
        except CaptureError:  # it reads a tensor on the host, and has changed nothing, since it is functional
            if capture.current():
                raise
            self._jitted = None
        return self.run(*inputs)

    def run(self, *inputs: Any) -> list[Any]:
        """Run the program one instruction at a time."""
        count = self._program.input_count
        with seeds.drawing_from(inputs[count] if self._is_keyed else None):
            return self._separated(self._outputs(inputs[:count]), inputs[:count])

    def _outputs(self, inputs: Sequence[Any]) -> list[Any]:
        values = self._slots.copy()
        values[: len(inputs)] = inputs
        is_intercepted = interception.current() is not None
        for call in self._calls:
            instruction = call.instruction
            try:
                if is_intercepted:
                    with interception.coming_from(instruction.origin):
                        values[instruction.result] = _result(call, values, casts_floats=False)
                else:
                    values[instruction.result] = _result(call, values, casts_floats=True)
            except Error as error:
                error.add_note(f"The model runs {instruction.name}{described(instruction.origin)}")
                raise
            for number in instruction.frees:
                values[number] = None
        outputs = _filled(list(self._program.outputs), values)
        if is_intercepted:
            return list(outputs)
        pairs = zip(outputs, self._formats, strict=True)
        return [x if format is None else astype(x, format, copy=False) for x, format in pairs]

    def _separated(self, outputs: list[Any], inputs: Sequence[Any]) -> list[Any]:
        """Copy the outputs that share memory here but not in PyTorch, as an op may give its operand back."""
        owners: dict[int, int | None] = {
            id(x._storages[0]): n for n, x in enumerate(inputs) if type(x) is Tensor
        }
        owners.update({id(self._slots[n]._storages[0]): None for n in self._program.constants})
        for number, (x, base) in enumerate(zip(outputs, self._program.output_bases, strict=True)):
            if base is not None and (owners.setdefault(id(x._storages[0]), base) != base or x._spec.repeats):
                outputs[number] = x.copy()
        return outputs

    def _bound(self, instruction: Instruction) -> _Call:
        format = instruction.format and self._setting.format_for(instruction.format)

        def bound(argument: Any) -> Any:
            if isinstance(argument, list):
                return [bound(each) for each in argument]
            if isinstance(argument, Recorded):
                return self._setting.format_for(argument.format)
            if isinstance(argument, ThisDevice):
                return self._setting.device
            if isinstance(argument, Fill):
                return argument.value if format is instruction.format else _clamped(argument.value, format)
            if isinstance(argument, Program):
                return Interpreter(argument, self._setting).run
            return argument

        return _Call(
            instruction.function,
            [bound(each) for each in instruction.arguments],
            [place for place, each in enumerate(instruction.arguments) if [*slots_in(each)]],
            {name: bound(each) for name, each in instruction.keywords.items()},
            [name for name, each in instruction.keywords.items() if [*slots_in(each)]],
            None if instruction.kind == "keeps" else format,
            instruction.kind == "computes" and format is not None and format.is_float,
            instruction,
        )


def _result(call: _Call, values: Sequence[Any], *, casts_floats: bool) -> Any:
    arguments = call.arguments.copy()
    for place in call.reads:
        given = arguments[place]
        arguments[place] = values[given.number] if type(given) is Slot else _filled(given, values)
    keywords = call.keywords
    if call.keyword_reads:
        keywords = keywords | {name: _filled(keywords[name], values) for name in call.keyword_reads}
    format = call.format
    if call.widens and getattr(arguments[0] if arguments else None, "dtype", None) is not format:
        _widen(arguments, format)
    result = call.function(*arguments, **keywords)
    if format is None or result.dtype is format or (not casts_floats and format.kind in "fc"):
        return result
    return astype(result, format)


def _filled(argument: Any, values: Sequence[Any]) -> Any:
    if type(argument) is Slot:
        return values[argument.number]
    return [_filled(each, values) for each in argument] if type(argument) is list else argument


def _widen(arguments: list[Any], format: Any) -> None:
    """Keep an op on narrow weights alone from rounding to their format, by casting the smallest of them."""
    floats = {n: x for n, x in enumerate(arguments) if type(x) is Tensor and x.dtype.kind == "f"}
    if floats:
        common = promote(x.dtype for x in floats.values())
        if (wider := promote((common, format))) is not common:
            place = min(floats, key=lambda n: floats[n].size)
            arguments[place] = astype(floats[place], wider)


def _clamped(value: float, format: Any) -> float:
    return math.copysign(min(abs(value), format.max), value) if math.isfinite(value) else value


def _fitted(x: Tensor, format: Format) -> Tensor:
    """Cast a constant so that its finite values stay finite, as a mask's least value must."""
    if x.dtype is format:
        return x
    return where(isinf(x), astype(x, format), astype(x, format, saturate=True))
