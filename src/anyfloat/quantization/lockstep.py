"""Running all calls of a workload side by side, from one weight to the next.

Each call is a coroutine that waits when it meets a weight. So any model is calibrated layer by layer, in one
forward pass, and only the activations of the layer at hand are held.
"""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from greenlet import getcurrent, greenlet

import anyfloat as af
from anyfloat.core import interception, tape
from anyfloat.core.interception import Operation
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format
from anyfloat.ops.precision.arguments import Arguments, Keywords
from anyfloat.quantization.matrices import to_nearest
from anyfloat.quantization.workload import Use, WeightWatcher, Workload


class Arrival(NamedTuple):
    """A call at a weight: the input with its summed axis, and what the product is added to."""

    name: str
    input: Tensor
    axis: int
    addend: Tensor | None


class Rounded:
    """The weights that have been rounded so far, and the formats of the inputs that meet them."""

    def __init__(self, compute: Mapping[str, Format], wide: Format) -> None:
        self.weights: dict[str, Tensor] = {}
        self.compute = compute
        self._wide = wide
        self._last: tuple[str, Tensor] | None = None

    def widened(self, name: str) -> Tensor:
        """All calls use one weight before the next, so it is decoded once."""
        if self._last is None or self._last[0] != name:
            self._last = (name, self.weights[name].astype(self._wide))
        return self._last[1]


class Run(WeightWatcher):
    """One call, which waits at its first product with each of the `stops`.

    It is the reference unless it has `rounded` weights.
    """

    def __init__(
        self, workload: Workload, call: Callable[[], Any], stops: Collection[str], rounded: Rounded | None
    ) -> None:
        super().__init__(workload)
        self.arrival: Arrival | None = None
        self._call = call
        self._stops = stops
        self._rounded = rounded
        self._coroutine = greenlet(self._main)
        self._coroutine.gr_context = contextvars.copy_context()

    def _main(self) -> None:
        with tape.recording(False), interception.intercepting(self):
            self._call()

    def resume(self) -> None:
        self.arrival = None
        self.arrival = self._coroutine.switch()

    def close(self) -> None:
        self.arrival = None
        if self._coroutine:
            self._coroutine.throw()

    def used(self, use: Use, op: Operation, arguments: Arguments, keywords: Keywords) -> Any:
        operands = list(arguments)
        rounded = self._rounded
        if use.input is not None:
            if rounded and (format := rounded.compute.get(use.name)):
                narrow = to_nearest(operands[use.input], format, use.axis)
                operands[use.input] = narrow.astype(self.workload.wide)
            if use.name in self._stops:
                is_added = keywords.get("beta") == 1 == keywords.get("alpha", 1)
                driver = getcurrent().parent
                assert driver is not None
                addend = keywords.get("addend") if is_added else None
                driver.switch(Arrival(use.name, operands[use.input], use.axis, addend))
        if rounded and use.name in rounded.weights:
            operands[use.position] = af.permute_dims(rounded.widened(use.name), use.order)
        return self.plainly(op, tuple(operands), keywords)


#: For each stream, what each call has brought to a weight, or None if it has not come there.
Arrivals = list[list[Arrival | None]]


@contextmanager
def lockstep(
    workload: Workload, names: Sequence[str], streams: Sequence[Rounded | None]
) -> Iterator[Iterator[tuple[str, Arrivals]]]:
    """Give each of some weights, as soon as all calls that use it wait there. The rest of them is never run.

    Calls may go different ways, as among experts. The weight that is first in `names` then comes first.
    """
    stops = {name: rank for rank, name in enumerate(names)}
    runs = [[Run(workload, call, stops, stream) for call in workload.calls] for stream in streams]
    every = [run for stream in runs for run in stream]

    def steps() -> Iterator[tuple[str, Arrivals]]:
        ready = every
        while stops:
            for run in ready:
                run.resume()
            waiting = {run: run.arrival.name for run in every if run.arrival}
            if not waiting:
                return
            name = min(waiting.values(), key=stops.__getitem__)
            del stops[name]
            ready = [run for run in waiting if waiting[run] == name]
            arrivals = [[run.arrival if waiting.get(run) == name else None for run in each] for each in runs]
            yield name, arrivals
            arrivals.clear()

    try:
        yield steps()
    finally:
        for run in every:
            run.close()
