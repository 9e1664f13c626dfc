"""NumPy's shorthands for joining vectors and matrices."""

from collections.abc import Sequence

from anyfloat.core.interception import movement
from anyfloat.core.tensor import Tensor
from anyfloat.ops.manipulation.concat_split import as_tensors, join
from anyfloat.ops.manipulation.views import expand_dims


def _parts(op: str, arrays: Sequence[Tensor], rank: int) -> list[Tensor]:
    """The tensors to join, each with leading axes added until it has at least `rank`."""
    return [expand_dims(x, tuple(range(rank - x.ndim))) for x in as_tensors(op, arrays)]


@movement
def vstack(arrays: Sequence[Tensor], /) -> Tensor:
    """`concat` along the first axis, where a vector counts as a row.

    >>> import anyfloat as af
    >>> af.vstack([af.arange(2), af.asarray([[2, 3]])]).tolist()
    [[0, 1], [2, 3]]
    """
    return join("vstack", _parts("vstack", arrays, 2), 0)


@movement
def hstack(arrays: Sequence[Tensor], /) -> Tensor:
    """`concat` along the second axis, or along the only one.

    >>> import anyfloat as af
    >>> af.hstack([af.arange(2), af.asarray(5)]).tolist()
    [0, 1, 5]
    """
    parts = _parts("hstack", arrays, 1)
    return join("hstack", parts, min(parts[0].ndim - 1, 1))


@movement
def column_stack(arrays: Sequence[Tensor], /) -> Tensor:
    """`concat` along the second axis, where a vector counts as a column.

    >>> import anyfloat as af
    >>> af.column_stack([af.arange(2), af.asarray([5, 6])]).tolist()
    [[0, 5], [1, 6]]
    """
    parts = _parts("column_stack", arrays, 1)
    return join("column_stack", [x[:, None] if x.ndim == 1 else x for x in parts], 1)
