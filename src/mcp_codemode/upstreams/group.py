"""The servers as one caller reaches them. The gateway's own group and each caller's group build on this."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable

import anyio

from mcp_codemode.common.models import Listing, Status
from mcp_codemode.common.secrets import Masker
from mcp_codemode.config.models import McpServer, OpenApiServer
from mcp_codemode.config.secrets import maskable
from mcp_codemode.upstreams.handle import UpstreamHandle
from mcp_codemode.upstreams.outages import Outages
from mcp_codemode.upstreams.supervisor import StartPlan, UpstreamSupervisor


class UpstreamGroup(ABC):
    """A supervisor for each server, and the masker that knows the secrets of them all."""

    def __init__(self, outages: Outages, parent_masker: Masker | None = None) -> None:
        self.outages = outages
        self.supervisors: dict[str, UpstreamSupervisor] = {}
        """By name, in the config's order. For a shared server, a caller's group has the gateway's supervisor."""
        self.stopped_when_idle: dict[str, float] = {}
        """The servers that were stopped after use, each with its `idleSeconds`, until a run has been told."""
        self.version = 0
        """A counter that grows with every change of a status, a listing or the config."""
        self.reloads = 0
        self._retired: list[UpstreamHandle] = []
        self._changed = asyncio.Event()
        self._credential_holders: list[UpstreamHandle] = []
        """The handles that may obtain credentials. The masker polls them at each use, so commands are left out."""
        self._obtained_credentials = frozenset[str]()
        self._maskable_credentials = frozenset[str]()
        self.masker = Masker(frozenset(), self._credentials_to_mask, parent=parent_masker)

    @abstractmethod
    def run_handle(self, handle: UpstreamHandle, changed: Callable[[], None], after: UpstreamHandle | None) -> None:
        """Have a handle run, once the handle that it comes `after` has stopped."""

    def account_link(self, name: str) -> str | None:
        """Return the address where the user connects their account on a server, if there is such a page."""
        return None

    @property
    def names(self) -> list[str]:
        return list(self.supervisors)

    @property
    def handles(self) -> list[UpstreamHandle]:
        return [supervisor.handle for supervisor in self.supervisors.values()]

    def find(self, name: str) -> UpstreamHandle | None:
        """Return a server's current handle, or None if the config has no such server."""
        supervisor = self.supervisors.get(name)
        return supervisor.handle if supervisor else None

    def state(self, name: str) -> tuple[Status, Listing | None]:
        """Return a server's status, and its live listing or else the best one that is known."""
        supervisor = self.supervisors.get(name)
        if supervisor is None:
            return Status("failed", "it was removed from the config"), None
        return supervisor.status, supervisor.listing

    async def until(self, condition: Callable[[], bool], seconds: float | None = None) -> None:
        """Wait until a change makes `condition` true, or until the time is up."""
        if condition():
            return
        with anyio.move_on_after(seconds):
            while not condition():
                await self._changed.wait()

    async def connected(self, names: Iterable[str], seconds: float | None = None) -> None:
        """Start these servers, and wait until each has listed its tools once, or has failed."""
        awaited = [name for name in names if name in self.supervisors]
        for name in awaited:
            self.supervisors[name].start()
        await self.settled(awaited, seconds)

    async def settled(self, names: Collection[str], seconds: float | None) -> None:
        """Wait until none of these servers is starting."""
        await self.until(lambda: not any(map(self._is_starting, names)), seconds)

    async def listed(self, names: Iterable[str], seconds: float) -> None:
        """Wait until each of these servers has some listing, or has failed to get one."""
        awaited = list(names)
        await self.until(lambda: not any(map(self._awaits_listing, awaited)), seconds)

    def announce_change(self) -> None:
        self.version += 1
        self._changed.set()
        self._changed = asyncio.Event()

    def note_replaced(self, handle: UpstreamHandle) -> None:
        self._retired.append(handle)
        self._find_credential_holders()

    def _is_starting(self, name: str) -> bool:
        supervisor = self.supervisors.get(name)
        return supervisor is not None and supervisor.is_starting

    def _awaits_listing(self, name: str) -> bool:
        return self._is_starting(name) and self.supervisors[name].listing is None

    def _own_supervisors(self) -> dict[str, UpstreamSupervisor]:
        return {name: supervisor for name, supervisor in self.supervisors.items() if supervisor.owner is self}

    def _keep(
        self,
        old: UpstreamSupervisor,
        server: McpServer | OpenApiServer,
        plan: StartPlan,
        create_handle: Callable[[], UpstreamHandle],
    ) -> bool:
        """Give a supervisor a server's new settings, and return True, if it can serve them with the handle it has."""
        if old.plan != plan or not old.handle.can_serve(server):
            return False
        old.handle.server = server
        old.create_handle = create_handle
        return True

    def _retire_unused(self, previous: dict[str, UpstreamSupervisor]) -> None:
        """Retire the previous supervisors that were not kept. The runs that still use one follow the new rules."""
        for handle in self._retired:
            handle.retire(self._settings_of(handle.name))
        for name, supervisor in previous.items():
            if self.supervisors.get(name) is not supervisor:
                supervisor.retire(self._settings_of(name))
        self._find_credential_holders()

    def _settings_of(self, name: str) -> McpServer | OpenApiServer | None:
        handle = self.find(name)
        return handle.server if handle else None

    def _find_credential_holders(self) -> None:
        # This collects the credentials of the handles that are about to be forgotten, so that they stay masked.
        self.masker.known()
        self._retired = [handle for handle in self._retired if not handle.stopped.is_set()]
        current = [supervisor.handle for supervisor in self._own_supervisors().values()]
        self._credential_holders = [handle for handle in (*current, *self._retired) if not handle.is_command]

    def _credentials_to_mask(self) -> frozenset[str]:
        """Return every credential that an upstream has obtained, as the same object until there is a new one."""
        for handle in self._credential_holders:
            credentials = handle.upstream.secrets()
            if not credentials <= self._obtained_credentials:
                self._obtained_credentials |= credentials
                self._maskable_credentials |= maskable(credentials)
        return self._maskable_credentials

    def _mask_listings_again(self) -> None:
        for supervisor in self._own_supervisors().values():
            supervisor.handle.mask_again()
