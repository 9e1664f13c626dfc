"""Scans: running sums, products and extremes."""

from collections.abc import Callable

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format
from anyfloat.frontends.scans import doubling_scan
from anyfloat.frontends.torch.aten.operands import axis_of, positions, ranked, widened
from anyfloat.frontends.torch.aten.reductions import summands
from anyfloat.frontends.torch.aten.table import op


def _scan(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def scan(self: Tensor, dim: int, *, dtype: Format | None = None) -> Tensor:
        x, format = summands(self, dtype)
        return function(ranked(x), dim, format).reshape(x.shape)

    return scan


op("cumsum")(_scan(af.cumsum))
op("cumprod")(_scan(af.cumprod))


@op("logcumsumexp")
def logcumsumexp(self: Tensor, dim: int) -> Tensor:
    return doubling_scan(af.logaddexp, ranked(widened(self)), dim).reshape(self.shape)


def _running(extreme: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Tensor, int], tuple[Tensor, Tensor]]:
    def scan(self: Tensor, dim: int) -> tuple[Tensor, Tensor]:
        """Of equal elements, the index names the last."""
        x = ranked(self)
        axis = axis_of(x, dim)
        is_record = (x == doubling_scan(extreme, x.detach(), axis)) | af.isnan(x)
        records = af.where(is_record, positions(x.shape[axis], x, x.ndim - 1 - axis), 0)
        indices = doubling_scan(af.maximum, records, axis)
        return af.take_along_axis(x, indices, axis).reshape(self.shape), indices.reshape(self.shape)

    return scan


op("cummax")(_running(af.maximum))
op("cummin")(_running(af.minimum))
