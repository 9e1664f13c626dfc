import errno
import json
import os
from pathlib import Path

import pytest

import anyfloat as af
from anyfloat.cli import main
from anyfloat.cli.sweep import targets
from anyfloat.cli.sweep.targets import target_of
from anyfloat.models.sources import Source
from anyfloat.sweep.language import running
from tests.support.failures import in_child, watch_steps
from tests.support.predictions import TEXT, Bytes, random_weights, write

WEIGHTS = random_weights()
QUICK = "--tokens", "49", "--formats", "e4m3"


@pytest.fixture(autouse=True)
def hub(command, monkeypatch):
    """A folder `model`, and a hub that has it under every name and notes those that it is asked for."""
    folder, asked, local_file = write("model", WEIGHTS).absolute(), [], Source.file

    def file(source, name):
        asked.extend([] if source.folder else [source.name])
        return local_file(source if source.folder else Source(folder), name)

    known = Source._local
    monkeypatch.setattr(Source, "file", file)
    monkeypatch.setattr(Source, "_local", lambda source, name: known(Source(source.folder or folder), name))
    monkeypatch.setattr(running, "load_tokenizer", lambda name: Bytes())
    return asked


@pytest.fixture
def without_transformers(monkeypatch):
    monkeypatch.setattr(targets, "find_spec", lambda name: None)


def test_a_folder_and_a_hub_name_get_the_model_sweep(command):
    (row,) = command.rows("model", *QUICK, "--plot", "picture.png")
    assert (row["format"], row["compute"], row["error"]) == ("float8_e4m3fn", None, row["kl"])
    assert row["seconds"] * row["tokens_per_second"] == pytest.approx(1) and row["bytes"] > 0
    assert Path("picture.png").read_bytes().startswith(b"\x89PNG")
    printed = command.output("sweep", "owner/Name2.5-0.5B", *QUICK)
    assert f"{row['kl']:.5f}" in printed.out and "49 of the" in printed.out and printed.err == ""


def test_compute_for_one_row_and_for_all(command):
    plain, own = command.rows("model", "--tokens", 49, "--formats", "e4m3,e4m3@e4m3")
    (common,) = command.rows("model", *QUICK, "--compute", "e4m3")
    assert own["compute"] == common["compute"] == "float8_e4m3fn" and plain["kl"] < own["kl"] == common["kl"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_encodings_and_line_endings_change_nothing(command, encoding):
    Path("plain.txt").write_bytes(TEXT.encode())
    Path("other.txt").write_bytes(TEXT.replace("\n", "\r\n").encode(encoding))
    (plain,), (other,) = (
        command.rows("model", *QUICK, "--text", name) for name in ("plain.txt", "other.txt")
    )
    assert plain["perplexity"] == other["perplexity"]


def test_the_saved_mix_is_the_one_reported(command):
    arguments = "sweep model --formats e4m3 --tokens 120 --max-kl 0.001 --layers --json --save out/small"
    arguments += " --no-calibrate"
    report = json.loads(command.output(*arguments.split()).out, parse_constant=pytest.fail)
    model, mix = af.models.load("out/small"), report["mix"]
    assert {name: str(format) for name, format in model.formats.items()} == mix["formats"]
    assert model.nbytes == mix["bytes"] == report["rows"][-1]["bytes"] > report["rows"][0]["bytes"]
    assert mix["verified"] and {each["name"] for each in report["layers"]} == set(mix["formats"])


@pytest.mark.slow
def test_the_json_names_the_treatment(command):
    arguments = "sweep model --tokens 49 --formats w8a8,e4m3+wte=bf16 --kv-cache fp8 --json --plot p.png"
    report = json.loads(command.output(*arguments.split()).out, parse_constant=pytest.fail)
    recipe, mix = report["rows"]
    assert report["treatment"] == "weights and activations" and "KV cache in float8_e4m3fn" in report["title"]
    assert recipe["label"] == f"w8a8 ({recipe['format']}@{recipe['compute']})" and recipe["escapes"] == []
    assert (mix["format"], mix["formats"]) == ("mix", {"*": "float8_e4m3fn", "wte": "bfloat16"})
    assert 0 < mix["kl_error"] < mix["kl"] and mix["first_overflow"] is None


def test_the_files_of_a_killed_save_do_not_block_the_next(command):
    model = af.models.load("model")

    def killed():
        watch_steps(pytest.MonkeyPatch(), lambda name: Path("out/model.safetensors").exists() and os._exit(9))
        af.models.save("out", model)

    assert in_child(killed) == 9
    command.output(
        "sweep",
        "model",
        "--formats",
        "e4m3",
        "--tokens",
        120,
        "--max-kl",
        0.001,
        "--no-calibrate",
        "--save",
        "out",
    )
    assert af.models.load("out").formats.keys() == model.formats.keys() and not list(Path("out").glob(".*"))


@pytest.mark.parametrize("target", [["model", "--tokens", 49], ["model/model.safetensors"]])
def test_a_plot_that_fails_leaves_the_old_picture(command, monkeypatch, target):
    def write_half(figure, file, **options):
        file.write(b"half") if hasattr(file, "write") else Path(file).write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left")

    Path("picture.png").write_bytes(b"old")
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", write_half)
    assert main(list(map(str, ["sweep", *target, "--formats", "e4m3", "--plot", "picture.png"]))) != 0
    assert (Path("picture.png").read_bytes(), sorted(os.listdir())) == (b"old", ["model", "picture.png"])


@pytest.mark.slow
def test_a_limit_that_cannot_be_met_fails_and_saves_nothing(command):
    printed = command.failed(
        "sweep", "model", *QUICK, "--compute", "e4m3", "--max-kl", 1e-9, "--save", "small"
    )
    assert "NOT" in printed.out and "none was saved" in printed.err and not Path("small").exists()


@pytest.mark.parametrize(
    ("lack", "remark"), [("tokenizer", "no tokenizer"), ("resnet", "no text"), ("bert", "unknown")]
)
def test_other_folders_get_the_sweep_of_weights(command, without_transformers, lack, remark):
    if lack == "tokenizer":
        Path("model/tokenizer.json").unlink()
    else:
        write("model", WEIGHTS, model_type=lack)
    printed = command.output("sweep", "model", "--formats", "f16")
    assert "weight matrices" in printed.out and remark in printed.err
    assert "anyfloat[transformers]" in printed.err
    assert remark in command.complaint("sweep", "model", "--layers")


def test_other_models_on_the_hub(command, without_transformers):
    write("model", WEIGHTS, model_type="resnet")
    assert target_of("owner/resnet18.a1_in1k").kind == "checkpoint"
    write("model", WEIGHTS, model_type="bert")
    complaint = command.complaint("sweep", "owner/bert")
    assert "'bert' is unknown" in complaint and "anyfloat[transformers]" in complaint


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("modle", "no such file"),
        ("t5-small", "needs its owner"),
        ("model/weights", "no such file"),
        ("modle/model.safetensors", "no such file"),
        ("model --text empty.txt", "empty.txt is empty"),
        ("model --text short.txt", "short.txt is too short"),
        ("model --text missing.txt", "missing.txt"),
        ("model --tokens 0", "at least 8"),
        ("model --tokens 20 --max-kl 1", "at least 24"),
        ("model --max-kl 0", "positive"),
        ("model --max-kl nan", "positive"),
        ("model --compute int8", "such as q8_0"),
        ("model --formats q4_0@fp7", "unknown format"),
        ("model --formats int8 --max-kl 1 --tokens 49", "every format"),
        ("model --formats q4_0@q8_0 --max-kl 1", "one compute format"),
        ("model --layers --compute q8_0", "leave compute out"),
        ("model --layers --kv-cache e4m3", "leave the KV cache's format out"),
        ("model --layers --formats q4_0+wte=q8_0", "single formats"),
        ("model --kv-cache nvfp4", "one scale for all tokens"),
        ("model --kv-cache int8", "use q8_0"),
        ("model --formats gptq", "w4a16"),
        ("model --formats int8 --tokens 49", "w8a8"),
        ("model --formats q4_0+gate=q8_0 --tokens 49", "no layer matches 'gate'"),
        ("model --formats q4_0+wte=q8_0 --tokens 49 --keep-head", "kept as they are"),
        ("--keep-head", "--keep-head is for a language model"),
        ("--kv-cache e4m3", "--kv-cache is for a language model"),
        ("model --save small", "--max-kl"),
        ("model --max-kl 1 --save model", "holds a model"),
        ("model --max-kl 1 --save short.txt/small", "cannot write"),
        ("--tokens 0", "--tokens is for a language model"),
        ("model/model.safetensors --text short.txt", "--text is for a language model"),
        ("model/model.safetensors --formats q4_0@q8_0", "is for a language model"),
    ],
)
def test_bad_input_gives_one_line_and_no_trip_to_the_hub(command, hub, arguments, message):
    Path("empty.txt").write_text(" \n", encoding="utf-16")
    Path("short.txt").write_text("Hi")
    assert message in command.complaint("sweep", *arguments.split())
    assert not hub


