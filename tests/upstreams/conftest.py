import shlex
import sys

import pytest


@pytest.fixture
def browser(monkeypatch):
    """A user who agrees at once: the browser just follows the redirects."""
    visit = "import sys, urllib.request; urllib.request.urlopen(sys.argv[1])"
    monkeypatch.setenv("BROWSER", f"{shlex.join([sys.executable, '-S', '-c', visit])} %s")
