"""Attention and convolution beside PyTorch, and a whole ResNet-50 beside ONNX Runtime."""

import io
from functools import partial

import torch

import anyfloat as af
from benchmarks.results import Result, geometric_mean, normal
from benchmarks.timing import race

#: Heads, tokens, head_dim and whether it is causal.
ATTENTIONS = (
    (8, 512, 64, True),
    (8, 512, 64, False),
    (8, 2048, 64, True),
    (4, 2048, 128, False),
    (2, 8192, 64, True),
)
#: Channels, outputs, the input's side, taps, stride and groups.
CONVOLUTIONS = {
    "ResNet-50": [
        (3, 64, 224, 7, 2, 1),
        *((width, width, side, 3, 1, 1) for width, side in ((64, 56), (128, 28), (256, 14), (512, 7))),
        *((width, 4 * width, side, 1, 1, 1) for width, side in ((64, 56), (256, 14), (512, 7))),
        *((4 * width, width, side, 1, 1, 1) for width, side in ((64, 56), (128, 28), (256, 14), (512, 7))),
        (128, 128, 56, 3, 2, 1),
        (512, 512, 14, 3, 2, 1),
        (256, 512, 56, 1, 2, 1),
    ],
    "MobileNetV2": [
        (3, 32, 224, 3, 2, 1),
        *((width, width, side, 3, 1, width) for width, side in ((32, 112), (144, 56), (384, 14), (960, 7))),
        *((width, width, side, 3, 2, width) for width, side in ((96, 112), (576, 14))),
        *(
            (*each, 1, 1, 1)
            for each in ((32, 16, 112), (16, 96, 112), (24, 144, 56), (384, 64, 14), (960, 160, 7))
        ),
    ],
    "ConvNeXt": [
        (3, 96, 224, 4, 4, 1),
        *((width, width, side, 7, 1, width) for width, side in ((96, 56), (192, 28), (384, 14), (768, 7))),
        *((width, 2 * width, side, 2, 2, 1) for width, side in ((96, 56), (384, 14))),
    ],
}
RESNET = "microsoft/resnet-50"


def _twins(tensors):
    return [torch.from_dlpack(each.copy()).clone() for each in tensors]


def attention(rounds):
    functions = (
        af.nn.functional.scaled_dot_product_attention,
        torch.nn.functional.scaled_dot_product_attention,
    )
    for format in ("float32", "bfloat16"):
        for heads, tokens, head_dim, is_causal in ATTENTIONS:
            ours = [normal((1, heads, tokens, head_dim), format, seed) for seed in range(4)]
            calls = {}
            for side, (function, (*inputs, seed)) in enumerate(
                zip(functions, (ours, _twins(ours)), strict=True)
            ):
                tracked = [(each * 1).requires_grad_() for each in inputs]
                result = function(*tracked, is_causal=is_causal)
                calls["forwards", side] = partial(function, *inputs, is_causal=is_causal)
                calls["backwards", side] = partial(result.backward, seed, retain_graph=True)
            times = race(calls, {}, rounds=2 * rounds, seconds=0.05)
            case = f"{heads} heads of {head_dim}, {tokens:,} tokens" + ", causal" * is_causal
            for way, target in (("forwards", 1.2), ("backwards", 1)):
                yield Result(case, f"{format} {way}", times[way, 0], "PyTorch", times[way, 1], target)


def _layers(rounds):
    results = []
    for network, shapes in CONVOLUTIONS.items():
        for channels, outputs, side, taps, stride, groups in shapes:
            for images in (1, 8):
                sizes = (
                    (images, channels, side, side),
                    (outputs, channels // groups, taps, taps),
                    (outputs,),
                )
                ours = [normal(each, "float32") for each in sizes]
                options = (stride, taps // 2 * (taps % 2), 1, groups)
                calls = {
                    "ours": partial(af.nn.functional.conv2d, *ours, *options),
                    "peer": partial(torch.nn.functional.conv2d, *_twins(ours), *options),
                }
                times = race(calls, {}, rounds=2 * rounds, seconds=0.02)
                results.append(
                    Result(f"Layers of {network}", "float32", times["ours"], "PyTorch", times["peer"], 0.8)
                )
    return [*results, geometric_mean(results, "float32", 1.1, "PyTorch")]


def _resnet(rounds):
    import onnxruntime
    import transformers

    exported = io.BytesIO()
    module = transformers.AutoModelForImageClassification.from_pretrained(RESNET).eval()
    example = (torch.zeros(1, 3, 224, 224),)
    torch.onnx.export(
        module, example, exported, input_names=["x"], dynamic_axes={"x": {0: "n"}}, dynamo=False
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = af.get_num_threads()
    session = onnxruntime.InferenceSession(exported.getvalue(), options)
    model = af.jit(af.models.load(RESNET))
    for images in (1, 8):
        x = normal((images, 3, 224, 224), "float32")
        with af.no_grad():
            calls = {"ours": partial(model, x), "peer": partial(session.run, None, {"x": x.numpy().copy()})}
            times = race(calls, {}, rounds=4 * rounds)
        yield Result(
            f"ResNet-50 under `jit`, batch of {images}",
            "float32",
            times["ours"],
            "ONNX Runtime",
            times["peer"],
            0.95,
        )


def convolution(rounds):
    yield from _layers(rounds)
    yield from _resnet(rounds)
