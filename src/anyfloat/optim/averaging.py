"""`EMA`: a running average of a module's parameters."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from anyfloat.core import capture, formulas
from anyfloat.core.interception import uninfluenced
from anyfloat.core.tensor import Tensor
from anyfloat.errors import OperandError
from anyfloat.formats import arithmetic_format, real_part
from anyfloat.nn.module import Module
from anyfloat.ops.elementwise.casts import astype
from anyfloat.optim import checks
from anyfloat.transforms.host_scalars import settings


def _next_average(x: Any, options: None) -> dict[str, Tensor]:
    return {"average": x.average + x.share * (astype(x.parameter, x.average.dtype) - x.average)}


class EMA:
    """An exponential moving average of a module's parameters, in at least float32. It starts at their values.

    >>> import anyfloat as af
    >>> model = af.nn.Module()
    >>> model.w = af.nn.Parameter(af.zeros(1, dtype="bf16"))
    >>> ema = af.optim.EMA(model, decay=0.75)
    >>> _ = model.load_state_dict({"w": af.ones(1)})
    >>> ema.update()
    >>> with ema.swapped():
    ...     model.w.tolist()
    [0.25]
    """

    def __init__(self, module: Module, decay: float = 0.999) -> None:
        if not isinstance(module, Module):
            raise OperandError(f"EMA: expected an nn.Module, got {type(module).__name__}")
        self.decay = checks.number("EMA", "decay", decay, 0, 1)
        self._parameters = {name: each for name, each in module.named_parameters() if each.dtype.kind in "fc"}
        self.averages = {name: _wide_copy(each, each) for name, each in self._parameters.items()}

    def _pairs(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Each parameter and its average, which follows it to another format or device."""
        for name, each in self._parameters.items():
            average = self.averages[name]
            if average.device is not each.device or average.dtype is not arithmetic_format(each.dtype):
                with capture.paused():
                    average = self.averages[name] = _wide_copy(average, each)
            yield each.detach(), average
        capture.depends_on(self._parameters, self.averages)

    @uninfluenced
    def update(self) -> None:
        """Move each average towards its parameter by `1 - decay` of the way."""
        shares: dict[Any, Tensor] = {}
        for each, average in self._pairs():
            key = (real_part(average.dtype), average.device)
            if key not in shares:
                (shares[key],) = settings(lambda: (1 - self.decay,), *key)
            formulas.update(
                _next_average, None, {"average": average, "parameter": each, "share": shares[key]}
            )

    @uninfluenced
    def copy_to(self) -> None:
        """Round the averages into the module's parameters."""
        for each, average in self._pairs():
            each[...] = average

    @contextmanager
    def swapped(self) -> Iterator[None]:
        """Give the module the averages inside the `with` block, and its own bits again after it."""
        kept = [(each, each.copy()) for each, _ in self._pairs()]
        try:
            self.copy_to()
            yield
        finally:
            for each, old in kept:
                each[...] = old

    def state_dict(self) -> dict[str, Any]:
        return {"decay": self.decay, "averages": dict(self.averages)}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Restore what `state_dict` gave. If it raises, nothing is changed."""
        checks.entries("the state of the EMA", state_dict, ("decay", "averages"))
        checks.entries("the dict of averages", state_dict["averages"], self.averages)
        decay = checks.number("load_state_dict", "decay", state_dict["decay"], 0, 1)
        given = [
            _wide_copy(checks.saved_tensor(name, state_dict["averages"][name], each), each)
            for name, each in self._parameters.items()
        ]
        for (_, average), new in zip(self._pairs(), given, strict=True):
            average[...] = new
        self.decay = decay


def _wide_copy(x: Tensor, parameter: Tensor) -> Tensor:
    return checks.converted(x, arithmetic_format(parameter.dtype), parameter.device)
