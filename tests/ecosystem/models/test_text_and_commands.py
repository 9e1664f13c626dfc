"""Tokenizers, chat templates, and the commands from end to end."""

import io
import json
import os
import re
import subprocess
import sys

import pytest
from safetensors.numpy import load_file

import anyfloat as af
from anyfloat import errors
from anyfloat.cli import main
from anyfloat.models.text import templates
from tests.support.models import END, START, TEMPLATE, llama_logits, write_llama, write_tokenizer

tokenizers = pytest.importorskip("tokenizers")
pytest.importorskip("jinja2")
pytest.importorskip("huggingface_hub")

HELLO = [{"role": "user", "content": "é<"}]


def tokenizer_with(folder, template=None):
    write_tokenizer(folder, template)
    return af.models.load_tokenizer(folder)


def test_encoding_neither_pads_nor_truncates(tmp_path):
    write_tokenizer(tmp_path)
    inner = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    inner.enable_truncation(2)
    inner.enable_padding(length=20)
    inner.save(str(tmp_path / "tokenizer.json"))
    tokenizer = af.models.load_tokenizer(tmp_path)
    assert tokenizer.encode("hello") == [START, *b"hello"]
    assert tokenizer.encode("hello", special=False) == [*b"hello"]


def test_a_stream_keeps_characters_whole(tmp_path):
    tokenizer, ids = tokenizer_with(tmp_path), [*"a🦙é".encode(), END, 0xF0]
    assert list(tokenizer.decode_stream(ids)) == ["a", "🦙", "é", "</s>", "\ufffd"]
    assert tokenizer.decode(af.asarray(ids[:-1]), special=False) == "a🦙é"


def test_a_stream_keeps_the_spaces_that_a_decoder_strips(tmp_path):
    inner = tokenizers.Tokenizer(tokenizers.models.WordLevel({"▁a": 0, "▁b": 1}, "▁a"))
    inner.decoder = tokenizers.decoders.Metaspace()
    inner.save(str(tmp_path / "tokenizer.json"))
    assert list(af.models.load_tokenizer(tmp_path).decode_stream([1, 0, 1], after=[0])) == [" b", " a", " b"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_from_windows_and_what_templates_are_given(tmp_path, encoding):
    write_tokenizer(tmp_path, "the file of its own comes first")
    (tmp_path / "chat_template.jinja").write_text(
        "{% for m in messages * 2 %}\n  {% generation %}{{ m.content | tojson }}{% endgeneration %}"
        "{% break %}{% endfor %}{{ strftime_now('%%') }}\n{{ eos_token }}"
    )
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    assert af.models.load_tokenizer(tmp_path).chat(HELLO) == [*'"é<"%\n'.encode(), END]


@pytest.mark.parametrize(
    ("template", "words"),
    [
        (None, "no chat template"),
        ("{% for %}", "TemplateSyntaxError"),
        ("a{{ messages.__class__ }}", "attribute '__class__'"),
        ("{{ messages.append(1) }}", "attribute 'append'"),
        ("{% include 'tokenizer.json' %}", "no loader"),
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "RecursionError"),
        ("{{ 'a' * 10**13 }}", "memory"),
        ("{{ 'a' * 10**7 }}", "characters"),
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "did not end"),
    ],
)
def test_bad_templates(tmp_path, monkeypatch, template, words):
    if words == "did not end":
        monkeypatch.setattr(templates, "_SECONDS", 0.5)
    with pytest.raises(errors.ModelError, match=f"^chat: .*{words}"):
        tokenizer_with(tmp_path, template).chat(HELLO)


def test_bad_input(tmp_path):
    tokenizer = tokenizer_with(tmp_path, TEMPLATE)
    for call, given in (
        *((tokenizer.encode, each) for each in (b"a", "\udc80")),
        *((tokenizer.decode, each) for each in ([-1], [258], [[1]], 1)),
        *(
            (tokenizer.chat, each)
            for each in ("hi", [], [{"role": "user"}], [{"role": "user", "content": b""}])
        ),
    ):
        with pytest.raises(af.Error, match=f"^{call.__name__}: "):
            call(given)
    (tmp_path / "tokenizer.json").write_text("{}")
    with pytest.raises(errors.FileFormatError, match="is no tokenizer"):
        af.models.load_tokenizer(tmp_path)


@pytest.fixture
def generate(tmp_path, monkeypatch, capsys):
    def run(*arguments):
        return main(["generate", "tiny", *arguments]), *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"Hi\n")))
    write_llama(tmp_path / "tiny", template=TEMPLATE, max_position_embeddings=48, tie_word_embeddings=False)
    (tmp_path / "prompt.txt").write_bytes("Hi\r\n".encode("utf-16"))
    return run


