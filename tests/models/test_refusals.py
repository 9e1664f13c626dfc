"""What is not understood gives an error, never wrong output."""

import os
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import anyfloat as af
from anyfloat import errors
from anyfloat.cli import main
from tests.support.models import VOCABULARY, write_llama


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"model_type": "mamba"}, "architecture 'mamba' is unknown"),
        ({"is_causal": False}, "is_causal=False is not supported"),
        ({"per_layer_config": {"0": {"rms_norm_eps": 1.0}}}, "per_layer_config"),
        ({"transformers_weights": "other.safetensors"}, "transformers_weights"),
        ({"rope_scaling": {"rope_type": "yarn", "factor": 4}}, "'yarn' is not supported"),
        ({"rope_parameters": {"rope_type": "dynamic", "factor": 4}}, "'dynamic' is not supported"),
        ({"rope_scaling": {"type": "linear", "factor": 2}, "partial_rotary_factor": 0.5}, "partial_rotary"),
        ({"rope_parameters": {"full_attention": {"rope_theta": 50.0}}}, "each type of layer"),
        ({"rope_scaling": {"type": "linear", "factor": 0.1}}, "10 radians"),
        ({"hidden_act": "tanh"}, "'tanh' is not supported"),
        ({"rms_norm_eps": "small"}, "rms_norm_eps must be"),
        ({"auto_map": {"AutoModel": "modeling.Model"}}, "auto_map"),
        ({"anyfloat": {"version": 4}}, "a later anyfloat"),
    ],
)
def test_configs(tmp_path, options, words):
    (tmp_path / "modeling.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(errors.ModelError, match=words):
        af.models.load(write_llama(tmp_path, **options))
    assert not (tmp_path / "ran").exists()


def test_a_format_is_refused_in_the_name_of_the_op_that_got_it():
    with pytest.raises(errors.FormatError, match=r"^calibrate: dtype must be a real float"):
        af.calibrate(af.nn.Linear(4, 4), "int8", [af.ones((2, 4))])


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("model.layers.1.mlp.up_proj.weight", None, "lacks the tensor"),
        ("model.norm.weight", None, "lacks the tensor"),
        ("model.layers.0.mlp.up_proj.bias", np.zeros(64, "f4"), "no place"),
        ("model.layers.7.self_attn.k_scale", np.ones(1, "f4"), "no place"),
        ("norm.weight", np.zeros(32, "f4"), "two names"),
        ("model.layers.0.mlp.up_proj.weight", np.zeros((32, 64), "f4"), r"shape \(64, 32\)"),
        ("model.layers.0.mlp.up_proj.weight", np.zeros((64, 32), "i1"), "int8"),
    ],
)
def test_tensors(tmp_path, name, value, words):
    path = write_llama(tmp_path) / "model.safetensors"
    save_file({key: x for key, x in (load_file(path) | {name: value}).items() if x is not None}, path)
    with pytest.raises(errors.ModelError, match=words) as caught:
        af.models.load(tmp_path)
    assert name in str(caught.value)


def test_a_pickle_is_not_read(tmp_path):
    (write_llama(tmp_path) / "model.safetensors").rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(FileNotFoundError, match="pickles"):
        af.models.load(tmp_path)


def test_no_network_and_no_hub_package(monkeypatch):
    def download(*_):
        raise ConnectionError("unreachable")

    hub = SimpleNamespace(try_to_load_from_cache=lambda *_: None, hf_hub_download=download)
    for module, words in ((hub, "the network.*unreachable"), (None, r"anyfloat\[models\]")):
        monkeypatch.setitem(sys.modules, "huggingface_hub", module)
        with pytest.raises(errors.DownloadError, match=words):
            af.models.load("some/model")


def test_formats(tmp_path):
    with pytest.raises(errors.ArgumentError, match="no layer matches 'mpl'"):
        af.models.load(write_llama(tmp_path), dtype={"mpl": "q8_0"})
    with pytest.raises(errors.FormatError, match="q8_0"):
        af.models.load(tmp_path, dtype="int8")


