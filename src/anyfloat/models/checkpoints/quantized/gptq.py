"""GPTQ and AWQ: layers of `qweight`, `qzeros` and `scales`, with unsigned codes in 32-bit words."""

from __future__ import annotations

import re
from typing import NamedTuple

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.formats import BlockFormat, IntegerFormat
from anyfloat.io.lazy import Entry
from anyfloat.models.checkpoints.configs import Config
from anyfloat.models.checkpoints.quantized import act_order
from anyfloat.models.checkpoints.quantized.packing import from_words, to_signed, words_for
from anyfloat.models.checkpoints.quantized.parts import REMEDY, Layer, LinearWeight, joined
from anyfloat.models.checkpoints.quantized.schemes import Scheme

#: AutoGPTQ's own config, which older checkpoints have in place of a quantization_config.
GPTQ_FILE = "quantize_config.json"
#: These options say how the codes were found, which layers have them, or which kernels should run them.
_HARMLESS = """
    act_group_aware batch_size block_name_to_quantize cache_block_outputs damp_auto_increment damp_percent
    dataset disable_exllama do_fuse exllama_config fuse_max_seq_len lm_head max_input_length meta method
    model_file_base_name model_name_or_path model_seqlen module_name_preceding_first_block
    modules_in_block_to_quantize modules_to_fuse modules_to_not_convert mse pad_token_id quant_method
    tokenizer true_sequential use_cuda_fp16 use_exllama
""".split()  # noqa: SIM905
#: GPTQ's first format stores zero points less 1. AutoGPTQ subtracts it from each. GPTQModel subtracts these
#: words in turn from the packed ones, so that a zero point of 0 borrows from the next.
_SUBTRAHENDS = {2: (0x55555555,), 4: (0x11111111,), 8: (0x01010101,), 3: (0x24924924, 0x92492492, 0x49249249)}
#: From this version on, GPTQModel treats 3 bits as AutoGPTQ does. Before, the words above took 4 from each.
_GPTQMODEL_MENDED = (6, 1)
_EACH_LESS_1 = "gptq"
_WORDS_LESS_1 = "gptq by words"
LAYOUTS = (_EACH_LESS_1, _WORDS_LESS_1, "gptq_v2", "gemm", "gemv")
#: In AWQ's GEMM layout, column i of eight is in this nibble of their word.
_AWQ_NIBBLES = (0, 4, 1, 5, 2, 6, 3, 7)


def schemes_of(config: Config) -> list[Scheme]:
    """The scheme of a GPTQ or AWQ config, and those that its `dynamic` gives some layers."""
    overrides = config.section("dynamic")
    changes = [overrides.section(pattern).values for pattern in overrides.values]
    return [_scheme(config.updated(each)) for each in ({}, *changes)]


def _scheme(config: Config) -> Scheme:
    is_awq = config.values.get("quant_method") == "awq"
    if not is_awq:
        config.get("bits", int)
    bits = config.choice("bits", (4,) if is_awq else (2, 3, 4, 8))
    is_one_group = config.values.get("group_size", 128 if is_awq else -1) == -1
    group_size = None if is_one_group else config.get("group_size", int, 128)
    layout = _awq_layout(config) if is_awq else _gptq_layout(config, bits)
    config.choice("pack_dtype", ("int32",))
    config.choice("rotation", (None,))
    config.choice("is_marlin_format", (False,))
    is_scattered = config.get("desc_act", bool, False) and not config.get("static_groups", bool, False)
    has_zero_points = config.get("zero_point", bool, True) if is_awq else not config.get("sym", bool, False)
    config.ignore(*_HARMLESS, "backend", "dynamic", "group_size", "static_groups", "sym")
    config.check_all_known()
    needs_g_idx = is_scattered and not (is_awq or is_one_group)
    return Scheme(IntegerFormat(bits), (1, group_size), None, has_zero_points, needs_g_idx, layout)


def _named_layout(config: Config, options: tuple[str, ...], known: tuple[str, ...]) -> str:
    """Libraries name the layout by several options, in either case. The first that is given counts."""
    config.ignore(*options)
    given = [name for name in options if config.values.get(name) is not None]
    lowered = config.updated({name: config.get(name, str).lower() for name in given})
    layouts: list[str] = [lowered.choice(name, known) for name in given]
    return layouts[0] if layouts else known[0]


def _awq_layout(config: Config) -> str:
    if config.values.get("backend") == "llm-awq":
        raise config.refusal(f"backend='llm-awq' has a layout that is not supported; {REMEDY}")
    return _named_layout(config, ("version", "checkpoint_format", "format"), ("gemm", "gemv"))


def _gptq_layout(config: Config, bits: int) -> str:
    layout = _named_layout(config, ("checkpoint_format", "format"), (_EACH_LESS_1, "gptq_v2"))
    writers = str(config.section("meta").values.get("quantizer"))
    if layout == _EACH_LESS_1 and (writer := re.search(r"gptqmodel:(\d{1,9})\.(\d{1,9})", writers)):
        is_mended = bits == 3 and (int(writer[1]), int(writer[2])) >= _GPTQMODEL_MENDED
        return layout if is_mended else _WORDS_LESS_1
    return layout


def file_name(config: Config) -> str | None:
    """What AutoGPTQ calls the file of a model with this quantization_config."""
    options = config.values
    if options.get("quant_method") != "gptq":
        return None
    usual = f"gptq_model-{options.get('bits')}bit-{options.get('group_size')}g"
    return f"{options.get('model_file_base_name') or usual}.safetensors"


