"""bitsandbytes' 4-bit weights: NF4 or FP4 codes, the `absmax` of each block, and options as JSON in bytes."""

from __future__ import annotations

import json
import math
import re
from contextlib import suppress
from typing import NamedTuple

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.formats import BlockFormat, Format
from anyfloat.io.lazy import LazyTensors
from anyfloat.layout import Shape
from anyfloat.models.checkpoints.configs import Config
from anyfloat.models.checkpoints.quantized.parts import Layer, LinearWeight, format_and_shape, joined
from anyfloat.models.checkpoints.quantized.schemes import CHANNEL, Scheme

#: This tensor has a weight's options, so the weight can be read with no config.
STATE = re.compile(r"(.+)\.(quant_state\.bitsandbytes__\w+)")
#: FP4's magnitudes, in twelfths.
_FP4 = (0, 0.0625, 8, 12, 4, 6, 2, 3)
_LONGEST_STATE = 1 << 16


def schemes_of(config: Config) -> list[Scheme]:
    """Each weight has its own options, so the config needs only to be one of 4 bits."""
    config.choice("load_in_8bit", (False,))
    config.ignore(
        "load_in_4bit", *(name for name in config.values if name.startswith(("bnb_4bit", "llm_int8")))
    )
    config.check_all_known()
    return [Scheme(af.nf4.element, CHANNEL, layout="bitsandbytes")]


def _table(quant_type: str) -> Format:
    if quant_type == "nf4":
        return af.nf4.element
    magnitudes = [af.float32.nearest(each / 12) for each in _FP4]
    return af.TableFormat([*magnitudes, *(0 - each for each in magnitudes)])


def weight(layer: Layer, state_part: str) -> LinearWeight:
    """Join a weight, whose own name is that of `layer`.

    Blocks run on from one row to the next. So they are cut into the longest pieces that a row is made of, and
    each piece has its block's scale.
    """
    state = _state(layer, state_part)
    quant_type = state.choice("quant_type", ("nf4", "fp4"))
    table = _table(quant_type)
    shape = _shape(state)
    block_size = state.get("blocksize", int)
    count = math.prod(shape)
    nesting = _nesting(state)
    state.check_all_known()
    parts = layer.split_off(
        "absmax", "quant_map", *(("nested_absmax", "nested_quant_map") if nesting else ())
    )
    if layer.name not in layer.tensors:
        raise layer.refusal("has an absmax and no codes to go with it")
    parts["codes"] = layer.tensors.entries.pop(layer.name)
    _check_sizes(layer, parts, count, block_size, nesting)
    stored_table = parts["quant_map"]
    own_table = af.asarray([table.value_of(code) for code in range(16)], device=stored_table.device)
    if af.any(own_table.astype(stored_table.dtype) != stored_table):
        raise layer.refusal(f"has a quant_map that is not that of {quant_type}")
    piece = math.gcd(block_size, shape[-1])
    format = BlockFormat(table, piece, af.float32)

    def read(_: object) -> Tensor:
        pairs = parts["codes"].reshape(-1).view(af.uint8)
        codes = (pairs << 4 | pairs >> 4).view(table)[:count]  # the first of a pair is in the high nibble
        scales = _absmax(parts, nesting)
        blocks = af.arange(0, count, piece, device=scales.device) // block_size
        return joined(format, codes.reshape(shape), scales=scales[blocks])

    return LinearWeight(format, shape, read)


def _state(layer: Layer, part: str) -> Config:
    data = layer.split_off(part)
    stored = data.entries[part]
    values = None
    if stored.dtype is af.uint8 and stored.ndim == 1 and stored.shape[0] <= _LONGEST_STATE:
        with suppress(ValueError, RecursionError):
            values = json.loads(bytes(data[part].tolist()))
    if not isinstance(values, dict):
        raise layer.refusal(f"has a {part} that is no JSON object")
    return Config(values, f"{layer.source.name}: {layer.name}.{part}")


def _shape(state: Config) -> Shape:
    shape = state.get("shape", list)
    if not shape or not all(type(each) is int and each > 0 for each in shape):
        raise state.refusal(f"shape must be positive integers, and is {shape!r:.80}")
    return tuple(shape)


class _Nesting(NamedTuple):
    """Double quantization: the scales less `offset` are codes of 8 bits, in blocks with a scale each."""

    block_size: int
    offset: float


def _nesting(state: Config) -> _Nesting | None:
    if not any(name.startswith("nested_") for name in state.values):
        return None
    state.choice("nested_dtype", ("float32",))
    state.ignore("nested_offset")
    is_zero = state.values.get("nested_offset") == 0  # in a weight of zeros
    return _Nesting(state.get("nested_blocksize", int), 0.0 if is_zero else state.get("nested_offset", float))


def _check_sizes(
    layer: Layer, parts: LazyTensors, count: int, block_size: int, nesting: _Nesting | None
) -> None:
    codes = parts.entries["codes"]
    # For sharding, the bytes may be stored under any dtype, and are then padded to a whole element.
    bits = codes.dtype.storage_bits
    if codes.dtype.is_block or bits < 8 or codes.shape != (-(-count * 4 // bits), 1):
        raise layer.refusal(f"has codes of {format_and_shape(codes)}, which are not its {count} values")
    blocks = -(-count // block_size)
    sizes = {"absmax": blocks, "quant_map": 16}
    if nesting:
        sizes |= {"nested_absmax": -(-blocks // nesting.block_size), "nested_quant_map": 256}
    for name, size in sizes.items():
        x = parts.entries[name]
        are_codes = nesting is not None and name == "absmax"
        if x.shape != (size,) or not (x.dtype is af.uint8 if are_codes else x.dtype.is_float):
            raise layer.refusal(
                f"needs {size} {'bytes' if are_codes else 'floats'} as {name}, not {format_and_shape(x)}"
            )


def _absmax(parts: LazyTensors, nesting: _Nesting | None) -> Tensor:
    """Each block's scale. As in bitsandbytes, the product and then the sum are rounded to float32."""
    absmax = parts["absmax"]
    if nesting is None:
        return absmax
    blocks = af.arange(len(absmax), device=absmax.device) // nesting.block_size
    values = af.take(parts["nested_quant_map"].astype(af.float32), absmax)
    return values * parts["nested_absmax"][blocks] + nesting.offset
