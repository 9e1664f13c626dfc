"""The text files that people give."""

import os

import pytest

import anyfloat as af
from anyfloat import errors
from anyfloat.models.reading import TextFile, decoded, read_json
from tests.support.models import write_llama

WESTERN = ["Café", "It\u2019s “fine”", "déjà vu", "naïve", "£5", "25°C ±1", "¿Qué?\nSí…\n", "€5 \u2013 Größe"]
WESTERN += [
    "x²",
    "ß?",
    "é",
    "½ + ¼ = ?",
    "“CAFÉ”",
    "„Fuß“",
    "»ß«",
    "Grüße: äöüß",
    "Það sé þá í þúsund",
    "”PÅ” päättää",
]
WESTERN += ["«\xa0Un café\xa0» à\xa0Paris", "2\xa0\xd7\xa03", "à é è ù", "GIF89a, José", "\x03é\x1e"]
UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-32"]


@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_short_western_texts(encoding, ending):
    for text in (*WESTERN, "Hi", "", "plain\n" * 50_000 + "Café au lait"):
        assert decoded(text.replace("\n", ending).encode(encoding), "name") == text


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_needs_no_mark(encoding):
    for text in ("Hello", "é", "Why is the café shut?\n", '{"name": "日本 🦙"}'):
        assert decoded(text.encode(encoding), "name") == text


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", ["Привет, как дела?", "一个人 很好\n", "\u3000\u3000他说今天天气很好\n"])
def test_utf16_of_another_alphabet_needs_its_mark(encoding, text):
    assert decoded(("\ufeff" + text).encode(encoding), "name") == text
    with pytest.raises(af.FileFormatError, match="without a byte order mark"):
        decoded(text.encode(encoding), "name")


@pytest.mark.parametrize("encoding", UNICODE)
def test_an_empty_file_logs_nothing(encoding, caplog):
    assert decoded("".encode(encoding), "name") == ""
    assert not caplog.records


@pytest.mark.parametrize(
    "text",
    [
        "GIF89a or PNG?",
        "%PDF-1.7 is the header of which format?",
        "a" * 257 + "ustar x",
        "Ctrl-C is \x03. Why?",
        "name\x1fage\x1eBob\x1f42\x1e" * 20,
        "\x0304red\x03 \x02bold\x02 line\n" * 20,
        '<?xml version="1.0" encoding="windows-1252"?><a>café</a>',
        "".join(map(chr, range(14, 0x800))),
    ],
    ids=len,
)
def test_utf8_is_never_taken_for_binary_data(text):
    assert decoded(text.encode(), "name") == text


@pytest.mark.parametrize("stray", [b"\xa0", b"caf\xe9 fin", b"\x81"])
@pytest.mark.parametrize(
    "text", ["It\u2019s a café. " * 5, "Größe", "a — b", "złoty", "już", "a π", "日", "ok 🦙"]
)
def test_utf8_with_a_stray_byte_is_refused(text, stray):
    with pytest.raises(af.FileFormatError, match="stray bytes"):
        decoded(text.encode() + stray, "name")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_a_byte_order_mark_is_believed(encoding):
    with pytest.raises(af.FileFormatError, match="has the byte order mark"):
        decoded("\ufeffsome text".encode(encoding) + b"\xe9", "name")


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


@pytest.mark.parametrize("encoding", [*UNICODE, "utf-16-be"])
def test_the_beginning_of_a_file_may_end_within_a_character(tmp_path, encoding):
    text = "Größe 日本 🦙\n" * 20
    path = tmp_path / "text"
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
        ("Как дела? Что ты там ешь?", "cp1251"),
        ('{"content": "Как дела?"}', "koi8-r"),
        ("Πώς είσαι φίλε;", "cp1253"),
        ("שלום, מה שלומך היום?", "cp1255"),
        ("שלום", "cp1255"),
        ("ما هي عاصمة مصر؟", "cp1256"),
        ("안녕 친구", "euc-kr"),
        ("你好", "gbk"),
        ("請問今天天氣如何", "big5"),
        ("こんにちは", "shift_jis"),
        ("テスト", "shift_jis"),
        ("하늘은 왜 파란가요", "euc-kr"),
    ],
)
def test_another_alphabets_code_page_is_refused_and_not_misread(text, encoding):
    with pytest.raises(af.FileFormatError, match="UTF-8"):
        decoded(text.encode(encoding), "the prompt")
