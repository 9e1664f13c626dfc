"""What the target of `anyfloat sweep` is."""

import errno
import re
from pathlib import Path
from typing import Literal, NamedTuple

from anyfloat.errors import ArgumentError, FileFormatError

#: In a folder, the first pattern that matches anything decides.
_CHECKPOINTS = ("*.safetensors.index.json", "model.safetensors", "*.safetensors", "*.gguf", "*.npz", "*.npy")
_HUB_NAME = re.compile(r"(\w[\w.-]*)/\w[\w.-]*")
#: The hub gives out no more names without an owner. Of the old ones, these have a known architecture.
_OWNERLESS = ("gpt2", "gpt2-medium", "gpt2-large", "gpt2-xl", "distilgpt2")
#: Hub names have dots too, as in resnet18.a1_in1k and Qwen2.5-0.5B, but these endings are those of files.
_FILE_NAME = re.compile(r".*\.(safe\w*|np[yz]|gguf|json|bin|pth?|ckpt|onnx|h5|txt)", re.IGNORECASE)


class Target(NamedTuple):
    kind: Literal["workload", "script", "checkpoint", "model"]
    name: str = ""
    function: str = ""
    #: This says why something that has a config is swept as mere weights.
    remark: str = ""


def target_of(given: str | None) -> Target:
    if given is None:
        return Target("workload")
    file, _, function = (given, "", "") if given.endswith(".py") else given.rpartition(":")
    if file.endswith(".py"):
        return Target("script", str(Path(file).expanduser()), function)
    path = Path(given).expanduser()
    if given and path.is_dir():
        return _folder(given, path)
    if given and path.exists():
        return Target("checkpoint", str(path))
    # A mistyped path must not be sent to the hub.
    if given in _OWNERLESS or (
        (match := _HUB_NAME.fullmatch(given))
        and not _FILE_NAME.fullmatch(given)
        and not Path(match[1]).is_dir()
    ):
        return _on_hub(given)
    message = "no such file; the target is a checkpoint, a folder, file.py:function, or owner/name on the hub"
    raise FileNotFoundError(errno.ENOENT, message, given)


def _architecture(config: Path) -> tuple[object, bool | None]:
    """The architecture's name, and whether it is a language model's, which is None if it is unknown."""
    from anyfloat.models import LanguageModel
    from anyfloat.models.checkpoints.loading import architecture_of
    from anyfloat.models.reading import read_json

    name, known = architecture_of(read_json(config))
    return name, None if known is None else issubclass(known, LanguageModel)


def _folder(given: str, folder: Path) -> Target:
    remark = ""
    if (folder / "config.json").is_file():
        try:
            name, is_language = _architecture(folder / "config.json")
        except FileFormatError as error:
            remark = str(error)
        else:
            if is_language and (folder / "tokenizer.json").is_file():
                return Target("model", given)
            remark = (
                f"{given} has no tokenizer.json"
                if is_language
                else f"the architecture {name!r} {'is unknown' if is_language is None else 'reads no text'}"
            )
    return Target("checkpoint", str(_checkpoint_in(folder)), remark=remark)


def _on_hub(given: str) -> Target:
    """The target for a hub name.

    An unknown architecture is left to `models.load` to refuse, before any weights are fetched.
    """
    from anyfloat.models.checkpoints.weights import FILE
    from anyfloat.models.sources import Source

    source = Source(given)
    name, is_language = _architecture(source.needed("config.json"))
    if is_language is False:
        return Target(
            "checkpoint", str(source.needed(FILE)), remark=f"the architecture {name!r} reads no text"
        )
    return Target("model", given)


def _checkpoint_in(folder: Path) -> Path:
    for pattern in _CHECKPOINTS:
        found = sorted(folder.glob(pattern))
        if len(found) > 1:
            raise ArgumentError(f"sweep: {folder} has {len(found)} checkpoints; name one, such as {found[0]}")
        if found:
            return found[0]
    raise ArgumentError(
        f"sweep: {folder} has no .safetensors, shard index, .gguf, .npz or .npy file; name one"
    )
