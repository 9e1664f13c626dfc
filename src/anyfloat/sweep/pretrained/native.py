"""Whether anyfloat's own architectures take a config, which is found out without its weights."""

from __future__ import annotations

from pathlib import Path

from anyfloat.errors import ModelError
from anyfloat.models.checkpoints.loading import _settings
from anyfloat.models.checkpoints.weights import Weights
from anyfloat.models.sources import Source
from anyfloat.runtime.devices import CPU


class _Accepted(Exception):
    """An architecture has read its options, and asks for its first tensor."""


class _Unread(Weights):
    def _usual_file(self) -> Path:
        raise _Accepted


def refuses_config(name_or_folder: str) -> bool:
    source = Source(name_or_folder)
    try:
        architecture, config, formats, compute = _settings(source, None, None)
        architecture(config, _Unread(source, config, formats, compute, CPU))
    except _Accepted:
        pass
    except ModelError:
        return True
    return False
