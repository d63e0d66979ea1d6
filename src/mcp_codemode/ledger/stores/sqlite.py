"""The default ledger store. It has a SQLite file of its own, so that large records can neither fill nor lock it.

A run waits for the disk only once: when it claims its first write, or when it takes over a lease for a resume. A power
cut may lose its later claims, but not the fact that it held the lease. So a lineage that was held when the machine went
down is reported as not intact, and a blind retry of its script is still recognised.
"""

import sqlite3
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import psutil

from mcp_codemode.config.models import Records
from mcp_codemode.ledger.claims import VERSION, StoredEntry
from mcp_codemode.ledger.stores.base import CommitStatus, LeaseOwner, LedgerUpdate, Lineage, retention_seconds
from mcp_codemode.store.base import PRUNE_SECONDS, StoreHealth
from mcp_codemode.store.database import Database
from mcp_codemode.store.records import decode, encode

# Each run has a block of this many keys in `entries`, starting at `runs.first`. An entry's key is `first` plus its
# number, so committing a claim appends to one B-tree and updates no index.
_KEYS_PER_RUN = 2**32
_PAGE_BYTES = 4096

# The tables are a stored format.
_SCHEMA = """
CREATE TABLE IF NOT EXISTS lineages (
    id TEXT PRIMARY KEY,
    run TEXT,                    -- the id of the latest run
    holder BLOB,                 -- its LeaseOwner
    request TEXT,                -- its request key while it is watched
    renewed REAL,
    expires REAL,
    held INTEGER DEFAULT 1,
    renewals INTEGER DEFAULT 0,
    stop INTEGER DEFAULT 0,      -- someone has asked the latest run to stop
    broken INTEGER DEFAULT 0     -- an acknowledged entry was lost
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS lineages_request ON lineages (request) WHERE request IS NOT NULL;
CREATE TABLE IF NOT EXISTS runs (id TEXT PRIMARY KEY, lineage TEXT, first INTEGER) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS runs_lineage ON runs (lineage);
CREATE TABLE IF NOT EXISTS entries (key INTEGER PRIMARY KEY, data BLOB NOT NULL, spare BLOB);
"""

_CREATE_LINEAGE = """
INSERT OR IGNORE INTO lineages (id, run, holder, request, renewed, expires)
VALUES (:id, :run, :holder, :request, :renewed, :expires)
"""
_TAKE_LEASE = """
UPDATE lineages
SET run = :run, holder = :holder, request = :request, renewed = :renewed, expires = :expires,
    held = 1, stop = 0, renewals = renewals + 1
WHERE id = :id AND renewals = :renewals
"""
_RENEW_LEASE = """
UPDATE lineages
SET run = :run, holder = :holder, request = :request, renewed = :renewed, expires = :expires,
    held = :held, renewals = renewals + 1
WHERE id = :id
"""
# This returns no row if the lineage, the run or the run's entry number ?3 is missing.
_READ_LEASE = """
SELECT held AND run = ?2, stop, first FROM lineages, runs, entries
WHERE lineages.id = ?1 AND runs.id = ?2 AND key = first + ?3
"""
_READ_LINEAGES = "SELECT id, holder, held, renewals, renewed, request, broken FROM lineages WHERE expires > ?"
_READ_LINEAGE_OF_RUN = f"{_READ_LINEAGES} AND id = (SELECT lineage FROM runs WHERE runs.id = ?)"
_READ_WATCHED_LINEAGES = f"{_READ_LINEAGES} AND request = ?"

# A run's first entry takes the first key of the next unused block.
_ADD_RUN_START = f"""
INSERT INTO entries
VALUES ((SELECT (coalesce(max(key), 0) / {_KEYS_PER_RUN} + 1) * {_KEYS_PER_RUN} FROM entries), ?, NULL)
"""
# If the run does not hold the lease, the subquery makes `data` null, and the row is ignored for violating NOT NULL.
_ADD_ENTRY_IF_HELD = """
INSERT OR IGNORE INTO entries
VALUES (?3, (SELECT ?4 FROM lineages WHERE id = ?1 AND run = ?2 AND held), ?5)
"""
_RUNS_WITH_ENTRIES = f"runs JOIN entries ON key >= first AND key < first + {_KEYS_PER_RUN}"
_READ_ENTRIES = f"SELECT id, key - first, data, spare FROM {_RUNS_WITH_ENTRIES} WHERE lineage = ?"
_DROP_SPARES_OF_RUN = "UPDATE entries SET spare = NULL WHERE key > ? AND key < ?"


