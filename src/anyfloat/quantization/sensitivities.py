"""How much each token and each output of a layer matters to the model's error.

To second order, an error e in a layer's output costs `(g @ e) ** 2`, where g is the gradient of the
workload's probe. That is taken as a token's importance times each output's share. One backward pass for each
call finds both for all layers, and they take a number for each token and each output.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import anyfloat as af
from anyfloat.autograd.engine import backward
from anyfloat.core import interception, tape
from anyfloat.core.interception import Operation
from anyfloat.core.tensor import Tensor
from anyfloat.errors import GradientError
from anyfloat.ops.precision.arguments import Arguments, Keywords
from anyfloat.quantization.moments import Hessian, hedged
from anyfloat.quantization.workload import Progress, Use, WeightWatcher, Workload, as_tokens


class _Census(WeightWatcher):
    """Counts how often one call reads each weight, and finds the embeddings."""

    def __init__(self, workload: Workload) -> None:
        super().__init__(workload)
        self.reads = Counter[str]()
        self.embeddings = set[str]()

    def read(self, name: str) -> None:
        self.reads[name] += 1

    def used(self, use: Use, op: Operation, arguments: Arguments, keywords: Keywords) -> Any:
        if use.is_embedding:
            self.embeddings.add(use.name)
        return self.plainly(op, arguments, keywords)


class Sensitivities:
    """What the backward passes of a workload's calls have found.

    - `importances`: for each call, those of the tokens that meet each weight
    - `shares`: for each weight, what each of its rows adds to the error, up to a factor
    - `shared`: the Hessians of embeddings and of weights that a call uses several times, over all their uses
    """

    def __init__(self, workload: Workload, progress: Progress) -> None:
        census = _Census(workload)
        with tape.recording(False), interception.intercepting(census):
            workload.calls[0]()
        repeated = [name for name, count in census.reads.items() if count > 1 or name in census.embeddings]
        self.shared = {name: Hessian() for name in repeated}
        self.shares: dict[str, Tensor] = {}
        self.importances: list[dict[str, Tensor]] = []
        for done, call in enumerate(workload.calls):
            progress(done, len(workload.calls), "gradients")
            self.importances.append(_Pass(workload, self).importances(call))

    def add_shares(self, name: str, shares: Tensor) -> None:
        self.shares[name] = self.shares[name] + shares if name in self.shares else shares


class _Pass(WeightWatcher):
    """The forward and backward pass of one call."""

    def __init__(self, workload: Workload, found: Sensitivities) -> None:
        super().__init__(workload)
        self._found = found
        self._tracks = True
        #: These have an entry for each use of a weight in a product.
        self._importances = defaultdict[str, list[Tensor | None]](list)
        self._shared_inputs = defaultdict[str, list[Tensor]](list)

    def importances(self, call: Callable[[], Any]) -> dict[str, Tensor]:
        try:
            self._run(call)
        except GradientError:  # as for a write to a view. All tokens then count alike.
            self._tracks = False
            self._importances.clear()
            self._shared_inputs.clear()
            self._run(call)
        for name, inputs in self._shared_inputs.items():
            for x, importance in zip(inputs, self._importances[name], strict=True):
                self._found.shared[name].add(x, hedged(importance))
        return {name: each[0] for name, each in self._importances.items() if each[0] is not None}

    def _run(self, call: Callable[[], Any]) -> None:
        with tape.recording(self._tracks):
            with interception.intercepting(self):
                result = call()
            if self._tracks and (probe := self.workload.probe(result)) is not None and probe.requires_grad:
                del result
                backward(probe)

    def used(self, use: Use, op: Operation, arguments: Arguments, keywords: Keywords) -> Any:
        result = self.plainly(op, arguments, keywords)
        if use.is_embedding and use.name in self._found.shared:
            return self._tapped(result, partial(self._of_embedding, use.name, af.asarray(arguments[0])))
        if use.input is None:
            return result
        x = arguments[use.input]
        own = self._importances[use.name]
        own.append(None)
        if use.name in self._found.shared:
            self._shared_inputs[use.name].append(as_tokens(x, use.axis, self.workload.wide).copy())
        with suppress(IndexError):
            if _without(result.shape, use.axis) == _without(x.shape, use.axis) and "out" not in keywords:
                return self._tapped(result, partial(self._of_product, use, len(own) - 1))
        return result

    def _tapped(self, result: Tensor, take: Callable[[Tensor], None]) -> Tensor:
        """A copy of a result, whose gradient is handed to `take`."""
        if not self._tracks or result.dtype.kind != "f" or result.dtype.is_block:
            return result
        tap = af.broadcast_to(af.zeros((), result.dtype, device=result.device), result.shape).detach()
        tap._record = tape.Tap(tap._spec, take)
        return result + tap

    def _of_product(self, use: Use, number: int, gradient: Tensor) -> None:
        rows = _finite(as_tokens(gradient, use.axis, self.workload.wide))
        self._importances[use.name][number] = af.einsum("to,to->t", rows, rows)
        if self.workload.weights[use.name].ndim == 2:
            self._found.add_shares(use.name, af.einsum("to,to->o", rows, rows))

    def _of_embedding(self, name: str, indices: Tensor, gradient: Tensor) -> None:
        """An embedding's errors go straight into the model, so its Hessian is that of their gradients."""
        rows = _finite(as_tokens(gradient, -1, self.workload.wide))
        self._found.shared[name].add(rows)
        count = self.workload.weights[name].size // rows.shape[1]
        tokens = indices.to_device(rows.device).reshape(-1)
        self._found.add_shares(name, af.bincount(tokens, af.einsum("to,to->t", rows, rows), count))


@af.fuse
def _finite(gradient: Tensor) -> Tensor:
    """A finite model may have other gradients, as a root has at 0. They say nothing of importance."""
    return af.where(af.isfinite(gradient), gradient, 0.0)


def _without(shape: tuple[int, ...], axis: int) -> tuple[int, ...]:
    sizes = list(shape)
    del sizes[axis]
    return tuple(sizes)
