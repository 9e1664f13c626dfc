"""Calibrating a language model from the command line. Divergences are NumPy's, from the saved weights."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import anyfloat as af
from anyfloat.quantization import calibration
from anyfloat.quantization.estimates import estimated_losses
from anyfloat.sweep import sweep_model
from anyfloat.sweep.language import running
from anyfloat.sweep.language.calibration import built_in_text, calibrator_for
from anyfloat.sweep.language.texts import Window
from anyfloat.sweep.trials import no_progress
from tests.support.predictions import MATRICES, TEXT, Bytes, expected, random_weights, write

#: The inputs of a trained model's layers are far from white, as these are.
WEIGHTS = {
    name: x * np.float32(0.85) ** np.arange(x.shape[-1], dtype=np.float32) * 2 if ".ln_" in name else x
    for name, x in random_weights().items()
}
DATA = TEXT.encode()
UNSEEN = DATA[:49], DATA[48:97]
FEW = ("--tokens", 1024)
SWEPT = ("--text", "short.txt", "--tokens", 97, "--calibration-tokens", 1024)


@pytest.fixture(autouse=True)
def model(command, monkeypatch):
    monkeypatch.setattr(running, "load_tokenizer", lambda name: Bytes())
    Path("short.txt").write_text(TEXT)
    Path("long.txt").write_text(built_in_text()[:2000], encoding="utf-8")
    return write("model", WEIGHTS)


def weights_of(folder):
    return {name: np.asarray(x.astype(af.float32)) for name, x in af.models.load(folder).state_dict().items()}


def divergence(folder, windows=UNSEEN):
    return expected(WEIGHTS, weights_of(folder), windows)[1]


def size_of(folder):
    return sum(each.stat().st_size for each in Path(folder).iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("format", ["q4_0", "block[table[-1,-0.5,-0.25,-0.1,0.1,0.25,0.5,1]:32:float16]"])
def test_convert_calibrates_and_a_sweep_measures_the_same_model(command, format):
    command.output("convert", "model", "plain", "--dtype", format)
    said = command.output("convert", "model", "better", "--dtype", format, "--calibrate", *FEW).err
    assert "calibrated on 1,024 tokens of the built-in calibration text" in said and "unused tokens" in said
    assert af.models.load("better").formats == af.models.load("plain").formats
    assert divergence("better") < 0.6 * divergence("plain")
    rows = command.rows("model", "--formats", f"{format},./plain", "--calibrate", *SWEPT)
    assert [row["kl"] for row in rows] == pytest.approx([divergence("better"), divergence("plain")], 1e-3)
    assert [(row["calibrated"], row["file"]) for row in rows] == [(True, None), (False, "./plain")]


def test_a_row_for_another_model_says_so(command):
    write("other", {name: x for name, x in WEIGHTS.items() if ".h.1." not in name}, n_layer=1)
    good, other = command.rows("model", "--formats", "./model,./other", "--text", "short.txt")
    assert good["kl"] == 0 and "another model" in other["failure"]
    assert "No such file" in command.complaint("sweep", "model", "--formats", "gone.gguf")


@pytest.mark.slow
def test_a_text_is_measured_on_tokens_that_calibration_has_not_read(command, monkeypatch):
    read = []
    monkeypatch.setattr(
        running,
        "calibrator_for",
        lambda model, windows, _: read.extend(windows) or calibrator_for(model, windows, _),
    )
    said = command.output("convert", "model", "out", "--dtype", "e4m3", "--text", "long.txt").err
    tokens = Bytes().encode(Path("long.txt").read_text(encoding="utf-8"))
    measured = len(tokens) // 4
    assert [read[0].tokens[0], *(token for each in read for token in each.tokens[1:])] == tokens[measured:]
    windows = [tokens[:measured][at : at + 49] for at in range(0, measured - 1, 48)]
    kl = float(said.split("from float32 is ")[1].split()[0])
    assert kl == pytest.approx(divergence("out", windows), abs=1e-5)


@pytest.mark.slow
def test_estimates_are_near_what_each_matrix_loses():
    model = af.models.load("model")
    tokens = Bytes().encode(built_in_text())
    windows = [Window((), tokens[at : at + 49]) for at in range(0, 48 * 40, 48)]
    calibrator = calibrator_for(model, windows, no_progress)
    losses = estimated_losses(calibrator, dict.fromkeys(MATRICES, (af.q4_0,)))
    for name in MATRICES:
        x = np.asarray(calibrator.rounded({name: af.q4_0}).weights[name].astype(af.float32))
        weights = WEIGHTS | {f"{name}.weight": x if "wte" in name else x.T}
        assert 0.4 < losses[name][af.q4_0] / expected(WEIGHTS, weights, UNSEEN)[1] < 3


@pytest.mark.slow
def test_a_size_is_met_on_the_disk_with_the_best_mix(command):
    for format in ("q4_0", "q8_0"):
        command.output("convert", "model", format, "--dtype", format, "--calibrate", *FEW)
    size = (size_of("q4_0") + size_of("q8_0")) // 2 + 8000
    said = command.output("convert", "model", "mix", "--max-size", size, "--formats", "q8_0,q4_0", *FEW).err
    assert size_of("mix") <= size and "Verified" in said
    assert set(af.models.load("mix").formats.values()) == {af.q4_0, af.q8_0}
    assert divergence("mix") < 0.5 * divergence("q4_0")


@pytest.mark.slow
def test_a_divergence_is_met_and_named_layers_are_fixed(command):
    options = ("--max-kl", 0.002, "--formats", "q8_0,q4_0", "--dtype", "wte=bf16", *FEW)
    command.output("convert", "model", "mix", *options)
    formats = af.models.load("mix").formats
    assert formats["transformer.wte"] is af.bfloat16 and af.q4_0 in formats.values()
    assert divergence("mix") < 0.003


@pytest.mark.slow
def test_a_sweep_s_search_calibrates_and_shows_the_mix_apart(command):
    options = {"formats": "q8_0,q4_0", "tokens": 120, "max_kl": 0.002}
    report = sweep_model("model", TEXT, calibration_tokens=1024, **options)
    plain = sweep_model("model", TEXT, calibrate=False, **options)
    assert report.mix.verified and report.mix.bytes < plain.mix.bytes
    assert [row.kl for row in report.rows[:2]] == [row.kl for row in plain.rows[:2]]
    table, mix = " ".join(str(report).split()).split("Calibrated on 1,024 tokens")
    assert "rounded to nearest" in table and " mix 1" not in table and " mix " in mix
    assert [row["calibrated"] for row in report.to_dict()["rows"]] == [False, False, True]
    af.models.save("mix", report.mix.model)
    windows = [DATA[40 * len(report.mix.checks) :][:40]]
    assert report.mix.error == pytest.approx(divergence("mix", windows), 1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("out --max-size 10kB", "convert: no mix is as small as 10 kB. The smallest"),
        ("out --max-size much", "such as 4096 or '90MB'"),
        ("out --max-kl 0", "positive"),
        ("out", "give --dtype"),
        ("out --calibrate", "give --dtype"),
        ("out --dtype q4_0 --formats q8_0", "--formats is for"),
        ("out --dtype q4_0 --calibrate --text short.txt", "short.txt is too little to calibrate on"),
        ("out --dtype q4_0 --calibrate --text same.txt", "mostly repeat"),
        ("out --dtype q4_0 --calibrate --text gone.txt", "No such file"),
        ("out --dtype q4_0 --calibrate --tokens 100", "at least 512"),
        ("out --dtype e2m1 --calibrate", "e2m1"),
        ("out --dtype nothing=q4_0 --calibrate", "no layer matches"),
        ("out --dtype int4 --to compressed-tensors", "transformers builds a GPT2"),
        ("out --dtype q4_0 --text tiny.txt", "it has 2 tokens. Give 512"),
        ("out --dtype q4_0 --to gguf", "ends in .gguf"),
        ("out.gguf --dtype q4_0 --to compressed-tensors", "names a GGUF file"),
        ("short.txt/out --dtype q4_0 --calibrate", "Not a directory"),
    ],
)
def test_refusals_come_before_the_work_and_leave_nothing(command, monkeypatch, arguments, message):
    monkeypatch.setattr(calibration, "Sensitivities", lambda *_: pytest.fail("the work has begun"))
    Path("tiny.txt").write_text("hi")
    Path("same.txt").write_text("again and " * 500)
    before = sorted(os.listdir())
    assert message in command.complaint("convert", "model", *arguments.split())
    assert sorted(os.listdir()) == before


@pytest.mark.slow
def test_an_interrupt_or_an_unmet_limit_leaves_nothing(command, monkeypatch):
    from anyfloat.cli import main

    before = sorted(os.listdir())
    options = ("--max-kl", 1e-9, "--dtype", "q4_0", *FEW)
    assert "Nothing was written" in command.complaint("convert", "model", "out", *options)

    def interrupted(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(calibration.Drift, "target", interrupted)
    assert main(["convert", "model", "out", "--dtype", "q4_0", "--calibrate", "--tokens", "512"]) == 130
    assert sorted(os.listdir()) == before


@pytest.mark.skipif(sys.platform == "win32", reason="a terminated process runs no handler there")
def test_a_terminated_run_leaves_nothing():
    code = (
        "import os, signal, sys; from anyfloat.cli import main; from anyfloat.cli.models import quantizing;"
        "quantizing.Conversion.run = lambda *_: (os.kill(os.getpid(), signal.SIGTERM), signal.pause());"
        "main(sys.argv[1:])"
    )
    before = sorted(os.listdir())
    done = subprocess.run(
        [sys.executable, "-c", code, "convert", "model", "new/out", "--max-size", "1MB"], timeout=60
    )
    assert done.returncode == -signal.SIGTERM and sorted(os.listdir()) == before


def test_a_wide_format_needs_no_calibration(command):
    assert (
        "Nothing was calibrated"
        in command.output("convert", "model", "out", "--dtype", "bf16", "--calibrate").err
    )
    assert json.loads(Path("out/config.json").read_text())["anyfloat"]["activations"] == "bfloat16"
