"""The ops that anyfloat registers with PyTorch. Formats are given by their names."""

from typing import Any

import torch

from anyfloat.frontends.torch import quantizers
from anyfloat.frontends.torch.tensors import borrowed, lent
from anyfloat.ops.elementwise.casts import ascontiguousarray, astype


@torch.library.custom_op("anyfloat::fake_quantize", mutates_args=())
def fake_quantize(
    x: torch.Tensor,
    format: str,
    rounding: str | None = None,
    gradient: str | None = None,
    seed: torch.Tensor | None = None,
) -> torch.Tensor:
    """Its random bits follow from `seed`, so it is a pure function that a compiler may move or repeat."""
    key = None if seed is None else borrowed(seed)
    return lent(
        ascontiguousarray(quantizers.fake_quantize(borrowed(x), format, rounding, None, key)), x.device
    )


@fake_quantize.register_fake
def _fake_result(x: torch.Tensor, *options: Any, **keywords: Any) -> torch.Tensor:
    return x.new_empty(x.shape)


def _save_format(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    ctx.format = inputs[3]


def _straight_through(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    return gradient if ctx.format is None else fake_quantize(gradient, ctx.format), None, None, None, None


fake_quantize.register_autograd(_straight_through, setup_context=_save_format)


class TransformedFakeQuantize(torch.autograd.Function):
    """The same op under `torch.func` and in forward mode, for which a registered op can have no rules."""

    generate_vmap_rule = True

    @staticmethod
    def forward(*arguments: Any) -> Any:
        return fake_quantize(*arguments)

    setup_context = staticmethod(_save_format)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        (gradient,) = gradients
        if ctx.format is not None:
            gradient = transformed(gradient, ctx.format, None, None, None)
        return gradient, None, None, None, None

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        return tangents[0]


transformed: Any = TransformedFakeQuantize.apply


def is_transforming() -> bool:
    is_active = torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0
    return bool(is_active)


@torch.library.custom_op("anyfloat::operand", mutates_args=())
def operand(x: torch.Tensor, format: str, axis: int) -> torch.Tensor:
    """Round a product's operand. In a program, the result stays in that format."""
    given = borrowed(x)
    rounded = quantizers.packed(given, format, axis)
    return torch.empty_like(x).copy_(lent(astype(rounded, given.dtype), x.device))


@operand.register_fake
def _fake_operand(x: torch.Tensor, format: str, axis: int) -> torch.Tensor:
    return torch.empty_like(x)


@torch.library.custom_op("anyfloat::with_derivative", mutates_args=())
def with_derivative(
    results: list[torch.Tensor], inputs: list[torch.Tensor], saved: list[torch.Tensor], number: int
) -> list[torch.Tensor]:
    """Mark the results of an `autograd.Function` in an exported graph, which keeps no `backward` itself."""
    return [each.clone() for each in results]


@with_derivative.register_fake
def _fake_results(results: list[torch.Tensor], *others: Any) -> list[torch.Tensor]:
    return [torch.empty_like(each) for each in results]
