import pytest


@pytest.fixture
def write(tmp_path):
    """Saves text or bytes exactly as given, and returns the path."""

    def save(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture(autouse=True)
def no_real_hosts(monkeypatch, tmp_path):
    """An empty cache, and base addresses that cannot be opened unless a test starts a server."""
    monkeypatch.setenv("SLEEPJAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("SLEEPJAX_OPENML_URL", "unset:")
    monkeypatch.setenv("SLEEPJAX_LIBSVM_URL", "unset:")
