"""The command's targets, options and complaints."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import anyfloat as af

WEIGHTS = np.random.default_rng(0).normal(size=(16, 64)).astype(np.float32)


def test_the_built_in_work(command):
    half, block = command.rows("--formats", "f16,mxfp4", "--device", "cpu", "--plot", "picture.png")
    values = 64 * 512 + 2 * 512 * 2048
    assert (half["format"], half["bytes"], block["bytes"]) == ("float16", 2 * values, values * 17 // 32)
    assert 2**-13 < half["error"] < 2**-10 and 2**-4 < block["error"] < 2**-1
    assert Path("picture.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("target", ["w.npy", "w.npz", "w.safetensors", "model.safetensors.index.json", "."])
def test_every_kind_of_checkpoint(command, target):
    np.save("w.npy", WEIGHTS)
    np.savez("w.npz", w=WEIGHTS, bias=WEIGHTS[0])
    save_file({"w": WEIGHTS}, "w.safetensors")
    save_file({"bias": WEIGHTS[0]}, "rest.safetensors")
    index = {"weight_map": {"w": "w.safetensors", "bias": "rest.safetensors"}}
    Path("model.safetensors.index.json").write_text(json.dumps(index))
    (row,) = command.rows(target, "--formats", "f16")
    activations = af.random.default_rng(0).standard_normal((16, 64)).numpy().astype(np.float64)
    exact = activations @ WEIGHTS.T
    expected = np.linalg.norm(activations @ WEIGHTS.astype(np.float16).T - exact) / np.linalg.norm(exact)
    assert (row["bytes"], row["error"]) == (2048, pytest.approx(expected, abs=1e-6))


def test_the_table_names_the_tensor_that_suffers_most_and_stderr_stays_empty(command):
    save_file({"sturdy": WEIGHTS, "fragile": WEIGHTS * 1e-7}, "w.safetensors")
    printed = command.output("sweep", "w.safetensors", "--formats", "f16")
    assert "fragile" in printed.out and "sturdy" not in printed.out and printed.err == ""


def test_a_terminal_gets_a_progress_bar(command, monkeypatch):
    np.save("w.npy", WEIGHTS)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(
        os, "environ", {"TERM": "xterm", "ANYFLOAT_CACHE_DIR": os.environ["ANYFLOAT_CACHE_DIR"]}
    )
    printed = command.output("sweep", "w.npy", "--formats", "f16", "--json")
    assert "0%" in printed.err and "w.npy" in printed.err
    assert len(json.loads(printed.out)["rows"]) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("swoop", "invalid choice"),
        ("sweep --fast", "unrecognized arguments: --fast"),
        ("sweep --formats", "expected one argument"),
        ("sweep --formats bf16,fp7", "unknown format 'fp7'"),
        ("sweep --formats ,", "empty"),
        ("sweep --device abacus", "no device 'abacus'"),
        ("sweep --plot picture.doc", "must end in"),
        ("sweep --plot nowhere/picture.png", "cannot write"),
        ("sweep missing.safetensors --json --plot picture.png", "missing.safetensors: no such file"),
        ("sweep missing.py:work", "missing.py: No such file"),
        ("sweep broken.safetensors", "broken.safetensors"),
        ("sweep vector.npy", "no weight matrix"),
        ("sweep empty", "has no .safetensors"),
        ("sweep .", "2 checkpoints"),
    ],
)
def test_bad_input_gives_one_line(command, arguments, message):
    for name in ("broken", "other"):
        Path(f"{name}.safetensors").write_bytes(b"not a checkpoint")
    np.save("vector.npy", WEIGHTS[0])
    Path("empty").mkdir()
    assert message in command.complaint(*arguments.split())
    assert not Path("picture.png").exists()


def test_a_missing_matplotlib_is_found_before_the_work(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "anyfloat[plot]" in command.complaint("sweep", "missing.npy", "--plot", "picture.png")


def test_info(command):
    text = command.output("info").out
    lines = [line.split() for line in text.splitlines()]
    assert af.__version__ in text and os.environ["ANYFLOAT_CACHE_DIR"] in text
    assert ["device", "cpu:"] in [line[:2] for line in lines] and [
        "threads",
        str(af.get_num_threads()),
    ] in lines
    assert ["float4_e2m1fn", "4", "6", "0.5", "0.5", "none"] in lines
    assert ["mxfp4", "4.25", "float4_e2m1fn", "32", "float8_e8m0fnu"] in lines


def test_help(command):
    assert "sweep" in command.output().out
    assert "def inputs():" in command.output("sweep", "--help").out


def test_the_module_runs_and_loads_neither_rich_nor_matplotlib():
    arguments = [sys.executable, "-X", "importtime", "-m", "anyfloat", "--version"]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert done.stdout == f"anyfloat {af.__version__}\n"
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "numpy" in imported and not imported & {"rich", "matplotlib"}


@pytest.mark.slow
def test_a_closed_pipe_is_quiet():
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([sys.executable, "-m", "anyfloat", "info"], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")
