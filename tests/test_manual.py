"""The manual's programs run, its commands parse, and its links and names lead somewhere.

Blocks that begin with `>>>` are doctests. Programs that need a model or PyTorch run in tests/ecosystem.
"""

import functools
import re
import shlex

import pytest

import anyfloat as af
from anyfloat.cli import main
from anyfloat.cli.command import _parser
from tests.support.manual import PAGES, ROOT, blocks, programs, prose, run_program

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


@pytest.mark.parametrize("code", programs(with_model=False))
def test_a_program_runs(code, device, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_program(code.replace('"cuda"', repr(device)))


def test_the_file_to_sweep_can_be_swept(tmp_path, capsys):
    (code,) = (each for each in blocks(ROOT / "docs/sweep.md", "python") if "def inputs" in each)
    (tmp_path / "file.py").write_text(code, "utf-8")
    assert main(["sweep", f"{tmp_path / 'file.py'}:layer", "--formats", "bf16"]) == 0
    assert "bfloat16" in capsys.readouterr().out


def test_the_file_of_cases_runs(tmp_path):
    (cases,) = blocks(ROOT / "docs/contraction.md", "yaml")
    (tmp_path / "cases.yaml").write_text(cases, "utf-8")
    assert main(["bench", str(tmp_path / "cases.yaml"), "--json"]) == 0


def test_the_description_is_what_save_writes(tmp_path):
    tensors = (af.zeros((2, 64), dtype=af.mxfp4), af.zeros((2, 512), dtype=af.q4_k))
    for description, x in zip(blocks(ROOT / "docs/files.md", "json"), tensors, strict=True):
        af.save(tmp_path / "x.npy", x)
        assert description.strip().encode() in (tmp_path / "x.npy").read_bytes()


def commands(page):
    """The arguments of each. In prose, two words only name a command."""
    lines = re.findall(r"^(?:\.venv/bin/)?anyfloat (.+)", "".join(blocks(page, "sh")), re.MULTILINE)
    lines += re.findall(r"`anyfloat (\w+ [^`]+)`", prose(page))
    return [shlex.split(line, comments=True) for line in lines]


def test_commands_parse():
    named = {_parser().parse_args(arguments).command for page in PAGES for arguments in commands(page)}
    assert named >= {"bench", "convert", "generate", "sweep"}


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    return re.findall(r"\]\((?!https://)([^)#]*)#?([^)]*)\)", prose(page))


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in links(page):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_links_to_every_page():
    readme, *others = PAGES
    assert {ROOT / path for path, _ in links(readme)} >= set(others)


@each_page
def test_names_exist(page):
    for name in re.findall(r"\baf\.([\w.]*\w)", prose(page)):
        assert functools.reduce(getattr, name.split("."), af) is not None
