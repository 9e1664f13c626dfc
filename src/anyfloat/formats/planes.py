"""The buffers that a tensor of a format is stored in."""

from __future__ import annotations

from enum import IntEnum
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from anyfloat.formats.base import Format


class Level(IntEnum):
    """Which elements share one entry of a plane. A layout has an index for each of the first three."""

    ELEMENT = 0
    BLOCK = 1
    SUPERBLOCK = 2
    TENSOR = 3


class Plane(NamedTuple):
    """One buffer: the codes of a plain format, one for each element, block, superblock or tensor."""

    name: str
    format: Format
    level: Level


class Part(NamedTuple):
    """The codes, scales, offsets, zero points or tensor scale of a block tensor, as a tensor of their own.

    Its format may be a block format again. `planes` are the numbers of its planes among the whole's.
    """

    format: Format
    level: Level
    planes: range