class SqliteLedger:
    """A `LedgerStore` in SQLite. With no path, it is in memory."""

    def __init__(self, path: Path | None, records: Records) -> None:
        self._path = path
        self._database = Database(path, _SCHEMA, VERSION, records.max_mb * 1e6)
        self._kept_seconds = records.kept_seconds
        self._next_pruning = 0.0
        self._first_keys: dict[str, int] = {}
        """`runs.first` of each run that held its lease at its last commit here."""

    async def acquire(
        self, lineage_id: str, renewals: int | None, owner: LeaseOwner, run_starts: Mapping[str, bytes]
    ) -> bool:
        def take_lease(db: sqlite3.Connection) -> bool:
            with db:
                db.execute("BEGIN IMMEDIATE")
                columns = self._lease_columns(lineage_id, owner, held=True)
                if renewals is None:
                    cursor = db.execute(_CREATE_LINEAGE, columns)
                else:
                    cursor = db.execute(_TAKE_LEASE, {**columns, "renewals": renewals})
                if not cursor.rowcount:
                    return False
                for run_id, data in run_starts.items():
                    first_key = db.execute(_ADD_RUN_START, (data,)).lastrowid
                    db.execute("INSERT INTO runs VALUES (?, ?, ?)", (run_id, lineage_id, first_key))
                return True

        if renewals is None:  # A new lineage is flushed with its first write, so a run that only reads never waits.
            return await self._database.use(take_lease)
        return await self._database.use_durably(take_lease)

    async def commit(self, update: LedgerUpdate) -> CommitStatus:
        use = self._database.use_durably if update.is_first_write else self._database.use
        status = await use(lambda db: self._commit(db, update))
        size = 0
        if update.entry:
            size = len(update.entry.data) + len(update.entry.spare)
        self._database.count_written(size, run_has_ended=update.release)
        return status

    async def find(self, run_id: str) -> Lineage | None:
        rows = await self._database.rows(_READ_LINEAGE_OF_RUN, time.time(), run_id)
        return _lineage_from(rows[0]) if rows else None

    async def watched(self, request: str) -> list[Lineage]:
        rows = await self._database.rows(_READ_WATCHED_LINEAGES, time.time(), request)
        return [_lineage_from(row) for row in rows]

    async def unwatch(self, lineage_id: str, run_id: str) -> None:
        await self._database.rows("UPDATE lineages SET request = NULL WHERE id = ? AND run = ?", lineage_id, run_id)

    async def ask_to_stop(self, lineage_id: str, run_id: str) -> None:
        await self._database.rows("UPDATE lineages SET stop = 1 WHERE id = ? AND run = ?", lineage_id, run_id)

    async def entries(self, lineage_id: str) -> list[StoredEntry]:
        rows = await self._database.rows(_READ_ENTRIES, lineage_id)
        return [StoredEntry(run_id, number, data, spare or b"") for run_id, number, data, spare in rows]

    async def drop_spares(self) -> None:
        await self._database.rows("UPDATE entries SET spare = NULL WHERE spare IS NOT NULL")
        await self._database.scrub()

    async def check(self) -> None:
        await self._database.rows(f"PRAGMA user_version = {VERSION}")  # This writes a page, and changes nothing.
        self._database.count_written(_PAGE_BYTES, run_has_ended=False)

    async def require_supported(self) -> None:
        """Any SQLite that Python comes with will do."""

    async def health(self) -> StoreHealth:
        place = self._path.parent if self._path else "memory"
        return StoreHealth(True, f"SQLite {sqlite3.sqlite_version}, in {place}")

    async def close(self) -> None:
        await self._database.close()

    def _commit(self, db: sqlite3.Connection, update: LedgerUpdate) -> CommitStatus:
        entry = update.entry
        # A script that writes in a loop takes this shortcut, at one statement for each write.
        if entry and update.owner is None and update.run_id in self._first_keys:
            key = self._first_keys[update.run_id] + entry.number
            cursor = db.execute(_ADD_ENTRY_IF_HELD, (update.lineage, update.run_id, key, entry.data, entry.spare))
            if cursor.rowcount:
                return "held"
        self._first_keys.pop(update.run_id, None)
        with db:
            db.execute("BEGIN IMMEDIATE")
            return self._commit_in_transaction(db, update)

    def _commit_in_transaction(self, db: sqlite3.Connection, update: LedgerUpdate) -> CommitStatus:
        lease = db.execute(_READ_LEASE, (update.lineage, update.run_id, update.after)).fetchone()
        if lease is None:
            db.execute("UPDATE lineages SET broken = 1 WHERE id = ?", (update.lineage,))
            return "lost"
        is_held, is_asked_to_stop, first_key = lease
        if not is_held:
            return "taken"

        entry = update.entry
        if entry:
            spare = None if update.drop_spares else entry.spare
            db.execute("REPLACE INTO entries VALUES (?, ?, ?)", (first_key + entry.number, entry.data, spare))
        if update.owner:
            db.execute(_RENEW_LEASE, self._lease_columns(update.lineage, update.owner, held=not update.release))
        if update.drop_spares:
            db.execute(_DROP_SPARES_OF_RUN, (first_key, first_key + _KEYS_PER_RUN))
        if update.release:
            self._prune_if_due(db)
        else:
            self._first_keys[update.run_id] = first_key
        return "stop" if is_asked_to_stop else "held"

    def _lease_columns(self, lineage_id: str, owner: LeaseOwner, *, held: bool) -> dict[str, object]:
        now = time.time()
        return {
            "id": lineage_id,
            "run": owner.run_id,
            "holder": encode(owner),
            "request": owner.request,
            "renewed": now,
            "expires": now + retention_seconds(self._kept_seconds, held=held),
            "held": held,
        }

    def _prune_if_due(self, db: sqlite3.Connection) -> None:
        """Delete the expired lineages, each with all of its runs and entries."""
        now = time.time()
        if now < self._next_pruning:
            return
        self._next_pruning = now + PRUNE_SECONDS
        expired = "lineage IN (SELECT id FROM lineages WHERE expires <= ?)"
        db.execute(f"DELETE FROM entries WHERE key IN (SELECT key FROM {_RUNS_WITH_ENTRIES} WHERE {expired})", (now,))
        db.execute(f"DELETE FROM runs WHERE {expired}", (now,))
        db.execute("DELETE FROM lineages WHERE expires <= ?", (now,))


def _lineage_from(row: tuple[Any, ...]) -> Lineage:
    lineage_id, owner, held, renewals, renewed, request, broken = row
    was_held_at_shutdown = held and psutil.boot_time() > renewed
    return Lineage(
        id=lineage_id,
        owner=decode(owner, LeaseOwner),
        held=bool(held),
        renewals=renewals,
        quiet_seconds=time.time() - renewed,
        watched=bool(request),
        is_intact=not (broken or was_held_at_shutdown),
    )
