import shlex
import sys

import pytest


@pytest.fixture(autouse=True)
def cache_dir(tmp_path, monkeypatch):
    """Remembered routes must not pass from one test to the next."""
    monkeypatch.setenv("MCP_CODEMODE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def browser(monkeypatch):
    """A user who agrees at once: the browser just follows the redirects."""
    visit = "import sys, urllib.request; urllib.request.urlopen(sys.argv[1])"
    monkeypatch.setenv("BROWSER", f"{shlex.join([sys.executable, '-S', '-c', visit])} %s")
