"""Putting results on the tape with a derivative of their own, and several results with one."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from anyfloat.core import tape
from anyfloat.core.tensor import Tensor
from anyfloat.formats import float32
from anyfloat.runtime.views import dense_spec


class Pieces(Tensor):
    """The gradients of several results, each under a number.

    To the tape it is an empty gradient, and adding two only gathers their pieces. So a derivative that needs
    them all is called once.
    """

    __slots__ = ("pieces",)
    pieces: dict[int, Tensor]

    def __add__(self, other: Any) -> Tensor:
        self.pieces.update(other.pieces)
        return self


def piece(number: int, gradient: Tensor) -> tuple[Tensor]:
    result = object.__new__(Pieces)
    result._spec = dense_spec(float32, (0,), gradient.device)
    result._record = None
    result._rewrites = None
    result.pieces = {number: gradient}
    return (result,)


def record(
    name: str,
    result: Tensor,
    operands: Sequence[Any],
    function: Callable[..., Sequence[Tensor | None]],
    saved: Sequence[Any] = (),
) -> Tensor:
    """Give a new tensor its derivative: `function(gradient, *saved)` has a gradient or None for each operand.

    A saved tensor keeps its own record, so a derivative that is written with ops has derivatives too.
    `backward` raises if one has been changed meanwhile.
    """
    parents = [tape.record_of(name, each) for each in operands]
    if any(parents) and result.dtype.kind in "fc":
        result._record = tape.Record(name, result._spec, parents, function, saved)
    return result


def record_several(
    name: str,
    results: Sequence[Tensor],
    operands: Sequence[Any],
    function: Callable[..., Sequence[Tensor | None]],
    saved: Sequence[Any] = (),
) -> None:
    """As `record`. `function` gets a list of the results' gradients, with None for those that have none."""
    parents = [tape.record_of(name, each) for each in operands]
    count = len(results)
    if not any(parents) or not results:
        return

    def together(gathered: Pieces, *saved: Any) -> Sequence[Tensor | None]:
        return function([gathered.pieces.get(number) for number in range(count)], *saved)

    whole = tape.Record(name, dense_spec(float32, (0,), results[0].device), parents, together, saved)
    for number, result in enumerate(results):
        if result.dtype.kind in "fc":
            result._record = tape.Record(name, result._spec, (whole,), partial(piece, number))
