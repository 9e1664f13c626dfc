"""Dropout as modules, which do nothing after `eval()`."""

from anyfloat.core.tensor import Tensor
from anyfloat.nn.functional.checks import real_number
from anyfloat.nn.functional.dropping import dropout, dropout1d, dropout2d
from anyfloat.nn.layer import Layer


class _Dropping(Layer):
    _shown = ("p",)

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__()
        self.p = real_number(type(self).__name__, "p", p, 0, 1)
        self.inplace = inplace


class Dropout(_Dropping):
    """Each element becomes 0 with probability `p`, and the others are divided by `1 - p`."""

    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p, self.training, self.inplace)


class Dropout1d(_Dropping):
    """`Dropout` of whole channels, which run along the last axis."""

    def forward(self, input: Tensor) -> Tensor:
        return dropout1d(input, self.p, self.training, self.inplace)


class Dropout2d(_Dropping):
    """`Dropout` of whole channels, which run along the last two axes."""

    def forward(self, input: Tensor) -> Tensor:
        return dropout2d(input, self.p, self.training, self.inplace)
