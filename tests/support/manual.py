"""Reading the README and the pages of the manual."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
HUB_MODEL = '"HuggingFaceTB/SmolLM2-135M-Instruct"'
_TORCH = re.compile(r"^(import|from) (torch|transformers)\b", re.MULTILINE)
_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def blocks(page, language):
    return [code for named, code in _BLOCK.findall(page.read_text("utf-8")) if named == language]


def prose(page):
    return _BLOCK.sub("", page.read_text("utf-8"))


def programs(*, with_model, with_torch=False):
    """Test cases of the Python blocks that doctest does not run. Each is a whole program."""
    return [
        pytest.param(code, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, code in enumerate(blocks(page, "python"))
        if not code.startswith(">>>")
        and (HUB_MODEL in code) == with_model
        and (with_model or bool(_TORCH.search(code)) == with_torch)
    ]


def run_program(code):
    """In the current folder, as a script."""
    Path("example.py").write_text(code, "utf-8")
    runpy.run_path("example.py", run_name="__main__")
