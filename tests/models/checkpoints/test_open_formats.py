"""K-quants, codebooks, posits, fixed point and zero points as the formats of a model."""

import json

import numpy as np
import pytest

import anyfloat as af
from anyfloat.cli import main
from tests.support.models import llama_logits, write_llama
from tests.support.processes import run_python

TOKENS = [1, 5, 7, 9, 200]
#: Each of these tables is too long to be listed in its name.
CUBES = np.linspace(-2, 2, 32) ** 3
INPUTS = np.linspace(-3, 3, 255) ** 3
ACTIVATIONS = np.sinh(np.linspace(-9, 9, 65535)) / 50
ZERO_POINTS = "block[uint4:32:float16:zero_point=uint4]"
FORMATS = ["q4_k", "nf4", "posit8", "fixed8_4", ZERO_POINTS, af.BlockFormat(af.TableFormat(CUBES), 16, "f16")]
NORMAL = np.random.default_rng(0).normal(size=(16, 64)).astype("f4")


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return write_llama(tmp_path_factory.mktemp("llama"))


def rounded(x, format):
    return af.asarray(x, af.float32).astype(format).astype(af.float64).numpy()


def version_of(folder):
    return json.loads((folder / "config.json").read_text())["anyfloat"]["version"]


@pytest.mark.parametrize("format", FORMATS, ids=str)
def test_weights(format, llama, tmp_path):
    tensors = {name: x.numpy() for name, x in af.load(llama / "model.safetensors").items()}
    tensors |= {name: rounded(x, format) for name, x in tensors.items() if ".mlp." in name}
    assert main(["convert", str(llama), str(tmp_path / "out"), "--dtype", f"mlp={format}"]) == 0
    model = af.models.load(tmp_path / "out")
    assert set(model.formats.values()) == {af.dtype(format), af.float32}
    np.testing.assert_allclose(model(TOKENS).numpy(), llama_logits(tensors, TOKENS), atol=1e-4, rtol=0)
    assert model(TOKENS).tolist() == af.models.load(llama, dtype={"mlp": format})(TOKENS).tolist()
    assert version_of(tmp_path / "out") == 1


@pytest.mark.parametrize("format", FORMATS[1::2], ids=str)
def test_compute(format, llama):
    tensors = {name: x.numpy() for name, x in af.load(llama / "model.safetensors").items()}
    expected = llama_logits(tensors, TOKENS, lambda x: rounded(x, format))
    np.testing.assert_allclose(af.models.load(llama, compute=format)(TOKENS).numpy(), expected, atol=1e-3)


@pytest.mark.parametrize("format", ["posit16", "block[uint8:8:float16:zero_point=uint8]"])
def test_a_fine_kv_cache_changes_no_token(format, llama):
    model = af.models.load(llama)
    assert model.generate(TOKENS, 3, cache_dtype=format).tolist() == model.generate(TOKENS, 3).tolist()


@pytest.mark.slow
def test_tables_reach_another_process(llama, tmp_path):
    models = {
        "weights": af.models.load(llama, dtype=FORMATS[-1], compute={"mlp": af.TableFormat(INPUTS)}),
        "activations": af.models.load(llama, dtype=af.TableFormat(ACTIVATIONS)),
    }
    for name, model in models.items():
        af.models.save(tmp_path / name, model)
        assert version_of(tmp_path / name) == 3
    program = f"""
        print([af.models.load(folder)({TOKENS}).tolist() for folder in {[str(tmp_path / n) for n in models]}])
    """
    assert json.loads(run_python(program)) == [model(TOKENS).tolist() for model in models.values()]


def test_a_damaged_table_in_a_config(llama, tmp_path):
    af.models.save(tmp_path, af.models.load(llama, compute=af.TableFormat(INPUTS)))
    config = json.loads((tmp_path / "config.json").read_text())
    config["anyfloat"]["tables"] = {name: text[32:] for name, text in config["anyfloat"]["tables"].items()}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(af.FileFormatError, match=r"^models\.load: the config of .* is damaged"):
        af.models.load(tmp_path)


def with_first(*values):
    x = NORMAL.copy()
    x[0, : len(values)] = values
    return x


@pytest.mark.parametrize(
    ("x", "format", "words"),
    [
        (with_first(-2e5), "q4_1", "clamped"),
        (with_first(2e5), "q4_1", None),
        (with_first(-1e7), "q4_k", "clamped"),
        (with_first(-1e6), "q4_k", None),
        (with_first(9e5, -9e5), ZERO_POINTS, "clamped"),
        (with_first(9e5), ZERO_POINTS, None),
        (NORMAL * 1e-9, "q4_k", "flushed"),
        (NORMAL * 1e-9, "nf4", None),
        (NORMAL * 1e-9, "posit8", "flushed"),
        (NORMAL * 1e-3, "posit8", None),
        (NORMAL * 0.02, "table[-1,1]", "flushed"),
        (NORMAL * 0.02, "block[table[-1,0,1]:4:float16]", None),
        (NORMAL * 9, "fixed8_4", "clamped"),
        (abs(NORMAL) + 3, "block[table[1,2,3]:32:float16]", None),
    ],
)
def test_convert_refuses_what_a_format_would_destroy(x, format, words, tmp_path, capsys):
    af.save(tmp_path / "in.npz", {"up.weight": x})
    status = main(["convert", str(tmp_path / "in.npz"), str(tmp_path / "out.npz"), "--dtype", format])
    error = np.linalg.norm(rounded(x, format) - x) / np.linalg.norm(x)
    assert (status != 0) == (error > 0.4) == bool(words)
    assert (words or "out.npz") in capsys.readouterr().err
