"""Images as a model's inputs."""

from __future__ import annotations

import errno
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps

from anyfloat.errors import ArgumentError, FileFormatError
from anyfloat.sweep.pretrained.examples import Examples, all_counted, counted_noun, spread
from anyfloat.sweep.pretrained.loading import Pretrained, explaining
from anyfloat.sweep.pretrained.noise import pink_noise

_MOST = 32
_SYNTHETIC = 8
_BATCH = 2
#: Synthetic images have this side, and larger photos are shrunk to the next one as they are read.
_SIDE = 256
_LONGEST_SIDE = 2048
_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif", ".ppm", ".pgm")
_NOTE = "SYNTHETIC: the images are 1/f noise, and real ones may give other errors; pass some with --images"


def image_examples(pretrained: Pretrained, paths: Sequence[Path]) -> Examples:
    """Give the user's images, or synthetic ones if there are none, through the model's own processor."""
    config = getattr(pretrained.config, "vision_config", None) or getattr(pretrained.config, "encoder", None)
    config = config or pretrained.config
    channels = getattr(config, "num_channels", 3)
    images, description = pictures(paths)
    if (processor := pretrained.image_processor) is not None:
        images = [each.convert("L") for each in images] if channels == 1 else images
        with explaining(f"the image processor of {pretrained.name} fails", "pass tensors with --inputs"):
            try:
                processed = processor(images, return_tensors="pt")
            except ValueError:  # it keeps their proportions, and a batch needs one shape
                processed = processor([ImageOps.fit(x, images[0].size) for x in images], return_tensors="pt")
        tensors = {name: x for name, x in processed.items() if name in pretrained.arguments}
    elif paths:
        raise ArgumentError(
            f"sweep: --images needs an image processor, and {pretrained.name} has no "
            "preprocessor_config.json; save one there, or pass tensors with --inputs"
        )
    else:
        size = getattr(config, "image_size", None) or 224
        shape = (size, size) if isinstance(size, int) else tuple(size)
        noise = pink_noise(len(images) * channels, shape).reshape(len(images), channels, *shape)
        tensors = {"pixel_values": torch.from_numpy(noise)}
    examples = Examples(tensors, all_counted(len(images)), _BATCH, description)
    return examples if paths else examples.as_synthetic(_NOTE)


def pictures(paths: Sequence[Path]) -> tuple[list[Image.Image], str]:
    """Give some images in RGB, and what the title calls them."""
    if not paths:
        return _synthetic(), f"{_SYNTHETIC} SYNTHETIC images"
    files = [file for path in paths for file in files_in(path, _SUFFIXES, "image")]
    share = f"{_MOST} of " if len(files) > _MOST else ""
    return [read_image(each) for each in spread(files, _MOST)], share + counted_noun(len(files), "image")


def files_in(path: Path, suffixes: Sequence[str], noun: str) -> list[Path]:
    """Give a file, or those with some suffixes that a folder has at any depth, without the hidden ones."""
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, "No such file or folder", str(path))
    if not path.is_dir():
        return [path]
    found = [each for each in path.rglob("*") if each.suffix.lower() in suffixes and each.is_file()]
    shown = [each for each in found if not any(part[0] == "." for part in each.relative_to(path).parts)]
    if not shown:
        raise ArgumentError(f"sweep: {path} has no {noun}; their names must end in {' '.join(suffixes)}")
    return sorted(shown)


def read_image(path: Path) -> Image.Image:
    """Give a picture as a viewer shows it: upright, in RGB, and on white where it is transparent."""
    with explaining(f"cannot read {path}", "give an image such as a JPEG or a PNG", FileFormatError):
        with Image.open(path) as stored:
            image = ImageOps.exif_transpose(stored)
        if image.mode.startswith("I;16"):  # `convert` would clamp them
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
        image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
        return image


def _synthetic() -> list[Image.Image]:
    """The channels share most of their variance, as those of a photo do."""
    noise = pink_noise(4 * _SYNTHETIC, (_SIDE, _SIDE)).reshape(_SYNTHETIC, 4, _SIDE, _SIDE)
    values = (115 + 55 * noise[:, :1] + 20 * noise[:, 1:]).clip(0, 255).astype(np.uint8)
    return [Image.fromarray(each) for each in values.transpose(0, 2, 3, 1)]
