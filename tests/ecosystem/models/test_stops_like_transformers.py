"""Stop strings, and the command's stop at the end of a turn."""

import json
import pickle

import pytest

import anyfloat as af
from anyfloat.cli import main
from tests.support.models import START, write_llama

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

PROMPTS = [[START, *b"Hi"], [START, *b"no"]]


@pytest.fixture
def folder(tmp_path):
    """A model that writes only small letters."""
    write_llama(tmp_path, tie_word_embeddings=False)
    tensors = af.load(tmp_path / "model.safetensors")
    is_letter = (af.arange(START + 2) >= ord("a")) & (af.arange(START + 2) <= ord("z"))
    tensors["lm_head.weight"] = tensors["lm_head.weight"] * is_letter[:, None]
    af.save(tmp_path / "model.safetensors", tensors)
    return tmp_path


@pytest.mark.parametrize("start", [2, 6])
def test_stop_strings_of_the_generation_config(folder, start):
    free = af.models.load(folder).generate(PROMPTS, 12).tolist()
    strings = [bytes(free[0][start : start + 3]).decode(), bytes(free[1][9:11]).decode(), "Hi"]
    (folder / "generation_config.json").write_text(json.dumps({"stop_strings": strings}))
    theirs = transformers.AutoModelForCausalLM.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    rows = [
        theirs.generate(torch.tensor([x]), max_new_tokens=12, tokenizer=tokenizer)[0].tolist()
        for x in PROMPTS
    ]
    longest, model = max(map(len, rows)), af.models.load(folder)
    assert longest < 15
    assert model.generate(PROMPTS, 12).tolist() == [row + row[-1:] * (longest - len(row)) for row in rows]
    assert model.generate(PROMPTS, 12, end_tokens=()).tolist() == free


def test_stop_strings_end_each_row_of_a_ragged_batch(folder):
    prompts = [[START, *b"Hello"], [START, *b"no"], [START]]
    free = [bytes(af.models.load(folder).stream(each, 12)).decode() for each in prompts]
    strings = ["o" + free[1][0], free[0][3:6]]  # the first begins in its prompt
    (folder / "generation_config.json").write_text(json.dumps({"stop_strings": strings}))
    theirs = transformers.AutoModelForCausalLM.from_pretrained(folder)
    options = {"max_new_tokens": 12, "tokenizer": transformers.AutoTokenizer.from_pretrained(folder)}
    rows = [theirs.generate(torch.tensor([x]), **options)[0].tolist() for x in prompts]
    model = af.models.load(folder)
    assert len(rows[1]) == 4 and [each.tolist() for each in model.generate(prompts, 12)] == rows
    mask = [[1, 1, 1, 1, 1, 1], [1, 1, 1, 0, 0, 0]]
    padded = model.generate([prompts[0], prompts[1] + [0] * 3], 12, attention_mask=mask)
    assert set(padded[1, 6:].tolist()) == {rows[1][-1]}


def test_the_command_stops_at_the_tokenizers_end_token(folder, capsys):
    free = bytes(af.models.load(folder).stream(PROMPTS[0], 12)).decode()
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": free[5]}))
    assert main(["generate", str(folder), "Hi", "--max-new-tokens=12"]) == 0
    assert capsys.readouterr().out == free.partition(free[5])[0] + "\n"


def test_stop_strings_outlive_the_folder(folder):
    free = bytes(af.models.load(folder).stream(PROMPTS[0], 12))
    (folder / "generation_config.json").write_text(json.dumps({"stop_strings": free[2:5].decode()}))
    model = af.models.load(folder)
    folder.rename(folder.with_name(folder.name + "-renamed"))
    for each in (model, pickle.loads(pickle.dumps(model))):
        assert bytes(each.generate(PROMPTS[0], 12).tolist()[3:]) == free[: free.index(free[2:5]) + 3]
