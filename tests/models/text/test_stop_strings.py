"""A model whose generation config has stop strings, when it has no tokenizer to find them with."""

import json
import sys

import pytest

import anyfloat as af
from tests.support.models import write_llama


@pytest.mark.parametrize("lack", ["file", "package"])
def test_a_model_generates_on_ids_alone(tmp_path, monkeypatch, lack):
    expected = af.models.load(write_llama(tmp_path)).generate([1, 2], 4).tolist()
    (tmp_path / "generation_config.json").write_text(json.dumps({"stop_strings": ["never"]}))
    if lack == "file":
        (tmp_path / "tokenizer.json").unlink()
    else:
        monkeypatch.setitem(sys.modules, "tokenizers", None)
    model = af.models.load(tmp_path)
    with pytest.warns(UserWarning, match="stop_strings.*tokenizer"):
        assert model.generate([1, 2], 4).tolist() == expected
    assert model.generate([1, 2], 4, end_tokens=model.end_tokens).tolist() == expected
