import itertools
import os
import urllib.error
import urllib.parse
import urllib.request
import warnings
from pathlib import Path

import jax
import matplotlib
import pytest

from sleepjax.machine import short_of_mappings

matplotlib.use("Agg")
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_enable_compilation_cache", False)
os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
TESTS_RUN = itertools.count()


@pytest.fixture(scope="session")
def data_dir():
    """The folder of real data sets beside the checkout. Tests that use it skip where it is absent."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data sets are not beside this checkout")
    return folder


@pytest.fixture(autouse=True)
def room_for_compiled_code():
    """The tests compile far more than one process can hold, much of it through JAX's own caches."""
    if next(TESTS_RUN) % 10 == 0 and short_of_mappings():
        jax.clear_caches()


@pytest.fixture(autouse=True)
def only_own_deprecations():
    """Where a test makes warnings errors, one library's outdated use of another is still no fault of ours."""
    warnings.filterwarnings("ignore", category=DeprecationWarning, module=r"(matplotlib|pyparsing|scipy|sklearn)\b")


@pytest.fixture(autouse=True)
def no_progress_lines(monkeypatch):
    """Whether they appear depends on the machine's speed."""
    monkeypatch.setattr("sleepjax.engine.sweeps.runner.QUIET_SECONDS", 10**6)


@pytest.fixture
def disk_cache(tmp_path, monkeypatch):
    """The folder of an empty cache of compiled programs, for this process and its children. Other tests have none."""
    monkeypatch.setenv("SLEEPJAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("JAX_ENABLE_COMPILATION_CACHE")
    jax.config.update("jax_enable_compilation_cache", True)
    yield tmp_path / "cache" / "compiled"
    jax.config.update("jax_enable_compilation_cache", False)


@pytest.fixture(autouse=True)
def only_local_downloads(monkeypatch):
    def open_if_local(url, *arguments, urlopen=urllib.request.urlopen, **options):
        if urllib.parse.urlsplit(url).hostname not in ("127.0.0.1", "localhost"):
            raise urllib.error.URLError("there is no network")
        return urlopen(url, *arguments, **options)

    monkeypatch.setattr(urllib.request, "urlopen", open_if_local)
