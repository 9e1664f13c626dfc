"""What the built-in layers share."""

from collections.abc import Sequence
from typing import ClassVar

from anyfloat.core.arguments import as_shape
from anyfloat.core.tensor import Tensor
from anyfloat.formats import FormatLike, arithmetic_format
from anyfloat.nn import init
from anyfloat.nn.module import Module
from anyfloat.nn.placement import format_for
from anyfloat.ops.creation import zeros
from anyfloat.runtime.devices import DeviceLike


class Layer(Module):
    #: The attributes that `repr` shows.
    _shown: ClassVar[tuple[str, ...]] = ()

    def _empty_parameter(
        self, shape: int | Sequence[int], device: DeviceLike, dtype: FormatLike | None
    ) -> Tensor:
        """A parameter for `reset_parameters` to fill."""
        sizes = as_shape(type(self).__name__, shape)
        wide = arithmetic_format(format_for(dtype, len(sizes), is_parameter=True))
        return self._new_parameter(zeros(sizes, wide, device=device), dtype)

    def _init_uniform(self, bound: float, *tensors: Tensor | None) -> None:
        for each in tensors:
            if each is not None:
                init.uniform_(each, -bound, bound)

    def extra_repr(self) -> str:
        values = {name: getattr(self, name) for name in self._shown}
        return ", ".join(
            f"{name}={(value is not None) if name == 'bias' else value!r}" for name, value in values.items()
        )
