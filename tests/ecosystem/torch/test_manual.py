"""The manual's programs that need PyTorch run."""

import pytest

from tests.support.manual import programs, run_program

pytest.importorskip("torch")
pytest.importorskip("transformers")


@pytest.mark.parametrize("code", programs(with_model=False, with_torch=True))
def test_a_program_runs(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_program(code)
