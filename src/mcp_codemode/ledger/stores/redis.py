"""The ledger store in Redis, which lets any replica resume any run. `redis_scripts.py` describes its keys.

A Redis that restarts from a snapshot, or fails over, may have lost claims that it had acknowledged, and even whole runs
of a lineage. Three rules keep a write from being repeated after that:

- Each lineage notes the server that last renewed it. On another server it is not intact, unless its run had ended and
  Redis has reloaded its own append-only file.
- A live run goes on with a new server only if that has the run's last entry, and the lease has not expired meanwhile.
- A run's first claim waits for the replicas, so that a promoted one recognises a retry of the run's code.
"""

from collections.abc import Mapping
from contextlib import suppress
from itertools import chain
from typing import Any

from redis.exceptions import ResponseError

from mcp_codemode.config.models import Records
from mcp_codemode.ledger import lease as leases
from mcp_codemode.ledger.claims import StoredEntry
from mcp_codemode.ledger.stores import redis_scripts as scripts
from mcp_codemode.ledger.stores.base import CommitStatus, LeaseOwner, LedgerUpdate, Lineage, retention_seconds
from mcp_codemode.ledger.stores.redis_marker import MarkedScripts
from mcp_codemode.ledger.stores.redis_scripts import KEY_PREFIX
from mcp_codemode.store import redis_setup
from mcp_codemode.store.base import StoreHealth
from mcp_codemode.store.records import decode, encode
from mcp_codemode.store.redis_client import RedisClient
from mcp_codemode.store.redis_replicas import RedisReplicas

_FLUSH_MILLISECONDS = 1500
"""How long to wait for the append-only file. By default, Redis flushes it once a second."""


class RedisLedger:
    """A `LedgerStore` in Redis."""

    def __init__(self, url: str, records: Records) -> None:
        self._redis = RedisClient(url)
        self._replicas = RedisReplicas(url)
        self._scripts = MarkedScripts(self._redis)
        self._kept_seconds = records.kept_seconds

    async def acquire(
        self, lineage_id: str, renewals: int | None, owner: LeaseOwner, run_starts: Mapping[str, bytes]
    ) -> bool:
        is_acquired = await self._scripts.run(
            scripts.ACQUIRE,
            lineage_id,
            renewals,
            owner.run_id,
            encode(owner),
            owner.request,
            self._lifetime_ms(held=True),
            *chain.from_iterable(run_starts.items()),
        )
        if is_acquired and renewals is not None:
            await self._wait_for_flush(lineage_id)
        return bool(is_acquired)

    async def commit(self, update: LedgerUpdate) -> CommitStatus:
        entry_arguments: tuple[object, ...] = (None, None, None)
        if update.entry:
            entry_arguments = (update.entry.number, update.entry.data, update.entry.spare)
        owner_arguments: tuple[object, ...] = (None, None)
        if update.owner:
            owner_arguments = (encode(update.owner), update.owner.request)
        held = not update.release
        arguments = (
            update.lineage,
            update.run_id,
            update.after,
            *entry_arguments,
            *owner_arguments,
            held,
            update.drop_spares,
            self._lifetime_ms(held=held),
            int(leases.LEASE_SECONDS * 1000),
        )
        is_first_claim = update.entry is not None and update.after == 0 and held
        if is_first_claim:
            return await self._write_to_replicas(scripts.COMMIT, *arguments)
        return _status_in(await self._scripts.run(scripts.COMMIT, *arguments))

    async def find(self, run_id: str) -> Lineage | None:
        rows = await self._scripts.run(scripts.READ_LINEAGES, "run", run_id)
        return _lineage_from(rows[0]) if rows else None

    async def watched(self, request: str) -> list[Lineage]:
        rows = await self._scripts.run(scripts.READ_LINEAGES, "request", request)
        return [_lineage_from(row) for row in rows]

    async def unwatch(self, lineage_id: str, run_id: str) -> None:
        await self._scripts.run(scripts.STOP_OR_UNWATCH, lineage_id, run_id, "unwatch")

    async def ask_to_stop(self, lineage_id: str, run_id: str) -> None:
        await self._scripts.run(scripts.STOP_OR_UNWATCH, lineage_id, run_id, "stop")

    async def entries(self, lineage_id: str) -> list[StoredEntry]:
        fields = await self._scripts.run(scripts.READ_ENTRIES, lineage_id)
        entries = []
        spares_by_run: dict[str, dict[bytes, bytes]] = {}
        async with self._redis.use() as client:
            for name, data in zip(fields[::2], fields[1::2], strict=True):
                if b" " not in name:  # This field belongs to the lease.
                    continue
                run_id, number = name.decode().split()
                if run_id not in spares_by_run:
                    spares_by_run[run_id] = await client.hgetall(f"{KEY_PREFIX}spares:{run_id}")
                spare = spares_by_run[run_id].get(number.encode(), b"")
                entries.append(StoredEntry(run_id, int(number), data, spare))
        return entries

    async def drop_spares(self) -> None:
        async with self._redis.use() as client:
            async for key in client.scan_iter(f"{KEY_PREFIX}spares:*", count=1000):
                await client.unlink(key)

    async def check(self) -> None:
        await self._write_to_replicas(scripts.CHECK)

    async def require_supported(self) -> None:
        await redis_setup.require_supported(self._redis)

    async def health(self) -> StoreHealth:
        return await redis_setup.examine(self._redis)

    async def close(self) -> None:
        await self._replicas.close()
        await self._redis.close()

    async def _write_to_replicas(self, source: str, *arguments: object) -> CommitStatus:
        """Run a script that writes, and raise `StoreError` unless every connected replica confirms the write."""
        reply = await self._scripts.run(source, *arguments)
        second_reply = await self._replicas.confirm(
            reply[1], lambda wait: self._scripts.run_and_then(wait, source, *arguments)
        )
        return _status_in(second_reply or reply)

    async def _wait_for_flush(self, lineage_id: str) -> None:
        """Wait until a resume's lease is in the append-only file, so that a power cut cannot hide the resume."""
        async with self._redis.use() as client:
            # WAITAOF waits for the last write of its own connection, so a harmless write goes just before it.
            commands = client.pipeline(transaction=False)
            commands.pexpire(f"{KEY_PREFIX}lineage:{lineage_id}", self._lifetime_ms(held=True))
            commands.execute_command("WAITAOF", 1, 0, _FLUSH_MILLISECONDS)
            with suppress(ResponseError):  # There is no append-only file, or this Redis is older than 7.2.
                await commands.execute()

    def _lifetime_ms(self, *, held: bool) -> int:
        # Rounded up, since Redis refuses a lifetime of 0.
        return int(retention_seconds(self._kept_seconds, held=held) * 1000) + 1


def _status_in(reply: list[Any]) -> CommitStatus:
    status: CommitStatus = reply[0].decode()
    return status


def _lineage_from(row: list[Any]) -> Lineage:
    lineage_id, owner, held, renewals, quiet_ms, request, is_intact = row
    return Lineage(
        id=lineage_id.decode(),
        owner=decode(owner, LeaseOwner),
        held=bool(held),
        renewals=int(renewals),
        quiet_seconds=quiet_ms / 1000,
        watched=bool(request),
        is_intact=bool(is_intact),
    )
