"""Finding the layer and the line of a model that an op or an error comes from."""

import os
import re
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from types import CodeType, FrameType

import torch

import anyfloat
from anyfloat.core.interception import Origin

#: The name of the attribute that holds the model in the module which is exported.
ROOT = "model"

_LINE = "anyfloat_line"
_FRAME = re.compile(r'File "([^"]+)", line (\d+)')
# The paths of the files in these folders begin so.
_ANYFLOAT = f"{Path(anyfloat.__file__).parent}{os.sep}"
_TORCH = f"{Path(torch.__file__).parent}{os.sep}"
_LAYERS = f"{Path(torch.nn.modules.__file__).parent}{os.sep}"
_STANDARD = f"{Path(re.__file__).parents[1]}{os.sep}"


def origin_of(node: torch.fx.Node) -> Origin:
    paths = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    line = node.meta.get("custom", {}).get(_LINE) or _own_line(frames)
    return Origin(_dotted(paths[-1]) if paths else "", line)


@contextmanager
def noting_line(outermost: CodeType) -> Iterator[None]:
    """Give a block whose nodes keep the present line. An export's own traces show only `forward` methods."""
    stack = takewhile(lambda entry: entry[0].f_code is not outermost, traceback.walk_stack(sys._getframe()))
    line = line_among([*stack][::-1])
    with torch.fx.traceback.preserve_node_meta(), torch.fx.traceback.annotate({_LINE: line}):
        yield


def line_among(stack: Iterable[tuple[FrameType, int]]) -> str:
    """Give the model's line in a stack. PyTorch's generated code has no file, and nor has `python -c`."""
    return _own_line(
        (frame.f_code.co_filename, line)
        for frame, line in stack
        if frame.f_code.co_filename != "<string>" or frame.f_globals.get("__name__") == "__main__"
    )


def _own_line(frames: Iterable[tuple[str, object]]) -> str:
    """Give the innermost "file:line" of the model's own code, or else of one of PyTorch's layers."""
    lines = [f"{file}:{line}" for file, line in frames if not _is_machinery(file)]
    own = [each for each in lines if not each.startswith(_TORCH)]
    return (own or lines or [""])[-1]


def described(origin: Origin) -> str:
    """Give the end of a message, which says where its cause is."""
    layer = f" in {origin.layer}" if origin.layer else ""
    return f"{layer} at {origin.line}" if origin.line else layer


def _is_machinery(file: str) -> bool:
    if file.startswith(_TORCH):
        return not file.startswith(_LAYERS) or file.endswith("module.py")
    is_standard = file.startswith(_STANDARD) and "-packages" not in file
    return is_standard or file.startswith((_ANYFLOAT, "<eval_with_key>", "<frozen"))


def _dotted(path: str) -> str:
    """Dynamo writes a path as Python, such as `L['self']._modules['layers'][0]`."""
    path = re.sub(r"\._modules(?=\[)", "", path)
    return ".".join(re.findall(r"\w+", path)[2:] if path.startswith(("L[", "G[")) else path.split(".")[1:])
