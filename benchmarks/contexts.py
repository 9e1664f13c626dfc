"""SmolLM2-135M on long prompts and on batches, beside llama.cpp and the memory's bandwidth."""

import math
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import anyfloat as af
from anyfloat.runtime.devices import CPU
from benchmarks.models import NAME, llama_cpp_runner, write_gguf
from benchmarks.results import Result, normal
from benchmarks.timing import race

#: Each length of prompt, and the aim for its prefill.
LENGTHS = {512: 1.5, 4000: 2}
#: Our format and `compute=`, and llama.cpp's format.
FORMATS = (("float16", None, "F16"), ("q8_0", "q8_0", "Q8_0"), ("q4_0", "q8_0", "Q4_0"))
BATCHES = (1, 2, 4, 8, 16)
STEPS = 40
_TOKENS = np.random.default_rng(0).integers(100, 20_000, max(LENGTHS))


def _timed(steps):
    """The time until the first step, and the lower quartile of the later ones."""
    times = np.diff([time.perf_counter(), *(time.perf_counter() for _ in steps)])
    return times[0], np.quantile(times[1:], 0.25)


def _best(contenders, rounds):
    """For each, the least of both times. The first round compiles, and captures."""
    best = dict.fromkeys(contenders, (math.inf, math.inf))
    for _ in range(rounds + 1):
        for name, steps in contenders.items():
            best[name] = np.minimum(best[name], _timed(steps())).tolist()
    return best


def _floor(model, length):
    """The time to read the weights and a float32 cache, at the speed of a sum over as many bytes."""
    config = model.config
    head_dim = config["hidden_size"] // config["num_attention_heads"]
    cache = 2 * config["num_hidden_layers"] * config["num_key_value_heads"] * head_dim * length
    x = normal(cache + sum(each.nbytes for each in model.parameters()) // 4, "float32")
    return race({"sum": x.sum}, {}, rounds=3)["sum"]


def contexts(rounds):
    decode_aim = 1.3 if CPU._driver.target.vector_bits > 256 else 1
    for format, compute, kind in FORMATS:
        model = af.models.load(NAME, dtype=format, compute=compute)
        ours = partial(model.stream, max_new_tokens=STEPS, end_tokens=())
        with tempfile.TemporaryDirectory() as folder:
            write_gguf(Path(folder, kind), af.models.load(NAME), kind)
            peers = [
                llama_cpp_runner(Path(folder, kind), each, max(LENGTHS) + STEPS) for each in (False, True)
            ]
        for length, aim in LENGTHS.items() if compute else [(min(LENGTHS), None)]:
            prompt = _TOKENS[:length].tolist()
            contenders = {n: partial(each, prompt, STEPS) for n, each in enumerate(peers)}
            best = _best({"ours": partial(ours, prompt), **contenders}, rounds if length < 1000 else 1)
            (prefill, step), other = best["ours"], np.minimum(best[0], best[1]).tolist()
            against = f"llama.cpp {kind}"
            yield Result(
                f"Prefill of {length:,}",
                format,
                prefill,
                against,
                other[0],
                aim,
                f"{length / prefill:.0f} tokens/s",
            )
            decode = partial(
                Result, f"Decode after {length:,}", format, step, rate=f"{1 / step:.0f} tokens/s"
            )
            yield decode(against, other[1], decode_aim)
            if length == max(LENGTHS):
                yield decode("our sum of as many bytes", _floor(model, length), 0.7)
    best = _best({rows: partial(ours, _TOKENS[: 16 * rows].reshape(rows, 16)) for rows in BATCHES}, rounds)
    for rows in BATCHES[1:]:
        each = best[rows][1] / rows
        yield Result(
            f"Decode of {rows} rows",
            format,
            each,
            "our one row",
            best[1][1],
            3 if rows == 8 else None,
            f"{1 / each:.0f} tokens/s",
        )
