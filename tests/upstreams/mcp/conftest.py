import pytest


@pytest.fixture(autouse=True)
def cache_dir(tmp_path, monkeypatch):
    """Remembered routes must not pass from one test to the next."""
    monkeypatch.setenv("MCP_CODEMODE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"
