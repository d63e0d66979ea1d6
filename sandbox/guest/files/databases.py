"""SQLite on these files. SQLite cannot see them, so each database lives in its `memdb`, where connections share it."""

import _sqlite3
import contextlib
import errno
import itertools
import os
import sqlite3
import urllib.parse
from typing import Any

from guest.files import tree
from guest.files.tree import AnyPath

_POSITIONAL = ("timeout", "detect_types", "isolation_level", "check_same_thread", "factory", "cached_statements")
_numbers = itertools.count(1)
# Two bytes of the header, which say whether the file uses a write-ahead log. `memdb` cannot.
_JOURNAL_KIND = slice(18, 20)


class _Database:
    def __init__(self, data: bytearray) -> None:
        self.uri = f"file:/{next(_numbers)}?vfs=memdb"
        # A `memdb` lasts as long as one connection to it does.
        self._keeper = _sqlite3.connect(self.uri, uri=True, timeout=0)
        self._size = len(data)
        if not data:
            return
        if data.startswith(b"SQLite format 3\0"):
            data[_JOURNAL_KIND] = b"\1\1"
        with contextlib.closing(_sqlite3.connect(":memory:")) as loaded:
            loaded.deserialize(data)
            loaded.backup(self._keeper)

    def size(self) -> int:
        """During a write, which locks readers out, this is the last size that was seen."""
        with contextlib.suppress(sqlite3.OperationalError, MemoryError):
            self._size = self._measure()
        return self._size

    def content(self) -> bytes:
        try:
            is_empty = not self._measure()
        except sqlite3.OperationalError:
            raise OSError(errno.EBUSY, "the database has changes that are not committed: call commit() first") from None
        if is_empty:
            return b""
        return self._keeper.serialize()

    def _measure(self) -> int:
        [(pages,)] = self._keeper.execute("PRAGMA page_count")
        [(page_bytes,)] = self._keeper.execute("PRAGMA page_size")
        return pages * page_bytes


def connect(database: AnyPath, *args: Any, uri: bool = False, **options: Any) -> sqlite3.Connection:
    """The timeout is ignored: with one thread, nothing could release a lock meanwhile."""
    options |= dict(zip(_POSITIONAL, args, strict=False), timeout=0)
    path, mode = os.fsdecode(database), "rwc"
    if uri and path.startswith("file:"):
        parts = urllib.parse.urlsplit(path)
        path, mode = urllib.parse.unquote(parts.path), dict(urllib.parse.parse_qsl(parts.query)).get("mode", mode)
    if path in ("", ":memory:") or mode == "memory" or tree.is_mounted(path):
        return _sqlite3.connect(database, uri=uri, **options)
    try:
        file = tree.find_file(path, os.O_CREAT if mode == "rwc" else 0)
    except OSError as error:
        raise sqlite3.OperationalError("unable to open database file") from error
    if file.database is None:
        file.database = _Database(file.data)
    connection = _sqlite3.connect(file.database.uri, uri=True, **options)
    if mode == "ro":
        connection.execute("PRAGMA query_only = ON")
    return connection
