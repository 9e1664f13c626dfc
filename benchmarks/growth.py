"""What ten times the rows, groups, ops or text cost in time and in memory. It needs Linux."""

import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import anyfloat as af
from benchmarks.results import duration

MODEL = "distilbert/distilgpt2"


def assigned_rows(count):
    h = af.ones((32, 256), requires_grad=True)

    def work():
        out = af.zeros((count, *h.shape))
        for step in range(count):
            out[step] = h * step
        out.sum().backward()

    return work


def optimizer_groups(count):
    weights = [af.ones(16, requires_grad=True) for _ in range(count)]
    for each in weights:
        each.grad = af.ones(16)
    return lambda: af.optim.AdamW([{"params": [each]} for each in weights]).step()


def _captured_and_replayed(function, argument):
    step = af.jit(function)
    return step(argument), step(argument)


def jitted_ops(count):
    return lambda: _captured_and_replayed(lambda x: sum([x * n for n in range(count // 2)]), af.ones(16))


def jitted_arguments(count):
    arguments = [af.ones(16) for _ in range(count)]
    return lambda: _captured_and_replayed(lambda given: [x + 1 for x in given], arguments)


def _tokens_of_a_file(size, count):
    from anyfloat.models.reading import TextFile
    from anyfloat.models.text.prefixes import first_tokens

    tokenizer = af.models.load_tokenizer(MODEL)
    folder = tempfile.TemporaryDirectory()
    Path(folder.name, "text").write_text("The sea is salty. " * (size // 18))
    return lambda: first_tokens(tokenizer, TextFile(Path(folder.name, "text")), count)


def streamed_bytes(count):
    tokenizer = af.models.load_tokenizer(MODEL)
    return lambda: "".join(tokenizer.decode_stream([222] * count))


#: For each case, the smaller size and what gives the work at a size.
CASES = {
    "`out[t] = h` for each row, and `backward`": (200, assigned_rows),
    "An optimizer of so many groups, and a step": (1000, optimizer_groups),
    "`jit` of so many ops": (1000, jitted_ops),
    "`jit` of so many arguments": (1000, jitted_arguments),
    "A sweep's first 64 tokens of a text of so many bytes": (1_100_000, lambda n: _tokens_of_a_file(n, 64)),
    "So many tokens of a text of 11 MB": (20_000, lambda n: _tokens_of_a_file(11_000_000, n)),
    "Decoding a stream of so many stray bytes": (10_000, streamed_bytes),
}


def _resident_bytes(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def _measure(name, size):
    """A small run first compiles the kernels."""
    smaller, prepare = CASES[name]
    prepare(smaller // 20)()
    work = prepare(size)
    Path("/proc/self/clear_refs").write_text("5")  # the peak begins again
    before = _resident_bytes("VmRSS")
    start = time.perf_counter()
    work()
    return time.perf_counter() - start, _resident_bytes("VmHWM") - before


def _best(name, size, rounds):
    command = [sys.executable, "-m", "benchmarks.growth", name, str(size)]
    runs = [json.loads(subprocess.check_output(command)) for _ in range(rounds)]
    return [min(each) for each in zip(*runs, strict=True)]


def growth(rounds):
    for name, (size, _) in CASES.items():
        seconds, nbytes = _best(name, size, rounds)
        more_seconds, more_bytes = _best(name, 10 * size, rounds)
        times = f"{duration(seconds)} | {more_seconds / seconds:.1f} times"
        yield f"| {name} | {size:,} | {times} | {nbytes / 1e6:.1f} MB | {more_bytes / 1e6:.1f} MB |"


if __name__ == "__main__":
    print(json.dumps(_measure(sys.argv[1], int(sys.argv[2]))))
