"""A training step, beside eager PyTorch and `jax.jit`. One definition of each model serves us and PyTorch."""

import importlib
import json
import os
import subprocess
import sys
from functools import partial

import numpy as np

import anyfloat as af
from benchmarks.results import Result
from benchmarks.timing import race

WIDTH = 256
HEADS = 4
LAYERS = 4
TOKENS = 128
VOCABULARY = 256
#: These hold both libraries to AVX2, which has no instruction for bfloat16.
WITHOUT_BFLOAT16 = {"ANYFLOAT_CPU": "avx2", "ATEN_CPU_CAPABILITY": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2"}


def mlp(nn):
    return nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 10))


def cnn(nn):
    def stage(inputs, outputs):
        return nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)

    return nn.Sequential(*stage(3, 16), *stage(16, 32), *stage(32, 64), nn.Flatten(), nn.Linear(1024, 10))


def transformer(nn):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.first = nn.LayerNorm(WIDTH)
            self.second = nn.LayerNorm(WIDTH)
            self.into = nn.Linear(WIDTH, 3 * WIDTH)
            self.out = nn.Linear(WIDTH, WIDTH)
            self.mlp = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))

        def forward(self, x):
            heads = self.into(self.first(x)).reshape(*x.shape[:2], 3 * HEADS, -1).swapaxes(1, 2)
            parts = (heads[:, n * HEADS : (n + 1) * HEADS] for n in range(3))
            mixed = nn.functional.scaled_dot_product_attention(*parts, is_causal=True)
            x = x + self.out(mixed.swapaxes(1, 2).reshape(x.shape))
            return x + self.mlp(self.second(x))

    blocks = [Block() for _ in range(LAYERS)]
    ends = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCABULARY), nn.Flatten(0, 1)
    return nn.Sequential(nn.Embedding(VOCABULARY, WIDTH), *blocks, *ends)


def batch(model):
    rng = np.random.default_rng(0)
    if model is transformer:
        return rng.integers(VOCABULARY, size=(8, TOKENS)), rng.integers(VOCABULARY, size=8 * TOKENS)
    shape = (64, 64) if model is mlp else (64, 3, 32, 32)
    return rng.standard_normal(shape, np.float32), rng.integers(10, size=64)


def _step(library, model, optimizer, x, y):
    optimizer.zero_grad()
    loss = library.nn.functional.cross_entropy(model(x), y)
    loss.backward()
    optimizer.step()
    return loss


def our_step(model, format, *, is_jitted=True):
    made = model(af.nn).to(format)
    x, y = map(af.asarray, batch(model))
    step = partial(_step, af, made, af.optim.AdamW(made.parameters()))
    step = partial(af.jit(step) if is_jitted else step, x.astype(format) if x.dtype.kind == "f" else x, y)
    step(), step()
    return step


def torch_step(model, format):
    import torch

    torch.set_num_threads(af.get_num_threads())
    made = model(torch.nn).to(getattr(torch, format))
    x, y = map(torch.from_numpy, batch(model))
    x = x.to(getattr(torch, format)) if x.is_floating_point() else x
    return partial(_step, torch, made, torch.optim.AdamW(made.parameters()), x, y)


def step_times(model, format, rounds, *, with_jax=True):
    ours = {"jit": our_step(model, format), "eager": our_step(model, format, is_jitted=False)}
    if with_jax:  # it is shown however slow it is
        from benchmarks import training_jax

        ours["jax.jit"] = training_jax.step(model.__name__, model(af.nn).state_dict(), *batch(model), format)
    return race(ours, {"PyTorch": torch_step(model, format)}, rounds=rounds, seconds=0.5)


def _apart(expression, variables=None):
    """The value of an expression in a process of its own."""
    code = f"from benchmarks.training import *; print(json.dumps({expression}))"
    environment = os.environ | {"ANYFLOAT_NUM_THREADS": str(af.get_num_threads())} | (variables or {})
    done = subprocess.run([sys.executable, "-c", code], env=environment, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)


def training(rounds):
    for model, format, target in (
        (mlp, "float32", 2),
        (transformer, "float32", 1.1),
        (transformer, "bfloat16", None),
        (cnn, "float32", 0.8),
    ):
        times = step_times(model, format, rounds)
        name = model.__name__
        yield Result(name, format, times["jit"], "PyTorch", times["PyTorch"], target)
        yield Result(name, format, times["jit"], "jax.jit", times["jax.jit"], None)
        eager_target = 0.7 if model is transformer else None
        yield Result(f"{name}, no jit", format, times["eager"], "PyTorch", times["PyTorch"], eager_target)
    if af.runtime.devices.CPU._driver.target.name.startswith("cpu:avx"):
        times = _apart("step_times(transformer, 'bfloat16', 1, with_jax=False)", WITHOUT_BFLOAT16)
        yield Result("transformer on AVX2", "bfloat16", times["jit"], "PyTorch", times["PyTorch"], 5)


def _resident():
    """The megabytes that the process holds now, and the most that it has."""
    with open("/proc/self/status") as file:
        sizes = dict(line.split(":") for line in file)
    return [int(sizes[name].split()[0]) / 1024 for name in ("VmRSS", "VmHWM")]


def growth(library, steps):
    (importlib.import_module("torch") if library == "PyTorch" else af).ones(
        2
    ).sum()  # loads what it is made of
    start = _resident()[0]
    if library == "PyTorch":
        step = torch_step(transformer, "float32")
    else:
        step = our_step(transformer, "float32", is_jitted=library == "jit")
    peaks = []
    for count in (10, steps - 10):
        for _ in range(count):
            step()
        peaks.append(_resident()[1] - start)
    return start, *peaks


def memory(rounds, quick=False):
    """Of the transformer, on Linux."""
    for library, steps in (("jit", 100 if quick else 1000), ("eager", 100), ("PyTorch", 100)):
        start, early, late = _apart(f"growth({library!r}, {steps})")
        yield f"| {library} | {start:.0f} | {early:.0f} | {steps} | {late:.0f} |"
