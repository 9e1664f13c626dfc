"""ResNet, from the checkpoints of timm and of transformers. It has timm's and torchvision's names."""

from __future__ import annotations

import re
from typing import Any

import anyfloat as af
from anyfloat import nn
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ShapeError
from anyfloat.models.architectures.layers import Linear, MatrixLayer, project
from anyfloat.models.architectures.pretrained import Model
from anyfloat.models.checkpoints.configs import Config
from anyfloat.models.checkpoints.weights import Weights
from anyfloat.nn import functional

#: Each entry gives the number of blocks in each stage, and whether they are bottlenecks.
ARCHITECTURES = {
    "resnet18": ([2, 2, 2, 2], False),
    "resnet34": ([3, 4, 6, 3], False),
    "resnet50": ([3, 4, 6, 3], True),
    "resnet101": ([3, 4, 23, 3], True),
    "resnet152": ([3, 8, 36, 3], True),
}


class _Convolution(MatrixLayer):
    def __init__(
        self, weights: Weights, name: str, in_channels: int, out_channels: int, kernel_size: int, stride: int
    ) -> None:
        super().__init__(weights, [name], (out_channels, in_channels, kernel_size, kernel_size))
        self._stride = stride

    def forward(self, x: Tensor) -> Tensor:
        rounded = self.rounded(x, 1)
        weight = self.weight
        if af.result_type(rounded, weight) is not x.dtype:  # which would round the result to a narrow format
            rounded = rounded.astype(x.dtype)
        return functional.conv2d(rounded, weight, None, self._stride, weight.shape[2] // 2).astype(
            x.dtype, copy=False
        )


class _Block(nn.Module):
    def __init__(
        self,
        weights: Weights,
        name: str,
        in_channels: int,
        out_channels: int,
        stride: int,
        is_bottleneck: bool,
    ) -> None:
        super().__init__()
        bottleneck = out_channels // 4
        shapes = [(in_channels, out_channels, 3, stride), (out_channels, out_channels, 3, 1)]
        if is_bottleneck:
            shapes = [
                (in_channels, bottleneck, 1, 1),
                (bottleneck, bottleneck, 3, stride),
                (bottleneck, out_channels, 1, 1),
            ]
        self._count = len(shapes)
        for n, shape in enumerate(shapes, 1):
            self.add_module(f"conv{n}", _Convolution(weights, f"{name}.conv{n}", *shape))
            self.add_module(f"bn{n}", weights.fill(f"{name}.bn{n}", nn.BatchNorm2d, shape[1]))
        self.downsample = nn.Sequential()
        if stride > 1 or in_channels != out_channels:
            self.downsample.append(
                _Convolution(weights, f"{name}.downsample.0", in_channels, out_channels, 1, stride)
            )
            self.downsample.append(weights.fill(f"{name}.downsample.1", nn.BatchNorm2d, out_channels))

    def forward(self, x: Tensor) -> Tensor:
        y = x
        for n in range(1, self._count + 1):
            y = getattr(self, f"bn{n}")(getattr(self, f"conv{n}")(y))
            y = functional.relu(y if n < self._count else y + self.downsample(x))
        return y


def _own_name(name: str) -> str:
    """Translate a tensor's name from transformers' to timm's."""
    found = re.fullmatch(
        r"resnet\.(?:embedder\.embedder|encoder\.stages\.(\d+)\.layers\.(\d+)\.(?:layer\.(\d+)|shortcut))"
        r"\.(convolution|normalization)\.(\w+)",
        name,
    )
    if not found:
        return name.replace("classifier.1.", "fc.")
    stage, block, layer, kind, tensor = found.groups()
    is_norm = kind == "normalization"
    if stage and not layer:
        part = f"downsample.{int(is_norm)}"
    else:
        prefix = "bn" if is_norm else "conv"
        part = f"{prefix}{int(layer or 0) + 1}"
    return f"layer{int(stage) + 1}.{block}.{part}.{tensor}" if stage else f"{part}.{tensor}"


def _sizes(config: Config) -> tuple[list[int], list[int], bool, int, int]:
    """The stages' depths, the widths of the stem and the stages, the kind of block, channels and classes."""
    if "model_type" not in config.values:
        depths, is_bottleneck = ARCHITECTURES[config.choice("architecture", ARCHITECTURES)]
        config.choice("global_pool", ["avg"])
        config.choice("model_args", [{}])
        expansion = 4 if is_bottleneck else 1
        widths = [64, *(width * expansion for width in (64, 128, 256, 512))]
        return depths, widths, is_bottleneck, 3, config.get("num_classes", int, 1000)
    depths = config.get("depths", list)
    widths = [config.get("embedding_size", int, 64), *config.get("hidden_sizes", list)]
    if len(widths) != len(depths) + 1 or not all(type(each) is int and each > 0 for each in depths + widths):
        raise config.refusal("depths and hidden_sizes must be lists of positive integers, of one length")
    for name, known in (
        ("hidden_act", "relu"),
        ("downsample_in_first_stage", False),
        ("downsample_in_bottleneck", False),
    ):
        config.choice(name, [known])
    is_bottleneck = config.choice("layer_type", ("bottleneck", "basic")) == "bottleneck"
    return (
        depths,
        widths,
        is_bottleneck,
        config.get("num_channels", int, 3),
        len(config.get("id2label", dict, {})) or config.get("num_labels", int, 2),
    )


class ResNet(Model):
    """`model(images)` gives the logits of normalised images of (batch, channels, height, width)."""

    _companions = ("preprocessor_config.json",)
    _has_names_of_transformers = False

    def __init__(self, config: Config, weights: Weights) -> None:
        super().__init__()
        depths, widths, is_bottleneck, channels, classes = _sizes(config)
        weights.rename(_own_name)
        self.conv1 = _Convolution(weights, "conv1", channels, widths[0], 7, 2)
        self.bn1 = weights.fill("bn1", nn.BatchNorm2d, widths[0])
        self._stages = [f"layer{n + 1}" for n in range(len(depths))]
        for n, (name, depth) in enumerate(zip(self._stages, depths, strict=True)):
            blocks = (
                _Block(
                    weights,
                    f"{name}.{block}",
                    widths[n] if block == 0 else widths[n + 1],
                    widths[n + 1],
                    2 if n and not block else 1,
                    is_bottleneck,
                )
                for block in range(depth)
            )
            self.add_module(name, nn.Sequential(*blocks))
        self.fc = Linear(weights, "fc", widths[-1], classes, bias=True)

    def _norm(self) -> nn.Module:
        return self.bn1

    def forward(self, images: Any) -> Tensor:
        x = af.asarray(images).to_device(self.device)
        channels = self.conv1.weight.shape[1] if type(self.conv1) is _Convolution else None
        if x.ndim != 4 or channels not in (None, x.shape[1]) or x.dtype.kind != "f":
            raise ShapeError(
                f"ResNet: needs normalised float images of shape (batch, {channels or 'channels'}, height, "
                f"width), got {x.dtype} of {x.shape}"
            )
        x = functional.relu(self.bn1(self.conv1(x.astype(self.dtype, copy=False))))
        x = functional.max_pool2d(x, kernel_size=3, stride=2, padding=1)
        for name in self._stages:
            if (stage := getattr(self, name, None)) is not None:
                x = stage(x)
        return project(self.fc, x.mean((2, 3)), x.dtype)
