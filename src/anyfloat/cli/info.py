"""`anyfloat info`."""

import platform
import textwrap
from itertools import starmap

from anyfloat.backends.driver import Capabilities
from anyfloat.errors import DeviceError
from anyfloat.formats import BUILT_IN, Format
from anyfloat.ops.interop.dtypes import finfo
from anyfloat.runtime import disk_cache
from anyfloat.runtime.devices import Device, holds, survey
from anyfloat.sweep.tables import bytes_text
from anyfloat.version import __version__


def description() -> str:
    """The version, kernel cache, devices and formats, which a report of a fault should begin with."""
    heading = [
        f"anyfloat {__version__}, Python {platform.python_version()}, {platform.system()}",
        f"kernel cache: {_cache()}",
    ]
    formats = list(BUILT_IN.values())
    sections = (
        heading,
        *starmap(_device, survey().items()),
        _floats(formats),
        _blocks(formats),
        _others(formats),
    )
    return "\n\n".join("\n".join(lines) for lines in sections)


def _cache() -> str:
    try:
        folder = disk_cache.folder()
    except RuntimeError:  # there is no home folder
        return "none; set ANYFLOAT_CACHE_DIR"
    try:
        sizes = [file.stat().st_size for file in folder.glob("*.kernel")]
    except OSError:
        return f"{folder} (cannot be read)"
    return f"{folder} ({len(sizes)} kernels, {bytes_text(sum(sizes))})"


def _fact(name: str, text: str) -> list[str]:
    return textwrap.wrap(text or "none", 80, initial_indent=f"  {name:<11}", subsequent_indent=" " * 13)


def _device(name: str, device: Device | DeviceError) -> list[str]:
    if isinstance(device, DeviceError):
        return [f"device {name}: cannot be used", *_fact("why", str(device).removeprefix(f"{name}: "))]
    capabilities = device._driver.capabilities
    free, total = device._driver.memory()
    facts = capabilities.details | abilities(capabilities)
    if total is not None:
        facts["memory"] = bytes_text(total) + ("" if free is None else f", {bytes_text(free)} free")
    heading = f"device {name}: {capabilities.description}"
    if capabilities.is_software:
        heading += " (software)"
    return [heading, *(line for each, text in facts.items() for line in _fact(each, text))]


def abilities(capabilities: Capabilities) -> dict[str, str]:
    """A device's capabilities in words."""
    lacking = [name for name, each in BUILT_IN.items() if not holds(capabilities, each)]
    largest = capabilities.largest_buffer
    return {
        "formats": f"all but {', '.join(lacking)} and your own that are computed in float64"
        if lacking
        else "all",
        "int64": "native" if capabilities.native_int64 else "emulated",
        "arithmetic": "IEEE 754"
        if capabilities.exact_arithmetic
        else "within 8 ulp; casts, integers and comparisons exact",
        "streams": "several" if capabilities.has_streams else "one",
        "a tensor": f"up to {largest >> 20} MiB" if largest else "up to the memory",
    }


def _floats(formats: list[Format]) -> list[str]:
    lines = [f"{'float formats':<18}{'bits':>5}{'largest':>12}{'smallest':>12}{'epsilon':>12}  specials"]
    for format in formats:
        if format.is_float:
            limits = finfo(format)
            numbers = f"{limits.max:>12.5g}{limits.smallest_subnormal:>12.3g}{limits.eps:>12.3g}"
            has_special = {"inf": format.has_infinity, "NaN": format.has_nan}
            specials = ", ".join(name for name, has in has_special.items() if has) or "none"
            lines.append(f"  {format.name:<16}{format.bits:>5}{numbers}  {specials}")
    return lines


def _scale_text(scale: Format) -> str:
    if not scale.is_block:
        return scale.name
    return f"{scale.code_format}, times a {scale.as_block.scale} for every {scale.tile[0]}"


def _blocks(formats: list[Format]) -> list[str]:
    lines = [f"{'block formats':<18}{'bits':>7}  {'element':<15}{'block':>6}  scale"]
    for format in formats:
        if format.is_block:
            own = format.as_block
            scales = _scale_text(own.scale) + (f", times one {own.tensor_scale}" if own.tensor_scale else "")
            scales += ", and an offset likewise" if own.offset else ""
            lines.append(
                f"  {own.name:<16}{own.bits_per_value:>7g}  {own.element.name:<15}{own.tile[0]:>6}  {scales}"
            )
    return lines


def _others(formats: list[Format]) -> list[str]:
    return [
        "other formats",
        *_fact("complex", " ".join(format.name for format in formats if format.kind == "c")),
        *_fact("exact", " ".join(format.name for format in formats if format.kind in "biu")),
        *_fact(
            "your own",
            "eXmY, such as e5m6; int12; fixed16_8; table[-1,0,1]; complex[bf16]; block[e2m1:64:e8m0]",
        ),
    ]
