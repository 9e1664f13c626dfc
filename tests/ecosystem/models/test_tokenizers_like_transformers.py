"""Ids, chats and decoding, with transformers and Python's own UTF-8 decoder as the oracles."""

import dataclasses
import json
import random
from types import MappingProxyType

import numpy as np
import pytest

import anyfloat as af
from anyfloat import errors
from anyfloat.models.reading import TextFile
from anyfloat.models.text.prefixes import first_tokens
from tests.support.models import write_tokenizer

tokenizers = pytest.importorskip("tokenizers")
transformers = pytest.importorskip("transformers")

CORPUS = "the cat sat on the mat, and it's 1234 then  aaaaaaaa  the    end.\n\n"
TEXTS = [
    "the cat <x> sat<y>on <z> the mat</s>then<s> the <|endoftext|>end",
    " it's  1234 cafe\u0301 🦙 a<x>b <X> <unk>\n\n  the ",
    "<y> the",
    "",
]
FLAGS = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)


def write(folder, files):
    for name, value in files.items():
        (folder / f"{name}.json").write_text(json.dumps(value))


def write_byte_level(folder, *before, use_regex=True):
    """As GPT-2's, after any other steps."""
    steps = tokenizers.pre_tokenizers
    inner = tokenizers.Tokenizer(tokenizers.models.BPE())
    to_bytes = steps.ByteLevel(add_prefix_space=False, use_regex=use_regex)
    inner.pre_tokenizer = steps.Sequence([*before, to_bytes]) if before else to_bytes
    inner.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=290, special_tokens=["<s>", "</s>"], initial_alphabet=steps.ByteLevel.alphabet()
    )
    inner.train_from_iterator([CORPUS], trainer)
    inner.save(str(folder / "tokenizer.json"))


def write_qwen(folder):
    from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX

    words = tokenizers.pre_tokenizers.Split(tokenizers.Regex(PRETOKENIZE_REGEX), "isolated")
    write_neox(folder, words, use_regex=False)


def write_cohere(folder):
    write_neox(folder, tokenizers.pre_tokenizers.Digits(individual_digits=True))


def write_neox(folder, *before, use_regex=True):
    """As GPT-2's, with a normalizer."""
    write_byte_level(folder, *before, use_regex=use_regex)
    inner = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    inner.normalizer = tokenizers.normalizers.NFC()
    inner.save(str(folder / "tokenizer.json"))


def write_byte_fallback(folder):
    """As Llama 2's. The id of a byte is 3 more than its value."""
    trained = tokenizers.Tokenizer(tokenizers.models.BPE())
    trained.train_from_iterator(
        ["▁" + CORPUS.replace(" ", "▁")], tokenizers.trainers.BpeTrainer(vocab_size=50)
    )
    model = json.loads(trained.to_str())["model"]
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *model["vocab"]]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    merges = [tuple(each) for each in model["merges"]]
    inner = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, merges, byte_fallback=True))
    inner.add_special_tokens(tokens[:3])
    normalizers, decoders = tokenizers.normalizers, tokenizers.decoders
    inner.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    inner.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
    )
    inner.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    inner.save(str(folder / "tokenizer.json"))


def both(folder, model_type="llama", **files):
    write(folder, {"config": {"model_type": model_type}} | files)
    return af.models.load_tokenizer(folder), transformers.AutoTokenizer.from_pretrained(folder)


def assert_alike(ours, theirs):
    for text in TEXTS:
        for special in (True, False):
            ids = theirs.encode(text, add_special_tokens=special)
            assert ours.encode(text, special=special) == ids
            ids = theirs.encode(text)
            expected = theirs.decode(ids, skip_special_tokens=not special)
            assert ours.decode(ids, special=special) == expected
            assert "".join(ours.decode_stream(ids, special=special)) == expected


def listed(*tokens):
    return {"added_tokens_decoder": {str(900 - n): FLAGS | each for n, each in enumerate(tokens)}}


@pytest.mark.parametrize("vocabulary", [write_byte_level, write_byte_fallback])
@pytest.mark.parametrize(
    ("config", "others"),
    [
        (listed({"content": "<x>"}, {"content": "<y>", "special": True}), {}),
        (listed({"content": "<x>", "single_word": True}, {"content": "<z>", "lstrip": True}), {}),
        (listed({"content": "</s>", "rstrip": True, "special": True}, {"content": "<s>"}), {}),
        (listed({"content": "<x>", "normalized": True}, {"content": "the"}) | {"eos_token": "<x>"}, {}),
        ({"pad_token": "<x>", "eos_token": "<y>", "image_token": "<z>"}, {}),
        ({"eos_token": {"__type": "AddedToken", "content": "<z>", "lstrip": True}, "pad_token": None}, {}),
        ({"additional_special_tokens": ["<y>", "<x>"], "extra_special_tokens": {}}, {}),
        ({"extra_special_tokens": {"image_token": "<y>"}, "bos_token": "<z>"}, {}),
        ({"extra_special_tokens": ["<z>", "the"]}, {}),
        ({"split_special_tokens": True}, {}),
        ({"add_bos_token": False, "add_eos_token": True, "bos_token": "<s>", "eos_token": "</s>"}, {}),
        ({"eos_token": "<x>"}, {"special_tokens_map": {"eos_token": {"content": "<z>", "rstrip": True}}}),
        ({}, {"special_tokens_map": {"additional_special_tokens": ["<y>"], "pad_token": "<x>"}}),
        ({"pad_token": "<y>"}, {"added_tokens": {"<x>": 901, "<y>": 900}}),
        (listed(), {"added_tokens": {"<x>": 900}, "special_tokens_map": {"pad_token": "<y>"}}),
    ],
)
def test_added_and_special_tokens(tmp_path, vocabulary, config, others):
    vocabulary(tmp_path)
    assert_alike(*both(tmp_path, tokenizer_config=config, **others))


