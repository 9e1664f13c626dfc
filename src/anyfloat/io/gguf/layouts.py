"""Where the bits of each plane of a block format lie in a GGUF block. Reading and writing both use it."""

from typing import NamedTuple

from anyfloat.formats import BlockFormat, Format, catalogue


class Field(NamedTuple):
    """`width` bits of each of some codes, which are stored from a block's `byte` on.

    The lowest bits of `run` bytes belong to `run` codes in a row, their next bits to the next `run` codes,
    and so on until those bytes are full and the next `run` begin. So a run of 1 is a little-endian stream.
    The bits below `bit` in each byte belong to another field.
    """

    byte: int
    width: int
    run: int = 1
    bit: int = 0

    def runs_per_byte(self, length: int) -> int:
        """How many runs share their bytes, in a block with `length` codes."""
        return min((8 - self.bit) // self.width, length // self.run)


class Codes(NamedTuple):
    """A block's entries of one plane. Several records for one plane take equal shares of it, in order."""

    plane: str
    #: The fields that make up each code, from its lowest bits to its highest.
    fields: tuple[Field, ...]
    #: These bits are stored inverted.
    flipped: int = 0
    #: A further code that llama.cpp reads as +0, and that means something else in the plane's format.
    zero: int | None = None


class BlockLayout(NamedTuple):
    """A stored block of `length` values in `nbytes` bytes."""

    format: BlockFormat
    length: int
    nbytes: int
    codes: tuple[Codes, ...]
    #: What llama.cpp reads a scale byte of 255 as, if the format reads it as NaN. The scales come first then.
    scale_255: str | None = None


def _half(plane: str, byte: int) -> Codes:
    return Codes(plane, (Field(byte, 16),))


def _negated_half(byte: int) -> Codes:
    """A K-quant's `dmin`, whose products are subtracted where an offset is added."""
    return Codes("offsets_scales", (Field(byte, 16),), flipped=0x8000)


def _unsigned(plane: str, *fields: Field) -> Codes:
    return Codes(plane, fields)


def _biased(plane: str, *fields: Field) -> Codes:
    """Signed integers with half their range added, which is two's complement with the top bit inverted."""
    return Codes(plane, fields, flipped=1 << sum(field.width for field in fields) - 1)


#: The first 16 bytes of Q4_K and Q5_K. The last four scales and offsets have their top bits above the first.
_K_SCALES = (
    _half("scales_scales", 0),
    _negated_half(2),
    _unsigned("scales", Field(4, 6, run=4)),
    _unsigned("scales", Field(12, 4, run=4), Field(4, 2, run=4, bit=6)),
    _unsigned("offsets", Field(8, 6, run=4)),
    _unsigned("offsets", Field(12, 4, run=4, bit=4), Field(8, 2, run=4, bit=6)),
)

_Q4_0 = (_half("scales", 0), _biased("codes", Field(2, 4, run=16)))
_Q4_1 = (_half("scales", 0), _half("offsets", 2), _unsigned("codes", Field(4, 4, run=16)))
_Q5_0 = (_half("scales", 0), _biased("codes", Field(6, 4, run=16), Field(2, 1)))
_Q5_1 = (_half("scales", 0), _half("offsets", 2), _unsigned("codes", Field(8, 4, run=16), Field(4, 1)))
_Q8_0 = (_half("scales", 0), _unsigned("codes", Field(2, 8)))
_Q2_K = (
    _unsigned("scales", Field(0, 4, run=16)),
    _unsigned("offsets", Field(0, 4, run=16, bit=4)),
    _unsigned("codes", Field(16, 2, run=32)),
    _half("scales_scales", 80),
    _negated_half(82),
)
_Q3_K = (
    _biased("codes", Field(32, 2, run=32), Field(0, 1, run=32)),
    _biased("scales", Field(96, 4, run=8), Field(104, 2, run=4)),
    _half("scales_scales", 108),
)
_Q4_K = (*_K_SCALES, _unsigned("codes", Field(16, 4, run=32)))
_Q5_K = (*_K_SCALES, _unsigned("codes", Field(48, 4, run=32), Field(16, 1, run=32)))
_Q6_K = (
    _biased("codes", Field(0, 4, run=64), Field(128, 2, run=32)),
    _unsigned("scales", Field(192, 8)),
    _half("scales_scales", 208),
)
_IQ4_NL = (_half("scales", 0), _unsigned("codes", Field(2, 4, run=16)))
_IQ4_XS = (
    _half("scales_scales", 0),
    _biased("scales", Field(4, 4), Field(2, 2)),
    _unsigned("codes", Field(8, 4, run=16)),
)
# llama.cpp's e2m1 has no -0. The scales of its NVFP4 have no sign, and e4m3's NaN stands for 0.
_MXFP4 = (_unsigned("scales", Field(0, 8)), Codes("codes", (Field(1, 4, run=16),), zero=8))
_NVFP4 = (Codes("scales", (Field(0, 7, run=4),), zero=0x7F), Codes("codes", (Field(4, 4, run=8),), zero=8))

#: The layouts by the numbers of their GGML types.
LAYOUTS = {
    2: BlockLayout(catalogue.q4_0, 32, 18, _Q4_0),
    3: BlockLayout(catalogue.q4_1, 32, 20, _Q4_1),
    6: BlockLayout(catalogue.q5_0, 32, 22, _Q5_0),
    7: BlockLayout(catalogue.q5_1, 32, 24, _Q5_1),
    8: BlockLayout(catalogue.q8_0, 32, 34, _Q8_0),
    10: BlockLayout(catalogue.q2_k, 256, 84, _Q2_K),
    11: BlockLayout(catalogue.q3_k, 256, 110, _Q3_K),
    12: BlockLayout(catalogue.q4_k, 256, 144, _Q4_K),
    13: BlockLayout(catalogue.q5_k, 256, 176, _Q5_K),
    14: BlockLayout(catalogue.q6_k, 256, 210, _Q6_K),
    20: BlockLayout(catalogue.iq4_nl, 32, 18, _IQ4_NL),
    23: BlockLayout(catalogue.iq4_xs, 256, 136, _IQ4_XS),
    39: BlockLayout(catalogue.mxfp4, 32, 17, _MXFP4, scale_255="2^128"),
    40: BlockLayout(catalogue.nvfp4, 64, 36, _NVFP4, scale_255="480"),
}
#: The format of each GGML type that is kept as it is.
FORMATS: dict[int, Format] = {
    0: catalogue.float32,
    1: catalogue.float16,
    24: catalogue.int8,
    25: catalogue.int16,
    26: catalogue.int32,
    27: catalogue.int64,
    28: catalogue.float64,
    30: catalogue.bfloat16,
    **{type: layout.format for type, layout in LAYOUTS.items()},
}
