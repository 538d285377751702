"""What only a real process shows: imports, signals, pipes and the compilation cache."""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import sleepjax as sj

COMMAND = [sys.executable, "-m", "sleepjax"]
ROOT = {"PYTHONPATH": str(Path(sj.__file__).parents[1])}


def start(*tokens, **variables):
    env = os.environ | ROOT | variables
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job would pass on "ignore".
    try:
        return subprocess.Popen([*COMMAND, *tokens], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=env)
    finally:
        signal.signal(signal.SIGINT, before)


def complaints(stderr):
    return re.sub(r"(?m)^Compiling .*\n", "", stderr)


def test_help_and_version_import_nothing_slow():
    out, imports = start("abstain", "--help", PYTHONPROFILEIMPORTTIME="1").communicate()
    modules = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "--positive" in out
    assert "cyclopts" in modules
    assert not modules & {"jax", "numpy", "xarray", "matplotlib"}
    assert start("--version").communicate()[0].strip() == sj.__version__


@pytest.mark.parametrize("tokens", [(), ("switch", "--source")])
def test_listing_the_figures_or_a_script_imports_no_jax(tokens):
    out, imports = start("reproduce", *tokens, PYTHONPROFILEIMPORTTIME="1").communicate()
    assert "OTCG" in out
    assert "jax" not in {line.rpartition("|")[2].strip() for line in imports.splitlines()}


@pytest.mark.slow
def test_a_second_run_finds_every_program_in_the_cache(disk_cache):
    entries = []
    for _ in range(2):
        process = start("run", "e.toml", "--overwrite")
        assert (complaints(process.communicate()[1]), process.returncode) == ("", 0)
        entries.append(sorted((file, file.stat().st_ino) for file in disk_cache.glob("*/*")))
    assert entries[0]
    assert entries[1] == entries[0]


def test_a_closed_pipe_and_an_unusable_cache_are_quiet(disk_cache):
    process = start("run", "e.toml", SLEEPJAX_CACHE="e.toml")
    assert process.stdout.readline().startswith("Running on")
    process.stdout.close()
    assert complaints(process.stderr.read()) == ""
    assert process.wait() == 141
    assert Path("e.nc").exists()
    assert Path("e.png").exists()


@pytest.mark.slow
def test_ctrl_c_keeps_the_work_and_says_how_to_resume():
    Path("e.toml").write_text(Path("e.toml").read_text().replace("100", "1_000_000_000"))
    process = start("run", "e.toml")
    try:
        while not any(Path().glob("e.nc.partial/running*")):
            assert process.poll() is None
            time.sleep(0.1)
        process.send_signal(signal.SIGINT)
        err = process.communicate(timeout=60)[1]
    finally:
        process.kill()
    assert process.returncode == 130
    assert complaints(err).strip().startswith("Interrupted. Run the same command again")
    assert any(Path().glob("e.nc.partial/running*"))
