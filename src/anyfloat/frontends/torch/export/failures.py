"""One short error for a model that PyTorch cannot trace, in place of its pages of logs."""

import contextlib
import io
import logging
import traceback
import warnings
from collections.abc import Iterator

from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from anyfloat.errors import ArgumentError, Error, ModelError
from anyfloat.frontends.torch.programs.origins import line_among

_DATA_DEPENDENT = (DataDependentOutputException, DynamicOutputShapeException, GuardOnDataDependentSymNode)
_BREAKS = 'torch.compile(model, backend="anyfloat"), which can break the graph there'


class WriteToConstant(Exception):
    """The traced code changes a tensor that the graph would hold as a constant."""


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Hold back what PyTorch logs, warns of and prints on stderr."""
    disabled = logging.root.manager.disable
    try:
        logging.disable(logging.CRITICAL)
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(disabled)


def explained(name: str, inputs: str, error: Exception) -> Error:
    """Give the error to raise for one that tracing a model on some inputs has raised."""
    line = line_among(traceback.walk_tb(error.__traceback__))
    place = f" at {line}" if line else ""
    cause = (str(error).strip() or type(error).__name__).splitlines()[0][:300].rstrip(".")
    if isinstance(error, _DATA_DEPENDENT):
        return ModelError(
            f"from_torch: {name} cannot be exported, since what it does{place} depends on a tensor's values; "
            f"use torch.where or torch.cond, or {_BREAKS}"
        )
    if any(each in cause for each in ("FakeTensor", "tensor subclasses", "data pointer")):
        return ModelError(
            f"from_torch: {name} cannot be exported, since it hands a tensor's memory to other code{place}; "
            f"use PyTorch's ops, or {_BREAKS}"
        )
    if isinstance(error, WriteToConstant):
        return ModelError(
            f"from_torch: {name} cannot be exported, since it writes{place} to a tensor that is no "
            "argument or buffer; pass that tensor in, or use register_buffer"
        )
    if not line and not isinstance(error, TypeError):
        return ModelError(f"from_torch: {name} cannot be exported: {cause}; use {_BREAKS}")
    return ArgumentError(f"from_torch: {name} fails{place} on {inputs}: {cause}")
