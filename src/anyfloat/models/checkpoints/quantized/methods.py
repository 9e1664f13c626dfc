"""Which method a checkpoint was quantized by, and where its options are."""

from __future__ import annotations

from collections.abc import Callable

from anyfloat.io.lazy import LazyTensors
from anyfloat.models.checkpoints.configs import Config
from anyfloat.models.checkpoints.quantized import bitsandbytes, gptq, schemes
from anyfloat.models.checkpoints.quantized.scales import is_activation_scale, is_part_of_weight
from anyfloat.models.checkpoints.quantized.schemes import MODELOPT_FILE, Scheme
from anyfloat.models.reading import read_json
from anyfloat.models.sources import Source

_READERS: dict[str, Callable[[Config], list[Scheme]]] = {
    "fp8": schemes.fp8,
    "mxfp8": schemes.fp8,
    "mxfp4": schemes.mxfp4,
    "modelopt": schemes.modelopt,
    "compressed-tensors": schemes.compressed_tensors,
    "gptq": gptq.schemes_of,
    "awq": gptq.schemes_of,
    "bitsandbytes": bitsandbytes.schemes_of,
}


def schemes_of(tensors: LazyTensors, config: Config, source: Source) -> list[Scheme] | None:
    """The schemes that a checkpoint allows, or None if it names no method.

    A layer's tensors tell which it has, so the config's lists of layers are not needed.
    """
    if (section := config.section("quantization_config")).values:
        if schemes.is_modelopt(section):
            return schemes.modelopt(section)
        section.get("quant_method", str)
        return _READERS[section.choice("quant_method", _READERS)](section)
    if "anyfloat" in config.values:
        return None
    # A file is asked for only if the tensors point to it, so that no other model waits for the hub's answer.
    if any(name.endswith(".qweight") for name in tensors) and (path := source.file(gptq.GPTQ_FILE)):
        own = Config({"quant_method": "gptq"} | read_json(path), f"the {path.name} of {source.name}")
        own.choice("quant_method", ("gptq", "awq"))
        return gptq.schemes_of(own)
    has_scales = any(is_part_of_weight(name) or is_activation_scale(name) for name in tensors)
    if has_scales and (path := source.file(MODELOPT_FILE)):
        return schemes.modelopt(Config(read_json(path), f"the {MODELOPT_FILE} of {source.name}"))
    return None
