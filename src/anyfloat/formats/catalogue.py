"""The built-in formats. Each is one record, made with the classes that users have."""

from anyfloat.formats.base import BoolFormat, Format, IntegerFormat, known_names
from anyfloat.formats.compound import BlockFormat, ComplexFormat
from anyfloat.formats.floating import FloatFormat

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

BUILT_IN: dict[str, Format] = {name: value for name, value in globals().items() if isinstance(value, Format)}
known_names.update({format: name for name, format in BUILT_IN.items()})
