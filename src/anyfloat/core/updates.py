"""Elementwise updates that run at every step of training, and so are traced only once."""

from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

from anyfloat.core import writes
from anyfloat.core.apply import run
from anyfloat.core.elementwise import Fused, fused
from anyfloat.core.expressions import leaf
from anyfloat.core.symbols import Trace
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format

Definition = Callable[[Any, Any], Mapping[str, Tensor]]


@lru_cache(maxsize=1024)
def _traced(
    definition: Definition, options: Hashable, names: tuple[str, ...], formats: tuple[Format, ...]
) -> tuple[Fused, list[str], list[Any], list[str]]:
    trace = Trace([None] * len(names))
    symbols = {name: trace.symbol(leaf(n, formats[n])) for n, name in enumerate(names)}
    results = definition(SimpleNamespace(**symbols), options)
    operation = fused(tuple(map(trace.expression, results.values())))
    read = [names[each.number] for each in operation.leaves if each.number < len(names)]
    return operation, read, operation.operands(trace)[len(read) :], list(results)


def update(definition: Definition, options: Hashable, tensors: Mapping[str, Tensor]) -> None:
    """Run `definition(x, options)` as one kernel, where `x` has the tensors as attributes.

    It gives new values for some of them by name. Those must be writable, of one shape, and overlap no other.
    The definition may depend on nothing but its arguments. No gradient flows.
    """
    formats = tuple([each._spec.format for each in tensors.values()])
    operation, read, constants, written = _traced(definition, options, tuple(tensors), formats)
    outs = [tensors[name] for name in written]
    run(operation, [tensors[name] for name in read] + constants, outs)
    for out in outs:
        writes.mark_written(out, tracked=False)
