"""The protocol that the team's stores follow, and typed tables on top of it."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from typing import Generic, Protocol, TypeVar

import msgspec

from mcp_codemode.common.errors import DamagedRecord

VERSION = 1


class TeamStore(Protocol):
    """Stores small values by key, in named spaces. Any method may raise `StoreError`."""

    async def get(self, space: str, keys: Sequence[str]) -> list[bytes | None]:
        """Return the value of each key, or None where there is none. There must be at least one key."""

    async def items(self, space: str) -> dict[str, bytes]: ...

    async def put(self, space: str, key: str, value: bytes | None) -> None:
        """Store a value, or delete it if `value` is None."""

    async def swap(self, space: str, key: str, expected: bytes | None, value: bytes | None) -> bool:
        """Do as `put` does, atomically, if the key has the `expected` value. Return whether it now has `value`."""

    async def clear(self, space: str) -> None: ...

    def confirming(self) -> AbstractAsyncContextManager[None]:
        """Return a block that raises `UnconfirmedChange` at its end, if a failover could undo its changes."""

    async def close(self) -> None: ...


class TeamRow(msgspec.Struct, frozen=True, kw_only=True):
    """The base of what a `TeamTable` holds. Rows are stored as JSON, by field name."""

    version: int = VERSION


R = TypeVar("R", bound=TeamRow)


class TeamTable(Generic[R]):
    """One space of a store, whose values are rows of one type. Any method may raise `StoreError`."""

    def __init__(self, store: TeamStore, space: str, row_type: type[R]) -> None:
        self._store = store
        self._space = space
        self._decoder = msgspec.json.Decoder(row_type)

    async def get(self, key: str) -> R | None:
        (data,) = await self._store.get(self._space, [key])
        return None if data is None else self._decode(data)

    async def some(self, keys: Sequence[str]) -> dict[str, R]:
        """Return those of these rows that exist and can be read."""
        if not keys:
            return {}
        values = await self._store.get(self._space, keys)
        return self._readable({key: data for key, data in zip(keys, values, strict=True) if data is not None})

    async def all(self) -> dict[str, R]:
        """Return every row that can be read."""
        return self._readable(await self._store.items(self._space))

    async def put(self, key: str, row: R | None) -> None:
        await self._store.put(self._space, key, _encode(row))

    async def update(self, key: str, change: Callable[[R | None], R | None]) -> R | None:
        """Replace a row with what `change` makes of it, atomically, and return that. None stands for no row."""
        while True:
            (data,) = await self._store.get(self._space, [key])
            old = None if data is None else self._decode(data)
            new = change(old)
            if new == old or await self._store.swap(self._space, key, data, _encode(new)):
                return new

    def _readable(self, stored: dict[str, bytes]) -> dict[str, R]:
        rows = {}
        for key, data in stored.items():
            with suppress(DamagedRecord):
                rows[key] = self._decode(data)
        return rows

    def _decode(self, data: bytes) -> R:
        try:
            row = self._decoder.decode(data)
        except ValueError as error:
            raise DamagedRecord(f"an entry among the team's {self._space} is damaged ({error})") from None
        if row.version > VERSION:
            raise DamagedRecord(f"a newer mcp-codemode has written the team's {self._space}; upgrade to use them")
        return row


def _encode(row: TeamRow | None) -> bytes | None:
    return None if row is None else msgspec.json.encode(row)
