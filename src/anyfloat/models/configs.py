"""A model's options. One that is not understood is refused, since it might change the results."""

from __future__ import annotations

import math
import re
from collections.abc import Collection
from typing import Any, TypeVar

from anyfloat.errors import ModelError

_T = TypeVar("_T")
#: Options for training, tokenizers, sampling and other programs, none of which changes a logit.
_HARMLESS = re.compile(
    r"_.*|.*(_version|_token_id|pdrop|dropout|_tp|_tp_plan)|summary_.*|output_.*|unsloth_.*|transformers\.js_config"
    r"|architectures|model_type|(torch_)?dtype|use_cache|initializer_range|id2label|label2id|num_labels|return_dict"
    r"|task_specific_params|is_llama_config|gradient_checkpointing|tokenizer_class|problem_type|max_(sequence_)?length"
    r"|do_sample|temperature|top_k|top_p|attn_implementation|use_flash_attn|quantization_config|anyfloat"
)


class Config:
    """It notes which options have been asked for."""

    def __init__(self, values: dict[str, Any], where: str) -> None:
        self.values, self._where, self._asked = values, where, set[str]()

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
            raise self.refusal(f"{name} must be a {'positive ' * is_number}{kind.__name__}, and is {value!r}")
        return value

    def choice(self, name: str, known: Collection[Any]) -> Any:
        """The first of those that are known is the default."""
        self._asked.add(name)
        value = next(iter(known)) if self.values.get(name) is None else self.values[name]
        if value not in list(known):
            raise self.refusal(
                f"{name}={value!r} is not supported; only {', '.join(map(repr, known))} would be"
            )
        return value

    def section(self, name: str) -> Config:
        return Config(self.get(name, dict, {}), f"{self._where}, {name}")

    def ignore(self, *names: str) -> None:
        self._asked.update(names)

    def check_all_known(self) -> None:
        for name, value in self.values.items():
            if value is not None and name not in self._asked and not _HARMLESS.fullmatch(name):
                raise self.refusal(
                    f"the option {name}={value!r} is unknown, and might change the results. If it does not, "
                    "take it out"
                )
