import shlex
from types import SimpleNamespace

import pytest

from sleepjax.cli import main

EXPERIMENT = """
horizon = 100
seeds = 4
checkpoints = 5
learners = ["UCB"]
env.losses = {type = "Bernoulli", means = [0.2, 0.8]}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """A working folder that holds a small experiment, and a cache of its own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SLEEPJAX_CACHE", str(tmp_path / "cache"))
    for name in ("JAX_COMPILATION_CACHE_DIR", "SLEEPJAX_TRACEBACK"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "e.toml").write_text(EXPERIMENT)
    return tmp_path


@pytest.fixture
def cli(capsys):
    """Runs a command line in this process, and checks its exit code."""

    def run(line, code=0):
        actual = main(shlex.split(line))
        out, err = capsys.readouterr()
        assert actual == code, err
        return SimpleNamespace(out=out, err=err)

    return run
