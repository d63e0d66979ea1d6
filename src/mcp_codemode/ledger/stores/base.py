"""The protocol that the SQLite and Redis ledger stores follow, and the values that pass through it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Protocol

import msgspec

from mcp_codemode.common.models import ServerIdentity
from mcp_codemode.ledger.claims import StoredEntry
from mcp_codemode.store.base import StoreHealth, request_key
from mcp_codemode.store.records import RunStatus

MIN_HELD_SECONDS = 3600
"""A lineage whose lease is held is kept for at least this long, however short a time `records.days` gives."""


class LeaseOwner(msgspec.Struct, kw_only=True):
    """A lineage's latest run, which holds its lease or was the last to. Stored by field name, at each renewal."""

    run_id: str
    caller: str
    digest: str
    """The digest of the run's script."""
    configs: list[str]
    """The identities of the run's config. An empty list matches any config."""
    machine: str
    """The host name of the run's gateway."""
    session: str = ""
    dry_run: bool = False
    detached: bool = False
    """Whether the run is a resume, or has outlived its request. Sending the same script again then means this run."""
    watched: bool = False
    """Whether sending the same script again must find this run. That lasts until its final reply reaches someone."""
    is_asking: bool = False
    """Whether the run is waiting for the user's approval."""
    status: RunStatus = "running"
    servers: dict[str, ServerIdentity] = {}
    """The servers that the lineage has called, by name. Each run hands them on to the next."""

    @property
    def request(self) -> str | None:
        """The key under which `LedgerStore.watched` finds this run, or None if it is not watched."""
        return request_key(self.caller, self.digest) if self.watched else None


@dataclass(frozen=True)
class Lineage:
    """The state of a lineage's lease at the moment when it was read."""

    id: str
    owner: LeaseOwner
    held: bool
    """Whether the lease has not been released. Its owner may have died all the same."""
    renewals: int
    """How often the lease has been renewed or taken over. While this rises, a run is alive."""
    quiet_seconds: float
    """The time since the last renewal, on the store's own clock."""
    watched: bool
    """Whether the latest run is still watched. Unlike `owner.watched`, this reflects `LedgerStore.unwatch`."""
    is_intact: bool
    """False if the store has lost some of the lineage's claims, or may have. It cannot then be resumed."""


class LedgerUpdate(msgspec.Struct, frozen=True):
    """What the owner of a lease asks the store to commit in one atomic step. It is not itself stored."""

    lineage: str
    run_id: str
    after: int
    """The number of the run's last acknowledged entry. If the store lacks that entry, it has lost data."""
    entry: StoredEntry | None = None
    """An entry to add to the log."""
    owner: LeaseOwner | None = None
    """If set, the lease is renewed and this replaces the stored owner."""
    release: bool = False
    """Whether to give the lease up. This needs `owner`."""
    drop_spares: bool = False
    """Whether to delete the run's spare chunks."""
    is_first_write: bool = False
    """Whether the entry claims a new lineage's first write, which a power cut must not lose."""


CommitStatus = Literal["held", "stop", "taken", "lost"]
"""The store's answer to an update.

- "held": the update was committed.
- "stop": the update was committed, and someone has asked the run to stop.
- "taken": it was refused, because this run no longer holds the lease.
- "lost": it was refused, because the store no longer has an entry that it had acknowledged, or may have lost a resume.
"""


class LedgerStore(Protocol):
    """Stores each lineage's lease and log. Every method is atomic, and may raise `StoreError`."""

    async def acquire(
        self, lineage_id: str, renewals: int | None, owner: LeaseOwner, run_starts: Mapping[str, bytes]
    ) -> bool:
        """Give `owner` the lease and log the encoded `RunStart` of each run id. Return whether that succeeded.

        It succeeds only if the lineage's count of renewals still equals `renewals`. With None, it creates the lineage,
        and succeeds only if there was none.
        """

    async def commit(self, update: LedgerUpdate) -> CommitStatus:
        """Commit an update, so that killing the process cannot lose it. After "lost", the lineage is not intact."""

    async def find(self, run_id: str) -> Lineage | None:
        """Return the lineage that a run belongs to."""

    async def watched(self, request: str) -> list[Lineage]:
        """Return the lineages that are watched under this request key."""

    async def unwatch(self, lineage_id: str, run_id: str) -> None:
        """Stop watching a lineage, if this run is its latest."""

    async def ask_to_stop(self, lineage_id: str, run_id: str) -> None:
        """Ask a run to stop, if it is its lineage's latest. It gets the status "stop" at its next renewal."""

    async def entries(self, lineage_id: str) -> list[StoredEntry]:
        """Return the entries of all of a lineage's runs, in any order."""

    async def drop_spares(self) -> None:
        """Delete every spare chunk, and keep the claims."""

    async def check(self) -> None:
        """Raise `StoreError` if a run's first write could not be claimed now."""

    async def require_supported(self) -> None:
        """Raise `ConfigError` if the store is of a kind or version that cannot work, or refuses our user."""

    async def health(self) -> StoreHealth:
        """Return how the store is set up, for `doctor`. This may raise as `require_supported` does."""

    async def close(self) -> None: ...


def retention_seconds(kept_seconds: float, *, held: bool) -> float:
    """Return how long from now a store must keep a lineage, given how long the config keeps records."""
    if held:
        return max(kept_seconds, MIN_HELD_SECONDS)
    return kept_seconds
