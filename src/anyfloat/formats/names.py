"""From names, NumPy dtypes and Python types to formats, and from formats to NumPy dtypes."""

import re
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any, TypeAlias, cast

import numpy as np

from anyfloat.errors import FormatError
from anyfloat.formats.base import Format, IntegerFormat, known_names
from anyfloat.formats.fixed import FixedFormat
from anyfloat.formats.floating import FloatFormat
from anyfloat.formats.posits import PositFormat
from anyfloat.formats.tables import TableFormat, by_digest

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
#: A built-in float may be named without this, as in "e5m2".
_WIDTH = re.compile(r"^float\d+_")
_P3109 = re.compile(r"binary(?P<bits>\d+)p(?P<precision>\d+)(?P<sign>[su])?(?P<domain>[ef])?")
#: A name that lists a table's values may be long, but no number in it.
_LONG_NUMBER = re.compile(r"\d{40}")
_DEEPEST_NAME = 12
#: A class of formats that this file does not import adds a function here. It reads a name, or gives None.
parsers: list[Callable[[str], Format | None]] = []


def dtype(format: FormatLike, /) -> Format:
    """The format that a name, a dtype of NumPy, ml_dtypes or PyTorch, or a Python number type stands for.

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
    if (type(format).__module__, type(format).__name__) == ("torch", "dtype"):
        return _parse(str(format).removeprefix("torch."))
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
        if name in (known, _WIDTH.sub("", known)):
            return format
    if name.count("[") <= _DEEPEST_NAME and not _LONG_NUMBER.search(name):
        for parser in (_integer, _float, _flushing, _p3109, _posit, _fixed, _table, *parsers):
            if parsed := parser(name):
                return parsed
    raise FormatError(
        f"dtype: unknown format {given[:80]!r}. Use a built-in name ({', '.join(known_names.values())}), "
        "a short one such as bf16 or e4m3, eXmY for a float with X exponent and Y mantissa bits, or one like "
        "int12, posit10, fixed16_8 or table[-1,0,1]"
    )


def split_outside_brackets(text: str, separator: str) -> list[str]:
    """Split at a separator, but not within the brackets of a format's name."""
    pieces: list[list[str]] = []
    depth = 0
    for piece in text.split(separator):
        if depth > 0:
            pieces[-1].append(piece)
        else:
            pieces.append([piece])
        depth += piece.count("[") - piece.count("]")
    return [separator.join(each) for each in pieces]


def _integer(name: str) -> Format | None:
    match = re.fullmatch(r"(u?)int(\d+)", name)
    return match and IntegerFormat(int(match[2]), signed=not match[1])


def _posit(name: str) -> Format | None:
    match = re.fullmatch(r"posit(\d+)(?:_?es(\d+))?", name)
    return match and PositFormat(int(match[1]), int(match[2] or 2))


def _fixed(name: str) -> Format | None:
    match = re.fullmatch(r"(u?)fixed(\d+)_(-?\d+)", name)
    return match and FixedFormat(int(match[2]), int(match[3]), signed=not match[1])


def _table(name: str) -> Format | None:
    if re.fullmatch(r"table\d+_[0-9a-f]{12}", name):
        if name not in by_digest:
            raise FormatError(
                f"dtype: {name} names a table by a digest of its values, and this program has not made that "
                "table. Make it with TableFormat(values), or write table[v0,v1,...]"
            )
        return by_digest[name]
    if not (match := re.fullmatch(r"table\[(.*)\]", name)):
        return None
    try:
        values = [float(each) for each in match[1].split(",")] if match[1].strip() else []
    except ValueError:
        raise FormatError(f"dtype: cannot read {name[:80]!r}; list numbers, as in table[-1,0,1]") from None
    return TableFormat(values)


def _p3109(name: str) -> Format | None:
    """P3109's names: width, precision, signed or unsigned, and extended (with infinity) or finite."""
    if not (match := _P3109.fullmatch(name)):
        return None
    signed = match["sign"] != "u"
    bits = int(match["bits"])
    precision = int(match["precision"])
    if not 1 <= precision <= bits - signed:
        raise FormatError(f"dtype: {name} has {bits} bits, and so a precision of 1 to {bits - signed}")
    specials = "fnuz" if match["domain"] == "f" else "p3109"
    return FloatFormat(bits - signed - precision + 1, precision - 1, specials=specials, signed=signed)


def _flushing(name: str) -> Format | None:
    base = _parse(name.removesuffix("_ftz")) if name.endswith("_ftz") and name.count("_ftz") == 1 else None
    if not isinstance(base, FloatFormat):
        return None
    options: dict[str, Any] = {
        key: getattr(base, key) for key in ("bias", "specials", "subnormals", "signed")
    }
    return FloatFormat(base.exponent_bits, base.mantissa_bits, **options, flush_subnormals=True)


def _float(name: str) -> Format | None:
    if not (match := _FLOAT.fullmatch(name)):
        return None
    format = FloatFormat(
        int(match["exponent"]),
        int(match["mantissa"]),
        bias=int(match["bias"]) if match["bias"] else None,
        specials=match["specials"] or "ieee",
        subnormals=not match["normal"],
        signed=not match["unsigned"],
    )
    if match["bits"] and int(match["bits"]) != format.bits:
        raise FormatError(f"dtype: the fields of {name} take {format.bits} bits; write {format}")
    return format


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
