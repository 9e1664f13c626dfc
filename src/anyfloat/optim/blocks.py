"""Parameters in block formats, whose rounding is not elementwise and follows the step's kernel."""

from typing import Any

from anyfloat.core import formulas, writes
from anyfloat.core.dispatch import run
from anyfloat.core.tensor import Tensor, planes
from anyfloat.formats import BlockFormat
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.elementwise.comparisons import where
from anyfloat.ops.quantization import blocks


def _unless_skipped(x: Any, options: None) -> dict[str, Tensor]:
    return {"old": where(x.faults > 0, x.old, x.new)}


def _kahan_compensation(x: Any, options: None) -> dict[str, Tensor]:
    error = x.unrounded - astype(x.parameter, x.unrounded.dtype)
    return {"compensation": where(x.faults > 0, x.compensation, error) if hasattr(x, "faults") else error}


def _steady_rule(format: BlockFormat) -> str:
    """A scale rule that clips nothing, and under which a small step moves the grid little or seldom.

    One that clips would keep a block's largest weight from ever growing, and a grid that jumps would round
    every weight anew at each step.
    """
    element = format.element
    has_even_ends = element.is_integer or element.min >= -element.max
    is_fine = format.scale.precision > 1 and not format.supertile and not format.zero_point
    return (
        "nearest"
        if is_fine and (format.offset or (format.scale_rule == "nearest" and has_even_ends))
        else "rceil"
    )


def store(tensors: dict[str, Tensor], update: str | None) -> None:
    """Round the weights that the kernel gave into the parameter. That raises its version by 1."""
    parameter = tensors["parameter"].detach()
    faults = tensors.get("faults")
    target = parameter if faults is None else parameter.copy()
    format = parameter.dtype.as_block
    if update == "stochastic":
        rounding = blocks._Quantize(_steady_rule(format), "stochastic")
        run(rounding, (tensors["unrounded"], tensors["key"], tensors["position"]), (target,))
        writes.mark_written(target, tracked=False)
    else:
        blocks.assign(target, tensors["master" if update == "master" else "unrounded"])
    if faults is not None:
        for old, new in zip(planes(parameter), planes(target), strict=True):
            formulas.update(_unless_skipped, None, {"old": old, "new": new, "faults": faults})
    if update == "kahan":
        formulas.update(_kahan_compensation, None, tensors)


def reconcile(parameter: Tensor, master: Tensor) -> None:
    """After a write from outside, keep the master only where it still rounds to the parameter."""
    stored = astype(parameter.detach(), master.dtype)
    rounded = parameter.detach().copy()
    blocks.assign(rounded, master)
    master[...] = where(astype(rounded, master.dtype) == stored, master, stored)
