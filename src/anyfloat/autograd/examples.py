"""The backward pass through a call of `vmap`, where a record stands for every example.

Its gradient is a stand-in too. What the examples share gets the sum of their gradients.
"""

from collections.abc import Sequence
from operator import attrgetter

from anyfloat.core import tape
from anyfloat.core.patches import Patch, patch
from anyfloat.core.tape import Record
from anyfloat.core.tensor import Tensor
from anyfloat.errors import MappingError
from anyfloat.formats import arithmetic_format
from anyfloat.ops.reduction import basic as reductions
from anyfloat.runtime import batches
from anyfloat.runtime.batches import Batch


def closed_batches(ordered: Sequence[Record]) -> list[Batch]:
    """Give the calls of `vmap` that have returned, from the outermost in."""
    if not all(each.is_open for each in ordered[-1].batches):
        raise MappingError(batches.ESCAPED)
    closed = {batch for record in ordered for batch in record.batches if not batch.is_open}
    return sorted(closed, key=attrgetter("started_at"))


def pass_back(record: Record, gradient: Tensor, closed: Sequence[Batch]) -> list[Tensor | None]:
    own = [batch for batch in closed if batch in record.batches]
    summed = [frozenset(own) - parent.batches if parent else frozenset() for parent in record.parents]
    with batches.entering((*batches.entered(), *own)):
        parts = record.pass_back(gradient, **({"summed": summed} if type(record) is tape.Summing else {}))
    return [None if part is None else _summed(part, over) for part, over in zip(parts, summed, strict=True)]


def _summed(part: Tensor, over: frozenset[Batch]) -> Tensor:
    if over and type(part) is Patch:
        return patch(_summed(part.part, over), part.index)
    if not over or over.isdisjoint(batches.all_of(part)):
        return part
    batch = batches.of(part)
    assert batch
    whole = _summed(batch.joined(part), over)
    if batch not in over:
        return batch.split(whole)  # type: ignore[no-any-return]
    return reductions.sum(whole, 0, arithmetic_format(whole.dtype))
