"""anyfloat's own folder, which holds any model in any formats."""

from __future__ import annotations

import json
from pathlib import Path

from anyfloat.formats import Format
from anyfloat.models.architectures.layers import MatrixLayer
from anyfloat.models.architectures.pretrained import Model
from anyfloat.models.checkpoints import saving
from anyfloat.models.export.target import Target
from anyfloat.runtime.block_specs import packed_bytes

#: Beside its name, a plane takes at most this many bytes of the header of safetensors, as does a description.
_ENTRY_BYTES = 200
#: The header's own fields and the config's section "anyfloat" take at most this many, beside their layers.
_SECTION_BYTES = 1024


class FolderTarget(Target):
    name = "anyfloat"
    is_file = False

    def refusal(self, layer: str, format: Format, compute: Format | None = None) -> str | None:
        return None

    def matrix_bytes(self, layer: str, format: Format) -> int:
        description = (len(format.planes) + 1) * (len(layer) + _ENTRY_BYTES) + len(format.name)
        return tensor_bytes(self.model._matrix_layers()[layer], format) + description

    def fixed_bytes(self) -> int:
        model = self.model
        files, _ = model._files.read()
        matrices = {f"{name}.weight" for name in model._matrix_layers()}
        others = sum(
            x.nbytes + len(name) + _ENTRY_BYTES
            for name, x in model.state_dict().items()
            if name not in matrices
        )
        config = len(json.dumps(model.config, indent=2)) + _SECTION_BYTES
        return sum(map(len, files.values())) + others + config

    def write(self, path: Path, model: Model) -> None:
        saving.save(path, model)


def tensor_bytes(layer: MatrixLayer, format: Format) -> int:
    """What a layer's matrix takes in memory, with any blocks along its summed axis."""
    weight = layer.weight
    if format is weight.dtype:
        return weight.nbytes
    return packed_bytes(format, weight.shape if layer.summed else weight.shape[::-1], 1)
