"""The built-in formats. Each is one record, made with the classes that users have."""

from anyfloat.formats.base import BoolFormat, Format, IntegerFormat, known_names
from anyfloat.formats.blocks import BlockFormat
from anyfloat.formats.compound import ComplexFormat
from anyfloat.formats.floating import FloatFormat
from anyfloat.formats.posits import PositFormat
from anyfloat.formats.tables import TableFormat

bool = BoolFormat()
int4, int8, int16, int32, int64 = (IntegerFormat(bits) for bits in (4, 8, 16, 32, 64))
uint4, uint8, uint16, uint32, uint64 = (IntegerFormat(bits, signed=False) for bits in (4, 8, 16, 32, 64))

float64 = FloatFormat(11, 52)
float32 = FloatFormat(8, 23)
tfloat32 = FloatFormat(8, 10)
float16 = FloatFormat(5, 10)
bfloat16 = FloatFormat(8, 7)
float8_e4m3fn = FloatFormat(4, 3, specials="fn")
float8_e5m2 = FloatFormat(5, 2)
float8_e4m3fnuz = FloatFormat(4, 3, specials="fnuz")
float8_e5m2fnuz = FloatFormat(5, 2, specials="fnuz")
float8_e8m0fnu = FloatFormat(8, 0, specials="fn", subnormals=False, signed=False)
float6_e2m3fn = FloatFormat(2, 3, specials="finite")
float6_e3m2fn = FloatFormat(3, 2, specials="finite")
float4_e2m1fn = FloatFormat(2, 1, specials="finite")
# The signed formats of 8 bits with infinities of IEEE P3109, by their precision.
binary8p1, binary8p2, binary8p3, binary8p4, binary8p5, binary8p6, binary8p7 = (
    FloatFormat(8 - precision, precision - 1, specials="p3109") for precision in range(1, 8)
)
posit8, posit16, posit32 = (PositFormat(bits) for bits in (8, 16, 32))

complex128 = ComplexFormat(float64)
complex64 = ComplexFormat(float32)
complex32 = ComplexFormat(float16)

# The OCP microscaling formats, and NVIDIA's two-level fp4.
mxfp8 = BlockFormat(float8_e4m3fn, 32, float8_e8m0fnu)
mxfp8_e5m2 = BlockFormat(float8_e5m2, 32, float8_e8m0fnu)
mxfp6 = BlockFormat(float6_e2m3fn, 32, float8_e8m0fnu)
mxfp6_e3m2 = BlockFormat(float6_e3m2fn, 32, float8_e8m0fnu)
mxfp4 = BlockFormat(float4_e2m1fn, 32, float8_e8m0fnu)
mxint8 = BlockFormat(int8, 32, float8_e8m0fnu, element_scale=2**-6)
nvfp4 = BlockFormat(float4_e2m1fn, 16, float8_e4m3fn, tensor_scale=float32)
# llama.cpp's block formats.
q8_0 = BlockFormat(int8, 32, float16, scale_rule="absmax", rounding="nearest_away")
q4_0 = BlockFormat(int4, 32, float16, scale_rule="signed", rounding="nearest_away")
q5_0 = BlockFormat("int5", 32, float16, scale_rule="signed", rounding="nearest_away")
q4_1 = BlockFormat(uint4, 32, float16, offset=float16, scale_rule="minmax", rounding="nearest_away")
q5_1 = BlockFormat("uint5", 32, float16, offset=float16, scale_rule="minmax", rounding="nearest_away")
# Its K-quants, whose scales and offsets are quantized in superblocks of 256 values.
q2_k = BlockFormat("uint2", 16, BlockFormat(uint4, 16, float16), offset=BlockFormat(uint4, 16, float16))
q3_k = BlockFormat("int3", 16, BlockFormat("int6", 16, float16))
q4_k = BlockFormat(uint4, 32, BlockFormat("uint6", 8, float16), offset=BlockFormat("uint6", 8, float16))
q5_k = BlockFormat("uint5", 32, BlockFormat("uint6", 8, float16), offset=BlockFormat("uint6", 8, float16))
q6_k = BlockFormat("int6", 16, BlockFormat(int8, 16, float16))

# The codebooks of llama.cpp's non-linear formats, and of QLoRA's NormalFloat as bitsandbytes has it.
_TABLES = {
    "iq4_table": TableFormat([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113]),
    "nf4_table": TableFormat(
        [
            *(-1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453),
            *(-0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0.0),
            *(0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224),
            *(0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0),
        ]
    ),
}
iq4_nl = BlockFormat(_TABLES["iq4_table"], 32, float16, scale_rule="search")
iq4_xs = BlockFormat(_TABLES["iq4_table"], 32, BlockFormat("int6", 8, float16))
nf4 = BlockFormat(_TABLES["nf4_table"], 64, float32)

BUILT_IN: dict[str, Format] = {name: value for name, value in globals().items() if isinstance(value, Format)}
known_names.update({format: name for name, format in (BUILT_IN | _TABLES).items()})
