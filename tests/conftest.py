import gc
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
from jax.experimental.compilation_cache import compilation_cache

from sleepjax.compiler import cache
from sleepjax.machine import short_of_mappings

matplotlib.use("Agg")
jax.config.update("jax_numpy_rank_promotion", "raise")
os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"  # for child processes
TESTS_RUN = itertools.count()
gc.set_threshold(200_000)  # JAX's caches hold millions of objects, which Python would otherwise search again and again.


def pytest_configure(config):
    """Tests share their compiled programs, across processes and from one run to the next.

    They use JAX's cache, in place of ours, since it goes by the program's own text. So no patch of a pass or edit of a
    learner can meet a stale program. `pytest --cache-clear` empties it.
    """
    folder = config.rootpath / ".pytest_cache" / "d" / f"compiled-{cache.machine_tag()}"
    cache.trim(folder, cache.MAX_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    use_jaxs_cache(str(folder))


def use_jaxs_cache(folder):
    compilation_cache.reset_cache()
    jax.config.update("jax_enable_compilation_cache", True)
    jax.config.update("jax_compilation_cache_dir", folder)


def pytest_collection_finish():
    gc.freeze()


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
    """The folder of sleepjax's own cache of programs, empty, for this process and its children."""
    monkeypatch.setenv("SLEEPJAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("JAX_ENABLE_COMPILATION_CACHE")
    shared = jax.config.jax_compilation_cache_dir
    use_jaxs_cache(None)
    yield tmp_path / "cache" / "compiled"
    use_jaxs_cache(shared)


@pytest.fixture(autouse=True)
def only_local_downloads(monkeypatch):
    def open_if_local(url, *arguments, urlopen=urllib.request.urlopen, **options):
        if urllib.parse.urlsplit(url).hostname not in ("127.0.0.1", "localhost"):
            raise urllib.error.URLError("there is no network")
        return urlopen(url, *arguments, **options)

    monkeypatch.setattr(urllib.request, "urlopen", open_if_local)
