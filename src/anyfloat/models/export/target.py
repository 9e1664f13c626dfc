"""What a kind of file can hold of one model, which is known before any of its weights is converted."""

from __future__ import annotations

from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar

from anyfloat.formats import Format
from anyfloat.models.architectures.pretrained import Model


class Target(ABC):
    """A kind of file, as it would hold one model.

    The model may be in any formats. The constructor raises `ModelError` if no formats would make it fit.
    Layers are named as in `model.formats`.
    """

    name: ClassVar[str]
    #: Whether it writes one file, and not a folder.
    is_file: ClassVar[bool]

    def __init__(self, model: Model) -> None:
        self.model = model

    @property
    def kept(self) -> dict[str, Format]:
        """The layers that it cannot hold quantized, each with the format that it gets."""
        return {}

    @property
    def fused(self) -> list[tuple[str, ...]]:
        """The sets of layers that must share a format, and any tensor scale."""
        return []

    def candidates(self) -> list[Format]:
        """The formats that a search chooses from, widest first. With none, the search uses its own."""
        return []

    def format_named(self, name: str) -> Format | None:
        """The format that a name of the target's own stands for, such as `int4`."""
        return None

    @abstractmethod
    def refusal(self, layer: str, format: Format, compute: Format | None = None) -> str | None:
        """Why a layer cannot have these formats of weights and inputs, and what would do; or None."""

    @abstractmethod
    def matrix_bytes(self, layer: str, format: Format) -> int:
        """What a layer's matrix takes on the disk, at most."""

    @abstractmethod
    def fixed_bytes(self) -> int:
        """What all else takes on the disk, at most, whatever the formats are."""

    @abstractmethod
    def write(self, path: Path, model: Model) -> None:
        """Write this model, or a copy of it in other formats, as a new file or into an empty folder.

        It raises `ModelError` before it writes if a layer is refused.
        """
