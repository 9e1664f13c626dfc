"""What the target of `anyfloat sweep` is."""

import errno
import re
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, NamedTuple

from anyfloat.errors import ArgumentError, FileFormatError, ModelError

#: In a folder, the first pattern that matches anything decides.
_CHECKPOINTS = ("*.safetensors.index.json", "model.safetensors", "*.safetensors", "*.gguf", "*.npz", "*.npy")
_HUB_NAME = re.compile(r"(\w[\w.-]*)/\w[\w.-]*")
#: The hub gives out no more names without an owner. Of the old ones, these have a known architecture.
_OWNERLESS = ("gpt2", "gpt2-medium", "gpt2-large", "gpt2-xl", "distilgpt2")
#: Hub names have dots too, as in resnet18.a1_in1k and Qwen2.5-0.5B, but these endings are those of files.
_FILE_NAME = re.compile(r".*\.(safe\w*|np[yz]|gguf|json|bin|pth?|ckpt|onnx|h5|txt)", re.IGNORECASE)
_OTHER_HEAD = re.compile(r"For(SequenceClassification|TokenClassification|QuestionAnswering)")
#: transformers reads a folder's weights from one of these files, or from shards that its index lists.
_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
#: These are the packages of the extra `transformers`.
_EXTRA = ("torch", "transformers", "PIL")


class Target(NamedTuple):
    kind: Literal["workload", "script", "checkpoint", "model", "pretrained"]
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
        return _file(path)
    # A mistyped path must not be sent to the hub.
    if given in _OWNERLESS or (
        (match := _HUB_NAME.fullmatch(given))
        and not _FILE_NAME.fullmatch(given)
        and not Path(match[1]).is_dir()
    ):
        return _on_hub(given)
    message = "no such file; the target is a checkpoint, a folder, file.py:function, or owner/name on the hub"
    if re.fullmatch(r"\w[\w.-]*", given) and not _FILE_NAME.fullmatch(given):
        message += (
            ". A model's name needs its owner, as in google-bert/bert-base-uncased or google-t5/t5-small"
        )
    raise FileNotFoundError(errno.ENOENT, message, given)


def _architecture(config: Mapping[str, Any]) -> tuple[object, bool | None]:
    """The architecture's name, and whether it is a language model's, which is None if it is unknown."""
    from anyfloat.models import LanguageModel
    from anyfloat.models.checkpoints.loading import architecture_of

    name, known = architecture_of(config)
    return name, None if known is None else issubclass(known, LanguageModel)


def _has_extra() -> bool:
    return all(map(find_spec, _EXTRA))


def _obstacle(config: Mapping[str, Any]) -> str | None:
    """Say what keeps transformers from running a model, as a clause that can follow another."""
    from anyfloat.models.checkpoints.configs import NO_WEIGHTS_FOR_TRANSFORMERS

    if not isinstance(config.get("model_type"), str):
        return "its config has no model_type"
    if config.get("quantization_config") or config.get("transformers_weights") == NO_WEIGHTS_FOR_TRANSFORMERS:
        return "it is quantized"
    if not _has_extra():
        return "running it needs an extra: pip install 'anyfloat[transformers]'"
    from transformers import CONFIG_MAPPING

    if config["model_type"] in CONFIG_MAPPING:
        return None
    if config.get("auto_map"):
        return "it needs remote code, which is never run"
    return "the installed transformers does not know it"


def _is_beyond_loader(given: str, config: Mapping[str, Any]) -> bool:
    """Whether a language model's config has another head, or an option that `models.load` refuses."""
    from anyfloat.sweep.pretrained.native import refuses_config

    return bool(_OTHER_HEAD.search(str(config.get("architectures")))) or refuses_config(given)


def _model(given: str, config: Mapping[str, Any], *, has_tokenizer: bool) -> Target:
    """Choose who runs a model. If nobody can, this is a checkpoint whose file is still to be found."""
    name, is_language = _architecture(config)
    if is_language and has_tokenizer:
        is_foreign = _has_extra() and _is_beyond_loader(given, config) and not _obstacle(config)
        return Target("pretrained" if is_foreign else "model", given)
    if (obstacle := _obstacle(config)) is None:
        return Target("pretrained", given)
    cause = (
        f"{given} has no tokenizer.json"
        if is_language
        else f"the architecture {name!r} {'is unknown' if is_language is None else 'reads no text'}"
    )
    return Target("checkpoint", remark=f"{cause}, and {obstacle}")


def _folder(given: str, folder: Path) -> Target:
    target = Target("checkpoint")
    if (folder / "config.json").is_file():
        from anyfloat.models.reading import read_json

        try:
            config = read_json(folder / "config.json")
        except FileFormatError as error:
            target = Target("checkpoint", remark=str(error))
        else:
            target = _model(given, config, has_tokenizer=(folder / "tokenizer.json").is_file())
    if target.kind == "pretrained" and not any(any(folder.glob(f"{each}*")) for each in _WEIGHTS):
        target = Target("checkpoint", remark=f"{given} has no {_WEIGHTS[0]} for transformers to load")
    if target.name:
        return target
    found = _file(_checkpoint_in(folder))
    return found if found.kind == "model" else found._replace(remark=target.remark or found.remark)


def _file(path: Path) -> Target:
    """A GGUF file is a model if its architecture and its tokenizer are known. Any other has only weights."""
    if not path.name.lower().endswith(".gguf"):
        return Target("checkpoint", str(path))
    from anyfloat.models.gguf.configs import NoArchitectureError
    from anyfloat.models.sources import Source

    try:
        has_tokenizer = Source(path).file("tokenizer.json") is not None
    except (NoArchitectureError, FileFormatError):  # a damaged file raises again when its weights are read
        remark = ""
    except (ModelError, FileNotFoundError) as error:
        remark = str(error).removeprefix("models.load: ").removeprefix(f"[Errno {errno.ENOENT}] ")
    else:
        if has_tokenizer and find_spec("tokenizers"):
            return Target("model", str(path))
        extra = "running it needs an extra: pip install 'anyfloat[models]'"
        remark = extra if has_tokenizer else f"{path} has no tokenizer"
    return Target("checkpoint", str(path), remark=remark)


def _on_hub(given: str) -> Target:
    """The target for a hub name. A model that nobody can run is refused before any weights are fetched."""
    from anyfloat.models.checkpoints.weights import FILE
    from anyfloat.models.reading import read_json
    from anyfloat.models.sources import Source

    source = Source(given)
    config = read_json(source.needed("config.json"))
    _, is_language = _architecture(config)
    target = _model(given, config, has_tokenizer=bool(is_language and source.file("tokenizer.json")))
    if target.name:
        return target
    if is_language is False:
        return target._replace(name=str(source.needed(FILE)))
    raise ModelError(f"sweep: cannot run {given}: {target.remark}")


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
