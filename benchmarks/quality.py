"""KL divergence against size for SmolLM2-135M-Instruct, beside llama.cpp's files with an importance matrix.

Both tools calibrate on the built-in text, and every file is scored by a sweep, on text that neither has seen.
GGML_LIBRARY names the libggml-base of an installation of llama.cpp that has its programs.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics
from typing import NamedTuple

import anyfloat as af
from anyfloat.sweep import sweep_model
from anyfloat.sweep.language.calibration import built_in_text
from anyfloat.sweep.language.request import CALIBRATION_TOKENS
from tests.support.llama_cpp import program

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS = 4096
THEIRS = ("Q2_K", "Q3_K_M", "Q4_0", "IQ4_NL", "Q4_K_M", "Q5_0", "Q5_K_M", "Q6_K", "Q8_0")
SIZES = "70,80,90,110,135"
#: At this size, our KL over that of this file of llama.cpp's is to be at most this.
HEADLINE = (90, "IQ4_NL", 0.55)
FORMATS = "q4_0,mxfp4,block[table[-1,-0.62,-0.35,-0.12,0.1,0.32,0.58,0.92]:32:float16]"
#: The most that a calibrated KL is to be of the uncalibrated one. For other formats it is 1.
RATIOS = {"q4_0": 0.5, "mxfp4": 0.4}


class File(NamedTuple):
    label: str
    path: Path
    seconds: float = float("nan")
    peak_bytes: float = float("nan")

    @property
    def megabytes(self):
        files = self.path.iterdir() if self.path.is_dir() else [self.path]
        return sum(each.stat().st_size for each in files) / 1e6


def converted(label, path, *options):
    """Run the command in a process of its own, for its time and its memory."""
    start = time.monotonic()
    process = subprocess.Popen([sys.executable, "-m", "anyfloat", "convert", NAME, path, *options])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"the conversion to {label} failed")
    return File(label, path, time.monotonic() - start, usage.ru_maxrss * 1024)


def of_llama_cpp(folder):
    wide = converted("bfloat16", folder / "wide.gguf").path
    text = folder / "calibration.txt"
    text.write_text(built_in_text(), encoding="utf-8")
    importance = folder / "importance.gguf"
    threads = af.get_num_threads()
    chunks = ("-c", 512, "--chunks", CALIBRATION_TOKENS // 512)
    program("llama-imatrix", "-m", wide, "-f", text, "-o", importance, *chunks, "--no-ppl", "-t", threads)
    files = [File(kind, folder / f"{kind}.gguf") for kind in THEIRS]
    for each in files:
        program("llama-quantize", "--imatrix", importance, wide, each.path, each.label, threads)
    return files


def divergences(files, text):
    rows = sweep_model(NAME, text, formats=[each.path for each in files], tokens=TOKENS).rows
    if failures := [row.failure for row in rows if row.failure]:
        sys.exit(failures[0])
    return {file: row.kl for file, row in zip(files, rows, strict=True)}


def verdict(ratio, target):
    return f"{ratio:.2f} | {target:g}{' missed' * (ratio > target)}"


def compare_sizes(folder, sizes, text, picture):
    theirs = divergences(of_llama_cpp(folder), text)
    files = [converted(f"--max-size {n}MB", folder / f"{n}.gguf", "--max-size", f"{n}MB") for n in sizes]
    ours = divergences(files, text)
    print("\n| File | MB | KL | Seconds | Peak GB | Over llama.cpp's | Target |\n" + "|---" * 7 + "|")
    for file, kl in theirs.items():
        print(f"| llama.cpp {file.label} | {file.megabytes:.1f} | {kl:.4f} | | | | |")
    size, kind, target = HEADLINE
    peer = next(kl for file, kl in theirs.items() if file.label == kind)
    for n, (file, kl) in zip(sizes, ours.items(), strict=True):
        cost = f"{file.seconds:.0f} | {file.peak_bytes / 1e9:.1f}"
        ratio = verdict(kl / peer, target) if n == size else " | "
        print(f"| `{file.label}` | {file.megabytes:.1f} | {kl:.4f} | {cost} | {ratio} |", flush=True)
    if picture:
        plot(ours, theirs, picture)


def compare_formats(folder, formats, text):
    print("\n| Format | To nearest | Calibrated | Seconds | Peak GB | Ratio | Target |\n" + "|---" * 7 + "|")
    for number, row in enumerate(sweep_model(NAME, text, formats=formats, tokens=TOKENS).rows):
        file = converted(row.label, folder / f"format{number}", "--dtype", row.label, "--calibrate")
        (kl,) = divergences([file], text).values()
        cost = f"{file.seconds:.0f} | {file.peak_bytes / 1e9:.1f}"
        ratio = verdict(kl / row.kl, RATIOS.get(row.label, 1))
        print(f"| `{row.label}` | {row.kl:.4f} | {kl:.4f} | {cost} | {ratio} |", flush=True)


def plot(ours, theirs, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 5), dpi=100, layout="constrained")
    axes = figure.subplots()
    points = [(file.megabytes, kl) for file, kl in ours.items()]
    axes.plot(*zip(*points, strict=True), "o-", label="anyfloat convert --max-size")
    points = [(file.megabytes, kl) for file, kl in theirs.items()]
    axes.plot(*zip(*points, strict=True), "s", label="llama-quantize, with an importance matrix")
    for file, point in zip(theirs, points, strict=True):
        is_left = file.label in ("IQ4_NL", "Q8_0")
        place = {"xytext": (-6 if is_left else 6, -3), "ha": "right" if is_left else "left"}
        axes.annotate(file.label, point, **place, textcoords="offset points", fontsize=8)
    axes.set(yscale="log", xlabel="GGUF file, MB", ylabel="KL divergence from float32, in nats", title=NAME)
    weights = sum(x.size for x in af.models.load(NAME).parameters()) / 8e6
    bits = axes.secondary_xaxis("top", (lambda size: size / weights, lambda bits: bits * weights))
    bits.set_xlabel("bits for each weight")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.quality", description=__doc__)
    parser.add_argument(
        "--text", type=Path, help="the text to score on (default: Python's language reference)"
    )
    parser.add_argument("--sizes", default=SIZES, help="the megabytes of our files, or nothing")
    parser.add_argument("--formats", default=FORMATS, help="those to calibrate one by one, or nothing")
    parser.add_argument("--plot", type=Path, help="where to draw KL against size")
    parser.add_argument("--keep", type=Path, help="a new folder for the files (default: they are deleted)")
    options = parser.parse_args()
    text = options.text.read_text(encoding="utf-8") if options.text else "\n".join(topics.values())
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        if options.sizes:
            compare_sizes(folder, [int(each) for each in options.sizes.split(",")], text, options.plot)
        if options.formats:
            compare_formats(folder, options.formats, text)


if __name__ == "__main__":
    main()
