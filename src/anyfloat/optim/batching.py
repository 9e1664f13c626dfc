"""Cutting a data set into batches."""

from collections.abc import Iterator
from typing import Any

from anyfloat import random
from anyfloat.core.apply import as_tensor
from anyfloat.errors import ShapeError
from anyfloat.ops.indexing.take import take
from anyfloat.optim import checks


def batches(
    *tensors: Any,
    batch_size: int,
    shuffle: bool = False,
    drop_last: bool = False,
    rng: int | random.Generator | None = None,
) -> Iterator[Any]:
    """One pass over the rows of some tensors: a tuple for each batch, or a tensor if only one is given.

    `shuffle` draws one order for all from `rng`, a seed or a generator, or by default from the shared stream.

    >>> import anyfloat as af
    >>> [(x.tolist(), y.tolist()) for x, y in af.optim.batches(af.arange(3), af.ones(3), batch_size=2)]
    [([0, 1], [1.0, 1.0]), ([2], [1.0])]
    """
    data = [as_tensor("batches", each) for each in tensors]
    size = checks.count("batches", "batch_size", batch_size)
    if len({each.shape[:1] for each in data}) != 1 or not data[0].ndim:
        raise ShapeError(
            f"batches: expected tensors of one length, got shapes {[each.shape for each in data]}"
        )
    length = len(data[0])
    orders = {}
    if shuffle:
        order = (random if rng is None else random.default_rng(rng)).permutation(length)
        orders = {each.device: order.to_device(each.device) for each in data}

    def batch(start: int) -> Any:
        rows = slice(start, start + size)
        parts = tuple(
            take(each, orders[each.device][rows], axis=0) if shuffle else each[rows] for each in data
        )
        return parts if len(parts) > 1 else parts[0]

    return map(batch, range(0, length - length % size if drop_last else length, size))