class _Reading(NamedTuple):
    scheme: Scheme
    rows: int
    columns: int

    @property
    def group_size(self) -> int:
        return min(self.scheme.tile[1] or self.columns, self.columns)

    @property
    def groups(self) -> int:
        return -(-self.columns // self.group_size)


def weight(layer: Layer, schemes: list[Scheme]) -> LinearWeight:
    parts = layer.split_off("qweight", "qzeros", "scales")
    g_idx = layer.take("g_idx")
    reading = _matching(layer, schemes, g_idx, *parts.entries.values())
    scheme, rows, columns = reading
    if g_idx is None and scheme.needs_g_idx:
        raise layer.refusal("lacks its g_idx, which desc_act calls for")
    order = None if g_idx is None else act_order.note_order(layer, g_idx, columns, scheme.tile[1])
    format = _format(scheme, parts.entries["scales"])

    def read(_: object) -> Tensor:
        codes, zero_points, scales = _unpacked(reading, *parts.values())
        codes = act_order.in_group_order(codes, order)
        if scheme.has_zero_points:
            return joined(format, codes, scales=scales, zero_points=zero_points)
        if af.any(zero_points != (middle := 1 << format.bits - 1)):
            raise layer.refusal(
                f"is symmetric by its config, and has zero points other than {middle}",
                "check that its checkpoint_format, and its sym or zero_point, are what it was written with",
            )
        return joined(format, to_signed(codes), scales=scales)

    return LinearWeight(format, (rows, columns), read)


def _format(scheme: Scheme, scales: Entry) -> BlockFormat:
    if not scheme.has_zero_points:
        return BlockFormat(scheme.element, scheme.tile[1], scales.dtype)
    unsigned = IntegerFormat(scheme.element.bits, signed=False)
    return BlockFormat(unsigned, scheme.tile[1], scales.dtype, zero_point=unsigned)


def _matching(
    layer: Layer, schemes: list[Scheme], g_idx: Tensor | None, codes: Entry, zeros: Entry, scales: Entry
) -> _Reading:
    """Find the one scheme that a layer's tensors fit.

    Of two that differ only in having zero points, the one with them is taken, since it holds both.
    """
    readings: dict[object, _Reading] = {}
    has_formats = codes.dtype is zeros.dtype is af.int32 and scales.dtype.is_float
    if has_formats and all(each.ndim == 2 and 0 not in each.shape for each in (codes, zeros, scales)):
        for scheme in sorted(schemes, key=lambda each: not each.has_zero_points):
            if reading := _fitting(scheme, g_idx, codes, zeros, scales):
                readings.setdefault((scheme.element, reading.group_size), reading)
    if len(readings) != 1:
        raise layer.misfit(bool(readings), codes=codes, zero_points=zeros, scales=scales, g_idx=g_idx)
    return next(iter(readings.values()))


def _fitting(
    scheme: Scheme, g_idx: Tensor | None, codes: Entry, zeros: Entry, scales: Entry
) -> _Reading | None:
    bits = scheme.element.bits
    if scheme.layout == "gemv":  # Rows of scales and of zero points are padded alike.
        reading = _Reading(scheme, codes.shape[0], codes.shape[1] * 8)
        words = zeros.shape[1]
        has_rows = zeros.shape[0] == reading.rows and scales.shape == (reading.rows, words * 8)
        multiple = {32: 4, 64: 2}.get(scheme.tile[1] or 0, 1)
        return reading if has_rows and words == -(-reading.groups // (8 * multiple)) * multiple else None
    rows = scales.shape[1]
    if scheme.layout == "gemm":
        reading = _Reading(scheme, rows, codes.shape[0])
        has_codes = codes.shape[1] * 8 == rows
    else:
        columns = codes.shape[0] * 32 // bits if g_idx is None else g_idx.size
        reading = _Reading(scheme, rows, columns)
        has_codes = codes.shape == (words_for(columns, bits), rows)
    if has_codes and zeros.shape == (reading.groups, words_for(rows, bits)):
        return reading if scales.shape[0] == reading.groups else None
    return None


def _unpacked(reading: _Reading, codes: Tensor, zeros: Tensor, scales: Tensor) -> tuple[Tensor, ...]:
    """The codes, zero points and scales, each with a row for each output."""
    scheme, rows, columns = reading
    bits = scheme.element.bits
    if scheme.layout == "gemv":
        groups = reading.groups
        return from_words(codes, bits, columns), from_words(zeros, bits, groups), scales[:, :groups]
    if scheme.layout == "gemm":
        return _from_awq_words(codes).T, _from_awq_words(zeros).T, scales.T
    if scheme.layout == _WORDS_LESS_1:
        subtrahends = _SUBTRAHENDS[bits]
        cycled = [subtrahends[n % len(subtrahends)] for n in range(zeros.shape[1])]
        zeros = zeros.view(af.uint32) + af.asarray(cycled, af.uint32, device=zeros.device)
    zero_points = from_words(zeros, bits, rows)
    if scheme.layout == _EACH_LESS_1:
        zero_points = zero_points + 1  # it wraps, as 0 did when it was stored
    return from_words(af.ascontiguousarray(codes.T), bits, columns), zero_points.T, scales.T


def _from_awq_words(words: Tensor) -> Tensor:
    nibbles = words.view(af.uint4).reshape(*words.shape, 8)
    return af.take(nibbles, af.asarray(_AWQ_NIBBLES, device=words.device), axis=2).reshape(len(words), -1)
