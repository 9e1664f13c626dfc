"""What a graph runs besides the table of ATen ops: anyfloat's own ops, control flow and numbers."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format
from anyfloat.frontends.torch import quantizers, seeds
from anyfloat.frontends.torch.aten import OPS
from anyfloat.ops.creation import zeros
from anyfloat.ops.elementwise.casts import astype

Branch = Callable[..., list[Any]]


def entry(results: Sequence[Any], index: int) -> Any:
    """Give one of an op's results. The op may have put off computing it until now."""
    result = results[index]
    return result() if callable(result) else result


def _cond(predicate: Any, if_true: Branch, if_false: Branch, operands: Sequence[Any]) -> list[Any]:
    return (if_true if predicate else if_false)(*operands)


def _while_loop(condition: Branch, body: Branch, carried: Sequence[Any], others: Sequence[Any]) -> list[Any]:
    while condition(*carried, *others)[0]:
        carried = body(*carried, *others)
    return list(carried)


def _with_effects(token: Any, op: Callable[..., Any], *arguments: Any, **keywords: Any) -> tuple[Any, ...]:
    """Run an op that has side effects, such as a check. A program runs in order, so the token is unused."""
    results = op(*arguments, **keywords)
    new_token = zeros(0)
    return (new_token, *results) if isinstance(results, tuple) else (new_token, results)


def _bit_cast(x: Tensor, source: Format, target: Format) -> Any:
    """The bits are those of the graph's dtype, whatever format the operand has here."""
    return OPS["aten.view.dtype"](astype(x, source, copy=False), target)


def _sum(*terms: Any) -> Any:
    return sum(terms[0] if isinstance(terms[0], list | tuple) else terms)


#: A higher-order op or a function on symbolic numbers is found by its `__name__`.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "anyfloat.fake_quantize.default": quantizers.fake_quantize,
    "anyfloat.operand.default": quantizers.packed,
    "aten.view.dtype": _bit_cast,
    "prims.fma.default": lambda a, b, c: a * b + c,
    "cond": _cond,
    "run_and_save_rng_state": seeds.run_and_save,
    "run_with_rng_state": seeds.run_again,
    "while_loop": _while_loop,
    "with_effects": _with_effects,
    "sym_float": float,
    "sym_int": int,
    "sym_ite": lambda condition, if_true, if_false: if_true if condition else if_false,
    "sym_max": max,
    "sym_min": min,
    "sym_not": operator.not_,
    "sym_sum": _sum,
    **{
        f"_sym_{name}": getattr(math, name)
        for name in ("acos", "asin", "atan", "cos", "cosh", "log2", "sin", "sinh", "sqrt", "tan", "tanh")
    },
}
#: These only tell PyTorch's compiler what it may assume.
HINTS = frozenset(
    (
        "aten._assert_tensor_metadata.default",
        "aten.sym_constrain_range.default",
        "aten.sym_constrain_range_for_size.default",
    )
)
