"""The lock of `run --lock NAME`. The operating system holds it, and frees it however the command ends."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from mcp_codemode.common import files
from mcp_codemode.common.errors import CodemodeError


@contextmanager
def holding_lock(name: str) -> Iterator[None]:
    """Hold the lock of this name, or raise `CodemodeError` at once."""
    folder = files.state_dir() / "locks"
    # A digest lets any name be a file's name, on every system.
    lock = FileLock(folder / f"{hashlib.sha256(os.fsencode(name)).hexdigest()}.lock", timeout=0)
    try:
        files.make_private(folder)
        lock.acquire()
    except Timeout:
        raise CodemodeError(
            f"Not run: another command holds the lock {name!r}. `mcp-codemode runs` shows what is running."
        ) from None
    except OSError as error:
        raise CodemodeError(f"Not run: the lock {name!r} cannot be taken in {folder}: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()
