"""A model's folder holds the old model or the new one, whatever happens to a save."""

import errno
import json
import os
import resource
import shutil
import signal

import numpy as np
import pytest

import anyfloat as af
from anyfloat.cli import main
from tests.support.failures import FAILURES, after_each_failure, in_child, tree, watch_steps
from tests.support.models import TEMPLATE, write_llama

TOKENS = [3, 1, 4, 1, 5]
SMALL = {"num_hidden_layers": 1}
INDEX = "model.safetensors.index.json"


@pytest.fixture(autouse=True)
def no_flushing(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture
def models(tmp_path):
    """Two that differ in every file. The second has one file more."""
    old = af.models.load(write_llama(tmp_path / "first", **SMALL), dtype="q4_0", compute="q8_0")
    second = write_llama(tmp_path / "second", template=TEMPLATE, **SMALL)
    (second / "chat_template.jinja").write_text(TEMPLATE)
    return old, af.models.load(second, dtype="mxfp4")


def visible(folder):
    """What any program reads under the names in a folder."""
    return {path.name: path.read_bytes() for path in folder.glob("*") if path.is_file()}


def logits(model):
    return model(TOKENS).tolist()


def shard(folder):
    tensors = af.load(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    af.save(folder / INDEX, tensors, max_shard_bytes=6000)


def link_to_blobs(folder):
    (folder.parent / "blobs").mkdir()
    for number, path in enumerate(list(folder.glob("*.*"))):
        path.rename(folder.parent / "blobs" / str(number))
        path.symlink_to(f"../blobs/{number}" if number % 2 else folder.parent / "blobs" / str(number))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layout", "failure"),
    [*(("files", each) for each in FAILURES), ("shards", "full"), ("cache", "full once")],
)
def test_every_step_of_a_save_over_a_model(tmp_path, models, layout, failure):
    (old, new), folder = models, tmp_path / "out"
    af.models.save(folder, old)
    if layout == "shards":
        shard(folder)
    (folder / "runs").mkdir()
    (folder / "runs/log.txt").write_text("mine")
    (folder / "README.md").write_text("mine")
    if layout == "cache":
        link_to_blobs(folder)
    before, blobs = tree(folder), tree(tmp_path / "blobs")
    af.models.save(tmp_path / "fresh", new)
    users = {name: before[name] for name in ("runs", "runs/log.txt", "README.md")}
    states = [visible(folder), visible(tmp_path / "fresh") | {"README.md": b"mine"}]
    seen = set()
    for _ in after_each_failure(folder, failure, lambda: af.models.save(folder, new)):
        state = states.index(visible(folder))
        seen.add(state)
        if failure == "death":
            assert af.models.load(folder).formats == models[state].formats
        af.save(folder / "x.npy", np.ones(1))  # any save clears up, and keeps the model as it is
        (folder / "x.npy").unlink()
        assert tree(folder) == (before, tree(tmp_path / "fresh") | users)[state]
    assert (seen, tree(tmp_path / "blobs")) == ({0, 1}, blobs)


@pytest.mark.slow
def test_a_death_while_a_dead_save_is_cleared_up(tmp_path, models):
    folder = tmp_path / "out"
    af.models.save(folder, models[0])
    before = tree(folder)

    def die_among_the_links():
        patch = pytest.MonkeyPatch()
        watch_steps(patch, lambda name: (folder / "model.safetensors").is_symlink() and os._exit(9))
        af.models.save(folder, models[1])

    assert in_child(die_among_the_links) == 9
    for _ in after_each_failure(folder, "death", lambda: af.save(folder / "x.npy", np.ones(1))):
        af.save(folder / "x.npy", np.ones(1))
        (folder / "x.npy").unlink()
        assert tree(folder) == before


@pytest.mark.slow
@pytest.mark.parametrize(("lacking", "failure"), [("link", "full"), ("symlink", "death")])
def test_without_links_a_model_is_never_mixed_and_load_gets_it_back(
    tmp_path, models, monkeypatch, lacking, failure
):
    def refuse(*paths):
        raise OSError(errno.EPERM, "Operation not permitted")

    folder, seen = tmp_path / "out", set()
    monkeypatch.setattr(os, lacking, refuse)
    af.models.save(folder, models[0])
    af.models.save(tmp_path / "fresh", models[1])
    states = [visible(folder), visible(tmp_path / "fresh")]
    for _ in after_each_failure(folder, failure, lambda: af.models.save(folder, models[1])):
        assert visible(folder) in states or "config.json" not in visible(folder)
        af.models.load(folder)
        seen.add(states.index(visible(folder)))
    assert seen == {0, 1}


def test_a_disk_that_fills_in_the_middle_of_the_tokenizer(tmp_path, models):
    folder = tmp_path / "out"
    af.models.save(folder, models[0])
    before = tree(folder)
    with open(tmp_path / "second/tokenizer.json", "a") as file:
        file.write(" " * 100_000)

    def save():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
        with pytest.raises(OSError, match="too large"):
            af.models.save(folder, models[1])

    assert in_child(save) == 0
    assert tree(folder) == before
    assert logits(af.models.load(folder)) == logits(models[0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "failure"),
    [
        ("new/model", "death"),
        ("empty", "full"),
        ("empty", "interrupt"),
        *((target, failure) for target in ("x.safetensors", INDEX) for failure in ("full", "death")),
    ],
)
def test_every_step_of_convert(tmp_path, target, failure):
    source = write_llama(tmp_path / "in", **SMALL)
    source /= "model.safetensors" if "." in target else ""
    for name in ("out", "fresh"):
        (tmp_path / name / "empty").mkdir(parents=True)

    def convert(name="out"):
        return main(["convert", str(source), str(tmp_path / name / target), "--dtype", "bf16"])

    def failing():
        if convert() == 130:
            raise KeyboardInterrupt

    assert convert("fresh") == 0
    expected, outcomes = tree(tmp_path / "fresh"), set()
    entry = tmp_path / "out" / target / ("" if "." in target else "config.json")
    for _ in after_each_failure(tmp_path / "out", failure, failing):
        outcomes.add(entry.exists())
        if entry.exists():
            assert expected.items() <= tree(tmp_path / "out").items()
        else:
            assert convert() == 0
            assert tree(tmp_path / "out") == expected
    assert outcomes == {False, True}


def test_convert_runs_again_after_sigterm(tmp_path):
    arguments = ["convert", str(write_llama(tmp_path / "in")), str(tmp_path / "out"), "--dtype", "f32"]

    def terminated():
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.fsync = lambda descriptor: os.kill(os.getpid(), signal.SIGTERM)
        main(arguments)

    assert in_child(terminated) == -signal.SIGTERM
    assert main(arguments) == 0
    assert sorted(os.listdir(tmp_path / "out")) == sorted(os.listdir(tmp_path / "in"))


def test_old_shards_go_unless_another_index_lists_them(tmp_path, models):
    folder = tmp_path / "out"
    af.models.save(folder, models[0])
    shard(folder)
    shutil.copyfile(folder / INDEX, folder / "best.index.json")
    af.models.save(folder, models[1])
    assert not (folder / INDEX).exists()
    best = af.load(folder / "best.index.json")
    assert {name: x.tolist() for name, x in best.items()} == {
        name: x.tolist() for name, x in models[0].state_dict().items()
    }


def test_files_keep_their_permissions(tmp_path, models):
    af.models.save(tmp_path / "out", models[0])
    (tmp_path / "out/model.safetensors").chmod(0o600)
    af.models.save(tmp_path / "out", models[1])
    assert (tmp_path / "out/model.safetensors").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("loader", [af.models.load, af.models.load_weights])
def test_a_save_between_the_files_of_a_load(tmp_path, models, monkeypatch, loader):
    folder, stat = tmp_path / "out", os.stat
    af.models.save(folder, models[0])
    if loader is af.models.load_weights:  # a config that does not fit the weights to come
        (folder / "config.json").write_text(json.dumps({"quantization_config": {"quant_method": "gptq"}}))

    def saving_stat(path, **options):
        if str(path).endswith("model.safetensors"):
            monkeypatch.setattr(os, "stat", stat)
            af.models.save(folder, models[1])
        return stat(path, **options)

    monkeypatch.setattr(os, "stat", saving_stat)
    loaded = loader(folder)
    if loader is af.models.load:
        assert logits(loaded) == logits(models[1])
    else:
        assert loaded["model.embed_tokens.weight"].dtype is af.mxfp4


@pytest.mark.parametrize("fate", ["deleted", "replaced"])
def test_a_model_keeps_its_tokenizer_when_its_folder_goes(tmp_path, models, fate):
    original = (tmp_path / "first/tokenizer_config.json").read_bytes()
    if fate == "deleted":
        shutil.rmtree(tmp_path / "first")
    else:
        af.models.save(tmp_path / "first", models[1])
    af.models.save(tmp_path / "out", models[0])
    assert (tmp_path / "out/tokenizer_config.json").read_bytes() == original
    assert not (tmp_path / "out/chat_template.jinja").exists()


def test_a_save_in_place_keeps_edits_to_the_tokenizer(tmp_path, models):
    for template in ("one", "two"):
        (tmp_path / "second/chat_template.jinja").write_text(template)
        af.models.save(tmp_path / "second", models[1])
        assert (tmp_path / "second/chat_template.jinja").read_text() == template


@pytest.mark.parametrize("loader", [af.models.load, af.models.load_weights])
def test_nothing_that_is_loaded_stays_backed_by_the_file(tmp_path, loader):
    loaded = loader(write_llama(tmp_path))
    tensors = loaded if isinstance(loaded, dict) else loaded.state_dict()
    before = {name: x.tolist() for name, x in tensors.items()}
    with open(tmp_path / "model.safetensors", "r+b") as file:
        file.write(bytes(os.fstat(file.fileno()).st_size))
    assert {name: x.tolist() for name, x in tensors.items()} == before


@pytest.mark.parametrize("name", ["chat_template.jinja", "generation_config.json"])
@pytest.mark.parametrize("touched", ["config.json", "model.safetensors"])
@pytest.mark.parametrize("target", ["second", "out"])
def test_edits_count_when_another_file_has_been_rewritten(tmp_path, models, name, touched, target):
    folder = tmp_path / "second"
    (folder / name).write_text("{ }")
    shutil.copyfile(folder / touched, tmp_path / "copy")
    os.replace(tmp_path / "copy", folder / touched)
    af.models.save(tmp_path / target, models[1])
    assert (tmp_path / target / name).read_text() == "{ }"


@pytest.mark.parametrize("config", [None, '{"learning_rate": 0.1}', "[]", "not JSON"])
def test_shards_that_are_not_the_old_models_stay(tmp_path, models, config):
    folder = tmp_path / "out"
    af.models.save(folder, models[0])
    if config:
        (folder / "model.safetensors").unlink()
        (folder / "config.json").write_text(config)
    af.save(folder / INDEX, {"a": np.arange(2), "b": np.arange(3)}, max_shard_bytes=1)
    for _ in range(2):
        af.models.save(folder, models[1])
        assert [x.tolist() for x in af.load(folder / INDEX).values()] == [[0, 1], [0, 1, 2]]
    assert logits(af.models.load(folder)) == logits(models[1])


@pytest.mark.parametrize("name", ["chat_template.jinja", "generation_config.json"])
def test_an_equal_config_does_not_make_a_folder_the_models_own(tmp_path, models, name):
    tuned = write_llama(tmp_path / "tuned", **SMALL)
    (tuned / name).write_text("{}")
    for folder in (tuned, tmp_path / "first"):  # the second was its own, until another model was saved there
        af.models.save(folder, af.models.load(tuned))
        before = tree(folder)
        with pytest.raises(af.ArgumentError, match=f"another model's {name}"):
            af.models.save(folder, models[0])
        assert tree(folder) == before


def test_a_tilde_is_the_home_folder_as_it_is_for_load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    model = af.models.load(write_llama(tmp_path / "first", **SMALL))
    af.models.save("~/saved", model)
    assert sorted(os.listdir(tmp_path)) == ["first", "home"]
    assert af.models.load("~/saved").formats == model.formats
    with pytest.raises(af.OperandError, match=r"models\.save: .* a str or a Path, got NoneType"):
        af.models.save(None, model)


def test_a_compute_format_stays_with_its_layer_though_another_name_ends_in_it(tmp_path):
    """As a pattern, a ResNet's "conv1" also matches "layer1.0.conv1"."""
    config = {"model_type": "resnet", "layer_type": "basic", "depths": [1], "hidden_sizes": [4]}
    (tmp_path / "config.json").write_text(json.dumps(config | {"embedding_size": 4}))
    shapes = {"conv1.weight": (4, 3, 7, 7), "fc.weight": (2, 4), "fc.bias": (2,)}
    shapes |= {f"layer1.0.conv{n}.weight": (4, 4, 3, 3) for n in (1, 2)}
    for norm in ("bn1", "layer1.0.bn1", "layer1.0.bn2"):
        shapes |= {f"{norm}.{part}": (4,) for part in ("weight", "bias", "running_mean", "running_var")}
    af.save(tmp_path / "model.safetensors", {name: np.ones(shape, "f4") for name, shape in shapes.items()})
    af.models.save(tmp_path / "saved", af.models.load(tmp_path, compute={"*": "e4m3", "layer1": None}))
    back = af.models.load(tmp_path / "saved")
    assert back.conv1.compute is back.fc.compute is af.float8_e4m3fn
    assert back.layer1[0].conv1.compute is None
