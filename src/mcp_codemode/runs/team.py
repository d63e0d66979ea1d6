"""The people of a gateway that has a `publicUrl`, and their credentials, kept in step between its replicas."""

import asyncio
import logging
import shutil
import time
from contextlib import suppress

from mcp_codemode.calls.approvals.team_store import TeamApprovalStore
from mcp_codemode.common import files
from mcp_codemode.common.callers import Identity, caller_folder
from mcp_codemode.common.errors import CodemodeError, StoreError
from mcp_codemode.config.models import Settings
from mcp_codemode.runs.caller_registry import CallerRegistry
from mcp_codemode.runs.state import StopReason
from mcp_codemode.runs.supervisor import Supervisor
from mcp_codemode.store.team.base import TeamStore
from mcp_codemode.store.team.credentials import CredentialStore
from mcp_codemode.store.team.people import People, Person
from mcp_codemode.upstreams.account import CallerAccount

logger = logging.getLogger(__name__)

POLL_SECONDS = 1
"""How soon a replica acts on a removal, or on new credentials, if that caller sends it no request."""
CLEANUP_SECONDS = 60
"""How often a replica deletes the folders of callers who were removed while they were not using it."""

_REMOVED = StopReason("stopped", "The run was stopped, because an admin has removed its caller from the gateway.")


class CallerRemoved(CodemodeError):
    """An admin has removed this caller."""

    def __init__(self) -> None:
        super().__init__("An admin has removed you from this gateway.")


class Team:
    """Admits callers, and removes them."""

    def __init__(self, store: TeamStore, settings: Settings, callers: CallerRegistry, runs: Supervisor) -> None:
        self.store = store
        self.console_url = f"{settings.http.public_url}/console"
        self.people = People(store)
        self.credentials = CredentialStore(store, self.people, settings.http.encryption_key)
        self._callers = callers
        self._runs = runs
        self._admitted: set[str] = set()
        """The callers in memory whose records have been read. They stay admitted while the store is away."""
        self._catching_up = asyncio.Lock()
        callers.new_account = lambda name: CallerAccount(name, self.credentials, self.console_url)
        callers.on_forget.append(self._admitted.discard)

    async def admit(self, identity: Identity) -> None:
        """Check a request's caller, and load their credentials if those have changed.

        Raises `CallerRemoved`, or `StoreError` if it is not known whether the caller has been removed.
        """
        try:
            person = await self.people.get(identity.name)
            if self.people.is_outdated(person):
                person = await self.people.note_seen(identity)
            if person.removed:
                self._admitted.discard(identity.name)
                raise CallerRemoved
            if person.removals:
                await self._catch_up_with_removals(identity.name, person.removals)
            self._callers.get(identity)
            await self._follow_credentials(identity.name, person)
        except StoreError:
            if identity.name not in self._admitted:
                raise
        else:
            if self._callers.upstreams_of(identity.name) is None:  # The removal came while the store was read.
                raise CallerRemoved
            self._admitted.add(identity.name)

    async def remove(self, name: str, *, by: Identity) -> None:
        """Shut a caller out, end what is theirs, and delete their credentials. Raises `StoreError`."""
        await self.people.remove(name, by=by.name)
        logger.warning("%r has removed the caller %r", by.name, name)
        await asyncio.shield(self._end_everything_of(name))
        await self._delete_stored(name)

    async def restore(self, name: str, *, by: Identity) -> None:
        """Let a removed caller in again, with none of their old credentials. Raises `StoreError`."""
        if (await self.people.get(name)).removed:
            await self._delete_stored(name)
            await self.people.restore(name)
            logger.warning("%r has let the caller %r back in", by.name, name)

    async def follow_replicas(self) -> None:
        """Act on what other replicas store, until cancelled."""
        next_cleanup = 0.0
        while True:
            with suppress(StoreError):
                people = await self.people.some(self._callers.team_names())
                removed = [name for name, person in people.items() if person.removed]
                await asyncio.gather(*map(self._end_everything_of, removed))
                for name, person in people.items():
                    await self._follow_credentials(name, person)
                if time.monotonic() >= next_cleanup:
                    await self._clean_up_after_removals()
                    next_cleanup = time.monotonic() + CLEANUP_SECONDS
            await asyncio.sleep(POLL_SECONDS)

    async def _follow_credentials(self, name: str, person: Person) -> None:
        upstreams = self._callers.upstreams_of(name)
        if upstreams:
            await upstreams.account.follow(person.revision)

    async def _end_everything_of(self, name: str) -> None:
        upstreams = self._callers.upstreams_of(name)
        self._admitted.discard(name)
        await self._runs.stop_runs_of(name, _REMOVED)
        self._callers.expel(name)
        if upstreams:
            await upstreams.wait_until_stopped()
        await asyncio.to_thread(shutil.rmtree, caller_folder(name), ignore_errors=True)

    async def _catch_up_with_removals(self, name: str, removals: int) -> None:
        """End what is left here from before a caller's last removal. A file in their new folder says that is done."""
        marker = caller_folder(name) / f"after-removal-{removals}"
        if marker.exists():
            return
        async with self._catching_up:
            if not marker.exists():
                await self._end_everything_of(name)
                files.write_atomically(marker, b"")

    async def _delete_stored(self, name: str) -> None:
        await self.credentials.delete_all(name)
        await self.people.note_new_credentials(name)
        await TeamApprovalStore(self.store).take_back_all(name)

    async def _clean_up_after_removals(self) -> None:
        for name, person in (await self.people.all()).items():
            if person.removed and caller_folder(name).exists():
                await self._end_everything_of(name)
