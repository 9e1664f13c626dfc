"""One call of a distribution: its parameters are checked on the host, and then one kernel draws."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from anyfloat import ir
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format, FormatLike, arithmetic_format
from anyfloat.layout import Shape, broadcast_shapes
from anyfloat.ops import streams
from anyfloat.ops.creation import asarray
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.manipulation.views import broadcast_to
from anyfloat.ops.results import plain_format
from anyfloat.random.common import Size, device_of, sample, shape_of, traced_draw
from anyfloat.random.domains import Domain, checked, count_format, counting_format, real_format
from anyfloat.runtime.devices import DeviceLike, resolve

Sampler = Callable[..., ir.Value]


@lru_cache(maxsize=1024)
def _kernel(sampler: Sampler, wide: Format, format: Format, count: int) -> Callable[..., Tensor]:
    return traced_draw(lambda *operands: astype(sample(sampler, wide, *operands), format), (wide,) * count)


class Draw:
    """One call of a distribution.

    `parameters` holds each named parameter, checked against its domain, on the host in float64.
    """

    def __init__(
        self,
        op: str,
        stream: streams.Stream,
        result: tuple[Size, FormatLike | None, DeviceLike, bool],
        *,
        counts: bool = False,
        **named: tuple[Any, Domain],
    ) -> None:
        self._op = op
        self._stream = stream
        self._size, dtype, device, self._requires_grad = result
        self.device = resolve(device_of(device, *(given for given, _ in named.values())))
        self.format = count_format(op, dtype) if counts else real_format(op, dtype)
        self.wide = counting_format(self.device) if counts else arithmetic_format(plain_format(self.format))
        self.parameters = [checked(op, name, *each, self.wide) for name, each in named.items()]

    def each(self, sampler: Sampler, *prepared: Tensor) -> Tensor:
        """A sample for each element, from the parameters or from what was `prepared` of them."""
        broadcast_shapes(self._op, [each.shape for each in self.parameters])
        shape = shape_of(self._op, self._size, self.parameters)
        return self.finished(
            self.run(sampler, shape, *(prepared or self.parameters), into=plain_format(self.format))
        )

    def run(self, sampler: Sampler, shape: Shape, *operands: Tensor, into: Format | None = None) -> Tensor:
        given = [broadcast_to(self.placed(each), shape) for each in operands]
        kernel = _kernel(sampler, self.wide, into or self.wide, len(given))
        return kernel(*self._stream.draw(shape, self.device), *given)

    def placed(self, x: Tensor) -> Tensor:
        return astype(x, self.wide, copy=False, device=self.device)

    def finished(self, x: Tensor) -> Tensor:
        return asarray(x, self.format, requires_grad=self._requires_grad)
