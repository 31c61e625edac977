import gc
import os
import signal
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Shared with lit and kept between runs, since compiling kernels is most of the suite's time.
os.environ["ABELE_CACHE_DIR"] = str(ROOT / "build" / "cache")
gc.set_threshold(50_000)
# A shell starts a job in the background with SIGINT ignored, and some tests wait for one.
signal.signal(signal.SIGINT, signal.default_int_handler)


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    def check(self):
        assert self.code == 0, self.err
        return self

    def refused(self, code, *phrases):
        """Asserts the exit code, and one short message that has all the phrases."""
        assert self.code == code, self.err
        assert self.err.count("error:") == 1, self.err
        assert len(self.err.splitlines()) <= 5, self.err
        for phrase in phrases:
            assert phrase in self.err


def _command(main, capsys):
    def call(*arguments):
        capsys.readouterr()
        code = main([str(argument) for argument in arguments])
        return Outcome(code, *capsys.readouterr())

    return call


@pytest.fixture
def abele_cli(capsys):
    """Runs `abele` in this process, which saves starting Python for each case."""
    from abele.tools.main import main

    return _command(main, capsys)


@pytest.fixture
def abele_opt(capsys):
    from abele.tools.opt import main

    return _command(main, capsys)


@pytest.fixture
def octconv(capsys):
    """Takes its flags as one string, which is split on spaces alone."""
    from abele.tools.octconv.main import main

    return lambda flags: _command(main, capsys)(*flags.split())


@pytest.fixture
def root():
    return ROOT


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