@pytest.mark.parametrize(
    "options", [{}, {"add_prefix_space": True, "legacy": True}, {"add_prefix_space": False}]
)
@pytest.mark.parametrize(
    ("vocabulary", "model_type", "name"),
    [
        (write_byte_level, "gpt2", None),
        (write_byte_level, "llama", "GPT2Tokenizer"),
        (write_byte_level, "gpt2", "PreTrainedTokenizerFast"),
        (write_qwen, "qwen2", "LlamaTokenizerFast"),
        (write_qwen, "qwen3", "Qwen2Tokenizer"),
        (write_byte_level, "llama", "LlamaTokenizerFast"),
        (write_byte_fallback, "llama", "LlamaTokenizer"),
        (write_byte_fallback, "mistral", "LlamaTokenizer"),
    ],
)
def test_classes_and_their_options(tmp_path, vocabulary, model_type, name, options):
    vocabulary(tmp_path)
    config = options | ({"tokenizer_class": name} if name else {})
    assert_alike(*both(tmp_path, model_type, tokenizer_config=config))


@pytest.mark.parametrize("value", [None, True, False])
@pytest.mark.parametrize("template", ["<s> $A </s>", "$A"])
@pytest.mark.parametrize(
    ("vocabulary", "name"),
    [
        *((write_byte_level, x) for x in ("GPT2", "CodeGen", "Roberta", "PreTrained")),
        (write_neox, "GPTNeoX"),
        (write_cohere, "Cohere"),
        *((write_qwen, x) for x in ("Qwen2", "Qwen3_5")),
        *((write_byte_fallback, x) for x in ("Llama", "CodeLlama")),
    ],
)
def test_what_each_class_adds_around_a_text(tmp_path, vocabulary, name, template, value):
    vocabulary(tmp_path)
    inner = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    special = [(each, inner.token_to_id(each)) for each in ("<s>", "</s>")]
    inner.post_processor = tokenizers.processors.TemplateProcessing(template, special_tokens=special)
    inner.save(str(tmp_path / "tokenizer.json"))
    config = {"tokenizer_class": f"{name}TokenizerFast"}
    if value is not None:
        config |= dict.fromkeys(("add_bos_token", "add_eos_token", "add_prefix_space"), value)
    for model_type in ("llama", "mistral"):
        assert_alike(*both(tmp_path, model_type, tokenizer_config=config))


def test_a_splitter_that_the_class_lacks_is_kept(tmp_path):
    """As SmolLM2's splitter of digits is."""
    write_byte_level(tmp_path, tokenizers.pre_tokenizers.Digits(individual_digits=True))
    write(tmp_path, {"tokenizer_config": {"tokenizer_class": "GPT2Tokenizer"}})
    trained = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    assert af.models.load_tokenizer(tmp_path).encode("the  1234") == trained.encode("the  1234").ids


@pytest.mark.parametrize(
    "config",
    [{"eos_token": 2}, {"added_tokens_decoder": {"a": {}}}, {"added_tokens_decoder": {"1": {"content": 1}}}],
)
def test_a_broken_config_is_named(tmp_path, config):
    write_tokenizer(tmp_path)
    write(tmp_path, {"tokenizer_config": config})
    with pytest.raises(errors.ModelError, match=r"tokenizer config.* must"):
        af.models.load_tokenizer(tmp_path)


@dataclasses.dataclass
class Message:
    role: str
    content: str | None = None
    tool_calls: list | None = None


CALL = {"type": "function", "function": {"name": "f", "arguments": {"a": None, "b": [1.5, True]}}}
WHOLE = (
    "{{ bos_token }}{{ image_token }}{% for m in messages %}{{ m | tojson }}<x>{% endfor %}{{ eos_token }}"
)


