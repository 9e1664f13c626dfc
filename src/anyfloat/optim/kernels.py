"""One parameter's step as a kernel: an algorithm's rule, between reading its state and rounding it."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from anyfloat.core.apply import apply
from anyfloat.core.elementwise import single
from anyfloat.core.expressions import cast
from anyfloat.core.tensor import Tensor
from anyfloat.formats import BlockFormat, ComplexFormat, Format, arithmetic_format, catalogue, real_part
from anyfloat.formats import dtype as resolve_format
from anyfloat.ops.elementwise.arithmetic import maximum
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.elementwise.comparisons import where
from anyfloat.ops.elementwise.exp_log import sqrt

#: The moments that are averages of squares. Under 32 bits their roots are kept, which need half the range.
SQUARES = ("exp_avg_sq", "max_exp_avg_sq", "square_avg")
ROOT = "_root"


class Options(NamedTuple):
    """All in a group that its kernels depend on."""

    #: `rule(x, gradient, recipe)` gives what to subtract from the weight, and sets the new moments on `x`.
    rule: Callable[[Any, Tensor, "Recipe"], Tensor]
    moments: tuple[str, ...]
    nesterov: bool
    #: "l2", "decoupled" or None.
    decay: str | None
    maximize: bool
    update: str
    state_dtype: Any


class Recipe(NamedTuple):
    """The options, as they apply to a parameter of some format."""

    options: Options
    #: The real format that is computed in.
    wide: Format
    #: "master", "stochastic", "kahan", or None for a parameter that needs none of them.
    update: str | None
    is_block: bool
    is_shrunk: bool
    #: The name and format of each tensor of state that has the parameter's shape.
    slots: tuple[tuple[str, Format], ...]

    @property
    def is_random(self) -> bool:
        return self.is_shrunk or self.update == "stochastic"


@lru_cache(maxsize=256)
def recipe_for(options: Options, format: Format) -> Recipe:
    wide = real_part(arithmetic_format(format))
    is_block = isinstance(format, BlockFormat)
    update = options.update if is_block or real_part(format).bits < 32 else None
    kept = wide if options.state_dtype is None else resolve_format(options.state_dtype)
    kept = kept if kept.bits < wide.bits else wide
    is_shrunk = kept.bits < 32 and bool(options.moments)
    slots = [(name + ROOT * (is_shrunk and name in SQUARES), kept) for name in options.moments]
    if update == "master":
        slots.append(("master", wide))
    elif update == "kahan":
        # A rounding error may lie far below the range of its parameter's own format.
        slots.append(("compensation", catalogue.bfloat16))
    if format.kind == "c":
        slots = [(name, ComplexFormat(each)) for name, each in slots]
    return Recipe(options, wide, update, is_block, is_shrunk, tuple(slots))


def _stochastic(x: Any, value: Tensor, format: Format, stream: int, saturate: bool | None) -> Tensor:
    rounding = single(cast(format, "stochastic", saturate))
    return apply(rounding, (value, x.key + (stream << 59), x.position))


def _weight(x: Any, recipe: Recipe) -> Tensor:
    """The precise weight. What no longer rounds to the parameter was overruled by a write from outside."""
    stored = astype(x.parameter, recipe.wide)
    if recipe.update == "master":
        master: Tensor = x.master
        return (
            master
            if recipe.is_block
            else where(astype(master, x.parameter.dtype) == x.parameter, master, stored)
        )
    if recipe.update == "kahan":
        error = astype(x.compensation, recipe.wide)
        if recipe.is_block:
            return stored + error
        # The error was rounded too, perhaps up to a tie.
        return where(astype(stored + 0.98 * error, x.parameter.dtype) == x.parameter, stored + error, stored)
    return stored


def step(x: Any, recipe: Recipe) -> dict[str, Tensor]:
    """With `x.scale` the gradient is divided by it, and with `x.faults` above 0 nothing changes."""
    options = recipe.options
    wide = recipe.wide
    weight = _weight(x, recipe)
    gradient = astype(x.gradient, wide)
    if hasattr(x, "scale"):
        gradient = gradient * (1 / astype(x.scale, wide))
    if options.maximize:
        gradient = -gradient
    if options.decay == "l2":
        gradient = gradient + x.weight_decay * weight
    old = {name: getattr(x, name) for name, _ in recipe.slots} | {"parameter": x.parameter}
    moments = list(zip(options.moments, old, strict=False))
    for moment, slot in moments:
        value = astype(old[slot], wide)
        setattr(x, moment, value if slot == moment else value * value)
    change = options.rule(x, gradient, recipe)
    weight = weight - (change + x.shrinkage * weight if options.decay == "decoupled" else change)

    new: dict[str, Tensor] = {}
    for stream, (moment, slot) in enumerate(moments, 1):
        value = getattr(x, moment)
        format = old[slot].dtype
        if slot != moment:
            # A root that became 0 under a first moment that did not would make a huge step.
            value = where(value == 0, value, maximum(sqrt(value), format.min_positive))
        # Rounded to nearest, an average that moves by a thousandth would never move.
        new[slot] = _stochastic(x, value, format, stream, True) if recipe.is_shrunk else value
    if recipe.update == "master":
        new["master"] = weight
    if not recipe.is_block:
        format = x.parameter.dtype
        is_random = recipe.update == "stochastic"
        new["parameter"] = _stochastic(x, weight, format, 0, None) if is_random else astype(weight, format)
        if recipe.update == "kahan":
            new["compensation"] = weight - astype(new["parameter"], wide)
    if hasattr(x, "faults"):
        new = {name: where(x.faults > 0, old[name], value) for name, value in new.items()}
    if recipe.is_block and recipe.update != "master":
        new["unrounded"] = weight
    return new
