import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from capwise.cli.app import main

settings.register_profile("capwise", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("capwise")


@pytest.fixture(scope="session")
def shared():
    """The folder of real logs, which are other people's work and not part of this project."""
    folder = Path(os.environ.get("CAPWISE_SHARED", Path(__file__).parents[2] / "shared"))
    if not (folder / "data").is_dir():
        pytest.skip("the real logs are absent: point CAPWISE_SHARED at them")
    return folder


@dataclass
class Run:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """Run the command line in this process."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return Run(stopped.value.code or 0, *capsys.readouterr())

    return run
