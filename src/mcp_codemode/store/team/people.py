"""The record of each caller who has used the gateway. Every replica reads it at each of that caller's requests."""

import secrets
import time
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from mcp_codemode.common.callers import Identity
from mcp_codemode.store.team.base import TeamRow, TeamStore, TeamTable

SEEN_SECONDS = 300
"""The time of a caller's last request is stored this coarsely, so that most requests write nothing."""


class Person(TeamRow, frozen=True, kw_only=True):
    """One caller. Stored by field name, under the caller's name."""

    display_name: str = ""
    groups: tuple[str, ...] = ()
    """The groups in a recent token. They are only shown; each request is judged by its own token."""
    seen: float = 0
    revision: str = ""
    """A value that changes with the caller's stored credentials."""
    removed: float | None = None
    """When an admin removed the caller."""
    removed_by: str = ""
    removals: int = 0
    """How often the caller has been removed. A replica may learn of a removal only after it has been undone."""


class People:
    """The records of all callers. Any method may raise `StoreError`."""

    def __init__(self, store: TeamStore) -> None:
        self._table = TeamTable(store, "people", Person)

    async def get(self, name: str) -> Person:
        return await self._table.get(name) or Person()

    async def some(self, names: Sequence[str]) -> dict[str, Person]:
        return await self._table.some(names)

    async def all(self) -> dict[str, Person]:
        return await self._table.all()

    def is_outdated(self, person: Person) -> bool:
        return person.removed is None and time.time() - person.seen > SEEN_SECONDS

    async def note_seen(self, identity: Identity) -> Person:
        def change(person: Person) -> Person:
            groups = tuple(sorted(identity.groups))
            return replace(person, display_name=identity.display_name, groups=groups, seen=time.time())

        return await self._update(identity.name, change)

    async def note_new_credentials(self, name: str) -> Person:
        return await self._update(name, lambda person: replace(person, revision=secrets.token_hex(8)))

    async def remove(self, name: str, *, by: str) -> None:
        def change(person: Person) -> Person:
            return replace(person, removed=time.time(), removed_by=by, removals=person.removals + 1)

        await self._update(name, change)

    async def restore(self, name: str) -> None:
        await self._update(name, lambda person: replace(person, removed=None, removed_by=""))

    async def _update(self, name: str, change: Callable[[Person], Person]) -> Person:
        person = await self._table.update(name, lambda old: change(old or Person()))
        assert person
        return person
