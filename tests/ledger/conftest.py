import pytest

from mcp_codemode.ledger import lease
from mcp_codemode.store import database
from tests.ledger.world import World


@pytest.fixture
def world(tmp_path):
    return World(tmp_path)


@pytest.fixture
def impatient(monkeypatch):
    """A store that fails is given up on sooner."""
    monkeypatch.setattr(lease, "PATIENCE_SECONDS", 0.1)
    monkeypatch.setattr(database, "LOCK_SECONDS", 0.1)
