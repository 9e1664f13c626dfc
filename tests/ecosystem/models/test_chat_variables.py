"""A chat template's variables and options, with transformers as the oracle."""

import json
import shutil

import pytest

import anyfloat as af
from anyfloat import errors
from anyfloat.cli import main
from tests.support.models import write_llama, write_tokenizer

transformers = pytest.importorskip("transformers")

TEMPLATE = """{{ bos_token }}{{ tools | tojson }}{{ documents | tojson }}{{ date | default('today') }}
{% for m in messages %}
{{ m.role }}:{{ m.reasoning_content }}|
{%- if m.content is string %}{{ m.content | trim if trims else m.content }}
{%- else %}{% for part in m.content %}{{ part.text }};{% endfor %}{% endif %}{{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}assistant:{% if enable_thinking is false %}<none>{% endif %}{% endif %}"""
ASKED = [{"role": "user", "content": "Hi </s>"}]
TOOL = {"type": "function", "function": {"name": "f</s>", "parameters": {"b": None, "a": [1.5]}}}


def weather(city: str, days: int = 1) -> str:
    """Forecast the weather.

    Args:
        city: Where.
        days: How far ahead.
    """


def both(folder, template=TEMPLATE):
    write_tokenizer(folder, template)
    return af.models.load_tokenizer(folder), transformers.AutoTokenizer.from_pretrained(folder)


def assert_same(ours, theirs, messages, **variables):
    usual = {"add_generation_prompt": not variables.get("continue_final_message"), "return_dict": False}
    assert ours.chat(messages, **variables) == theirs.apply_chat_template(messages, **usual | variables)


@pytest.mark.parametrize(
    "variables",
    [
        {"enable_thinking": False, "date": "1 May"},
        {"add_generation_prompt": False, "eos_token": "END", "tokenize": True, "return_dict": False},
        {"tools": [TOOL, weather], "documents": [{"title": "é", "text": "b"}]},
        {"tools": [TOOL], "date": "<s>", "sanitize_control_tokens": True},
        {"chat_template": "{{ messages[0].content }}{{ n + 1 }}", "n": 2},
    ],
)
def test_variables(tmp_path, variables):
    assert_same(*both(tmp_path), ASKED, **variables)


@pytest.mark.parametrize(
    ("last", "variables"),
    [
        ({"content": "It is "}, {}),
        ({"content": "It is "}, {"trims": True}),
        ({"content": "a </s> b"}, {"sanitize_control_tokens": True}),
        ({"content": [{"text": "a"}, {"text": "b "}, {"type": "image"}]}, {}),
        ({"content": "", "thinking": "Well"}, {"continue_final_message": "thinking"}),
    ],
)
def test_continuing_the_final_message(tmp_path, last, variables):
    messages = [*ASKED, {"role": "assistant"} | last]
    before = json.dumps(messages)
    assert_same(*both(tmp_path), messages, **{"continue_final_message": True} | variables)
    assert json.dumps(messages) == before


@pytest.mark.parametrize("in_files", [False, True, "and saved again"])
def test_named_templates(tmp_path, in_files):
    names = ("default", "tool_use", "rag")
    ours, theirs = both(tmp_path, [{"name": name, "template": f"{name}: {TEMPLATE}"} for name in names])
    if in_files:
        theirs.save_pretrained(tmp_path / "saved")
        assert (tmp_path / "saved/additional_chat_templates/rag.jinja").exists()
        ours = af.models.load_tokenizer(tmp_path / "saved")
    if in_files == "and saved again":
        for name in ("config.json", "model.safetensors"):
            shutil.copy(write_llama(tmp_path / "weights") / name, tmp_path / "saved")
        af.models.save(tmp_path / "again", af.models.load(tmp_path / "saved"))
        ours = af.models.load_tokenizer(tmp_path / "again")
        assert type(theirs).from_pretrained(tmp_path / "again").chat_template == theirs.chat_template
    for variables in ({}, {"tools": [TOOL]}, {"chat_template": "rag"}, {"chat_template": "default"}):
        assert_same(ours, theirs, ASKED, **variables)


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"tools": TOOL}, "tools must be a list"),
        ({"tools": [lambda x: x]}, "could not be described"),
        ({"documents": ["a"]}, "documents must be a list"),
        ({"date": b"x"}, "date may hold only what JSON can"),
        ({"tokenize": False}, "leave out tokenize=False"),
        ({"chat_template": "rag"}, "no chat template named 'rag'"),
        ({"continue_final_message": True, "add_generation_prompt": True}, "only one"),
        ({"continue_final_message": "thinking"}, "needs text"),
        ({"continue_final_message": True, "chat_template": "{{ 1 }}"}, "does not read"),
        ({"continue_final_message": True, "chat_template": "{{ messages[0].content[:2] }}"}, "whole"),
    ],
)
def test_refusals(tmp_path, variables, words):
    with pytest.raises(errors.Error, match=f"^chat: .*{words}"):
        both(tmp_path)[0].chat(ASKED, **variables)


@pytest.mark.parametrize("spelling", ["false", "False"])
def test_the_command(tmp_path, capsys, spelling):
    torch = pytest.importorskip("torch")
    _, theirs = both(write_llama(tmp_path))
    variables = {"enable_thinking": False, "date": "a=b", "tools": [TOOL]}
    ids = theirs.apply_chat_template(ASKED, add_generation_prompt=True, **variables)["input_ids"]
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    new = model.generate(torch.tensor([ids]), max_new_tokens=12, repetition_penalty=2.0)[0, len(ids) :]
    capsys.readouterr()
    given = (f"enable_thinking={spelling}", "date=a=b", f"tools={json.dumps([TOOL])}")
    options = [
        "--max-new-tokens=12",
        "--repetition-penalty=2",
        "--min-p=1",
        *(f"--variable={x}" for x in given),
    ]
    assert main(["generate", str(tmp_path), ASKED[0]["content"], *options]) == 0
    out, err = capsys.readouterr()
    assert out == theirs.decode(new, skip_special_tokens=True) + "\n"
    assert f"prompt: {len(ids)} tokens" in err
