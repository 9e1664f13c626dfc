"""One call of a mapped function: its stand-ins, and what happens in the place of work on them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import is_
from typing import Any

from anyfloat.core import copies, interception, tape, writes
from anyfloat.core.dispatch import plan_for, run
from anyfloat.core.host_calls import host_call
from anyfloat.core.primitives import Vjp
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
from anyfloat.runtime.caches import BoundedCache
from anyfloat.runtime.plans import Plan, launch
from anyfloat.runtime.views import Spec, dense_spec
from anyfloat.transforms.vmap import backings
from anyfloat.transforms.vmap.rules import OneAtATime, batched

#: A plan for all the examples, or None if they must go one at a time.
_Planned = tuple[Plan | None, list[Spec]]
_plans: BoundedCache[tuple[Any, ...], _Planned] = BoundedCache(4096)


class Batch:
    """The examples of one call. `launch` hands it all work on its stand-ins."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.started_at = next(clock)
        self.entered_at = self.started_at
        self.is_open = False
        batches.register(self)

    def split(self, x: Tensor) -> Tensor:
        """Give the stand-in for the examples along a tensor's first axis, which has no blocks."""
        storages = tuple(
            [Storage(_nowhere(), each.nbytes, None, writable=each.writable) for each in x._storages]
        )
        backings.back(self, storages, x)
        fields = list(x._fields)
        for number, (own, real) in enumerate(zip(storages, x._storages, strict=True)):
            fields[2 * number] += own.address - real.address
        result = wrap(x._spec.arranged(x._spec.layout[1:]), storages, tuple(fields), 0)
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
        count = len(plan.inputs)
        if plan.outputs and self._has_run_on_copies(plan, views[:count], views[count:], scalars):
            return
        given = views if plan.outputs else views[:count]
        strides = backings.strides(self, given)
        key = (plan, self.size, *strides)
        whole, specs = _plans.get(key) or _plans.add(key, self._planned(plan, given, scalars))
        if whole is None:
            self._launch_each(plan, views[:count], views[count:], scalars)
            return
        results = [*map(allocate, whole.results)]
        reals = [backings.viewed(self, x, spec) for x, spec in zip(given, specs)]  # noqa: B905 (strict is slow)
        launch(whole, reals + results, scalars)
        for out in reals[count:]:
            writes.mark_written(out, tracked=False)
        for number, result in enumerate(results, count):
            backings.back(self, views[number]._storages, result)

    def _planned(self, plan: Plan, given: Sequence[Tensor], scalars: Sequence[Any]) -> _Planned:
        """Give the plan for all examples, with the specs that it sees its operands in."""
        count = len(plan.inputs)
        # An elementwise op stays the primitive that it is, which `jit` can fuse.
        is_elementwise = plan.primitive is not None and plan.primitive.is_elementwise
        rank = len((given[-1] if plan.outputs else plan.results[0]).shape) if is_elementwise else 0
        try:
            specs = [
                x._spec if is_elementwise and not self.has(x) else backings.examples(self, x, rank)._spec
                for x in given
            ]
            _check_writable(plan.name, specs[count:])
            if is_elementwise:
                kinds = _in_order(plan, specs[:count], [*map(type, scalars)])
                return plan_for(plan.primitive, kinds, specs[count:]), specs
            return plan_for(batched(plan), [*specs[:count], *map(type, scalars)], specs[count:]), specs
        except OneAtATime:
            return None, []

    def _has_run_on_copies(
        self, plan: Plan, inputs: Sequence[Tensor], outs: Sequence[Tensor], scalars: Sequence[Any]
    ) -> bool:
        """Prepare a write. If it would change what other examples read, do it here from copies."""
        for out in outs:
            self._unshare(plan.name, out)
        safe = [copies.copy(x) if any(self._may_meet(x, out) for out in outs) else x for x in inputs]
        if all(map(is_, safe, inputs)):
            return False
        run(plan.primitive, _in_order(plan, safe, scalars), outs)
        return True

    def _launch_each(
        self, plan: Plan, inputs: Sequence[Tensor], outs: Sequence[Tensor], scalars: Sequence[Any]
    ) -> None:
        for out in () if plan.outputs else outs:
            whole = allocate(dense_spec(out.dtype, (self.size, *out.shape), out.device))
            backings.back(self, out._storages, whole)
        for number in range(self.size):
            operands = [backings.example(self, x, number) for x in inputs]
            targets = [backings.example(self, x, number) for x in outs]
            for out in run(batched(plan), [*operands, *scalars], targets):
                writes.mark_written(out, tracked=False)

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
            allocation = getattr(storage, "allocation", None)
            bits = allocation.bits if allocation else 8 * storage.nbytes // width * width
            word = IntegerFormat(next(each for each in (32, 8, 4, 2, 1) if bits % each == 0), signed=False)
            shared = view_of(word, dense((bits // word.bits,)), out.device, (storage,), (storage.address, 0))
            own = allocate(dense_spec(word, (self.size, *shared.shape), out.device))
            if not (allocation and allocation.is_blank):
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


def _nowhere() -> int:
    """Give an address that nothing else has, so that a stand-in is taken for no other view."""
    return -(next(clock) + 1 << 60)


def _in_order(plan: Plan, tensors: Sequence[Any], scalars: Sequence[Any]) -> list[Any]:
    """Merge a launch's tensors and numbers into the order of its primitive's operands."""
    remaining_tensors = iter(tensors)
    remaining_scalars = iter(scalars)
    return [next(remaining_tensors if type(kind) is Spec else remaining_scalars) for kind in plan.kinds]


def _check_writable(op: str, outs: Sequence[Spec]) -> None:
    if any(each.repeats for each in outs):
        raise MappingError(
            f"vmap: {op} writes to an argument whose examples share their memory; write to a copy"
        )
