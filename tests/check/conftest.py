import json

import pytest

from anyfloat.cli import main


@pytest.fixture
def plant(tmp_path, monkeypatch):
    """Has each worker run some code as it starts. A worker imports from this process's path."""

    def plant(code):
        (tmp_path / "sitecustomize.py").write_text(code)
        monkeypatch.syspath_prepend(tmp_path)

    return plant


@pytest.fixture
def check(capfd):
    """Runs the command on some cases, and gives its exit status and what it printed."""

    def check(device, cases, *options):
        status = main(["check", device, *(f"--only={each}" for each in cases), *options])
        printed = capfd.readouterr()
        return status, json.loads(printed.out) if "--json" in options else printed

    return check
