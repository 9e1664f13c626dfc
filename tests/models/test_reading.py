"""The text files that people give."""

import os

import pytest

import anyfloat as af
from anyfloat import errors
from anyfloat.models.reading import TextFile, decoded, read_json
from tests.support.models import write_llama

WESTERN = ["Café", "It\u2019s “fine”", "déjà vu", "naïve", "£5", "25°C ±1", "¿Qué?\nSí…\n", "€5 \u2013 Größe"]
UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-32"]


@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_short_western_texts(encoding, ending):
    for text in (*WESTERN, "Hi", "", "plain\n" * 50_000 + "Café au lait"):
        assert decoded(text.replace("\n", ending).encode(encoding), "name") == text


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_needs_no_mark(encoding):
    for text in ("Hello", "Why is the café shut?\n", "Привет, как дела?"):
        assert decoded(text.encode(encoding), "name") == text


@pytest.mark.parametrize(
    "text",
    ["Ã©", "x\xd7y", "🦙", "# coding: latin-1\né", '<meta charset="utf-16">', "\x1b[1mE\x1b[0m", "+ADw-"],
)
def test_utf8_stays_utf8(text):
    assert decoded(text.encode(), "name") == text


@pytest.mark.parametrize("data", [bytes(range(256)), b"some text " * 20 + b"\0", "é🦙".encode()[:-1]])
def test_what_is_no_text_is_refused(data):
    with pytest.raises(errors.FileFormatError, match=r"^name is not text.*UTF-8$"):
        decoded(data, "name")


def test_a_config_in_windows_1252(tmp_path):
    path = write_llama(tmp_path, _name_or_path="é") / "config.json"
    path.write_bytes(path.read_text().replace("\\u00e9", "José").encode("cp1252"))
    assert af.models.load(tmp_path).config["_name_or_path"] == "José"


@pytest.mark.parametrize("encoding", UNICODE)
def test_the_beginning_of_a_file_may_end_within_a_character(tmp_path, encoding):
    text, path = "Größe 日本 🦙\n" * 20, tmp_path / "text"
    path.write_bytes(text.replace("\n", "\r\n").encode(encoding))
    for size in range(100, 160):
        piece, is_whole = TextFile(path).beginning(size)
        assert len(piece) > 15 and text.startswith(piece) and not is_whole
    assert TextFile(path).beginning(10**20) == (text, True)


@pytest.mark.parametrize("name", ["config.json", "generation_config.json"])
def test_json_beyond_the_limit_is_refused(tmp_path, name):
    (write_llama(tmp_path) / name).touch()
    os.truncate(tmp_path / name, 100_000_001)
    with pytest.raises(errors.FileFormatError, match=rf"{name} has 100000001 bytes.*100 MB"):
        af.models.load(tmp_path)


def test_json_of_tens_of_megabytes_is_read(tmp_path):
    (tmp_path / "large.json").write_bytes(b" " * 40_000_000 + '{"a": "é"}'.encode())
    assert read_json(tmp_path / "large.json") == {"a": "é"}


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Почему небо синее?", "cp1251"),
        ("Καλημέρα κόσμε", "cp1253"),
        ("하늘은 왜 파란가요", "euc-kr"),
    ],
)
def test_another_alphabets_code_page_is_refused_and_not_misread(text, encoding):
    with pytest.raises(af.FileFormatError, match="UTF-8"):
        decoded(text.encode(encoding), "the prompt")
