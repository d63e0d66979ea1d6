"""Decides when one account's server runs: always, only to list its tools, or from its first use until it is idle."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mcp_codemode.common.errors import AccountRequired, CallError
from mcp_codemode.common.models import Listing, Status
from mcp_codemode.config.models import McpServer, OpenApiServer
from mcp_codemode.upstreams.handle import UpstreamHandle

if TYPE_CHECKING:
    from mcp_codemode.upstreams.group import UpstreamGroup

LISTING_RETRY_SECONDS = 30
"""How soon a caller's server that could not list its tools is started for that again."""


@dataclass(frozen=True)
class StartPlan:
    """How a server is run. A change of plan needs a new handle, as a change of its command or URL does."""

    account: str
    is_lazy: bool = False
    idle_seconds: float | None = None
    lists_only: bool = False
    """Whether it has no caller's account, and is there to list the tools that callers see before they connect."""
    credentials_id: str = ""
    """For a caller, `CallerAccount.credentials_id`."""
    lacks: str | None = None
    """What the caller has yet to give, and how. The server cannot start without it."""


class UpstreamSupervisor:
    """Holds the current handle of one account on one server. It starts that, and replaces it when it is idle."""

    def __init__(
        self,
        owner: "UpstreamGroup",
        plan: StartPlan,
        create_handle: Callable[[], UpstreamHandle],
        *,
        previous: "UpstreamSupervisor | None" = None,
        template: "UpstreamSupervisor | None" = None,
    ) -> None:
        """`previous` is the supervisor that this one replaces. `template` lists a caller's tools until they connect."""
        self.owner = owner
        self.plan = plan
        self.create_handle = create_handle
        self.template = template
        self._last_started: UpstreamHandle | None = previous._last_started if previous else None
        self._is_wanted = False
        """Whether the handle was started for a call or a command, and not only to list its tools."""
        self._was_called = False
        self._is_first_attempt = False
        self._next_listing_at = 0.0
        self._idle_timer: asyncio.TimerHandle | None = None
        self.handle = self._new_handle()

    @property
    def listing(self) -> Listing | None:
        if self.handle.listing is None and self.template:
            return self.template.listing
        return self.handle.listing

    @property
    def status(self) -> Status:
        if self.plan.lacks:
            return Status("needs login", self.plan.lacks)
        if self.template and self.listing is None and self._waits_for_template:
            return self._status_from(self.template)
        return self.handle.status

    @property
    def is_starting(self) -> bool:
        if self.template and self.listing is None and self.template.is_starting:
            return True
        return self.handle.is_starting

    @property
    def awaits_first_login(self) -> bool:
        """Whether the server has asked a caller for a login, and they have none. Their login will replace this."""
        return self.template is not None and not self.plan.credentials_id and self.status.state == "needs login"

    def start(self) -> None:
        """Start the server for a call or a command, unless it runs already."""
        if self.plan.lists_only or self.plan.lacks:
            return
        self._is_wanted = True
        self._run()
        self._restart_idle_timer()

    def start_to_list(self) -> None:
        """Start the server, and stop it when it has listed its tools, unless someone has a use for it by then."""
        if time.monotonic() >= self._next_listing_at and not self.plan.lacks:
            self._next_listing_at = time.monotonic() + LISTING_RETRY_SECONDS
            self._run()

    def acquire(self) -> UpstreamHandle:
        """Start the server, and keep it until the handle is released. Raises `CallError` if it cannot take calls."""
        if self.plan.lacks:
            raise AccountRequired(f"Not sent: {self.handle.name} is not connected: {self.plan.lacks}")
        if self.plan.lists_only:
            raise CallError(
                f"Not sent: {self.handle.name} takes each caller's own account, and only a named or signed-in "
                "caller of `serve --http` has one."
            )
        self.start()
        self._was_called = True
        self.handle.acquire()
        return self.handle

    def retire(self, successor: McpServer | OpenApiServer | None) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
        self.handle.retire(successor)
        self.owner.note_replaced(self.handle)

    @property
    def _can_stop(self) -> bool:
        """An API has no process or session to end, and stopping it would only lose its spec."""
        return isinstance(self.handle.server, McpServer)

    @property
    def _waits_for_template(self) -> bool:
        """Whether only the template can say why there is no listing. A caller's API never lists by itself."""
        return not self._can_stop or (self.handle.status.state == "idle" and not self.plan.credentials_id)

    def _status_from(self, template: "UpstreamSupervisor") -> Status:
        status = template.status
        if status.state in ("connecting", "failed"):
            return status
        return self.handle.status

    def _new_handle(self) -> UpstreamHandle:
        handle = self.create_handle()
        handle.on_unused = self._restart_idle_timer
        if self.plan.is_lazy and handle.listing is None:
            handle.load_cached_listing()  # Its secrets will not be fetched before its first call.
        return handle

    def _run(self) -> None:
        handle = self.handle
        if handle.is_started:
            return
        handle.idle_status = None
        self._is_first_attempt = True
        self.owner.run_handle(handle, self._on_change, after=self._last_started)
        self._last_started = handle
        self.owner.announce_change()

    def _on_change(self) -> None:
        self.owner.outages.note_status(self.handle)
        if self._is_done_listing():
            status = self.handle.status
            self._stop(Status("idle") if status.state == "ready" else status)
        elif self._is_first_attempt and not self.handle.is_starting:
            self._is_first_attempt = False
            self._restart_idle_timer()  # A slow start does not count as idle time, and later attempts do.
        self.owner.announce_change()

    def _is_done_listing(self) -> bool:
        handle = self.handle
        if self._is_wanted or not self._can_stop or not handle.is_started or handle.is_retired:
            return False
        state = handle.status.state
        if state == "ready":
            return True
        if state == "connecting":
            return False
        # A server that the gateway could not list may be back in a moment. One that wants a caller's account will not.
        if self.plan.lists_only:
            return state == "needs login" or bool(handle.server.caller_secrets)
        return self.template is not None

    def _restart_idle_timer(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
        if self.plan.idle_seconds and self._can_stop and self._is_wanted and not self.handle.is_retired:
            self._idle_timer = asyncio.get_running_loop().call_later(self.plan.idle_seconds, self._stop_if_idle)

    def _stop_if_idle(self) -> None:
        """The timer starts again when the server has connected, and when the last run releases it."""
        handle = self.handle
        if handle.is_in_use or handle.is_starting:
            return
        if self._was_called and self.plan.idle_seconds:
            self.owner.stopped_when_idle[handle.name] = self.plan.idle_seconds
        self._stop(handle.status if handle.status.state == "needs login" else Status("idle"))
        self.owner.outages.note_idle(handle.name)
        self.owner.announce_change()

    def _stop(self, status: Status) -> None:
        """Retire the handle, and put one that has not started in its place."""
        old = self.handle
        self.handle = self._new_handle()
        self.handle.listing = old.listing
        self.handle.idle_status = status
        self._is_wanted = False
        self._was_called = False
        old.retire(self.handle.server)
        self.owner.note_replaced(old)