def test_the_old_names_without_an_owner(hub):
    assert target_of("gpt2").kind == "model" and set(hub) == {"gpt2"}


def test_codes_are_swept_with_their_scales(command):
    Path("fp8").mkdir()
    parts = {"up.weight": af.ones((4, 32), "e4m3"), "up.weight_scale": af.full((), 1024.0)}
    af.save("fp8/model.safetensors", parts)
    assert "up.weight_scale" in command.complaint("sweep", "fp8")
    config = {"quantization_config": {"quant_method": "fp8"}}
    Path("fp8/config.json").write_text(json.dumps(config))
    (row,) = command.rows("fp8", "--formats", "e4m3")
    assert row["overflow"] == 128 and row["error"] == pytest.approx(1 - 448 / 1024)


def test_the_experts_of_a_packed_checkpoint_are_swept(command):
    blocks, scales = af.full((2, 4, 2, 16), 0x21, "uint8"), af.full((2, 4, 2), 128, "uint8")
    af.save("experts.npz", {"up.blocks": blocks, "up.scales": scales})
    (row,) = command.rows("experts.npz", "--formats", "e4m3")
    assert row["bytes"] == 2 * 4 * 64 and row["error"] < 1e-6


def test_only_the_beginning_of_a_long_file_is_read(command):
    Path("short.txt").write_bytes(TEXT.encode())
    Path("long.txt").write_bytes(TEXT.encode() * 20_000 + b"\0 which is no text")
    (short,), (long,) = (command.rows("model", *QUICK, "--text", name) for name in ("short.txt", "long.txt"))
    assert short["perplexity"] == long["perplexity"]


def test_a_search_in_which_no_single_format_ran_fails_and_claims_no_calibration(command):
    options = "--formats", "int8,e4m3+*.c_fc=bf16", "--max-kl", 1, "--tokens", 48, "--save", "small"
    printed = command.failed("sweep", "model", *options)
    assert "calibrated" not in printed.out
    assert "there is no mix, so none was saved" in printed.err and not Path("small").exists()
