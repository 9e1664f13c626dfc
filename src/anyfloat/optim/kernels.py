"""One parameter's step as a kernel: an algorithm's rule, between reading its state and rounding it."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from anyfloat.core.apply import apply
from anyfloat.core.elementwise import single
from anyfloat.core.expressions import cast
from anyfloat.core.tensor import Tensor
from anyfloat.formats import ComplexFormat, Format, arithmetic_format, catalogue, real_part
from anyfloat.formats import dtype as resolve_format
from anyfloat.ops.elementwise.arithmetic import maximum
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.elementwise.comparisons import where
from anyfloat.ops.elementwise.exp_log import sqrt

#: The moments that are averages of squares. Under 32 bits their roots are kept, which need half the range.
SQUARES = ("exp_avg_sq", "max_exp_avg_sq", "square_avg")
ROOT = "_root"


class Options(NamedTuple):
    """Those options of a parameter group that its kernels depend on."""

    #: `rule(x, gradient, spec)` gives what to subtract from the weight, and sets the new moments on `x`.
    rule: Callable[[Any, Tensor, "UpdateSpec"], Tensor]
    moments: tuple[str, ...]
    nesterov: bool
    #: The kind of weight decay: "l2", "decoupled" or None.
    decay: str | None
    maximize: bool
    update: str
    state_dtype: Any


class UpdateSpec(NamedTuple):
    """The kernel spec of an update: a group's options, as they apply to a parameter of some format."""

    options: Options
    #: The real format that the update is computed in.
    wide: Format
    #: How small updates survive rounding: "master", "stochastic", "kahan", or None if none is needed.
    update: str | None
    is_block: bool
    #: Whether there are moments under 32 bits, which are rounded stochastically.
    has_narrow_moments: bool
    #: The name and format of each tensor of state that has the parameter's shape.
    slots: tuple[tuple[str, Format], ...]

    @property
    def is_stochastic(self) -> bool:
        return self.has_narrow_moments or self.update == "stochastic"


@lru_cache(maxsize=256)
def spec_for(options: Options, format: Format) -> UpdateSpec:
    wide = real_part(arithmetic_format(format))
    is_block = format.is_block
    update = options.update if is_block or real_part(format).bits < 32 else None
    kept = wide if options.state_dtype is None else resolve_format(options.state_dtype)
    kept = kept if kept.bits < wide.bits else wide
    has_narrow_moments = kept.bits < 32 and bool(options.moments)
    slots = [
        (name + ROOT if has_narrow_moments and name in SQUARES else name, kept) for name in options.moments
    ]
    if update == "master":
        slots.append(("master", wide))
    elif update == "kahan":
        # A rounding error may lie far below the range of its parameter's own format.
        slots.append(("compensation", catalogue.bfloat16))
    if format.kind == "c":
        slots = [(name, ComplexFormat(each)) for name, each in slots]
    return UpdateSpec(options, wide, update, is_block, has_narrow_moments, tuple(slots))


def _stochastic(x: Any, value: Tensor, format: Format, stream: int, saturate: bool | None) -> Tensor:
    rounding = single(cast(format, "stochastic", saturate))
    return apply(rounding, (value, x.key + (stream << 59), x.position))


def _weight(x: Any, spec: UpdateSpec) -> Tensor:
    """The precise weight. What no longer rounds to the parameter was overruled by a write from outside."""
    stored = astype(x.parameter, spec.wide)
    if spec.update == "master":
        master: Tensor = x.master
        if spec.is_block:
            return master
        return where(astype(master, x.parameter.dtype) == x.parameter, master, stored)
    if spec.update == "kahan":
        error = astype(x.compensation, spec.wide)
        if spec.is_block:
            return stored + error
        # The error was rounded too, perhaps up to a tie, so a little less of it is tested.
        return where(astype(stored + 0.98 * error, x.parameter.dtype) == x.parameter, stored + error, stored)
    return stored


def step(x: Any, spec: UpdateSpec) -> dict[str, Tensor]:
    """Compute a parameter's new value and state.

    With `x.scale` the gradient is divided by it, and with `x.faults` above 0 nothing changes.
    """
    options = spec.options
    wide = spec.wide
    weight = _weight(x, spec)
    gradient = astype(x.gradient, wide)
    if hasattr(x, "scale"):
        gradient = gradient * (1 / astype(x.scale, wide))
    if options.maximize:
        gradient = -gradient
    if options.decay == "l2":
        gradient = gradient + x.weight_decay * weight
    old = {name: getattr(x, name) for name, _ in spec.slots} | {"parameter": x.parameter}
    moments = list(zip(options.moments, old, strict=False))
    for moment, slot in moments:
        value = astype(old[slot], wide)
        setattr(x, moment, value if slot == moment else value * value)
    change = options.rule(x, gradient, spec)
    weight = weight - (change + x.shrinkage * weight if options.decay == "decoupled" else change)

    new: dict[str, Tensor] = {}
    for stream, (moment, slot) in enumerate(moments, 1):
        value = getattr(x, moment)
        format = old[slot].dtype
        if slot != moment:
            # A root that became 0 under a first moment that did not would make a huge step.
            value = where(value == 0, value, maximum(sqrt(value), format.min_positive))
        # Rounded to nearest, an average that moves by a thousandth would never move.
        new[slot] = _stochastic(x, value, format, stream, True) if spec.has_narrow_moments else value
    if spec.update == "master":
        new["master"] = weight
    if not spec.is_block:
        format = x.parameter.dtype
        is_stochastic = spec.update == "stochastic"
        new["parameter"] = (
            _stochastic(x, weight, format, 0, None) if is_stochastic else astype(weight, format)
        )
        if spec.update == "kahan":
            new["compensation"] = weight - astype(new["parameter"], wide)
    if hasattr(x, "faults"):
        new = {name: where(x.faults > 0, old[name], value) for name, value in new.items()}
    if spec.is_block and spec.update != "master":
        new["unrounded"] = weight
    return new
