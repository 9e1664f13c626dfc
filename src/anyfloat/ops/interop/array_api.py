"""The Array API's inspection functions for formats, devices and the library itself."""

from importlib import import_module
from types import ModuleType
from typing import Any

from anyfloat.core.arguments import check_choice
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, FormatError
from anyfloat.formats import (
    BUILT_IN,
    DEFAULTS,
    Format,
    FormatLike,
    arithmetic_format,
    float64,
    real_part,
)
from anyfloat.formats import dtype as resolve_format
from anyfloat.ops.interop.dtypes import format_of
from anyfloat.runtime.devices import CPU, Device, DeviceLike, devices, resolve
from anyfloat.runtime.views import MAX_RANK

__array_api_version__ = "2025.12"
_VERSIONS = (None, "2021.12", "2022.12", "2023.12", "2024.12", __array_api_version__)
#: The standard's names for kinds of format, with NumPy's letters.
_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}
_STANDARD = (
    "bool",
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *("float32", "float64", "complex64", "complex128"),
)


def can_cast(from_: FormatLike | Tensor, to: FormatLike, /) -> bool:
    """Whether `to` holds every value of a format. As in NumPy, float64 counts as holding all integers.

    >>> import anyfloat as af
    >>> af.can_cast("e4m3", "bf16"), af.can_cast("e4m3", "e5m2"), af.can_cast(af.int4, "e4m3")
    (True, False, True)
    """
    source = format_of(from_)
    target = resolve_format(to)
    if source is target or target.kind == "b" or (source.kind == "c" and target.kind != "c"):
        return source is target
    held = real_part(target)
    if source.is_block:
        source = arithmetic_format(source)
    if source.kind in "fc":
        return held.is_float and held.holds(real_part(source))
    return held is float64 or held.holds(source)


def _is_of(op: str, format: Format, kind: Any) -> bool:
    if isinstance(kind, tuple):
        return sum(_is_of(op, format, each) for each in kind) > 0  # a bad kind raises wherever it stands
    if isinstance(kind, str) and kind in _KINDS:
        return format.kind in _KINDS[kind]
    try:
        return format is resolve_format(kind)
    except FormatError:
        raise ArgumentError(
            f"{op}: kind must be a format, one of {', '.join(map(repr, _KINDS))}, or a tuple of those; "
            f"got {kind!r}"
        ) from None


def isdtype(dtype: FormatLike, kind: FormatLike | tuple[FormatLike, ...]) -> bool:
    """Whether a format is a given one, or of a kind, or any of a tuple of those.

    The kinds are `"bool"`, `"signed integer"`, `"unsigned integer"`, `"integral"`, `"real floating"`
    (block formats too), `"complex floating"` and `"numeric"`.

    >>> import anyfloat as af
    >>> af.isdtype(af.mxfp4, "real floating"), af.isdtype(af.int4, ("bool", af.int8))
    (True, False)
    """
    return _is_of("isdtype", resolve_format(dtype), kind)


class _Info:
    def capabilities(self) -> dict[str, bool | int]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": MAX_RANK}

    def default_device(self) -> Device:
        return CPU

    def devices(self) -> tuple[Device, ...]:
        return devices()

    def default_dtypes(self, *, device: DeviceLike = None) -> dict[str, Format]:
        resolve(device)
        kinds = {"real floating": float, "complex floating": complex, "integral": int, "indexing": int}
        return {kind: DEFAULTS[python_type] for kind, python_type in kinds.items()}

    def dtypes(
        self, *, device: DeviceLike = None, kind: str | tuple[str, ...] | None = None
    ) -> dict[str, Format]:
        """The standard's own formats that a device holds. The standard forbids listing any others."""
        held = {name: BUILT_IN[name] for name in _STANDARD if resolve(device)._holds(BUILT_IN[name])}
        return {name: each for name, each in held.items() if kind is None or _is_of("dtypes", each, kind)}


def __array_namespace_info__() -> _Info:
    """The standard's `capabilities`, `default_device`, `default_dtypes`, `devices` and `dtypes`.

    >>> import anyfloat as af
    >>> af.__array_namespace_info__().default_dtypes()["real floating"]
    float32
    """
    return _Info()


def array_namespace(x: Tensor, /, *, api_version: str | None = None) -> ModuleType:
    """The module with the Array API's functions, which is `anyfloat` for every version of the standard."""
    check_choice("__array_namespace__", "api_version", api_version, _VERSIONS)
    return import_module("anyfloat")
