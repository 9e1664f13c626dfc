"""anyfloat's formats inside PyTorch. Importing this also registers the `torch.compile` back end."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from anyfloat.frontends.torch.importing import require_torch

require_torch("anyfloat.torch")

import torch  # noqa: E402

from anyfloat.core.arguments import check_choice  # noqa: E402
from anyfloat.core.tensor import Tensor  # noqa: E402
from anyfloat.errors import FormatError, OperandError  # noqa: E402
from anyfloat.formats import ROUNDING_MODES, FormatLike, arithmetic_format  # noqa: E402
from anyfloat.formats import dtype as resolve_format  # noqa: E402
from anyfloat.frontends.torch import library  # noqa: E402
from anyfloat.frontends.torch.backend import backend  # noqa: E402
from anyfloat.frontends.torch.tensors import DTYPES, lent  # noqa: E402
from anyfloat.nn.module import Module  # noqa: E402

__all__ = ["fake_quantize", "state_dict"]

if "anyfloat" not in torch.compiler.list_backends(()):
    torch._dynamo.register_backend(backend, name="anyfloat")


def fake_quantize(
    x: torch.Tensor, dtype: FormatLike, *, rounding: str | None = None, gradient: FormatLike | None = None
) -> torch.Tensor:
    """A tensor of PyTorch's rounded to any format, and given back in its own dtype.

    It rounds as `astype` does, with any blocks along the last axis. The gradient passes straight through, and
    is rounded to `gradient` if that is given. Stochastic rounding follows `torch.manual_seed`.
    """
    if not isinstance(x, torch.Tensor) or not x.is_floating_point():
        kind = x.dtype if isinstance(x, torch.Tensor) else type(x).__name__
        raise OperandError(f"fake_quantize: expected a float tensor of PyTorch's, got {kind}; see astype")
    _check_rounding(rounding)
    seed = torch.randint(1 << 62, (), device=x.device) if rounding == "stochastic" else None
    gradient_name = None if gradient is None else _name(gradient)
    is_transformed = not torch.compiler.is_compiling() and library.is_transforming()
    op = library.transformed if is_transformed else library.fake_quantize
    result: torch.Tensor = op(x, _name(dtype), rounding, gradient_name, seed)
    return result


def state_dict(source: Module | Mapping[str, Tensor]) -> dict[str, torch.Tensor]:
    """The values of a module of anyfloat's, or of a dict of its tensors, for PyTorch's `load_state_dict`.

    They are copies on the CPU. A format that PyTorch lacks is widened, to the values that ops read from it.
    """
    tensors = source.state_dict() if isinstance(source, Module) else source
    if not isinstance(tensors, Mapping) or not all(isinstance(x, Tensor) for x in tensors.values()):
        kind = f"{type(source).__module__}.{type(source).__name__}"
        raise OperandError(
            f"state_dict: expected a module of anyfloat's or a dict of its tensors, got {kind}"
        )
    return {name: _copy_for_torch(x) for name, x in tensors.items()}


def _copy_for_torch(x: Tensor) -> torch.Tensor:
    format = x.dtype if x.dtype in DTYPES else arithmetic_format(x.dtype)
    return lent(x.detach().astype(format, device="cpu"), torch.device("cpu")).contiguous()


def _name(format: Any) -> str:
    if not isinstance(format, str):
        id(format)  # this makes dynamo compile again for another format
    return _resolved_name(format)  # type: ignore[no-any-return]


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _resolved_name(given: Any) -> str:
    format = resolve_format(given)
    if format.kind not in "fiu":
        raise FormatError(f"fake_quantize: needs a real float, integer or block format, got {format}")
    return format.name


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _check_rounding(rounding: str | None) -> None:
    check_choice("fake_quantize", "rounding", rounding, (None, *ROUNDING_MODES))
