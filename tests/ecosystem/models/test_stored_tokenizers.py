"""Tokenizers that 0.1.0 pickled. They came from `write_tokenizer`, in a folder named "checkpoint"."""

import os
import pickle

import pytest

import anyfloat as af
from tests.stored.contents import unpickled
from tests.support.models import END, START, TEMPLATE, write_tokenizer

pytest.importorskip("tokenizers")
pytest.importorskip("jinja2")


@pytest.mark.skipif(os.name == "nt", reason="the pickle holds a PosixPath")
@pytest.mark.parametrize("name", ["new", "used"])
def test_a_pickled_tokenizer(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stored = unpickled("tokenizers.pickle")[name]
    if name == "new":  # The used one has read all that it needs.
        folder = tmp_path / "checkpoint"
        folder.mkdir()
        write_tokenizer(folder, TEMPLATE)
        (folder / "config.json").write_text('{"vocab_size": 260}')
    for tokenizer in (pickle.loads(pickle.dumps(stored)), stored):
        assert type(tokenizer) is af.models.Tokenizer
        assert tokenizer.encode("Hi") == [START, *b"Hi"]
        assert tokenizer.decode([*b"Hi", 259]) == "Hi"
        assert tokenizer.chat([{"role": "user", "content": "Hi"}]) == [
            START,
            *b"user: Hi",
            END,
            *b"assistant:",
        ]
