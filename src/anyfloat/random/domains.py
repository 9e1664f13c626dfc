"""The values that a distribution's parameter may take, and the formats that its samples may have."""

from typing import Any, Literal

from anyfloat.core.tensor import Tensor
from anyfloat.errors import FormatError
from anyfloat.formats import Format, FormatLike, float32, float64, int64, real_part
from anyfloat.formats import dtype as resolve_format
from anyfloat.ops.elementwise.rounding import floor
from anyfloat.ops.interop.dtypes import finfo
from anyfloat.random.common import parameter, require
from anyfloat.runtime.devices import Device

Domain = Literal["finite", "from zero", "positive", "probability", "whole"]


def checked(op: str, name: str, given: Any, domain: Domain, wide: Format) -> Tensor:
    """A parameter on the host in float64, which stays in its domain when it is rounded to `wide`."""
    x = parameter(op, name, given)
    limits = finfo(wide)
    if domain == "whole":
        end = 2 / limits.eps
        need = f"a whole {name} from 0 and below {end:.0f}, as counts are drawn in {wide} here"
        require(op, need, lambda x: (x >= 0) & (x < end) & (floor(x) == x), x)
        return x
    least = {"finite": -limits.max, "positive": limits.smallest_normal * 256}.get(domain, 0.0)
    most = 1.0 if domain == "probability" else limits.max
    sign = f"{name} above 0, with " if domain == "positive" else ""
    require(op, f"{sign}{least:.3g} <= {name} <= {most:.3g}", lambda x: (x >= least) & (x <= most), x)
    return x


def float_format(op: str, dtype: FormatLike | None) -> Format:
    format = float32 if dtype is None else resolve_format(dtype)
    if format.kind not in "fc":
        raise FormatError(f"{op}: needs a float format, got {format}; see integers")
    return format


def real_format(op: str, dtype: FormatLike | None) -> Format:
    format = float_format(op, dtype)
    if format.kind == "c":
        raise FormatError(f"{op}: its samples are real, got {format}; draw {real_part(format)} and convert")
    return format


def count_format(op: str, dtype: FormatLike | None) -> Format:
    format = int64 if dtype is None else resolve_format(dtype)
    if format.kind == "b":
        raise FormatError(f"{op}: bool cannot hold a count; give an integer format, or see bernoulli")
    return format


def counting_format(device: Device) -> Format:
    """The format that counts are drawn in. float32 cannot tell neighbouring ones apart from 2^24 up."""
    return float64 if device._holds(float64) else float32
