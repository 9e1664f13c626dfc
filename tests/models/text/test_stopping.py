"""Generating ends where any of the model's files says so."""

import json

import pytest
from safetensors.numpy import load_file

import anyfloat as af
from anyfloat.cli import main
from tests.support.models import END, START, llama_logits, write_llama

PROMPT = [START, *b"Hi"]


@pytest.fixture
def folder(tmp_path):
    return write_llama(tmp_path / "model", tie_word_embeddings=False)


def greedy(folder, count=12):
    tensors, tokens = load_file(folder / "model.safetensors"), list(PROMPT)
    for _ in range(count):
        tokens.append(int(llama_logits(tensors, tokens)[-1].argmax()))
    return tokens[len(PROMPT) :]


def write(folder, **files):
    for name, value in files.items():
        (folder / f"{name}.json").write_text(json.dumps(value))


def spelling(folder, token):
    vocabulary = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]
    return next(text for text, number in vocabulary.items() if number == token)


@pytest.mark.parametrize("place", ["tokenizer_config", "special_tokens_map"])
@pytest.mark.parametrize("as_object", [False, True])
def test_an_end_token_that_only_the_tokenizer_names(folder, tmp_path, device, place, as_object):
    free = greedy(folder)
    expected = free[: free.index(free[4]) + 1]
    text = spelling(folder, free[4])
    write(folder, generation_config={"eos_token_id": START})
    write(folder, **{place: {"eos_token": {"content": text} if as_object else text}})
    af.models.save(tmp_path / "saved", af.models.load(folder))
    assert main(["convert", str(folder), str(tmp_path / "converted"), "--dtype", "float32"]) == 0
    for each in (folder, tmp_path / "saved", tmp_path / "converted"):
        model = af.models.load(each, device=device)
        assert model.end_tokens == (START, free[4])
        assert list(model.stream(PROMPT, 12)) == expected
    assert model.generate(PROMPT, 12).tolist() == PROMPT + expected
    assert list(model.stream(PROMPT, 12, end_tokens=())) == free


@pytest.mark.parametrize(
    ("files", "ends"),
    [
        ({}, (END,)),
        ({"generation_config": {"eos_token_id": None}, "tokenizer_config": {"eot_token": "a"}}, (97,)),
        ({"tokenizer_config": {"eos_token": "<y>"}, "added_tokens": {"<x>": 258, "<y>": 259}}, (259,)),
        (
            {"tokenizer_config": {"eos_token": "<x>", "added_tokens_decoder": {"258": {"content": "<x>"}}}},
            (258,),
        ),
    ],
)
def test_end_tokens_outside_the_vocabulary_file(folder, tmp_path, files, ends):
    write(folder, **files)
    af.models.save(tmp_path / "saved", af.models.load(folder))
    assert af.models.load(folder).end_tokens == af.models.load(tmp_path / "saved").end_tokens == ends


def test_a_model_with_a_broken_tokenizer_loads_with_a_warning(folder):
    write(folder, tokenizer={}, generation_config={"eos_token_id": 5})
    with pytest.warns(UserWarning, match="end token is not known"):
        assert af.models.load(folder).end_tokens == (5,)
