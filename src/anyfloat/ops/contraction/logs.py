"""Logging of contractions: each call, the kernel that was chosen for it, and its speed."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any

from anyfloat.core.dispatch import prepare
from anyfloat.core.primitives import KernelPrimitive
from anyfloat.core.tensor import Tensor
from anyfloat.ops.contraction.outlines import kinds_of, outline
from anyfloat.runtime import log


def described(x: Any) -> str:
    return f"{x.dtype}{list(x.shape)} on {x.device}" if isinstance(x, Tensor) else repr(x)


def log_call(op: str, arguments: Sequence[Any], **keywords: Any) -> None:
    shown = [
        *map(described, arguments),
        *(f"{name}={described(each)}" for name, each in keywords.items() if each is not None),
    ]
    log.calls.debug("%s(%s)", op, ", ".join(shown))


def logged(
    title: str,
    primitive: KernelPrimitive,
    operands: Sequence[Any],
    out: Tensor | None,
    flops: int,
    run: Callable[[], Tensor],
) -> Tensor:
    """Call `run()` once, and log the kernel chosen and its speed. The time does not include compiling."""
    found = outline(primitive, kinds_of(operands), getattr(out, "_spec", None))
    log.choices.debug(
        "%s: %s%s, since %s", title, found.kernel, found.method and f" ({found.method})", found.reason
    )
    if not log.is_on(log.performance):
        return run()
    prepare(primitive, operands, [] if out is None or out.dtype.is_block else [out])
    wait = found.result.device._driver.synchronize
    wait()
    start = time.perf_counter()
    result = run()
    wait()
    seconds = time.perf_counter() - start
    moved = sum(each.nbytes for each in (*operands, result) if isinstance(each, Tensor))
    log.performance.debug(
        "%s: %s, %.3f ms, %.1f GFLOP/s, %.1f GB/s",
        title,
        found.kernel,
        seconds * 1e3,
        flops / seconds / 1e9,
        moved / seconds / 1e9,
    )
    return result
