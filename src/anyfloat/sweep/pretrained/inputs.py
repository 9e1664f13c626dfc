"""Which inputs a model gets, by what its `forward` takes and what the user has given."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from anyfloat.errors import ArgumentError
from anyfloat.sweep.pretrained.arguments import file_examples
from anyfloat.sweep.pretrained.audio import audio_examples
from anyfloat.sweep.pretrained.examples import Examples
from anyfloat.sweep.pretrained.images import image_examples, pictures
from anyfloat.sweep.pretrained.loading import Pretrained, explaining
from anyfloat.sweep.pretrained.texts import Text, predicts_text, text_examples

#: A model such as CLIP chooses among the texts of a batch, which has this many.
_PAIRS = 4


class Given(NamedTuple):
    """The inputs that the user has named."""

    text: Text
    #: Whether the user has bounded the tokens.
    has_tokens: bool
    images: Sequence[Path]
    inputs: Path | None

    @property
    def sound(self) -> Path | None:
        path = self.inputs
        return path if path and (path.is_dir() or path.suffix.lower() == ".wav") else None


def examples_for(pretrained: Pretrained, given: Given, fewest: int) -> Examples:
    """Give at least `fewest` examples, if what was given allows that."""
    if given.inputs and not given.sound:
        _refuse_unused(given, ("--inputs",), f"{given.inputs.name} holds all the inputs")
        examples = file_examples(pretrained, given.inputs)
    else:
        examples = _prepared(pretrained, given, fewest)
    for name, x in examples.tensors.items():
        if not isinstance(x, torch.Tensor) or len(x) != len(examples.counted):
            raise ArgumentError(
                f"sweep: the {name} of {pretrained.name} has no batch axis; sweep a function that calls it"
            )
    _check_ids(pretrained, examples)
    if not examples.counted.any():
        raise ArgumentError(f"sweep: all is masked or unknown in {examples.description}; give other inputs")
    return examples


def _refuse_unused(given: Given, used: Sequence[str], why: str) -> None:
    options = {
        "--text": given.text.file,
        "--tokens": given.has_tokens,
        "--images": given.images,
        "--inputs": given.inputs,
    }
    if unused := [name for name, value in options.items() if value and name not in used]:
        what = "--inputs with sound" if unused[0] == "--inputs" else unused[0]
        raise ArgumentError(f"sweep: {what} cannot be used, since {why}; leave it out")


def _prepared(pretrained: Pretrained, given: Given, fewest: int) -> Examples:
    takes_text = "input_ids" in pretrained.arguments
    takes_images = "pixel_values" in pretrained.arguments
    takes_audio = any(name in pretrained.arguments for name in ("input_values", "input_features"))
    text_option = ["--text"] if takes_text else []
    # A language model that can also look or listen needs nothing but text.
    is_language = takes_text and predicts_text(pretrained)
    if takes_images and (given.images or not is_language):
        reads = "images and text" if takes_text else "images"
        _refuse_unused(given, ["--images", *text_option], f"{pretrained.kind} reads {reads}")
        if is_language:
            return _prompts(pretrained, given)
        media = image_examples(pretrained, given.images)
    elif takes_audio and not is_language:
        _refuse_unused(given, ["--inputs", *text_option], f"{pretrained.kind} reads audio")
        media = audio_examples(pretrained, given.sound)
    elif takes_text:
        _refuse_unused(given, ("--text", "--tokens"), f"{pretrained.kind} reads text")
        return text_examples(pretrained, given.text, fewest)
    else:
        raise ArgumentError(
            f"sweep: {pretrained.kind} takes no text, images or audio; pass its arguments "
            f"({', '.join(pretrained.arguments[:4])}) in a .npz or .safetensors file with --inputs"
        )
    if not takes_text:
        return media
    return _paired(media, text_examples(pretrained, given.text, 1, most=len(media.counted)))


def _paired(media: Examples, texts: Examples) -> Examples:
    """Give each image or sound a text. If there are too few, they are used again."""
    rows = torch.arange(len(media.counted)) % len(texts.counted)
    return Examples(
        media.tensors | {name: x[rows] for name, x in texts.tensors.items()},
        texts.counted[rows],
        _PAIRS,
        f"{media.description} and {texts.description}",
        media.notes + texts.notes,
        media.is_synthetic,
    )


def _prompts(pretrained: Pretrained, given: Given) -> Examples:
    """Give a language model each image, followed by a sentence. Only the text's predictions count."""
    processor = pretrained.processor
    if not hasattr(processor, "tokenizer"):
        raise ArgumentError(
            f"sweep: --images needs a processor, and {pretrained.name} has none; use --inputs"
        )
    images, description = pictures(given.images)
    sentences = given.text.sentences()
    placeholder = str(getattr(processor, "boi_token", None) or getattr(processor, "image_token", ""))
    texts = [placeholder + sentences[number % len(sentences)] for number in range(len(images))]
    with explaining(f"the processor of {pretrained.name} fails", "pass tensors with --inputs"):
        encoded = processor(images=[[x] for x in images], text=texts, padding=True, return_tensors="pt")
        is_text = encoded["input_ids"] != getattr(pretrained.config, "image_token_id", -1)
        counted = encoded["attention_mask"].bool() & is_text
    tensors = {name: x for name, x in encoded.items() if name in pretrained.arguments}
    return Examples(tensors, counted, 1, f"{description} with sentences of {given.text.name}")


def _check_ids(pretrained: Pretrained, examples: Examples) -> None:
    ids = examples.tensors.get("input_ids")
    if ids is None:
        return
    try:
        size = pretrained.model.get_input_embeddings().num_embeddings
    except (NotImplementedError, AttributeError):  # its first run tells, in PyTorch's words
        return
    if len(outside := ids[(ids < 0) | (ids >= size)]):
        raise ArgumentError(
            f"sweep: input_ids has {int(outside[0])} in {examples.description}, and {pretrained.name} knows "
            f"the tokens 0 to {size - 1}; use its own tokenizer"
        )
