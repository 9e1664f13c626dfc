"""`vmap`, and the axes of its arguments and results."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from anyfloat.core import interception
from anyfloat.core.apply import as_tensor
from anyfloat.core.copies import copy
from anyfloat.core.tensor import Tensor, owning
from anyfloat.errors import ArgumentError, AxisError, MappingError, OperandError, ShapeError
from anyfloat.formats import promote
from anyfloat.ops.creation import asarray
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.manipulation.views import moveaxis
from anyfloat.runtime import batches
from anyfloat.transforms.pytree import NODES, describe, leaves, with_leaves
from anyfloat.transforms.vmap.batch import Batch


def vmap(fn: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """Give a function that maps `fn` over an axis of its arguments, with one launch for all the examples.

    `in_axes` is the axis of every argument, or a tuple with an entry for each. None passes an argument to all
    examples as it is. An entry may be a list, tuple or dict, as its argument is. Keywords are mapped over
    their first axis. `out_axes` says likewise where the results have the examples.

    >>> import anyfloat as af
    >>> rows = af.asarray([[1.0, 2.0], [3.0, 4.0]])
    >>> af.vmap(af.dot, in_axes=(0, None))(rows, af.ones(2)).tolist()
    [3.0, 7.0]
    """
    if not callable(fn):
        raise OperandError(f"vmap: expected a function, got {type(fn).__name__}")
    for name, axes in (("in_axes", in_axes), ("out_axes", out_axes)):
        if not all(each is None or isinstance(each, int | np.integer) for each in leaves(axes)):
            raise ArgumentError(f"vmap: {name} must be made of integers and None, got {axes!r}")

    @functools.wraps(fn, updated=())
    def call(*given: Any, **keywords: Any) -> Any:
        tree = (given, keywords)
        axes = [*_spread("in_axes", in_axes, given), *_spread("in_axes", 0, keywords)]
        with interception.suspended():
            inputs = [*map(_examples_first, leaves(tree), axes)]
        batch = Batch(_size([x for x, axis in zip(inputs, axes, strict=True) if axis is not None]))
        inputs = [x if axis is None else batch.split(x) for x, axis in zip(inputs, axes, strict=True)]
        arguments, named = with_leaves(tree, inputs)
        with batches.opened([batch]), batches.entering((*batches.entered(), batch)):
            results = fn(*arguments, **named)
            with interception.suspended():
                pairs = zip(leaves(results), _spread("out_axes", out_axes, results), strict=True)
                return with_leaves(results, [_result(batch, x, axis) for x, axis in pairs])

    return call


def _spread(name: str, axes: Any, tree: Any) -> list[int | None]:
    """Give the axis of each leaf of a tree, from the top of a like one. None, as a leaf, has no axis."""
    if not isinstance(axes, NODES):
        return [None if each is None else axes for each in leaves(tree)]
    if isinstance(axes, dict) and isinstance(tree, dict) and axes.keys() == tree.keys():
        return [axis for key in tree for axis in _spread(name, axes[key], tree[key])]
    if isinstance(axes, list | tuple) and isinstance(tree, list | tuple) and len(axes) == len(tree):
        return [axis for own, child in zip(axes, tree, strict=True) for axis in _spread(name, own, child)]
    raise ArgumentError(
        f"vmap: {name} has {axes!r} for {describe(tree)}; give one axis, or one for each part"
    )


def _examples_first(given: Any, axis: int | None) -> Any:
    if axis is None:
        return given
    if not isinstance(given, Tensor | np.ndarray):
        raise OperandError(
            f"vmap: only tensors and arrays have an axis to map over, got {type(given).__name__}; "
            "use asarray, or None in in_axes"
        )
    x = as_tensor("vmap", given)
    if not -x.ndim <= axis < x.ndim:
        raise AxisError(f"vmap: in_axes has axis {axis} for an argument of shape {x.shape}")
    own = x._spec.layout[axis]
    if own.block or own.superblocks[1]:  # the examples do not lie evenly among the scales
        x = astype(x, promote([x.dtype]))
    return moveaxis(x, axis, 0) if axis else x


def _size(mapped: list[Tensor]) -> int:
    sizes = [x.shape[0] for x in mapped]
    if not sizes:
        raise ArgumentError("vmap: no argument is mapped; give in_axes an axis for at least one tensor")
    if len(set(sizes)) > 1:
        raise ShapeError(f"vmap: the mapped axes must have one size, got {', '.join(map(str, sizes))}")
    return sizes[0]


def _result(batch: Batch, given: Any, axis: int | None) -> Any:
    if axis is None:
        if isinstance(given, Tensor) and batch.has(given):
            raise MappingError("vmap: out_axes has None for a result that differs between the examples")
        return given
    if not isinstance(given, Tensor | np.ndarray | np.generic | int | float | complex):
        raise OperandError(
            f"vmap: the function must return tensors, or lists, tuples and dicts of them; "
            f"got {type(given).__name__}"
        )
    x = asarray(given)
    if not -x.ndim - 1 <= axis <= x.ndim:
        raise AxisError(f"vmap: out_axes has axis {axis} for a result of shape {x.shape}")
    whole = batch.joined(x)
    whole = moveaxis(whole, 0, axis) if axis else whole
    if not batch.has(x):
        return copy(whole)
    return owning(whole) if x._rewrites is None else whole