@pytest.mark.parametrize("vocabulary", [write_byte_level, write_byte_fallback])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"sanitize_control_tokens": True},
        {"sanitize_control_tokens": True, "chat_control_tokens": ["<y>"]},
        {"chat_template": [{"name": "other", "template": "no"}, {"name": "default", "template": WHOLE}]},
    ],
)
def test_messages_reach_the_template_as_in_transformers(tmp_path, vocabulary, options):
    vocabulary(tmp_path)
    config = listed({"content": "<x>"}, {"content": "<y>"}) | {"chat_template": WHOLE} | options
    ours, theirs = both(tmp_path, tokenizer_config=config | {"eos_token": "</s>", "image_token": "<z>"})
    messages = [
        {"role": "user", "content": "the </s> cat<x><y>", "tool_calls": None},
        {"role": "assistant", "content": None, "tool_calls": [CALL], "reasoning": "so"},
        MappingProxyType({"role": "tool", "content": [{"type": "text", "text": "é<s>"}], "id": np.int64(3)}),
        Message("assistant", tool_calls=[MappingProxyType(CALL)["function"]]),
        {"role": "assistant", "thinking": "hm"},
    ]
    expected = theirs.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    assert ours.chat(messages) == expected


@pytest.mark.parametrize(("vocabulary", "offset"), [(write_tokenizer, 0), (write_byte_fallback, 3)])
def test_stray_bytes_cost_no_whole_character(tmp_path, vocabulary, offset):
    vocabulary(tmp_path)
    tokenizer, choices = af.models.load_tokenizer(tmp_path), random.Random(0).choices
    parts = [each.encode() for each in "a🦙é日\ufffd"] + [b"\x80", b"\xff", b"\xf0\x9f", b"\xe6"]
    for data in [b"\x80" + "🦙🦙".encode(), *(b"".join(choices(parts, k=6)) for _ in range(200))]:
        ids, expected = [byte + offset for byte in data], data.decode(errors="replace")
        assert tokenizer.decode(ids) == "".join(tokenizer.decode_stream(ids)) == expected
    ids = [byte + offset for byte in "a🦙b".encode()]
    assert list(tokenizer.decode_stream(ids[3:], after=ids[:3])) == ["🦙", "b"]


def test_a_stream_holds_back_neither_marks_nor_what_follows_them(tmp_path):
    write_byte_fallback(tmp_path)
    tokenizer, ids = af.models.load_tokenizer(tmp_path), iter([0x80 + 3] * 1000)
    assert next(tokenizer.decode_stream(ids)) == "\ufffd" and len(list(ids)) == 999
    the = tokenizer.encode("the cat", special=False)
    assert "".join(tokenizer.decode_stream([2, 2, *the], after=the, special=False)) == " the cat"


@pytest.mark.parametrize("vocabulary", [write_byte_level, write_byte_fallback])
@pytest.mark.parametrize(
    "text", [CORPUS * 700, "a" * 40001, "日本🦙" * 12000, "a" + " " * 40000 + "<z>" + CORPUS * 9], ids=len
)
def test_the_first_tokens_are_those_of_the_whole_text(tmp_path, vocabulary, text):
    vocabulary(tmp_path)
    ours, theirs = both(tmp_path, tokenizer_config=listed({"content": "<z>", "lstrip": True}))
    whole = theirs.encode(text, add_special_tokens=False)
    (tmp_path / "text").write_bytes(text.replace("\n", "\r\n").encode())
    for count in (8, 65, 1000, 10**20):
        for given in (text, TextFile(tmp_path / "text")):
            ids, length = first_tokens(ours, given, count)
            assert ids == whole[:count] and length in (None, len(whole))


class Counting:
    """A tokenizer that counts the characters that it is given."""

    def __init__(self, folder):
        self.inner = af.models.load_tokenizer(folder)
        self.characters = 0

    def encode(self, text, special):
        self.characters += len(text)
        return self.inner.encode(text, special=special)


@pytest.mark.parametrize("vocabulary", [write_byte_level, write_qwen, write_byte_fallback])
@pytest.mark.parametrize(
    "text",
    [
        "hello " + " " * 200_000 + "x",
        "the.\n" + " " * 100_000 + "\n" + " " * 100_000 + "cat",
        "the" + "\n \t" * 70_000,
        "the cat" + " " * 3000 + "x" + " " * 200_000 + CORPUS,
    ],
    ids=len,
)
def test_a_long_run_of_whitespace_is_not_tokenized_whole(tmp_path, vocabulary, text):
    vocabulary(tmp_path)
    tokenizer = Counting(tmp_path)
    whole = tokenizer.inner.encode(text, special=False)
    (tmp_path / "text").write_text(text)
    for given in (text, TextFile(tmp_path / "text")):
        tokenizer.characters = 0
        assert first_tokens(tokenizer, given, 64)[0] == whole[:64]
        assert tokenizer.characters < 20_000


def test_little_more_is_tokenized_than_is_used(tmp_path):
    write_byte_level(tmp_path)
    tokenizer = Counting(tmp_path)
    ids, _ = first_tokens(tokenizer, CORPUS * 100_000, 60_000)
    used = tokenizer.inner.decode(ids)
    assert len(ids) == 60_000 and (CORPUS * 10_000).startswith(used)
    assert tokenizer.characters < 1.5 * len(used)
