import json

import pytest

from anyfloat.cli import main


class Command:
    """Runs `anyfloat` in this process, whose kernels are compiled already."""

    def __init__(self, capture):
        self._capture = capture

    def output(self, *arguments):
        status = main(list(map(str, arguments)))
        printed = self._capture.readouterr()
        assert status == 0, printed.err
        return printed

    def rows(self, *arguments):
        return json.loads(self.output("sweep", *arguments, "--json").out, parse_constant=pytest.fail)["rows"]

    def bench(self, *arguments):
        return json.loads(self.output("bench", *arguments, "--json").out, parse_constant=pytest.fail)["rows"]

    def failed(self, *arguments):
        """What a command prints that does its work, and then ends with status 1."""
        assert main(list(map(str, arguments))) == 1
        printed = self._capture.readouterr()
        assert len(printed.err.splitlines()) == 1
        return printed

    def complaint(self, *arguments):
        status = main(list(map(str, arguments)))
        printed = self._capture.readouterr()
        assert status != 0 and printed.out == ""
        (line,) = printed.err.splitlines()
        assert line.startswith("anyfloat: ")
        return line


@pytest.fixture
def command(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Command(capfd)