@pytest.mark.parametrize(
    ("arguments", "prompt"),
    [
        ("Hi", [*b"user: Hi", END, *b"assistant:"]),
        ("--system No Hi", [*b"system: No", END, *b"user: Hi", END, *b"assistant:"]),
        ("--raw Hi --top-k 1", b"Hi"),
        ("--raw --file prompt.txt", b"Hi"),
        ("--raw", b"Hi"),
    ],
)
def test_generate_fills_the_context_with_the_greedy_text(generate, arguments, prompt):
    tensors, tokens = load_file("tiny/model.safetensors"), [START, *prompt]
    while len(tokens) < 48:
        tokens.append(int(llama_logits(tensors, tokens)[-1].argmax()))
    new = tokens[1 + len(prompt) :]
    status, out, err = generate(*arguments.split())
    assert (status, out) == (0, bytes(each for each in new if each < 256).decode(errors="replace") + "\n")
    assert re.search(rf"kB in float32.*\nprompt: {48 - len(new)} tokens, .*: {len(new)} tokens, .*/s\n", err)


def test_ids_that_pad_the_vocabulary_have_no_text(generate, tmp_path):
    folder = write_llama(tmp_path / "tiny", vocab_size=512)
    ids = af.models.load(folder).generate([START, *b"Hi"], 12, temperature=5, seed=0).tolist()[3:]
    assert min(ids) < START and max(ids) > END
    expected = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).decode(ids)
    status, out, _ = generate("Hi", "--raw", "--temperature=5", "--seed=0", "--max-new-tokens=12")
    assert (status, out) == (0, expected + "\n")
    with pytest.raises(errors.IndexingError, match="no token 512"):
        af.models.load_tokenizer(folder).decode([511, 512])


@pytest.mark.parametrize("option", ["--top-p=0.9", "--min-p=0.05"])
def test_a_seed_repeats_a_sample(generate, option):
    first, again, other = (generate("Hi", option, "--seed", seed)[1] for seed in "112")
    assert first == again != other


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([""], "empty"),
        (["a" * 47, "--raw"], "context length of 48"),
        (["a", "--max-new-tokens", "48"], "context length of 48"),
        (["a", "--max-new-tokens", "0"], "at least 1"),
        (["a", "--file", "prompt.txt"], "not both"),
        (["--file", "absent.txt"], "No such file"),
        (["a", "--raw", "--system", "b"], "needs a chat template"),
        (["a", "--temperature", "nan"], "temperature"),
        (["a", "--dtype", "q9"], "q9"),
        (["a", "--min-p", "2"], "min_p"),
        (["a", "--repetition-penalty", "0"], "repetition_penalty"),
        (["a", "--variable", "thinking"], "NAME=VALUE"),
        (["a", "--variable", "messages=[]"], "cannot set messages"),
        (["a", "--variable", "x=1", "--variable", "x=2"], "twice"),
        (["a", "--variable", "tools=[{"], "tools must be a list"),
        (["a", "--raw", "--variable", "x=1"], "--variable needs a chat template"),
    ],
)
def test_generate_refuses(generate, arguments, words):
    status, out, err = generate(*arguments)
    assert status and not out and words in err and err.count("\n") == 1


def test_a_converted_model_generates_with_no_network(tmp_path):
    name, folder = "HuggingFaceTB/SmolLM2-135M-Instruct", str(tmp_path / "smol")
    assert main(["convert", name, folder, "--dtype", "q8_0", "--compute", "q8_0"]) == 0
    assert json.loads((tmp_path / "smol/config.json").read_text())["anyfloat"]["compute"] == "q8_0"

    def offline(model):
        command = [sys.executable, "-m", "anyfloat", "generate", model, "What is the capital of France?"]
        environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
        return subprocess.run(
            [*command, "--max-new-tokens=10"], env=environment, capture_output=True, text=True
        )

    assert "Paris" in (done := offline(folder)).stdout, done.stderr
    assert "the network" in (done := offline(name)).stderr and done.returncode == 1


@pytest.mark.parametrize("arguments", [["--file", "prompt.txt"], []])
def test_a_prompt_in_windows_1252(generate, tmp_path, monkeypatch, arguments):
    data = "“Café”\r\n".encode("cp1252")
    (tmp_path / "prompt.txt").write_bytes(data)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    assert generate("--raw", *arguments)[:2] == (0, generate("--raw", "“Café”")[1])


def test_a_prompt_far_beyond_the_context_is_not_tokenized_whole(generate, monkeypatch):
    lengths, encode = [], af.models.Tokenizer.encode

    def counted(self, text, **options):
        lengths.append(len(text))
        return encode(self, text, **options)

    monkeypatch.setattr(af.models.Tokenizer, "encode", counted)
    status, _, err = generate("word " * 200_000)
    assert status and "context length of 48" in err and sum(lengths) < 10_000


@pytest.mark.parametrize("name", ["tokenizer.json", "tokenizer_config.json", "chat_template.jinja"])
def test_files_beyond_the_limit_are_refused(tmp_path, name):
    write_tokenizer(tmp_path, TEMPLATE)
    (tmp_path / name).touch()
    os.truncate(tmp_path / name, 100_000_001)
    with pytest.raises(errors.FileFormatError, match=rf"{name} has 100000001 bytes"):
        af.models.load_tokenizer(tmp_path).chat(HELLO)
