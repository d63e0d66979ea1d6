"""The gateway's handle on one account on one server: its settings, its upstream and its last listing.

    idle ──> started ──> retired ──> stopped

A handle is retired when its server is changed, removed or left idle. It stops once no run is using it, so a job that is
half done on one server never continues on another. A handle is never started twice: its supervisor makes a new one.
"""

import asyncio
import hashlib
import json
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

import anyio

from mcp_codemode.common.callers import LOCAL
from mcp_codemode.common.models import Listing, ServerIdentity, Status
from mcp_codemode.common.secrets import Masker
from mcp_codemode.config.caller_references import as_on_any_replica
from mcp_codemode.config.models import McpServer, OpenApiServer
from mcp_codemode.upstreams.base import Upstream, UpstreamKey
from mcp_codemode.upstreams.cache import CachedListing, pooled
from mcp_codemode.upstreams.deferred import DeferredUpstream
from mcp_codemode.upstreams.identity import Destination, identity_of
from mcp_codemode.upstreams.masked import MaskedUpstream, masked_listing

_CALL_SETTINGS = {"call_seconds", "max_concurrency", "reads", "writes"}
"""The config fields that change only how the gateway judges and sends calls. They need no new connection."""
_FILTER_SETTINGS = {"include", "exclude"}


class UpstreamHandle:
    """Owns one upstream, counts the runs that use it, and keeps its listing in step with the cache."""

    def __init__(
        self,
        key: UpstreamKey,
        upstream: Upstream,
        server: McpServer | OpenApiServer,
        masker: Masker,
        cache: CachedListing | None = None,
    ) -> None:
        self.key = key
        self.name = key.server
        self.upstream = MaskedUpstream(upstream, masker)
        self.server = server
        self.may_have_login = may_have_login(server)
        self.is_command = isinstance(server, McpServer) and bool(server.command)
        self.cache = cache
        self.listing: Listing | None = None
        """The live listing, or else the cached one."""
        self.idle_status: Status | None = Status("idle")
        """The status until the handle is started, and None from then on."""
        self.on_unused: Callable[[], None] = lambda: None
        self.is_retired = False
        self.withdrawn: str | None = None
        """Why even the runs that are using this handle must stop, as in "was removed from the config"."""
        self.stopped = asyncio.Event()
        self._masker = masker
        self._first_settings = server
        self._connection_settings = _connection_settings(server)
        self._live_listing: Listing | None = None
        self._users = 0
        self._should_stop = asyncio.Event()
        self._deferred = upstream if isinstance(upstream, DeferredUpstream) else None
        self._secrets_digest: str | None = None
        self._identified_destination: Destination | None = None
        self._server_identity: ServerIdentity | None = None
        # Which cached listing a deferred server may use depends on its secrets, which are still to be fetched.
        if not self._deferred:
            self.load_cached_listing()

    @cached_property
    def identity(self) -> str:
        """A digest that changes when the server's name may stand for another system or account.

        Approvals are stored under this value, so it must stay the same across restarts and releases.
        """
        settings = as_on_any_replica(self._first_settings).model_dump(
            exclude=_CALL_SETTINGS | _FILTER_SETTINGS | {"inherited"}
        )
        return hashlib.sha256(json.dumps(settings, sort_keys=True, default=str).encode()).hexdigest()[:32]

    def server_identity(self) -> ServerIdentity | None:
        """Return the digests that a resumed run compares, or None until the upstream knows where its calls go."""
        destination = self.upstream.destination()
        if destination is None:
            return None
        if destination != self._identified_destination:
            self._server_identity = identity_of(destination, self._masker.known())
            self._identified_destination = destination
        return self._server_identity

    @property
    def status(self) -> Status:
        return self.idle_status or self.upstream.status

    @property
    def is_started(self) -> bool:
        return self.idle_status is None

    @property
    def is_starting(self) -> bool:
        return self._live_listing is None and self.status.state == "connecting"

    @property
    def is_in_use(self) -> bool:
        return self._users > 0

    def can_serve(self, server: McpServer | OpenApiServer) -> bool:
        """Whether a reload may keep this handle for these settings. A failed one is replaced, to try again."""
        if self.status.state == "failed" and not self.is_in_use:
            return False
        return _connection_settings(server) == self._connection_settings

    async def run(self, changed: Callable[[], None], replaces: "UpstreamHandle | None" = None) -> None:
        """Run the upstream until this handle is retired and no run uses it."""

        def on_change() -> None:
            self._follow_fetched_secrets()
            self._follow_live_listing()
            changed()

        try:
            if replaces and not replaces.is_in_use:
                await replaces.stopped.wait()  # The old server may hold a port or a lock.
            async with anyio.create_task_group() as tasks:
                with self._masker.masking_own_logs():
                    tasks.start_soon(self.upstream.run, on_change)
                await self._should_stop.wait()
                tasks.cancel_scope.cancel()
        finally:
            self.stopped.set()

    def acquire(self) -> None:
        """Keep the upstream running, even through a reload, until `release` is called."""
        self._users += 1

    def release(self) -> None:
        self._users -= 1
        if self._users:
            return
        if self.is_retired:
            self._should_stop.set()
        else:
            self.on_unused()

    def retire(self, successor: McpServer | OpenApiServer | None) -> None:
        """Stop once no run uses this handle. Until then, those runs follow the rules in the successor's settings."""
        self.is_retired = True
        if successor is None:
            self.withdrawn = "was removed from the config"
        elif not _can_follow_rules(self.server, successor):
            self.withdrawn = "was changed in the config"
        else:
            self.server = successor
        if not self.is_started:
            self.stopped.set()
        elif not self._users:
            self._should_stop.set()

    def mask_again(self) -> None:
        """Mask the listing again, because the masker has learned new secrets."""
        self.upstream.mask_again()
        if self._live_listing is None:
            self._mask_cached_listing()
        self._follow_live_listing()

    def _follow_fetched_secrets(self) -> None:
        """Load the cached listing that matches a deferred server's secrets, since other secrets may list other tools.

        If the secrets could not be fetched, load the last listing, so that a call can be made and try again.
        """
        deferred = self._deferred
        if deferred is None or not deferred.has_tried or self._live_listing is not None:
            return
        lacks_fallback = deferred.secrets_digest is None and self.listing is None
        if deferred.secrets_digest != self._secrets_digest or lacks_fallback:
            self._secrets_digest = deferred.secrets_digest
            self.load_cached_listing()

    def load_cached_listing(self) -> None:
        if self.cache:
            self.listing = self.cache.load(self._secrets_digest)
            self._mask_cached_listing()
            if self.listing:
                self.listing = self._pooled(self.listing)

    def _mask_cached_listing(self) -> None:
        """Mask the cached listing and its file, which may hold a secret that was not known when it was written."""
        if not self.cache or not self.listing:
            return
        masked = masked_listing(self.listing, self._masker)
        if masked is not self.listing:
            self.cache.save(masked, self._secrets_digest)
            self.listing = self.cache.load(self._secrets_digest)

    def _follow_live_listing(self) -> None:
        listing = self.upstream.listing
        if listing is None:
            if self.upstream.status.state == "needs login":
                self.listing = None  # The next login may be another person's.
            return
        if listing is self._live_listing:
            return

        self._live_listing = listing
        has_changed = True
        if self.cache:
            has_changed = self.cache.save(listing, self._secrets_digest)
        # An unchanged listing keeps its object, and with it the names, validators and search index made from it.
        if has_changed or self.listing is None:
            self.listing = self._pooled(listing)

    def _pooled(self, listing: Listing) -> Listing:
        """Only an MCP server's listing is wholly in its definitions, and only callers have others to share with."""
        if self.key.account == LOCAL or not isinstance(self.server, McpServer):
            return listing
        return pooled(listing)


def may_have_login(server: McpServer | OpenApiServer) -> bool:
    if isinstance(server, McpServer):
        return bool(server.url)
    return bool(server.oauth)


def _connection_settings(server: McpServer | OpenApiServer) -> object:
    """Return a value that changes whenever the server needs a new upstream."""
    if isinstance(server, McpServer):
        return server.model_dump(exclude=_CALL_SETTINGS | _FILTER_SETTINGS)
    spec_modified = None
    with suppress(OSError, ValueError):  # The spec may be a URL.
        spec_modified = os.stat(server.spec).st_mtime_ns
    return server.model_dump(exclude=_CALL_SETTINGS), spec_modified


def _can_follow_rules(old: McpServer | OpenApiServer, new: McpServer | OpenApiServer) -> bool:
    """Whether an upstream that was started with the `old` settings can be judged by the `new` ones."""
    if type(new) is not type(old):
        return False
    if isinstance(old, OpenApiServer):
        # An API's filters are applied while its spec is loaded, so new filters cannot narrow a loaded spec.
        return new.include == old.include and new.exclude == old.exclude
    return True
