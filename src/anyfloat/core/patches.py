"""A gradient that is zero but for one slice. Many such are added up without being made whole one by one."""

from typing import Any

from anyfloat.core.tensor import Tensor


class Patch(Tensor):
    """The slice's gradient and its index. It has no memory of its own, so only the backward pass sees it."""

    __slots__ = ("index", "part")
    index: Any
    part: Tensor


def patch(part: Tensor, index: Any) -> Tensor:
    result = object.__new__(Patch)
    result.index = index
    result.part = part
    return result
