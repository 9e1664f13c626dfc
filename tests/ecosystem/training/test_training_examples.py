"""The examples of training run, and show what they set out to."""

import runpy
import signal
import sys
from pathlib import Path

import pytest
from rich.progress import Progress

import anyfloat as af

EXAMPLES = Path(__file__).parents[3] / "examples"
TEXT = "Zwölf Boxkämpfer jagen Viktor quer über den großen Sylter Deich.\n" * 3


@pytest.fixture
def example(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    state = af.random.get_state()

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        names = runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out, names

    yield run
    af.random.set_state(state)


def test_digits_are_learnt_in_every_format(example):
    pytest.importorskip("sklearn")
    *lines, _ = example("digits.py")[0].splitlines()
    reached = {line.split()[-1]: float(line.split()[1].rstrip("%")) for line in lines}
    assert reached.pop("mxfp4") >= 90
    assert list(reached) == ["float64", "float32", "float16", "bfloat16", "float8_e4m3fn"]
    assert min(reached.values()) >= 96
    assert Path("digits.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_fine_tuning_while_rounded_wins_back_a_third_of_the_loss(example):
    output, _ = example("quantization_aware_training.py")
    wide, rounded, aware = (float(line.split()[-1]) for line in output.splitlines())
    assert wide < 2 and rounded > wide + 0.1
    assert wide < aware < rounded - (rounded - wide) / 3


def test_the_outside_kernel_finds_what_scipy_does(example):
    pytest.importorskip("torch")
    statistics = pytest.importorskip("scipy.stats")
    output, names = example("outside_kernel.py")
    expected = statistics.vonmises.fit(names["angles"].numpy(), floc=0, fscale=1)[0]
    assert float(output.split()[-1]) == pytest.approx(expected, abs=1e-7)


@pytest.mark.slow
def test_characters_resume_bit_for_bit_after_ctrl_c(example, monkeypatch):
    def run(text, state):
        return example(
            "characters.py", text, "--state", state, "--steps", 8, "--sample", 9, "--dtype", "bf16"
        )

    def saved(path):
        return {name: x.numpy().tobytes() for name, x in af.load(path).items() if name != "__structure__"}

    Path("plain.txt").write_bytes(TEXT.encode())
    Path("windows.txt").write_bytes(TEXT.replace("\n", "\r\n").encode("utf-16"))
    whole, _ = run("plain.txt", "whole.safetensors")

    def interrupting(progress, *arguments, update=Progress.update, **keywords):
        update(progress, *arguments, **keywords)
        if progress.tasks[0].completed == 3:
            signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch:
        patch.setattr(Progress, "update", interrupting)
        assert "Stopped" in run("windows.txt", "parts.safetensors")[0]
    assert af.optim.unflatten_state(af.load("parts.safetensors"))["done"] == 3
    resumed, _ = run("windows.txt", "parts.safetensors")
    assert "8/8" in resumed and resumed[-10:] == whole[-10:] and set(whole[-10:]) <= set(TEXT)
    assert saved("parts.safetensors") == (expected := saved("whole.safetensors"))

    Path("other.txt").write_bytes(TEXT[::-1].encode("latin-1"))
    with pytest.raises(SystemExit, match="another text"):
        run("other.txt", "whole.safetensors")
    assert saved("whole.safetensors") == expected
