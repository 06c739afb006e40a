import json
import shlex
from typing import NamedTuple

import pytest


class Finished(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))


class Command:
    """Runs `tilecast` in this process. Its words are split as a shell would split them."""

    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, line, status=0):
        from tilecast._cli.main import main

        with pytest.raises(SystemExit) as exit:
            main(shlex.split(line))
        finished = Finished(exit.value.code or 0, *self._capsys.readouterr())
        assert finished.status == status, finished.out + finished.err
        return finished

    def refusal(self, line, code):
        finished = self(f"{line} --json", status=2)
        problem = finished.json
        assert problem["code"] == code, finished.err
        assert problem["component"] and problem["operation"]
        assert f"error: {code}: " in finished.err
        return problem


@pytest.fixture
def tilecast(capsys, tmp_path, monkeypatch):
    """The command, in an empty working folder."""
    monkeypatch.chdir(tmp_path)
    return Command(capsys)
