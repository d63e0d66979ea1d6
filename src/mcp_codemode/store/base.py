"""The protocol that the SQLite and Redis record stores follow, and the pruning policy that they share."""

import time
from dataclasses import dataclass, field
from typing import Protocol

from mcp_codemode.store.records import RunSummary

PRUNE_SECONDS = 600
"""How often a store looks for expired runs."""
PROTECTED_SECONDS = 86400
"""How long a run with no recorded end is assumed to be still running, and so is not pruned to make room."""
SUMMARIES_PER_PAGE = 500
"""How many summaries are read at a time while searching for one caller's runs."""

_OVERHEAD_BYTES = 400
"""An estimate of what each append stores besides its chunk."""


@dataclass(frozen=True)
class StoreHealth:
    """What `doctor` reports about the store."""

    ok: bool
    detail: str
    warnings: list[str] = field(default_factory=list)


class RecordStore(Protocol):
    """Stores runs' summaries and records. Any method may raise `StoreError`."""

    async def append(self, summary: RunSummary, chunk: bytes) -> None:
        """Save a run's summary and add a chunk to its record, atomically. Killing the process cannot then lose them."""

    async def read(self, run_id: str) -> tuple[RunSummary, list[bytes]] | None:
        """Return a run's summary and its chunks in order, or None if the run is unknown or has expired."""

    async def summaries(self, limit: int, caller: str | None = None) -> list[RunSummary]:
        """Return the summaries of the latest runs, newest first, for one caller or for all."""

    async def unreported(self, caller: str, digest: str) -> list[RunSummary]:
        """Return the summaries that are marked `unreported`, among this caller's runs of this script."""

    async def notes(self, space: str) -> dict[str, bytes]:
        """Return all notes in a namespace, such as one caller's learned shapes."""

    async def set_note(self, space: str, key: str, value: bytes | None) -> None:
        """Store a note, or delete it if `value` is None."""

    async def clear(self) -> int:
        """Delete every run, and return how many there were. Notes are kept."""

    async def close(self) -> None: ...


class PruningPolicy:
    """Decides when a store drops its oldest runs, and down to what size, so that it stays under `max_bytes`."""

    def __init__(self, max_bytes: float) -> None:
        self.max_bytes = max_bytes
        # Pruning is due after a tenth of the limit is added, so this leaves room for twice that.
        self.target_bytes = max_bytes * 0.8
        self._added_bytes = 0
        self._next_pruning = 0.0

    def note_append(self, summary: RunSummary, chunk: bytes) -> bool:
        """Count a chunk that was just written, and return whether to prune now. Pruning waits for the end of a run."""
        self._added_bytes += len(chunk) + _OVERHEAD_BYTES
        if summary.status == "running":
            return False
        if self._added_bytes < self.max_bytes / 10 and time.time() < self._next_pruning:
            return False
        self._added_bytes = 0
        self._next_pruning = time.time() + PRUNE_SECONDS
        return True

    def protects(self, summary: RunSummary) -> bool:
        """Return whether a run must be kept even though the store is too large."""
        return summary.status == "running" and time.time() < summary.started + PROTECTED_SECONDS


def request_key(caller: str, digest: str) -> str:
    """Return the key that finds a caller's earlier runs of the same script. Records and the ledger both store it."""
    return f"{digest} {caller}"
