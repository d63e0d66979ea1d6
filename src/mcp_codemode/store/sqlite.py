"""The default store: one SQLite file that several gateways can share.

Statements run on the event loop, since a commit to the write-ahead log is quicker than a hop to a thread.
They never wait there for another gateway's lock.
"""

import asyncio
import logging
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar

from mcp_codemode import files
from mcp_codemode.config.models import Records
from mcp_codemode.errors import StoreError
from mcp_codemode.store.base import Pruning
from mcp_codemode.store.records import VERSION, Head, decode_head, encode

logger = logging.getLogger(__name__)

T = TypeVar("T")

LOCK_SECONDS = 3
"""Other gateways hold the lock for milliseconds; anything longer is not worth a script's time."""
LOG_BYTES = 4_000_000
"""The size at which the log is folded into the file, after a run. SQLite does so itself at eight times this."""
MEMORY_BYTES = 16_000_000
"""What is kept for `recall` and `resume` when nothing may go on disk."""

_PAGE_BYTES = 4096
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS runs (n INTEGER PRIMARY KEY, id TEXT UNIQUE, expires REAL, unreported TEXT, head BLOB);
CREATE INDEX IF NOT EXISTS runs_unreported ON runs (unreported) WHERE unreported IS NOT NULL;
CREATE TABLE IF NOT EXISTS chunks (run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE, data BLOB);
CREATE INDEX IF NOT EXISTS chunks_run ON chunks (run);
CREATE TABLE IF NOT EXISTS notes (space TEXT, key BLOB, value BLOB, PRIMARY KEY (space, key));
PRAGMA user_version = {VERSION};
COMMIT;
"""
_SAVE_HEAD = """INSERT INTO runs (id, expires, unreported, head) VALUES (?, ?, ?, ?)
ON CONFLICT (id) DO UPDATE SET unreported = excluded.unreported, head = excluded.head"""
_SAVE_CHUNK = "INSERT INTO chunks VALUES ((SELECT n FROM runs WHERE id = ?), ?)"
_READ = "SELECT head, data FROM runs JOIN chunks ON run = n WHERE id = ? AND expires > ? ORDER BY chunks.rowid"
_FILE_BYTES = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
_USED_BYTES = (
    "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
)


class SqliteStore:
    def __init__(self, path: Path | None, records: Records) -> None:
        self._path = path
        self._seconds = records.days * 86400 if path else 86400
        self._pruning = Pruning(records.max_mb * 1e6 if path else min(records.max_mb * 1e6, MEMORY_BYTES))
        self._db: sqlite3.Connection | None = None
        self._inode = 0
        self._log_bytes = int(min(LOG_BYTES, self._pruning.max_bytes / 4))
        self._logged_bytes = 0
        self._fold: asyncio.Task[None] | None = None

    async def append(self, head: Head, chunk: bytes, *, head_changed: bool) -> None:
        def write(db: sqlite3.Connection) -> None:
            with db:
                if head_changed:
                    unreported = f"{head.digest} {head.caller}" if head.unreported else None
                    db.execute("BEGIN IMMEDIATE")
                    db.execute(_SAVE_HEAD, (head.id, head.started + self._seconds, unreported, encode(head)))
                db.execute(_SAVE_CHUNK, (head.id, chunk))

        await self._use(write)
        if self._pruning.is_due(head, chunk):
            await self._use(lambda db: self._prune(db, keep=head.id))
        self._logged_bytes += len(chunk) + 2 * _PAGE_BYTES
        if self._path and head.status != "running" and self._logged_bytes > self._log_bytes:
            self._logged_bytes = 0
            self._fold = asyncio.create_task(asyncio.to_thread(_fold_log, self._path))

    async def read(self, run_id: str) -> tuple[Head, list[bytes]] | None:
        rows = await self._rows(_READ, run_id, time.time())
        return (decode_head(rows[0][0]), [data for _, data in rows]) if rows else None

    async def heads(self, limit: int) -> list[Head]:
        rows = await self._rows("SELECT head FROM runs WHERE expires > ? ORDER BY n DESC LIMIT ?", time.time(), limit)
        return [decode_head(head) for (head,) in rows]

    async def unreported(self, caller: str, digest: str) -> list[Head]:
        query = "SELECT head FROM runs WHERE unreported = ? AND expires > ?"
        return [decode_head(head) for (head,) in await self._rows(query, f"{digest} {caller}", time.time())]

    async def notes(self, space: str) -> dict[str, bytes]:
        rows = await self._rows("SELECT key, value FROM notes WHERE space = ?", space)
        return {key.decode(): value for key, value in rows}

    async def set_note(self, space: str, key: str, value: bytes | None) -> None:
        if value is None:
            await self._rows("DELETE FROM notes WHERE space = ? AND key = ?", space, key.encode())
        else:
            await self._rows("REPLACE INTO notes VALUES (?, ?, ?)", space, key.encode(), value)

    async def clear(self) -> int:
        count = await self._use(lambda db: db.execute("DELETE FROM runs").rowcount)
        await self._rows("VACUUM")
        await self._rows("PRAGMA wal_checkpoint(TRUNCATE)")
        return count

    async def close(self) -> None:
        if self._fold:
            await self._fold
        if self._db:
            self._db.close()
            self._db = None

    def _prune(self, db: sqlite3.Connection, keep: str) -> None:
        db.execute("DELETE FROM runs WHERE expires <= ?", (time.time(),))
        excess = db.execute(_USED_BYTES).fetchone()[0] - self._pruning.target_bytes
        doomed = []
        sizes = (
            "SELECT n, head, (SELECT sum(length(data)) FROM chunks WHERE run = n) FROM runs WHERE id != ? ORDER BY n"
        )
        for number, data, size in db.execute(sizes, (keep,)) if excess > 0 else ():
            if not decode_head(data).in_progress:
                doomed.append(number)
                if (excess := excess - len(data) - (size or 0)) <= 0:
                    break
        db.execute("DELETE FROM runs WHERE n IN (SELECT value FROM json_each(?))", (str(doomed),))
        if db.execute(_FILE_BYTES).fetchone()[0] > self._pruning.max_bytes:
            db.executescript("PRAGMA incremental_vacuum")

    async def _rows(self, statement: str, *values: object) -> list[tuple[bytes, ...]]:
        return await self._use(lambda db: db.execute(statement, values).fetchall())

    async def _use(self, work: Callable[[sqlite3.Connection], T]) -> T:
        give_up = time.monotonic() + LOCK_SECONDS
        fresh = False
        while True:
            try:
                return work(self._db or self._open())
            except (sqlite3.Error, OSError) as error:
                code = getattr(error, "sqlite_errorcode", 0) & 0xFF
                if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED) and time.monotonic() < give_up:
                    await asyncio.sleep(0.002)
                elif code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) and not fresh:
                    fresh = True
                    await self._set_aside(error)
                else:
                    raise StoreError(f"{self._path}: {error}") from None

    def _open(self) -> sqlite3.Connection:
        if self._path:
            files.make_private(self._path.parent)
            # Closing any handle on the file would drop this process's locks on it, so it is only touched when new.
            if not self._path.exists():
                self._path.touch(0o600)
            self._inode = self._path.stat().st_ino
        db = sqlite3.connect(self._path or ":memory:", timeout=0, isolation_level=None)
        try:
            version = db.execute("PRAGMA user_version").fetchone()[0]
            if version > VERSION:
                raise StoreError(
                    f"{self._path} was written by a newer mcp-codemode (format {version}); upgrade to use it"
                )
            if version == 0:
                db.executescript(f"PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL; {_SCHEMA}")
            db.executescript(
                "PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON; PRAGMA secure_delete = FAST;"
                f"PRAGMA journal_size_limit = {2 * self._log_bytes};"
                f"PRAGMA wal_autocheckpoint = {8 * self._log_bytes // _PAGE_BYTES + 1}"
            )
        except BaseException:
            db.close()
            raise
        self._db = db
        return db

    async def _set_aside(self, cause: Exception) -> None:
        await self.close()
        try:
            # Another gateway may have replaced the file already.
            if self._path and self._path.stat().st_ino == self._inode:
                aside = f"{self._path}.damaged-{time.time_ns()}"
                for suffix in ("-wal", "-shm", ""):
                    if (part := Path(f"{self._path}{suffix}")).exists():
                        part.rename(aside + suffix)
                logger.warning(
                    "The run store is damaged (%s). It was moved to %s, and a new one started.", cause, aside
                )
        except OSError as error:
            raise StoreError(f"{self._path} is damaged ({cause}) and could not be moved: {error}") from None


def _fold_log(path: Path) -> None:
    """Do the writes that wait for the disk, so that no call does. If this fails, the log just grows for a while."""
    with suppress(sqlite3.Error), closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", timeout=0, uri=True)) as db:
        # The first write after a checkpoint waits too, so one is made here.
        db.executescript("PRAGMA synchronous = NORMAL; PRAGMA wal_checkpoint; PRAGMA application_id = 0")
