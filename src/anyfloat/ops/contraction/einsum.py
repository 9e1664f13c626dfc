"""`einsum` and `plan_einsum`."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from anyfloat.core.arguments import check_choice
from anyfloat.core.interception import operation
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError
from anyfloat.formats import FormatLike
from anyfloat.ops.contraction import logs, notation
from anyfloat.ops.contraction.calls import contract
from anyfloat.ops.contraction.options import Epilogue, Options
from anyfloat.ops.contraction.paths import as_search
from anyfloat.ops.contraction.plans import EinsumPlan
from anyfloat.ops.precision.options import Precision
from anyfloat.runtime import log

Functions = Sequence[Callable[[Tensor], Tensor] | None] | None


@operation
def einsum(
    *arguments: Any,
    dtype: FormatLike | None = None,
    compute: FormatLike | None = None,
    accumulate: FormatLike | None = None,
    alpha: Any = 1,
    beta: Any = 0,
    addend: Tensor | None = None,
    out: Tensor | None = None,
    optimize: Any = True,
    unary: Functions = None,
) -> Tensor:
    """`einsum(spec, *operands)` gives `alpha * contraction + beta * addend`, as a new row-major tensor.

    The spec is in NumPy's notation. In its place, each operand may be followed by a list of integer labels,
    and the last by the output's. Operands have any formats and strides, and are not copied.

    `dtype`, `compute` and `accumulate` are those of `matmul`. `addend` defaults to `out`, and is not read if
    `beta` is 0. `unary` has an elementwise function, such as `conj`, or None for each operand; it is applied
    as the operand is read. `optimize` orders three operands or more: it is the name of a search of
    opt_einsum's, a path, or False for left to right.

    >>> import anyfloat as af
    >>> a, c = af.asarray([[1, 2], [3, 4]], dtype="e4m3"), af.ones(2)
    >>> af.einsum("ij,jk,kk->i", a, a, af.eye(2)).tolist()
    [17.0, 37.0]
    >>> af.einsum("ij,ij->j", a, a, alpha=0.5, beta=2, out=c, dtype="f32").tolist()
    [7.0, 12.0]
    """
    if log.is_on():
        logs.log_call(
            "einsum",
            arguments,
            dtype=dtype,
            compute=compute,
            accumulate=accumulate,
            alpha=alpha,
            beta=beta,
            addend=addend,
            out=out,
            optimize=optimize,
            unary=unary,
        )
    options = Options(
        Precision.of("einsum", dtype, compute, accumulate), as_search("einsum", optimize), unary
    )
    return contract(
        "einsum",
        *notation.read("einsum", arguments),
        options,
        Epilogue.of("einsum", alpha, beta, addend, out),
    )


def plan_einsum(
    *arguments: Any,
    search: str = "heuristic",
    workspace_limit: int | None = None,
    dtype: FormatLike | None = None,
    compute: FormatLike | None = None,
    accumulate: FormatLike | None = None,
    alpha: Any = 1,
    beta: Any = 0,
    addend: Tensor | None = None,
    out: Tensor | None = None,
    optimize: Any = True,
    unary: Functions = None,
) -> EinsumPlan:
    """Plan `einsum` for operands like these. A plan has `path`, `kernel`, `flops`, `workspace` and `steps`.

    Planning changes no tensor. `search="measure"` times each step's methods on scratch outputs, in place of
    trusting the cost model, and remembers the winners on disk. `workspace_limit` bounds the bytes that are
    held beyond the operands and the result, intermediates included.

    >>> import anyfloat as af
    >>> a, x = af.ones((50, 50)), af.ones(50)
    >>> plan = af.plan_einsum("ij,jk,k->i", a, a, x)
    >>> plan.path, plan.flops, plan(a, a, x, alpha=2)[0].item()
    ([(1, 2), (0, 1)], 10000, 5000.0)
    """
    op = "plan_einsum"
    check_choice(op, "search", search, ("heuristic", "measure"))
    if workspace_limit is not None and (not hasattr(workspace_limit, "__index__") or workspace_limit < 0):
        raise ArgumentError(
            f"{op}: workspace_limit must be a number of bytes or None, got {workspace_limit!r}"
        )
    if log.is_on():
        logs.log_call(
            op,
            arguments,
            search=search,
            workspace_limit=workspace_limit,
            dtype=dtype,
            compute=compute,
            accumulate=accumulate,
        )
    limit = None if workspace_limit is None else operator.index(workspace_limit)
    options = Options(Precision.of(op, dtype, compute, accumulate), as_search(op, optimize), unary, limit)
    keywords = {"alpha": alpha, "beta": beta, "addend": addend, "out": out}
    return EinsumPlan(*notation.read(op, arguments), options, keywords, measures=search == "measure")
