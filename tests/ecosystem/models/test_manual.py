"""The manual's programs that load a model. A small model stands in for the hub's, to be quick."""

import pytest

from tests.support.manual import HUB_MODEL, programs, run_program
from tests.support.models import TEMPLATE, write_llama

pytest.importorskip("tokenizers")
pytest.importorskip("jinja2")


@pytest.mark.parametrize("code", programs(with_model=True))
def test_a_program_runs(code, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_llama(tmp_path / "model", template=TEMPLATE)
    run_program(code.replace(HUB_MODEL, '"./model"'))
    assert capsys.readouterr().out
