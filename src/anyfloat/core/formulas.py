"""Elementwise functions of anyfloat's own, each traced into one kernel."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

from anyfloat.core import writes
from anyfloat.core.apply import apply
from anyfloat.core.dispatch import run
from anyfloat.core.elementwise import Fused, fused
from anyfloat.core.expressions import leaf
from anyfloat.core.symbols import Symbol, Trace
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format

#: An argument of a formula: a tensor of a format, a Python number of a type, or None.
Argument = Format | type | None


@dataclass(frozen=True)
class Formula:
    """A traced function. It uses some of its arguments, and then the numbers and tensors that it met."""

    primitive: Fused
    used: list[int]
    constants: list[Any]
    #: What the function called its results, if it gave a mapping.
    names: list[str]

    def operands(self, arguments: Sequence[Any]) -> list[Any]:
        return [*map(arguments.__getitem__, self.used), *self.constants]

    def __call__(self, /, *arguments: Any) -> Tensor:
        return apply(self.primitive, self.operands(arguments))


def traced(
    function: Callable[..., Any], kinds: Sequence[Argument], settings: Sequence[Any] = (), name: str = "fuse"
) -> Formula:
    """Trace `function(*arguments, *settings)`, which gives a tensor, or a tuple or a mapping of them."""
    count = len(kinds)
    trace = Trace([None] * count)
    symbols = [kind and trace.symbol(leaf(number, kind)) for number, kind in enumerate(kinds)]
    returned = function(*symbols, *settings)
    names = list(returned) if isinstance(returned, Mapping) else []
    results = returned.values() if names else returned if isinstance(returned, tuple) else (returned,)
    primitive = fused(tuple(map(trace.expression, results)), name)
    numbers = [each.number for each in primitive.leaves]
    constants = [trace.operands[number] for number in numbers if number >= count]
    return Formula(primitive, [number for number in numbers if number < count], constants, names)


#: `traced` with a cache, for a function that depends on nothing but its arguments.
traced_once = lru_cache(maxsize=2048)(traced)


def evaluate(function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """Run an elementwise function of some tensors as one kernel. It is traced at each call."""
    if Symbol in map(type, tensors):
        return function(*tensors)
    return traced(function, [each._spec.format for each in tensors])(*tensors)


Update = Callable[[Any, Any], Mapping[str, Tensor]]


def _by_name(*arguments: Any) -> Mapping[str, Tensor]:
    *symbols, definition, options, names = arguments
    results: Mapping[str, Tensor] = definition(
        SimpleNamespace(**dict(zip(names, symbols, strict=True))), options
    )
    return results


def update(definition: Update, options: Hashable, tensors: Mapping[str, Tensor]) -> None:
    """Run `definition(x, options)` as one kernel, where `x` has the tensors as attributes.

    It gives new values for some of them by name. Those must be writable, of one shape, and overlap no other.
    The definition may depend on nothing but its arguments. No gradient flows.
    """
    arguments = list(tensors.values())
    formats = tuple([each._spec.format for each in arguments])
    formula = traced_once(_by_name, formats, (definition, options, tuple(tensors)), "update")
    outs = [tensors[name] for name in formula.names]
    run(formula.primitive, formula.operands(arguments), outs)
    for out in outs:
        writes.mark_written(out, tracked=False)
