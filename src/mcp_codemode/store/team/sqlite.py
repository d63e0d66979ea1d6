"""The default store for a team: a SQLite file in the state folder."""

import sqlite3
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from pathlib import Path

from mcp_codemode.store.database import Database
from mcp_codemode.store.team.base import VERSION

_SCHEMA = "CREATE TABLE IF NOT EXISTS entries (space TEXT, key TEXT, value BLOB, PRIMARY KEY (space, key));"


class SqliteTeamStore:
    """A `TeamStore` in SQLite. Every change is flushed to the disk, since a lost removal would let someone back in."""

    def __init__(self, path: Path) -> None:
        self._database = Database(path, _SCHEMA, VERSION, max_bytes=4e6)

    async def get(self, space: str, keys: Sequence[str]) -> list[bytes | None]:
        return await self._database.use(lambda db: [_read(db, space, key) for key in keys])

    async def items(self, space: str) -> dict[str, bytes]:
        return dict(await self._database.rows("SELECT key, CAST(value AS BLOB) FROM entries WHERE space = ?", space))

    async def put(self, space: str, key: str, value: bytes | None) -> None:
        await self._database.use_durably(lambda db: _write(db, space, key, value))

    async def swap(self, space: str, key: str, expected: bytes | None, value: bytes | None) -> bool:
        def write_if_expected(db: sqlite3.Connection) -> bool:
            with db:
                db.execute("BEGIN IMMEDIATE")
                if _read(db, space, key) not in (expected, value):
                    return False
                _write(db, space, key, value)
                return True

        return await self._database.use_durably(write_if_expected)

    async def clear(self, space: str) -> None:
        await self._database.use_durably(lambda db: _delete(db, "space = ?", space))

    def confirming(self) -> AbstractAsyncContextManager[None]:
        return nullcontext()

    async def close(self) -> None:
        await self._database.close()


def _read(db: sqlite3.Connection, space: str, key: str) -> bytes | None:
    query = "SELECT CAST(value AS BLOB) FROM entries WHERE space = ? AND key = ?"
    rows = db.execute(query, (space, key)).fetchall()
    return rows[0][0] if rows else None


def _write(db: sqlite3.Connection, space: str, key: str, value: bytes | None) -> None:
    if value is None:
        _delete(db, "space = ? AND key = ?", space, key)
    else:
        db.execute("REPLACE INTO entries VALUES (?, ?, ?)", (space, key, value))


def _delete(db: sqlite3.Connection, condition: str, *values: str) -> None:
    db.execute("PRAGMA secure_delete = ON")
    db.execute(f"DELETE FROM entries WHERE {condition}", values)
