import json

import ml_dtypes
import pytest
from safetensors.numpy import load_file

import anyfloat as af
from anyfloat.cli import main
from tests.support.models import START, llama_logits, write_llama
from tests.support.predictions import TEXT, expected, rounded

pytest.importorskip("tokenizers")


def test_a_llama_is_swept_ranked_and_saved_with_its_tokenizer(tmp_path, capfd):
    folder, text, small = write_llama(tmp_path / "llama"), tmp_path / "text.txt", tmp_path / "small"
    text.write_text(TEXT)
    weights, data = load_file(folder / "model.safetensors"), TEXT.encode()

    def report(model, *options):
        assert main(["sweep", str(model), "--text", str(text), "--formats", "e4m3", "--json", *options]) == 0
        return json.loads(capfd.readouterr().out)

    def wanted(names):
        narrow = rounded(weights, ml_dtypes.float8_e4m3fn, names)
        return expected(weights, narrow, [data], [START], llama_logits)

    ranking = report(folder, "--layers")
    (row,), layers = ranking["rows"], {each["name"]: each["kl"] for each in ranking["layers"]}
    assert (row["perplexity"], row["kl"], row["top1"]) == pytest.approx(wanted(layers), 1e-3)
    assert len(layers) == 15 and layers == pytest.approx({name: wanted([name])[1] for name in layers}, 1e-3)

    report(folder, "--max-kl", str(row["kl"] / 2), "--no-calibrate", "--save", str(small))
    names = [name for name, format in af.models.load(small).formats.items() if format is af.float8_e4m3fn]
    assert 0 < len(names) < 15
    assert report(small)["reference_perplexity"] == pytest.approx(wanted(names)[0], 1e-3)
