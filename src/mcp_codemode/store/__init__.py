"""What outlives a run: its record, and the result shapes learned from it."""

from mcp_codemode import files
from mcp_codemode.config.models import Settings
from mcp_codemode.store.base import Store
from mcp_codemode.store.sqlite import SqliteStore


def open_store(settings: Settings) -> Store:
    """The configured store. Nothing is touched until it is first used."""
    return SqliteStore(files.state_dir() / "runs.sqlite3" if settings.records.days else None, settings.records)