@pytest.mark.parametrize(
    ("tokens", "kind", "words"),
    [
        ([], errors.ShapeError, "at least one token"),
        ([1] * 17, errors.ShapeError, "context length of 16"),
        ([1.0], errors.OperandError, "integers"),
        ([1, VOCABULARY], IndexError, "range"),
        ([1, -1], IndexError, "range"),
    ],
)
def test_input(tmp_path, tokens, kind, words):
    model = af.models.load(write_llama(tmp_path, max_position_embeddings=16))
    for call in (model, lambda ids: model.generate(ids, 1)):
        with pytest.raises(kind, match=words):
            call(tokens)


@pytest.mark.parametrize("options", [{"temperature": -1}, {"top_k": 0}, {"top_p": 2}, {"max_new_tokens": -1}])
def test_options_of_generate(tmp_path, options):
    with pytest.raises(errors.ArgumentError, match=next(iter(options))):
        af.models.load(write_llama(tmp_path)).generate([1], **options)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_config_from_windows_is_not_refused(tmp_path, encoding):
    path = write_llama(tmp_path, _name_or_path="é") / "config.json"
    path.write_bytes(path.read_text().replace("\\u00e9", "é").replace("\n", "\r\n").encode(encoding))
    assert af.models.load(tmp_path).config["_name_or_path"] == "é"


def test_a_file_that_a_mirror_lacks_needs_no_network_later(tmp_path, monkeypatch):
    folder, failure = write_llama(tmp_path / "snapshot"), OSError("unreachable")

    def cached(model, name):
        return str(folder / name) if (folder / name).exists() else None

    def download(*_):
        raise failure

    hub = SimpleNamespace(try_to_load_from_cache=cached, hf_hub_download=download)
    monkeypatch.setitem(sys.modules, "huggingface_hub", hub)
    monkeypatch.setenv("ANYFLOAT_CACHE_DIR", str(tmp_path / "cache"))
    with pytest.raises(af.DownloadError, match="generation_config"):
        af.models.load("owner/name")
    for failure.response in (SimpleNamespace(status_code=404), None):
        assert af.models.load("owner/name").context_length == 1024


class Hub:
    """One model, whose files are cached as they are asked for."""

    def __init__(self, folder):
        self.folder, self.cached, self.is_online, self.failures = folder, set(), True, 0

    def try_to_load_from_cache(self, model, name):
        return str(self.folder / name) if name in self.cached else None

    def hf_hub_download(self, model, name):
        if self.is_online and (self.folder / name).exists():
            self.cached.add(name)
            return str(self.folder / name)
        self.failures += not self.is_online
        failure = OSError("not to be had")
        failure.response = SimpleNamespace(status_code=404) if self.is_online else None
        raise failure


@pytest.fixture
def hub(tmp_path, monkeypatch):
    (write_llama(tmp_path / "snapshot") / "generation_config.json").write_text("{}")
    monkeypatch.setitem(sys.modules, "huggingface_hub", hub := Hub(tmp_path / "snapshot"))
    monkeypatch.setenv("ANYFLOAT_CACHE_DIR", str(tmp_path / "cache"))
    return hub


def test_a_model_that_was_loaded_once_is_saved_whole_with_no_network(hub, tmp_path):
    af.models.load("owner/name")
    hub.is_online = False
    af.models.save(tmp_path / "saved", af.models.load("owner/name"))
    assert set(os.listdir(tmp_path / "saved")) == set(os.listdir(hub.folder)) and not hub.failures


def test_what_another_program_cached_is_converted_with_a_warning(hub, tmp_path, capsys):
    hub.cached = {"config.json", "generation_config.json", "model.safetensors", "tokenizer_config.json"}
    hub.is_online = False
    assert main(["convert", "owner/name", str(tmp_path / "saved"), "--dtype", "f32"]) == 0
    assert set(os.listdir(tmp_path / "saved")) == hub.cached and hub.failures == 1
    lacking = "tokenizer.json, special_tokens_map.json, added_tokens.json, chat_template.jinja"
    assert f"so any {lacking} of" in capsys.readouterr().err


def test_a_config_with_a_huge_integer(tmp_path):
    (tmp_path / "config.json").write_text('{"vocab_size": ' + "1" * 5000 + "}")
    with pytest.raises(errors.FileFormatError, match="not valid JSON"):
        af.models.load(tmp_path)
