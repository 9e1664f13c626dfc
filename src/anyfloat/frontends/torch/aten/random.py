"""Random numbers. They have PyTorch's distributions, and follow `af.random.seed`."""

from collections.abc import Callable
from typing import Any

import anyfloat as af
from anyfloat import random
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format
from anyfloat.frontends.torch.aten.operands import Ints, widened, working_format
from anyfloat.frontends.torch.aten.table import op, preserved


def _refuse(generator: Any) -> None:
    if generator is not None:
        raise af.ArgumentError(
            "a random op cannot draw from a torch.Generator; leave generator= out, and call af.random.seed"
        )


def _enter(name: str, draw: Callable[..., Tensor]) -> None:
    @op(name)
    def of_size(size: Ints, *, dtype: Format | None = None, device: Any = None) -> Tensor:
        return draw(tuple(size), dtype, device=device)

    @preserved(f"{name}_like")
    def like(self: Tensor, *, dtype: Format | None = None, device: Any = None) -> Tensor:
        return draw(self.shape, dtype or working_format(self), device=self.device)


_enter("rand", random.random)
_enter("randn", random.standard_normal)


@op("randperm")
def randperm(n: int, *, dtype: Format | None = af.int64, device: Any = None) -> Tensor:
    return random.permutation(n, device=device)


@op("randint.low")
def randint_from(
    low: int, high: int, size: Ints, *, dtype: Format | None = af.int64, device: Any = None
) -> Tensor:
    return random.integers(low, high, tuple(size), device=device)


@op("randint")
def randint(high: int, size: Ints, *, dtype: Format | None = af.int64, device: Any = None) -> Tensor:
    return randint_from(0, high, size, device=device)


@op("randint_like.low_dtype")
def randint_like_from(
    self: Tensor, low: int, high: int, *, dtype: Format | None = None, device: Any = None
) -> Tensor:
    return randint_from(low, high, self.shape, device=self.device)


@op("randint_like")
def randint_like(self: Tensor, high: int, *, dtype: Format | None = None, device: Any = None) -> Tensor:
    return randint_from(0, high, self.shape, device=self.device)


@preserved("bernoulli.p", "bernoulli.Tensor")
def bernoulli(self: Tensor, p: float | Tensor, *, generator: Any = None) -> Tensor:
    _refuse(generator)
    return random.random(self.shape, device=self.device) < p


@preserved("bernoulli")
def bernoulli_of(self: Tensor, *, generator: Any = None) -> Tensor:
    return bernoulli(self, self, generator=generator)


@preserved("uniform")
def uniform(self: Tensor, *bounds: float, generator: Any = None, **named: float) -> Tensor:
    """The schema names the bounds `from` and `to`, and the first is a keyword of Python's."""
    _refuse(generator)
    given = dict(zip(("from", "to"), bounds, strict=False)) | named
    low = given.get("from", 0.0)
    high = given.get("to", 1.0)
    return random.uniform(low, high, self.shape, dtype=working_format(self), device=self.device)


@op("normal_functional")
def normal_like(self: Tensor, mean: float = 0, std: float = 1, *, generator: Any = None) -> Tensor:
    return normal_of_size(
        mean, std, self.shape, generator=generator, dtype=working_format(self), device=self.device
    )


@op("normal.float_float")
def normal_of_size(
    mean: float,
    std: float,
    size: Ints,
    *,
    generator: Any = None,
    dtype: Format | None = None,
    device: Any = None,
) -> Tensor:
    _refuse(generator)
    return random.normal(mean, std, tuple(size), dtype=dtype, device=device)


@op("normal.Tensor_Tensor", "normal.Tensor_float", "normal.float_Tensor")
def normal(mean: Any, std: Any = 1.0, *, generator: Any = None) -> Tensor:
    """No gradient flows to the parameters, as in PyTorch."""
    _refuse(generator)
    mean, std = (each.detach() if isinstance(each, Tensor) else each for each in (mean, std))
    return random.normal(mean, std)


@preserved("exponential")
def exponential(self: Tensor, lambd: float = 1, *, generator: Any = None) -> Tensor:
    _refuse(generator)
    return random.exponential(1 / lambd, self.shape, dtype=working_format(self), device=self.device)


@op("multinomial")
def multinomial(
    self: Tensor, num_samples: int, replacement: bool = False, *, generator: Any = None
) -> Tensor:
    """It takes the largest log-weights after Gumbel noise is added."""
    _refuse(generator)
    logits = af.log(widened(self.detach()))
    if replacement:
        logits = af.broadcast_to(logits[..., None, :], (*self.shape[:-1], num_samples, self.shape[-1]))
    scores = logits + random.gumbel(size=logits.shape, device=self.device)
    return af.argmax(scores, -1) if replacement else af.top_k(scores, num_samples)[1]
