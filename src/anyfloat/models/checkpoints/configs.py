"""The options of a model, and of the way in which it was quantized."""

from __future__ import annotations

import math
import re
from collections.abc import Collection
from typing import Any, TypeVar

from anyfloat.errors import ModelError

_T = TypeVar("_T")
#: These options only note who wrote a section, and what it gives.
_HARMLESS = re.compile(r"_.*|.*_version|output_.*|(torch_)?dtype|model_type")
#: As `transformers_weights` this names no safetensors file, so transformers raises an error that quotes it.
NO_WEIGHTS_FOR_TRANSFORMERS = "none, since only anyfloat.models.load can read this model"
#: transformers acts on these options in any model's config. Each has the values under which it does nothing.
_INACTIVE: dict[str, list[Any]] = {
    "is_causal": [True],
    "is_encoder_decoder": [False],
    "per_layer_config": [{}],
    "configuration_files": [[]],
    "transformers_weights": [
        "model.safetensors",
        "model.safetensors.index.json",
        NO_WEIGHTS_FOR_TRANSFORMERS,
    ],
}


class Config:
    """A config or a section of one, which checks its options and notes those that have been asked for."""

    def __init__(self, values: dict[str, Any], where: str) -> None:
        self.values = values
        self._where = where
        self._asked = set[str]()

    def refusal(self, text: str) -> ModelError:
        return ModelError(f"models.load: {self._where}: {text}")

    def get(self, name: str, kind: type[_T], default: _T | None = None) -> _T:
        """An option that is missing or null has its default. Numbers must be positive."""
        self._asked.add(name)
        value = default if self.values.get(name) is None else self.values[name]
        if value is None:
            raise self.refusal(f"the option {name} is missing")
        value = float(value) if kind is float and type(value) is int and abs(value) < 1 << 63 else value
        is_number = kind in (int, float) and self.values.get(name) is not None
        if type(value) is not kind or (is_number and not 0 < value < math.inf):  # type: ignore[operator]
            wanted = f"positive {kind.__name__}" if is_number else kind.__name__
            raise self.refusal(f"{name} must be a {wanted}, and is {value!r}")
        return value

    def choice(self, name: str, known: Collection[Any]) -> Any:
        """Read an option that must have one of the `known` values, of which the first is the default."""
        self._asked.add(name)
        value = next(iter(known)) if self.values.get(name) is None else self.values[name]
        if value not in list(known):
            raise self.refusal(
                f"{name}={value!r} is not supported; only {', '.join(map(repr, known))} would be"
            )
        return value

    def section(self, name: str) -> Config:
        return Config(self.get(name, dict, {}), f"{self._where}, {name}")

    def updated(self, changes: dict[str, Any]) -> Config:
        """A copy with some options changed, none of which has been asked for."""
        return Config(self.values | changes, self._where)

    def ignore(self, *names: str) -> None:
        self._asked.update(names)

    def check_common_options(self) -> None:
        """Check the options that any model may have.

        Any beyond these and the architecture's own is ignored, as it is by transformers.
        """
        for name, inactive in _INACTIVE.items():
            self.choice(name, inactive)
        if any(name.startswith(("AutoModel", "AutoConfig")) for name in self.get("auto_map", dict, {})):
            raise self.refusal(
                "auto_map names code of the checkpoint's own, which is never run. If the model is right "
                "without that code, take auto_map out"
            )

    def check_all_known(self) -> None:
        """Refuse an option that was never asked for.

        In a section that says how tensors are stored, it could mean another way of storing them.
        """
        for name, value in self.values.items():
            if value is not None and name not in self._asked and not _HARMLESS.fullmatch(name):
                raise self.refusal(
                    f"the option {name}={value!r} is unknown, and might change the results. If it does not, "
                    "take it out"
                )
