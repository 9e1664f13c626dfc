"""From names, NumPy dtypes and Python types to formats, and from formats to NumPy dtypes."""

import re
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any, TypeAlias, cast

import numpy as np

from anyfloat.errors import FormatError
from anyfloat.formats.base import Format, IntegerFormat, known_names
from anyfloat.formats.floating import FloatFormat

FormatLike: TypeAlias = Format | str | np.dtype[Any] | type

_SHORT_NAMES = {
    "bf16": "bfloat16",
    "tf32": "tfloat32",
    "half": "float16",
    "single": "float32",
    "double": "float64",
    "e4m3": "float8_e4m3fn",
    "e8m0": "float8_e8m0fnu",
    "e2m3": "float6_e2m3fn",
    "e3m2": "float6_e3m2fn",
    "e2m1": "float4_e2m1fn",
    "fp8_tensor": "block[e4m3:allxall:float32]",
    "fp8_channel": "block[e4m3:all:float32]",
    "fp8_128x128": "block[e4m3:128x128:float32]",
    "bcomplex32": "complex[bfloat16]",
    "float8_e5m3fnu": "float8_e5m3fn_unsigned",
}
_PREFIXES = {"f": "float", "fp": "float", "c": "complex", "i": "int", "u": "uint"}
_PYTHON_TYPES: dict[Any, str] = {bool: "bool", int: "int64", float: "float32", complex: "complex64"}
_FLOAT = re.compile(
    r"(?:float(?P<bits>\d+)_)?e(?P<exponent>\d+)m(?P<mantissa>\d+)(?:b(?P<bias>-?\d+))?"
    r"_?(?P<specials>ieee|fnuz|fn|p3109|finite)?(?P<unsigned>_unsigned)?(?P<normal>_nosubnormals)?"
)
_LONGEST_NAME = 400
#: A class of formats that is made of others adds a function here, which reads its names or gives None.
parsers: list[Callable[[str], Format | None]] = []


def dtype(format: FormatLike, /) -> Format:
    """The format that a name, a NumPy or ml_dtypes dtype, or a Python number type stands for.

    >>> import anyfloat as af
    >>> af.dtype("BF16"), af.dtype("e4m3"), af.dtype("e5m6"), af.dtype(float)
    (bfloat16, float8_e4m3fn, float12_e5m6, float32)
    """
    if isinstance(format, Format):
        return format
    if isinstance(format, str):
        return _parse(format.strip().lower())
    if isinstance(format, type) and format in _PYTHON_TYPES:
        return _parse(_PYTHON_TYPES[format])
    if isinstance(format, np.dtype) or (isinstance(format, type) and issubclass(format, np.generic)):
        return _from_numpy(cast(Hashable, format))
    hint = ""
    if isinstance(format, int | tuple):
        hint = ". A shape is one tuple, as in zeros((2, 3)), and reshape changes it"
    raise FormatError(f"dtype: expected a format, its name or a NumPy dtype; got {format!r}{hint}")


@lru_cache(maxsize=256)
def _from_numpy(given: Any) -> Format:
    # Before 2.3, NumPy takes a family such as `floating` for its widest member.
    families = (np.number, np.integer, np.signedinteger, np.unsignedinteger)
    if all(given is not each for each in (*families, np.inexact, np.floating, np.complexfloating)):
        with suppress(TypeError):
            return _parse(np.dtype(given).name)
    raise FormatError(f"dtype: NumPy's {given} is not a number format that anyfloat has")


@lru_cache(maxsize=1024)
def _parse(given: str) -> Format:
    name = _SHORT_NAMES.get(given, given)
    if name in ("i4", "i8", "u4", "u8"):
        kind = _PREFIXES[name[0]]
        size = int(name[1])
        raise FormatError(
            f"dtype: {given!r} counts bytes in NumPy, else bits; write {kind}{size} or {kind}{8 * size}"
        )
    if short := re.fullmatch(r"(fp|[fciu])(\d+)", name):
        name = _PREFIXES[short[1]] + short[2]
    for format, known in known_names.items():
        if name in (known, known.partition("_")[2] if known.startswith("float") else known) and name:
            return format
    if len(name) <= _LONGEST_NAME:
        if integer := re.fullmatch(r"(u?)int(\d+)", name):
            return IntegerFormat(int(integer[2]), signed=not integer[1])
        if (match := _FLOAT.fullmatch(name)) and (floating := _float(match)):
            return floating
        for parser in parsers:
            if parsed := parser(name):
                return parsed
    raise FormatError(
        f"dtype: unknown format {given[:80]!r}. Use a built-in name ({', '.join(known_names.values())}), "
        "a short one such as bf16 or e4m3, or eXmY for a float with X exponent and Y mantissa bits"
    )


def _float(match: re.Match[str]) -> FloatFormat | None:
    format = FloatFormat(
        int(match["exponent"]),
        int(match["mantissa"]),
        bias=int(match["bias"]) if match["bias"] else None,
        specials=match["specials"] or "ieee",
        subnormals=not match["normal"],
        signed=not match["unsigned"],
    )
    return format if int(match["bits"] or format.bits) == format.bits else None


@cache
def numpy_dtype(format: Format) -> np.dtype[Any] | None:
    """The NumPy or ml_dtypes dtype with the same codes, if there is one. It may pad them to a byte."""
    if hasattr(format, "__numpy_dtype__"):
        return format.__numpy_dtype__
    import ml_dtypes  # slow to import, and most programs never need it

    for scalar in vars(ml_dtypes).values():
        if isinstance(scalar, type) and issubclass(scalar, np.generic):
            try:
                if dtype(scalar) is format:
                    return np.dtype(scalar)
            except FormatError:  # a type of a later ml_dtypes
                continue
    return None
