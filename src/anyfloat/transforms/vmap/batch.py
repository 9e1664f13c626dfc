"""One call of a mapped function: its stand-ins, and what happens in the place of work on them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from anyfloat.core import copies, interception, tape, writes
from anyfloat.core.dispatch import run
from anyfloat.core.host_calls import host_call
from anyfloat.core.primitives import KernelPrimitive, Vjp
from anyfloat.core.tensor import Tensor, allocate, owning, positions, view_of, wrap
from anyfloat.core.transfers import moved
from anyfloat.errors import MappingError
from anyfloat.formats import IntegerFormat, promote, uint64
from anyfloat.layout import dense
from anyfloat.ops import streams
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.manipulation.concat_split import stack
from anyfloat.ops.reduction import basic as reductions
from anyfloat.runtime import batches
from anyfloat.runtime.allocator import Storage, clock
from anyfloat.runtime.plans import Plan
from anyfloat.runtime.views import Spec, dense_spec
from anyfloat.transforms.vmap import backings
from anyfloat.transforms.vmap.rules import OneAtATime, batched


class Batch:
    def __init__(self, size: int) -> None:
        self.size = size
        self.started_at = next(clock)
        self.entered_at = self.started_at
        self.is_open = False

    def split(self, x: Tensor) -> Tensor:
        """Give the stand-in for the examples along a tensor's first axis, which has no blocks."""
        storages = tuple(
            [Storage(each.address, each.nbytes, each, writable=each.writable) for each in x._storages]
        )
        backings.back(self, storages, x)
        result = wrap(x._spec.arranged(x._spec.layout[1:]), storages, x._fields, 0)
        if parent := tape.record_of("vmap", x):
            tape.record("vmap", result, (parent,), Vjp(lambda gradient: (self.joined(gradient),)))
        return result

    def joined(self, x: Tensor) -> Tensor:
        """Give a view of all the examples of a tensor, along a new first axis."""
        result = self.whole(x)
        if parent := tape.record_of("vmap", x):
            tape.record("vmap", result, (parent,), Vjp(lambda gradient: (self.split(gradient),)))
            assert result._record
            result._record.batches -= {self}
        return result

    def whole(self, x: Tensor) -> Tensor:
        try:
            return backings.examples(self, x)
        except OneAtATime:  # as when each has a tensor scale, for which one block tensor has no place
            with tape.recording(False), interception.suspended():
                return backings.examples(self, astype(x, promote([x.dtype])))

    def has(self, x: Tensor) -> bool:
        """Whether a tensor differs between the examples."""
        return any(backings.of(self, x))

    def launch(self, plan: Plan, views: Sequence[Tensor], scalars: Sequence[Any]) -> None:
        inputs = views[: len(plan.inputs)]
        outs = views[len(plan.inputs) :]
        if plan.outputs:
            for out in outs:
                self._unshare(plan.name, out)
            safe = [copies.copy(x) if any(self._may_meet(x, out) for out in outs) else x for x in inputs]
            if any(new is not old for new, old in zip(safe, inputs, strict=True)):
                run(plan.primitive, _in_order(plan, safe, scalars), outs)
                return
        try:
            results = self._launch_all(plan, inputs, outs if plan.outputs else (), scalars)
        except OneAtATime:
            self._launch_each(plan, inputs, outs, scalars)
            return
        for out, result in zip(() if plan.outputs else outs, results, strict=False):
            backings.back(self, out._storages, result)

    def _launch_all(
        self, plan: Plan, inputs: Sequence[Tensor], outs: Sequence[Tensor], scalars: Sequence[Any]
    ) -> Sequence[Tensor]:
        targets = [backings.examples(self, x) for x in outs]
        if plan.primitive is None or not plan.primitive.is_elementwise:
            return _run(batched(plan), [*(backings.examples(self, x) for x in inputs), *scalars], targets)
        # These stay the primitives that they are, which `jit` can fuse.
        rank = len(outs[0].shape if outs else plan.results[0].shape)
        tensors = [backings.examples(self, x, rank) if self.has(x) else x for x in inputs]
        return _run(plan.primitive, _in_order(plan, tensors, scalars), targets)

    def _launch_each(
        self, plan: Plan, inputs: Sequence[Tensor], outs: Sequence[Tensor], scalars: Sequence[Any]
    ) -> None:
        for out in () if plan.outputs else outs:
            whole = allocate(dense_spec(out.dtype, (self.size, *out.shape), out.device))
            backings.back(self, out._storages, whole)
        for number in range(self.size):
            operands = [backings.example(self, x, number) for x in inputs]
            _run(batched(plan), [*operands, *scalars], [backings.example(self, x, number) for x in outs])

    def _may_meet(self, x: Tensor, out: Tensor) -> bool:
        """Whether one example may write what another reads, as when two arguments are views of one tensor."""
        is_argument = not out._storages[0].is_pooled
        is_other = x._storages[0] is not out._storages[0]
        return is_argument and is_other and writes.overlaps(self.whole(x), self.whole(out))

    def _unshare(self, op: str, out: Tensor) -> None:
        """Before a write, give each example a copy of its own of the memory that they have shared so far."""
        for storage, plane, backing in zip(
            out._storages, out.dtype.planes, backings.of(self, out), strict=True
        ):
            if backing:
                continue
            if storage.made_at < self.started_at or storage.exposure is not None:
                raise MappingError(
                    f"vmap: {op} writes values that differ between the examples into a tensor that they all "
                    "share; make that tensor inside the function, map over it, or return the values"
                )
            width = plane.format.storage_bits
            bits, is_blank = batches.allocations.get(storage) or (8 * storage.nbytes // width * width, False)
            word = IntegerFormat(next(each for each in (32, 8, 4, 2, 1) if bits % each == 0), signed=False)
            shared = view_of(word, dense((bits // word.bits,)), out.device, (storage,), (storage.address, 0))
            own = allocate(dense_spec(word, (self.size, *shared.shape), out.device))
            if not is_blank:
                run(copies.COPY, (shared,), (own,))
            backings.back(self, (storage,), own)

    def any(self, flag: Tensor) -> Tensor:
        with interception.suspended():
            return reductions.any(self.whole(flag))

    def move(self, into: Tensor, plane: Tensor) -> None:
        run(copies.COPY, (self.split(moved(self.whole(plane), into.device)),), (into,))

    def call_on_host(
        self, op: str, work: Callable[..., Sequence[Tensor]], reads: Sequence[Tensor], *, takes_batches: bool
    ) -> Sequence[Tensor]:
        size = self.size

        def for_each(*wholes: Tensor) -> Sequence[Tensor]:
            found = [work(*(x[number, ...] for x in wholes)) for number in range(size)]
            if len({tuple(x.shape for x in each) for each in found}) != 1:
                raise MappingError(f"vmap: {op} needs at least one example, and results of one shape in all")
            with interception.suspended():
                return [stack(parts) for parts in zip(*found, strict=True)]

        wholes = map(self.whole, reads)
        results = host_call(op, work if takes_batches else for_each, *wholes, takes_batches=takes_batches)
        return [owning(self.split(each)) for each in results]

    def keys(self, key: Tensor) -> Tensor:
        with interception.suspended():
            return streams.derived(key, self.split(astype(positions((self.size,), key.device), uint64)))


def _in_order(plan: Plan, tensors: Sequence[Tensor], scalars: Sequence[Any]) -> list[Any]:
    """Give a primitive's operands."""
    sources = iter(tensors), iter(scalars)
    return [next(sources[type(kind) is not Spec]) for kind in plan.kinds]


def _run(primitive: KernelPrimitive, operands: Sequence[Any], outs: Sequence[Tensor]) -> Sequence[Tensor]:
    if any(out._spec.repeats for out in outs):
        raise MappingError(
            f"vmap: {primitive.name} writes to an argument whose examples share their memory; write to a copy"
        )
    results = run(primitive, operands, outs)
    for out in outs:
        writes.mark_written(out, tracked=False)
    return results
