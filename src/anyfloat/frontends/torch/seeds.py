"""Random ops whose bits follow from a key, so that PyTorch's generator can seed and repeat them."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from itertools import count
from typing import Any

from anyfloat.core.tensor import Tensor
from anyfloat.formats import uint8, uint64
from anyfloat.ops import streams
from anyfloat.runtime.devices import Device


def drawing_from(key: Tensor | None) -> AbstractContextManager[object]:
    """Give a block whose draws take a uint64 key and those that follow it, unless the key is None."""
    if key is None:
        return nullcontext()
    return streams.repeating((key + number for number in count()), again=True)  # type: ignore[arg-type]


def run_and_save(device: Device, op: Callable[..., Any], *arguments: Any, **keywords: Any) -> tuple[Any, Any]:
    """Give a state from which a checkpoint can repeat a random op, and the op's result."""
    key, _ = streams.shared().draw((), device)
    state = (~key).reshape(1).view(uint8)
    return state, run_again(state, op, *arguments, **keywords)


def run_again(state: Tensor, op: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    with drawing_from(state.view(uint64).reshape(())):
        return op(*arguments, **keywords)
