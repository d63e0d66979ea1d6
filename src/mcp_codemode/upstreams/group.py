"""All of a config's upstreams, connected side by side, and what each offers right now."""

import asyncio
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import anyio

from mcp_codemode.config.models import Config, McpServer, OpenApiServer
from mcp_codemode.config.secret_sources import SecretSources
from mcp_codemode.config.secrets import maskable
from mcp_codemode.models import Listing, Status
from mcp_codemode.upstreams.base import Upstream
from mcp_codemode.upstreams.cache import CachedListing, forget_unused
from mcp_codemode.upstreams.deferred import DeferredUpstream
from mcp_codemode.upstreams.mcp import McpUpstream


class UpstreamGroup:
    def __init__(self, config: Config) -> None:
        self.servers: dict[str, McpServer | OpenApiServer] = {**config.mcp_servers, **config.openapi}
        self.members: dict[str, Upstream] = {}
        sources = SecretSources()
        for name, server in self.servers.items():
            make = partial(_make, name, config.path)
            if name in config.deferred:
                self.members[name] = DeferredUpstream(name, config.deferred[name], sources, make, self._mask)
            else:
                self.members[name] = make(server)
        self.version = 0
        """Grows with every change of a status or a listing."""
        self._caches = {name: CachedListing(config.path, name, s) for name, s in config.mcp_servers.items()}
        self._listings: dict[str, Listing | None] = {name: cache.load() for name, cache in self._caches.items()}
        self._live: dict[str, Listing] = {}
        self._changed = asyncio.Event()
        self._secrets = frozenset[str]()
        self._obtained = frozenset[str]()
        self._remote = [self.members[name] for name, s in self.servers.items() if not getattr(s, "command", None)]

    async def run(self) -> None:
        """Keep every upstream connected until cancelled."""
        async with anyio.create_task_group() as tasks:
            for upstream in self.members.values():
                tasks.start_soon(upstream.run, partial(self._update, upstream))
                await anyio.sleep(0)  # Starting hundreds of processes must not hold up a request.
            await asyncio.to_thread(forget_unused)
            await anyio.sleep_forever()

    def _update(self, upstream: Upstream) -> None:
        name, listing = upstream.name, upstream.listing
        if listing is not None and listing is not self._live.get(name):
            self._live[name] = listing
            # An unchanged listing keeps its object, and with it the names, validators and index made from it.
            if name not in self._caches or self._caches[name].save(listing) or self._listings[name] is None:
                self._listings[name] = listing
        elif listing is None and upstream.status.state == "needs login":
            self._listings[name] = None  # The next login may be another person's.
        self.version += 1
        self._changed.set()
        self._changed = asyncio.Event()

    def state(self, name: str) -> tuple[Status, Listing | None]:
        """An upstream's status, and its live listing or else the cached one."""
        return self.members[name].status, self._listings.get(name)

    def secrets(self) -> frozenset[str]:
        """Every credential that an upstream has obtained. The same object until there is a new one."""
        for upstream in self._remote:
            if not (secrets := upstream.secrets()) <= self._obtained:
                self._obtained |= secrets
                self._mask(maskable(secrets))
        return self._secrets

    def _mask(self, secrets: frozenset[str]) -> None:
        self._secrets |= secrets

    async def until(self, condition: Callable[[], bool], seconds: float | None = None) -> None:
        """Wait until a change makes `condition` true, or the time is up."""
        if not condition():
            with anyio.move_on_after(seconds):
                while not condition():
                    await self._changed.wait()

    async def connected(self, names: Iterable[str], seconds: float | None = None) -> None:
        """Wait until these upstreams have listed their tools once, or failed."""
        starting = [self.members[name] for name in names if name not in self._live]
        await self.until(lambda: not any(map(self._starting, starting)), seconds)

    async def listed(self, seconds: float) -> None:
        """The same for every upstream that has no cached listing."""
        await self.connected([name for name in self.members if self._listings.get(name) is None], seconds)

    def _starting(self, upstream: Upstream) -> bool:
        return upstream.name not in self._live and upstream.status.state == "connecting"


def _make(name: str, config_path: Path | None, server: McpServer | OpenApiServer) -> Upstream:
    if isinstance(server, McpServer):
        return McpUpstream(name, server, config_path)
    from mcp_codemode.upstreams.openapi import OpenApiUpstream

    return OpenApiUpstream(name, server, config_path)
